"""The report's figures, drawn without pyplot's global state."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..._labels.key_class import KeyClass
from .._result.evaluation import Evaluation
from .._result.formatting import capitalize_first, format_class_name
from .._result.suppression import suppress_evaluation
from .._statistics.disclosure import MIN_LESIONS, has_enough_lesions
from .._statistics.predictions import OneVsRestPredictions, Predictions
from .confusion import compute_figure_size, draw_confusion_matrix
from .curves import (
    TOP_LABEL_TITLE,
    can_disclose_curves,
    draw_calibration_curve,
    draw_decision_curve,
    draw_precision_recall_curve,
    draw_roc_curve,
    to_top_label,
)
from .style import BASELINE_STYLE, PLAIN_TEXT_PARAMS, wrap_label

_RC_PARAMS: Any = PLAIN_TEXT_PARAMS | {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "pdf.fonttype": 42,  # Journals reject the default, Type 3.
}
_MAX_COLUMN_COUNT = 4
_PANEL_INCHES = 2.4
_JACCARD_BIN_COUNT = 20
_ISIC_JACCARD_THRESHOLD = 0.65


class RenderedFigure(NamedTuple):
    """An encoded figure and its caption."""

    caption: str
    content: bytes
    width_inches: float


class _NamedFigure(NamedTuple):
    name: str  # the stem of its exported file
    caption: str
    figure: Figure


class _CurveType(NamedTuple):
    draw: Callable[[OneVsRestPredictions, Axes], None]
    title: str
    caption_detail: str


class _Panel(NamedTuple):
    title: str
    curve_type: _CurveType
    predictions: OneVsRestPredictions


_CURVE_TYPES = {
    "roc": _CurveType(
        draw_roc_curve,
        "ROC curve",
        "with a pointwise 95% confidence band; the dot marks the operating point",
    ),
    "precision_recall": _CurveType(
        draw_precision_recall_curve, "Precision-recall curve", "with the prevalence as baseline"
    ),
    "calibration": _CurveType(
        draw_calibration_curve, "Calibration curve", "in bins of at least five lesions"
    ),
    "decision": _CurveType(draw_decision_curve, "Decision curve", "at the prevalence of this data"),
}


def render_figures(evaluation: Evaluation, file_format: str) -> dict[str, RenderedFigure]:
    """Render the figures in `file_format`, "png" or "pdf". The keys are their file stems."""
    metadata = {"CreationDate": None} if file_format == "pdf" else None  # for reproducible files
    rendered_figures = {}
    with matplotlib.rc_context(_RC_PARAMS):
        for name, caption, figure in _iter_figures(evaluation):
            buffer = io.BytesIO()
            figure.savefig(buffer, format=file_format, dpi=150, metadata=metadata)
            width_inches = figure.get_figwidth()
            rendered_figures[name] = RenderedFigure(caption, buffer.getvalue(), width_inches)
    return rendered_figures


def _iter_figures(evaluation: Evaluation) -> Iterator[_NamedFigure]:
    predictions = evaluation._class_predictions
    if predictions is None:
        if has_enough_lesions(evaluation.lesions):
            caption = (
                "Histogram of the per-image Jaccard index. ISIC 2018 counts values under "
                f"{_ISIC_JACCARD_THRESHOLD} as 0. Adjacent bins are merged until each has "
                f"{MIN_LESIONS} {evaluation.unit}s."
            )
            yield _NamedFigure("jaccard", caption, _plot_jaccard_histogram(evaluation))
        return

    yield from _iter_curve_figures(predictions, evaluation.key_class)
    confusion = suppress_evaluation(evaluation).confusion.dropna()
    caption = "Confusion matrix: image counts, shaded by their fraction of the row."
    if len(confusion) < len(evaluation.confusion):
        caption += " Classes whose counts are suppressed have no row."
    if len(confusion):
        figure = Figure(compute_figure_size(confusion), layout="constrained")
        draw_confusion_matrix(confusion, figure.subplots())
        yield _NamedFigure("confusion", caption, figure)


def _iter_curve_figures(
    predictions: Predictions, key_class: KeyClass | None
) -> Iterator[_NamedFigure]:
    """Yield all curves of `key_class` as one figure, and then a figure for each curve type."""
    curve_names = list(_CURVE_TYPES)
    if key_class:
        key_predictions = predictions.to_one_vs_rest(key_class.members)
        if can_disclose_curves(key_predictions):
            yield _plot_key_class_curves(key_class, key_predictions)
            # With two classes, the other figures would repeat this one.
            if len(predictions.classes) == 2:
                return
            curve_names.remove("decision")

    class_predictions = {name: predictions.to_one_vs_rest([name]) for name in predictions.classes}
    for curve_name in curve_names:
        curve_type = _CURVE_TYPES[curve_name]
        panels = [
            _Panel(format_class_name(class_name), curve_type, binary_predictions)
            for class_name, binary_predictions in class_predictions.items()
            if can_disclose_curves(binary_predictions)
        ]
        if curve_name == "calibration":
            panels.append(_Panel(TOP_LABEL_TITLE, curve_type, to_top_label(predictions)))
        if panels:
            caption = (
                f"{curve_type.title} of each class (one-vs-rest), {curve_type.caption_detail}."
            )
            yield _NamedFigure(curve_name, caption, _plot_panels(panels))


def _plot_key_class_curves(key_class: KeyClass, predictions: OneVsRestPredictions) -> _NamedFigure:
    sentences = [f"{capitalize_first(key_class.display_name)} against all other classes."]
    panels = []
    for curve_type in _CURVE_TYPES.values():
        sentences.append(f"{curve_type.title} {curve_type.caption_detail}.")
        panels.append(_Panel(curve_type.title, curve_type, predictions))
    return _NamedFigure("key_class", " ".join(sentences), _plot_panels(panels))


def _plot_panels(panels: Sequence[_Panel]) -> Figure:
    column_count = min(len(panels), _MAX_COLUMN_COUNT)
    row_count = math.ceil(len(panels) / column_count)
    figure = Figure((column_count * _PANEL_INCHES, row_count * _PANEL_INCHES), layout="constrained")
    for position, panel in enumerate(panels, start=1):
        title = wrap_label(panel.title, 30)
        ax = figure.add_subplot(row_count, column_count, position, title=title)
        panel.curve_type.draw(panel.predictions, ax)
    return figure


def _plot_jaccard_histogram(evaluation: Evaluation) -> Figure:
    jaccard_scores = evaluation.predictions["jaccard"].to_numpy()
    bin_edges = _merge_small_bins(jaccard_scores, evaluation.lesions)
    image_counts, _ = np.histogram(jaccard_scores, bin_edges)
    figure = Figure((4.2, 2.6), layout="constrained")
    ax = figure.subplots()
    ax.stairs(image_counts / np.diff(bin_edges) / _JACCARD_BIN_COUNT, bin_edges, fill=True)
    ax.axvline(_ISIC_JACCARD_THRESHOLD, **BASELINE_STYLE)
    ax.set(xlabel="Jaccard index", ylabel=f"Images per {1 / _JACCARD_BIN_COUNT:g}")
    return figure


def _merge_small_bins(values: np.ndarray, groups: np.ndarray) -> list[float]:
    """Return the edges of bins over [0, 1], each of which has enough groups."""
    bin_edges = [0.0]
    for edge in np.linspace(0, 1, _JACCARD_BIN_COUNT + 1)[1:-1]:
        is_in_bin = (values >= bin_edges[-1]) & (values < edge)
        if has_enough_lesions(groups[is_in_bin]) and has_enough_lesions(groups[values >= edge]):
            bin_edges.append(float(edge))
    return [*bin_edges, 1.0]
