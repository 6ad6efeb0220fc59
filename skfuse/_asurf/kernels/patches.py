"""Affine-normalized patches: a region's neighborhood, resampled so that its ellipse is a circle.

Patches are square but stored flat, since one long loop vectorizes better than many short ones.
"""

from typing import NamedTuple

import numpy as np

from .jit import Record, as_kernel_input, compile_inline, compile_subroutine
from .regions import compute_semi_axes
from .scale_space import ScaleSpace

_MAX_SAMPLES = 25 * 25
_ZERO = np.float32(0)
_ONE = np.float32(1)


class PatchGrid(NamedTuple):
    """The sampling positions of a patch."""

    side_length: int  # In samples.
    uv: np.ndarray  # Shape (2, side_length**2): local coordinates, in units of the region's scale.
    relative_sigma: float  # Of the pyramid level to sample, in units of the minor semi-axis.


def make_patch_grid(side_length: int, radius: float, blur: float) -> PatchGrid:
    """Return a grid; `radius` is in units of the region's scale, and `blur` in sample spacings."""
    assert side_length * side_length <= _MAX_SAMPLES
    positions, spacing = np.linspace(-radius, radius, side_length, retstep=True)
    uv = np.reshape(np.meshgrid(positions, positions), (2, -1))
    return PatchGrid(side_length, as_kernel_input(uv, np.float32), blur * float(spacing))


def make_gaussian_window(grid: PatchGrid, sigma: float) -> np.ndarray:
    """Return flat weights that are zero outside the inscribed circle; `sigma` is in its radii."""
    squared_positions = np.linspace(-1, 1, grid.side_length) ** 2
    squared_distances = (squared_positions[:, None] + squared_positions).ravel()
    squared_cutoff = squared_positions[1]  # The outermost samples have no gradient.
    cutoff_weight = np.exp(-squared_cutoff / (2 * sigma**2))
    weights = np.exp(-squared_distances / (2 * sigma**2)) - cutoff_weight
    return np.maximum(weights, 0).astype(np.float32)


class PatchBuffers(NamedTuple):
    """Scratch arrays with an element for each sample, reused for all regions and stages."""

    pixel_indices: np.ndarray  # Of the pixel above and to the left of each sample.
    rows: np.ndarray  # The samples, dx and dy. A stage may overwrite a row that it has read.


def make_patch_buffers() -> PatchBuffers:
    """Allocate the buffers that `sample_patch` and `sample_gradients` fill."""
    return PatchBuffers(
        pixel_indices=np.empty(_MAX_SAMPLES, np.uint32),
        rows=np.empty((3, _MAX_SAMPLES), np.float32),
    )


@compile_inline
def sample_gradients(
    scale_space: ScaleSpace, region: Record, grid: PatchGrid, buffers: PatchBuffers
) -> tuple[np.ndarray, np.ndarray]:
    """Return the Haar wavelet responses (dx, dy) of a region's patch, along its local axes."""
    sample_patch(scale_space, region, grid, buffers)
    dx = buffers.rows[1]
    dy = buffers.rows[2]
    _compute_haar_responses(buffers.rows[0], grid.side_length, dx, dy)
    return dx, dy


@compile_subroutine
def sample_patch(
    scale_space: ScaleSpace, region: Record, grid: PatchGrid, buffers: PatchBuffers
) -> None:
    """Fill `buffers.rows[0]` by bilinear interpolation in the level that matches the region."""
    levels = scale_space.levels
    u = grid.uv[0]
    v = grid.uv[1]
    pixel_indices = buffers.pixel_indices
    samples = buffers.rows[0]
    x_fractions = buffers.rows[1]
    y_fractions = buffers.rows[2]

    max_sigma = grid.relative_sigma * compute_semi_axes(region)[1]
    level_index = len(levels) - 1  # Of two levels with equal sigma, the later one is smaller.
    while (level_index > 0) & (levels[level_index].sigma > max_sigma):
        level_index -= 1
    level = levels[level_index]

    center_x = np.float32(region.x / level.stride)
    center_y = np.float32(region.y / level.stride)
    xu = np.float32(region.xu / level.stride)
    xv = np.float32(region.xv / level.stride)
    yu = np.float32(region.yu / level.stride)
    yv = np.float32(region.yv / level.stride)
    # Slightly less than the last pixel, so that every sample has a right and a lower neighbor.
    max_x = np.float32((level.width - 1) * (1 - 1e-6))
    max_y = np.float32((level.height - 1) * (1 - 1e-6))
    width = level.width
    for i in range(len(u)):
        # Clamping replicates the image border.
        x = min(max(center_x + xu * u[i] + xv * v[i], _ZERO), max_x)
        y = min(max(center_y + yu * u[i] + yv * v[i], _ZERO), max_y)
        column = np.floor(x)
        row = np.floor(y)
        pixel_indices[i] = np.int32(row) * np.int32(width) + np.int32(column)
        x_fractions[i] = x - column
        y_fractions[i] = y - row

    top_left = scale_space.pixels[level.offset :]
    top_right = top_left[1:]
    bottom_left = top_left[width:]
    bottom_right = top_left[width + 1 :]
    for i in range(len(u)):
        index = pixel_indices[i]
        top = top_left[index] + x_fractions[i] * (top_right[index] - top_left[index])
        bottom = bottom_left[index] + x_fractions[i] * (bottom_right[index] - bottom_left[index])
        samples[i] = top + y_fractions[i] * (bottom - top)


@compile_subroutine
def _compute_haar_responses(
    samples: np.ndarray, side_length: int, dx: np.ndarray, dy: np.ndarray
) -> None:
    """Sum the four 2x2 Haar responses around each sample. Border outputs are undefined."""
    top_row = samples
    middle_row = samples[side_length:]
    bottom_row = samples[2 * side_length :]
    interior_dx = dx[side_length + 1 :]
    interior_dy = dy[side_length + 1 :]
    for i in range(side_length * (side_length - 2) - 2):
        diagonal_step = bottom_row[i + 2] - top_row[i]
        antidiagonal_step = top_row[i + 2] - bottom_row[i]
        horizontal_step = middle_row[i + 2] - middle_row[i]
        vertical_step = bottom_row[i + 1] - top_row[i + 1]
        interior_dx[i] = diagonal_step + antidiagonal_step + horizontal_step + horizontal_step
        interior_dy[i] = diagonal_step - antidiagonal_step + vertical_step + vertical_step


@compile_subroutine
def estimate_angle(dx: float, dy: float) -> float:
    """Return the angle of (dx, dy) in turns from 0 to 1, with an error of a third of a degree.

    Unlike `arctan2`, this polynomial approximation vectorizes.
    """
    abs_dx = abs(dx)
    abs_dy = abs(dy)
    slope = min(abs_dx, abs_dy) / (max(abs_dx, abs_dy) + np.float32(1e-20))
    turns = slope * (np.float32(0.125) + np.float32(0.0435) * (_ONE - slope))
    turns = np.float32(0.25) - turns if abs_dy > abs_dx else turns
    turns = np.float32(0.5) - turns if dx < 0 else turns
    return _ONE - turns if dy < 0 else turns  # type: ignore[return-value]
