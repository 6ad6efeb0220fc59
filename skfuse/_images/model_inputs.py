"""List the image inputs and the tabular inputs of a model, for any nesting, fitted or not."""

import os
import re
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._utils.column_tracing import ColumnUse, trace_columns
from .._utils.traversal import iter_estimators
from .._utils.validation import get_table_columns
from .formats import is_image_file
from .references import ImageRef, as_ref, as_refs, to_object_array

type Columns = dict[Hashable, np.ndarray]

DEFAULT_IMAGE_COLUMN = "image"
_MASK_COLUMN_PATTERN = re.compile("mask|segm", re.IGNORECASE)


class ImageInput(NamedTuple):
    """The images in one column of `X`."""

    column: Hashable | None  # None if `X` is a sequence of images
    rows: np.ndarray  # the ascending indices of the samples whose image is not missing
    refs: list[ImageRef]  # one for each of `rows`


def list_image_inputs(model: object, X: object) -> list[ImageInput]:
    """List the images that `model` reads from `X`, by column, in the model's order.

    `model` is an estimator, a list or dict of them, or None for every image column of `X`. A
    column that a third-party estimator or a function receives is recognized by its values. The
    result is empty for a feature matrix.
    """
    columns = _get_columns(X)
    if columns is None:
        check_columns(list_image_columns(model), None)
        image_refs = _try_as_refs(X)
        return [ImageInput(None, np.arange(len(image_refs)), image_refs)] if image_refs else []
    return [make_image_input(name, columns[name]) for name in list_image_columns(model, X)]


def list_image_columns(model: object, X: object = None) -> list[Hashable]:
    """List the names of the image columns that `model` reads; none if it takes plain images."""
    return _classify_columns(model, X)[0]


def list_tabular_columns(model: object, X: object = None) -> list[Hashable]:
    """List the names of the other columns that `model` reads, such as the age and the site."""
    return _classify_columns(model, X)[1]


def list_required_image_columns(model: object, X: object = None) -> list[Hashable]:
    """List the image columns that an image estimator reads, and in which none may be missing."""
    column_uses = _trace_model(model, _get_columns(X))
    required_uses = [use for use in column_uses if not use.allows_missing]
    return list(dict.fromkeys(name for use in required_uses for name in _list_declared_images(use)))


def takes_images(model: object) -> bool:
    """Return whether one of skfuse's image estimators reads the input of `model`."""
    return any(column_use.is_image for column_use in _trace_model(model, None))


def make_image_input(
    column: Hashable | None, values: np.ndarray, *, allow_missing: bool = True
) -> ImageInput:
    """Validate the values of an image column."""
    is_missing = find_missing_images(values)
    if is_missing.any() and not allow_missing:
        raise ValueError(
            f"The column {column!r} must have an image in every row; it is missing in "
            f"{is_missing.sum():,} rows, first in row {is_missing.argmax()}. Remove these rows, "
            "or list first an image column that is never missing."
        )
    rows = np.flatnonzero(~is_missing)
    return ImageInput(column, rows, [as_ref(values[row]) for row in rows])


def find_missing_images(values: Iterable[object]) -> np.ndarray:
    """Return a boolean mask of the values that are None, NaN, NA or a blank string."""
    return np.fromiter(map(_is_missing, values), dtype=bool)


def replace_images(X: object, image_input: ImageInput, refs: Sequence[ImageRef]) -> object:
    """Return a copy of `X` with `refs` in place of `image_input.refs`. A table becomes pandas."""
    if image_input.column is None:
        return to_object_array(refs)
    frame = as_pandas_frame(X).copy(deep=False)
    images = np.full(len(frame), None)
    images[image_input.rows] = to_object_array(refs)
    frame[image_input.column] = images
    return frame


def as_pandas_frame(X: object) -> pd.DataFrame:
    """Return a pandas, polars or Arrow table as a pandas frame."""
    return X if isinstance(X, pd.DataFrame) else pd.DataFrame(_get_columns(X))


def check_columns(names: Sequence[Hashable], columns: Columns | None) -> Columns:
    """Return the `columns` of `X`, which must include `names`. None means that `X` is no table."""
    absent_names = [name for name in names if name not in (columns or {})]
    if absent_names:
        actual = "no column names" if columns is None else f"the columns {list(columns)[:50]}"
        raise ValueError(f"X must be a frame with the columns {absent_names}; it has {actual}.")
    return columns or {}


def _trace_model(model: object, columns: Columns | None) -> list[ColumnUse]:
    if model is None:
        return [ColumnUse(list(columns or ()), is_image=False)]
    schema = None
    if columns is not None:
        schema = pd.DataFrame({name: values[:0] for name, values in columns.items()})
    return [use for item in iter_estimators(model) for use in trace_columns(item, schema)]


def _classify_columns(model: object, X: object) -> tuple[list[Hashable], list[Hashable]]:
    """Return the image columns and the tabular columns. Without `X`, values are not examined."""
    columns = _get_columns(X)
    column_uses = _trace_model(model, columns)
    used_names = list(dict.fromkeys(name for use in column_uses for name in use.columns or ()))
    image_names = {name for use in column_uses for name in _list_declared_images(use)}
    if columns is not None:
        check_columns(used_names, columns)
        image_names.update(name for name in used_names if _contains_images(name, columns[name]))
    return (
        [name for name in used_names if name in image_names],
        [name for name in used_names if name not in image_names],
    )


def _list_declared_images(column_use: ColumnUse) -> list[Hashable]:
    """Return the column that an image estimator reads, if it receives only one."""
    column_names = column_use.columns or []
    if not column_use.is_image:
        return []
    if DEFAULT_IMAGE_COLUMN in column_names:  # `LesionMeasurer` also takes the column "mask"
        return [DEFAULT_IMAGE_COLUMN]
    return column_names if len(column_names) == 1 else []


def _get_columns(X: object) -> Columns | None:
    """Return the columns of a table by name, or those of a 2-D array of objects by index."""
    if isinstance(X, np.ndarray) and X.dtype.kind in "OU" and X.ndim == 2 and X.shape[1] > 1:
        return dict(enumerate(X.T))
    return get_table_columns(X)


def _contains_images(name: Hashable, values: np.ndarray) -> bool:
    """Return whether a column has images in memory or paths of existing images, but no masks."""
    if values.dtype.kind not in "OU" or _MASK_COLUMN_PATTERN.search(str(name)):
        return False
    image_refs = _try_as_refs(values[~find_missing_images(values)])
    if name == DEFAULT_IMAGE_COLUMN:
        return bool(image_refs)
    return has_existing_image(image_refs)


def has_existing_image(refs: Sequence[ImageRef]) -> bool:
    """Return whether any of `refs` is in memory or an image file, unlike arbitrary strings."""
    return any(
        ref.path is None or (os.path.isfile(ref.path) and is_image_file(Path(ref.path)))  # noqa: PTH113
        for ref in refs
    )


def _try_as_refs(values: object) -> list[ImageRef]:
    try:
        return as_refs(values)
    except TypeError, ValueError:
        return []


def _is_missing(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return pd.isna(value) is True
