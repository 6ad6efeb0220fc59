"""Stage 1, blob detection: maxima of the Hessian determinant over position and scale."""

import numpy as np

from .jit import Record, compile_inline, compile_kernel, compile_subroutine
from .regions import REGION_DTYPE
from .scale_space import LEVELS_PER_OCTAVE, OCTAVE_SIGMAS, STEPS_PER_OCTAVE, ScaleSpace

# Far below the response to a blob of one gray level, so it rejects only rounding errors.
_MIN_RESPONSE = np.float32(1e-9)
# Sets the initial output capacity. A skin image has about 600 pyramid pixels for each blob.
_PIXELS_PER_BLOB = 128


def detect_blobs(scale_space: ScaleSpace) -> np.ndarray:
    """Return all blobs as unoriented circular regions, without a contrast threshold."""
    width = scale_space.levels["width"][0]
    # A ring buffer of three rows of responses, which fits in the CPU cache.
    response_rows = np.empty((3, LEVELS_PER_OCTAVE, width), np.float32)
    is_candidate = np.empty(width, bool)
    capacity = len(scale_space.pixels) // _PIXELS_PER_BLOB
    while True:
        regions = np.empty(capacity + 1, REGION_DTYPE)
        n_blobs = _find_maxima(scale_space, response_rows, is_candidate, regions)
        if n_blobs <= capacity:
            return regions[:n_blobs]
        capacity = n_blobs


@compile_kernel
def _find_maxima(
    scale_space: ScaleSpace,
    response_rows: np.ndarray,
    is_candidate: np.ndarray,
    regions: np.ndarray,
) -> int:
    n_blobs = 0
    for level_index in range(1, len(scale_space.levels), LEVELS_PER_OCTAVE):
        first_level = scale_space.levels[level_index]
        n_blobs = _search_octave(
            scale_space.pixels, first_level, response_rows, is_candidate, regions, n_blobs
        )
    return n_blobs


@compile_inline
def _search_octave(
    pixels: np.ndarray,
    first_level: Record,
    response_rows: np.ndarray,
    is_candidate: np.ndarray,
    regions: np.ndarray,
    n_blobs: int,
) -> int:
    """Append the blobs of the octave that starts at `first_level`, and return the new `n_blobs`.

    Blobs beyond the capacity of `regions` overwrite its last element.
    """
    n_levels = response_rows.shape[1]
    height = first_level.height
    width = first_level.width
    stride = first_level.stride
    for y in range(height - 2):
        top_row = response_rows[y % 3]
        middle_row = response_rows[(y + 1) % 3]
        bottom_row = response_rows[(y + 2) % 3]
        for level in range(n_levels):
            pixel_rows = pixels[first_level.offset + (level * height + y) * width :]
            _compute_hessian_row(pixel_rows, width, OCTAVE_SIGMAS[level], bottom_row[level])
        if y < 2:
            continue
        for level in range(1, n_levels - 1):
            _mark_candidates(top_row, middle_row, bottom_row, level, is_candidate[:width])
            for x in range(2, width - 2):
                if not is_candidate[x]:
                    continue
                peak = middle_row[level, x]
                if not _is_scale_maximum(response_rows, peak, level, x):
                    continue
                # One parabola for each axis gives the subpixel position and scale.
                dx = interpolate_peak(middle_row[level, x - 1], peak, middle_row[level, x + 1])
                dy = interpolate_peak(top_row[level, x], peak, bottom_row[level, x])
                level_offset = interpolate_peak(
                    middle_row[level - 1, x], peak, middle_row[level + 1, x]
                )
                sigma = stride * OCTAVE_SIGMAS[level] * 2.0 ** (level_offset / STEPS_PER_OCTAVE)
                region = regions[n_blobs if n_blobs < len(regions) else -1]
                region.x = stride * (x + dx)
                region.y = stride * (y + dy)
                region.response = peak
                region.xu = sigma
                region.xv = 0.0
                region.yu = 0.0
                region.yv = sigma
                n_blobs += 1
    return n_blobs


@compile_subroutine
def _compute_hessian_row(pixel_rows: np.ndarray, width: int, sigma: float, out: np.ndarray) -> None:
    """Write the scale-normalized Hessian determinant of the second of three consecutive rows."""
    scale_normalization = np.float32(sigma * sigma * sigma * sigma)
    top_row = pixel_rows
    middle_row = pixel_rows[width:]
    bottom_row = pixel_rows[2 * width :]
    for x in range(width - 2):
        twice_center = middle_row[x + 1] + middle_row[x + 1]
        lxx = middle_row[x] + middle_row[x + 2] - twice_center
        lyy = top_row[x + 1] + bottom_row[x + 1] - twice_center
        lxy = np.float32(0.25) * (bottom_row[x + 2] - bottom_row[x] - top_row[x + 2] + top_row[x])
        out[x + 1] = scale_normalization * (lxx * lyy - lxy * lxy)


@compile_subroutine
def _mark_candidates(
    top_row: np.ndarray, middle_row: np.ndarray, bottom_row: np.ndarray, level: int, out: np.ndarray
) -> None:
    """Mark the responses that exceed their ten nearest neighbors; `&` lets the loop vectorize."""
    top = top_row[level]
    middle = middle_row[level]
    bottom = bottom_row[level]
    finer_level = middle_row[level - 1]
    coarser_level = middle_row[level + 1]
    for x in range(1, len(out) - 3):
        peak = middle[x + 1]
        # The earlier pixel wins a tie, so a blob centered between two pixels is detected once.
        exceeds_top = (peak > top[x]) & (peak > top[x + 1]) & (peak > top[x + 2])
        exceeds_sides = (peak > middle[x]) & (peak >= middle[x + 2])
        exceeds_bottom = (peak >= bottom[x]) & (peak >= bottom[x + 1]) & (peak >= bottom[x + 2])
        exceeds_levels = (peak > finer_level[x + 1]) & (peak > coarser_level[x + 1])
        is_maximum = exceeds_top & exceeds_sides & exceeds_bottom & exceeds_levels
        out[x + 1] = is_maximum & (peak > _MIN_RESPONSE)


@compile_subroutine
def _is_scale_maximum(response_rows: np.ndarray, response: float, level: int, x: int) -> bool:
    """Return whether `response` exceeds its 3x3 neighborhoods in both adjacent levels."""
    for row in range(len(response_rows)):
        for column in range(x - 1, x + 2):
            finer_response = response_rows[row, level - 1, column]
            coarser_response = response_rows[row, level + 1, column]
            if max(finer_response, coarser_response) >= response:
                return False
    return True


@compile_subroutine
def interpolate_peak(left: float, center: float, right: float) -> float:
    """Return the offset of the maximum of the parabola through three evenly spaced samples.

    It is within half a step if `center` is the largest. If the parabola has no maximum, it is
    very large, in the direction of ascent.
    """
    negative_curvature = np.float64((center - left) + (center - right))
    return 0.5 * (right - left) / max(negative_curvature, 1e-30)
