"""Refinement of a region's position and scale in its affine-normalized patch.

The pyramid's filters are isotropic, so for an elongated blob they give a biased position and too
low a response. In the normalized patch the blob is circular, and its position, scale and response
do not depend on the viewpoint.
"""

import numpy as np

from .detection import interpolate_peak
from .jit import Record, compile_inline, compile_subroutine
from .patches import PatchBuffers, make_patch_grid, sample_patch
from .regions import transform_frame
from .scale_space import ScaleSpace

_PATCH_RADIUS = 4.25
_GRID = make_patch_grid(side_length=19, radius=_PATCH_RADIUS, blur=0.5)
_POSITION_STEP = 0.35  # In units of the region's scale.
_SCALE_STEP = 1.2  # A factor.
_MAX_STEPS = 1.5  # The largest update, in the steps above.
# The (u, v, scale) at which the response is evaluated: the region itself and six neighbors.
_PROBES = (
    (0, 0, 1),
    (-_POSITION_STEP, 0, 1),
    (_POSITION_STEP, 0, 1),
    (0, -_POSITION_STEP, 1),
    (0, _POSITION_STEP, 1),
    (0, 0, 1 / _SCALE_STEP),
    (0, 0, _SCALE_STEP),
)


def _make_hessian_filters() -> np.ndarray:
    """Return scale-normalized (Lxx, Lyy, Lxy) filters, shape (n_probes, 3, n_samples)."""
    positions = np.linspace(-_PATCH_RADIUS, _PATCH_RADIUS, _GRID.side_length)
    filters = []
    for center_u, center_v, scale in _PROBES:
        variance = scale**2
        u, v = np.meshgrid(positions - center_u, positions - center_v)
        gaussian = np.exp(-(u**2 + v**2) / (2 * variance))
        gaussian /= gaussian.sum()
        for monomial in (u * u, v * v, u * v):
            # Centering gives the truncated filter a zero response to a constant patch.
            centered_monomial = monomial - (monomial * gaussian).sum()
            filters.append(centered_monomial * gaussian / variance)
    return np.array(filters, np.float32).reshape(len(_PROBES), 3, -1)


_HESSIAN_FILTERS = _make_hessian_filters()


@compile_inline
def refine_location(scale_space: ScaleSpace, region: Record, buffers: PatchBuffers) -> None:
    """Move a region's center and scale one step toward the maximum of its normalized response."""
    sample_patch(scale_space, region, _GRID, buffers)
    _update_location(region, buffers.rows[0], _HESSIAN_FILTERS, buffers.rows[1])


@compile_subroutine
def _update_location(
    region: Record, samples: np.ndarray, filters: np.ndarray, responses: np.ndarray
) -> None:
    region.response = 0.0
    for probe_index in range(len(filters)):
        lxx = np.float32(0)
        lyy = np.float32(0)
        lxy = np.float32(0)
        for i in range(filters.shape[2]):
            lxx += filters[probe_index, 0, i] * samples[i]
            lyy += filters[probe_index, 1, i] * samples[i]
            lxy += filters[probe_index, 2, i] * samples[i]
        responses[probe_index] = lxx * lyy - lxy * lxy
        region.response = max(region.response, np.float64(responses[probe_index]))
    u = _POSITION_STEP * _compute_clipped_step(responses[1], responses[0], responses[2])
    v = _POSITION_STEP * _compute_clipped_step(responses[3], responses[0], responses[4])
    scale_factor = _SCALE_STEP ** _compute_clipped_step(responses[5], responses[0], responses[6])
    region.x += region.xu * u + region.xv * v
    region.y += region.yu * u + region.yv * v
    transform_frame(region, scale_factor, 0.0, 0.0, scale_factor)


@compile_subroutine
def _compute_clipped_step(left: float, center: float, right: float) -> float:
    return min(max(interpolate_peak(left, center, right), -_MAX_STEPS), _MAX_STEPS)
