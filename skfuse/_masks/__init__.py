"""Segmentation masks: loading and validation, JSON annotations, overlays, and spilling to disk."""
