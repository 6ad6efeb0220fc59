"""Fit an estimator so that each nested estimator receives the metadata of its own samples.

Each child of a meta-estimator is wrapped in a `MetadataAdapter`, which requests the metadata frame
from scikit-learn's routing. The meta-estimator indexes that frame as it indexes X, and the adapter
turns it into folds, a validation set, a trained segmenter or plain fit parameters. Adapters and
folds are removed from the fitted model.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.ensemble import StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import FeatureUnion
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import _is_fitted, _num_samples

from .._utils.base import ImageEstimator
from .._utils.groups import has_repeated_groups, take_rows
from .._utils.lazy import LazyModule
from .._utils.traversal import list_nested_estimators
from .._utils.typing import Samples
from ._delivery import (
    Delivery,
    accepts_metadata,
    declines_weights,
    get_child_params,
    get_delivery,
    has_trainable_segmenter,
    needs_metadata,
)
from ._inner_splits import (
    Folds,
    find_holdout_setting,
    has_cv,
    make_group_folds,
    split_validation_set,
    splits_by_source,
)
from ._metadata import FitParams, make_metadata, unpack_metadata
from ._validation import check_metadata_delivery

_pipeline = LazyModule("._pipeline", __package__)  # it imports this module


def fit_clone(
    estimator: BaseEstimator, X: Samples, y: Samples | None, **metadata: Any
) -> BaseEstimator:
    """Check the nesting, then fit and return a clone. `metadata` is as for `make_metadata`."""
    metadata_frame = make_metadata(X, **metadata)
    check_metadata_delivery(estimator, metadata_frame)
    model = clone(estimator)
    fit_with_metadata(model, "fit", X, y, metadata_frame, {})
    return model


def fit_with_metadata(
    estimator: BaseEstimator,
    method: str,
    X: Samples,
    y: Samples | None,
    metadata: pd.DataFrame,
    params: FitParams,
) -> Any:
    """Fit the estimator in place by a method such as "fit_transform", and return its result."""
    if metadata.empty:
        return getattr(estimator, method)(X, y, **params)
    params = dict(params)
    if declines_weights(estimator):
        metadata = metadata.drop(columns="sample_weight", errors="ignore")
    if not needs_metadata(estimator, metadata.columns):
        return _call_method(estimator, method, X, y, params, _needs_user_routing(params))
    if (
        method == "fit_transform"
        and type(estimator).fit_transform is TransformerMixin.fit_transform
    ):
        # Remove the adapters first: `SelectFromModel.transform` inspects its child's class.
        fit_with_metadata(estimator, "fit", X, y, metadata, params)
        return estimator.transform(X)
    if params.get("sample_weight") is not None:
        weights = make_metadata(X, sample_weight=params.pop("sample_weight"))
        metadata = metadata.assign(**unpack_metadata(weights))
    if get_delivery(estimator) is Delivery.PIPELINE:
        return _fit_pipeline(estimator, method, X, y, metadata, params)
    return _fit_estimator(estimator, method, X, y, metadata, params)


def _make_method_check(method: str) -> Callable[[MetadataAdapter], bool]:
    return lambda adapter: hasattr(adapter.wrapped, method)


class MetadataAdapter:
    """A proxy of an estimator whose fitting methods take the frame `sample_metadata`.

    `bound_metadata` replaces that frame under a parent that routes nothing.
    """

    def __init__(self, wrapped: BaseEstimator, bound_metadata: pd.DataFrame | None = None) -> None:
        self.wrapped = wrapped
        self.bound_metadata = bound_metadata

    def fit(
        self,
        X: Samples,
        y: Samples | None = None,
        sample_weight: ArrayLike | None = None,
        **params: object,
    ) -> Self:
        """Fit the estimator. Boosting and bagging look for `sample_weight` in this signature."""
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        self._fit_wrapped("fit", X, y, params)
        return self

    @available_if(_make_method_check("fit_transform"))
    def fit_transform(self, X: Samples, y: Samples | None = None, **params: object) -> Samples:
        """Fit the estimator and transform X."""
        return self._fit_wrapped("fit_transform", X, y, params)

    @available_if(_make_method_check("fit_predict"))
    def fit_predict(self, X: Samples, y: Samples | None = None, **params: object) -> Samples:
        """Fit the estimator and predict for X."""
        return self._fit_wrapped("fit_predict", X, y, params)

    def set_params(self, **params: object) -> Self:
        """Set the estimator's parameters."""
        self.wrapped.set_params(**params)
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Request `sample_metadata`, and nothing else."""
        request = MetadataRequest(owner=type(self).__name__)
        request.fit.add_request(param="sample_metadata", alias=True)
        return request

    def __getattr__(self, name: str) -> Any:
        if name == "wrapped" or name.startswith("__"):  # unpickling probes an empty instance
            raise AttributeError(name)
        return getattr(self.wrapped, name)

    def __getitem__(self, key: int | str | slice) -> BaseEstimator:
        return self.wrapped[key]

    def __repr__(self) -> str:
        return repr(self.wrapped)

    def __sklearn_clone__(self) -> MetadataAdapter:
        return MetadataAdapter(clone(self.wrapped), self.bound_metadata)

    def __sklearn_is_fitted__(self) -> bool:
        return _is_fitted(self.wrapped)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.wrapped)

    def _fit_wrapped(self, method: str, X: Samples, y: Samples | None, params: FitParams) -> Any:
        metadata = params.pop("sample_metadata", self.bound_metadata)
        if metadata is None or len(metadata) != _num_samples(X):
            raise ValueError(
                f"The meta-estimator around {type(self.wrapped).__name__} did not route one row of "
                f"metadata for each of its {_num_samples(X)} samples."
            )
        return fit_with_metadata(self.wrapped, method, X, y, metadata, params)


def _fit_pipeline(
    pipeline: BaseEstimator,
    method: str,
    X: Samples,
    y: Samples | None,
    metadata: pd.DataFrame,
    params: FitParams,
) -> Any:
    """Fit the steps of an imbalanced-learn pipeline through skfuse's subclass."""
    delegate = pipeline
    if not isinstance(pipeline, _pipeline.Pipeline):
        delegate = _pipeline.Pipeline(
            pipeline.steps,
            transform_input=pipeline.transform_input,
            memory=pipeline.memory,
            verbose=pipeline.verbose,
        )
    fit_params = unpack_metadata(metadata) | params
    result = _call_method(delegate, method, X, y, fit_params, _needs_user_routing(params))
    pipeline.steps = delegate.steps
    return pipeline if method == "fit" else result


def _fit_estimator(
    estimator: BaseEstimator,
    method: str,
    X: Samples,
    y: Samples | None,
    metadata: pd.DataFrame,
    params: FitParams,
) -> Any:
    """Fit any estimator but a pipeline of samplers, with group-aware splits."""
    columns = unpack_metadata(metadata)
    fit_params = {name: columns[name] for name in columns if accepts_metadata(estimator, name)}
    fit_params |= params
    groups = columns.get("groups")
    enable_routing = _needs_user_routing(params)

    overrides = _train_segmenters(estimator, X, columns)
    if has_trainable_segmenter(estimator):
        fit_params.pop("masks", None)
    if "sources" in columns and splits_by_source(estimator):
        overrides["cv"] = Folds(estimator.cv.split(X, y, groups, sources=columns["sources"]))
    elif groups is not None and has_cv(estimator):
        overrides["cv"] = make_group_folds(estimator, X, y, groups)

    delivery = get_delivery(estimator)
    adapters = _wrap_children(estimator, delivery, metadata)
    if adapters and delivery is not Delivery.BOUND:
        fit_params["sample_metadata"] = metadata
        enable_routing = delivery is Delivery.ROUTED
    if delivery is Delivery.SEARCH and "sample_weight" in columns:
        fit_params["sample_weight"] = columns["sample_weight"]  # for the scorer
    if isinstance(estimator, StackingClassifier) and adapters and estimator.final_estimator is None:
        # Stacking passes all fit parameters to its final estimator, without routing them.
        overrides["final_estimator"] = MetadataAdapter(LogisticRegression())

    if groups is not None and _needs_validation_set(estimator, groups, fit_params):
        X, y, fit_params = _add_validation_set(estimator, X, y, groups, fit_params)
    if not (overrides or adapters):
        return _call_method(estimator, method, X, y, fit_params, enable_routing)

    # Fit a shallow copy, so that the estimator's own parameters never change.
    working_copy = copy.copy(estimator)
    vars(working_copy).update(adapters | overrides)
    result = _call_method(working_copy, method, X, y, fit_params, enable_routing)
    original_params = {name: getattr(estimator, name) for name in overrides}
    fitted_state = _remove_adapters(vars(working_copy), original_params.get("cv"))
    estimator.__dict__ = fitted_state | original_params
    return estimator if method == "fit" else result


def _needs_user_routing(params: FitParams) -> bool:
    return bool(params) and get_config()["enable_metadata_routing"]


def _call_method(
    estimator: BaseEstimator,
    method: str,
    X: Samples,
    y: Samples | None,
    params: FitParams,
    enable_routing: bool,
) -> Any:
    with config_context(enable_metadata_routing=enable_routing):  # thread-local
        return getattr(estimator, method)(X, y, **params)


def _train_segmenters(
    estimator: BaseEstimator, X: Samples, columns: dict[str, np.ndarray]
) -> dict[str, Any]:
    """Return the parameters in which each segmenter is replaced by a trained, frozen clone."""
    # An estimator of images passes the same images to all its descendants.
    is_image_estimator = isinstance(estimator, ImageEstimator)
    if "masks" not in columns or not (is_image_estimator or has_trainable_segmenter(estimator)):
        return {}
    annotated_indices = np.flatnonzero([mask is not None for mask in columns["masks"]])
    images = take_rows(X, annotated_indices)
    masks = columns["masks"][annotated_indices]
    groups = columns["groups"][annotated_indices] if "groups" in columns else None
    estimator_clone = clone(estimator)
    segmenter_owners = [estimator_clone]
    if is_image_estimator:
        segmenter_owners = list_nested_estimators(estimator_clone, into_frozen=False)
    for owner in segmenter_owners:
        if not isinstance(owner, FrozenEstimator) and has_trainable_segmenter(owner):
            fitted_segmenter = fit_clone(owner.segmenter, images, masks, groups=groups)
            owner.segmenter = FrozenEstimator(fitted_segmenter)
    return {name: getattr(estimator_clone, name) for name in get_child_params(estimator)}


def _needs_validation_set(estimator: BaseEstimator, groups: np.ndarray, params: FitParams) -> bool:
    has_holdout = find_holdout_setting(estimator, len(groups)) is not None
    return has_holdout and has_repeated_groups(groups) and "X_val" not in params


def _add_validation_set(
    estimator: BaseEstimator, X: Samples, y: Samples | None, groups: np.ndarray, params: FitParams
) -> tuple[Samples, Samples, FitParams]:
    """Move whole groups from the training set to `X_val` and `y_val`."""
    train_indices, validation_indices = split_validation_set(estimator, y, groups)
    params = dict(params)
    params["X_val"] = take_rows(X, validation_indices)
    params["y_val"] = take_rows(y, validation_indices)
    if "sample_weight" in params:
        params["sample_weight_val"] = params["sample_weight"][validation_indices]
        params["sample_weight"] = params["sample_weight"][train_indices]
    return take_rows(X, train_indices), take_rows(y, train_indices), params


def _wrap_children(
    estimator: BaseEstimator, delivery: Delivery, metadata: pd.DataFrame
) -> dict[str, Any]:
    """Return the parameters with each child in an adapter, or none if no child needs metadata."""
    child_params = get_child_params(estimator)
    if delivery is Delivery.BOUND:
        metadata = metadata.drop(columns="sample_weight", errors="ignore")
    elif delivery not in (Delivery.ROUTED, Delivery.SEARCH):
        return {}
    # A search's candidates can need metadata that its estimator does not.
    if delivery is not Delivery.SEARCH and not needs_metadata(child_params, metadata.columns):
        return {}
    wrap_child = partial(_wrap_child, estimator, delivery, metadata)
    return {name: _map_nested(value, wrap_child) for name, value in child_params.items()}


def _wrap_child(
    parent: BaseEstimator, delivery: Delivery, metadata: pd.DataFrame, child: object
) -> object:
    if not hasattr(child, "fit"):
        return child
    is_image_block = isinstance(parent, FeatureUnion) and isinstance(child, ImageEstimator)
    if is_image_block and not needs_metadata(child, metadata.columns):
        return child  # so that it still shares one pass over the images with the other blocks
    return MetadataAdapter(child, metadata if delivery is Delivery.BOUND else None)


def _remove_adapters(state: dict[str, Any], cv: object) -> dict[str, Any]:
    """Return the attributes with each adapter unwrapped, and `cv` in place of any folds."""
    return _map_nested(state, partial(_restore_value, cv))


def _restore_value(cv: object, value: object) -> object:
    if isinstance(value, MetadataAdapter):
        return value.wrapped
    if isinstance(value, Folds):
        return cv
    # These helper objects hold a reference to a child.
    if type(value).__name__ in ("_CalibratedClassifier", "_PassthroughScorer"):
        value.__dict__ = _remove_adapters(vars(value), cv)
    return value


def _map_nested(value: Any, function: Callable[[object], object]) -> Any:
    """Apply a function to the items of nested containers. Unchanged containers are not copied."""
    if type(value) in (list, tuple):
        items = [_map_nested(item, function) for item in value]
        is_unchanged = all(new is old for new, old in zip(items, value, strict=True))
        return value if is_unchanged else type(value)(items)
    if isinstance(value, dict):
        entries = {key: _map_nested(item, function) for key, item in value.items()}
        is_unchanged = all(entries[key] is item for key, item in value.items())
        return value if is_unchanged else type(value)(**entries)
    return function(value)
