"""Partition the samples by variables such as age or sex, with numeric variables in bins."""

import re
from collections.abc import Hashable, Mapping
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..._utils.validation import as_column, get_table_columns

_MAX_UNBINNED_VALUES = 10  # distinct values of a numeric variable
_MISSING = "missing"
_MISSING_CODE = -1  # in a pandas Categorical

type SubgroupVariables = pd.DataFrame | Mapping[str, ArrayLike]
type Subgroups = dict[tuple[Hashable, str], np.ndarray]  # sample indices, by variable and value


def split_subgroups(
    variables: SubgroupVariables | None,
    sample_count: int,
    selected_indices: np.ndarray | None = None,
) -> Subgroups:
    """Partition the samples by each column of `variables`, whose rows match them by position.

    With `selected_indices`, only those samples are used, and the result indexes that selection.
    """
    if variables is None:
        return {}
    if not isinstance(variables, dict | pd.DataFrame):
        variables = get_table_columns(variables) or pd.DataFrame(variables)
    subgroups: Subgroups = {}
    for variable, column in variables.items():
        is_categorical = isinstance(getattr(column, "dtype", None), pd.CategoricalDtype)
        values = pd.Series(
            pd.Categorical(column) if is_categorical else as_column(column, str(variable))
        )
        if len(values) != sample_count:
            raise ValueError(f"subgroups has {len(values)} rows, but y has {sample_count}.")
        if selected_indices is not None:
            values = values.iloc[selected_indices]
        categorical = values.array if is_categorical else _to_categorical(values)
        name_by_code = dict(enumerate(map(str, categorical.categories)))
        name_by_code[_MISSING_CODE] = _MISSING
        for category_code, value_name in name_by_code.items():
            sample_indices = np.flatnonzero(categorical.codes == category_code)
            if len(sample_indices):
                # Two codes may have one name: the text "missing", and missing values.
                previous_indices = subgroups.get((variable, value_name), sample_indices)
                subgroups[variable, value_name] = np.union1d(sample_indices, previous_indices)
    return subgroups


def _to_categorical(values: pd.Series) -> pd.Categorical:
    """Convert `values` to string categories, in numeric or natural order."""
    texts = values.astype(object).map(lambda value: str(value).strip() or None, na_action="ignore")
    is_known = texts.notna() & ~texts.isin(["unknown", "Unknown", _MISSING])
    numbers = pd.to_numeric(texts.where(is_known), errors="coerce").astype(float)
    is_numeric = is_known.any() and np.isfinite(numbers[is_known]).all()
    if not is_numeric:
        return pd.Categorical(texts, sorted(texts.dropna().unique(), key=_get_natural_sort_key))
    if numbers.nunique() > _MAX_UNBINNED_VALUES:
        return _bin_numbers(numbers)
    return pd.Categorical(numbers).rename_categories(lambda number: f"{number:.15g}")


def _bin_numbers(numbers: pd.Series) -> pd.Categorical:
    """Bin `numbers` at their rounded quartiles."""
    unique_numbers = pd.Series(numbers.dropna().unique())
    interquartile_range = np.ptp(unique_numbers.quantile([0.25, 0.75]))
    decimal_count = -int(np.floor(np.log10(interquartile_range / 2)))
    # If nearly all samples have the minimum, the quartiles of the unique values are used.
    for sample in (numbers, unique_numbers):
        quartiles = sample.quantile([0.25, 0.5, 0.75], interpolation="higher")
        bin_edges = np.unique(quartiles.round(decimal_count))
        bin_edges = bin_edges[bin_edges > numbers.min()]
        if len(bin_edges):
            break

    is_integral = (unique_numbers % 1 == 0).all()
    bin_names = [f"under {bin_edges[0]:.15g}"]
    for low, high in pairwise(bin_edges):
        upper_bound = f"{high - 1:.15g}" if is_integral else f"under {high:.15g}"
        bin_names.append(f"{low:.15g} to {upper_bound}")
    bin_names.append(f"{bin_edges[-1]:.15g} and over")
    return pd.cut(numbers, [-np.inf, *bin_edges, np.inf], right=False, labels=bin_names).array


def _get_natural_sort_key(text: str) -> list[str | int]:
    """Return a key that sorts "site 2" before "site 10"."""
    tokens = re.split(r"(\d+)", text.casefold())  # Digit runs have the odd indices.
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]
