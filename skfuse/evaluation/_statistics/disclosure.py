"""The disclosure rule: no stored or exported statistic is based on fewer than five lesions."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from ..._utils.microaggregation import MIN_LESIONS


def count_groups(groups: np.ndarray) -> int:
    """Return the number of distinct values in `groups`, which has one code for each sample."""
    return len(np.unique(groups))


def has_enough_lesions(groups: np.ndarray) -> bool:
    """Return whether a statistic over the samples with these `groups` may be disclosed."""
    return count_groups(groups) >= MIN_LESIONS


def mark_common_classes(is_class: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return which columns of `is_class`, of shape (n_samples, n_classes), have enough groups."""
    return np.array([has_enough_lesions(groups[is_member]) for is_member in is_class.T])


def is_small_cell(groups: np.ndarray) -> bool:
    """Return whether a table cell has samples, but of fewer than `MIN_LESIONS` groups."""
    return len(groups) > 0 and not has_enough_lesions(groups)


def select_suppressed_cells(
    cells: Sequence[np.ndarray], is_suppressed: np.ndarray | None = None
) -> np.ndarray:
    """Return a mask of the cells to suppress, among cells whose total is disclosed.

    Each cell contains the group codes of its samples. Small cells are suppressed, as are those
    that `is_suppressed` marks. The total minus the disclosed cells is the sum of the suppressed
    ones. If that sum is itself a small cell, the next smallest cell is suppressed too
    (complementary suppression).
    """
    mask = np.array([is_small_cell(cell) for cell in cells], bool)
    if is_suppressed is not None:
        mask |= is_suppressed
    if not mask.any():
        return mask
    for cell_index in np.argsort([count_groups(cell) for cell in cells], kind="stable"):
        suppressed_groups = np.concatenate(list(compress(cells, mask)))
        if not is_small_cell(suppressed_groups):
            break
        if len(cells[cell_index]):
            mask[cell_index] = True
    return mask
