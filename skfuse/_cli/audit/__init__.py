"""`skfuse audit`."""
