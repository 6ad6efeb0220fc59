"""Classification metrics as functions of group weights, vectorized over bootstrap resamples.

`group_weights` always has shape (n_resamples, n_groups).
"""

from typing import NamedTuple

import numpy as np

from ..._labels.key_class import KeyClass
from ..._utils.typing import Label
from .bootstrap import sum_by_group_and_bin
from .predictions import OneVsRestPredictions, Predictions

CALIBRATION_BIN_COUNT = 10
MIN_SENSITIVITY = 0.8  # above which the partial AUC is measured
RATE_METRICS = ("sensitivity", "specificity", "ppv", "npv", "f1")
AREA_METRICS = ("auc", "partial_auc", "average_precision")
CLASS_METRICS = (*RATE_METRICS, *AREA_METRICS, "calibration_error")
OVERALL_METRICS = ("balanced_accuracy", "accuracy", "auc", "calibration_error", "f1")
# Each macro average, and the per-class metric that it averages
MACRO_AVERAGES = {"balanced_accuracy": "sensitivity", "auc": "auc", "f1": "f1"}

# A metric and a class. The class of an overall metric is "".
type ScoreKey = tuple[str, Label]


def bin_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Return the index of each probability's bin, among equal-width bins over [0, 1]."""
    return np.minimum(probabilities * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)


def compute_rates(
    tn: np.ndarray, fp: np.ndarray, fn: np.ndarray, tp: np.ndarray
) -> list[np.ndarray]:
    """Return the `RATE_METRICS` from the counts of true and false negatives and positives."""
    sensitivity = tp / (tp + fn)
    specificity = tn / (tn + fp)
    ppv = tp / (tp + fp)
    npv = tn / (tn + fn)
    f1 = 2 * tp / (2 * tp + fp + fn)
    return [sensitivity, specificity, ppv, npv, f1]


class RocCounts(NamedTuple):
    """Weighted counts at decreasing thresholds, each of shape (n_resamples, n_thresholds)."""

    true_positives: np.ndarray  # at or above the threshold
    false_positives: np.ndarray
    tied_positives: np.ndarray  # exactly at the threshold
    tied_negatives: np.ndarray


class WeightedRoc:
    """A ROC curve whose thresholds are the scores of the positive samples, and then -inf.

    `group_count` is the width of the group weights, if that exceeds the highest code in `groups`.
    """

    def __init__(
        self, is_positive: np.ndarray, scores: np.ndarray, groups: np.ndarray, group_count: int = 0
    ) -> None:
        negated_thresholds = np.unique(-scores[is_positive])
        bin_indices = negated_thresholds.searchsorted(-scores)
        shape = (group_count or groups.max() + 1, len(negated_thresholds) + 1)
        is_tied_negative = ~is_positive & np.isin(-scores, negated_thresholds)
        self._positives = sum_by_group_and_bin(groups, bin_indices, shape, is_positive)
        self._negatives = sum_by_group_and_bin(groups, bin_indices, shape, ~is_positive)
        self._tied_negatives = sum_by_group_and_bin(groups, bin_indices, shape, is_tied_negative)

    def count_outcomes(self, group_weights: np.ndarray) -> RocCounts:
        """Count the true and false positives at each threshold."""
        tied_positives = group_weights @ self._positives
        return RocCounts(
            true_positives=tied_positives.cumsum(axis=1),
            false_positives=(group_weights @ self._negatives).cumsum(axis=1),
            tied_positives=tied_positives,
            tied_negatives=group_weights @ self._tied_negatives,
        )

    def compute_areas(self, group_weights: np.ndarray) -> list[np.ndarray]:
        """Return the `AREA_METRICS`, each of shape (n_resamples,)."""
        roc_counts = self.count_outcomes(group_weights)
        positive_count = roc_counts.true_positives[:, -1]
        negative_count = roc_counts.false_positives[:, -1]

        # Mann-Whitney statistic: the fraction of concordant pairs, where a tie counts as half.
        higher_negatives = roc_counts.false_positives - roc_counts.tied_negatives / 2
        discordant_pairs = (roc_counts.tied_positives * higher_negatives).sum(axis=1)
        auc = 1 - discordant_pairs / positive_count / negative_count

        # The same for the positives beyond MIN_SENSITIVITY, with linear interpolation in ties.
        excess_positives = roc_counts.true_positives - MIN_SENSITIVITY * positive_count[:, None]
        tail_positives = np.clip(excess_positives, 0, roc_counts.tied_positives)
        tie_corrections = (
            roc_counts.tied_negatives
            * tail_positives
            / (2 * np.maximum(roc_counts.tied_positives, 1))
        )
        tail_pairs = (tail_positives * (roc_counts.false_positives - tie_corrections)).sum(axis=1)
        partial_auc = 1 - MIN_SENSITIVITY - tail_pairs / positive_count / negative_count

        predicted_positives = np.maximum(roc_counts.true_positives + roc_counts.false_positives, 1)
        weighted_precisions = (
            roc_counts.tied_positives * roc_counts.true_positives / predicted_positives
        )
        average_precision = weighted_precisions.sum(axis=1) / positive_count
        return [auc, partial_auc, average_precision]


class _CalibrationGaps:
    """The per-group sums of probabilities minus outcomes, by calibration bin."""

    def __init__(
        self, probabilities: np.ndarray, outcomes: np.ndarray, groups: np.ndarray, group_count: int
    ) -> None:
        shape = (group_count, CALIBRATION_BIN_COUNT)
        bin_indices = bin_probabilities(probabilities)
        self._residuals = sum_by_group_and_bin(groups, bin_indices, shape, probabilities - outcomes)
        self._group_sizes = np.bincount(groups, minlength=group_count)

    def compute(self, group_weights: np.ndarray) -> np.ndarray:
        """Return the gaps, with shape (n_resamples, CALIBRATION_BIN_COUNT)."""
        return group_weights @ self._residuals / (group_weights @ self._group_sizes)[:, None]


class _OneVsRestMetrics:
    """The per-group counts from which the metrics of one target follow."""

    def __init__(self, predictions: OneVsRestPredictions, group_count: int) -> None:
        is_positive, is_predicted_positive, probabilities, groups = predictions
        outcome_indices = 2 * is_positive + is_predicted_positive  # tn, fp, fn, tp
        self._outcomes = sum_by_group_and_bin(
            groups, outcome_indices, (group_count, 4), np.ones(len(groups))
        )
        self.roc = WeightedRoc(is_positive, probabilities, groups, group_count)
        self.calibration_gaps = _CalibrationGaps(probabilities, is_positive, groups, group_count)

        positive_count = _count_marked_groups(groups, is_positive)
        negative_count = _count_marked_groups(groups, ~is_positive)
        self.supports = {
            "sensitivity": positive_count,
            "specificity": negative_count,
            "ppv": _count_marked_groups(groups, is_predicted_positive),
            "npv": _count_marked_groups(groups, ~is_predicted_positive),
            "f1": _count_marked_groups(groups, is_positive | is_predicted_positive),
            "auc": min(positive_count, negative_count),
            "partial_auc": min(positive_count, negative_count),
            "average_precision": positive_count,
        }

    def compute_rates(self, group_weights: np.ndarray) -> list[np.ndarray]:
        """Return the `RATE_METRICS`, each of shape (n_resamples,)."""
        return compute_rates(*(group_weights @ self._outcomes).T)

    def compute_metric(self, group_weights: np.ndarray, metric: str) -> np.ndarray:
        """Return one of the `RATE_METRICS` or `AREA_METRICS`."""
        if metric in RATE_METRICS:
            return self.compute_rates(group_weights)[RATE_METRICS.index(metric)]
        return self.roc.compute_areas(group_weights)[AREA_METRICS.index(metric)]


class WeightedMetrics:
    """All metrics of one `Predictions`, as functions of the group weights.

    Attributes
    ----------
    group_count : int
        The number of groups.
    averaged_classes : list
        The model's classes that occur among the true labels. Macro averages are over these.
    score_keys : list of ScoreKey
        The columns of `compute_scores`.
    supports : ndarray of shape (n_scores,)
        The number of groups that each of `score_keys` is based on.
    calibration_keys : list of ScoreKey
        The second axis of `compute_calibration_gaps`.
    """

    def __init__(self, predictions: Predictions, key_class: KeyClass | None = None) -> None:
        self.group_count = int(predictions.groups.max()) + 1
        self._targets = {
            name: _OneVsRestMetrics(predictions.to_one_vs_rest(members), self.group_count)
            for name, members in predictions.list_targets(key_class).items()
        }
        self.averaged_classes = predictions.averaged_classes
        self._averaged_indices = list(map(predictions.classes.index, self.averaged_classes))

        # A coarse label does not decide whether the predicted class is correct.
        has_exact_label = predictions.has_exact_label
        groups = predictions.groups[has_exact_label]
        is_correct = ~predictions.is_error[has_exact_label]
        self._group_sizes = np.bincount(groups, minlength=self.group_count)
        self._correct_counts = np.bincount(groups, is_correct, minlength=self.group_count)
        top_probabilities = predictions.probabilities.to_numpy().max(axis=1)[has_exact_label]
        is_top_correct = (predictions.most_probable == predictions.true)[has_exact_label]
        self._calibration_gaps = [
            _CalibrationGaps(top_probabilities, is_top_correct, groups, self.group_count),
            *(target.calibration_gaps for target in self._targets.values()),
        ]

        self.score_keys: list[ScoreKey] = [(metric, "") for metric in ("accuracy", *MACRO_AVERAGES)]
        supports = [int(np.count_nonzero(self._group_sizes))] * len(self.score_keys)
        for metric in (*RATE_METRICS, *AREA_METRICS):
            for name, target in self._targets.items():
                self.score_keys.append((metric, name))
                supports.append(target.supports[metric])
        self.supports = np.array(supports)
        self.calibration_keys = [("calibration_error", name) for name in ("", *self._targets)]

    def compute_scores(self, group_weights: np.ndarray) -> np.ndarray:
        """Return the metrics of `score_keys`, with shape (n_resamples, n_scores)."""
        resample_count = len(group_weights)
        target_scores = [
            target.compute_rates(group_weights) + target.roc.compute_areas(group_weights)
            for target in self._targets.values()
        ]
        class_scores = np.transpose(target_scores)  # (n_resamples, n_metrics, n_targets)
        overall_scores = [self._compute_accuracy(group_weights)]
        for metric in MACRO_AVERAGES.values():
            if self.averaged_classes:
                class_terms = class_scores[:, CLASS_METRICS.index(metric), self._averaged_indices]
                overall_scores.append(class_terms.mean(axis=1))
            else:
                overall_scores.append(np.full(resample_count, np.nan))
        return np.column_stack([*overall_scores, class_scores.reshape(resample_count, -1)])

    def compute_score(self, group_weights: np.ndarray, metric: str, name: Label) -> np.ndarray:
        """Return one metric of the class `name`, or overall if `name` is ""."""
        if metric == "calibration_error":
            key_index = self.calibration_keys.index((metric, name))
            return np.abs(self.compute_calibration_gaps(group_weights)[:, key_index]).sum(axis=1)
        if metric == "accuracy":
            return self._compute_accuracy(group_weights)
        class_metric = MACRO_AVERAGES.get(metric, metric)
        target_names = self.averaged_classes if name == "" else [name]
        class_terms = [
            self._targets[target_name].compute_metric(group_weights, class_metric)
            for target_name in target_names
        ]
        return np.mean(class_terms, axis=0)

    def compute_calibration_gaps(self, group_weights: np.ndarray) -> np.ndarray:
        """Return each bin's mean probability minus its mean outcome, weighted by its frequency.

        The shape is (n_resamples, len(calibration_keys), CALIBRATION_BIN_COUNT).
        """
        return np.stack([gaps.compute(group_weights) for gaps in self._calibration_gaps], axis=1)

    def _compute_accuracy(self, group_weights: np.ndarray) -> np.ndarray:
        return group_weights @ self._correct_counts / (group_weights @ self._group_sizes)


def _count_marked_groups(groups: np.ndarray, sample_mask: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(groups, sample_mask)))
