"""Group-aware replacements for the splits that estimators make inside `fit`."""

import inspect
import warnings
from collections.abc import Iterable, Iterator
from numbers import Integral, Real

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import PredefinedSplit
from sklearn.utils.validation import has_fit_parameter

from .._utils.groups import take_rows
from .._utils.typing import Samples
from ..model_selection import LesionKFold, lesion_train_test_split

type Fold = tuple[np.ndarray, np.ndarray]

# The parameters that decide whether an estimator splits its samples.
SPLIT_PARAMS = ("cv", "early_stopping", "n_iter_no_change", "probability", "validation_fraction")
_AUTO_STOPPING_SAMPLES = 10_000  # above this, early_stopping="auto" holds samples out


class Folds(list[Fold]):
    """A splitter of precomputed group-aware folds. Duplicate images were already grouped."""

    def split(
        self, X: Samples, y: Samples | None = None, groups: Samples | None = None
    ) -> Iterator[Fold]:
        """Yield the training and test indices of each fold."""
        return iter(self)

    def get_n_splits(
        self, X: Samples | None = None, y: Samples | None = None, groups: Samples | None = None
    ) -> int:
        """Return the number of folds."""
        return len(self)


def has_group_overlap(folds: Iterable[Fold], groups: np.ndarray) -> bool:
    """Return whether any fold has a group in both its training and its test set."""
    return any(
        np.isin(groups[test_indices], groups[train_indices]).any()
        for train_indices, test_indices in folds
    )


def has_cv(estimator: BaseEstimator) -> bool:
    """Return whether the estimator cross-validates in its `fit`."""
    return not isinstance(estimator.get_params(deep=False).get("cv", "prefit"), str)


def splits_by_source(estimator: BaseEstimator) -> bool:
    """Return whether the estimator's `cv` is a splitter whose `split` takes `sources`."""
    split = getattr(estimator.cv, "split", None) if has_cv(estimator) else None
    return split is not None and "sources" in inspect.signature(split).parameters


def has_fixed_folds(estimator: BaseEstimator) -> bool:
    """Return whether the estimator's `cv` lists sample indices, which cannot be regrouped."""
    return isinstance(estimator.cv, PredefinedSplit | Iterable)


def check_accepts_folds(estimator: BaseEstimator) -> None:
    """Raise if the estimator's `cv` cannot be a splitter."""
    cv_constraints = getattr(estimator, "_parameter_constraints", {}).get("cv", ["cv_object"])
    if "cv_object" not in cv_constraints:
        raise ValueError(
            f"Cannot build group-aware folds for {type(estimator).__name__}: its cv accepts no "
            "splitter, and its own folds divide groups. Remove the estimator."
        )


def make_group_folds(
    estimator: BaseEstimator, X: Samples, y: Samples | None, groups: np.ndarray
) -> Folds:
    """Make the folds that the estimator's `cv` specifies, without dividing a group."""
    cv = estimator.cv
    if cv is None or isinstance(cv, Integral):
        cv = LesionKFold(int(cv or 5))
    if isinstance(cv, Real):
        return Folds([_split_holdout(y, groups, float(cv))])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        folds = Folds(cv.split(X, y, groups) if hasattr(cv, "split") else cv)
    if not has_group_overlap(folds, groups):
        return folds
    if has_fixed_folds(estimator):
        raise ValueError(
            f"The cv of {type(estimator).__name__} puts a group on both sides of a split. Set cv "
            "to a number of folds."
        )
    # Apply the same splitter to the first sample of each group.
    unique_groups, first_indices = np.unique(groups, return_index=True)
    first_targets = None if y is None else take_rows(y, first_indices)
    folds = Folds()
    for train_groups, test_groups in cv.split(take_rows(X, first_indices), first_targets):
        train_indices = np.flatnonzero(np.isin(groups, unique_groups[train_groups]))
        test_indices = np.flatnonzero(np.isin(groups, unique_groups[test_groups]))
        folds.append((train_indices, test_indices))
    return folds


def find_holdout_setting(estimator: BaseEstimator, n_samples: float = np.inf) -> str | None:
    """Return the setting, if any, that makes the estimator hold out random samples."""
    params = estimator.get_params(deep=False)
    if params.get("probability") is True:
        return "probability=True"
    if params.get("validation_fraction") is None:
        return None
    if "early_stopping" not in params:
        n_iter_no_change = params.get("n_iter_no_change")
        return f"n_iter_no_change={n_iter_no_change}" if n_iter_no_change else None
    early_stopping = params["early_stopping"]
    is_enabled = n_samples > _AUTO_STOPPING_SAMPLES if early_stopping == "auto" else early_stopping
    return f"early_stopping={early_stopping!r}" if is_enabled else None


def check_accepts_validation_set(estimator: BaseEstimator) -> None:
    """Raise unless `X_val` can replace the samples that the estimator would hold out."""
    if has_fit_parameter(estimator, "X_val"):
        return
    setting = find_holdout_setting(estimator)
    remedy = "Turn it off"
    if setting == "probability=True":
        remedy += ", and wrap the estimator in CalibratedClassifierCV(..., ensemble=False)"
    raise ValueError(
        f"{type(estimator).__name__}({setting}) splits its samples at random, which puts a group "
        f"on both sides. {remedy}."
    )


def split_validation_set(estimator: BaseEstimator, y: Samples | None, groups: np.ndarray) -> Fold:
    """Return training and validation indices for the estimator's `validation_fraction`."""
    check_accepts_validation_set(estimator)
    size = estimator.validation_fraction
    return _split_holdout(y, groups, size if size < 1 else size / len(groups))


def _split_holdout(y: Samples | None, groups: np.ndarray, test_size: float) -> Fold:
    first_indices = np.unique(groups, return_index=True)[1]
    labels = np.asarray(y)
    groups_per_class = np.unique(labels[first_indices], return_counts=True)[1]
    stratify = labels if groups_per_class.min() > 1 else None
    train_indices, test_indices = lesion_train_test_split(
        np.arange(len(groups)), groups=groups, test_size=test_size, stratify=stratify
    )
    return train_indices, test_indices
