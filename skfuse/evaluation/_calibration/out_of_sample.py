"""Fit a calibrator's estimator, and predict samples that it was not trained on."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from ..._labels.label_sets import make_membership
from ..._screening.detector import FamiliarityCheck
from ..._utils.sources import SourceName
from ..._utils.traversal import list_nested_estimators
from ..._utils.typing import CrossValidation
from .._cross_validation.classification import predict_classes
from .._cross_validation.dataset import GroupedDataset
from .._cross_validation.folds import CrossValidator


class HeldOutProbabilities(NamedTuple):
    """One model's probabilities for samples outside its training set."""

    sample_indices: np.ndarray
    probabilities: pd.DataFrame  # a column for each of that model's classes


def find_nested_target_source(estimator: BaseEstimator) -> SourceName | None:
    """Return the `target_source` of the estimators inside `estimator`, if they agree on one."""
    names = {
        vars(nested_estimator).get("target_source")
        for nested_estimator in list_nested_estimators(estimator, into_frozen=False)
    } - {None}
    return names.pop() if len(names) == 1 else None


def fill_target_source(estimator: BaseEstimator, target_source: SourceName | None) -> BaseEstimator:
    """Return a clone in which each `target_source` parameter that was None is `target_source`."""
    estimator_clone = clone(estimator)
    for nested_estimator in list_nested_estimators(estimator_clone, into_frozen=False):
        parameters = vars(nested_estimator)
        if "target_source" in parameters and parameters["target_source"] is None:
            nested_estimator.target_source = target_source
    return estimator_clone


def predict_folds(
    estimator: BaseEstimator,
    dataset: GroupedDataset,
    cv: CrossValidation,
    target_source: SourceName | None,
) -> list[HeldOutProbabilities]:
    """Return each fold's probabilities. With `target_source`, the others are only trained on."""
    with warnings.catch_warnings():
        # A rare class need not be in every fold, since its offset is not fitted.
        warnings.filterwarnings("ignore", "The least populated class", UserWarning)
        cross_validator = CrossValidator(dataset, cv, target_source)
    fold_results = cross_validator.run_folds(
        _drop_familiarity_check(estimator), predict_classes, description="Calibrating"
    )
    return [
        HeldOutProbabilities(
            cross_validator.tested_indices[result.test_indices], result.output.probabilities
        )
        for result in fold_results
    ]


def merge_probabilities(
    parts: list[HeldOutProbabilities], classes: np.ndarray, is_class: np.ndarray
) -> np.ndarray:
    """Return the probabilities of `classes`. A sample without a usable prediction has zeros."""
    probabilities = np.zeros(is_class.shape)
    for sample_indices, part_probabilities in parts:
        # A fold without the subclasses of a coarse label has that label as a class.
        membership = make_membership(part_probabilities.columns, classes)
        class_fractions = membership / membership.sum(axis=1, keepdims=True).clip(min=1)
        # A fold that lacks a class gives it probability 0, unlike the final model.
        is_usable = (is_class[sample_indices] & membership.any(axis=0)).any(axis=1)
        usable_probabilities = part_probabilities.to_numpy()[is_usable]
        probabilities[sample_indices[is_usable]] = usable_probabilities @ class_fractions
    return probabilities


def _drop_familiarity_check(estimator: BaseEstimator) -> BaseEstimator:
    """Skip a pipeline's `FamiliarityCheck`, which takes time and changes no probability."""
    if not isinstance(estimator, Pipeline):
        return estimator
    step_names = [name for name, step in estimator.steps if isinstance(step, FamiliarityCheck)]
    return clone(estimator).set_params(**dict.fromkeys(step_names, "passthrough"))
