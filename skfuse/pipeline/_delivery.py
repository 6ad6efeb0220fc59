"""Which estimators consume per-sample metadata, and how a meta-estimator can deliver it."""

from collections.abc import Collection
from enum import Enum, auto
from typing import Any

from imblearn.pipeline import Pipeline as SamplingPipeline
from sklearn.base import BaseEstimator
from sklearn.ensemble import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    BaggingClassifier,
    BaggingRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection._search import BaseSearchCV
from sklearn.multiclass import OneVsOneClassifier
from sklearn.utils.validation import has_fit_parameter

from .._utils.introspection import is_skfuse_object
from .._utils.traversal import iter_estimators, list_nested_estimators
from ._inner_splits import find_holdout_setting, has_cv, splits_by_source

# These pass all samples, with weights, to a child that takes weights, and otherwise draw samples.
_REWEIGHTING_ENSEMBLES = (AdaBoostClassifier, BaggingClassifier, BaggingRegressor)
_SAMPLING_ENSEMBLES = (*_REWEIGHTING_ENSEMBLES, AdaBoostRegressor, OneVsOneClassifier)


class Delivery(Enum):
    """How the children of a meta-estimator receive its metadata."""

    PIPELINE = auto()  # from `skfuse.pipeline.Pipeline`, which follows samplers
    DELEGATED = auto()  # from a skfuse meta-estimator, whose `fit` takes `groups`
    SEARCH = auto()  # as fit parameters, which a search indexes by fold
    ROUTED = auto()  # through scikit-learn's metadata routing
    BOUND = auto()  # before `fit`, because every child is fitted on all samples in order
    NONE = auto()


def get_delivery(estimator: BaseEstimator) -> Delivery:
    """Return how the estimator's children receive metadata."""
    estimator_class = type(estimator)
    is_skfuse = is_skfuse_object(estimator)
    if isinstance(estimator, SamplingPipeline):
        if is_skfuse or estimator_class.fit is SamplingPipeline.fit:
            return Delivery.PIPELINE
        if any(is_sampler(step) for _, step in estimator.steps):
            return Delivery.NONE
    if is_skfuse and has_fit_parameter(estimator, "groups"):
        return Delivery.DELEGATED
    if isinstance(estimator, BaseSearchCV):
        return Delivery.SEARCH
    # The exact class matters: imbalanced-learn's subclasses resample.
    is_reweighting = estimator_class in _REWEIGHTING_ENSEMBLES
    if is_reweighting and has_fit_parameter(estimator.estimator, "sample_weight"):
        return Delivery.BOUND
    if isinstance(estimator, _SAMPLING_ENSEMBLES):
        return Delivery.NONE
    default_routing = BaseEstimator.get_metadata_routing
    is_router = getattr(estimator_class, "get_metadata_routing", default_routing) != default_routing
    return Delivery.ROUTED if is_router else Delivery.NONE


def get_child_params(estimator: BaseEstimator) -> dict[str, Any]:
    """Return the parameters that contain estimators to fit. A search has only `estimator`."""
    if isinstance(estimator, BaseSearchCV):
        return {"estimator": estimator.estimator}
    return {
        name: value
        for name, value in estimator.get_params(deep=False).items()
        if not isinstance(value, FrozenEstimator)
        and any(hasattr(child, "fit") for child in iter_estimators(value))
    }


def needs_metadata(estimator: object, names: Collection[str]) -> bool:
    """Return whether any nested estimator uses metadata of one of these names."""
    return any(
        _uses_metadata(nested_estimator, name)
        for nested_estimator in list_nested_estimators(estimator, into_frozen=False)
        if is_trainable(nested_estimator)
        for name in names
    )


def accepts_metadata(estimator: BaseEstimator, name: str) -> bool:
    """Return whether the estimator's own `fit` is to be passed the metadata of this name."""
    if name == "sample_weight" and declines_weights(estimator):
        return False
    return has_fit_parameter(estimator, name)


def declines_weights(estimator: BaseEstimator) -> bool:
    """Return whether `set_fit_request` set `sample_weight` to False or to an alias."""
    request = getattr(estimator, "_metadata_request", None)
    return request is not None and request.fit.requests.get("sample_weight") not in (None, True)


def has_trainable_segmenter(estimator: object) -> bool:
    """Return whether the estimator has a `segmenter` that is not frozen."""
    return is_trainable(getattr(estimator, "segmenter", None))


def is_trainable(estimator: object) -> bool:
    """Return whether this is an estimator that `fit` changes."""
    is_estimator = hasattr(estimator, "fit") and hasattr(estimator, "get_params")
    return is_estimator and not isinstance(estimator, FrozenEstimator)


def is_sampler(step: object) -> bool:
    """Return whether a pipeline step changes the samples."""
    return hasattr(step, "fit_resample")


def _uses_metadata(estimator: BaseEstimator, name: str) -> bool:
    if name == "groups" and (has_cv(estimator) or find_holdout_setting(estimator)):
        return True
    if name == "sources" and splits_by_source(estimator):
        return True
    if name == "masks" and has_trainable_segmenter(estimator):
        return True
    return accepts_metadata(estimator, name)
