"""`skfuse predict`."""
