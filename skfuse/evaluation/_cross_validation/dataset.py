"""Validated samples with their groups, in which duplicate images share one group."""

import copy
from collections.abc import Hashable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_consistent_length

from ..._duplicates.grouping import merge_duplicate_groups
from ..._duplicates.sample_images import inspect_samples
from ..._images.model_inputs import ImageInput, list_image_inputs
from ..._images.references import to_object_array
from ..._utils.groups import encode_groups, factorize_ids, take_rows
from ..._utils.sources import check_sources
from ..._utils.traversal import list_nested_estimators
from ..._utils.typing import Groups, Samples
from ..._utils.validation import as_column, check_flag
from ...pipeline._metadata import make_mask_column
from ...pipeline._routing import fit_clone
from .leakage import Overlap, find_sample_overlap, get_cache_option


class GroupedDataset:
    """Validated samples, targets and groups. Groups that contain duplicate images are merged.

    Parameters
    ----------
    models : estimator, or a list or dict of them
        The estimators that will be used. Reading the images follows their `cache` setting.
    X, groups, masks, find_copies, sources
        As for `evaluate`.
    y : ndarray of shape (n_samples,)
        Validated class labels or masks.
    has_class_labels : bool, default=True
        False if `y` contains masks.

    Attributes
    ----------
    groups : ndarray of shape (n_samples,)
        Group codes: consecutive integers from 0.
    group_ids : ndarray of shape (n_samples,)
        The user's ids, or the codes if the samples are independent.
    merged_group_count : int
        How many groups were merged into others because of duplicate images.
    duplicate_groups : ndarray of shape (n_samples,)
        Codes that are equal for samples with a duplicate image.
    sample_images : SampleImages
        The images of every image column, with their signatures.
    image_columns : dict of ndarray of shape (n_samples,)
        Each column's `ImageRef` objects, with None for a missing image. Plain images have the key
        None, and a feature matrix has no entry.
    images : list of ImageRef
        The first image of each sample. The list is empty if `X` is a feature matrix.
    input_indices : ndarray of shape (n_samples,)
        The index of each sample in the user's input.
    """

    def __init__(
        self,
        models: object,
        X: Samples,
        y: np.ndarray,
        groups: Groups | None,
        masks: Samples | None = None,
        find_copies: bool = True,
        sources: ArrayLike | None = None,
        *,
        has_class_labels: bool = True,
    ) -> None:
        check_consistent_length(X, y)
        self.X = X
        self.y = y
        self.has_class_labels = has_class_labels
        self.masks = make_mask_column(masks, len(y))
        self.sources = None if sources is None else check_sources(sources, len(y))
        self.groups = encode_groups(groups, len(y))
        self.find_copies = check_flag("find_copies", find_copies)
        self.input_indices = np.arange(len(y))

        image_inputs = list_image_inputs(models, X)
        self.image_columns: dict[Hashable, np.ndarray] = {
            image_input.column: _make_image_column(image_input, len(y))
            for image_input in image_inputs
        }
        self.sample_images = inspect_samples(image_inputs, len(y), get_cache_option(models))
        self.images = self.sample_images.list_first_refs()
        self.duplicate_groups = np.arange(len(y))
        self.merged_group_count = 0
        if self.sample_images.refs:
            self.duplicate_groups = self.sample_images.group_duplicates(self.find_copies)
            self.groups, self.merged_group_count = merge_duplicate_groups(
                self.groups, self.duplicate_groups
            )
        self.is_independent = isinstance(groups, str)
        self.group_ids = self.groups if self.is_independent else as_column(groups, "groups")

    def __len__(self) -> int:
        return len(self.y)

    @property
    def source_count(self) -> int:
        """The number of distinct sources, which is 0 without `sources`."""
        return 0 if self.sources is None else len(pd.unique(self.sources))

    def select_samples(self, indices: np.ndarray) -> GroupedDataset:
        """Return the samples at `indices`, with their groups renumbered."""
        subset = copy.copy(self)
        subset.X = take_rows(self.X, indices)
        subset.y = self.y[indices]
        subset.groups = factorize_ids(self.groups[indices])
        subset.group_ids = self.group_ids[indices]
        subset.duplicate_groups = self.duplicate_groups[indices]
        subset.input_indices = self.input_indices[indices]
        subset.masks = None if self.masks is None else self.masks[indices]
        subset.sources = None if self.sources is None else self.sources[indices]
        subset.image_columns = {name: refs[indices] for name, refs in self.image_columns.items()}
        subset.sample_images = self.sample_images.select_samples(indices)
        subset.images = subset.sample_images.list_first_refs()
        return subset

    def find_overlap(self, model: BaseEstimator) -> Overlap:
        """Match the samples' images against the training images of the fitted `model`."""
        return find_sample_overlap(model, self.sample_images, find_copies=self.find_copies)

    def fit(self, estimator: BaseEstimator, indices: np.ndarray | None = None) -> BaseEstimator:
        """Return a clone of `estimator`, fitted on the samples at `indices` or on all."""
        if indices is None:
            metadata = {"groups": self.groups, "masks": self.masks, "sources": self.sources}
            return fit_clone(estimator, self.X, self.y, **metadata)
        training_sources = None
        if self.sources is not None:
            training_sources = self.sources[indices]
            held_out_sources = np.setdiff1d(self.sources, training_sources).tolist()
            estimator = _clear_target_sources(estimator, held_out_sources)
        return fit_clone(
            estimator,
            take_rows(self.X, indices),
            take_rows(self.y, indices),
            groups=self.groups[indices],
            masks=None if self.masks is None else take_rows(self.masks, indices),
            sources=training_sources,
        )


def _make_image_column(image_input: ImageInput, sample_count: int) -> np.ndarray:
    image_column = np.full(sample_count, None)
    image_column[image_input.rows] = to_object_array(image_input.refs)
    return image_column


def _clear_target_sources(estimator: BaseEstimator, source_names: list[object]) -> BaseEstimator:
    """Return a clone in which each `target_source` that is among `source_names` is None."""
    estimator_clone = clone(estimator)
    for nested_estimator in list_nested_estimators(estimator_clone, into_frozen=False):
        if vars(nested_estimator).get("target_source") in source_names:
            nested_estimator.target_source = None
    return estimator_clone
