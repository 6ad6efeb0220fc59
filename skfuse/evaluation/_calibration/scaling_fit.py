"""Estimate the class prior, and fit the temperature scaling, without disclosing rare labels.

`is_class` has shape (n_samples, n_classes), and marks the classes that each label allows.
"""

import numpy as np
from sklearn.base import BaseEstimator

from ..._tuning.classifier import FineTunedClassifier
from ..._utils.traversal import list_nested_estimators
from .._statistics.disclosure import MIN_LESIONS, count_groups, mark_common_classes
from .temperature_scaling import TemperatureScaling

_L2_PENALTY = 2.0  # on changes to the initial scaling, which small data sets then mostly keep


def drop_rare_labels(is_class: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return `is_class` with all-False rows for the labels that too few groups have."""
    label_sets, label_indices = np.unique(is_class, axis=0, return_inverse=True)
    has_label = label_indices[:, None] == np.arange(len(label_sets))
    is_common_label = mark_common_classes(has_label, groups).astype(bool)
    return is_class & is_common_label[label_indices, None]


def count_expected_images(is_class: np.ndarray, class_prior: np.ndarray) -> np.ndarray:
    """Count each class's images. A coarse label is divided in proportion to `class_prior`."""
    class_weights = is_class[is_class.any(axis=1)] * class_prior
    return (class_weights / class_weights.sum(axis=1, keepdims=True)).sum(axis=0)


def estimate_class_prior(
    is_class: np.ndarray, groups: np.ndarray, base_prior: np.ndarray | None = None
) -> np.ndarray:
    """Return class frequencies, with one nominal count for all classes of too few groups.

    Coarse labels are divided by `base_prior`, or else by the frequencies of the exact labels.
    """
    is_common_class = drop_rare_labels(is_class, groups)
    common_groups = groups[is_common_class.any(axis=1)]
    images_per_group = len(common_groups) / count_groups(common_groups) if len(common_groups) else 1
    nominal_count = MIN_LESIONS / 2 * images_per_group
    if base_prior is None:
        exact_counts = is_common_class[is_common_class.sum(axis=1) == 1].sum(axis=0)
        base_prior = np.maximum(exact_counts, nominal_count)
    image_counts = count_expected_images(is_common_class, base_prior)
    image_counts = np.maximum(image_counts, nominal_count)
    return image_counts / image_counts.sum()


def compute_initial_offsets(
    estimator: BaseEstimator, training_prior: np.ndarray, class_prior: np.ndarray
) -> np.ndarray:
    """Return the offsets that move the probabilities of `estimator` to `class_prior`."""
    is_class_balanced = any(
        isinstance(nested_estimator, FineTunedClassifier)
        or vars(nested_estimator).get("class_weight") == "balanced"
        for nested_estimator in list_nested_estimators(estimator)
    )
    if is_class_balanced:
        return np.log(class_prior * len(class_prior))
    return np.log(class_prior / training_prior)


def fit_scaling(
    probabilities: np.ndarray,
    is_class: np.ndarray,
    groups: np.ndarray,
    class_prior: np.ndarray,
    initial_offsets: np.ndarray,
) -> TemperatureScaling:
    """Start from `initial_offsets`, and refit the common classes to held-out `probabilities`."""
    is_common_class = drop_rare_labels(is_class, groups)
    is_common = is_common_class.any(axis=0)
    if is_common.sum() < 2:
        return TemperatureScaling(1.0, initial_offsets)
    # A holdout set's class frequencies may differ from the prior.
    image_counts = count_expected_images(is_common_class, class_prior)
    log_ratios = np.log(image_counts[is_common] / class_prior[is_common])
    sampling_shift = np.zeros(len(class_prior))
    sampling_shift[is_common] = log_ratios - log_ratios.mean()
    initial_scaling = TemperatureScaling(1.0, initial_offsets + sampling_shift)
    scaling = initial_scaling.refit(probabilities, is_common_class, is_common, _L2_PENALTY)
    scaling = TemperatureScaling(scaling.temperature, scaling.offsets - sampling_shift)
    # A rare class's offset cannot be fitted to its own samples, but those of the other
    # classes show whether it receives more probability than its frequency allows.
    for class_index in np.flatnonzero(~is_common).tolist():
        is_usable = (probabilities[:, class_index] > 0) & ~is_class[:, class_index]
        if is_usable.any():
            max_mean = class_prior[class_index]
            scaling = scaling.limit_class(probabilities[is_usable], class_index, max_mean)
    return scaling
