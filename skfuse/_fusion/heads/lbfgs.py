"""Preconditioned L-BFGS. The implementations in torch and SciPy take no preconditioner."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

type VectorFunction = Callable[[Tensor], Tensor]

_HISTORY_SIZE = 12
_CONVERGENCE_WINDOW = 3  # steps
_MAX_BACKTRACKS = 20
_BACKTRACKING_FACTOR = 0.3
_ARMIJO_CONSTANT = 1e-4


class _CurvaturePair(NamedTuple):
    step: Tensor
    gradient_change: Tensor
    preconditioned_change: Tensor  # `gradient_change`, multiplied by the preconditioner
    curvature: float  # step @ gradient_change


def minimize_lbfgs(
    objective: VectorFunction,
    initial_point: Tensor,
    precondition: VectorFunction,
    max_iter: int,
    tol: float,
) -> tuple[Tensor, int]:
    """Return the minimizer of `objective` and the number of steps.

    It stops once three consecutive steps together lower the loss by no more than `tol`.
    `precondition` multiplies a vector by an approximation of the inverse Hessian.
    """
    point = initial_point
    history = deque[_CurvaturePair](maxlen=_HISTORY_SIZE)
    loss, gradient = _evaluate_objective(objective, point)
    preconditioned_gradient = precondition(gradient)
    loss_history = [loss]
    while len(loss_history) <= max_iter and _is_decreasing(loss_history, tol):
        step = -_apply_inverse_hessian(gradient, preconditioned_gradient, history)
        for _ in range(_MAX_BACKTRACKS):
            new_loss, new_gradient = _evaluate_objective(objective, point + step)
            if new_loss <= loss + _ARMIJO_CONSTANT * float(gradient @ step):
                break
            step = step * _BACKTRACKING_FACTOR
        else:
            break  # no step lowers the loss at this floating-point precision

        new_preconditioned_gradient = precondition(new_gradient)
        gradient_change = new_gradient - gradient
        curvature = float(step @ gradient_change)
        if curvature > 0:
            preconditioned_change = new_preconditioned_gradient - preconditioned_gradient
            history.append(_CurvaturePair(step, gradient_change, preconditioned_change, curvature))
        point = point + step
        loss = new_loss
        gradient = new_gradient
        preconditioned_gradient = new_preconditioned_gradient
        loss_history.append(loss)
    return point, len(loss_history) - 1


def _evaluate_objective(objective: VectorFunction, point: Tensor) -> tuple[float, Tensor]:
    """Return the loss and its gradient at `point`."""
    with torch.enable_grad():
        variable = point.detach().requires_grad_()
        loss = objective(variable)
        return loss.item(), torch.autograd.grad(loss, variable)[0]


def _is_decreasing(loss_history: list[float], tol: float) -> bool:
    if len(loss_history) <= _CONVERGENCE_WINDOW:
        return True
    return loss_history[-1 - _CONVERGENCE_WINDOW] - loss_history[-1] > tol


def _apply_inverse_hessian(
    gradient: Tensor, preconditioned_gradient: Tensor, history: deque[_CurvaturePair]
) -> Tensor:
    """Multiply `gradient` by the inverse Hessian that `history` implies.

    This is the two-loop recursion (Nocedal and Wright, 2006, algorithm 7.4).
    """
    direction = preconditioned_gradient
    alphas = []
    for pair in reversed(history):
        alpha = float(pair.step @ gradient) / pair.curvature
        gradient = gradient.sub(pair.gradient_change, alpha=alpha)
        direction = direction.sub(pair.preconditioned_change, alpha=alpha)
        alphas.append(alpha)
    if history:
        last_pair = history[-1]
        squared_change = last_pair.gradient_change @ last_pair.preconditioned_change
        direction = direction * last_pair.curvature / squared_change
    for pair, alpha in zip(history, reversed(alphas), strict=True):
        beta = float(pair.gradient_change @ direction) / pair.curvature
        direction = direction.add(pair.step, alpha=alpha - beta)
    return direction
