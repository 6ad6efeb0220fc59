"""One-way fingerprints, by which a fitted model recognizes duplicates of its training images.

A fingerprint has 48 bytes: 64 bits of the file's digest, 64 bits of the digest of its pixels, and
a perceptual hash, which is the signs of 256 fixed orthogonal projections of the sketch. A
zero field is missing. Model files store fingerprints, so their definition must not change.
"""

import hashlib
from collections.abc import Iterable
from functools import cache
from weakref import WeakValueDictionary

import numpy as np
from scipy.fft import dct

from .._images.references import ImageRef
from .._utils.hashing import compute_digest
from .perceptual_hash import SKETCH_LENGTH, list_orientations

_HASH_BITS = 256
FINGERPRINT_DTYPE = np.dtype(
    [("file_digest", "<u8"), ("pixel_digest", "<u8"), ("perceptual_hash", "u1", _HASH_BITS // 8)]
)

# Thresholds on the estimated correlation of two sketches; docs/benchmarks.md has the error rates.
_NEAR_DUPLICATE_THRESHOLD = 0.9
_EXACT_DUPLICATE_THRESHOLD = 0.98
_CANDIDATE_THRESHOLD = 0.75  # estimated from the first `_CANDIDATE_BITS` bits
_CANDIDATE_BITS = 64
_QUERY_BLOCK_SIZE = 512
_HASH_BLOCK_SIZE = 1024

_interned_tables: WeakValueDictionary[str, np.ndarray] = WeakValueDictionary()


def make_fingerprint(file_digest: str, pixel_digest: str | None, sketch: np.ndarray) -> np.ndarray:
    """Return one image's fingerprint, of shape (1,), from its hexadecimal digests and sketch."""
    fingerprint = np.zeros(1, FINGERPRINT_DTYPE)
    fingerprint["file_digest"] = truncate_digest(file_digest)
    if pixel_digest is not None:
        fingerprint["pixel_digest"] = truncate_digest(pixel_digest)
    projections = sketch.ravel() @ _get_projection_matrix()
    fingerprint["perceptual_hash"] = np.packbits(projections > 0)
    return fingerprint


def truncate_digest(hex_digest: str | bytes) -> int:
    """Return the first 64 bits of a hexadecimal digest."""
    return int(hex_digest[:16], 16)


def compute_short_digests(refs: Iterable[ImageRef]) -> np.ndarray:
    """Return 64 bits of the digest of each image's source, which operations do not change."""
    return np.fromiter((truncate_digest(ref.source_digest) for ref in refs), np.uint64)


def merge_fingerprints(*tables: np.ndarray | None) -> np.ndarray:
    """Return the union of fingerprint tables, with one row for each file digest.

    The result is an estimator's `_training_fingerprints`. It is sorted by digest, which discards
    the sample order. Equal results are one read-only object, which a model file stores once.
    """
    present_tables = [table for table in tables if table is not None]
    rows = np.concatenate([np.empty(0, FINGERPRINT_DTYPE), *present_tables])
    # Of the rows of one file, the one with the fewest absent fields sorts first.
    rows = rows[np.lexsort((~_has_hash(rows), rows["pixel_digest"] == 0))]
    _, first_indices = np.unique(rows["file_digest"], return_index=True)
    merged_table = rows[first_indices]
    merged_table.flags.writeable = False
    return _interned_tables.setdefault(compute_digest(merged_table), merged_table)


def is_complete(table: np.ndarray) -> bool:
    """Return False if a row has only a file digest, as in a model that an earlier release saved."""
    return bool((_has_hash(table) | (table["pixel_digest"] != 0)).all())


def match_fingerprints(
    table: np.ndarray, digests: np.ndarray, sketches: np.ndarray, *, find_copies: bool
) -> np.ndarray:
    """Return a boolean mask of the query images that are in a fingerprint table.

    `digests` has shape (n_images, 2), the truncated file and pixel digests, and `sketches` has
    shape (n_images, SKETCH_SIDE, SKETCH_SIDE). Near-duplicates match only with `find_copies`.
    """
    # An array's file digest is its pixel digest, so either column may match either field.
    is_match = np.isin(digests, [table["file_digest"], table["pixel_digest"]]).any(axis=1)
    hashed_rows = table[_has_hash(table)]
    threshold = _NEAR_DUPLICATE_THRESHOLD
    if not find_copies:
        # A JPEG that was decoded on a GPU or at reduced size has no pixel digest to compare.
        hashed_rows = hashed_rows[hashed_rows["pixel_digest"] == 0]
        threshold = _EXACT_DUPLICATE_THRESHOLD
    hashes = hashed_rows["perceptual_hash"]
    query_indices = np.flatnonzero(~is_match & sketches.any(axis=(1, 2)))
    for start in range(0, len(query_indices), _QUERY_BLOCK_SIZE):
        block_indices = query_indices[start : start + _QUERY_BLOCK_SIZE]
        query_sketches = sketches[block_indices]
        if find_copies:
            query_sketches = list_orientations(query_sketches)
        projections = query_sketches.reshape(-1, SKETCH_LENGTH) @ _get_projection_matrix()
        correlations = _estimate_best_correlations(projections, hashes)
        best_correlations = correlations.reshape(len(block_indices), -1).max(axis=1)
        is_match[block_indices] = best_correlations >= threshold
    return is_match


def _estimate_best_correlations(projections: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Estimate each query's highest correlation with a hashed sketch; 0 if it has no candidate.

    For projections z and x of sketches with correlation r, E[z sign(x)] = r E|z|. This has less
    variance than the Hamming distance, since a bit that is near its sign change counts little.
    """
    queries = _normalize_l1(projections)
    short_queries = _normalize_l1(projections[:, :_CANDIDATE_BITS])
    best_correlations = np.zeros(len(queries), np.float32)
    for start in range(0, len(hashes), _HASH_BLOCK_SIZE):
        hash_bits = np.unpackbits(hashes[start : start + _HASH_BLOCK_SIZE], axis=1)
        hash_signs = hash_bits.T * np.float32(2) - 1
        coarse_correlations = (short_queries @ hash_signs[:_CANDIDATE_BITS]).max(axis=1)
        candidate_indices = np.flatnonzero(coarse_correlations >= _CANDIDATE_THRESHOLD)
        correlations = (queries[candidate_indices] @ hash_signs).max(axis=1)
        best_correlations[candidate_indices] = np.maximum(
            best_correlations[candidate_indices], correlations
        )
    return best_correlations


def _normalize_l1(rows: np.ndarray) -> np.ndarray:
    return rows / np.abs(rows).sum(axis=1, keepdims=True)


def _has_hash(table: np.ndarray) -> np.ndarray:
    return np.asarray(table["perceptual_hash"].any(axis=1))


@cache
def _get_projection_matrix() -> np.ndarray:
    """Return orthonormal columns of shape (SKETCH_LENGTH, _HASH_BITS): random signs, then a DCT.

    The signs come from SHAKE-256, because NumPy's random streams may change between releases.
    """
    random_bytes = hashlib.shake_256(b"skfuse fingerprint").digest(SKETCH_LENGTH)
    signs = np.where(np.frombuffer(random_bytes, np.uint8) < 128, 1.0, -1.0)
    return dct(np.diag(signs), norm="ortho")[:, :_HASH_BITS].astype(np.float32)
