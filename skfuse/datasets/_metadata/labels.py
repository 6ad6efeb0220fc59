"""Read class labels from one column, or from one-hot columns."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from .._text.categories import canonicalize_labels, compute_keys, report_missing_markers
from .._text.normalization import (
    check_cells,
    check_no_formula_errors,
    find_columns_by_role,
    get_column_role,
    normalize_cells,
    require_column,
)

_TRUE_VALUES = ["1", "true", "x", "yes"]
_FALSE_VALUES = ["0", "false", "no", ""]
_LABEL_STUDIO_COLUMN = "choice"
_LABEL_COLUMN_OPTION = "label_column (--label-column on the command line)"


def read_labels(
    table_path: Path, table: pd.DataFrame, columns: Sequence[str], *, allow_missing: bool
) -> pd.Series:
    """Return the labels in `columns`, or else in the standard columns; "" for a missing label."""
    label_columns = [require_column(table_path, table.columns, name) for name in columns]
    if not label_columns:
        label_columns = _find_label_columns(table_path, table)
    if len(label_columns) > 1:
        cells = decode_one_hot(table_path, table, label_columns)
        labels = cells
    else:
        cells = table[label_columns[0]]
        check_no_formula_errors(table_path, cells)
        labels = canonicalize_labels(table_path, cells, compute_keys(cells))
    has_label = labels != ""
    if not (allow_missing and has_label.any()):
        expected = (
            "a label, unless drop_unlabelled=True (--drop-unlabelled on the command line); rename "
            "it if it is a class"
        )
        check_cells(table_path, cells, has_label, expected)
    report_missing_markers(table_path, cells, labels)
    return labels


def find_one_hot_columns(table: pd.DataFrame) -> list[str]:
    """List the columns without a role whose values are mostly boolean, such as 0 and 1."""
    return [
        column
        for column in table
        if not get_column_role(column) and _is_mostly_boolean(table[column])
    ]


def decode_one_hot(
    table_path: Path, table: pd.DataFrame, class_columns: list[str], default_label: str = ""
) -> pd.Series:
    """Return the name of the column that is true in each row, or `default_label` if none is."""
    normalized_table = table[class_columns].apply(normalize_cells)
    for column in class_columns:
        is_valid = normalized_table[column].isin(_TRUE_VALUES + _FALSE_VALUES)
        if default_label:  # a missing value must not be read as the default class
            is_valid &= normalized_table[column] != ""
        check_cells(table_path, table[column], is_valid, "0 or 1")
    is_true = normalized_table.isin(_TRUE_VALUES)
    true_counts = is_true.sum(axis=1).rename(f"the number of true values in {class_columns}")
    expected = f"1; or list the classes in {_LABEL_COLUMN_OPTION}"
    check_cells(table_path, true_counts.astype(str), true_counts <= 1, expected)
    labels = is_true.idxmax(axis=1).where(true_counts == 1, default_label)
    return labels.rename("the one-hot class")


def _is_mostly_boolean(cells: pd.Series) -> bool:
    normalized_cells = normalize_cells(cells)
    nonempty_cells = normalized_cells[normalized_cells != ""]
    boolean_fraction = nonempty_cells.isin(_TRUE_VALUES + _FALSE_VALUES).mean()
    return bool(boolean_fraction > 0.5)


def _find_label_columns(table_path: Path, table: pd.DataFrame) -> list[str]:
    label_columns = find_columns_by_role(table.columns, "label")
    if len(label_columns) > 1:
        descriptions = [
            f"{column} ({', '.join(table[column].unique()[:3])})" for column in label_columns
        ]
        raise ValueError(
            f"'{table_path}' has several label columns or diagnosis levels: "
            f"{'; '.join(descriptions)}. Select one with {_LABEL_COLUMN_OPTION}."
        )
    if label_columns:
        return label_columns
    if _LABEL_STUDIO_COLUMN in table:
        return [_LABEL_STUDIO_COLUMN]
    one_hot_columns = find_one_hot_columns(table)
    if len(one_hot_columns) < 2:
        raise ValueError(
            f"'{table_path}' has no label column (label, class, target, dx or diagnosis) and no "
            f"one-hot columns. Select one of {list(table.columns)} with {_LABEL_COLUMN_OPTION}."
        )
    return one_hot_columns
