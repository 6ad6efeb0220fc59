"""Stage 3, orientation: the dominant direction of the wavelet responses in the normalized patch."""

import numpy as np

from .detection import interpolate_peak
from .jit import Record, compile_inline, compile_subroutine
from .patches import (
    PatchBuffers,
    estimate_angle,
    make_gaussian_window,
    make_patch_grid,
    sample_gradients,
)
from .regions import transform_frame
from .scale_space import ScaleSpace

_GRID = make_patch_grid(side_length=19, radius=5.0, blur=1.0)
_WINDOW = make_gaussian_window(_GRID, sigma=0.5)
_N_BINS = 36
# A Hann window with a full width at half maximum of 80 degrees, centered on each bin in turn.
_SECTOR_WINDOW = np.pad(np.hanning(17), (0, _N_BINS - 17))
_SECTOR_WEIGHTS = np.array(
    [np.roll(_SECTOR_WINDOW, index - _SECTOR_WINDOW.argmax()) for index in range(_N_BINS)],
    np.float32,
)


@compile_inline
def assign_orientation(scale_space: ScaleSpace, region: Record, buffers: PatchBuffers) -> None:
    """Rotate a region's frame to the dominant direction, leaving its ellipse unchanged."""
    dx, dy = sample_gradients(scale_space, region, _GRID, buffers)
    histogram = buffers.rows[0]
    _compute_histogram(dx, dy, _WINDOW, histogram)
    angle = _find_dominant_angle(histogram, _SECTOR_WEIGHTS, dx)  # `dx` is now scratch memory.
    cos = np.cos(angle)
    sin = np.sin(angle)
    transform_frame(region, cos, -sin, sin, cos)


@compile_subroutine
def _compute_histogram(dx: np.ndarray, dy: np.ndarray, window: np.ndarray, out: np.ndarray) -> None:
    """Sum the weighted gradient magnitudes by direction. This overwrites `dx` and `dy`."""
    bin_positions = dx
    weighted_magnitudes = dy
    for i in range(len(window)):  # Separate from the scattered sums below, so that it vectorizes.
        x = dx[i]
        y = dy[i]
        bin_positions[i] = min(estimate_angle(x, y) * np.float32(_N_BINS), np.float32(_N_BINS - 1))
        weighted_magnitudes[i] = window[i] * np.sqrt(x * x + y * y)
    for i in range(_N_BINS):
        out[i] = 0
    for i in range(len(window)):
        out[np.uint32(bin_positions[i])] += weighted_magnitudes[i]


@compile_subroutine
def _find_dominant_angle(
    histogram: np.ndarray, sector_weights: np.ndarray, sector_sums: np.ndarray
) -> float:
    """Return the angle, in radians, of the peak of the circularly smoothed histogram."""
    best_index = 0
    for sector_index in range(len(sector_weights)):
        sector_sum = np.float32(0)
        for i in range(_N_BINS):
            sector_sum += sector_weights[sector_index, i] * histogram[i]
        sector_sums[sector_index] = sector_sum
        if sector_sum > sector_sums[best_index]:
            best_index = sector_index
    previous_sum = sector_sums[(best_index - 1) % _N_BINS]
    next_sum = sector_sums[(best_index + 1) % _N_BINS]
    peak_offset = interpolate_peak(previous_sum, sector_sums[best_index], next_sum)
    return 2 * np.pi * (best_index + 0.5 + peak_offset) / _N_BINS
