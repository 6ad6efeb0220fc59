"""The Gaussian scale-space pyramid."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .jit import Record, compile_inline, compile_kernel, compile_subroutine

STEPS_PER_OCTAVE = 3
# A maximum over scale needs one level below the first step and one above the last.
LEVELS_PER_OCTAVE = STEPS_PER_OCTAVE + 2
# In pixels of the octave.
OCTAVE_SIGMAS = 1.2 * 2 ** (np.arange(LEVELS_PER_OCTAVE) / STEPS_PER_OCTAVE)
_MIN_SIDE_LENGTH = 8
_INPUT_SIGMA = 0.5  # The blur that the input image is assumed to have.
_INCREMENTAL_SIGMAS = np.sqrt(np.diff(OCTAVE_SIGMAS**2, prepend=_INPUT_SIGMA**2))
_FILTER_RADII = np.ceil(3 * _INCREMENTAL_SIGMAS).astype(np.intp)
_MAX_RADIUS = int(_FILTER_RADII.max())
_N_TAPS = 2 * _MAX_RADIUS + 1

# `stride` is the size of the level's pixels, and `sigma` its blur, both in image pixels.
_LEVEL_DTYPE = np.dtype(
    [("offset", "i8"), ("height", "i8"), ("width", "i8"), ("stride", "f8"), ("sigma", "f8")]
)


def _make_gaussian_taps(sigma: float, radius: int) -> np.ndarray:
    """Return the weights of a Gaussian filter, zero-padded to length `_N_TAPS`."""
    taps = np.exp(-((np.arange(-radius, radius + 1) / sigma) ** 2) / 2)
    return np.pad(taps / taps.sum(), _MAX_RADIUS - radius)


_FILTER_TAPS = np.array(
    list(map(_make_gaussian_taps, _INCREMENTAL_SIGMAS, _FILTER_RADII)), np.float32
)


class ScaleSpace(NamedTuple):
    """Progressively blurred copies of one channel, in one flat buffer.

    Level 0 is the channel itself. Octaves of `LEVELS_PER_OCTAVE` levels follow, each with half
    the height and width of the previous one.
    """

    pixels: np.ndarray
    levels: np.ndarray  # Of `_LEVEL_DTYPE`.


def build_scale_space(image: np.ndarray, rgb_weights: tuple[float, float, float]) -> ScaleSpace:
    """Build the pyramid of a weighted sum of uint8 RGB channels, each scaled to [0, 1]."""
    height, width, _ = image.shape
    levels, n_pixels = _compute_layout(height, width)
    pixels = np.empty(n_pixels, np.float32)
    row_buffer = np.empty((_N_TAPS + 1, width + 2 * _MAX_RADIUS), np.float32)
    _fill_pyramid(image.reshape(-1), *rgb_weights, levels, row_buffer, pixels)
    return ScaleSpace(pixels, levels)


@lru_cache(maxsize=16)
def _compute_layout(height: int, width: int) -> tuple[np.ndarray, int]:
    """Return the levels, and their total number of pixels."""
    levels = [(0, height, width, 1, _INPUT_SIGMA)]
    n_pixels = height * width
    stride = 1
    while min(height, width) >= _MIN_SIDE_LENGTH:
        for sigma in OCTAVE_SIGMAS:
            levels.append((n_pixels, height, width, stride, stride * sigma))
            n_pixels += height * width
        height = (height + 1) // 2
        width = (width + 1) // 2
        stride *= 2
    return np.array(levels, _LEVEL_DTYPE), n_pixels


@compile_kernel
def _fill_pyramid(
    rgb: np.ndarray,
    red_weight: float,
    green_weight: float,
    blue_weight: float,
    levels: np.ndarray,
    row_buffer: np.ndarray,
    pixels: np.ndarray,
) -> None:
    red_gain = np.float32(red_weight / 255)
    green_gain = np.float32(green_weight / 255)
    blue_gain = np.float32(blue_weight / 255)
    for i in range(len(rgb) // 3):
        pixels[i] = red_gain * rgb[3 * i] + green_gain * rgb[3 * i + 1] + blue_gain * rgb[3 * i + 2]
    for level_index in range(1, len(levels)):
        octave_step = (level_index - 1) % LEVELS_PER_OCTAVE
        target = levels[level_index]
        if (octave_step == 0) & (level_index > 1):
            # This level of the previous octave has twice the octave's initial sigma.
            source_index = level_index - LEVELS_PER_OCTAVE + STEPS_PER_OCTAVE
            _resample_level(pixels, levels[source_index], target)
        else:
            _smooth_level(pixels, levels[level_index - 1], target, octave_step, row_buffer)


@compile_inline
def _resample_level(pixels: np.ndarray, source: Record, target: Record) -> None:
    """Copy every second pixel of every second row of `source` to `target`."""
    for y in range(target.height):
        source_offset = source.offset + 2 * y * source.width
        target_offset = target.offset + y * target.width
        for x in range(target.width):
            pixels[target_offset + x] = pixels[source_offset + 2 * x]


@compile_inline
def _smooth_level(
    pixels: np.ndarray, source: Record, target: Record, octave_step: int, row_buffer: np.ndarray
) -> None:
    """Apply a separable Gaussian filter, horizontally then vertically, with reflected borders.

    Calling OpenCV would acquire the GIL for each level, more often than all other steps combined.
    The order of the sums is OpenCV's, since other rounding changes about 1% of the keypoints.

    `row_buffer` is a ring buffer of `_N_TAPS` filtered rows, followed by one scratch row.
    """
    height = source.height
    width = source.width
    radius = _FILTER_RADII[octave_step]
    taps = _FILTER_TAPS[octave_step]
    for source_y in range(height + radius):
        if source_y < height:
            source_row = pixels[source.offset + source_y * width :]
            filtered_row = row_buffer[source_y % _N_TAPS]
            _filter_row(source_row, width, taps, row_buffer[_N_TAPS], filtered_row)
        if source_y >= radius:
            y = source_y - radius
            target_row = pixels[target.offset + y * width :]
            for distance in range(radius + 1):
                upper_row = row_buffer[abs(y - distance) % _N_TAPS]
                lower_row = row_buffer[(height - 1 - abs(height - 1 - y - distance)) % _N_TAPS]
                # At distance 0 both rows are the same, so each gets half of the weight.
                tap = (
                    taps[_MAX_RADIUS + distance] if distance else taps[_MAX_RADIUS] / np.float32(2)
                )
                for x in range(width):
                    partial_sum = target_row[x] if distance else np.float32(0)
                    target_row[x] = partial_sum + tap * (upper_row[x] + lower_row[x])


@compile_subroutine
def _filter_row(
    row: np.ndarray, width: int, taps: np.ndarray, padded_row: np.ndarray, out: np.ndarray
) -> None:
    for x in range(width):
        padded_row[_MAX_RADIUS + x] = row[x]
    for distance in range(1, _MAX_RADIUS + 1):
        padded_row[_MAX_RADIUS - distance] = row[distance]
        padded_row[_MAX_RADIUS + width - 1 + distance] = row[width - 1 - distance]
    for x in range(width):
        weighted_sum = np.float32(0)
        for tap_index in range(_N_TAPS):  # A constant length unrolls, so the outer loop vectorizes.
            weighted_sum += taps[tap_index] * padded_row[x + tap_index]
        out[x] = weighted_sum
