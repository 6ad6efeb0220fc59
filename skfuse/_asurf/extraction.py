"""Keypoint extraction from one image: detection, shape adaptation, orientation, description."""

import numpy as np

from .kernels.affine_shape import adapt_shape
from .kernels.color import add_local_colors
from .kernels.descriptors import compute_descriptors
from .kernels.detection import detect_blobs
from .kernels.jit import as_kernel_input, compile_kernel
from .kernels.orientation import assign_orientation
from .kernels.patches import PatchBuffers, make_patch_buffers
from .kernels.quantization import quantize_features
from .kernels.refinement import refine_location
from .kernels.regions import REGION_DTYPE, as_keypoints
from .kernels.scale_space import ScaleSpace, build_scale_space
from .kernels.selection import filter_by_mask, select_strongest, suppress_duplicates
from .types import DESCRIPTOR_SIZE, Keypoints, Settings

_N_ADAPTATION_ITERATIONS = 3
# Adaptation merges some candidates and changes their ranking, so it starts with a surplus.
_CANDIDATES_PER_KEYPOINT = 1.5
_FULL_MASK = as_kernel_input(np.ones((1, 1)), bool)


def extract_keypoints(
    pixels: np.ndarray, settings: Settings, mask: np.ndarray | None = None
) -> tuple[Keypoints, np.ndarray]:
    """Return the keypoints and descriptors of a uint8 RGB image of shape (height, width, 3).

    `mask` spans the whole image, at any resolution.
    """
    mask = _FULL_MASK if mask is None else as_kernel_input(mask, bool)
    regions, descriptors = _extract_regions(pixels, settings, mask)
    return as_keypoints(regions), descriptors


def extract_quantized_features(pixels: np.ndarray, settings: Settings) -> np.ndarray:
    """Return the int8 local features of a uint8 RGB image of shape (height, width, 3)."""
    regions, descriptors = _extract_regions(pixels, settings, _FULL_MASK)
    return quantize_features(regions, descriptors, pixels.shape)


def _extract_regions(
    pixels: np.ndarray, settings: Settings, mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the regions and their descriptors."""
    image = as_kernel_input(pixels, np.uint8)
    scale_space = build_scale_space(image, settings.channel_weights[0])
    buffers = make_patch_buffers()
    regions = _find_regions(scale_space, settings, mask, buffers)

    n_columns = settings.n_gradient_columns + settings.n_color_columns
    descriptors = np.empty((len(regions), n_columns), np.float32)
    for channel_index, rgb_weights in enumerate(settings.channel_weights):
        if channel_index > 0:
            scale_space = build_scale_space(image, rgb_weights)
        start_column = channel_index * DESCRIPTOR_SIZE
        compute_descriptors(
            scale_space, regions, settings.descriptor, buffers, descriptors, start_column
        )
    if settings.n_color_columns:
        add_local_colors(image, regions, descriptors)
    return regions, descriptors


def _find_regions(
    scale_space: ScaleSpace, settings: Settings, mask: np.ndarray, buffers: PatchBuffers
) -> np.ndarray:
    blobs = detect_blobs(scale_space)
    max_regions = min(settings.max_keypoints, len(blobs))
    candidates = np.empty(int(_CANDIDATES_PER_KEYPOINT * max_regions) + 8, REGION_DTYPE)
    heap = np.empty(len(blobs), np.intp)
    n_iterations = _N_ADAPTATION_ITERATIONS if settings.affine else None
    n_regions = _fit_regions(
        scale_space, blobs, mask, max_regions, n_iterations, heap, buffers, candidates
    )
    return candidates[:n_regions]


@compile_kernel
def _fit_regions(
    scale_space: ScaleSpace,
    blobs: np.ndarray,
    mask: np.ndarray,
    max_regions: int,
    n_iterations: int | None,
    heap: np.ndarray,
    buffers: PatchBuffers,
    candidates: np.ndarray,
) -> int:
    """Select, adapt and orient the strongest blobs, and return their number.

    The result is at the start of `candidates`, and `blobs` is overwritten. If `n_iterations` is
    None, the regions stay circular and Numba does not compile the adaptation.
    """
    height = scale_space.levels[0].height
    width = scale_space.levels[0].width
    regions = filter_by_mask(blobs, mask, height, width)
    if n_iterations is not None:
        regions = select_strongest(regions, heap, candidates)
        for region_index in range(len(regions)):
            for _ in range(n_iterations):  # Shape and location depend on each other.
                adapt_shape(scale_space, regions[region_index], buffers)
                refine_location(scale_space, regions[region_index], buffers)
        regions = filter_by_mask(regions, mask, height, width)
        regions = suppress_duplicates(regions, heap, blobs)
    regions = select_strongest(regions, heap, candidates[:max_regions])
    for region_index in range(len(regions)):
        if n_iterations is not None:
            adapt_shape(scale_space, regions[region_index], buffers)
        assign_orientation(scale_space, regions[region_index], buffers)
    return len(regions)
