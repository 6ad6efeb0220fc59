"""The views of test-time augmentation, which the torch and the ONNX engines both apply."""

from typing import NamedTuple

from .._images.sources import Size

_ZOOM_MARGIN = 1 / 14  # the fraction cropped from each edge, for a zoom of 1.17


class View(NamedTuple):
    """A transform of a batch of shape (n_images, n_channels, height, width): zoom, then flip."""

    is_zoomed: bool  # zoomed images are also transposed
    flip_axes: list[int]


# Ordered so that the first n, for any n, are as diverse as possible.
TEST_TIME_AUGMENTATIONS = [
    View(is_zoomed=False, flip_axes=[]),
    View(is_zoomed=True, flip_axes=[2]),
    View(is_zoomed=False, flip_axes=[2, 3]),
    View(is_zoomed=True, flip_axes=[3]),
    View(is_zoomed=False, flip_axes=[2]),
    View(is_zoomed=True, flip_axes=[]),
    View(is_zoomed=False, flip_axes=[3]),
    View(is_zoomed=True, flip_axes=[2, 3]),
]


def list_flip_axes(average_flips: bool) -> list[list[int]]:
    """List the axes of each flip of a batch of shape (n_images, n_channels, height, width)."""
    return [[], [2], [3], [2, 3]] if average_flips else [[]]


def list_views(average_flips: bool, n_views: int = 1) -> list[View]:
    """List each flip of each of the first `n_views` of `TEST_TIME_AUGMENTATIONS`."""
    return [
        View(view.is_zoomed, sorted(set(view.flip_axes) ^ set(flip_axes)))
        for view in TEST_TIME_AUGMENTATIONS[:n_views]
        for flip_axes in list_flip_axes(average_flips)
    ]


def compute_zoom_margins(image_size: Size) -> Size:
    """Return the pixels that a zoomed view crops from the top and bottom, and from each side."""
    height, width = image_size
    return round(height * _ZOOM_MARGIN), round(width * _ZOOM_MARGIN)
