"""Class-level aggregates of out-of-sample predictions, which a calibrated model stores.

Each aggregate is a mean over all images of one or more true classes, and classes with fewer than
five lesions are excluded. Scores are then derived for any subset and merger of the classes.
"""

from collections.abc import Mapping
from typing import TypedDict

import numpy as np
import pandas as pd

from ..._labels.taxonomy import list_ancestors
from ..._utils.typing import Label
from .bootstrap import compute_wilson_interval
from .disclosure import MIN_LESIONS, count_groups
from .scores import Interval, make_score_table
from .weighted_metrics import (
    MACRO_AVERAGES,
    ScoreKey,
    WeightedRoc,
    bin_probabilities,
    compute_rates,
)

# The variance of an AUC is about half that of a proportion over the smaller class (Hanley and
# McNeil, 1982).
_AUC_VARIANCE_RATIO = 0.5


class TargetSummary(TypedDict):
    """Aggregates of the summed probability of a target, which is a set of classes."""

    pair_aucs: list[list[float]]  # each class of the target against each other class
    scores: dict[str, float]  # against all other classes together
    binary_calibration_error: float  # of the more probable of the target and the rest


class PredictionSummary(TypedDict):
    """Aggregates by true class. The entries of a class with too few lesions are zero."""

    image_counts: np.ndarray  # (n_classes,)
    lesion_counts: np.ndarray  # (n_classes,)
    prediction_rates: np.ndarray  # (n_classes, n_classes), the row-normalized confusion matrix
    calibration_error: float
    targets: dict[tuple[int, ...], TargetSummary]  # by class indices


def summarize_predictions(
    true: np.ndarray,
    predicted: np.ndarray,
    probabilities: np.ndarray,
    lesions: np.ndarray,
    classes: np.ndarray,
    positive_indices: np.ndarray,
) -> PredictionSummary | None:
    """Aggregate predictions, or return None if fewer than two classes have enough lesions.

    `true`, `predicted` and `positive_indices` contain indices into `classes`, and `lesions` the
    group codes. The first four parameter names are keys in version 3 model files.
    """
    class_count = len(classes)
    lesion_counts = np.array(
        [count_groups(lesions[true == class_index]) for class_index in range(class_count)]
    )
    lesion_counts[lesion_counts < MIN_LESIONS] = 0
    if np.count_nonzero(lesion_counts) < 2:
        return None
    is_included = lesion_counts[true] > 0
    true = true[is_included]
    probabilities = probabilities[is_included].astype(float)
    confusion = np.zeros((class_count, class_count), int)
    np.add.at(confusion, (true, predicted[is_included]), 1)
    image_counts = confusion.sum(axis=1)
    is_correct = probabilities.argmax(axis=1) == true
    targets = {
        target: _summarize_target(target, true, probabilities)
        for target in _list_targets(classes, positive_indices)
        if 0 < image_counts[list(target)].sum() < len(true)
    }
    return {
        "image_counts": image_counts,
        "lesion_counts": lesion_counts,
        "prediction_rates": confusion / image_counts.clip(min=1)[:, None],
        "calibration_error": _compute_calibration_error(is_correct, probabilities.max(axis=1)),
        "targets": targets,
    }


def score_summary(
    summary: PredictionSummary,
    class_masks: Mapping[Label, np.ndarray],
    key_masks: Mapping[Label, np.ndarray],
    is_included: np.ndarray,
) -> pd.DataFrame:
    """Return the rows of `score_predictions`' table that follow from `summary`.

    `class_masks` marks the model's classes that merge into each scored class, and `key_masks`
    those of a key class. Only images of the true classes that `is_included` marks are scored.
    Intervals are Wilson's, with each lesion counted as one independent case.
    """
    lesion_counts = summary["lesion_counts"] * is_included
    intervals: dict[ScoreKey, Interval] = {}
    for class_name, is_member in {**class_masks, **key_masks}.items():
        for metric, interval in _score_target(summary, is_member, is_included).items():
            intervals[metric, class_name] = interval

    averaged_classes = [
        class_name for class_name, mask in class_masks.items() if lesion_counts[mask].any()
    ]
    for macro_metric, class_metric in MACRO_AVERAGES.items():
        term_keys = [(class_metric, class_name) for class_name in averaged_classes]
        if all(score_key in intervals for score_key in term_keys):
            intervals[macro_metric, ""] = _average_intervals(
                [intervals[score_key] for score_key in term_keys]
            )

    confusion = _get_confusion(summary, is_included)
    correct_count = sum(confusion[np.ix_(mask, mask)].sum() for mask in class_masks.values())
    intervals["accuracy", ""] = _add_interval(correct_count / confusion.sum(), lesion_counts.sum())
    calibration_error = _get_calibration_error(summary, list(class_masks.values()))
    if calibration_error is not None and _has_all_classes(summary, is_included):
        intervals["calibration_error", ""] = (calibration_error, np.nan, np.nan)
    return make_score_table(intervals)


def _list_targets(classes: np.ndarray, positive_indices: np.ndarray) -> list[tuple[int, ...]]:
    """List each class, each broader diagnosis, the positive class, and their complements."""
    ancestor_lists = [list_ancestors(label) for label in classes.tolist()]
    indices = np.arange(len(classes))
    masks = [indices == index for index in indices]
    masks.append(np.isin(indices, positive_indices))
    for diagnosis in sorted({name for names in ancestor_lists for name in names}):
        masks.append(np.array([diagnosis in names for names in ancestor_lists]))
    masks_and_complements = [variant for mask in masks for variant in (mask, ~mask)]
    return list(dict.fromkeys(map(_to_target, masks_and_complements)))


def _to_target(is_member: np.ndarray) -> tuple[int, ...]:
    return tuple(np.flatnonzero(is_member).tolist())


def _summarize_target(
    target: tuple[int, ...], true: np.ndarray, probabilities: np.ndarray
) -> TargetSummary:
    is_member = np.isin(np.arange(probabilities.shape[1]), target)
    is_positive = is_member[true]
    scores = probabilities[:, is_member].sum(axis=1).clip(max=1)
    roc = WeightedRoc(is_positive, scores, np.zeros(len(true), int))
    _, partial_auc, average_precision = roc.compute_areas(np.ones((1, 1)))
    return {
        "pair_aucs": _compute_pair_aucs(true, scores, is_member).tolist(),
        "scores": {
            "partial_auc": partial_auc.item(),
            "average_precision": average_precision.item(),
            "calibration_error": _compute_calibration_error(is_positive, scores),
        },
        "binary_calibration_error": _compute_calibration_error(
            (scores > 0.5) == is_positive, np.maximum(scores, 1 - scores)
        ),
    }


def _compute_pair_aucs(true: np.ndarray, scores: np.ndarray, is_member: np.ndarray) -> np.ndarray:
    """Return the AUC of each member class (rows) against each other class (columns)."""
    image_counts = np.bincount(true, minlength=len(is_member)).clip(min=1)
    is_positive = is_member[true]
    positive_scores = scores[is_positive]
    columns = []
    for class_index in np.flatnonzero(~is_member):
        negative_scores = np.sort(scores[true == class_index])
        lower_counts = negative_scores.searchsorted(positive_scores, "left")
        lower_or_tied_counts = negative_scores.searchsorted(positive_scores, "right")
        concordant_counts = (lower_counts + lower_or_tied_counts) / 2
        concordant_by_class = np.bincount(
            true[is_positive], concordant_counts, minlength=len(is_member)
        )
        columns.append((concordant_by_class / image_counts / image_counts[class_index])[is_member])
    return np.column_stack(columns)


def _compute_calibration_error(outcomes: np.ndarray, scores: np.ndarray) -> float:
    calibration_gaps = np.bincount(bin_probabilities(scores), scores - outcomes)
    return float(np.abs(calibration_gaps).sum() / len(scores))


def _get_confusion(summary: PredictionSummary, is_included: np.ndarray) -> np.ndarray:
    return summary["prediction_rates"] * (summary["image_counts"] * is_included)[:, None]


def _has_all_classes(summary: PredictionSummary, is_included: np.ndarray) -> bool:
    return not summary["image_counts"][~is_included].any()


def _get_calibration_error(summary: PredictionSummary, masks: list[np.ndarray]) -> float | None:
    """Return the overall calibration error, if it is stored for this merger of the classes."""
    if len(masks) == len(summary["image_counts"]):
        return summary["calibration_error"]
    target_summary = summary["targets"].get(_to_target(masks[0]))
    if len(masks) == 2 and target_summary is not None:
        return target_summary["binary_calibration_error"]
    return None


def _score_target(
    summary: PredictionSummary, is_member: np.ndarray, is_included: np.ndarray
) -> dict[str, Interval]:
    """Score the classes that `is_member` marks against the other included classes."""
    confusion = _get_confusion(summary, is_included)
    lesion_counts = summary["lesion_counts"] * is_included
    lesion_confusion = summary["prediction_rates"] * lesion_counts[:, None]
    outcomes = [  # tn, fp, fn, tp
        confusion[np.ix_(true_mask, predicted_mask)].sum()
        for true_mask in (~is_member, is_member)
        for predicted_mask in (~is_member, is_member)
    ]
    with np.errstate(invalid="ignore"):
        rates = compute_rates(*np.array(outcomes))
    positive_count = lesion_counts[is_member].sum()
    negative_count = lesion_counts[~is_member].sum()
    supports = {
        "sensitivity": positive_count,
        "specificity": negative_count,
        "ppv": lesion_confusion[:, is_member].sum().round(),
        "npv": lesion_confusion[:, ~is_member].sum().round(),
        "f1": positive_count,
    }
    intervals = {
        metric: _add_interval(rate.item(), support)
        for (metric, support), rate in zip(supports.items(), rates, strict=True)
        if support >= MIN_LESIONS
    }
    target_summary = summary["targets"].get(_to_target(is_member))
    if target_summary is None or not (positive_count and negative_count):
        return intervals
    image_counts = summary["image_counts"] * is_included
    pair_counts = np.outer(image_counts[is_member], image_counts[~is_member])
    auc = np.average(target_summary["pair_aucs"], weights=pair_counts)
    intervals["auc"] = _add_interval(auc, min(positive_count, negative_count), _AUC_VARIANCE_RATIO)
    if _has_all_classes(summary, is_included):
        for metric, estimate in target_summary["scores"].items():
            intervals[metric] = (estimate, np.nan, np.nan)
    return intervals


def _add_interval(estimate: float, lesion_count: float, variance_ratio: float = 1) -> Interval:
    return float(estimate), *compute_wilson_interval(estimate, 0, lesion_count, variance_ratio)


def _average_intervals(intervals: list[Interval]) -> Interval:
    """Return the mean of independent estimates, with margins that add in quadrature."""
    estimates, lows, highs = np.transpose(intervals)
    mean = float(estimates.mean())
    lower_margin = float(np.linalg.norm(estimates - lows)) / len(intervals)
    upper_margin = float(np.linalg.norm(highs - estimates)) / len(intervals)
    return mean, mean - lower_margin, mean + upper_margin
