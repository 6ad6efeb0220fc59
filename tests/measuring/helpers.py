"""Synthetic masks and images with known measurements."""

import numpy as np

from skfuse import LesionMeasurer

# Pixel coordinates relative to the image center.
Y, X = np.indices((300, 400)) - np.array([149.5, 199.5])[:, None, None]
ANGLES = np.arctan2(Y, X)
DISK_MASK = np.hypot(X, Y) < 80
SKIN_COLOR = np.array([220, 180, 160], np.uint8)
LESION_COLOR = np.array([110, 70, 40], np.uint8)


def make_image(mask):
    return np.where(mask[..., None], LESION_COLOR, SKIN_COLOR)


def measure_mask(mask, image=None, **params):
    """Return the measurements of one mask, by default on a uniformly colored lesion."""
    if image is None:
        image = make_image(mask)
    return LesionMeasurer(**params).fit_transform([image], masks=[mask]).iloc[0]
