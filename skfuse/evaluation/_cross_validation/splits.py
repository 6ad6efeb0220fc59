"""Turn `cv` and `test_source` into the training and test indices of each fold."""

import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator, PredefinedSplit, StratifiedGroupKFold

from ..._utils.groups import factorize_ids
from ...model_selection import LeaveOneSourceOut
from ...pipeline._inner_splits import Fold
from .dataset import GroupedDataset


def make_folds(
    dataset: GroupedDataset, splitter: BaseCrossValidator, is_tested: np.ndarray
) -> list[Fold]:
    """Return folds whose test sets contain only the samples that `is_tested` marks.

    Any other sample is in every training set, unless it shares a group with the fold's test set.
    """
    if is_tested.all():
        return _split_dataset(dataset, splitter)
    if isinstance(splitter, LeaveOneSourceOut | PredefinedSplit | Iterable):
        folds = _split_dataset(dataset, splitter)  # Their folds are defined on all samples.
    else:
        tested_indices = np.flatnonzero(is_tested)
        subset_folds = _split_dataset(dataset.select_samples(tested_indices), splitter)
        folds = [(tested_indices[train], tested_indices[test]) for train, test in subset_folds]

    extended_folds = []
    for train_indices, test_indices in folds:
        kept_test_indices = test_indices[is_tested[test_indices]]
        shares_group = np.isin(dataset.groups, dataset.groups[kept_test_indices])
        is_training = ~is_tested & ~shares_group
        is_training[train_indices[is_tested[train_indices]]] = True
        if len(kept_test_indices):
            extended_folds.append((np.flatnonzero(is_training), kept_test_indices))
    return extended_folds


def _split_dataset(dataset: GroupedDataset, splitter: BaseCrossValidator) -> list[Fold]:
    if isinstance(splitter, LeaveOneSourceOut):
        # `dataset.groups` already joins the duplicates, so the splitter needs no images.
        sample_indices = np.arange(len(dataset))
        return list(splitter.split(sample_indices, groups=dataset.groups, sources=dataset.sources))
    strata = dataset.y
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored", UserWarning)
        if dataset.source_count > 1 and isinstance(splitter, StratifiedGroupKFold):
            # A source often has only a few samples of a class.
            warnings.filterwarnings("ignore", "The least populated class", UserWarning)
            strata = _encode_strata(dataset)
        folds = list(splitter.split(dataset.X, strata, dataset.groups))
    return [(np.asarray(train), np.asarray(test)) for train, test in folds]


def _encode_strata(dataset: GroupedDataset) -> np.ndarray:
    """Return a code for each pair of a source and a class. Masks have no class."""
    source_codes = factorize_ids(dataset.sources)
    if not dataset.has_class_labels:
        return source_codes
    label_codes, _ = pd.factorize(dataset.y)
    return label_codes * dataset.source_count + source_codes
