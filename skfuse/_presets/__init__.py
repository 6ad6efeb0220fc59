"""Preconfigured classifiers, composed of the public estimators."""
