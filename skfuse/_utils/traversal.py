"""Unwrap meta-estimators, and list the estimators that they contain."""

from collections.abc import Iterator

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline


def unwrap_frozen(model: BaseEstimator) -> BaseEstimator:
    """Return the estimator inside any number of `FrozenEstimator` wrappers."""
    while isinstance(model, FrozenEstimator):
        model = model.estimator
    return model


def get_delegate(model: BaseEstimator) -> BaseEstimator | None:
    """Return the estimator inside a `FrozenEstimator` or a fitted search, and otherwise None.

    Both wrappers pass the input to that estimator, and return its output, unchanged.
    """
    if isinstance(model, FrozenEstimator):
        return model.estimator
    return getattr(model, "__dict__", {}).get("best_estimator_")


def unwrap_search(model: BaseEstimator) -> BaseEstimator:
    """Return the estimator inside any `FrozenEstimator` wrappers and fitted searches."""
    delegate = get_delegate(model)
    return model if delegate is None else unwrap_search(delegate)


def unwrap_fitted(model: BaseEstimator) -> BaseEstimator:
    """Like `unwrap_search`, but also unwrap calibrators and others that have an `estimator_`."""
    model = unwrap_search(model)
    inner_estimator = getattr(model, "estimator_", None)
    return model if inner_estimator is None else unwrap_fitted(inner_estimator)


def list_prediction_path(model: BaseEstimator) -> list[BaseEstimator]:
    """List the estimators that a `predict` call passes through, from `model` inwards.

    The path leads through `FrozenEstimator` wrappers, fitted searches and pipelines' last steps.
    """
    if isinstance(model, Pipeline):
        _, inner_estimator = model.steps[-1]
    else:
        inner_estimator = get_delegate(model)
    if inner_estimator is None:
        return [model]
    return [model, *list_prediction_path(inner_estimator)]


def get_final_estimator(model: BaseEstimator) -> BaseEstimator:
    """Return the innermost estimator whose predictions `model` returns unchanged."""
    return list_prediction_path(model)[-1]


def iter_estimators(value: object) -> Iterator[BaseEstimator]:
    """Yield `value` if it is an estimator, or else the outermost estimators that it contains."""
    if isinstance(value, type):
        return
    if hasattr(value, "get_params"):
        yield value
    elif isinstance(value, dict):
        yield from iter_estimators(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from iter_estimators(item)
    elif type(value).__module__ == "sklearn.calibration":  # wraps a fitted classifier
        yield from iter_estimators(vars(value))


def list_nested_estimators(model: object, *, into_frozen: bool = True) -> list[BaseEstimator]:
    """List `model` and every estimator in its parameters, parameter grids and fitted state."""
    estimators_by_id: dict[int, BaseEstimator] = {}
    pending_estimators = list(iter_estimators(model))
    while pending_estimators:
        estimator = pending_estimators.pop()
        if id(estimator) in estimators_by_id:
            continue
        estimators_by_id[id(estimator)] = estimator
        if into_frozen or not isinstance(estimator, FrozenEstimator):
            pending_estimators.extend(iter_estimators(getattr(estimator, "__dict__", {})))
    return list(estimators_by_id.values())
