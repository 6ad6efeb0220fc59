"""Stage 4, description: eight directional sums in each of 4x4 cells of the normalized patch."""

import numpy as np

from ..types import DESCRIPTOR_SIZE, N_CELLS, N_DIRECTIONS
from .jit import compile_inline, compile_kernel
from .patches import PatchBuffers, estimate_angle, make_patch_grid, sample_gradients
from .scale_space import ScaleSpace

_GRID = make_patch_grid(side_length=24, radius=8.0, blur=0.6)
_ANGLES = 2 * np.pi * np.arange(N_DIRECTIONS // 2) / N_DIRECTIONS
_UNIT_VECTORS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)
_ZERO = np.float32(0)


def _make_axis_weights(side_length: int, sigma: float) -> np.ndarray:
    """Return overlapping triangular windows times a Gaussian, shape (N_CELLS, side_length)."""
    positions = np.linspace(-1, 1, side_length)
    cell_spacing = 2 / (N_CELLS + 0.5)
    cell_centers = cell_spacing * (np.arange(N_CELLS) - (N_CELLS - 1) / 2)
    axis_weights = np.maximum(1 - np.abs(positions - cell_centers[:, None]) / cell_spacing, 0)
    axis_weights *= np.exp(-(positions**2) / (2 * sigma**2))
    axis_weights[:, [0, -1]] = 0  # The outermost samples have no gradient.
    return axis_weights.astype(np.float32)


def _make_cell_windows(axis_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's start index in a flat patch, and its weights from that index on."""
    cell_weights = np.kron(axis_weights, axis_weights)
    n_samples = cell_weights.shape[1]
    is_nonzero = cell_weights > 0
    start_indices = is_nonzero.argmax(axis=1)
    stop_indices = n_samples - is_nonzero[:, ::-1].argmax(axis=1)
    window_length = (stop_indices - start_indices).max()
    window_length += -window_length % 64  # Avoids the scalar remainder of a vectorized loop.
    start_indices = np.minimum(start_indices, n_samples - window_length)
    sample_indices = start_indices[:, None] + np.arange(window_length)
    return start_indices, np.take_along_axis(cell_weights, sample_indices, axis=1)


_CELL_STARTS, _CELL_WINDOWS = _make_cell_windows(_make_axis_weights(_GRID.side_length, sigma=0.6))


def compute_descriptors(
    scale_space: ScaleSpace,
    regions: np.ndarray,
    descriptor_type: str,
    buffers: PatchBuffers,
    out: np.ndarray,
    start_column: int,
) -> None:
    """Write each region's unit-length "surf" or "rootsift" descriptor at `start_column` of out."""
    direction_maps = np.empty((N_DIRECTIONS, _GRID.side_length**2), np.float32)
    describe_regions = _compute_rootsift if descriptor_type == "rootsift" else _compute_surf
    describe_regions(scale_space, regions, buffers, direction_maps, out, start_column)


@compile_kernel
def _compute_surf(
    scale_space: ScaleSpace,
    regions: np.ndarray,
    buffers: PatchBuffers,
    direction_maps: np.ndarray,
    out: np.ndarray,
    start_column: int,
) -> None:
    """Split dx, dx + dy, dy and dy - dx into their positive and negative parts, and pool them.

    The sum of the two parts is SURF's absolute sum, and their difference is its signed sum.
    """
    n_axes = len(direction_maps) // 2
    for region_index in range(len(regions)):
        dx, dy = sample_gradients(scale_space, regions[region_index], _GRID, buffers)
        for axis in range(n_axes):
            cos = _UNIT_VECTORS[axis, 0]
            sin = _UNIT_VECTORS[axis, 1]
            positive_parts = direction_maps[axis]
            negative_parts = direction_maps[axis + n_axes]
            for i in range(len(positive_parts)):
                response = cos * dx[i] + sin * dy[i]
                positive_parts[i] = max(response, _ZERO)
                negative_parts[i] = max(-response, _ZERO)
        descriptor = out[region_index][start_column : start_column + DESCRIPTOR_SIZE]
        _pool_cells(direction_maps, descriptor)


@compile_kernel
def _compute_rootsift(
    scale_space: ScaleSpace,
    regions: np.ndarray,
    buffers: PatchBuffers,
    direction_maps: np.ndarray,
    out: np.ndarray,
    start_column: int,
) -> None:
    """Divide each gradient's magnitude between the two nearest direction bins, as SIFT does."""
    n_bins = np.float32(N_DIRECTIONS)
    for region_index in range(len(regions)):
        dx, dy = sample_gradients(scale_space, regions[region_index], _GRID, buffers)
        # These overwrite the gradients.
        bin_positions = dx
        magnitudes = dy
        for i in range(direction_maps.shape[1]):
            x = dx[i]
            y = dy[i]
            bin_positions[i] = n_bins * estimate_angle(x, y)
            magnitudes[i] = np.sqrt(x * x + y * y)
        for bin_index in range(len(direction_maps)):
            for i in range(direction_maps.shape[1]):
                bin_distance = abs(bin_positions[i] - np.float32(bin_index))
                circular_distance = min(bin_distance, n_bins - bin_distance)
                bin_weight = max(np.float32(1) - circular_distance, _ZERO)
                direction_maps[bin_index, i] = bin_weight * magnitudes[i]
        descriptor = out[region_index][start_column : start_column + DESCRIPTOR_SIZE]
        _pool_cells(direction_maps, descriptor)


@compile_inline
def _pool_cells(direction_maps: np.ndarray, out: np.ndarray) -> None:
    """Sum each direction over each cell, then apply L1 normalization and a square root."""
    l1_norm = np.float32(1e-20)
    for cell_index in range(len(_CELL_WINDOWS)):
        window = _CELL_WINDOWS[cell_index]
        start_index = _CELL_STARTS[cell_index]
        for direction_index in range(len(direction_maps)):
            responses = direction_maps[direction_index][start_index:]
            cell_sum = _ZERO
            for i in range(len(window)):
                cell_sum += window[i] * responses[i]
            out[cell_index * N_DIRECTIONS + direction_index] = cell_sum
            l1_norm += cell_sum
    # The square root keeps one strong edge from dominating distances between descriptors.
    for i in range(len(out)):
        out[i] = np.sqrt(out[i] / l1_norm)
