"""Draw one-vs-rest ROC, precision-recall, calibration and decision curves on matplotlib axes."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType
from sklearn.metrics import precision_recall_curve, roc_curve

from .._statistics.bootstrap import compute_wilson_interval, estimate_variance, run_bootstrap
from .._statistics.disclosure import count_groups, has_enough_lesions
from .._statistics.predictions import OneVsRestPredictions, Predictions
from .._statistics.weighted_metrics import WeightedRoc, bin_probabilities
from .style import BASELINE_STYLE, CURVE_COLOR

TOP_LABEL_TITLE = "Most probable class"

_BAND_RESAMPLE_COUNT = 400
_CURVE_STYLE: dict[str, Any] = {"color": CURVE_COLOR, "linewidth": 1.4}
_POINT_STYLE: dict[str, Any] = {
    "color": "#d9730d",
    "marker": "o",
    "linestyle": "",
    "clip_on": False,
}
_UNIT_LIMITS = {"xlim": (0, 1), "ylim": (0, 1.01)}


def can_disclose_curves(predictions: OneVsRestPredictions) -> bool:
    """Return whether both the positive and the negative class have enough groups."""
    positive_groups = predictions.groups[predictions.is_positive]
    negative_groups = predictions.groups[~predictions.is_positive]
    return has_enough_lesions(positive_groups) and has_enough_lesions(negative_groups)


def to_top_label(predictions: Predictions) -> OneVsRestPredictions:
    """Return binary predictions of whether the most probable class is correct, where known."""
    predictions = predictions.select_exact_labels()
    is_correct = predictions.most_probable == predictions.true
    top_probabilities = predictions.probabilities.to_numpy().max(axis=1)
    return OneVsRestPredictions(is_correct, is_correct, top_probabilities, predictions.groups)


def compute_roc_band(
    predictions: OneVsRestPredictions, false_positive_rates: np.ndarray
) -> np.ndarray:
    """Return the pointwise 95% bounds of the sensitivity, with shape (2, n_rates)."""
    is_positive, _, probabilities, groups = predictions
    roc = WeightedRoc(is_positive, probabilities, groups)
    statistic = partial(_interpolate_sensitivities, roc, false_positive_rates)
    estimates, bootstrap_samples = run_bootstrap(
        statistic, groups.max() + 1, _BAND_RESAMPLE_COUNT, seed=0
    )
    positive_count = count_groups(groups[is_positive])
    confidence_bounds = []
    for estimate, rate_samples in zip(estimates.clip(0, 1), bootstrap_samples.T, strict=True):
        variance = estimate_variance(rate_samples, positive_count)
        confidence_bounds.append(compute_wilson_interval(estimate, variance, positive_count))
    return np.transpose(confidence_bounds)


def _interpolate_sensitivities(
    roc: WeightedRoc, false_positive_rates: np.ndarray, group_weights: np.ndarray
) -> np.ndarray:
    """Return the sensitivity at each rate, with shape (n_resamples, n_rates)."""
    roc_counts = roc.count_outcomes(group_weights)
    # Each threshold has two points of the curve: without the tied samples, and with them.
    x_counts = [roc_counts.false_positives - roc_counts.tied_negatives, roc_counts.false_positives]
    y_counts = [roc_counts.true_positives - roc_counts.tied_positives, roc_counts.true_positives]
    x_values = np.stack(x_counts, axis=2) / roc_counts.false_positives[:, -1, None, None]
    y_values = np.stack(y_counts, axis=2) / roc_counts.true_positives[:, -1, None, None]
    sensitivities = [
        np.interp(false_positive_rates, x.ravel(), y.ravel(), left=0)
        for x, y in zip(x_values, y_values, strict=True)
    ]
    return np.array(sensitivities)


def compute_net_benefit(
    is_positive: np.ndarray, probabilities: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    """Return the net benefit per sample at each threshold (Vickers and Elkin, 2006)."""
    true_positives = _count_at_least(probabilities[is_positive], thresholds)
    false_positives = _count_at_least(probabilities[~is_positive], thresholds)
    return (true_positives - false_positives * thresholds / (1 - thresholds)) / len(probabilities)


def _count_at_least(values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return len(values) - np.sort(values).searchsorted(thresholds)


def draw_roc_curve(predictions: OneVsRestPredictions, ax: Axes) -> None:
    """Draw the ROC curve with its confidence band and the model's operating point."""
    is_positive, is_predicted_positive, _, _ = predictions
    band_rates = np.linspace(0, 1, 101) ** 2  # denser where the curve is steep
    low, high = compute_roc_band(predictions, band_rates)
    ax.fill_between(band_rates, low, high, color=CURVE_COLOR, alpha=0.2, linewidth=0)
    draw_roc_axes(ax)
    draw_roc_line(predictions, ax)
    false_positive_rate = is_predicted_positive[~is_positive].mean()
    sensitivity = is_predicted_positive[is_positive].mean()
    ax.plot(false_positive_rate, sensitivity, **_POINT_STYLE)


def draw_roc_axes(ax: Axes) -> None:
    """Draw the diagonal of a random classifier, and set the axis labels and limits."""
    ax.plot([0, 1], [0, 1], **BASELINE_STYLE)
    ax.set(xlabel="1 - specificity", ylabel="Sensitivity", **_UNIT_LIMITS)


def draw_roc_line(
    predictions: OneVsRestPredictions,
    ax: Axes,
    color: ColorType = CURVE_COLOR,
    linestyle: str = "-",
) -> Line2D:
    """Draw only the ROC curve, and return its line."""
    false_positive_rates, sensitivities, _ = roc_curve(
        predictions.is_positive, predictions.probabilities
    )
    line_style: dict[str, Any] = _CURVE_STYLE | {"color": color, "linestyle": linestyle}
    [line] = ax.plot(false_positive_rates, sensitivities, **line_style)
    return line


def draw_precision_recall_curve(predictions: OneVsRestPredictions, ax: Axes) -> None:
    """Draw the precision-recall curve with the prevalence and the model's operating point."""
    is_positive, is_predicted_positive, probabilities, _ = predictions
    precisions, recalls, _ = precision_recall_curve(
        is_positive, probabilities, drop_intermediate=True
    )
    ax.axhline(is_positive.mean(), **BASELINE_STYLE)
    ax.step(recalls, precisions, where="post", **_CURVE_STYLE)
    if is_predicted_positive.any():
        recall = is_predicted_positive[is_positive].mean()
        precision = is_positive[is_predicted_positive].mean()
        ax.plot(recall, precision, **_POINT_STYLE)
    ax.set(xlabel="Sensitivity (recall)", ylabel="PPV (precision)", **_UNIT_LIMITS)


def draw_calibration_curve(predictions: OneVsRestPredictions, ax: Axes) -> None:
    """Draw the observed frequency against the mean probability, for bins with enough groups."""
    is_positive, _, probabilities, groups = predictions
    bin_indices = bin_probabilities(probabilities)
    points = []
    for bin_index in np.unique(bin_indices):
        is_in_bin = bin_indices == bin_index
        if has_enough_lesions(groups[is_in_bin]):
            frequency = is_positive[is_in_bin].mean()
            confidence_bounds = compute_wilson_interval(
                frequency, 0, count_groups(groups[is_in_bin])
            )
            points.append((probabilities[is_in_bin].mean(), frequency, *confidence_bounds))
    mean_probabilities, frequencies, low, high = np.reshape(points, (-1, 4)).T
    ax.plot([0, 1], [0, 1], **BASELINE_STYLE)
    ax.errorbar(
        mean_probabilities,
        frequencies,
        [frequencies - low, high - frequencies],
        marker="o",
        markersize=3,
        elinewidth=0.7,
        clip_on=False,
        **_CURVE_STYLE,
    )
    ax.set(xlabel="Predicted probability", ylabel="Observed frequency", **_UNIT_LIMITS)


def draw_decision_curve(predictions: OneVsRestPredictions, ax: Axes) -> None:
    """Draw the net benefit of the model, and of treating all samples or none."""
    is_positive, _, probabilities, _ = predictions
    prevalence = is_positive.mean()
    max_threshold = 0.5 if prevalence < 0.3 else 0.95
    thresholds = np.linspace(0, max_threshold, 101)
    model_benefit = compute_net_benefit(is_positive, probabilities, thresholds)
    treat_all_benefit = compute_net_benefit(is_positive, np.ones(len(probabilities)), thresholds)
    ax.plot(thresholds, model_benefit, label="Model", **_CURVE_STYLE)
    ax.plot(thresholds, treat_all_benefit, "--", label="Treat all", **BASELINE_STYLE)
    ax.axhline(0, label="Treat none", **BASELINE_STYLE)
    # No net benefit exceeds the prevalence, so the legend has a band of its own above that value.
    ax.legend(
        loc="upper right",
        ncols=2,
        frameon=False,
        borderaxespad=0.1,
        columnspacing=0.8,
        handlelength=1.4,
        labelspacing=0.2,
    )
    ax.set(
        xlabel="Threshold probability",
        ylabel="Net benefit",
        xlim=(0, max_threshold),
        ylim=(-0.25 * prevalence, 1.35 * prevalence),
    )
