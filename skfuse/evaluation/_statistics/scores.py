"""Score tables: classification and segmentation metrics with bootstrap confidence intervals."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length

from ..._labels.key_class import KeyClass
from ..._utils.groups import encode_groups, factorize_ids
from ..._utils.typing import Groups, RandomStateLike
from ..._utils.validation import as_column, check_int, check_labels, draw_seed
from .bootstrap import (
    PRIOR_VARIANCE_RATIOS,
    compute_calibration_interval,
    compute_wilson_interval,
    estimate_macro_variance,
    estimate_variance,
    run_bootstrap,
    shrink_variance,
)
from .predictions import Predictions
from .weighted_metrics import (
    CALIBRATION_BIN_COUNT,
    MACRO_AVERAGES,
    MIN_SENSITIVITY,
    OVERALL_METRICS,
    ScoreKey,
    WeightedMetrics,
)

SCORE_COLUMNS = ["estimate", "low", "high"]

type Interval = tuple[float, float, float]  # in the order of SCORE_COLUMNS


def score_predictions(
    y_true: ArrayLike,
    probabilities: ArrayLike,
    classes: ArrayLike,
    *,
    groups: Groups,
    y_pred: ArrayLike | None = None,
    n_resamples: int = 1000,
    random_state: RandomStateLike = 0,
) -> pd.DataFrame:
    """Score held-out predictions, with 95% confidence intervals from a bootstrap over lesions.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    probabilities : array-like of shape (n_samples, n_classes)
        The output of `predict_proba`.
    classes : array-like of shape (n_classes,)
        The label of each column of `probabilities`.
    groups : array-like of shape (n_samples,) or "independent"
        Lesion or patient ids.
    y_pred : array-like of shape (n_samples,), optional
        The predicted labels. The default is the most probable class.
    n_resamples : int, default=1000
        The number of bootstrap resamples.
    random_state : int, RandomState or None, default=0
        The seed of the bootstrap.

    Returns
    -------
    DataFrame
        The columns "estimate", "low" and "high", indexed by metric and class. The class is "" for
        balanced_accuracy, accuracy, calibration_error and the macro-averaged auc and f1; averages
        skip absent classes. Each class has the one-vs-rest metrics sensitivity, specificity, ppv,
        npv, f1, auc, partial_auc (above 80% sensitivity, so at most 0.2), average_precision and
        calibration_error.

    Examples
    --------
    >>> scores = score_predictions([0, 0, 1, 1], np.eye(2)[[0, 1, 1, 1]], [0, 1], groups=range(4))
    >>> float(scores.loc[("balanced_accuracy", ""), "estimate"])
    0.75
    """
    check_consistent_length(y_true, probabilities, y_pred)
    class_index = pd.Index(as_column(classes, "classes"))
    probabilities = np.asarray(probabilities, dtype=float)
    is_in_range = ((probabilities >= 0) & (probabilities <= 1 + 1e-6)).all()
    if probabilities.shape[1:] != (len(class_index),) or not is_in_range:
        raise ValueError(
            f"probabilities must have {len(class_index)} columns of numbers in [0, 1]; got shape "
            f"{probabilities.shape}{'' if is_in_range else ' and values outside that range'}."
        )
    true_indices = class_index.get_indexer(check_labels(y_true, "y_true"))
    if y_pred is None:
        predicted_indices = probabilities.argmax(axis=1)
    else:
        predicted_indices = class_index.get_indexer(check_labels(y_pred, "y_pred"))
    if min(true_indices.min(), predicted_indices.min()) < 0:
        raise ValueError(
            f"Some labels in y_true or y_pred are not among the classes {list(class_index)}."
        )
    class_labels = class_index.to_numpy()
    predictions = Predictions(
        true=class_labels[true_indices],
        predicted=class_labels[predicted_indices],
        probabilities=pd.DataFrame(probabilities, columns=class_index),
        groups=encode_groups(groups, len(true_indices)),
    )
    n_resamples = check_int("n_resamples", n_resamples)
    return compute_class_scores(predictions, None, n_resamples, random_state)


def compute_class_scores(
    predictions: Predictions,
    key_class: KeyClass | None,
    n_resamples: int,
    random_state: RandomStateLike,
) -> pd.DataFrame:
    """Return `score_predictions`' table, with extra rows for a `key_class` of several members."""
    metrics = WeightedMetrics(predictions, key_class)
    statistic = partial(_compute_scores_and_gaps, metrics)
    estimates, bootstrap_samples = run_bootstrap(
        statistic, metrics.group_count, n_resamples, draw_seed(random_state)
    )
    score_count = len(metrics.score_keys)
    intervals = _compute_intervals(
        metrics, estimates[:score_count], bootstrap_samples[:, :score_count]
    )
    for key_index, score_key in enumerate(metrics.calibration_keys):
        first_column = score_count + key_index * CALIBRATION_BIN_COUNT
        gap_columns = slice(first_column, first_column + CALIBRATION_BIN_COUNT)
        calibration_gaps = estimates[gap_columns]
        low, high = compute_calibration_interval(
            calibration_gaps, bootstrap_samples[:, gap_columns], metrics.group_count
        )
        intervals[score_key] = (np.abs(calibration_gaps).sum(), low, high)
    return make_score_table(intervals)


def compute_mean_scores(
    image_scores: pd.DataFrame, groups: np.ndarray, n_resamples: int, random_state: RandomStateLike
) -> pd.DataFrame:
    """Return the score table of the mean of each column, which is a per-image mask metric."""
    groups = factorize_ids(groups)
    group_count = groups.max() + 1
    # Wilson's interval needs values in [0, 1], and the Matthews coefficient is in [-1, 1].
    minimums = np.where(image_scores.columns == "matthews", -1, 0)
    scaled_scores = (image_scores.to_numpy() - minimums) / (1 - minimums)
    estimates, bootstrap_samples = resample_means(scaled_scores, groups, n_resamples, random_state)
    intervals: dict[ScoreKey, Interval] = {}
    for score_index, metric in enumerate(image_scores):
        variance = estimate_variance(bootstrap_samples[:, score_index], group_count)
        confidence_bounds = compute_wilson_interval(estimates[score_index], variance, group_count)
        scaled_interval = np.array([estimates[score_index], *confidence_bounds])
        estimate, low, high = scaled_interval * (1 - minimums[score_index]) + minimums[score_index]
        intervals[metric, ""] = (estimate, low, high)
    return _to_frame(intervals)


def resample_means(
    values: np.ndarray, groups: np.ndarray, n_resamples: int, random_state: RandomStateLike
) -> tuple[np.ndarray, np.ndarray]:
    """Return the column means of `values` (n_samples, n_columns), and their bootstrap samples."""
    group_sums = pd.DataFrame(values).groupby(groups).sum().to_numpy()
    group_sizes = np.bincount(groups)
    statistic = partial(_compute_weighted_means, group_sums, group_sizes)
    return run_bootstrap(statistic, len(group_sizes), n_resamples, draw_seed(random_state))


def make_score_table(intervals: Mapping[ScoreKey, Interval]) -> pd.DataFrame:
    """Return `intervals` as a table, with any `OVERALL_METRICS` first and in that order."""
    overall_keys: list[ScoreKey] = [(metric, "") for metric in OVERALL_METRICS]
    ordered_keys = [
        score_key for score_key in (*overall_keys, *intervals) if score_key in intervals
    ]
    return _to_frame({score_key: intervals[score_key] for score_key in ordered_keys})


def _to_frame(intervals: Mapping[ScoreKey, Interval]) -> pd.DataFrame:
    index = pd.MultiIndex.from_tuples(list(intervals), names=["metric", "class"])
    return pd.DataFrame(list(intervals.values()), index, SCORE_COLUMNS)


def _compute_weighted_means(
    group_sums: np.ndarray, group_sizes: np.ndarray, group_weights: np.ndarray
) -> np.ndarray:
    return group_weights @ group_sums / (group_weights @ group_sizes)[:, None]


def _compute_scores_and_gaps(metrics: WeightedMetrics, group_weights: np.ndarray) -> np.ndarray:
    """Concatenate the scores and the calibration gaps, so that they share the resamples."""
    calibration_gaps = metrics.compute_calibration_gaps(group_weights).reshape(
        len(group_weights), -1
    )
    return np.hstack([metrics.compute_scores(group_weights), calibration_gaps])


def _compute_intervals(
    metrics: WeightedMetrics, estimates: np.ndarray, bootstrap_samples: np.ndarray
) -> dict[ScoreKey, Interval]:
    """Return a Wilson interval for each of `metrics.score_keys`."""
    metric_names = [metric for metric, _ in metrics.score_keys]
    maximums = np.where(np.equal(metric_names, "partial_auc"), 1 - MIN_SENSITIVITY, 1)
    proportions = np.clip(estimates / maximums, 0, 1)
    variances, supports = _estimate_variances(metrics, proportions, bootstrap_samples / maximums)

    intervals: dict[ScoreKey, Interval] = {}
    for score_index, (metric, class_name) in enumerate(metrics.score_keys):
        confidence_bounds = compute_wilson_interval(
            proportions[score_index],
            variances[score_index],
            supports[score_index],
            PRIOR_VARIANCE_RATIOS.get(metric, 1),
        )
        estimate, low, high = maximums[score_index] * np.array(
            [proportions[score_index], *confidence_bounds]
        )
        if metric == "partial_auc":
            # A small sample may lack hard positives, so the lower margin is at least the AUC's,
            # times the fraction of the area above the ROC curve that is in the partial range.
            auc, auc_low, _ = intervals["auc", class_name]
            partial_fraction = (
                (maximums[score_index] - estimate) / (1 - auc) if auc < 1 - 1e-9 else 1
            )
            low = np.clip(estimate - partial_fraction * (auc - auc_low), 0, low)
        intervals[metric, class_name] = (estimate, low, high)
    return intervals


def _estimate_variances(
    metrics: WeightedMetrics, proportions: np.ndarray, bootstrap_samples: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the variance and the effective group count of each of `metrics.score_keys`."""
    supports = metrics.supports.astype(float)
    variances = np.zeros(len(supports))
    for score_index, (metric, _) in enumerate(metrics.score_keys):
        variance = estimate_variance(bootstrap_samples[:, score_index], supports[score_index])
        if metric not in ("partial_auc", "f1"):
            prior_ratio = PRIOR_VARIANCE_RATIOS.get(metric, 1)
            variance = shrink_variance(
                proportions[score_index], variance, supports[score_index], prior_ratio
            )
        variances[score_index] = variance

    index_by_key = {
        score_key: score_index for score_index, score_key in enumerate(metrics.score_keys)
    }
    for macro_metric, class_metric in MACRO_AVERAGES.items():
        term_indices = [
            index_by_key[class_metric, class_name] for class_name in metrics.averaged_classes
        ]
        term_supports = supports[term_indices]
        if not term_indices or not term_supports.all():
            continue
        macro_index = index_by_key[macro_metric, ""]
        variances[macro_index] = estimate_macro_variance(
            proportions[term_indices],
            bootstrap_samples[:, term_indices],
            variances[term_indices],
            term_supports,
            PRIOR_VARIANCE_RATIOS.get(macro_metric, 1),
        )
        # The number of classes times the harmonic mean of their supports
        supports[macro_index] = len(term_indices) ** 2 / (1 / term_supports).sum()
    return variances, supports
