"""Local color features, sampled on three concentric rings around each region."""

import cv2
import numpy as np

from .jit import compile_kernel

_LAB_DIVISORS = np.array([300, 100, 100], np.float32)  # Exposure makes lightness less reliable.
_RING_RADII = (0.7, 2.5, 6.0)  # The blob, its border and its surroundings, in region scales.
_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_UNIT_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_RING_POINTS = np.multiply.outer(_RING_RADII, _UNIT_CIRCLE)  # Shape (n_rings, n_points, 2).
_N_COLUMNS = 3 * len(_RING_RADII)  # Equal to `Settings.n_color_columns`.


def add_local_colors(image: np.ndarray, regions: np.ndarray, descriptors: np.ndarray) -> None:
    """Fill the last columns with the inner ring's CIELAB color, and each next ring's difference."""
    if len(regions) == 0:  # OpenCV rejects empty arrays.
        return
    rgb_means = np.empty((len(regions), len(_RING_RADII), 3), np.float32)
    _compute_ring_means(image, regions, _RING_POINTS, rgb_means)
    _write_ring_differences(cv2.cvtColor(rgb_means, cv2.COLOR_RGB2Lab), descriptors)


@compile_kernel
def _compute_ring_means(
    image: np.ndarray, regions: np.ndarray, ring_points: np.ndarray, out: np.ndarray
) -> None:
    """Write mean RGB values from 0 to 1 to `out`, of shape (n_regions, n_rings, 3)."""
    n_rings, n_points, _ = ring_points.shape
    max_x = image.shape[1] - 1.0
    max_y = image.shape[0] - 1.0
    for region_index in range(len(regions)):
        region = regions[region_index]
        for ring_index in range(n_rings):
            red_sum = 0.0
            green_sum = 0.0
            blue_sum = 0.0
            for point_index in range(n_points):
                u = ring_points[ring_index, point_index, 0]
                v = ring_points[ring_index, point_index, 1]
                x = min(max(region.x + region.xu * u + region.xv * v + 0.5, 0.0), max_x)
                y = min(max(region.y + region.yu * u + region.yv * v + 0.5, 0.0), max_y)
                pixel = image[np.uintp(y), np.uintp(x)]
                red_sum += pixel[0]
                green_sum += pixel[1]
                blue_sum += pixel[2]
            mean_color = out[region_index, ring_index]
            max_sum = 255 * n_points
            mean_color[0] = red_sum / max_sum
            mean_color[1] = green_sum / max_sum
            mean_color[2] = blue_sum / max_sum


@compile_kernel
def _write_ring_differences(lab_means: np.ndarray, out: np.ndarray) -> None:
    """Scale each ring's color, and subtract that of the ring inside it."""
    for region_index in range(len(lab_means)):
        for channel in range(len(_LAB_DIVISORS)):
            inner_value = np.float32(0)
            for ring_index in range(len(_RING_RADII)):
                value = lab_means[region_index, ring_index, channel] / _LAB_DIVISORS[channel]
                out[region_index, 3 * ring_index + channel - _N_COLUMNS] = value - inner_value
                inner_value = value
