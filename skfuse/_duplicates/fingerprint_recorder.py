"""Fingerprint training images, reusing cached fingerprints and pixels that are already decoded."""

from collections.abc import Sequence

import numpy as np

from .._cache.array_store import ArrayStore
from .._cache.memoization import DECODER_VERSION
from .._cache.store import CacheOption, open_store
from .._images.decoded_image import DecodedImage
from .._images.references import ImageRef
from .._parallel.dask import map_on_cluster, should_use_dask
from .._parallel.mapping import iter_batches, map_in_threads
from .._utils.hashing import compute_digest
from .._utils.progress import make_progress_bar
from .fingerprints import FINGERPRINT_DTYPE, make_fingerprint, merge_fingerprints
from .perceptual_hash import MIN_DETAIL, SKETCH_VERSION, compute_sketch

# Twice the resolution of a sketch, so that rounding a thumbnail to uint8 adds little noise to it.
THUMBNAIL_SIZE = (64, 64)

_CACHE_KEY = compute_digest("training fingerprint", DECODER_VERSION, SKETCH_VERSION)
_CACHE_BATCH_SIZE = 1024  # fingerprints in a cache file
# A plain image has no sketch, and matches only by its pixel digest. The margin covers images
# that have enough detail at reduced size, but not at full size.
_MIN_REDUCED_DETAIL = 2 * MIN_DETAIL


class FingerprintRecorder:
    """Collects the fingerprints of the source images of one fit. `add_*` are thread-safe.

    All references must be pinned, and images opened with `hashed=True`, so that a fingerprint is
    keyed by the digest of the bytes that it was computed from.
    """

    def __init__(self, cache: CacheOption, n_jobs: int | None, verbose: bool) -> None:
        self.cache = cache
        self.n_jobs = n_jobs
        self.verbose = verbose
        store = open_store(cache)
        self._array_store = ArrayStore(store, _CACHE_KEY, FINGERPRINT_DTYPE) if store else None
        self._computed_rows: dict[str, np.ndarray] = {}

    def __contains__(self, source_digest: str | None) -> bool:
        is_cached = self._array_store is not None and source_digest in self._array_store
        return is_cached or source_digest in self._computed_rows

    def add_image(self, ref: ImageRef, image: DecodedImage) -> None:
        """Fingerprint an opened image if it is not yet recorded, reusing any decoded pixels."""
        if ref.source_digest in self:
            return
        pixels, is_full_size = image.get_source_pixels()
        if is_full_size:
            self._add_full_size(ref, pixels)
        else:
            self.add_thumbnail(ref, image, pixels)

    def add_thumbnail(self, ref: ImageRef, image: DecodedImage, thumbnail: np.ndarray) -> None:
        """Fingerprint an image from resized pixels, or at full size if those are too plain."""
        if ref.source_digest in self:
            return
        is_large_enough = image.jpeg is None or min(image.jpeg.shape) >= min(THUMBNAIL_SIZE)
        sketch = compute_sketch(thumbnail, _MIN_REDUCED_DETAIL)
        if is_large_enough and sketch.any():
            fingerprint = make_fingerprint(ref.source_digest, None, sketch)
            self._computed_rows[ref.source_digest] = fingerprint
        else:
            self._add_full_size(ref, image.decode_source(None))

    def collect(self, refs: Sequence[ImageRef]) -> np.ndarray:
        """Compute the fingerprints that `refs` still lack, and return the table of all of them."""
        source_refs = list({id(ref.source): ref for ref in refs}.values())
        if should_use_dask(len(source_refs)):
            return merge_fingerprints(map_on_cluster(self.cache, _compute_on_worker, source_refs))
        return self._collect_locally(source_refs)

    def _collect_locally(self, source_refs: list[ImageRef]) -> np.ndarray:
        self._add_missing(source_refs)
        cached_digests = {ref.source_digest for ref in source_refs} - self._computed_rows.keys()
        cached_rows = self._array_store.get(cached_digests) if self._array_store else {}
        # `get` drops the entries that were evicted or corrupted since the index was read.
        if len(cached_rows) < len(cached_digests):
            self._add_missing([ref for ref in source_refs if ref.source_digest not in cached_rows])
        if self._array_store:
            for batch in iter_batches(self._computed_rows.items(), _CACHE_BATCH_SIZE):
                self._array_store.put(dict(batch))
        # Joining bytes is far faster than concatenating thousands of structured arrays.
        row_by_digest = cached_rows | self._computed_rows
        content = b"".join(row.tobytes() for row in row_by_digest.values())
        return merge_fingerprints(np.frombuffer(content, FINGERPRINT_DTYPE))

    def _add_missing(self, refs: list[ImageRef]) -> None:
        missing_refs = [ref for ref in refs if ref.known_source_digest not in self]
        with make_progress_bar(len(missing_refs), "Fingerprinting", self.verbose) as progress_bar:
            for _ in map_in_threads(self._add_ref, missing_refs, self.n_jobs):
                progress_bar.update()

    def _add_ref(self, ref: ImageRef) -> None:
        self.add_image(ref, ref.open(hashed=True))

    def _add_full_size(self, ref: ImageRef, pixels: np.ndarray) -> None:
        fingerprint = make_fingerprint(
            ref.source_digest, compute_digest(pixels), compute_sketch(pixels)
        )
        self._computed_rows[ref.source_digest] = fingerprint


def compute_fingerprints(
    refs: Sequence[ImageRef], cache: CacheOption, n_jobs: int | None = None, verbose: bool = False
) -> np.ndarray:
    """Return the fingerprint table of the sources of `refs`, for `_training_fingerprints`."""
    pinned_refs = [ref.pin_digest() for ref in refs]
    return FingerprintRecorder(cache, n_jobs, verbose).collect(pinned_refs)


def _compute_on_worker(cache: CacheOption, refs: list[ImageRef]) -> np.ndarray:
    return FingerprintRecorder(cache, None, verbose=False)._collect_locally(refs)
