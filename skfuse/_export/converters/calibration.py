"""The converter of `CalibratedClassifier`."""

import numpy as np

from ...evaluation._calibration import temperature_scaling
from ...evaluation._calibration.classifier import CalibratedClassifier
from ..context import Data, ExportContext, Prediction
from ..graph.tensor import Tensor, where


def convert_calibrator(
    context: ExportContext, calibrator: CalibratedClassifier, X: Data
) -> Prediction:
    """Calibrate the classifier's probabilities, and apply the decision rule and the thresholds."""
    inner_prediction = context.predict(calibrator.estimator_, X, "estimator")
    uncalibrated = context.get_probabilities(calibrator.estimator_, inner_prediction)
    logits = uncalibrated.maximum(temperature_scaling._MIN_PROBABILITY).apply("Log")
    scaled_logits = logits / calibrator.temperature_ + calibrator.offsets_
    probabilities = scaled_logits.apply("Softmax", axis=1)
    class_indices = _select_classes(calibrator, probabilities)
    if calibrator.coverage is None or calibrator.set_thresholds_ is None:
        return Prediction(probabilities, class_indices)
    prediction_sets = probabilities >= calibrator.set_thresholds_
    is_empty = ~prediction_sets.any(axis=1).unsqueeze(1)
    is_predicted = class_indices.unsqueeze(1).equals(np.arange(len(calibrator.classes_)))
    return Prediction(probabilities, class_indices, prediction_sets | (is_empty & is_predicted))


def _select_classes(calibrator: CalibratedClassifier, probabilities: Tensor) -> Tensor:
    """Return the indices of the labels that `CalibratedClassifier._select_labels` returns."""
    class_scores = probabilities / calibrator._get_class_divisors()
    if calibrator.threshold_ is not None:
        is_positive_class = np.isin(np.arange(len(calibrator.classes_)), calibrator._positive)
        positive_scores = (probabilities * is_positive_class).sum(axis=1, keepdims=True)
        is_allowed = (positive_scores >= calibrator.threshold_) ^ ~is_positive_class
        class_scores = where(is_allowed, class_scores, -np.inf)
    return class_scores.argmax(axis=1)
