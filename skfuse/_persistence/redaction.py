"""Redaction of local directories and devices from model files and reports."""

import copy
import os
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
from joblib import Memory
from sklearn.base import BaseEstimator
from sklearn.model_selection._search import BaseSearchCV

from .._utils.introspection import is_skfuse_object
from .._utils.traversal import iter_estimators
from .types import State

_DIRECTORY_REPLACEMENTS = {"cache": True, "memory": None}  # by parameter name
_FILE_PARAMETERS = ("weights", "cnn_weights", "vit_weights")
_SEARCH_ATTRIBUTES = ("param_grid", "param_distributions", "best_params_", "cv_results_")


def redact_state(owner: object, state: Any) -> Any:
    """Return the attributes of `owner` without this machine's directories and devices.

    Only parameters of known meaning change: those of skfuse's classes, scikit-learn's `memory`,
    and a search's candidate values for either.
    """
    if type(state) is not dict:
        return state
    redacted_state = {
        name: _redact_nested(value, name) if _is_redacted(owner, name) else value
        for name, value in state.items()
    }
    if isinstance(owner, BaseSearchCV):
        parameter_names = set(_iter_redacted_search_parameters(state))
        for name in state.keys() & _SEARCH_ATTRIBUTES:
            redacted_state[name] = _redact_candidates(state[name], parameter_names)
    return redacted_state


def _is_redacted(owner: object, attribute: str) -> bool:
    """Return whether `attribute` of `owner` has a known meaning, and so can be redacted."""
    if is_skfuse_object(owner):
        return True
    if attribute != "memory":
        return False
    return any(
        cls.__module__.startswith("sklearn.")
        and "memory" in vars(cls).get("_parameter_constraints", {})
        for cls in type(owner).__mro__
    )


def _redact_nested(value: object, name: str) -> object:
    """Apply `_redact_value` inside containers. Estimators in them redact their own state."""
    if type(value) is dict:
        return {key: _redact_nested(item, str(key)) for key, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(_redact_nested(item, name) for item in value)
    return _redact_value(value, name)


def _iter_redacted_search_parameters(search_state: State) -> Iterator[str]:
    """Yield the nested names, such as ``cnn__weights``, of a search's redacted parameters."""
    base_estimators = iter_estimators(search_state.get("estimator"))
    prefixed_estimators = [("", estimator) for estimator in base_estimators]
    search_space = search_state.get("param_grid") or search_state.get("param_distributions") or []
    parameter_grids = [search_space] if isinstance(search_space, dict) else search_space
    for grid in parameter_grids:
        for name, candidates in grid.items():
            for candidate in iter_estimators(candidates):
                prefixed_estimators.append((f"{name}__", candidate))
    for prefix, estimator in prefixed_estimators:
        parameters = estimator.get_params(deep=True)
        for name in parameters:
            owner_name, _, attribute = name.rpartition("__")
            if _is_redacted(parameters.get(owner_name, estimator), attribute):
                yield prefix + name


def _redact_candidates(value: object, parameter_names: set[str]) -> object:
    """Redact `parameter_names` in a parameter grid, a list of grids, or `cv_results_`."""
    if type(value) is list or type(value) is tuple:
        return type(value)(_redact_candidates(item, parameter_names) for item in value)
    if type(value) is not dict:
        return value
    redacted_grid = dict(value)
    for key, candidates in value.items():
        name = str(key).removeprefix("param_")
        if key == "params":
            redacted_grid[key] = _redact_candidates(candidates, parameter_names)
        elif name in parameter_names and isinstance(candidates, np.ndarray):
            redacted_grid[key] = _redact_array(candidates, name)
        elif name in parameter_names:
            redacted_grid[key] = _redact_nested(candidates, name)
    return redacted_grid


def _redact_array(candidates: np.ndarray, name: str) -> np.ndarray:
    if candidates.dtype.kind not in "OU":
        return candidates
    redacted = candidates.astype(object)
    values = np.ma.getdata(redacted)
    for index, value in np.ndenumerate(values):
        values[index] = _redact_nested(value, name)
    return redacted


def _redact_value(value: object, name: str) -> object:
    """Return the replacement of `value`, which is stored under the attribute or key `name`."""
    if not isinstance(value, str | os.PathLike | Memory):
        return value
    parameter_name = name.removeprefix("param_").rpartition("__")[2]
    if parameter_name in _DIRECTORY_REPLACEMENTS or isinstance(value, Memory):
        return _DIRECTORY_REPLACEMENTS.get(parameter_name)
    if parameter_name in _FILE_PARAMETERS or isinstance(value, os.PathLike):
        return PureWindowsPath(value).name  # splits at either slash
    if value.startswith("local-dir:"):
        directory = PureWindowsPath(value.removeprefix("local-dir:"))
        return f"local-dir:{directory.name}"
    return "auto" if parameter_name == "device" and value != "cpu" else value


def redact_parameters(value: object, name: str = "") -> Any:
    """Return a copy of an estimator, or of parameters, whose repr contains no directory."""
    if type(value) is dict:
        return {key: redact_parameters(item, str(key)) for key, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(redact_parameters(item, name) for item in value)
    if isinstance(value, BaseEstimator):
        estimator_copy = copy.copy(value)
        vars(estimator_copy).update(redact_parameters(value.get_params(deep=False)))
        return estimator_copy
    return _redact_value(value, name)
