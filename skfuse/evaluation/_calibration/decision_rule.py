"""The thresholds of a calibrated classifier, and how they turn probabilities into labels."""

import numpy as np
from sklearn.exceptions import NotFittedError

from ..._labels.key_class import ClassSelection
from .._cross_validation.classification import DEFAULT_REASON
from .temperature_scaling import TemperatureScaling
from .thresholds import fit_f1_thresholds, fit_set_thresholds, fit_threshold

_BALANCED_REASON = "most probable once all classes count as equally common"
_F1_REASON = "highest probability relative to its class's threshold for macro F1"


class DecisionRuleMixin:
    """The methods of `CalibratedClassifier` that work on probabilities, and not on `X`."""

    positive_class: ClassSelection
    sensitivity: float
    coverage: float | None
    balanced: bool
    class_thresholds: str | None
    classes_: np.ndarray
    class_prior_: np.ndarray
    temperature_: float
    offsets_: np.ndarray
    _positive: np.ndarray  # the indices of the classes that `positive_class` names

    def _fit_thresholds(
        self,
        calibrated: np.ndarray,
        is_class: np.ndarray,
        is_positive: np.ndarray,
        groups: np.ndarray,
    ) -> None:
        """Set all thresholds from `calibrated` out-of-sample probabilities."""
        self.threshold_: float | None = None
        self.set_thresholds_: np.ndarray | None = None
        self.class_thresholds_: np.ndarray | None = None
        if self.class_thresholds is not None:
            self.class_thresholds_ = fit_f1_thresholds(calibrated, groups, self.class_prior_)
        if self.positive_class is not None:
            positive_scores = calibrated[:, self._positive].sum(axis=1)
            self.threshold_ = fit_threshold(positive_scores, is_positive, groups, self.sensitivity)
        if self.coverage is not None:
            self.set_thresholds_ = fit_set_thresholds(
                calibrated, is_class, groups, self.coverage, self.classes_
            )

    def _calibrate_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        return TemperatureScaling(self.temperature_, self.offsets_).calibrate(probabilities)

    def _get_class_divisors(self) -> np.ndarray:
        """Return what the decision rule divides each probability by, before it takes the best."""
        if self.class_thresholds_ is not None:
            return self.class_thresholds_
        return self.class_prior_ if self.balanced else np.ones(len(self.classes_))

    def _select_labels(self, probabilities: np.ndarray) -> np.ndarray:
        """Apply the decision rule to calibrated `probabilities`."""
        class_scores = probabilities / self._get_class_divisors()
        if self.threshold_ is not None:
            is_positive_class = np.isin(np.arange(len(self.classes_)), self._positive)
            reaches_threshold = probabilities[:, is_positive_class].sum(axis=1) >= self.threshold_
            class_scores[np.ix_(reaches_threshold, ~is_positive_class)] = -np.inf
            class_scores[np.ix_(~reaches_threshold, is_positive_class)] = -np.inf
        return self.classes_[class_scores.argmax(axis=1)]

    def _select_sets(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the prediction sets for calibrated `probabilities`."""
        if self.set_thresholds_ is None:
            raise NotFittedError("The model was fitted without coverage; fit or recalibrate it.")
        prediction_sets = probabilities >= self.set_thresholds_
        is_empty = ~prediction_sets.any(axis=1)
        fallback_labels = self._select_labels(probabilities[is_empty])
        prediction_sets[is_empty] = fallback_labels[:, None] == self.classes_
        return prediction_sets

    def _predict_from_probabilities(
        self, uncalibrated: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Return labels, probabilities and any sets, so that `screen` needs only one pass."""
        probabilities = self._calibrate_probabilities(uncalibrated)
        prediction_sets = None if self.coverage is None else self._select_sets(probabilities)
        return self._select_labels(probabilities), probabilities, prediction_sets

    def _explain_decision_rule(self, predicted: np.ndarray) -> np.ndarray:
        """Return the reason for each `predicted` label, assuming it is not the most probable."""
        default_reason = _BALANCED_REASON if self.balanced else DEFAULT_REASON
        if self.class_thresholds_ is not None:
            default_reason = _F1_REASON
        if self.threshold_ is None:
            return np.full(len(predicted), default_reason)
        positive_labels = self.classes_[np.atleast_1d(self._positive)]
        probability_sum = " + ".join(f"p_{label}" for label in positive_labels)
        threshold_text = f"the threshold of {self.threshold_:.3g}"
        positive_reason = (
            f"{probability_sum} reaches {threshold_text}, set for a sensitivity of "
            f"{self.sensitivity:g}"
        )
        negative_reason = f"{probability_sum} is under {threshold_text}"
        if default_reason != DEFAULT_REASON:
            negative_reason = default_reason
        return np.where(np.isin(predicted, positive_labels), positive_reason, negative_reason)
