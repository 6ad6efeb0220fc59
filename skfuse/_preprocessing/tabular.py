"""Encode numeric and categorical columns, such as a patient's age, sex and anatomical site."""

import re
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._images.model_inputs import as_pandas_frame
from .._utils.base import make_fit_atomic
from .._utils.groups import encode_groups
from .._utils.microaggregation import MIN_LESIONS
from .._utils.typing import Groups, Samples
from .._utils.validation import get_table_columns
from ..datasets._text.normalization import NUMBER_PATTERN, normalize_cell

_SAMPLES_PER_LESION = 3  # assumed without groups: a sample, and the copies that a sampler adds
_UNKNOWN_CATEGORY = "unknown"  # the missing value of HAM10000 and the ISIC Archive


class TabularEncoder(TransformerMixin, BaseEstimator):
    """Mean-impute numeric and boolean columns, and one-hot encode categorical ones.

    A column is numeric if its values are numbers, even as text, unless its pandas dtype is
    "category". Categories are compared without letter case. None, NaN, blank text, "NA" and
    "unknown" are missing. A missing, unseen or rare category is encoded as the frequencies of
    the known ones, so there is no indicator of missing values.

    A category of fewer than five lesions is not stored, and a column that has values for fewer
    than five lesions is ignored. Without `groups`, three samples count as one lesion.

    Attributes
    ----------
    categories_ : dict
        The sorted categories of each categorical column, in lower case.
    fill_values_ : dict
        The encoding of a missing value of each column. It is empty for an ignored column.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> X = pd.DataFrame({"age": [30, 50] * 5, "sex": ["female", "male"] * 5})
    >>> encoder = TabularEncoder().fit(X, groups="independent")
    >>> encoder.transform(pd.DataFrame({"age": [None, 70], "sex": ["Male", "other"]}))
    array([[40. ,  0. ,  1. ],
           [70. ,  0.5,  0.5]], dtype=float32)
    """

    # Groups that are routed to a splitter are not aligned with the output of a sampler.
    __metadata_request__fit: ClassVar = {"groups": False}

    @make_fit_atomic
    def fit(self, X: Samples, y: ArrayLike | None = None, groups: Groups | None = None) -> Self:
        """Determine each column's type, and its mean or its categories.

        Parameters
        ----------
        X : DataFrame of shape (n_samples, n_columns)
            A pandas or polars frame.
        y : None
            Ignored.
        groups : array-like of shape (n_samples,) or "independent", optional
            Lesion or patient ids.

        Returns
        -------
        self
            The fitted encoder.
        """
        frame = _check_frame(X)
        group_codes = encode_groups("independent" if groups is None else groups, len(frame))
        min_count = MIN_LESIONS * (_SAMPLES_PER_LESION if groups is None else 1)
        self.feature_names_in_ = np.array(frame.columns, dtype=object)
        self.n_features_in_ = frame.shape[1]
        self.categories_: dict[str, np.ndarray] = {}
        self.fill_values_: dict[str, np.ndarray] = {}
        for name, column in frame.items():
            if _is_categorical(column):
                self._fit_categories(name, _normalize_values(column), group_codes, min_count)
            else:
                self._fit_mean(name, _parse_numbers(column), group_codes, min_count)
        return self

    def fit_transform(
        self, X: Samples, y: ArrayLike | None = None, groups: Groups | None = None
    ) -> np.ndarray:
        """Fit, and encode `X`.

        Parameters
        ----------
        X, y, groups
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_features), float32
            As from `transform`.
        """
        return self.fit(X, y, groups).transform(X)

    def transform(self, X: Samples) -> np.ndarray:
        """Encode the columns that `fit` received.

        Parameters
        ----------
        X : DataFrame of shape (n_samples, n_columns)
            The columns may be in any order, and others are ignored.

        Returns
        -------
        ndarray of shape (n_samples, n_features), float32
            The features, in the order of `get_feature_names_out`.
        """
        check_is_fitted(self)
        frame = _check_frame(X)
        absent_names = [name for name in self.feature_names_in_ if name not in frame]
        if absent_names:
            raise ValueError(f"X must have the columns {absent_names}; got {list(frame)}.")
        return np.hstack([self._encode_column(frame[name]) for name in self.feature_names_in_])

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the output columns.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of shape (n_features,), object
            Names such as ``"age"`` and ``"sex=female"``.
        """
        check_is_fitted(self)
        feature_names = []
        for name in self.feature_names_in_:
            if name in self.categories_:
                feature_names += [f"{name}={category}" for category in self.categories_[name]]
            elif self.fill_values_[name].size:
                feature_names.append(name)
        return np.array([remove_block_separators(name) for name in feature_names], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = True
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _fit_categories(
        self, name: str, cells: np.ndarray, groups: np.ndarray, min_count: int
    ) -> None:
        statistics = pd.Series(groups).groupby(cells).agg(["nunique", "size"])
        statistics = statistics[(statistics["nunique"] >= min_count) & (statistics.index != "")]
        self.categories_[name] = statistics.index.to_numpy(str)
        frequencies = statistics["size"] / statistics["size"].sum()
        self.fill_values_[name] = frequencies.to_numpy(np.float32)

    def _fit_mean(self, name: str, numbers: np.ndarray, groups: np.ndarray, min_count: int) -> None:
        has_value = ~np.isnan(numbers)
        has_enough_lesions = len(np.unique(groups[has_value])) >= min_count
        means = [numbers[has_value].mean()] if has_enough_lesions else []
        self.fill_values_[name] = np.array(means, np.float32)

    def _encode_column(self, column: pd.Series) -> np.ndarray:
        fill_values = self.fill_values_[column.name]
        if not fill_values.size:
            return np.empty((len(column), 0), np.float32)
        if column.name in self.categories_:
            encoded = _normalize_values(column)[:, None] == self.categories_[column.name]
            is_known = encoded.any(axis=1, keepdims=True)
        else:
            encoded = _parse_numbers(column)[:, None]
            is_known = ~np.isnan(encoded)
        return np.where(is_known, encoded, fill_values).astype(np.float32)


def remove_block_separators(name: str) -> str:
    """Return `name` in a form that cannot add a "__" to a ``block__feature`` name."""
    return re.sub("_+", "_", name).strip("_")


def _check_frame(X: Samples) -> pd.DataFrame:
    if not isinstance(X, pd.DataFrame) and get_table_columns(X) is None:
        raise TypeError(f"X must be a pandas or polars frame; got {type(X).__name__}.")
    frame = as_pandas_frame(X)
    if not frame.shape[1] or not all(isinstance(name, str) for name in frame):
        raise ValueError(f"X must have columns whose names are strings; got {list(frame)!r:.200}.")
    return frame


def _is_categorical(column: pd.Series) -> bool:
    """Return False if at least half of the values that are not missing are numbers."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if column.dtype.kind in "mM":
        raise ValueError(
            f"The column {column.name!r} must be numeric, boolean or categorical; got "
            f"{column.dtype}. Convert it to a number, such as an age in years."
        )
    if pd.api.types.is_numeric_dtype(column):
        return False
    cells = _normalize_values(column)
    number_count = sum(NUMBER_PATTERN.fullmatch(cell) is not None for cell in cells)
    return bool(2 * number_count < np.count_nonzero(cells != ""))


def _normalize_values(column: pd.Series) -> np.ndarray:
    """Return the canonical text of each value, which is "" for a missing one."""
    codes, distinct_values = pd.factorize(column)
    cells = [
        normalize_cell(str(int(value) if isinstance(value, bool | np.bool_) else value))
        for value in distinct_values
    ]
    cells = ["" if cell == _UNKNOWN_CATEGORY else cell for cell in cells]
    return np.array([*cells, ""], dtype=object)[codes]  # the code of a missing value is -1


def _parse_numbers(column: pd.Series) -> np.ndarray:
    """Return the values as float64, with NaN for a missing one."""
    if pd.api.types.is_numeric_dtype(column):
        numbers = column.to_numpy(np.float64, na_value=np.nan)
        is_invalid = np.isinf(numbers)
    else:
        cells = _normalize_values(column)
        numbers = pd.to_numeric(cells, errors="coerce").astype(np.float64)
        is_invalid = ~np.isfinite(numbers) & (cells != "")
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise ValueError(
            f"The column {column.name!r} is numeric, so it must have finite numbers or missing "
            f"values; got {column.tolist()[row]!r} in row {row}. Correct that value, or fit with "
            "the dtype 'category' for this column."
        )
    return numbers
