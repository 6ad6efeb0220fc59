"""Elliptical regions: the kernels' representation of keypoints, modified in place."""

import numpy as np

from ..types import Keypoints
from .jit import Record, compile_subroutine

# The frame [[xu, xv], [yu, yv]] maps the region's local coordinates (u, v) to the image's (x, y).
REGION_DTYPE = np.dtype(
    [(name, np.float64) for name in ("x", "y", "xu", "xv", "yu", "yv", "response")]
)


def as_keypoints(regions: np.ndarray) -> Keypoints:
    """Convert an array of `REGION_DTYPE` to the public `Keypoints`."""
    field_values = regions.view(np.float64).reshape(-1, REGION_DTYPE.itemsize // 8)
    return Keypoints(
        xy=field_values[:, :2].copy(),
        frames=field_values[:, 2:6].copy().reshape(-1, 2, 2),
        response=field_values[:, 6].copy(),
    )


@compile_subroutine
def compute_scale(region: Record) -> float:
    """Return the radius of the circle that has the area of the region's ellipse."""
    return np.sqrt(region.xu * region.yv - region.xv * region.yu)


@compile_subroutine
def compute_semi_axes(region: Record) -> tuple[float, float]:
    """Return the major and minor semi-axes, which are the singular values of the frame."""
    xu = region.xu
    xv = region.xv
    yu = region.yu
    yv = region.yv
    # A 2x2 matrix is the sum of a scaled rotation and a scaled reflection.
    rotation_scale = np.sqrt((xu + yv) * (xu + yv) + (yu - xv) * (yu - xv)) / 2
    reflection_scale = np.sqrt((xu - yv) * (xu - yv) + (yu + xv) * (yu + xv)) / 2
    return rotation_scale + reflection_scale, rotation_scale - reflection_scale


@compile_subroutine
def transform_frame(region: Record, a: float, b: float, c: float, d: float) -> None:
    """Multiply the region's frame from the right by the matrix [[a, b], [c, d]]."""
    new_xu = region.xu * a + region.xv * c
    new_xv = region.xu * b + region.xv * d
    region.xu = new_xu
    region.xv = new_xv
    new_yu = region.yu * a + region.yv * c
    new_yv = region.yu * b + region.yv * d
    region.yu = new_yu
    region.yv = new_yv
