"""Intercept correction for the bias toward majority classes that overfitting causes.

With many features, a head fits the few samples of a rare class so closely that their class weight
has no effect, and on new samples it favors the majority classes again. One Newton step
approximates each sample's leave-one-out logits (Rad and Maleki, 2020), and the intercepts are
refitted on those. Correlated samples, such as images of one lesion, make the correction too
small, but cannot cause data leakage.
"""

from functools import partial

import torch
from torch import Tensor

from ..block_weighting import compute_gram_matrix
from .base import TrainingTargets
from .lbfgs import minimize_lbfgs

_SHIFT_PENALTY = 1e-3
_MAX_STEPS = 50
_TOLERANCE = 1e-6


def compute_intercept_shift(
    logits: Tensor, targets: TrainingTargets, scores: Tensor, squared_residuals: Tensor
) -> Tensor:
    """Return the (n_classes,) correction to add to the intercepts.

    `logits` has shape (n_classes, n_samples). `scores` are the samples' coordinates on the
    principal axes, and `squared_residuals` their squared norms outside those axes, both scaled
    so that the L2 penalty is 1. The residuals of different samples are assumed orthogonal.
    """
    counts = targets.debias_counts
    gradients, curvatures = targets.compute_derivatives(logits)
    weight_per_count = torch.where(counts > 0, targets.loss_weights / counts, 0)
    curvatures = weight_per_count * curvatures
    curvatures = curvatures / (1 + curvatures * squared_residuals)
    class_leverages = [
        squared_residuals + _compute_leverages(scores, class_curvatures, counts)
        for class_curvatures in curvatures
    ]
    leverages = torch.stack(class_leverages)
    held_out_logits = logits + leverages * weight_per_count * gradients

    compute_loss = partial(_compute_shift_loss, held_out_logits, targets)
    initial_shift = logits.new_zeros(len(logits))
    shift, _ = minimize_lbfgs(compute_loss, initial_shift, torch.clone, _MAX_STEPS, _TOLERANCE)
    return shift


def _compute_leverages(scores: Tensor, curvatures: Tensor, counts: Tensor) -> Tensor:
    """Return the change in each sample's logit per unit of its gradient, if it is left out."""
    hessian = compute_gram_matrix(scores, curvatures * counts)
    hessian.diagonal().add_(1)
    cholesky_factor = torch.linalg.cholesky(hessian).to(scores)
    whitened_scores = torch.linalg.solve_triangular(cholesky_factor, scores.T, upper=False)
    leverages = whitened_scores.square_().sum(dim=0)
    return leverages / (1 - curvatures * leverages).clamp_min(1e-3)  # Sherman-Morrison


def _compute_shift_loss(logits: Tensor, targets: TrainingTargets, shift: Tensor) -> Tensor:
    return _SHIFT_PENALTY * shift.square().sum() + targets.compute_loss(logits + shift[:, None])
