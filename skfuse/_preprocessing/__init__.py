"""Estimators that map images to images: preprocessing and augmentation."""
