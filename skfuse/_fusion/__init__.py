"""Concatenation of feature blocks, and the classifier that fuses them."""
