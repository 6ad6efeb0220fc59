"""Run an estimator on group-aware folds."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import check_cv
from sklearn.utils.parallel import Parallel, delayed

from ..._utils.progress import make_progress_bar
from ..._utils.sources import SourceName
from ..._utils.typing import CrossValidation
from ..._utils.validation import check_choice
from ...model_selection import LeaveOneSourceOut, LesionKFold
from ...pipeline._inner_splits import Folds, has_group_overlap
from .dataset import GroupedDataset
from .leakage import check_no_overlap, list_frozen_estimators
from .splits import make_folds

_FROZEN_OVERLAP_REMEDY = "pass it unfitted (a segmenter with masks=), to be trained in each fold"


@dataclass(frozen=True, eq=False)
class FoldResult[Output]:
    """The output of one fold's model on its test samples."""

    test_indices: np.ndarray  # into `CrossValidator.test_dataset`
    output: Output
    best_params: dict[str, object]  # empty unless the model is a search


class CrossValidator:
    """A data set and its folds, which never split a group.

    The folds test each sample once, or with `test_source`, each sample of that source. These are
    the samples at `tested_indices`, and they form `test_dataset`.
    """

    def __init__(
        self, dataset: GroupedDataset, cv: CrossValidation, test_source: SourceName | None = None
    ) -> None:
        self.dataset = dataset
        self.splitter = LesionKFold(int(cv)) if isinstance(cv, Integral) else check_cv(cv)
        self.holds_out_sources = isinstance(self.splitter, LeaveOneSourceOut)
        if self.holds_out_sources and dataset.sources is None:
            raise ValueError("cv=LeaveOneSourceOut() requires sources; got sources=None.")
        is_tested = _mark_tested_samples(dataset, test_source)
        self.tested_indices = np.flatnonzero(is_tested)
        self.test_dataset = dataset
        if not is_tested.all():
            self.test_dataset = dataset.select_samples(self.tested_indices)
        splitter = self.splitter
        if isinstance(cv, Iterable):
            splitter = Folds(self.splitter.split(dataset.X))
        self.folds = make_folds(dataset, splitter, is_tested)
        actual_indices = sorted(index for _, test_indices in self.folds for index in test_indices)
        if actual_indices != self.tested_indices.tolist():
            raise ValueError(
                f"cv must test each image exactly once; {self.splitter!r:.200} does not."
            )
        if has_group_overlap(self.folds, dataset.groups):
            raise ValueError(
                f"cv={self.splitter!r:.200} puts a lesion, or duplicates of an image, on both "
                "sides of a split. Use LesionKFold."
            )

    def get_fold_indices(self) -> np.ndarray:
        """Return the index of the fold that tests each sample of `test_dataset`."""
        fold_indices = np.empty(len(self.dataset), int)
        for fold_index, (_, test_indices) in enumerate(self.folds):
            fold_indices[test_indices] = fold_index
        return fold_indices[self.tested_indices]

    def restrict_training(self, is_training: np.ndarray) -> CrossValidator:
        """Return a copy whose folds train only on samples that `is_training` marks."""
        restricted_validator = copy.copy(self)
        restricted_validator.folds = [
            (train_indices[is_training[train_indices]], test_indices)
            for train_indices, test_indices in self.folds
        ]
        return restricted_validator

    def run_folds[Output](
        self,
        estimator: BaseEstimator,
        predict: Callable[[BaseEstimator, GroupedDataset], Output],
        *,
        description: str,
        n_jobs: int | None = None,
        verbose: bool = True,
    ) -> list[FoldResult[Output]]:
        """Fit a clone of `estimator` in each fold, and call ``predict(model, test_dataset)``."""
        for frozen_estimator in list_frozen_estimators(estimator):
            self._check_unseen(frozen_estimator)
        tasks = (
            delayed(self._run_fold)(estimator, predict, train_indices, test_indices)
            for train_indices, test_indices in self.folds
        )
        fold_results = []
        with make_progress_bar(len(self.folds), description, verbose, unit="fold") as progress_bar:
            for fold_result in Parallel(n_jobs, return_as="generator")(tasks):
                fold_results.append(fold_result)
                progress_bar.update()
        return fold_results

    def _check_unseen(self, frozen_estimator: BaseEstimator) -> None:
        """Raise a ValueError if the estimator was trained on an image of a tested group."""
        groups = self.dataset.groups
        is_in_tested_group = np.isin(groups, groups[self.tested_indices])
        samples = self.dataset.select_samples(np.flatnonzero(is_in_tested_group))
        check_no_overlap(samples.find_overlap(frozen_estimator), _FROZEN_OVERLAP_REMEDY)

    def _run_fold[Output](
        self,
        estimator: BaseEstimator,
        predict: Callable[[BaseEstimator, GroupedDataset], Output],
        train_indices: np.ndarray,
        test_indices: np.ndarray,
    ) -> FoldResult[Output]:
        model = self.dataset.fit(estimator, train_indices)
        output = predict(model, self.dataset.select_samples(test_indices))
        best_params = getattr(model, "best_params_", {})
        return FoldResult(self.tested_indices.searchsorted(test_indices), output, best_params)


def _mark_tested_samples(dataset: GroupedDataset, test_source: SourceName | None) -> np.ndarray:
    if test_source is None:
        return np.ones(len(dataset), bool)
    if dataset.sources is None:
        raise ValueError(f"test_source={test_source!r} requires sources; got sources=None.")
    check_choice("test_source", test_source, np.unique(dataset.sources).tolist())
    return dataset.sources == test_source
