"""The `plot_*` methods of results: the report's plots, on the caller's axes or pyplot's."""

from itertools import cycle, product

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..._labels.key_class import ClassSelection, KeyClass, make_key_class
from ..._labels.mapping import LabelMapping
from .._result.evaluation import Evaluation
from .._result.formatting import capitalize_first, format_metric
from .._result.suppression import suppress_evaluation
from .._statistics.disclosure import MIN_LESIONS
from .._statistics.predictions import OneVsRestPredictions, Predictions
from .confusion import compute_figure_size, draw_confusion_matrix
from .curves import (
    TOP_LABEL_TITLE,
    can_disclose_curves,
    draw_calibration_curve,
    draw_roc_axes,
    draw_roc_curve,
    draw_roc_line,
    to_top_label,
)
from .style import BASELINE_STYLE, CURVE_COLOR, PLAIN_TEXT_PARAMS, wrap_class_name, wrap_label

_PANEL_SIZE = (4.2, 4.0)  # inches
_TITLE_WIDTH = 40  # characters
_LEGEND_WIDTH = 46
_LINE_STYLES = ("-", "--", ":")


@matplotlib.rc_context(PLAIN_TEXT_PARAMS)
def plot_roc(evaluation: Evaluation, positive_class: ClassSelection, ax: Axes | None) -> Axes:
    """Implement `Evaluation.plot_roc`."""
    predictions = _get_class_predictions(evaluation, "plot_roc")
    key_class = _select_key_class(evaluation, predictions, positive_class)
    if key_class is None:
        return _plot_class_rocs(evaluation, predictions, ax)
    binary_predictions = predictions.to_one_vs_rest(key_class.members)
    _check_can_disclose(binary_predictions, key_class.display_name)
    ax = get_axes(ax, _PANEL_SIZE)
    draw_roc_curve(binary_predictions, ax)
    ax.set_title(_format_title(key_class))
    return ax


@matplotlib.rc_context(PLAIN_TEXT_PARAMS)
def plot_calibration(
    evaluation: Evaluation, positive_class: ClassSelection, ax: Axes | None
) -> Axes:
    """Implement `Evaluation.plot_calibration`."""
    predictions = _get_class_predictions(evaluation, "plot_calibration")
    key_class = _select_key_class(evaluation, predictions, positive_class)
    if key_class is None:
        binary_predictions = to_top_label(predictions)
    else:
        binary_predictions = predictions.to_one_vs_rest(key_class.members)
        _check_can_disclose(binary_predictions, key_class.display_name)
    ax = get_axes(ax, _PANEL_SIZE)
    draw_calibration_curve(binary_predictions, ax)
    ax.set_title(TOP_LABEL_TITLE if key_class is None else _format_title(key_class))
    return ax


@matplotlib.rc_context(PLAIN_TEXT_PARAMS)
def plot_confusion_matrix(evaluation: Evaluation, ax: Axes | None) -> Axes:
    """Implement `Evaluation.plot_confusion_matrix`."""
    _get_class_predictions(evaluation, "plot_confusion_matrix")
    confusion = suppress_evaluation(evaluation).confusion
    width_inches, height_inches = compute_figure_size(confusion)
    font_scale = matplotlib.rcParams["font.size"] / 8
    ax = get_axes(ax, (font_scale * width_inches, font_scale * height_inches))
    draw_confusion_matrix(confusion, ax)
    return ax


@matplotlib.rc_context(PLAIN_TEXT_PARAMS)
def plot_differences(comparison: pd.DataFrame, ax: Axes | None) -> Axes:
    """Implement `ComparisonTable.plot_differences`."""
    row_positions = np.arange(len(comparison))
    ax = get_axes(ax, (7, 1 + 0.5 * len(comparison)))
    ax.axvline(0, **BASELINE_STYLE)
    ax.hlines(row_positions, comparison["low"], comparison["high"], color=CURVE_COLOR)
    ax.plot(comparison["difference"], row_positions, "o", color=CURVE_COLOR)
    ax.set_yticks(row_positions, [wrap_label(str(name), 32) for name in comparison.index])
    score_name = format_metric(str(comparison.columns[0]))
    ax.set(xlabel=f"Difference in {score_name}", ylim=(len(comparison) - 0.5, -0.5))
    return ax


def _plot_class_rocs(evaluation: Evaluation, predictions: Predictions, ax: Axes | None) -> Axes:
    """Plot the one-vs-rest curve of each class, with a legend beside the axes."""
    class_predictions = {name: predictions.to_one_vs_rest([name]) for name in predictions.classes}
    class_names = [
        name for name in class_predictions if can_disclose_curves(class_predictions[name])
    ]
    if not class_names:
        raise ValueError(
            f"A curve needs {MIN_LESIONS} lesions in its class and {MIN_LESIONS} outside it, which "
            f"none of the classes {predictions.classes} has."
        )
    labels = []
    for class_name in class_names:
        auc = evaluation.scores["estimate"]["auc", class_name]
        labels.append(f"{wrap_class_name(class_name, _LEGEND_WIDTH)} ({auc:.3f})")
    label_lines = [line for label in labels for line in label.splitlines()]
    width_inches = _PANEL_SIZE[0] + 0.7 + 0.065 * max(map(len, label_lines))
    height_inches = max(_PANEL_SIZE[1], 1 + 0.2 * len(label_lines))
    ax = get_axes(ax, (width_inches, height_inches))

    draw_roc_axes(ax)
    styles = cycle(product(_LINE_STYLES, matplotlib.color_sequences["tab10"]))
    lines = [
        draw_roc_line(class_predictions[class_name], ax, color=color, linestyle=line_style)
        for class_name, (line_style, color) in zip(class_names, styles, strict=False)
    ]
    ax.legend(
        lines,
        labels,
        title="Class (AUC)",
        alignment="left",
        loc="upper left",
        bbox_to_anchor=(1.02, 1),
        borderaxespad=0,
        fontsize="small",
        frameon=False,
    )
    return ax


def get_axes(ax: Axes | None, figure_size: tuple[float, float]) -> Axes:
    """Return `ax`, or the axes of a new pyplot figure with `figure_size` in inches."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    _, new_axes = plt.subplots(figsize=figure_size, layout="constrained")
    return new_axes


def _get_class_predictions(evaluation: Evaluation, method_name: str) -> Predictions:
    if evaluation._class_predictions is None:
        raise TypeError(f"{method_name} needs a classifier's evaluation; got a segmenter's.")
    return evaluation._class_predictions


def _select_key_class(
    evaluation: Evaluation, predictions: Predictions, positive_class: ClassSelection
) -> KeyClass | None:
    """Return the class to plot, or None to plot all of more than two classes."""
    if positive_class is None:
        return evaluation.key_class if len(predictions.classes) == 2 else None
    identity_mapping = LabelMapping(
        data={name: name for name in evaluation.confusion.index.tolist()},
        model={name: name for name in predictions.classes},
    )
    return make_key_class("positive_class", positive_class, identity_mapping)


def _check_can_disclose(predictions: OneVsRestPredictions, class_name: str) -> None:
    if not can_disclose_curves(predictions):
        raise ValueError(
            f"A curve needs {MIN_LESIONS} lesions in its class and {MIN_LESIONS} outside it; "
            f"{class_name!r} has fewer. Choose another positive_class."
        )


def _format_title(key_class: KeyClass) -> str:
    return wrap_label(capitalize_first(key_class.display_name), _TITLE_WIDTH)
