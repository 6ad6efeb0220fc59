"""Disclosure control: keep the stored columns and axes from describing fewer than five lesions."""

import math
from typing import NamedTuple

import numpy as np

from .._utils.microaggregation import MIN_LESIONS

_SAMPLES_PER_LESION = 2  # assumed without groups: an image and its augmented view
_MAX_SAMPLES_PER_LESION = 4  # assumed for the axis count: two images and their views
_MAX_COMPARED_COLUMNS = 256  # evenly spaced; enough to identify a sample
_RANK_TOLERANCE = 1e-9


class DisclosureUnits(NamedTuple):
    """The independent units of the training set: the groups, or else the distinct samples."""

    codes: np.ndarray  # (n_samples,): each sample's unit, or -1 if it has no weight
    min_count: int  # the number of units that correspond to `MIN_LESIONS` lesions
    max_axis_count: int


def assign_disclosure_units(
    X: np.ndarray, groups: np.ndarray | None, has_weight: np.ndarray, class_count: int
) -> DisclosureUnits:
    """Assign the samples to units, and bound the axis count of a quadratic head.

    A class's quadratic matrix is a weighted sum of the samples' outer products. A tensor
    decomposition could recover them if there were fewer than `class_count / 2` for each axis.
    """
    sample_codes = _encode_samples(X)
    if groups is None:
        unit_codes = sample_codes
        min_count = MIN_LESIONS * _SAMPLES_PER_LESION
    else:
        unit_codes = groups
        min_count = MIN_LESIONS
    sample_count = len(np.unique(sample_codes[has_weight]))
    unit_count = len(np.unique(unit_codes[has_weight]))
    lesion_count = min(unit_count, sample_count // _MAX_SAMPLES_PER_LESION)
    max_axis_count = lesion_count // max(MIN_LESIONS, class_count)
    return DisclosureUnits(np.where(has_weight, unit_codes, -1), min_count, max_axis_count)


def suppress_rare_columns(X: np.ndarray, widths: list[int], units: DisclosureUnits) -> np.ndarray:
    """Return `X` with each column that varies in too few units replaced by its mode.

    The mean and the coefficients of such a column, a rare one-hot category for example, would
    disclose those lesions' labels. With fewer than `2 * units.min_count` units no binary column
    could pass, so `X` is returned unchanged.
    """
    has_weight = units.codes >= 0
    _, first_indices = np.unique(units.codes[has_weight], return_index=True)
    representative_indices = np.flatnonzero(has_weight)[first_indices]
    if len(representative_indices) < 2 * units.min_count:
        return X
    # If few units differ from a column's mode, it is the median of this many units.
    subsample = X[representative_indices[: 2 * units.min_count - 1]]
    modes = np.median(subsample, axis=0)
    is_outlier = (modes != X) & has_weight[:, None]
    min_outlier_counts = is_outlier[representative_indices].sum(axis=0)
    is_rare = is_outlier.any(axis=0) & (min_outlier_counts < units.min_count)
    for column_index in np.flatnonzero(is_rare):
        outlier_units = np.unique(units.codes[is_outlier[:, column_index]])
        is_rare[column_index] = len(outlier_units) < units.min_count
    is_extreme = (subsample == subsample.min(axis=0)) | (subsample == subsample.max(axis=0))
    may_be_indicator = is_extreme.all(axis=0) & ~is_rare
    is_unencoded = _find_unencoded_categories(X[:, may_be_indicator], units)
    if not (is_rare.any() or is_unencoded.any()):
        return X

    suppressed = np.where(is_rare, modes, X)
    for block_columns in np.split(np.arange(X.shape[1]), np.cumsum(widths)[:-1]):
        rare_columns = block_columns[is_rare[block_columns]]
        is_affected = is_outlier[:, rare_columns].any(axis=1) | is_unencoded
        is_reference = has_weight & ~is_affected
        if is_affected.any() and is_reference.any():
            reference_values = suppressed[np.ix_(is_reference, block_columns)]
            indicator_columns = block_columns[_is_two_valued(reference_values)]
            suppressed[:, indicator_columns] = _restore_sum_constraints(
                suppressed[:, indicator_columns], is_reference
            )
    return suppressed


def _find_unencoded_categories(X: np.ndarray, units: DisclosureUnits) -> np.ndarray:
    """Return a mask of the rows whose rare category a one-hot encoding gives as all zeros.

    An encoding is a run of two-valued columns of which no row sets more than one.
    """
    has_weight = units.codes >= 0
    indicators = X[:, _is_two_valued(X[has_weight])]
    is_unencoded = np.zeros(len(X), dtype=bool)
    is_encoded = np.zeros(len(X), dtype=bool)
    for column in indicators.T:
        is_set = (column == column[has_weight].max()) & has_weight
        is_new_encoding = (is_set & is_encoded).any()
        is_encoded = is_set if is_new_encoding else is_set | is_encoded
        is_remaining = has_weight & ~is_encoded
        if len(np.unique(units.codes[is_remaining])) < units.min_count:
            is_unencoded |= is_remaining
    return is_unencoded


def _encode_samples(X: np.ndarray) -> np.ndarray:
    """Give identical samples one code, unless all columns are categorical and match by chance."""
    column_stride = math.ceil(X.shape[1] / _MAX_COMPARED_COLUMNS)
    compared_values = np.ascontiguousarray(X[:, ::column_stride])
    row_bytes = compared_values.shape[1] * compared_values.itemsize
    records = compared_values.view(f"V{row_bytes}")[:, 0]
    _, first_indices, sample_codes = np.unique(records, return_index=True, return_inverse=True)
    min_value_count = max(MIN_LESIONS, len(first_indices) / 2)
    if any(len(np.unique(column)) > min_value_count for column in compared_values.T):
        return sample_codes
    return np.arange(len(X))


def _is_two_valued(X: np.ndarray) -> np.ndarray:
    """Return a mask of the columns that have exactly two distinct values."""
    is_minimum = X.min(axis=0) == X
    is_maximum = X.max(axis=0) == X
    return (is_minimum ^ is_maximum).all(axis=0)


def _restore_sum_constraints(indicators: np.ndarray, is_reference: np.ndarray) -> np.ndarray:
    """Project all rows on the affine span of the reference rows.

    One-hot columns sum to 1, so the sum of the common categories' coefficients would give that of
    a suppressed category. After the projection, their sum is 1 in every row.
    """
    centered = indicators - indicators[is_reference].mean(axis=0, dtype=np.float64)
    variances, directions = np.linalg.eigh(centered[is_reference].T @ centered[is_reference])
    constraints = directions[:, variances <= _RANK_TOLERANCE * variances.max(initial=0)]
    return indicators - centered @ constraints @ constraints.T
