"""Trace the columns of a table through a model's meta-estimators, without running the model."""

from collections.abc import Hashable, Iterator
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import _safe_indexing

from .base import ImageEstimator
from .traversal import iter_estimators

# The attributes whose estimators receive their parent's input unchanged. Only the first that
# contains any is used, so fitted children take precedence over their templates.
_CHILD_ATTRIBUTES = (
    "best_estimator_",
    "estimators_",
    "calibrated_classifiers_",
    "estimator_",
    "estimators",
    "estimator",
    "transformer_list",
)


class ColumnUse(NamedTuple):
    """The columns of a model's input that one nested estimator reads."""

    columns: list[Hashable] | None  # None is the whole input, whose columns are unknown
    is_image: bool  # whether the estimator is an `ImageEstimator`
    allows_missing: bool = False  # whether it is inside a `FeatureConcat` with `allow_missing`


def trace_columns(estimator: object, schema: pd.DataFrame | None) -> Iterator[ColumnUse]:
    """Yield the columns of each nested estimator that reads the input of `estimator`.

    `schema` is an empty frame with the input's columns, or None if they are unknown.
    """
    if estimator == "drop":
        return
    if isinstance(estimator, Pipeline):
        yield from _trace_pipeline(estimator, schema)
        return
    if isinstance(estimator, ColumnTransformer):
        yield from _trace_column_transformer(estimator, schema)
        return
    is_image = isinstance(estimator, ImageEstimator)
    children = [] if is_image else _list_children(estimator)
    allows_missing = getattr(estimator, "allow_missing", False)
    for child in children:
        for column_use in trace_columns(child, schema):
            yield column_use._replace(allows_missing=True) if allows_missing else column_use
    if not children:
        yield ColumnUse(None if schema is None else list(schema.columns), is_image)


def _list_children(estimator: object) -> list[BaseEstimator]:
    attributes = getattr(estimator, "__dict__", {})
    for attribute_name in _CHILD_ATTRIBUTES:
        children = list(iter_estimators(attributes.get(attribute_name)))
        if children:
            return children
    return []


def _trace_pipeline(pipeline: Pipeline, schema: pd.DataFrame | None) -> Iterator[ColumnUse]:
    """Trace the first step that neither resamples the rows nor only selects columns."""
    reader = None
    for _, step in pipeline.steps:
        if step in (None, "passthrough") or hasattr(step, "fit_resample"):
            continue
        if not (isinstance(step, FunctionTransformer) and isinstance(step.func, itemgetter)):
            reader = step
            break
        selector = step.func.__reduce__()[1][0]  # an itemgetter has no attribute for its keys
        schema = _select_columns(schema, selector)
    yield from trace_columns(reader, schema)


def _trace_column_transformer(
    transformer: ColumnTransformer, schema: pd.DataFrame | None
) -> Iterator[ColumnUse]:
    is_fitted = hasattr(transformer, "transformers_")
    if hasattr(transformer, "feature_names_in_"):  # integer selectors refer to these
        schema = pd.DataFrame(columns=transformer.feature_names_in_)
    remaining_schema = schema
    for _, child, selector in transformer.transformers_ if is_fitted else transformer.transformers:
        child_schema = _select_columns(schema, selector)
        if remaining_schema is not None and child_schema is not None:
            remaining_schema = remaining_schema.drop(columns=child_schema.columns, errors="ignore")
        yield from trace_columns(child, child_schema)
    if not is_fitted:
        yield from trace_columns(transformer.remainder, remaining_schema)


def _select_columns(schema: pd.DataFrame | None, selector: object) -> pd.DataFrame | None:
    """Apply a column selector of `ColumnTransformer`. Names need not be in `schema`."""
    if callable(selector):
        return None if schema is None else _select_columns(schema, selector(schema))
    keys = np.array(selector, dtype=object, ndmin=1).tolist()
    if all(isinstance(key, str) for key in keys):
        return pd.DataFrame(columns=keys) if schema is None else schema.reindex(columns=keys)
    if schema is None:
        return None
    return _safe_indexing(schema, selector if isinstance(selector, slice) else keys, axis=1)
