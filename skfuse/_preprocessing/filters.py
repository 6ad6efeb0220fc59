"""Preprocessing filters, as lazy operations on uint8 RGB arrays of shape (height, width, 3).

Kernel sizes scale with the image. Class and field names are part of `ImageRef.digest`, which
seeds `ImageAugmenter`, so renaming one changes the augmentations that follow it.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._images.decoding import compute_bounded_size, resize_image
from .._utils.lazy import cv2

COLOR_SPACES = {"hsv": "COLOR_RGB2HSV_FULL", "lab": "COLOR_RGB2Lab", "luv": "COLOR_RGB2Luv"}
_MAX_HAIR_DETECTION_SIDE = 1024  # Bounds the cost, since the kernels grow with the image.
_MIN_HAIR_CONTRAST = 12  # In gray levels.
_MINKOWSKI_ORDER = 6


@dataclass(frozen=True)
class Shrink:
    """Downscale so that the longer side is at most `max_side`."""

    version: ClassVar[int] = 1
    max_side: int

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return resize_image(pixels, compute_bounded_size(pixels.shape, self.max_side))


@dataclass(frozen=True)
class RemoveHair:
    """Inpaint thin, dark, long structures. A lesion's dots and streaks are too short to match."""

    version: ClassVar[int] = 2

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        image_size = (pixels.shape[0], pixels.shape[1])
        downscaled_pixels = Shrink(_MAX_HAIR_DETECTION_SIDE)(pixels)
        hair_mask = _detect_hair(downscaled_pixels)
        inpainted_pixels = cv2.inpaint(downscaled_pixels, hair_mask, 3, cv2.INPAINT_TELEA)
        inpainted_pixels = resize_image(inpainted_pixels, image_size)
        hair_mask = resize_image(hair_mask, image_size)
        return cv2.copyTo(inpainted_pixels, hair_mask, pixels.copy())


def _detect_hair(pixels: np.ndarray) -> np.ndarray:
    """Return a uint8 mask: a black top-hat filter, opened with lines in 12 directions."""
    side_length = max(pixels.shape[:2])
    disk_diameter = max(5, side_length // 40 | 1)  # `| 1` makes the size odd.
    line_length = max(11, side_length // 14 | 1)
    disk_kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (disk_diameter, disk_diameter))
    red_channel = np.ascontiguousarray(pixels[..., 0])  # Vessels have the least contrast here.
    black_hat = cv2.morphologyEx(red_channel, cv2.MORPH_BLACKHAT, disk_kernel)
    dark_mask = (black_hat > _MIN_HAIR_CONTRAST).astype(np.uint8)
    dilated_mask = cv2.dilate(dark_mask, np.ones((2, 2), np.uint8))
    line_mask = np.zeros_like(dark_mask)
    for angle in np.linspace(0, np.pi, 12, endpoint=False):
        line_kernel = _make_line_kernel(line_length, angle)
        opened_mask = cv2.morphologyEx(dilated_mask, cv2.MORPH_OPEN, line_kernel, borderValue=0)
        line_mask[opened_mask > 0] = 1
    return cv2.dilate(line_mask & dark_mask, np.ones((3, 3), np.uint8))


def _make_line_kernel(length: int, angle: float) -> np.ndarray:
    """Return a (length, length) structuring element with a line through its center."""
    center = length // 2
    dx = round(center * np.cos(angle))
    dy = round(center * np.sin(angle))
    line_kernel = np.zeros((length, length), np.uint8)
    cv2.line(line_kernel, (center - dx, center - dy), (center + dx, center + dy), 1)
    return line_kernel


@dataclass(frozen=True)
class ShadesOfGray:
    """Color constancy (Finlayson and Trezzi, 2004).

    The illuminant is estimated as each channel's Minkowski mean of order 6, and made neutral.
    """

    version: ClassVar[int] = 1

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        gray_levels = np.arange(256.0)
        histograms = np.column_stack(
            [cv2.calcHist([pixels], [channel], None, [256], [0, 256]) for channel in range(3)]
        )
        mean_powers = gray_levels**_MINKOWSKI_ORDER @ histograms / histograms.sum(axis=0)
        illuminant = np.maximum(mean_powers ** (1 / _MINKOWSKI_ORDER), 1)
        channel_gains = np.sqrt(np.mean(illuminant**2)) / illuminant
        lookup_table = np.rint(gray_levels[:, None, None] * channel_gains).clip(0, 255)
        return cv2.LUT(pixels, lookup_table.astype(np.uint8))


@dataclass(frozen=True)
class EnhanceContrast:
    """Apply contrast-limited adaptive histogram equalization (CLAHE) to the lightness only."""

    version: ClassVar[int] = 1

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        lab_pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab)
        lightness = np.ascontiguousarray(lab_pixels[..., 0])
        lab_pixels[..., 0] = cv2.createCLAHE(2.0, (4, 4)).apply(lightness)
        return cv2.cvtColor(lab_pixels, cv2.COLOR_Lab2RGB)


@dataclass(frozen=True)
class ConvertColors:
    """Convert to the color space `space`, with each channel scaled to the range of uint8."""

    version: ClassVar[int] = 1
    space: str

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return cv2.cvtColor(pixels, getattr(cv2, COLOR_SPACES[self.space]))
