"""The HTML representation and the plot of a `ShortcutAudit`."""

from typing import TYPE_CHECKING

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ...evaluation._report.cells import Cell, Score, Table
from ...evaluation._report.interactive import get_axes
from ...evaluation._report.notebook import render_notebook_html
from ...evaluation._report.source_tables import build_confounding_tables
from ...evaluation._report.style import BASELINE_STYLE, CURVE_COLOR, PLAIN_TEXT_PARAMS
from ...evaluation._result.formatting import capitalize_first, format_class_name, format_class_title

if TYPE_CHECKING:
    from .audit import ShortcutAudit

_FIGURE_SIZE = (7.5, 4.5)  # inches
_FLAGGED_COLOR = "#d9730d"


def render_html(audit: ShortcutAudit) -> str:
    """Return an HTML fragment with the findings and all tables."""
    tables = [_build_effect_table(audit.effects)]
    if audit.masked_scores is not None and len(audit.masked_scores):
        tables.append(_build_masked_table(audit.masked_scores))
    if audit.confounding is not None:
        tables += build_confounding_tables(audit.confounding).values()
    return render_notebook_html(audit.findings, tables, " ".join(audit._list_notes()))


@matplotlib.rc_context(PLAIN_TEXT_PARAMS)
def plot_effects(effects: pd.DataFrame, ax: Axes | None) -> Axes:
    """Implement `ShortcutAudit.plot_effects`."""
    ax = get_axes(ax, _FIGURE_SIZE)
    positions = np.arange(len(effects))
    colors = np.where(effects["flagged"], _FLAGGED_COLOR, CURVE_COLOR).tolist()
    ax.axvline(0, **BASELINE_STYLE)
    ax.hlines(positions, effects["low"], effects["high"], colors)
    ax.scatter(effects["estimate"], positions, c=colors)
    ax.set_yticks(positions, [_format_probe(*key) for key in effects.index])
    class_labels = [
        format_class_name(label) + (" (shortcut)" if is_flagged else "")
        for label, is_flagged in zip(effects["class"], effects["flagged"], strict=True)
    ]
    class_axis = ax.secondary_yaxis("right")
    class_axis.set_yticks(positions, class_labels)
    ax.set_xlim(max(min(effects["low"].min(), 0), -1) - 0.03, 1.03)
    ax.invert_yaxis()
    ax.set_xlabel("Effect toward the class on the right (95% CI)")
    return ax


def _build_effect_table(effects: pd.DataFrame) -> Table:
    rows: list[list[Cell]] = [
        [
            _format_probe(*key),
            format_class_title(row["class"]),
            Score(row["estimate"], row["low"], row["high"], ".2f"),
            f"{row['original_probability']:.2f} to {row['probed_probability']:.2f}",
            f"{row['changed']:.0%}",
            "yes" if row["flagged"] else "no",
        ]
        for key, row in effects.iterrows()
    ]
    header = [
        "Artifact",
        "Favored class",
        "Effect",
        "Mean probability",
        "Predictions changed",
        "Shortcut",
    ]
    note = (
        "The effect is the gain in the class's mean probability, as a fraction of the largest "
        "possible gain. Ranges are 95% confidence intervals over lesions."
    )
    return Table("Added artifacts", header, rows, note)


def _build_masked_table(masked_scores: pd.DataFrame) -> Table:
    rows: list[list[Cell]] = [
        [
            "Mean" if label == "" else format_class_title(label),
            Score(row["estimate"], row["low"], row["high"]),
            Score(row["unmasked"]),
        ]
        for label, row in masked_scores.iterrows()
    ]
    return Table("The lesion masked out", ["Class", "AUC without the lesion", "AUC with it"], rows)


def _format_probe(artifact: str, style: str) -> str:
    return f"{capitalize_first(artifact)}: {style}"
