"""Refit a trained model's calibration and thresholds on local data."""

import copy
import warnings

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator

from ..._duplicates.fingerprint_recorder import compute_fingerprints
from ..._duplicates.fingerprints import merge_fingerprints
from ..._labels.key_class import POSITIVE_CLASS_ARGUMENT, ClassSelection, select_classes
from ..._labels.label_sets import make_membership
from ..._labels.mapping import (
    LABEL_MAP_ARGUMENT,
    LabelMap,
    LabelMapping,
    is_member,
    translate_labels,
)
from ..._labels.taxonomy import list_subtypes
from ..._utils.traversal import get_final_estimator, unwrap_frozen
from ..._utils.typing import Groups, Samples
from ..._utils.validation import check_labels
from .._cross_validation.dataset import GroupedDataset
from .._cross_validation.leakage import (
    check_incidental_overlap,
    get_cache_option,
    is_fitted,
    mark_seen_groups,
)
from .._result.scored_labels import match_test_labels
from .._statistics.disclosure import mark_common_classes
from .classifier import CalibratedClassifier
from .scaling_fit import count_expected_images
from .temperature_scaling import TemperatureScaling
from .thresholds import check_positive_count, find_positive_indices, mark_positive_labels

_INHERITED_PARAMETERS = (
    "positive_class",
    "sensitivity",
    "coverage",
    "balanced",
    "class_thresholds",
)
_OVERLAP_REMEDY = "calibrate it on images that it was not trained on"


def recalibrate(
    model: BaseEstimator,
    X: Samples,
    y: ArrayLike,
    *,
    groups: Groups,
    label_map: LabelMap = None,
    positive_class: ClassSelection = None,
    sensitivity: float | None = None,
    coverage: float | None = None,
) -> CalibratedClassifier:
    """Return a copy of a fitted model that is calibrated on local data, without retraining.

    Its probabilities follow the class frequencies of `y`. A class with fewer than five lesions
    keeps its offset, and can still be predicted. The copy stores fingerprints of the images, so
    `validate` rejects them and their duplicates.

    Parameters
    ----------
    model : fitted classifier
        It must have `predict_proba`, and must not have been trained on these images.
    X : sequence of n_samples images, or any other input of `model`
        The local samples.
    y : array-like of shape (n_samples,)
        Their labels, which are matched with the model's classes as in `validate`. They may be
        coarser, such as "benign" and "malignant". Labels that the model lacks are excluded with a
        warning, but count toward the threshold if they are subtypes of `positive_class`.
    groups : array-like of shape (n_samples,) or "independent"
        Lesion or patient ids.
    label_map : dict or "malignant", optional
        As for `validate`. The copy keeps the model's own classes.
    positive_class, sensitivity, coverage : optional
        As for `CalibratedClassifier`. If `model` is one, its values are the defaults.

    Returns
    -------
    CalibratedClassifier
        A fitted calibrator around a frozen copy of the model.

    Examples
    --------
    >>> local = recalibrate(model, X, y, groups=lesions, positive_class="mel")  # doctest: +SKIP
    >>> skfuse.save(local, "local.skfuse")  # doctest: +SKIP
    """
    _check_fitted_classifier(model)
    base_model = unwrap_frozen(
        model.estimator_ if isinstance(model, CalibratedClassifier) else model
    )
    calibrator = _make_calibrator(
        model, base_model, positive_class=positive_class, sensitivity=sensitivity, coverage=coverage
    )
    dataset = GroupedDataset(model, X, check_labels(y), groups)
    mapping = match_test_labels(dataset.y, calibrator.classes_, label_map)
    overlap = dataset.find_overlap(base_model)
    is_seen = mark_seen_groups(overlap, dataset.groups)
    if is_seen.any():
        check_incidental_overlap(overlap, _OVERLAP_REMEDY)
        dataset = dataset.select_samples(np.flatnonzero(~is_seen))

    labels = translate_labels(dataset.y, mapping.data)
    # A coarse label marks several of the model's classes, and an unknown label marks none.
    is_class = make_membership(labels, translate_labels(calibrator.classes_, mapping.model))
    positive_class = _to_model_classes(calibrator.positive_class, mapping)
    calibrator.positive_class = positive_class
    calibrator._positive = find_positive_indices(positive_class, calibrator.classes_.tolist())
    is_positive = _mark_positive_samples(calibrator, labels, is_class)
    if positive_class is not None:
        check_positive_count(dataset.groups[is_positive], positive_class, calibrator.sensitivity)
    _warn_about_labels(dataset.y, is_class, is_positive)

    probabilities = np.asarray(base_model.predict_proba(dataset.X))
    scaling, class_prior = _get_initial_calibration(model)
    is_common = mark_common_classes(is_class, dataset.groups)
    if is_common.any():
        scaling = scaling.refit(probabilities, is_class & is_common, is_common)
        calibrator.class_prior_ = _estimate_local_prior(class_prior, is_class & is_common)
    else:
        calibrator.class_prior_ = class_prior / class_prior.sum()
    calibrator.temperature_, calibrator.offsets_ = scaling
    calibrated = scaling.calibrate(probabilities)
    calibrator._fit_thresholds(calibrated, is_class, is_positive, dataset.groups)

    fingerprints = compute_fingerprints(dataset.sample_images.refs, get_cache_option(model))
    fingerprints = merge_fingerprints(fingerprints, vars(model).get("_training_fingerprints"))
    if len(fingerprints):
        calibrator._training_fingerprints = fingerprints
    return calibrator


def _check_fitted_classifier(model: BaseEstimator) -> None:
    if not hasattr(model, "predict_proba"):
        raise TypeError(f"model must be a classifier with predict_proba; got {model!r:.100}.")
    final_estimator = get_final_estimator(model)
    if not is_fitted(final_estimator):
        raise NotFittedError(
            f"This {type(model).__name__} is not fitted. Fit it first, or wrap it in "
            "CalibratedClassifier to train and calibrate it in one call."
        )
    if not hasattr(final_estimator, "classes_"):
        raise TypeError(f"model must be a classifier; got a {type(final_estimator).__name__}.")


def _make_calibrator(
    model: BaseEstimator, base_model: BaseEstimator, **overrides: object
) -> CalibratedClassifier:
    """Wrap a frozen copy of `base_model`, with `model`'s parameters where `overrides` are None."""
    final_estimator = get_final_estimator(model)
    parameters = {}
    if isinstance(final_estimator, CalibratedClassifier):
        parameters = {name: getattr(final_estimator, name) for name in _INHERITED_PARAMETERS}
    parameters |= {name: value for name, value in overrides.items() if value is not None}
    if overrides["sensitivity"] is not None and parameters.get("positive_class") is None:
        raise ValueError("sensitivity needs a positive_class, such as 'mel' or 'malignant'.")
    model_copy = copy.deepcopy(base_model)
    calibrator = CalibratedClassifier(FrozenEstimator(model_copy), **parameters)
    calibrator._check_parameters()
    calibrator.estimator_ = model_copy
    calibrator.classes_ = np.array(final_estimator.classes_)
    return calibrator


def _get_initial_calibration(model: BaseEstimator) -> tuple[TemperatureScaling, np.ndarray]:
    """Return the scaling to start from, and the unnormalized class prior of `model`."""
    if isinstance(model, CalibratedClassifier):
        return TemperatureScaling(model.temperature_, model.offsets_), model.class_prior_
    # The scaling of a wrapped calibrator is already part of the model's probabilities.
    final_estimator = get_final_estimator(model)
    class_count = len(final_estimator.classes_)
    identity_scaling = TemperatureScaling(1.0, np.zeros(class_count))
    if isinstance(final_estimator, CalibratedClassifier):
        return identity_scaling, final_estimator.class_prior_
    return identity_scaling, np.ones(class_count)


def _to_model_classes(positive_class: ClassSelection, mapping: LabelMapping) -> ClassSelection:
    """Replace a name that only the label map defines by the model's classes that map to it."""
    if not np.isscalar(positive_class) or list_subtypes(positive_class, mapping.model):
        return positive_class
    members = [label for label, name in mapping.model.items() if name == positive_class]
    return members or positive_class


def _mark_positive_samples(
    calibrator: CalibratedClassifier, labels: np.ndarray, is_class: np.ndarray
) -> np.ndarray:
    """Mark the samples that are certainly positive, including those of unknown classes."""
    if calibrator.positive_class is None:
        return np.zeros(len(labels), bool)
    has_model_class = is_class.any(axis=1)
    all_labels = [*calibrator.classes_.tolist(), *np.unique(labels[~has_model_class]).tolist()]
    positive_labels = select_classes(POSITIVE_CLASS_ARGUMENT, calibrator.positive_class, all_labels)
    is_positive = mark_positive_labels(is_class, calibrator._positive)
    return np.where(has_model_class, is_positive, is_member(labels, positive_labels))


def _warn_about_labels(y: np.ndarray, is_class: np.ndarray, is_positive: np.ndarray) -> None:
    """Warn about unusable labels in `y`, and if the usable ones are all of one class."""
    has_model_class = is_class.any(axis=1)
    is_unused = ~has_model_class & ~is_positive
    if is_unused.any():
        warnings.warn(
            f"{is_unused.sum():,} images were excluded, because the model has no class for "
            f"{np.unique(y[is_unused]).tolist()}. If it has one under another name, pass "
            f"{LABEL_MAP_ARGUMENT}.",
            stacklevel=3,
        )
    if len(np.unique(is_class[has_model_class], axis=0)) < 2:
        warnings.warn(
            "The samples are all of one class, which can set a threshold but cannot calibrate "
            "probabilities. Add samples of other classes for that.",
            stacklevel=3,
        )


def _estimate_local_prior(class_prior: np.ndarray, is_class: np.ndarray) -> np.ndarray:
    """Return the local class frequencies.

    A coarse label is divided among its classes in proportion to `class_prior`. The prior of an
    absent class is scaled by the geometric mean of the other classes' ratios.
    """
    class_counts = count_expected_images(is_class, class_prior)
    count_ratios = class_counts / class_prior
    is_present = count_ratios > 0
    mean_ratio = np.exp(np.log(count_ratios[is_present]).mean())
    class_counts = np.where(is_present, class_counts, mean_ratio * class_prior)
    return class_counts / class_counts.sum()
