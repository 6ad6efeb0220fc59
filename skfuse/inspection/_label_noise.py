"""Estimate the true class of each case from its predicted probabilities and its noisy label.

A class-balanced classifier that was trained on noisy labels gives neither the data's prior nor
the probabilities of the true class. So both of these are fitted to the given labels together:

- The true class has the probabilities ``softmax(log_probabilities @ coef + intercept)``, where
  the intercept includes the class frequencies of the case's source.
- With probability ``rates[j]``, the label is replaced by class j, whatever the image shows.

The second term explains the labels that are improbable however the first is calibrated. It is a
noise adaptation layer (Goldberger and Ben-Reuven, 2017) with one rate for each class.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

_DEFAULT_ERROR_RATE = 0.02
_MAX_STEPS = 200
_POOLED_CASE_COUNT = 20  # the weight of the overall class frequencies in those of a source

# Penalties of the squared parameters, relative to the log-likelihood of one case.
_SCALE_PENALTY = 2.0
_MIXING_PENALTY = 50.0
_INTERCEPT_PENALTY = 2.0  # keeps a rare class that the model misses from being explained as noise
_RATE_PENALTY = 0.5
_CLASS_RATE_PENALTY = 5.0


class NoiseModel(NamedTuple):
    """The distribution of the true classes and of the label errors."""

    class_probabilities: np.ndarray  # (n_cases, n_classes), before a case's label is known
    rates: np.ndarray  # (n_classes,): the probability that a label is replaced by each class

    def compute_label_likelihoods(self, membership: np.ndarray) -> np.ndarray:
        """Return the probability of each case's label under each true class."""
        return (1 - self.rates.sum()) * membership + (membership @ self.rates)[:, None]


def fit_noise_model(
    log_probabilities: np.ndarray, membership: np.ndarray, sources: np.ndarray
) -> NoiseModel:
    """Fit by penalized maximum likelihood. The first two arrays have shape (n_cases, n_classes).

    `membership` marks the classes that each case's label allows: at least one. `sources` has an
    integer code for each case; each source has its own class frequencies.
    """
    objective = _Objective(log_probabilities, membership, sources)
    solution = minimize(
        objective.compute_loss_and_gradient,
        np.zeros(len(objective.penalties)),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": _MAX_STEPS},
    )
    return objective.make_model(solution.x)


class _Objective:
    """The penalized negative log-likelihood of the given labels.

    The parameters are offsets from a default: a common scale of the logits, a matrix that mixes
    them, the intercepts, a common logit of the rates, and each class's logit. With few cases,
    the penalties keep the model near that default.
    """

    def __init__(
        self, log_probabilities: np.ndarray, membership: np.ndarray, sources: np.ndarray
    ) -> None:
        self.class_count = membership.shape[1]
        self.membership = membership.astype(float)
        # Centering makes the result independent of the prior that the classifier assumed.
        logits = log_probabilities - log_probabilities.mean(axis=1, keepdims=True)
        self.logits = logits - logits.mean(axis=0)
        self.log_prior = np.log(_count_classes_by_source(self.membership, sources))
        sizes = [1, self.class_count**2, self.class_count, 1, self.class_count]
        self.split_indices = np.cumsum(sizes)[:-1]
        penalties = [
            _SCALE_PENALTY,
            _MIXING_PENALTY,
            _INTERCEPT_PENALTY,
            _RATE_PENALTY,
            _CLASS_RATE_PENALTY,
        ]
        self.penalties = np.repeat(penalties, sizes)

    def make_model(self, parameters: np.ndarray) -> NoiseModel:
        """Return the model that `parameters` describe."""
        scale, mixing, intercept, common_rate, class_rates = np.split(
            parameters, self.split_indices
        )
        coef = (1 + scale) * np.eye(self.class_count) + mixing.reshape(self.class_count, -1)
        class_probabilities = softmax(self.logits @ coef + self.log_prior + intercept, axis=1)
        rate_logits = np.log(_DEFAULT_ERROR_RATE / self.class_count) + common_rate + class_rates
        rates = softmax([*rate_logits, 0])[:-1]
        return NoiseModel(class_probabilities, rates)

    def compute_loss_and_gradient(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the objective's value and its gradient."""
        model = self.make_model(parameters)
        joint_probabilities = model.class_probabilities * model.compute_label_likelihoods(
            self.membership
        )
        likelihoods = joint_probabilities.sum(axis=1)
        logit_gradient = model.class_probabilities - joint_probabilities / likelihoods[:, None]
        coef_gradient = self.logits.T @ logit_gradient
        replacement_counts = model.rates * ((1 / likelihoods) @ self.membership)
        rate_gradient = len(likelihoods) * model.rates - replacement_counts
        gradient = np.concatenate(
            [
                [coef_gradient.trace()],
                coef_gradient.ravel(),
                logit_gradient.sum(axis=0),
                [rate_gradient.sum()],
                rate_gradient,
            ]
        )
        loss = self.penalties @ parameters**2 / 2 - np.log(likelihoods).sum()
        return loss, gradient + self.penalties * parameters


def _count_classes_by_source(membership: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Return for each case the smoothed class counts of its source, as (n_cases, n_classes)."""
    label_weights = membership / membership.sum(axis=1, keepdims=True)
    source_counts = np.zeros((sources.max() + 1, membership.shape[1]))
    np.add.at(source_counts, sources, label_weights)
    pooled_counts = source_counts.sum(axis=0) + 1
    return source_counts[sources] + _POOLED_CASE_COUNT * pooled_counts / pooled_counts.sum()
