"""The cells and tables of the report, independent of the output format."""

from typing import NamedTuple

import pandas as pd
from pandas.api.typing import NAType

from ..._labels.key_class import KeyClass
from ..._utils.typing import Label
from .._result.formatting import capitalize_first, format_metric
from .._result.suppression import SUPPRESSED, TOO_FEW

MAIN_MASK_METRICS = ("jaccard", "dice", "thresholded_jaccard")
MAIN_OVERALL_METRICS = ("balanced_accuracy", "auc")
MAIN_CLASS_METRICS = ("sensitivity", "specificity", "auc")


class Score(NamedTuple):
    """A cell with an estimate and its confidence bounds, which may be NaN."""

    estimate: float
    low: float = float("nan")
    high: float = float("nan")
    format_spec: str = ".3f"


type Cell = str | int | Score | NAType  # pd.NA is a suppressed count


class Table(NamedTuple):
    """A table of the report. The first cell of each row is the row's title."""

    title: str
    header: list[str]
    rows: list[list[Cell]]
    note: str = ""


def is_suppressed(cell: Cell) -> bool:
    """Return whether `cell`, which must not be a row title, replaces a suppressed value."""
    return cell is pd.NA or (isinstance(cell, str) and cell in (TOO_FEW, SUPPRESSED))


def format_cell(cell: Cell) -> tuple[str, str]:
    """Return the text of `cell`, and that of its confidence interval or ""."""
    if cell is pd.NA:
        return SUPPRESSED, ""
    if isinstance(cell, str):
        return cell, ""
    if not isinstance(cell, Score):
        return f"{cell:,}", ""
    if pd.isna(cell.estimate):
        return "n/a", ""
    estimate_text = format(cell.estimate, cell.format_spec)
    if pd.isna(cell.low):
        return estimate_text, ""
    return estimate_text, f"{cell.low:{cell.format_spec}} to {cell.high:{cell.format_spec}}"


def get_score_cell(scores: pd.DataFrame, metric: str, class_name: Label = "") -> Cell:
    """Return a score, its suppression marker, or "" if `scores` has no such row."""
    row_index = scores.index.get_indexer([(metric, class_name)])[0]
    if row_index < 0:
        return ""
    row = scores.iloc[row_index]
    return row.get("suppression") or Score(row["estimate"], row["low"], row["high"])


def format_overall_metric(metric: str) -> str:
    """Return the header of an overall metric."""
    return capitalize_first(format_metric(metric, is_overall=True))


def get_main_metrics(is_segmentation: bool) -> tuple[str, ...]:
    """Return the overall metrics that a table of subgroups or of sources shows."""
    return MAIN_MASK_METRICS if is_segmentation else MAIN_OVERALL_METRICS


def list_key_class_headers(key_class: KeyClass | None) -> list[str]:
    """List the column headers of `list_key_class_cells`."""
    if key_class is None:
        return []
    key_name = capitalize_first(key_class.display_name)
    return [f"{key_name}: {format_metric(metric)}" for metric in MAIN_CLASS_METRICS]


def list_key_class_cells(scores: pd.DataFrame, key_class: KeyClass | None) -> list[Cell]:
    """List the main scores of `key_class`."""
    if key_class is None:
        return []
    return [get_score_cell(scores, metric, key_class.name) for metric in MAIN_CLASS_METRICS]
