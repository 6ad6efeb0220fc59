"""A meta-estimator for calibrated probabilities, an operating point and prediction sets."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ..._duplicates.fingerprint_recorder import compute_fingerprints
from ..._labels.key_class import ClassSelection
from ..._labels.label_sets import LabelSets, encode_label_sets, make_membership
from ..._labels.scoring import LabelSetScoreMixin
from ..._tuning.classifier import FineTunedClassifier
from ..._utils.base import make_fit_atomic
from ..._utils.sources import SourceName, find_target_samples
from ..._utils.traversal import get_final_estimator, list_nested_estimators
from ..._utils.typing import CrossValidation, Groups, Samples
from ..._utils.validation import check_choice, check_flag, check_float, check_labels
from ...model_selection._split import look_up_groups
from ...pipeline._inner_splits import Folds
from .._cross_validation.classification import predict_classes
from .._cross_validation.dataset import GroupedDataset
from .._cross_validation.leakage import get_cache_option
from .._statistics.summary import summarize_predictions
from .decision_rule import DecisionRuleMixin
from .holdout import select_source_holdout
from .out_of_sample import (
    HeldOutProbabilities,
    fill_target_source,
    find_nested_target_source,
    merge_probabilities,
    predict_folds,
)
from .scaling_fit import (
    compute_initial_offsets,
    drop_rare_labels,
    estimate_class_prior,
    fit_scaling,
)
from .thresholds import (
    check_positive_count,
    find_positive_indices,
    mark_positive_labels,
    warn_about_target_count,
)

_AUTO_FOLD_COUNT = 3


def _has_class_thresholds(model: CalibratedClassifier) -> bool:
    if model.class_thresholds is None:
        raise AttributeError("predict_scores needs class_thresholds='f1'.")
    return True


def _has_coverage(model: CalibratedClassifier) -> bool:
    if model.coverage is None:
        raise AttributeError("predict_set needs a coverage, as in coverage=0.95.")
    return True


class CalibratedClassifier(
    DecisionRuleMixin, LabelSetScoreMixin, MetaEstimatorMixin, BaseEstimator
):
    """Probability calibration, with an optional target sensitivity and conformal prediction sets.

    A temperature and an offset for each class are fitted to out-of-fold predictions. The offsets
    correct the prior shift that class weights or samplers cause, so the probabilities follow the
    class frequencies of the training data. The classifier is then fitted on all samples.

    No per-sample label or prediction is stored. A class with fewer than five lesions gets a
    nominal frequency, and an offset that only corrects for balanced class weights.

    Parameters
    ----------
    estimator : classifier
        It must have `predict_proba`.
    cv : int, splitter or "auto", default=3
        The number of `LesionKFold` folds, or a splitter. "auto" is 3 unless `estimator` contains
        a `FineTunedClassifier`. It is then fitted only once, and calibrated on a holdout set: a
        fifth of each class with at least 25 lesions, or up to half if a threshold needs more.
    positive_class : label, list of labels or "malignant", optional
        `predict` returns this class whenever its probability reaches `threshold_`. The
        probabilities of several classes are summed, and the best of those classes is returned.
    sensitivity : float, default=0.95
        The target sensitivity for `positive_class`. It needs at least
        ``sensitivity / (1 - sensitivity)`` lesions of the class: 19 for 0.95.
    coverage : float, optional
        The fraction of each class's samples whose `predict_set` contains that class. A class with
        too few lesions, counted as for `sensitivity`, is in every set.
    balanced : bool, default=True
        Whether `predict` otherwise assumes equal class priors, which maximizes balanced accuracy.
        If False, it returns the most probable class, which maximizes accuracy.
    class_thresholds : "f1", optional
        "f1" fits a threshold for each class that maximizes its expected F1 score. `predict` then
        ignores `balanced`, and returns the class with the highest of `predict_scores`.
    target_source : str or int, optional
        The name in `sources` of the clinic where the model will be used. The class frequencies,
        the calibration and the thresholds come from its samples, and the other sources are in
        every training set. It also fills any `target_source` inside `estimator` that is None. The
        default is the `target_source` inside `estimator`.

    Attributes
    ----------
    estimator_ : classifier
        Fitted on all samples except those of a holdout set.
    classes_, class_prior_, offsets_ : ndarray of shape (n_classes,)
        The labels, their frequencies, and the offsets that are added to their logits.
    temperature_ : float
        The divisor of the logits.
    threshold_ : float or None
        The minimum calibrated probability at which `positive_class` is predicted.
    set_thresholds_ : ndarray of shape (n_classes,) or None
        The minimum calibrated probability at which each class is in the prediction set.
    class_thresholds_ : ndarray of shape (n_classes,) or None
        The calibrated probability above which predicting each class raises its expected F1 score.

    See Also
    --------
    recalibrate : Refit the calibration and the thresholds on local data, without retraining.

    Examples
    --------
    >>> model = CalibratedClassifier(pipe, positive_class="mel")  # doctest: +SKIP
    >>> model.fit(ham.images, ham.target, groups=ham.groups).threshold_  # doctest: +SKIP
    """

    __metadata_request__fit: ClassVar = {"groups": True, "sources": True}
    _summarize_predictions = staticmethod(summarize_predictions)  # also migrates saved models

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        cv: CrossValidation | str = 3,
        positive_class: ClassSelection = None,
        sensitivity: float = 0.95,
        coverage: float | None = None,
        balanced: bool = True,
        class_thresholds: str | None = None,
        target_source: SourceName | None = None,
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.positive_class = positive_class
        self.sensitivity = sensitivity
        self.coverage = coverage
        self.balanced = balanced
        self.class_thresholds = class_thresholds
        self.target_source = target_source

    @make_fit_atomic
    def fit(
        self,
        X: Samples,
        y: ArrayLike,
        groups: Groups | None = None,
        masks: Samples | None = None,
        sources: ArrayLike | None = None,
    ) -> Self:
        """Fit the classifier, and calibrate it on out-of-sample predictions.

        Parameters
        ----------
        X : sequence of n_samples images, or any other input of `estimator`
            The training data.
        y : array-like of shape (n_samples,)
            Class labels. They may be coarse, such as "benign", if `estimator` trains on those.
        groups : array-like of shape (n_samples,) or "independent"
            Lesion or patient ids. Optional if `cv` is a `LesionKFold` with `lesions`.
        masks : sequence of n_samples masks, optional
            Ground-truth masks, to train any unfrozen segmenter inside `estimator`.
        sources : array-like of shape (n_samples,), optional
            The clinic or data set of each sample, which `estimator` also receives.

        Returns
        -------
        self
            The fitted classifier.
        """
        self._check_parameters()
        group_ids_by_image = getattr(self.cv, "lesions", None)
        if groups is None and group_ids_by_image:
            groups = look_up_groups(X, group_ids_by_image)
        y = check_labels(y)
        # Precomputed folds come from an outer fit, which has already grouped the near-duplicates.
        find_copies = not isinstance(self.cv, Folds)
        dataset = GroupedDataset(self.estimator, X, y, groups, masks, find_copies, sources)
        target_source, is_target = self._select_target(dataset)
        label_sets = encode_label_sets(y)
        is_positive = self._check_positive_samples(label_sets, dataset.groups, is_target)

        estimator = fill_target_source(self.estimator, target_source)
        self.__dict__.pop("_training_fingerprints", None)  # of an earlier holdout or `recalibrate`
        held_out_parts = []
        if self._needs_holdout():
            held_out_parts = self._fit_with_holdout(estimator, dataset, is_positive, is_target)
        else:
            if self._needs_folds(label_sets.membership[is_target], dataset.groups[is_target]):
                cv = _AUTO_FOLD_COUNT if self._is_cv_auto() else self.cv
                held_out_parts = predict_folds(estimator, dataset, cv, target_source)
            self.estimator_ = dataset.fit(estimator)
        self._fit_calibration(held_out_parts, dataset, is_target)
        return self

    def predict_proba(self, X: Samples) -> np.ndarray:
        """Return calibrated probabilities.

        Parameters
        ----------
        X : sequence of n_samples images, or any other input of `estimator`
            The samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns are in the order of `classes_`.
        """
        check_is_fitted(self, "estimator_")
        return self._calibrate_probabilities(self.estimator_.predict_proba(X))

    def predict(self, X: Samples) -> np.ndarray:
        """Return the labels at the operating point, which need not be the most probable ones.

        Parameters
        ----------
        X : sequence of n_samples images, or any other input of `estimator`
            The samples.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        return self._select_labels(self.predict_proba(X))

    @available_if(_has_class_thresholds)
    def predict_scores(self, X: Samples) -> np.ndarray:
        """Return scores that exceed 0.5 where a probability exceeds its class's threshold.

        They are for a scorer that cuts each class at 0.5, as MILK10k's does.

        Parameters
        ----------
        X : sequence of n_samples images, or any other input of `estimator`
            The samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            ``p / (p + class_thresholds_)`` for each probability p. A row does not sum to 1.
        """
        probabilities = self.predict_proba(X)
        if self.class_thresholds_ is None:
            raise NotFittedError("The model was fitted without class_thresholds; fit it again.")
        return probabilities / (probabilities + self.class_thresholds_)

    @available_if(_has_coverage)
    def predict_set(self, X: Samples) -> np.ndarray:
        """Return conformal prediction sets, which contain the true class at the rate `coverage`.

        Parameters
        ----------
        X : sequence of n_samples images, or any other input of `estimator`
            The samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), bool
            The columns are in the order of `classes_`. A set that would be empty contains the
            class that `predict` returns.
        """
        return self._select_sets(self.predict_proba(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def _check_parameters(self) -> None:
        check_float("sensitivity", self.sensitivity, 0, 1, closed=False)
        if self.coverage is not None:
            check_float("coverage", self.coverage, 0, 1, closed=False)
        check_flag("balanced", self.balanced)
        check_choice("class_thresholds", self.class_thresholds, (None, "f1"))

    def _select_target(self, dataset: GroupedDataset) -> tuple[SourceName | None, np.ndarray]:
        """Return the source to calibrate on, or None for all samples, and a mask of its samples."""
        target_source = self.target_source
        if target_source is None and dataset.sources is not None:
            target_source = find_nested_target_source(self.estimator)
        if target_source is not None:
            consequence = "the calibration uses all samples"
            is_target = find_target_samples(dataset.sources, target_source, consequence)
            if is_target.any():
                return target_source, is_target
        return None, np.ones(len(dataset), bool)

    def _check_positive_samples(
        self, label_sets: LabelSets, groups: np.ndarray, is_target: np.ndarray
    ) -> np.ndarray:
        """Return a mask of the samples of `positive_class`, or raise if they are too few."""
        positive_indices = find_positive_indices(self.positive_class, label_sets.classes.tolist())
        is_positive = mark_positive_labels(label_sets.membership, positive_indices)
        if self.positive_class is not None:
            check_positive_count(groups[is_positive], self.positive_class, self.sensitivity)
            target_groups = groups[is_positive & is_target]
            warn_about_target_count(target_groups, self.positive_class, self.sensitivity)
        return is_positive

    def _is_cv_auto(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "auto"

    def _needs_holdout(self) -> bool:
        estimators = list_nested_estimators(self.estimator, into_frozen=False)
        is_fine_tuned = any(
            isinstance(nested_estimator, FineTunedClassifier) for nested_estimator in estimators
        )
        return self._is_cv_auto() and is_fine_tuned

    def _needs_folds(self, is_class: np.ndarray, groups: np.ndarray) -> bool:
        threshold_parameters = (self.positive_class, self.coverage, self.class_thresholds)
        has_threshold = any(value is not None for value in threshold_parameters)
        return has_threshold or int(drop_rare_labels(is_class, groups).any(axis=0).sum()) >= 2

    def _fit_with_holdout(
        self,
        estimator: BaseEstimator,
        dataset: GroupedDataset,
        is_positive: np.ndarray,
        is_target: np.ndarray,
    ) -> list[HeldOutProbabilities]:
        """Fit `estimator_` once, and return its probabilities for any holdout set."""
        holdout_indices = select_source_holdout(
            dataset, is_target, is_positive, self.sensitivity, self.coverage
        )
        is_training = ~np.isin(dataset.groups, dataset.groups[holdout_indices])
        self.estimator_ = dataset.fit(estimator, np.flatnonzero(is_training))
        if not len(holdout_indices):
            return []
        holdout_set = dataset.select_samples(holdout_indices)
        self._training_fingerprints = compute_fingerprints(
            holdout_set.sample_images.refs, get_cache_option(estimator)
        )
        predictions = predict_classes(self.estimator_, holdout_set)
        return [HeldOutProbabilities(holdout_indices, predictions.probabilities)]

    def _fit_calibration(
        self, parts: list[HeldOutProbabilities], dataset: GroupedDataset, is_target: np.ndarray
    ) -> None:
        """Fit the scaling and the thresholds to out-of-sample probabilities, and summarize them."""
        self.classes_ = np.asarray(get_final_estimator(self.estimator_).classes_)
        self._positive = find_positive_indices(self.positive_class, self.classes_.tolist())
        is_class = make_membership(dataset.y, self.classes_)
        training_prior = estimate_class_prior(is_class, dataset.groups)
        self.class_prior_ = estimate_class_prior(
            is_class[is_target], dataset.groups[is_target], training_prior
        )
        initial_offsets = compute_initial_offsets(self.estimator, training_prior, self.class_prior_)

        probabilities = merge_probabilities(parts, self.classes_, is_class)
        has_prediction = probabilities.any(axis=1)
        probabilities = probabilities[has_prediction]
        is_class = is_class[has_prediction]
        groups = dataset.groups[has_prediction]
        self.temperature_, self.offsets_ = fit_scaling(
            probabilities, is_class, groups, self.class_prior_, initial_offsets
        )
        calibrated = self._calibrate_probabilities(probabilities)
        is_positive = mark_positive_labels(is_class, self._positive)
        self._fit_thresholds(calibrated, is_class, is_positive, groups)
        # `validate` derives the internal validation scores from this summary.
        is_exact = is_class.sum(axis=1) == 1
        self._summary = self._summarize_predictions(
            true=is_class[is_exact].argmax(axis=1),
            predicted=self.classes_.searchsorted(self._select_labels(calibrated[is_exact])),
            probabilities=calibrated[is_exact],
            lesions=groups[is_exact],
            classes=self.classes_,
            positive_indices=self._positive,
        )
