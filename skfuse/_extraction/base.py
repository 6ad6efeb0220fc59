"""Transformers that cache a feature vector for each image, and can share one pass over files."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from .._cache.store import CacheOption
from .._duplicates.fingerprint_recorder import FingerprintRecorder
from .._images.references import ImageRef, as_refs
from .._parallel.dask import map_on_cluster, should_use_dask
from .._utils.base import ImageTransformer, make_fit_atomic, rollback_on_error
from .._utils.typing import Samples
from .job import Job
from .scheduler import ExtractionScheduler

_LIBRARY_MODULE_PREFIXES = ("skfuse.", "sklearn.")
_TRANSFORMER_METHODS = {"fit", "fit_transform", "transform"}


class CachedTransformer(ImageTransformer):
    """Base class of cached feature extractors. A subclass implements `_fit` and `_make_job`."""

    cache: CacheOption
    n_jobs: int | None
    verbose: bool
    _learns_from_pixels = False  # whether `_fit` reads the training images

    @make_fit_atomic
    def fit(self, X: Samples, y: ArrayLike | None = None) -> Self:
        """Validate the parameters, and load or learn what `transform` needs.

        Parameters
        ----------
        X : sequence of n_samples images
            Paths, PIL images or arrays.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted transformer.
        """
        recorder = FingerprintRecorder(self.cache, self.n_jobs, self.verbose)
        scheduler = _make_scheduler([self], X, recorder)
        self._fit(scheduler, y)
        self._training_fingerprints = recorder.collect(scheduler.refs)
        return self

    def fit_transform(self, X: Samples, y: ArrayLike | None = None) -> np.ndarray:
        """Fit and transform, in one pass over the images.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            As from `transform`.
        """
        if can_share_pass(self, X, fitting=True):
            return fit_transform_together([self], X, y)[0]
        return self.fit(X, y).transform(X)

    def transform(self, X: Samples) -> np.ndarray:
        """Compute the feature vector of each image.

        Parameters
        ----------
        X : sequence of n_samples images
            Paths, PIL images or arrays.

        Returns
        -------
        ndarray of shape (n_samples, n_features), float32
            The features, in the order of `get_feature_names_out`.
        """
        check_is_fitted(self)
        image_refs = as_refs(X)
        if should_use_dask(len(image_refs)):
            return map_on_cluster(self, CachedTransformer.transform, image_refs)
        return transform_together([self], image_refs)[0]

    def _get_references(self, X: Samples) -> list[ImageRef]:
        return as_refs(X)

    def _can_share_pass(self, X: Samples, fitting: bool) -> bool:
        return True

    def _fit(self, scheduler: ExtractionScheduler, y: ArrayLike | None) -> None:
        """Set the fitted attributes. `scheduler` gives access to the training images."""
        raise NotImplementedError

    def _make_job(self) -> Job:
        """Return the job that computes an image's feature vector."""
        raise NotImplementedError


def can_share_pass(block: object, X: Samples, *, fitting: bool) -> bool:
    """Return whether the `*_together` functions are equivalent to the block's own methods."""
    if not isinstance(block, CachedTransformer) or _has_overridden_methods(block):
        return False
    if not block._can_share_pass(X, fitting):
        return False
    return hasattr(X, "__len__") and not should_use_dask(len(X))


def fit_transform_together(
    blocks: Sequence[CachedTransformer], X: Samples, y: ArrayLike | None
) -> list[np.ndarray]:
    """Fit the blocks and return their features, reading and decoding each file once."""
    first_block = blocks[0]
    recorder = FingerprintRecorder(first_block.cache, first_block.n_jobs, first_block.verbose)
    scheduler = _make_scheduler(blocks, X, recorder)
    # Blocks that read images are fitted last, so that those images also serve the other jobs.
    fitting_order = sorted(blocks, key=lambda block: block._learns_from_pixels)
    job_by_block_id = {}
    with rollback_on_error(*blocks):
        for block in fitting_order:
            block._fit(scheduler, y)
            job = block._make_job()
            scheduler.add_upcoming_job(job)
            job_by_block_id[id(block)] = job
        jobs = [job_by_block_id[id(block)] for block in blocks]
        feature_matrices = scheduler.compute_matrices(jobs)
        training_fingerprints = recorder.collect(scheduler.refs)
    for block in blocks:
        block._training_fingerprints = training_fingerprints
    return feature_matrices


def transform_together(blocks: Sequence[CachedTransformer], X: Samples) -> list[np.ndarray]:
    """Return the blocks' features, reading and decoding each file once."""
    for block in blocks:
        check_is_fitted(block)
    scheduler = _make_scheduler(blocks, X)
    return scheduler.compute_matrices([block._make_job() for block in blocks])


def _has_overridden_methods(block: CachedTransformer) -> bool:
    """Return whether the instance, or a user's subclass, replaces a transformer method."""
    user_classes = [
        cls
        for cls in type(block).__mro__
        if not cls.__module__.startswith(_LIBRARY_MODULE_PREFIXES)
    ]
    return any(vars(owner).keys() & _TRANSFORMER_METHODS for owner in [block, *user_classes])


def _make_scheduler(
    blocks: Sequence[CachedTransformer], X: Samples, recorder: FingerprintRecorder | None = None
) -> ExtractionScheduler:
    progress_label = type(blocks[0]).__name__ if len(blocks) == 1 else "Features"
    is_verbose = any(block.verbose for block in blocks)
    image_refs = blocks[0]._get_references(X)
    return ExtractionScheduler(image_refs, progress_label, is_verbose, recorder=recorder)
