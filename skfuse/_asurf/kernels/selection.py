"""Filtering, ranking and non-maximum suppression of regions."""

import numpy as np

from .jit import compile_inline, compile_subroutine
from .regions import compute_scale

_MAX_DUPLICATE_SCALE_RATIO = 1.5


@compile_inline
def filter_by_mask(regions: np.ndarray, mask: np.ndarray, height: int, width: int) -> np.ndarray:
    """Keep, in place, the regions with a positive response and a center on `mask`."""
    n_selected = _move_valid_to_front(regions, mask, height, width)
    return regions[:n_selected]


@compile_inline
def select_strongest(regions: np.ndarray, heap: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Return, in `out`, the `len(out)` or fewer strongest regions, by descending response."""
    n_selected = _sort_descending(regions, regions["response"], heap, out)
    return out[:n_selected]


@compile_inline
def suppress_duplicates(regions: np.ndarray, heap: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Return, in `out`, the regions that have not converged on a stronger region.

    Duplicates have similar scales, and centers within one scale of each other, so one sweep in
    descending x finds them.
    """
    n_regions = _sort_descending(regions, regions["x"], heap, out)
    n_selected = 0
    for region_index in range(n_regions):
        region = out[region_index]
        for neighbor_index in range(region_index + 1, n_regions):
            neighbor = out[neighbor_index]
            dx = region.x - neighbor.x
            dy = region.y - neighbor.y
            if dx > compute_scale(region):
                break
            min_scale = min(compute_scale(neighbor), compute_scale(region))
            max_scale = max(compute_scale(neighbor), compute_scale(region))
            is_close = dx * dx + dy * dy < min_scale * min_scale
            if is_close & (max_scale < _MAX_DUPLICATE_SCALE_RATIO * min_scale):
                # A negative response marks a suppressed region, which can still suppress others.
                weaker = neighbor if abs(neighbor.response) < abs(region.response) else region
                weaker.response = -abs(weaker.response)
        if region.response > 0:
            out[n_selected] = region
            n_selected += 1
    return out[:n_selected]


@compile_subroutine
def _move_valid_to_front(regions: np.ndarray, mask: np.ndarray, height: int, width: int) -> int:
    mask_height, mask_width = mask.shape
    n_selected = 0
    for region_index in range(len(regions)):
        region = regions[region_index]
        x = (region.x + 0.5) * mask_width / width
        y = (region.y + 0.5) * mask_height / height
        is_in_image = (x >= 0) & (x < mask_width) & (y >= 0) & (y < mask_height)
        if is_in_image & (region.response > 0) and mask[np.intp(y), np.intp(x)]:
            regions[n_selected] = region
            n_selected += 1
    return n_selected


@compile_subroutine
def _sort_descending(
    regions: np.ndarray, keys: np.ndarray, heap: np.ndarray, out: np.ndarray
) -> int:
    """Copy regions to `out` by descending key until it is full, and return their number.

    This partial heapsort compiles faster than Numba's `argsort`, and skips the remaining regions.
    """
    heap_size = len(regions)
    n_sorted = 0
    for position in range(heap_size - 1, -1, -1):
        _insert_into_heap(keys, heap, heap_size, position, position)
    while (heap_size > 0) & (n_sorted < len(out)):
        out[n_sorted] = regions[heap[0]]
        heap_size -= 1
        n_sorted += 1
        _insert_into_heap(keys, heap, heap_size, np.intp(0), heap[heap_size])  # type: ignore[arg-type]
    return n_sorted


@compile_subroutine
def _insert_into_heap(
    keys: np.ndarray, heap: np.ndarray, heap_size: int, position: int, key_index: int
) -> None:
    """Store `key_index` in the max-heap, sifting it down from the vacant `position`."""
    while 2 * position + 1 < heap_size:
        child = 2 * position + 1
        if child + 1 < heap_size:
            # Selects the larger child without a branch, which would be unpredictable.
            child += keys[heap[child + 1]] > keys[heap[child]]
        if keys[heap[child]] <= keys[key_index]:
            break
        heap[position] = heap[child]
        position = child
    heap[position] = key_index
