"""Metrics, bootstrap confidence intervals and the disclosure rule."""
