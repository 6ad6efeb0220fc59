"""Validation of labels, ids and scalar parameters.

Every column of labels or ids passes through `as_column`, so that all container types are
interpreted alike. In each function, `name` is the parameter's name for the error message.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping, Set
from numbers import Integral, Real
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets

from .typing import RandomStateLike

MAX_SIDE_LENGTH = 8192

# Results of `pandas.api.types.infer_dtype`.
_NUMERIC_INFERRED_TYPES = ("integer", "floating", "mixed-integer-float", "boolean")


def as_column(values: object, name: str) -> np.ndarray:
    """Convert a list, array, tensor, series or one-column data frame to a 1-D array.

    Numbers get a numeric dtype. Mixed types keep the object dtype, so that neither a number nor
    a NaN among strings is converted to a string.
    """
    is_collection = isinstance(values, Iterable) or hasattr(values, "__array__")
    if not is_collection or isinstance(values, str | bytes | Mapping | Set):
        raise ValueError(f"{name} must have one value for each sample; got {values!r:.60}.")
    column = _convert_to_array(values)
    if column.ndim == 0 or column.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} should be a 1d array or one column; got shape {column.shape}.")
    column = column.reshape(-1)
    return _infer_numeric_dtype(column) if column.dtype == object else column


def get_table_columns(table: object) -> dict[Hashable, np.ndarray] | None:
    """Return the columns of a pandas, polars or Arrow table by name; None for any other type."""
    if not nw.dependencies.is_into_dataframe(table):
        return None
    frame = nw.from_native(table, eager_only=True)
    return {column.name: np.asarray(column.to_native()) for column in frame.iter_columns()}


def check_labels(y: object, name: str = "y") -> np.ndarray:
    """Return class labels as a 1-D array. None may be missing, and all or none must be strings."""
    labels = as_column(y, name)
    check_none_missing(labels, name)
    if labels.dtype == object:
        is_string = np.array([isinstance(label, str) for label in labels])
        if is_string.any() and not is_string.all():
            raise ValueError(
                f"{name} mixes strings, such as {labels[is_string][0]!r}, with other types, such "
                f"as {labels[~is_string][0]!r}; convert all labels to one type."
            )
    check_classification_targets(labels)
    return labels


def check_none_missing(labels: np.ndarray, name: str = "y") -> None:
    """Raise ValueError if `labels`, a result of `as_column`, contains None or NaN."""
    is_missing = pd.isna(labels)
    if is_missing.any():
        raise ValueError(f"{name} has a missing label in row {is_missing.argmax()}.")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise ValueError unless `value` equals one of `choices` and has its type."""
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise ValueError(f"{name} must be one of {list(choices)}; got {value!r}.")


def check_flag(name: str, value: object) -> bool:
    """Return `value` as a bool; it must be a Python or NumPy boolean."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_int(name: str, value: object, minimum: int = 1) -> int:
    """Return `value` as an int; it must be an integer of at least `minimum`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}; got {value!r}.")
    return int(value)


def check_float(
    name: str, value: object, low: float, high: float = np.inf, *, closed: bool = True
) -> float:
    """Return `value` as a finite float in [`low`, `high`], or (`low`, `high`) unless `closed`."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        is_in_interval = low <= number <= high if closed else low < number < high
        if is_in_interval and np.isfinite(number):
            return number
    interval = f"[{low}, {high}]" if closed else f"({low}, {high})"
    raise ValueError(f"{name} must be a number in {interval}; got {value!r}.")


def check_size(value: object, name: str = "image_size") -> tuple[int, int]:
    """Return (height, width) from such a pair, or from the side length of a square."""
    side_lengths = value if isinstance(value, tuple | list) else (value, value)
    if len(side_lengths) != 2 or not all(map(_is_valid_side_length, side_lengths)):
        raise ValueError(
            f"{name} must be an integer or a (height, width) pair, from 1 to {MAX_SIDE_LENGTH}; "
            f"got {value!r}."
        )
    height, width = np.array(side_lengths, dtype=int).tolist()
    return height, width


def draw_seed(random_state: RandomStateLike) -> int:
    """Draw an integer seed from `random_state`. None does not advance NumPy's global generator."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    return int(check_random_state(random_state).randint(2**31 - 1))


def _is_valid_side_length(value: object) -> bool:
    return isinstance(value, Integral) and 0 < int(value) <= MAX_SIDE_LENGTH


def _convert_to_array(values: Any) -> np.ndarray:
    """Convert a collection from any array or table library, by duck typing."""
    if hasattr(values, "detach"):  # a tensor, on any device
        values = np.array(values.tolist())
    if np.ma.isMaskedArray(values):  # masked entries become None
        values = values.tolist()
    table_columns = get_table_columns(values)
    if table_columns is not None:
        return np.array(list(table_columns.values())).T
    if hasattr(values, "__array__"):
        return np.asarray(values)
    column = np.fromiter(map(_unwrap_scalar, values), dtype=object)
    if all(isinstance(value, str) for value in column):
        return column.astype(str)
    return column


def _infer_numeric_dtype(column: np.ndarray) -> np.ndarray:
    """Convert an object array to a numeric dtype if that changes no value."""
    if pd.api.types.infer_dtype(column, skipna=False) not in _NUMERIC_INFERRED_TYPES:
        return column
    numeric_column = np.array(column.tolist())
    is_exact = (numeric_column.astype(object) == column) | pd.isna(column)
    return numeric_column if is_exact.all() else column  # float64 rounds integers above 2**53


def _unwrap_scalar(value: object) -> object:
    """Return the Python value of a scalar or a one-element row. Tensors hash by identity."""
    if hasattr(value, "as_py"):  # an Arrow scalar
        return value.as_py()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple) and len(value) == 1:
        return _unwrap_scalar(value[0])
    return value
