"""The window around the lesion that a block with `crop=True` receives."""

import numpy as np

from .._extraction.job import RegionCrop

CROP_VERSION = 1  # Increment when the same region would give another window.
WINDOW_SCALE = 1.3  # The window's side, relative to the longer side of the bounding box.
MIN_WINDOW_SIDE = 0.3  # As a fraction of the image, so that a small mask keeps its context.


def compute_window(box: np.ndarray, image_shape: tuple[int, ...]) -> tuple[int, int, int, int]:
    """Return the window's (top, bottom, left, right) in pixels; `box` has them as fractions.

    The window has the image's aspect ratio and lies inside it, so the lesion's shape is preserved.
    """
    # Python floats hold the GIL for a small fraction of the time that tiny arrays do.
    box_top, box_bottom, box_left, box_right = box.tolist()
    longer_side = max(box_bottom - box_top, box_right - box_left)
    window_side = min(max(WINDOW_SCALE * longer_side, MIN_WINDOW_SIDE), 1)
    top, bottom = _compute_interval(box_top, box_bottom, window_side, image_shape[0])
    left, right = _compute_interval(box_left, box_right, window_side, image_shape[1])
    return top, bottom, left, right


def _compute_interval(
    box_start: float, box_stop: float, window_side: float, pixel_count: int
) -> tuple[int, int]:
    """Center the window on the box along one axis, and return its start and stop in pixels."""
    window_start = min(max((box_start + box_stop - window_side) / 2, 0), 1 - window_side)
    window_stop = window_start + window_side
    return int(window_start * pixel_count + 0.5), int(window_stop * pixel_count + 0.5)


def crop_to_region(pixels: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Return the window of an image or a mask. `region` is an output of `make_region_job`."""
    top, bottom, left, right = compute_window(region["box"][0], pixels.shape)
    window_pixels = pixels[top:bottom, left:right]
    # In an image of a few pixels, the window can round to nothing.
    return window_pixels if window_pixels.size else pixels


LESION_CROP = RegionCrop(CROP_VERSION, crop_to_region)
