"""Cross-validation that holds out one source, such as a clinic or a data set, at a time."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils.validation import _num_samples

from .._cache.store import CacheOption
from .._utils.groups import encode_groups
from .._utils.sources import check_sources
from .._utils.typing import Groups, Samples
from .._utils.validation import as_column
from ._split import merge_groups_of_duplicates

_MAX_SOURCES_IN_GROUPS = 20  # `groups` with more distinct values are taken to be lesion ids


class LeaveOneSourceOut(BaseCrossValidator):
    """Cross-validator for external validation: each fold tests one source, and trains on the rest.

    A training sample is dropped from a fold if it shares a group with a test sample, or if its
    image duplicates one. The folds are in the sorted order of the source names.

    `skfuse.evaluation.evaluate` passes its own `sources` and `groups`, and so does scikit-learn if
    metadata routing is enabled. Otherwise scikit-learn passes only `groups` to a splitter: pass
    `sources` to the constructor or, as for `LeaveOneGroupOut`, the source names as `groups`.

    Parameters
    ----------
    sources : array-like of shape (n_samples,), optional
        The source name of each sample, for calls of `split` without `sources`.
    find_copies : bool, default=True
        Whether near-duplicates count as duplicates. Images with equal pixels always do.
    cache : bool, "read-only" or path, default=True
        As for `lesion_train_test_split`.

    Examples
    --------
    >>> splitter = LeaveOneSourceOut(["a", "a", "b", "b"])
    >>> for train, test in splitter.split(np.eye(4), groups=[1, 2, 2, 3]):
    ...     print(train, test)
    [3] [0 1]
    [0] [2 3]
    """

    __metadata_request__split: ClassVar = {"groups": True, "sources": True}

    def __init__(
        self,
        sources: ArrayLike | None = None,
        *,
        find_copies: bool = True,
        cache: CacheOption = True,
    ) -> None:
        self.sources = sources
        self.find_copies = find_copies
        self.cache = cache

    def __repr__(self) -> str:
        sources_text = "" if self.sources is None else f"<{_num_samples(self.sources)} names>"
        return f"LeaveOneSourceOut({sources_text})"

    def split(
        self,
        X: Samples,
        y: Samples | None = None,
        groups: Groups | None = None,
        sources: ArrayLike | None = None,
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Return the training and test indices of each fold.

        Parameters
        ----------
        X : sequence of n_samples images, a data frame or a feature matrix
            The samples.
        y : object, optional
            Ignored.
        groups : array-like of shape (n_samples,) or "independent", optional
            Lesion or patient ids.
        sources : array-like of shape (n_samples,), optional
            The source name of each sample.

        Returns
        -------
        iterator of (train, test)
            Arrays of sample indices.
        """
        sample_count = _num_samples(X)
        source_names = check_sources(self._select_sources(groups, sources), sample_count)
        has_group_ids = groups is not None and (sources is not None or self.sources is not None)
        sample_groups = encode_groups(groups if has_group_ids else "independent", sample_count)
        sample_groups = merge_groups_of_duplicates([X], sample_groups, self.find_copies, self.cache)
        folds = []
        for source_name in np.unique(source_names).tolist():
            test_indices = np.flatnonzero(source_names == source_name)
            train_indices = np.flatnonzero(~np.isin(sample_groups, sample_groups[test_indices]))
            if not len(train_indices):
                raise ValueError(
                    f"Holding out the source {source_name!r} leaves no training sample: all others "
                    "share a group with its samples. Ids in groups must differ between sources."
                )
            folds.append((train_indices, test_indices))
        return iter(folds)

    def get_n_splits(
        self,
        X: Samples | None = None,
        y: Samples | None = None,
        groups: Groups | None = None,
        sources: ArrayLike | None = None,
    ) -> int:
        """Return the number of folds, which is the number of sources.

        Parameters
        ----------
        X, y, groups, sources
            As for `split`.

        Returns
        -------
        int
            The number of folds.
        """
        return len(pd.unique(self._select_sources(groups, sources)))

    def _select_sources(self, groups: Groups | None, sources: ArrayLike | None) -> np.ndarray:
        """Return the first that is given of `sources`, the constructor's `sources` and `groups`."""
        if sources is None:
            sources = self.sources
        if sources is None and groups is not None and not isinstance(groups, str):
            group_ids = as_column(groups, "groups")
            if len(pd.unique(group_ids)) <= _MAX_SOURCES_IN_GROUPS:
                sources = group_ids
        if sources is None:
            raise ValueError(
                "LeaveOneSourceOut needs each sample's source: pass sources= to the constructor, "
                "or to split with metadata routing. groups= is read as the sources if it has at "
                f"most {_MAX_SOURCES_IN_GROUPS} distinct values."
            )
        source_names = as_column(sources, "sources")
        source_count = len(pd.unique(source_names))
        if source_count < 2:
            raise ValueError(f"LeaveOneSourceOut needs at least 2 sources; got {source_count}.")
        return source_names
