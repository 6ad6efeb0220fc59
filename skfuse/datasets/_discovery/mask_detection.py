"""Distinguish masks from input images by their pixel values."""

from pathlib import Path

import numpy as np
from PIL import Image

from ..._images.formats import open_image

_SAMPLE_SIZE = (64, 64)
_MAX_MASK_BYTES_PER_PIXEL = 0.25  # a losslessly compressed camera image needs more than 1
_MAX_MASK_LEVEL_COUNT = 16
_BLACK_THRESHOLD = 16
_MARGIN_FRACTION = 0.1  # of the range of gray levels, at each end
_MAX_INTERMEDIATE_FRACTION = 0.1  # of the pixels


def is_mask_like(file: Path) -> bool:
    """Return whether an image is nearly binary, or has a few uniform colors including black."""
    gray_levels = _sample_gray_levels(file)
    return gray_levels is not None and _has_mask_levels(gray_levels)


def is_nonuniform_mask(file: Path) -> bool:
    """Return whether an image is mask-like and has two or more gray levels.

    A file that is too large to be a mask is not decoded.
    """
    try:
        with open_image(file) as image:
            byte_limit = _MAX_MASK_BYTES_PER_PIXEL * image.width * image.height
            is_compact = image.mode in ("1", "P") or file.stat().st_size < byte_limit
    except Exception:  # the file remains an input image, and is later reported as unreadable
        return False
    gray_levels = _sample_gray_levels(file) if is_compact else None
    if gray_levels is None or gray_levels.min() == gray_levels.max():
        return False
    return _has_mask_levels(gray_levels)


def _sample_gray_levels(file: Path) -> np.ndarray | None:
    """Return a uint8 array of shape `_SAMPLE_SIZE`, or None if the file is unreadable."""
    try:
        with open_image(file) as image:
            image.draft(None, _SAMPLE_SIZE)
            thumbnail = image.resize(_SAMPLE_SIZE, Image.Resampling.NEAREST)
            return np.asarray(thumbnail.convert("L"))
    except Exception:
        return None


def _has_mask_levels(gray_levels: np.ndarray) -> bool:
    min_level = int(gray_levels.min())
    max_level = int(gray_levels.max())
    if min_level == 255:
        return True
    margin = _MARGIN_FRACTION * (max_level - min_level)
    is_intermediate = (gray_levels > min_level + margin) & (gray_levels < max_level - margin)
    is_nearly_binary = bool(is_intermediate.mean() < _MAX_INTERMEDIATE_FRACTION)
    has_few_levels = len(np.unique(gray_levels)) <= _MAX_MASK_LEVEL_COUNT
    return min_level < _BLACK_THRESHOLD and (is_nearly_binary or has_few_levels)
