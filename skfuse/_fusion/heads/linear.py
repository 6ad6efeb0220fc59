"""Multinomial logistic regression on centered blocks, with one L2 penalty for each block."""

import torch
from torch import Tensor

from ..block_weighting import compute_gram_matrix
from .base import SolverConfig, TrainingTargets
from .debias import compute_intercept_shift
from .lbfgs import minimize_lbfgs

# These two define the preconditioner, so they affect only the speed of convergence.
_CURVATURE = 0.05  # an estimate of p(1 - p)
_RESIDUAL_VARIANCE = 0.05  # of the features outside the principal axes


class _Objective:
    """The penalized cross-entropy. Each class's parameters are its coefficients and intercept."""

    def __init__(
        self, features: Tensor, column_penalties: Tensor, targets: TrainingTargets
    ) -> None:
        self.features = features
        self.column_penalties = column_penalties
        self.class_count = targets.class_count
        self.targets = targets

    def compute_logits(self, parameters: Tensor) -> Tensor:
        """Return (n_classes, n_samples) logits, twice as fast as in the transposed layout."""
        return parameters[:, :-1] @ self.features.T + parameters[:, -1:]

    def compute_loss(self, flat_parameters: Tensor) -> Tensor:
        """Return the objective's value."""
        parameters = flat_parameters.view(self.class_count, -1)
        penalty_term = (parameters[:, :-1].square() @ self.column_penalties).sum() / 2
        return penalty_term + self.targets.compute_loss(self.compute_logits(parameters))


class _Preconditioner:
    """The inverse of a Hessian that has the data's curvature only on the principal axes."""

    def __init__(
        self,
        block_axes: list[Tensor],
        block_scores: list[Tensor],
        column_penalties: Tensor,
        targets: TrainingTargets,
    ) -> None:
        self.block_axes = block_axes
        self.widths = [axes.shape[0] for axes in block_axes]
        self.axis_counts = [axes.shape[1] for axes in block_axes]
        self.class_count = targets.class_count
        self.diagonal = column_penalties + _CURVATURE * _RESIDUAL_VARIANCE

        blocks = zip(self.diagonal.split(self.widths), block_axes, strict=True)
        axis_diagonal = torch.cat([diagonal @ axes.square() for diagonal, axes in blocks])
        score_gram = compute_gram_matrix(torch.cat(block_scores, dim=1), targets.loss_weights)
        axis_diagonal = axis_diagonal.clamp_min(self.diagonal.min()).to(score_gram.device).double()
        inverse_hessian = torch.linalg.inv(_CURVATURE * score_gram + axis_diagonal.diag())
        self.axis_correction = (inverse_hessian - (1 / axis_diagonal).diag()).to(self.diagonal)

    def __call__(self, flat_gradient: Tensor) -> Tensor:
        gradient = flat_gradient.view(self.class_count, -1)
        coef_gradient = gradient[:, :-1]
        blocks = zip(coef_gradient.split(self.widths, dim=1), self.block_axes, strict=True)
        axis_gradient = torch.cat([block @ axes for block, axes in blocks], dim=1)
        axis_steps = (axis_gradient @ self.axis_correction).split(self.axis_counts, dim=1)
        blocks = zip(axis_steps, self.block_axes, strict=True)
        correction = torch.cat([step @ axes.T for step, axes in blocks], dim=1)
        coef_step = coef_gradient / self.diagonal + correction
        intercept_step = gradient[:, -1:] / _CURVATURE
        return torch.cat([coef_step, intercept_step], dim=1).flatten()


def fit_linear_head(
    features: Tensor,
    block_axes: list[Tensor],
    block_scores: list[Tensor],
    block_penalties: Tensor,
    targets: TrainingTargets,
    solver: SolverConfig,
) -> tuple[dict[str, Tensor], int]:
    """Return the head's "coef" and "intercept", and the L-BFGS step count.

    `block_axes` and `block_scores` are each block's result of `compute_principal_axes`.
    """
    widths = [len(axes) for axes in block_axes]
    class_count = targets.class_count
    repeat_counts = torch.tensor(widths, device=block_penalties.device)
    column_penalties = block_penalties.repeat_interleave(repeat_counts).to(features)
    objective = _Objective(features, column_penalties, targets)
    preconditioner = _Preconditioner(block_axes, block_scores, column_penalties, targets)
    initial_point = features.new_zeros(class_count * (len(column_penalties) + 1))
    solution, step_count = minimize_lbfgs(
        objective.compute_loss, initial_point, preconditioner, solver.max_iter, solver.tol
    )
    parameters = solution.view(class_count, -1)
    intercept = parameters[:, -1]
    if solver.debias:
        blocks = features.split(widths, dim=1)
        scores, squared_residuals = _scale_to_unit_penalty(blocks, block_scores, block_penalties)
        logits = objective.compute_logits(parameters)
        intercept = intercept + compute_intercept_shift(logits, targets, scores, squared_residuals)
    return {"coef": parameters[:, :-1], "intercept": intercept}, step_count


def _scale_to_unit_penalty(
    blocks: tuple[Tensor, ...], block_scores: list[Tensor], block_penalties: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the scores, and the squared norms outside the axes, scaled to a penalty of 1."""
    squared_norms = []
    scaled_scores = []
    for block, scores, penalty in zip(blocks, block_scores, block_penalties.tolist(), strict=True):
        squared_norms.append(block.norm(dim=1).square() / penalty)
        scaled_scores.append(scores / penalty**0.5)
    joined_scores = torch.cat(scaled_scores, dim=1)
    squared_residuals = torch.stack(squared_norms).sum(dim=0) - joined_scores.square().sum(dim=1)
    return joined_scores, squared_residuals.clamp_min(0)
