"""Probability thresholds for a target sensitivity, for macro F1 and for conformal sets."""

import warnings

import numpy as np
from scipy.special import expit, logit, stdtrit

from ..._labels.key_class import POSITIVE_CLASS_ARGUMENT, ClassSelection, select_classes
from ..._labels.taxonomy import list_unknown_labels
from ..._utils.typing import Label
from .._statistics.disclosure import MIN_LESIONS, count_groups, has_enough_lesions

_LOGIT_STEP = 0.05  # of the grid that thresholds are rounded down to
_EPSILON = 1e-12


def find_positive_indices(positive_class: ClassSelection, classes: list[Label]) -> np.ndarray:
    """Return the indices of the `classes` that `positive_class` names."""
    if positive_class is None:
        return np.array([], int)
    if isinstance(positive_class, str) and positive_class == "malignant":
        unknown_labels = list_unknown_labels(classes)
        if unknown_labels and "malignant" not in classes:
            raise ValueError(
                f"It is not known whether {unknown_labels} are malignant. Pass "
                f"{POSITIVE_CLASS_ARGUMENT} as a list of classes from {classes}."
            )
    members = select_classes(POSITIVE_CLASS_ARGUMENT, positive_class, classes)
    if len(members) == len(classes):
        raise ValueError(
            f"{POSITIVE_CLASS_ARGUMENT} must exclude at least one of the classes {classes}; got "
            f"{positive_class!r}."
        )
    return np.array([classes.index(label) for label in members])


def mark_positive_labels(is_class: np.ndarray, positive_indices: np.ndarray) -> np.ndarray:
    """Return a mask of the samples whose label allows only the classes `positive_indices`."""
    may_be_negative = np.delete(is_class, positive_indices, axis=1).any(axis=1)
    return is_class.any(axis=1) & ~may_be_negative


def check_positive_count(
    positive_groups: np.ndarray, positive_class: ClassSelection, sensitivity: float
) -> None:
    """Raise a ValueError if the positive samples have too few groups for `sensitivity`."""
    actual_count = count_groups(positive_groups)
    required_count = count_required_groups(sensitivity, minimum=2)
    if actual_count >= required_count:
        return
    remedy = "Add more"
    if actual_count > 1:
        remedy += f", or set sensitivity to at most {actual_count}/{actual_count + 1}"
    raise ValueError(
        f"sensitivity={sensitivity} needs at least {required_count} lesions of the class "
        f"{positive_class!r}, but there are {actual_count}. {remedy}."
    )


def warn_about_target_count(
    positive_groups: np.ndarray, positive_class: ClassSelection, sensitivity: float
) -> None:
    """Warn if the target source's positive samples have too few groups for `sensitivity`."""
    required_count = count_required_groups(sensitivity, minimum=2)
    actual_count = count_groups(positive_groups)
    if actual_count < required_count:
        warnings.warn(
            f"sensitivity={sensitivity} needs {required_count} lesions of the class "
            f"{positive_class!r}, but target_source has {actual_count}. The threshold is "
            "extrapolated, so its sensitivity is uncertain.",
            stacklevel=5,
        )


def count_required_groups(sensitivity: float, minimum: int = MIN_LESIONS) -> int:
    """Return the number of positive groups that a threshold for `sensitivity` needs.

    The lowest of n scores has an expected sensitivity of n / (n + 1).
    """
    return max(minimum, int(np.ceil(sensitivity / (1 - sensitivity) - 1e-9)))


def fit_threshold(
    scores: np.ndarray, is_positive: np.ndarray, groups: np.ndarray, sensitivity: float
) -> float:
    """Return a probability that the fraction `sensitivity` of new positive samples reaches.

    It is rounded down to a grid, since an order statistic would disclose one sample's score.
    """
    if has_enough_lesions(groups[is_positive]):
        threshold = _estimate_lower_limit(scores[is_positive], groups[is_positive], sensitivity)
    elif has_enough_lesions(groups) and scores.any():
        # The positives are too few to disclose, so each sample is weighted by its probability.
        threshold = np.quantile(scores, 1 - sensitivity, weights=scores, method="inverted_cdf")
    else:
        return 0.0
    if threshold <= _EPSILON:
        return 0.0
    step_count = np.floor(_compute_log_odds(np.array(threshold)) / _LOGIT_STEP)
    return float(expit(step_count * _LOGIT_STEP))


def fit_set_thresholds(
    probabilities: np.ndarray,
    is_class: np.ndarray,
    groups: np.ndarray,
    coverage: float,
    classes: np.ndarray,
) -> np.ndarray:
    """Return, for each class, a probability that the fraction `coverage` of its samples reaches.

    `probabilities` and `is_class` have shape (n_samples, n_classes). Samples whose label is
    compatible with several classes count for none of them.
    """
    required_count = count_required_groups(coverage)
    has_one_class = is_class.sum(axis=1) == 1
    thresholds = np.zeros(len(classes))
    rare_indices = []
    for class_index in range(len(classes)):
        is_positive = is_class[:, class_index] & has_one_class
        if count_groups(groups[is_positive]) < required_count:
            rare_indices.append(class_index)
        else:
            scores = probabilities[:, class_index]
            thresholds[class_index] = fit_threshold(scores, is_positive, groups, coverage)
    if rare_indices:
        warnings.warn(
            f"coverage={coverage} needs {required_count} lesions of a class to rule it out, so "
            f"every set will contain {classes[rare_indices].tolist()}. Add lesions, or lower the "
            "coverage.",
            stacklevel=2,
        )
    return thresholds


def fit_f1_thresholds(
    probabilities: np.ndarray, groups: np.ndarray, class_prior: np.ndarray
) -> np.ndarray:
    """Return, for each class, the probability above which a prediction raises its F1 score.

    For calibrated `probabilities`, of shape (n_samples, n_classes), that is half the best F1 score
    (Lipton et al., 2014). The score is the expected one, with the probabilities in place of the
    labels, so that all samples inform the threshold of a rare class.
    """
    # Predicting a class for every sample gives twice this F1 score.
    min_thresholds = class_prior / (1 + class_prior)
    if not has_enough_lesions(groups):
        return min_thresholds
    true_positives = np.sort(probabilities, axis=0)[::-1].cumsum(axis=0)
    predicted_counts = np.arange(1, len(probabilities) + 1)[:, None]
    f1_scores = 2 * true_positives / (predicted_counts + true_positives[-1])
    return np.maximum(f1_scores.max(axis=0) / 2, min_thresholds)


def compute_conformal_quantile(scores: np.ndarray, groups: np.ndarray, sensitivity: float) -> float:
    """Return the score that the fraction `sensitivity` of new samples reaches, on average.

    A new group falls below the k-th lowest of n groups with probability k / (n + 1). Groups with
    many images may be harder or easier than others, so the result is the lower of two quantiles:
    one weights the groups equally, and the other the images.
    """
    sorted_indices = np.argsort(scores)
    _, group_indices, group_sizes = np.unique(
        groups[sorted_indices], return_inverse=True, return_counts=True
    )
    target_rank = (1 - sensitivity) * (len(group_sizes) + 1)
    equal_group_weights = 1 / group_sizes[group_indices]
    equal_image_weights = np.full(len(scores), 1 / group_sizes.mean())
    quantiles = []
    for weights in (equal_group_weights, equal_image_weights):
        ranks = weights.cumsum() + (1 - weights) / 2
        quantiles.append(float(np.interp(target_rank, ranks, scores[sorted_indices])))
    return min(quantiles)


def _estimate_lower_limit(scores: np.ndarray, groups: np.ndarray, sensitivity: float) -> float:
    """Return the conformal quantile, or a lower value if there are too few groups for it.

    That happens in a holdout set. The prediction limit of normally distributed log-odds then
    extrapolates below the lowest score.
    """
    threshold = compute_conformal_quantile(scores, groups, sensitivity)
    group_count = count_groups(groups)
    if group_count >= count_required_groups(sensitivity):
        return threshold
    log_odds = _compute_log_odds(scores)
    prediction_std = log_odds.std(ddof=1) * np.sqrt(1 + 1 / group_count)
    lower_limit = log_odds.mean() - stdtrit(group_count - 1, sensitivity) * prediction_std
    return min(threshold, expit(lower_limit))


def _compute_log_odds(scores: np.ndarray) -> np.ndarray:
    return logit(scores.clip(_EPSILON, 1 - _EPSILON))
