"""Grouped data sets, folds, per-fold predictions and leakage checks."""
