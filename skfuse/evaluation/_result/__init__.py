"""The `Evaluation` class, and the code that builds its tables and its text."""
