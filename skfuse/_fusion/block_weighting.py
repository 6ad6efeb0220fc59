"""Per-block prior variances, estimated by marginal likelihood without a validation split."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .training_labels import TrainingLabels

_DEFAULT_AXIS_COUNT = 128
_FISHER_SCORING_STEPS = 10
# Bounds on a block's signal-to-noise ratio, which is overestimated when there are few samples.
_MIN_SIGNAL_TO_NOISE = 1e-4
_MAX_SIGNAL_TO_NOISE = 10


class BlockPriors(NamedTuple):
    """The hyperparameters of the most probable linear model of the class indicators."""

    variances: Tensor  # (n_blocks,): prior variance of the coefficients, relative to the noise
    explained_fractions: Tensor  # (n_blocks,): fraction of the explained variance


def compute_principal_axes(
    block: Tensor, counts: Tensor, axis_count: int = _DEFAULT_AXIS_COUNT, power_iterations: int = 0
) -> tuple[Tensor, Tensor]:
    """Return the leading axes (n_columns, n_axes) and the scores (n_samples, n_axes).

    The axes are in order of ascending variance, and those without variance are zero. This is
    randomized subspace iteration (Halko et al., 2011), with the samples weighted by `counts`.
    """
    generator = torch.Generator().manual_seed(0)  # on the CPU, so that all devices agree
    column_count = block.shape[1]
    basis_shape = (column_count, min(column_count, axis_count))
    basis = torch.randn(basis_shape, generator=generator, device=generator.device).to(block)
    for _ in range(1 + power_iterations):
        sketch = (block @ basis * counts[:, None]).T @ block
        basis = torch.linalg.qr(_move_to_solver(sketch.T)).Q.to(block)
    basis_scores = block @ basis
    variances, eigenvectors = torch.linalg.eigh(compute_gram_matrix(basis_scores, counts))
    has_variance = variances > 1e-6 * variances[-1]
    rotation = (eigenvectors * has_variance).to(block)
    return basis @ rotation, basis_scores @ rotation


def compute_gram_matrix(columns: Tensor, sample_weights: Tensor) -> Tensor:
    """Return the weighted cross-products of `columns`, in float64."""
    return _move_to_solver(columns.T @ (columns * sample_weights[:, None])).double()


def _move_to_solver(matrix: Tensor) -> Tensor:
    """Return `matrix` on a device that can factorize it: its own, except that MPS cannot."""
    return matrix.cpu() if matrix.is_mps else matrix


def compute_intraclass_correlation(block: Tensor, class_indices: Tensor, strata: Tensor) -> float:
    """Return the correlation of the samples in one stratum, beyond that within their class."""
    within_class_variance = _compute_within_variance(block, class_indices)
    within_stratum_variance = _compute_within_variance(block, strata)
    if within_class_variance > 1e-6:
        return max(0, 1 - within_stratum_variance / within_class_variance)
    return 0


def _compute_within_variance(block: Tensor, codes: Tensor) -> float:
    """Return the pooled variance among samples with equal `codes`, summed over the columns."""
    _, set_indices, set_sizes = codes.unique(return_inverse=True, return_counts=True)
    set_sums = block.new_zeros(len(set_sizes), block.shape[1]).index_add_(0, set_indices, block)
    set_means = set_sums / set_sizes[:, None]
    sum_of_squares = float(set_means[set_indices].sub_(block).square_().sum())
    degrees_of_freedom = max(len(block) - len(set_sizes), 1)
    return sum_of_squares / degrees_of_freedom


def estimate_block_priors(
    block_scores: list[Tensor], widths: list[int], labels: TrainingLabels, counts: Tensor
) -> BlockPriors:
    """Maximize the marginal likelihood of a ridge regression with one prior for each block.

    Each class indicator is scaled to equal variance, so that rare classes count as much as
    common ones. Weighting their samples instead would make noise look like signal. A block
    gains nothing by identifying the source.
    """
    sample_count = float(counts.sum())
    output_count = len(labels.classes) - 1  # the indicators sum to 1
    indicators = counts.new_tensor(labels.soft_labels)
    root_frequencies = (counts @ indicators / sample_count).sqrt()
    scaled_indicators = indicators / root_frequencies - root_frequencies
    columns = torch.cat([*block_scores, scaled_indicators], dim=1)
    joint_gram = compute_gram_matrix(_remove_source_effects(columns, labels, counts), counts)
    membership_rows = [joint_gram.new_ones(1, scores.shape[1]) for scores in block_scores]
    membership = torch.block_diag(*membership_rows)  # (n_blocks, n_axes)
    axis_count = membership.shape[1]
    score_gram = joint_gram[:axis_count, :axis_count]
    cross_moments = joint_gram[:axis_count, axis_count:]
    total_sum_of_squares = joint_gram[axis_count:, axis_count:].trace()

    inverse_widths = 1 / joint_gram.new_tensor(widths)
    min_variances = _MIN_SIGNAL_TO_NOISE * inverse_widths
    max_variances = _MAX_SIGNAL_TO_NOISE * inverse_widths
    prior_variances = inverse_widths / len(widths)
    # Fisher scoring for variance components (Searle et al., 1992, chapter 8), with bounded steps.
    for _ in range(_FISHER_SCORING_STEPS):
        penalties = 1 / (prior_variances @ membership)
        posterior_covariance = torch.linalg.inv(score_gram + penalties.diag())
        coefficients = posterior_covariance @ cross_moments
        residual_sum_of_squares = total_sum_of_squares - (coefficients * cross_moments).sum()
        noise_variance = (residual_sum_of_squares / (output_count * sample_count)).clamp_min(1e-3)
        precision = penalties.diag() - penalties[:, None] * posterior_covariance * penalties
        squared_scores = (penalties[:, None] * coefficients).square().sum(dim=1)
        squared_scores = squared_scores / (output_count * noise_variance)
        gradient = membership @ (squared_scores - precision.diagonal())
        curvature = membership @ precision.square() @ membership.T @ prior_variances
        step_factors = (1 + gradient / (curvature + 1e-12)).clamp(0.25, 4)
        prior_variances = (prior_variances * step_factors).clamp(min_variances, max_variances)

    explained_by_axis = (coefficients * (score_gram @ coefficients)).sum(dim=1)
    explained_by_block = (membership @ explained_by_axis).clamp_min(1e-12)
    return BlockPriors(prior_variances, explained_by_block / explained_by_block.sum())


def _remove_source_effects(columns: Tensor, labels: TrainingLabels, counts: Tensor) -> Tensor:
    """Give all sources that are connected by shared classes the same column means."""
    component_codes = labels.source_components[labels.source_codes]
    source_means = _compute_set_means(columns, labels.source_codes, counts)
    component_means = _compute_set_means(columns, component_codes, counts)
    return columns - (source_means - component_means)


def _compute_set_means(columns: Tensor, codes: np.ndarray, counts: Tensor) -> Tensor:
    """Return, for each sample, the weighted mean of the samples that have its code."""
    indicators = columns.new_tensor(codes[:, None] == np.unique(codes))
    weighted_indicators = indicators * counts[:, None]
    return indicators @ ((weighted_indicators / weighted_indicators.sum(dim=0)).T @ columns)
