"""A batch of images with pending operations, the graph version of a list of `ImageRef`.

Cropped images differ in size, so the operations run in a loop over the images, which ends by
resizing each to a network's input size. Equal batches share that loop.
"""

from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from ..._images.sources import Size
from ..._preprocessing import filters
from ..._segmentation.crop_window import MIN_WINDOW_SIDE, WINDOW_SCALE
from ..graph.tensor import Tensor, stack, where
from .resizing import compute_bounded_size, get_image_size, resize_image


class ImageOperation(Protocol):
    """A hashable function of one uint8 image of shape (H, W, n_channels)."""

    def __call__(self, image: Tensor, index: Tensor) -> Tensor:
        """Transform the image that has the scalar `index` in its batch."""


@dataclass(frozen=True)
class ImageBatch:
    """Images of shape (n, H, W, n_channels), and the operations to apply to each."""

    pixels: Tensor
    operations: tuple[ImageOperation, ...] = ()
    channel_count: int = 3

    def with_operations(self, *operations: ImageOperation) -> ImageBatch:
        """Return a batch that also has `operations`."""
        return ImageBatch(self.pixels, self.operations + operations, self.channel_count)

    def get_image(self, index: Tensor) -> Tensor:
        """Return one image after the operations."""
        image = self.pixels.take(index)
        for operation in self.operations:
            image = operation(image, index)
        return image

    def get_size(self, index: Tensor) -> Tensor:
        """Return one image's height and width after the operations."""
        if self.operations:
            return get_image_size(self.get_image(index))
        return self.pixels.shape.take([1, 2])

    def resize(self, size: Size) -> Tensor:
        """Return the images after the operations, with shape (n, *size, n_channels)."""
        return self.pixels.graph.memoize((self, size), partial(self._resize_all, size))

    def _resize_all(self, size: Size) -> Tensor:
        resize_one = partial(self._resize_one, size)
        [images] = self.pixels.graph.map_indices(resize_one, self.pixels.get_length())
        return images.reshape([-1, *size, self.channel_count])

    def _resize_one(self, size: Size, index: Tensor) -> list[Tensor]:
        return [resize_image(self.get_image(index), size)]


@dataclass(frozen=True)
class Shrink:
    """Downscale so that the longer side is at most `max_side`."""

    max_side: int

    def __call__(self, image: Tensor, index: Tensor) -> Tensor:
        return resize_image(image, compute_bounded_size(get_image_size(image), self.max_side))


@dataclass(frozen=True)
class ShadesOfGray:
    """Make the illuminant neutral, as `filters.ShadesOfGray` does."""

    def __call__(self, image: Tensor, index: Tensor) -> Tensor:
        order = float(filters._MINKOWSKI_ORDER)
        channels = image.reshape([-1, 3]).transpose(1, 0).astype(np.float64)
        illuminant = channels.apply("Pow", order).mean(axis=1).apply("Pow", 1 / order).maximum(1)
        channel_gains = (illuminant * illuminant).mean(axis=0).apply("Sqrt") / illuminant
        corrected = (channels * channel_gains.unsqueeze(1)).apply("Round").minimum(255)
        return corrected.astype(np.uint8).transpose(1, 0).reshape(image.shape)


@dataclass(frozen=True)
class CropToWindow:
    """Crop as a block with `crop=True` does. `boxes` are as from `compute_region`."""

    boxes: Tensor

    def __call__(self, image: Tensor, index: Tensor) -> Tensor:
        box = self.boxes.take(index)
        longer_side = (box.take(1) - box.take(0)).max()
        window_side = (WINDOW_SCALE * longer_side).clip(MIN_WINDOW_SIDE, 1)
        window_starts = ((box.take(0) + box.take(1) - window_side) / 2).clip(0, 1 - window_side)
        side_lengths = get_image_size(image).astype(np.float64)
        relative_bounds = stack([window_starts, window_starts + window_side])
        bounds = (relative_bounds * side_lengths + 0.5).apply("Floor")
        is_empty = bounds.take(0).equals(bounds.take(1)).any()
        return _crop_image(image, where(is_empty, side_lengths * [[0], [1]], bounds))


@dataclass(frozen=True)
class CropToBox:
    """Crop as `LesionCropper` does. `boxes` are as from `compute_region`."""

    boxes: Tensor
    margin: float

    def __call__(self, image: Tensor, index: Tensor) -> Tensor:
        box = self.boxes.take(index)
        relative_bounds = box + self.margin * (box.take(1) - box.take(0)) * [[-1], [1]]
        side_lengths = get_image_size(image).astype(np.float64)
        return _crop_image(image, (relative_bounds.clip(0, 1) * side_lengths).apply("Round"))


@dataclass(frozen=True)
class MaskBackground:
    """Set the pixels outside the mask to zero. `masks` has shape (n, side, side, 1)."""

    masks: Tensor

    def __call__(self, image: Tensor, index: Tensor) -> Tensor:
        is_lesion = resize_image(self.masks.take(index), get_image_size(image)) > 127
        return where(is_lesion, image, 0)


def _crop_image(image: Tensor, bounds: Tensor) -> Tensor:
    """Return the pixels between the rows (top, left) and (bottom, right) of `bounds`."""
    pixel_bounds = bounds.astype(np.int64)
    return image.apply("Slice", pixel_bounds.take(0), pixel_bounds.take(1), [0, 1])
