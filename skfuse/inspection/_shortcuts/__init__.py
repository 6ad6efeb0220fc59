"""Shortcut detection: probes, their effects on a model, and the result."""
