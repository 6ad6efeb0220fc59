"""Sketches of images, and the detection of near-duplicates by their correlation.

A sketch is the discrete cosine transform (DCT) of an image's local detail at 32x32 pixels.
Flipping the image changes the signs of the sketch, and a right-angle rotation also transposes it.
The magnitudes therefore select candidate pairs, which are correlated in all eight orientations.
"""

from collections.abc import Iterator

import numpy as np
from scipy.fft import dct
from scipy.ndimage import gaussian_filter1d

from .._images.decoding import LUMA_WEIGHTS, resize_image
from .._utils.groups import label_connected_components

# Increment this when the same pixels would give another sketch. Model files store hashes of
# sketches (see `fingerprints`), which a changed sketch would no longer match.
SKETCH_VERSION = 2
SKETCH_SIDE = 27  # frequencies kept along each axis; the higher ones are mostly JPEG noise
SKETCH_LENGTH = SKETCH_SIDE**2
MIN_DETAIL = 0.08  # weighted mean of the squared detail; below it, an image is blank or plain

MIN_DUPLICATE_CORRELATION = 0.89
_IMAGE_SIDE = 32
_NOISE_STD = 0.5  # in gray levels
_MAX_EXHAUSTIVE_SEARCH_SIZE = 12_000  # up to this many images, every pair is compared
_PROBE_COUNT = 6
_BLOCK_SIZE = 1024

# Borders and vignettes are alike in unrelated images, so a Gaussian window emphasizes the center.
_WINDOW_SIGMA = 7
_CENTER_OFFSETS = np.indices((_IMAGE_SIDE, _IMAGE_SIDE)) - (_IMAGE_SIDE - 1) / 2
_WINDOW = np.exp(-np.square(_CENTER_OFFSETS).sum(axis=0) / (2 * _WINDOW_SIGMA**2))

# The filters along one axis, as matrices: at this size, SciPy's call overhead exceeds the work.
_BLUR_MATRIX = gaussian_filter1d(np.eye(_IMAGE_SIDE), 1, axis=0)
_DCT_MATRIX = dct(np.eye(_IMAGE_SIDE), axis=0, norm="ortho")[:SKETCH_SIDE]

# Flipping an axis negates its odd frequencies. `_FLIP_SIGNS` has shape (4, SKETCH_LENGTH).
_AXIS_SIGNS = (
    np.ones(SKETCH_SIDE, np.float32),
    np.resize(np.array([1, -1], np.float32), SKETCH_SIDE),
)
_FLIP_SIGNS = np.array(
    [
        np.outer(row_signs, column_signs).ravel()
        for row_signs in _AXIS_SIGNS
        for column_signs in _AXIS_SIGNS
    ]
)


def compute_sketch(pixels: np.ndarray, min_detail: float = MIN_DETAIL) -> np.ndarray:
    """Return the sketch of (H, W, 3) pixels: float16, (SKETCH_SIDE, SKETCH_SIDE), of unit norm.

    The sketch is all zeros if the image is too small, or has less detail than `min_detail`.
    """
    zero_sketch = np.zeros((SKETCH_SIDE, SKETCH_SIDE), np.float16)
    if min(pixels.shape[:2]) < _IMAGE_SIDE:
        return zero_sketch
    gray_levels = resize_image(pixels @ LUMA_WEIGHTS, (_IMAGE_SIDE, _IMAGE_SIDE))
    detail = gray_levels - _blur_image(gray_levels)
    # Local contrast normalization keeps one strong edge from dominating the correlation.
    detail /= np.sqrt(_blur_image(detail**2) + _NOISE_STD**2)
    if np.vdot(detail**2, _WINDOW) < min_detail * _WINDOW.sum():
        return zero_sketch
    coefficients = _DCT_MATRIX @ (detail * _WINDOW) @ _DCT_MATRIX.T
    return (coefficients / np.linalg.norm(coefficients)).astype(np.float16)


def list_orientations(sketches: np.ndarray) -> np.ndarray:
    """Return the sketches of each image's eight orientations, as (n_images, 8, SKETCH_LENGTH)."""
    transpositions = np.stack([sketches, sketches.transpose(0, 2, 1)], axis=1)
    orientations = transpositions.reshape(-1, 2, 1, SKETCH_LENGTH) * _FLIP_SIGNS
    return orientations.reshape(-1, 8, SKETCH_LENGTH)


def group_similar_sketches(sketches: np.ndarray) -> np.ndarray:
    """Return groups of shape (n_images,) in which near-duplicates are together.

    `sketches` has shape (n_images, SKETCH_SIDE, SKETCH_SIDE). A zero sketch matches no other.
    """
    nonzero_indices = np.flatnonzero(sketches.any(axis=(1, 2)))
    nonzero_sketches = sketches[nonzero_indices].astype(np.float32)
    descriptors = _compute_invariant_descriptors(nonzero_sketches)
    duplicate_pairs = [np.empty((2, 0), int)]
    for candidate_pairs in _iter_candidate_pairs(descriptors):
        left_sketches, right_sketches = nonzero_sketches[candidate_pairs]
        correlations = _compute_best_correlations(left_sketches, right_sketches)
        is_duplicate = correlations >= MIN_DUPLICATE_CORRELATION
        duplicate_pairs.append(nonzero_indices[candidate_pairs[:, is_duplicate]])
    return label_connected_components(np.hstack(duplicate_pairs), len(sketches))


def _blur_image(levels: np.ndarray) -> np.ndarray:
    return _BLUR_MATRIX @ levels @ _BLUR_MATRIX.T


def _compute_invariant_descriptors(sketches: np.ndarray) -> np.ndarray:
    """Return orientation-invariant vectors whose dot products are upper bounds on correlation."""
    rows, columns = np.triu_indices(SKETCH_SIDE, 1)
    upper_magnitudes = np.abs(sketches[:, rows, columns])
    lower_magnitudes = np.abs(sketches[:, columns, rows])
    return np.hstack(
        [
            np.maximum(upper_magnitudes, lower_magnitudes),
            np.minimum(upper_magnitudes, lower_magnitudes),
            np.abs(sketches.diagonal(axis1=1, axis2=2)),
        ]
    )


def _iter_candidate_pairs(descriptors: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the index pairs that may be duplicates, in blocks of shape (2, n_pairs)."""
    for cell_indices, query_indices in _iter_search_cells(descriptors):
        cell_descriptors = descriptors[cell_indices]
        for start in range(0, len(query_indices), _BLOCK_SIZE):
            block_indices = query_indices[start : start + _BLOCK_SIZE]
            is_candidate = (
                descriptors[block_indices] @ cell_descriptors.T >= MIN_DUPLICATE_CORRELATION
            )
            rows, columns = np.nonzero(is_candidate)
            pairs = np.stack([block_indices[rows], cell_indices[columns]])
            pairs = pairs[:, pairs[0] != pairs[1]]
            split_offsets = range(_BLOCK_SIZE, pairs.shape[1], _BLOCK_SIZE)
            yield from np.split(pairs, split_offsets, axis=1)


def _iter_search_cells(descriptors: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the indices in each cell of an inverted file index, and of the queries that probe it.

    Each descriptor is stored in the cell of its nearest pivot, and probes the `_PROBE_COUNT`
    nearest cells. A small data set has one cell, which makes the search exhaustive.
    """
    image_count = len(descriptors)
    if image_count <= _MAX_EXHAUSTIVE_SEARCH_SIZE:
        all_indices = np.arange(image_count)
        yield all_indices, all_indices
        return
    cell_count = int(image_count**0.5)
    mean_descriptor = descriptors.mean(axis=0)
    rng = np.random.default_rng(0)
    pivots = rng.choice(descriptors, cell_count, replace=False) - mean_descriptor
    pivots /= np.linalg.norm(pivots, axis=1, keepdims=True) + 1e-12

    probe_blocks = []
    for block in np.array_split(descriptors, 1 + image_count // _BLOCK_SIZE):
        negative_similarities = (mean_descriptor - block) @ pivots.T
        nearest_cells = np.argsort(negative_similarities, axis=1)[:, :_PROBE_COUNT]
        probe_blocks.append(nearest_cells.astype(np.int32))
    probed_cells = np.vstack(probe_blocks)

    for cell in range(cell_count):
        cell_indices = np.flatnonzero(probed_cells[:, 0] == cell)
        query_indices, _ = np.nonzero(probed_cells == cell)
        yield cell_indices, query_indices


def _compute_best_correlations(left_sketches: np.ndarray, right_sketches: np.ndarray) -> np.ndarray:
    """Return the correlation of each pair of sketches, maximized over the eight orientations."""
    correlations = list_orientations(left_sketches) @ right_sketches.reshape(-1, SKETCH_LENGTH, 1)
    return correlations.max(axis=(1, 2))
