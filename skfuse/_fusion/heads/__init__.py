"""The linear, quadratic and network heads of `FusedClassifier`, and their optimizer."""
