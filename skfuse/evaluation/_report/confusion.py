"""Draw a confusion matrix on matplotlib axes."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .._result.suppression import SUPPRESSED
from .style import wrap_class_name

_LABEL_WIDTH = 28  # characters
_HORIZONTAL_LABEL_WIDTH = 12
_MAX_HORIZONTAL_LABEL_COUNT = 3
_CELL_INCHES = 0.46
_WIDE_CELL_INCHES = 0.9  # above a horizontal label
_CHARACTER_INCHES = 0.065
_MAX_FIGURE_INCHES = 24


def compute_figure_size(confusion: pd.DataFrame) -> tuple[float, float]:
    """Return the width and the height in inches at which the cells and labels fit, in 8 points."""
    row_count, column_count = confusion.shape
    cell_inches = _WIDE_CELL_INCHES
    column_label_inches = 0.3
    if column_count > _MAX_HORIZONTAL_LABEL_COUNT:
        cell_inches = _CELL_INCHES
        column_label_inches = _measure_labels(confusion.columns)
    width_inches = 0.6 + _measure_labels(confusion.index) + cell_inches * column_count
    height_inches = 0.4 + column_label_inches + cell_inches * row_count
    return min(width_inches, _MAX_FIGURE_INCHES), min(height_inches, _MAX_FIGURE_INCHES)


def draw_confusion_matrix(confusion: pd.DataFrame, ax: Axes) -> None:
    """Draw image counts, shaded by their fraction of the row. A missing row is a suppressed one."""
    image_counts = confusion.to_numpy(float, na_value=np.nan)
    row_fractions = image_counts / image_counts.sum(axis=1)[:, None]
    row_count, column_count = image_counts.shape
    ax.imshow(row_fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    is_suppressed = np.isnan(image_counts).any(axis=1)
    for row in np.flatnonzero(is_suppressed).tolist():
        ax.text((column_count - 1) / 2, row, SUPPRESSED, ha="center", va="center", color="gray")
    for (row, column), image_count in np.ndenumerate(image_counts):
        if not is_suppressed[row]:
            text_color = "white" if row_fractions[row, column] > 0.55 else "black"
            ax.text(column, row, f"{image_count:,.0f}", ha="center", va="center", color=text_color)

    ax.set_yticks(range(row_count), _wrap_labels(confusion.index, _LABEL_WIDTH))
    if column_count <= _MAX_HORIZONTAL_LABEL_COUNT:
        ax.set_xticks(range(column_count), _wrap_labels(confusion.columns, _HORIZONTAL_LABEL_WIDTH))
    else:
        # At any smaller angle, adjacent labels of several lines would overlap.
        ax.set_xticks(
            range(column_count),
            _wrap_labels(confusion.columns, _LABEL_WIDTH),
            rotation=90,
            multialignment="right",
        )
    ax.set(xlabel="Predicted class", ylabel="True class")


def _wrap_labels(classes: pd.Index, width: int) -> list[str]:
    return [wrap_class_name(class_name, width) for class_name in classes]


def _measure_labels(classes: pd.Index) -> float:
    """Return the approximate length in inches of the longest line of the classes' labels."""
    lines = "\n".join(_wrap_labels(classes, _LABEL_WIDTH)).split("\n")
    return _CHARACTER_INCHES * max(map(len, lines))
