"""Decode each image before a long computation, to report unreadable files and get signatures."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .._cache.memoization import call_cached
from .._cache.store import CacheOption
from .._images.references import ImageRef
from .._images.sources import Size
from .._parallel.mapping import map_in_threads
from .._utils.hashing import compute_digest
from .._utils.progress import make_progress_bar
from .perceptual_hash import SKETCH_VERSION, compute_sketch

_SIGNATURE_CACHE_TAG = "signature"  # part of the cache key: changing it discards the entries
_MAX_LISTED_ITEMS = 50


class ImageSignature(NamedTuple):
    """The values by which duplicates of an image are detected."""

    digest: bytes  # hexadecimal digest of the pixels, for exact duplicates
    sketch: np.ndarray  # result of `compute_sketch`, for near-duplicates
    size: Size  # height and width of the decoded pixels


def compute_signatures(
    refs: Sequence[ImageRef], cache: CacheOption
) -> list[ImageSignature | Exception]:
    """Return each image's signature, or the exception that reading it raised."""
    results = []
    with make_progress_bar(len(refs), "Checking", verbose=True) as progress_bar:
        for result in map_in_threads(partial(_compute_signature, cache), refs, n_jobs=None):
            results.append(result)
            progress_bar.update()
    return results


def inspect_images(refs: Sequence[ImageRef], cache: CacheOption = True) -> list[bytes | Exception]:
    """Return the digest of each image's pixels, or the exception that reading it raised."""
    results = compute_signatures(refs, cache)
    return [result if isinstance(result, Exception) else result.digest for result in results]


def require_readable(
    refs: Sequence[ImageRef], cache: CacheOption = True, known_errors: Sequence[str] = ()
) -> list[ImageSignature]:
    """Return each image's signature, or raise one ValueError that lists the unreadable images.

    `known_errors` contains the error messages of images that the caller has already found to be
    missing.
    """
    signatures = []
    error_messages = list(known_errors)
    for result in compute_signatures(refs, cache):
        if isinstance(result, Exception):
            error_messages.append(str(result).rstrip("."))
        else:
            signatures.append(result)
    if error_messages:
        error_list = format_truncated_list(error_messages, "; ")
        raise ValueError(f"{len(error_messages)} images are missing or unreadable: {error_list}.")
    return signatures


def format_truncated_list(items: Sequence[str], separator: str = ", ") -> str:
    """Join the first `_MAX_LISTED_ITEMS` of `items`, followed by the count of the others."""
    listed_items = list(items[:_MAX_LISTED_ITEMS])
    omitted_count = len(items) - len(listed_items)
    if omitted_count:
        listed_items.append(f"and {omitted_count} more")
    return separator.join(listed_items)


def _compute_signature(cache: CacheOption, ref: ImageRef) -> ImageSignature | Exception:
    try:
        cache_key = (_SIGNATURE_CACHE_TAG, SKETCH_VERSION, ref.digest)
        arrays = call_cached(cache, cache_key, partial(_compute_signature_arrays, ref))
    except (OSError, ValueError) as error:
        return error.with_traceback(None)
    height, width = arrays["size"].tolist()
    return ImageSignature(arrays["digest"].tobytes(), arrays["sketch"], (height, width))


def _compute_signature_arrays(ref: ImageRef) -> dict[str, np.ndarray]:
    pixels = ref.load()
    pixel_digest = compute_digest(pixels).encode()
    return {
        "digest": np.frombuffer(pixel_digest, np.uint8),
        "sketch": compute_sketch(pixels),
        "size": np.array(pixels.shape[:2]),
    }
