"""Stage 2, affine shape adaptation: the ellipse in which a region's gradients are isotropic."""

import numpy as np

from .jit import Record, compile_inline, compile_subroutine
from .patches import PatchBuffers, make_gaussian_window, make_patch_grid, sample_gradients
from .regions import compute_semi_axes, transform_frame
from .scale_space import ScaleSpace

_GRID = make_patch_grid(side_length=25, radius=8.0, blur=0.8)
_WINDOW = make_gaussian_window(_GRID, sigma=0.5)
_MAX_AXIS_RATIO = 8.0
# Compensates for weighting by the magnitude, not its square, which underestimates anisotropy.
_UPDATE_GAIN = 0.65
_MAX_STRETCH = 0.6  # One step changes the axis ratio by at most (1 + 0.6) / (1 - 0.6).


@compile_inline
def adapt_shape(scale_space: ScaleSpace, region: Record, buffers: PatchBuffers) -> None:
    """Stretch a region's ellipse, at constant area, one step toward isotropic second moments."""
    dx, dy = sample_gradients(scale_space, region, _GRID, buffers)
    _update_shape(region, dx, dy, _WINDOW)


@compile_subroutine
def _update_shape(region: Record, dx: np.ndarray, dy: np.ndarray, window: np.ndarray) -> None:
    moment_xx = np.float32(0)
    moment_xy = np.float32(0)
    moment_yy = np.float32(0)
    for i in range(len(window)):
        # Dividing by the magnitude keeps one strong edge from dominating the shape.
        weight = window[i] / np.sqrt(dx[i] * dx[i] + dy[i] * dy[i] + np.float32(1e-12))
        moment_xx += weight * dx[i] * dx[i]
        moment_xy += weight * dx[i] * dy[i]
        moment_yy += weight * dy[i] * dy[i]
    # The second-moment matrix is a multiple of [[1 + p, q], [q, 1 - p]].
    trace = moment_xx + moment_yy + 1e-20
    p = np.float64(moment_xx - moment_yy) / trace
    q = np.float64(2 * moment_xy) / trace
    gain = min(_UPDATE_GAIN, _MAX_STRETCH / (np.sqrt(p * p + q * q) + 1e-9))
    _apply_stretch(region, -gain * p, -gain * q)
    semi_major_axis, semi_minor_axis = compute_semi_axes(region)
    # On an edge the iteration diverges, so undo a step that exceeds the limit.
    if semi_major_axis > _MAX_AXIS_RATIO * semi_minor_axis:
        _apply_stretch(region, gain * p, gain * q)


@compile_subroutine
def _apply_stretch(region: Record, p: float, q: float) -> None:
    """Apply [[1 + p, q], [q, 1 - p]], scaled to determinant 1. The inverse is (-p, -q)."""
    factor = 1 / np.sqrt(1 - p * p - q * q)
    transform_frame(region, factor * (1 + p), factor * q, factor * q, factor * (1 - p))
