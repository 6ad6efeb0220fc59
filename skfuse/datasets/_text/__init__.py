"""Normalize and validate table cells and column names."""
