"""The taxonomy of diagnoses, coarse labels, and label mapping between data sets and models."""
