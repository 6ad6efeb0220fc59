"""Match query images with their duplicates in a fixed set of reference images."""

from collections.abc import Sequence

import numpy as np

from .inspection import ImageSignature
from .perceptual_hash import MIN_DUPLICATE_CORRELATION, SKETCH_LENGTH, list_orientations

_QUERY_BLOCK_SIZE = 128
_REFERENCE_BLOCK_SIZE = 4096


def match_duplicates(
    queries: Sequence[ImageSignature], references: Sequence[ImageSignature]
) -> np.ndarray:
    """Return the (2, n_pairs) indices of queries and of their exact or near-duplicate references.

    Of several references with equal pixels, only one may be listed.
    """
    index_by_digest = {signature.digest: index for index, signature in enumerate(references)}
    exact_pairs = [
        (query_index, index_by_digest[signature.digest])
        for query_index, signature in enumerate(queries)
        if signature.digest in index_by_digest
    ]
    pair_blocks = [np.array(exact_pairs, int).reshape(-1, 2)]
    for reference_start in range(0, len(references), _REFERENCE_BLOCK_SIZE):
        reference_block = references[reference_start : reference_start + _REFERENCE_BLOCK_SIZE]
        reference_sketches = _stack_sketches(reference_block).reshape(-1, SKETCH_LENGTH)
        for query_start in range(0, len(queries), _QUERY_BLOCK_SIZE):
            query_block = queries[query_start : query_start + _QUERY_BLOCK_SIZE]
            orientations = list_orientations(_stack_sketches(query_block))
            correlations = np.tensordot(orientations, reference_sketches, axes=(2, 1)).max(axis=1)
            block_pairs = np.argwhere(correlations >= MIN_DUPLICATE_CORRELATION)
            pair_blocks.append(block_pairs + np.array([query_start, reference_start]))
    return np.vstack(pair_blocks).T


def _stack_sketches(signatures: Sequence[ImageSignature]) -> np.ndarray:
    return np.array([signature.sketch for signature in signatures], np.float32)
