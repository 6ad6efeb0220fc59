"""The table that model comparisons return, with its notebook representation and its plot."""

from typing import TYPE_CHECKING

import pandas as pd

from ..._utils.lazy import LazyModule
from .cells import Cell, Score, Table
from .notebook import render_notebook_html
from .tables import COMPARISON_NOTE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from . import interactive
else:
    interactive = LazyModule(".interactive", __package__)  # deferred: it imports matplotlib

_DIFFERENCE_COLUMNS = ["difference", "low", "high"]


class ComparisonTable(pd.DataFrame):
    """The DataFrame that `compare`, `compare_sources` and `fusion_verdict` return.

    A notebook shows each difference with its confidence interval. Indexing, and every other
    pandas operation, returns a plain DataFrame.
    """

    def plot_differences(self, *, ax: Axes | None = None) -> Axes:
        """Plot each row's difference from the reference, with its 95% confidence interval.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib Axes
            The axes.
        """
        return interactive.plot_differences(self, ax)

    def _repr_html_(self) -> str | None:
        if not set(_DIFFERENCE_COLUMNS) <= set(self.columns):  # after a change in place
            return super()._repr_html_()
        column_names = self.columns.drop(["low", "high"])
        rows: list[list[Cell]] = []
        for row_name, row in self.iterrows():
            rows.append([str(row_name), *(_make_cell(row, name) for name in column_names)])
        table = Table("Paired comparison", ["", *map(str, column_names)], rows, COMPARISON_NOTE)
        return render_notebook_html([], [table])


def _make_cell(row: pd.Series, column_name: str) -> Cell:
    value = row[column_name]
    if column_name != "difference":
        return Score(value) if isinstance(value, float) else str(value)
    if row.get("verdict") == "reference":
        return ""
    return Score(value, row["low"], row["high"], "+.3f")
