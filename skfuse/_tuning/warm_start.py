"""Initialization of a `FineTunedClassifier` from a fitted one."""

from copy import copy

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import VotingClassifier

from .._cache.store import ArrayDict
from .._utils.traversal import unwrap_fitted, unwrap_frozen


def find_tuned_model[Model](start_from: BaseEstimator, model_class: type[Model]) -> Model:
    """Return a shallow copy of the one fitted `model_class` in `start_from`, with its labels."""
    # `skfuse train` saves the "best" preset's VotingClassifier inside a calibrator.
    start_model = unwrap_fitted(unwrap_frozen(start_from))
    if isinstance(start_model, VotingClassifier):
        candidates = getattr(start_model, "estimators_", [])
    else:
        candidates = [start_model]
    tuned_models = [
        candidate
        for candidate in candidates
        if isinstance(candidate, model_class) and hasattr(candidate, "head_")
    ]
    if len(tuned_models) != 1:
        raise TypeError(
            "start_from must be a fitted FineTunedClassifier, or a VotingClassifier with "
            f"exactly one; got {start_model!r}. Wrap it in FrozenEstimator, because clone "
            "otherwise discards its fitted state."
        )
    tuned_model = copy(tuned_models[0])
    # A VotingClassifier fits its members on class indices.
    vars(tuned_model)["classes_"] = start_model.classes_
    return tuned_model


def make_initial_head(
    classes: np.ndarray, n_features: int, source_model: BaseEstimator | None
) -> ArrayDict:
    """Return a head of zeros, except for the `classes` that `source_model` also has."""
    head = {"weight": np.zeros((len(classes), n_features)), "bias": np.zeros(len(classes))}
    if source_model is None:
        return head
    source_classes = source_model.classes_.tolist()
    for class_index, label in enumerate(classes.tolist()):
        if label in source_classes:
            source_index = source_classes.index(label)
            head["weight"][class_index] = source_model.head_["weight"][source_index]
            head["bias"][class_index] = source_model.head_["bias"][source_index]
    return head
