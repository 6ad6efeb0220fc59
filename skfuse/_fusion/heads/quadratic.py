"""A softmax head that is linear in the normalized blocks and quadratic in their principal axes.

It is the second-order expansion of the Gaussian kernel exp(cosine - 1), fitted in the primal:
it stores no sample, and its cost is linear in the sample count.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from ..._cache.store import ArrayDict
from ..._utils.microaggregation import MIN_LESIONS
from ..block_weighting import compute_gram_matrix
from ..disclosure import DisclosureUnits
from ..fusions import Products
from .base import SolverConfig, TrainingTargets
from .debias import compute_intercept_shift
from .lbfgs import minimize_lbfgs
from .quadratic_features import Decomposition, compute_quadratic_forms, get_pair_indices

# Prior variances of the linear and the quadratic term, for samples of unit norm. For "all",
# they are the Taylor coefficients 1 / e and 1 / 2e.
_TERM_VARIANCES = {"all": (0.37, 0.185), "between_blocks": (0.5, 0.25)}
_LEADING_PAIRS = 128  # the products that the preconditioner materializes
_DEBIAS_FEATURES = 128
_INITIAL_CURVATURE = 0.05  # an estimate of p(1 - p), which affects only the speed
_RESIDUAL_STEP = 0.3  # the inverse curvature outside the leading features; affects only speed
_WARM_START_STEPS = 30
_WARM_START_TOLERANCE = 1e-3


class _Objective:
    """The penalized cross-entropy, over centered features scaled so that the penalty is 1.

    The parameters have a row for each class: the linear coefficients, those of the products, and
    the intercept. The leading features are the scores, the products of largest variance and a
    constant. They account for most of the curvature, and are few enough to materialize.
    """

    def __init__(
        self,
        normalized: Tensor,
        decomposition: Decomposition,
        scores: Tensor,
        linear_scale: float,
        pair_scales: Tensor,
        targets: TrainingTargets,
    ) -> None:
        self.normalized = normalized
        self.axes = decomposition.axes
        self.scores = scores.T.contiguous().T  # the layout in which the forms are fastest
        self.linear_scale = linear_scale
        self.pair_scales = pair_scales
        self.targets = targets
        self.class_count = targets.class_count
        self.parameter_counts = [normalized.shape[1], len(pair_scales), 1]

        first_axes, second_axes = get_pair_indices(scores.shape[1], scores.device)
        self.column_means = targets.loss_weights @ normalized
        second_moments = scores.T @ (scores * targets.loss_weights[:, None])
        self.pair_means = second_moments[first_axes, second_axes]
        axis_variances = targets.loss_weights @ scores.square()
        pair_variances = axis_variances[first_axes] * axis_variances[second_axes]
        pair_variances = pair_variances * pair_scales.square()
        self.leading_pairs = pair_variances.topk(min(_LEADING_PAIRS, len(first_axes))).indices
        first_scores = scores[:, first_axes[self.leading_pairs]]
        second_scores = scores[:, second_axes[self.leading_pairs]]
        leading_products = first_scores * second_scores * pair_scales[self.leading_pairs]
        leading = torch.cat([decomposition.scores * linear_scale, leading_products], dim=1)
        self.leading_features = F.pad(leading - targets.loss_weights @ leading, (0, 1), value=1)
        self.leading_counts = [self.axes.shape[1], len(self.leading_pairs), 1]
        initial_curvature = _INITIAL_CURVATURE * targets.loss_weights[None]
        self.inverse_hessians = self._invert_hessians(initial_curvature)

    def fit_leading_features(self) -> Tensor:
        """Fit on the leading features, and update the preconditioner with that fit's curvature."""
        initial_point = self.normalized.new_zeros(self.class_count * sum(self.leading_counts))
        solution, _ = minimize_lbfgs(
            self._compute_leading_loss,
            initial_point,
            self._apply_leading_preconditioner,
            _WARM_START_STEPS,
            _WARM_START_TOLERANCE,
        )
        leading = solution.view(self.class_count, -1)
        _, curvatures = self.targets.compute_derivatives(leading @ self.leading_features.T)
        self.inverse_hessians = self._invert_hessians(self.targets.loss_weights * curvatures)
        return self._expand_leading(leading).flatten()

    def compute_loss(self, flat_parameters: Tensor) -> Tensor:
        """Return the objective's value."""
        return self._compute_penalized_loss(self.compute_logits(flat_parameters), flat_parameters)

    def compute_logits(self, flat_parameters: Tensor) -> Tensor:
        """Return (n_classes, n_samples) logits, up to a constant for each sample."""
        coef, pair_coef, intercept = self.unscale_parameters(flat_parameters)
        # Softmax depends only on differences, which saves one class's quadratic form.
        quadratic_forms = compute_quadratic_forms(pair_coef[1:] - pair_coef[:1], self.scores)
        quadratic_logits = F.pad(quadratic_forms, (0, 0, 1, 0))
        return coef @ self.normalized.T + quadratic_logits + intercept[:, None]

    def unscale_parameters(self, flat_parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the coefficients and the intercepts for the unscaled, uncentered features."""
        linear, pairs, intercept = flat_parameters.view(self.class_count, -1).split(
            self.parameter_counts, dim=1
        )
        coef = linear * self.linear_scale
        pair_coef = pairs * self.pair_scales
        offset = coef @ self.column_means + pair_coef @ self.pair_means
        return coef, pair_coef, intercept[:, 0] - offset

    def apply_preconditioner(self, flat_gradient: Tensor) -> Tensor:
        """Apply the inverse Hessians on the leading features, and a constant elsewhere."""
        gradient = flat_gradient.view(self.class_count, -1)
        # Projecting twice keeps the operator positive definite although the axes are rounded.
        leading = self._select_leading(gradient)
        residual = _RESIDUAL_STEP * (gradient - self._expand_leading(leading))
        solved = self._apply_leading_preconditioner(leading).view_as(leading)
        step = residual + self._expand_leading(solved - self._select_leading(residual))
        return step.flatten()

    def compute_squared_norms(self) -> Tensor:
        """Return each sample's squared norm in the centered and scaled feature space."""
        linear_norms = (self.normalized - self.column_means).norm(dim=1) * self.linear_scale
        pair_variances = self.pair_scales.square()[None]
        squares = compute_quadratic_forms(pair_variances, self.scores.square())[0]
        cross_terms = compute_quadratic_forms(pair_variances * self.pair_means, self.scores)[0]
        mean_square = pair_variances[0] @ self.pair_means.square()
        return linear_norms.square() + squares - 2 * cross_terms + mean_square

    def _compute_penalized_loss(self, logits: Tensor, flat_parameters: Tensor) -> Tensor:
        coefficients = flat_parameters.view(self.class_count, -1)[:, :-1]
        return coefficients.square().sum() / 2 + self.targets.compute_loss(logits)

    def _compute_leading_loss(self, flat_parameters: Tensor) -> Tensor:
        logits = flat_parameters.view(self.class_count, -1) @ self.leading_features.T
        return self._compute_penalized_loss(logits, flat_parameters)

    def _apply_leading_preconditioner(self, flat_gradient: Tensor) -> Tensor:
        gradient = flat_gradient.view(self.class_count, 1, -1)
        step = (gradient - gradient.mean(dim=0)) @ self.inverse_hessians
        return (step - step.mean(dim=0)).flatten()  # the optimum sums to zero over the classes

    def _invert_hessians(self, curvatures: Tensor) -> Tensor:
        """Return an inverse Hessian on the leading features for each row of `curvatures`."""
        hessians = torch.stack(
            [compute_gram_matrix(self.leading_features, row) for row in curvatures]
        )
        penalty = hessians.new_ones(hessians.shape[1])
        penalty[-1] = 1e-4  # the intercept has no penalty, and a class may have no curvature
        return torch.linalg.inv(hessians + penalty.diag()).to(self.normalized)

    def _select_leading(self, parameters: Tensor) -> Tensor:
        linear, pairs, intercept = parameters.split(self.parameter_counts, dim=1)
        return torch.cat([linear @ self.axes, pairs[:, self.leading_pairs], intercept], dim=1)

    def _expand_leading(self, leading: Tensor) -> Tensor:
        on_axes, leading_pairs, intercept = leading.split(self.leading_counts, dim=1)
        pairs = leading.new_zeros(self.class_count, len(self.pair_scales))
        pairs[:, self.leading_pairs] = leading_pairs
        return torch.cat([on_axes @ self.axes.T, pairs, intercept], dim=1)


def fit_quadratic_head(
    normalized: Tensor,
    decomposition: Decomposition,
    products: Products,
    penalty: float,
    units: DisclosureUnits,
    targets: TrainingTargets,
    solver: SolverConfig,
) -> tuple[ArrayDict, int]:
    """Return the head's arrays and the L-BFGS step count."""
    targets = targets.convert_like(normalized)
    axis_indices = _select_axes(decomposition.scores, targets.counts, units)
    linear_variance, quadratic_variance = _TERM_VARIANCES[products]
    pair_weights = _compute_pair_weights(decomposition.block_indices[axis_indices])
    objective = _Objective(
        normalized,
        decomposition,
        scores=decomposition.scores[:, axis_indices],
        linear_scale=(linear_variance / penalty) ** 0.5,
        pair_scales=(pair_weights.to(normalized) * quadratic_variance / penalty).sqrt(),
        targets=targets,
    )
    initial_point = objective.fit_leading_features()
    solution, step_count = minimize_lbfgs(
        objective.compute_loss,
        initial_point,
        objective.apply_preconditioner,
        solver.max_iter,
        solver.tol,
    )
    coef, pair_coef, intercept = objective.unscale_parameters(solution)
    if solver.debias:
        intercept = intercept + _compute_debias_shift(objective, solution)
    tensors = {
        "coef": coef,
        "intercept": intercept,
        "axes": decomposition.axes[:, axis_indices].half(),
        "pair_coef": pair_coef.half(),
    }
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}, step_count


def _select_axes(scores: Tensor, counts: Tensor, units: DisclosureUnits) -> Tensor:
    """Return the indices of leading axes to whose variance each unit contributes under 1/5."""
    unit_codes = torch.tensor(units.codes.clip(0), device=scores.device)
    unit_variances = scores.new_zeros(int(units.codes.max()) + 1, scores.shape[1])
    unit_variances.index_add_(0, unit_codes, scores.square() * counts[:, None])
    is_shared = MIN_LESIONS * unit_variances.amax(dim=0) < unit_variances.sum(dim=0)
    return is_shared.nonzero()[: units.max_axis_count, 0]


def _compute_pair_weights(block_indices: Tensor) -> Tensor:
    """Return each product's relative prior variance; with several blocks, 0 within a block."""
    first_axes, second_axes = get_pair_indices(len(block_indices), block_indices.device)
    block_count = len(block_indices.unique())
    if block_count < 2:
        # A symmetric matrix has each off-diagonal entry twice.
        return torch.where(first_axes == second_axes, 1, 2)
    between_fraction = 1 - 1 / block_count
    is_between_blocks = block_indices[first_axes] != block_indices[second_axes]
    return is_between_blocks * (2 / between_fraction)


def _compute_debias_shift(objective: _Objective, solution: Tensor) -> Tensor:
    """Return the intercept correction, from the leading features of largest variance."""
    targets = objective.targets
    features = objective.leading_features[:, :-1]
    variances = targets.counts @ features.square()
    feature_indices = variances.topk(min(_DEBIAS_FEATURES, len(variances))).indices
    features = features[:, feature_indices]
    squared_residuals = objective.compute_squared_norms() - features.square().sum(dim=1)
    logits = objective.compute_logits(solution)
    return compute_intercept_shift(logits, targets, features, squared_residuals.clamp_min(0))
