"""Measure how well each class is predicted from one confounder alone."""

import numpy as np
import pandas as pd
from scipy.stats import norm, rankdata
from sklearn.model_selection import GroupKFold
from sklearn.tree import DecisionTreeClassifier

from ..._utils.typing import Label
from .._statistics.disclosure import MIN_LESIONS, count_groups
from .._statistics.predictions import OneVsRestPredictions, Predictions
from .auc import resample_class_aucs

LABEL_SCORE_COLUMNS = ["estimate", "low", "high", "flagged"]

_FOLD_COUNT = 5
_MIN_LEAF_FRACTION = 0.02  # of the samples
_MAX_LEAF_COUNT = 16
# A class is flagged if its AUC is both this large and significant, with Bonferroni's correction.
_MIN_FLAGGED_AUC = 0.6
_SIGNIFICANCE_LEVEL = 0.002


def score_label_prediction(
    features: np.ndarray, labels: np.ndarray, groups: np.ndarray, n_resamples: int, seed: int
) -> dict[Label, tuple[float, float, float, bool]]:
    """Return `LABEL_SCORE_COLUMNS` for the one-vs-rest AUC of each class with enough groups.

    The predictor is a small decision tree on `features`, cross-validated by group.
    """
    if count_groups(groups) < _FOLD_COUNT:
        return {}
    label_codes, classes = pd.factorize(labels, sort=True)
    probabilities = _predict_out_of_fold(features, label_codes, groups, seed)
    predicted = classes[probabilities.argmax(axis=1)]
    predictions = Predictions(
        labels, predicted, pd.DataFrame(probabilities, columns=classes), groups
    )
    class_aucs = resample_class_aucs(predictions, n_resamples, seed)
    rows = {}
    for label, auc in class_aucs.items():
        null_deviation = _compute_null_deviation(predictions.to_one_vs_rest([label]))
        critical_auc = 0.5 + norm.isf(_SIGNIFICANCE_LEVEL / len(class_aucs)) * null_deviation
        is_flagged = auc.estimate >= max(critical_auc, _MIN_FLAGGED_AUC)
        rows[label] = (*auc.compute_interval(), bool(is_flagged))
    return rows


def _predict_out_of_fold(
    features: np.ndarray, label_codes: np.ndarray, groups: np.ndarray, seed: int
) -> np.ndarray:
    """Return probabilities of shape (n_samples, n_classes), under equal class priors.

    With each fold's own priors, a tree that has no split would score below an AUC of 0.5.
    """
    tree = DecisionTreeClassifier(
        min_samples_leaf=max(MIN_LESIONS, int(_MIN_LEAF_FRACTION * len(groups))),
        max_leaf_nodes=_MAX_LEAF_COUNT,
        class_weight="balanced",
        random_state=seed,
    )
    probabilities = np.zeros((len(groups), label_codes.max() + 1))
    splitter = GroupKFold(_FOLD_COUNT, shuffle=True, random_state=seed)
    for train_indices, test_indices in splitter.split(features, groups=groups):
        tree.fit(features[train_indices], label_codes[train_indices])
        fold_probabilities = tree.predict_proba(features[test_indices])
        probabilities[np.ix_(test_indices, tree.classes_)] = fold_probabilities
    return probabilities.round(9)  # Rounding errors must not break ties.


def _compute_null_deviation(target: OneVsRestPredictions) -> float:
    """Return the AUC's standard deviation if the scores are independent of the class.

    This is Mann and Whitney's formula with ties, in which each group counts once.
    """
    is_positive, _, scores, groups = target
    rank_variance = np.var(rankdata(scores) / len(scores))
    positive_count = count_groups(groups[is_positive])
    negative_count = count_groups(groups[~is_positive])
    return float(np.sqrt(rank_variance * (1 / positive_count + 1 / negative_count)))
