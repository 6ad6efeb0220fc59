"""Temperature scaling with an offset for each class."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit, log_softmax, logit, logsumexp, softmax

_MIN_PROBABILITY = 1e-12  # keeps logarithms finite
_MIN_INVERSE_TEMPERATURE = 0.01
_L2_PENALTY = 0.2  # on parameter changes, which regularizes small samples


class TemperatureScaling(NamedTuple):
    """The calibration ``softmax(log(probabilities) / temperature + offsets)``."""

    temperature: float
    offsets: np.ndarray  # (n_classes,)

    def calibrate(self, probabilities: np.ndarray) -> np.ndarray:
        """Return calibrated probabilities of shape (n_samples, n_classes)."""
        return softmax(_compute_logits(probabilities) / self.temperature + self.offsets, axis=1)

    def refit(
        self,
        probabilities: np.ndarray,
        is_class: np.ndarray,
        is_fitted_class: np.ndarray,
        penalty: float = _L2_PENALTY,
    ) -> TemperatureScaling:
        """Return the scaling that minimizes the penalized log loss, starting from this one.

        Parameters
        ----------
        probabilities : ndarray of shape (n_samples, n_classes)
            Uncalibrated probabilities.
        is_class : ndarray of shape (n_samples, n_classes), bool
            The classes that are compatible with each sample's label. Samples with none are
            ignored, and classes with identical columns share one offset change.
        is_fitted_class : ndarray of shape (n_classes,), bool
            The classes to fit. The others keep their offsets.
        penalty : float
            The precision of a Gaussian prior on the change of each parameter.
        """
        selection = np.ix_(is_class.any(axis=1), is_fitted_class)
        loss = _PenalizedLogLoss(
            TemperatureScaling(self.temperature, self.offsets[is_fitted_class]),
            _compute_logits(probabilities[selection]),
            is_class[selection],
            penalty,
        )
        parameter_count = len(loss.penalties)
        inverse_temperature = 1 / self.temperature
        temperature_bounds = (_MIN_INVERSE_TEMPERATURE - inverse_temperature, None)
        bounds = [temperature_bounds] + [(None, None)] * (parameter_count - 1)
        changes = minimize(loss, np.zeros(parameter_count), jac=True, bounds=bounds).x
        offsets = self.offsets.copy()
        offsets[is_fitted_class] += changes[1:][loss.offset_indices]
        return TemperatureScaling(float(1 / (inverse_temperature + changes[0])), offsets)

    def limit_class(
        self, probabilities: np.ndarray, class_index: int, max_mean: float
    ) -> TemperatureScaling:
        """Lower one class's offset until its mean calibrated probability is at most `max_mean`."""
        class_probabilities = self.calibrate(probabilities)[:, class_index]
        if class_probabilities.mean() <= max_mean:
            return self
        log_odds = logit(class_probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
        lowest_shift = logit(max_mean) - log_odds.max() - 1
        offsets = self.offsets.copy()
        offsets[class_index] += brentq(
            lambda shift: expit(log_odds + shift).mean() - max_mean, lowest_shift, 1
        )
        return TemperatureScaling(self.temperature, offsets)


class _PenalizedLogLoss:
    """The objective of `refit`, as a function of the parameter changes.

    The first change is that of the inverse temperature, and the others are those of the offsets.
    """

    def __init__(
        self, initial: TemperatureScaling, logits: np.ndarray, is_class: np.ndarray, penalty: float
    ) -> None:
        self.initial = initial
        self.logits = logits
        self.is_class = is_class
        # The index of each class's offset change
        self.offset_indices = np.unique(is_class, axis=1, return_inverse=True)[1].ravel()
        self.penalties = penalty * np.r_[1, np.bincount(self.offset_indices)]

    def __call__(self, changes: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss and its gradient."""
        inverse_temperature = 1 / self.initial.temperature + changes[0]
        scaled_logits = inverse_temperature * self.logits + self.initial.offsets
        log_probabilities = log_softmax(scaled_logits + changes[1:][self.offset_indices], axis=1)
        # The likelihood of a coarse label is the sum of its classes' probabilities.
        label_log_probabilities = np.where(self.is_class, log_probabilities, -np.inf)
        log_likelihood = logsumexp(label_log_probabilities, axis=1).sum()

        residuals = np.exp(log_probabilities) - softmax(label_log_probabilities, axis=1)
        temperature_gradient = (residuals * self.logits).sum()
        offset_gradients = np.bincount(self.offset_indices, residuals.sum(axis=0))
        gradient = np.r_[temperature_gradient, offset_gradients] + self.penalties * changes
        return self.penalties @ changes**2 / 2 - log_likelihood, gradient


def _compute_logits(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.clip(probabilities, _MIN_PROBABILITY, None))
