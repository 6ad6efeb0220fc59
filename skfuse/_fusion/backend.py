"""The torch backend that fits `FusedClassifier`: standardization, penalties and the heads."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._cache.store import ArrayDict
from .block_weighting import BlockPriors, estimate_block_priors
from .decomposition import BlockDecomposition, get_block_decomposition
from .disclosure import DisclosureUnits
from .fusions import FUSIONS, HeadConfig, Products
from .heads.base import SolverConfig, TrainingTargets, copy_features
from .heads.linear import fit_linear_head
from .heads.network import fit_network_head
from .heads.quadratic import fit_quadratic_head
from .heads.quadratic_features import decompose_blocks, normalize_blocks
from .prediction import FittedHeads
from .training_labels import TrainingLabels

__all__ = ["SolverConfig", "copy_features", "fit_heads", "fit_scaling", "get_block_decomposition"]

_LINEAR_PENALTY = 0.15  # relative to the penalty in `estimate_block_priors`; tuned on HAM10000
_QUADRATIC_VARIANCE = 6  # of the logits, relative to the linear head's; tuned on HAM10000
_NONLINEAR_SIGNAL = 0.02  # the signal-to-noise ratio that a linear model may miss in any block
_MAX_FLOAT64_SAMPLES = 1024  # a larger quadratic head is fitted in float32, at twice the speed


class _LinearInput(NamedTuple):
    """The blocks on which one linear head operates."""

    block_slice: slice
    features: Tensor
    config: HeadConfig


def fit_scaling(features: Tensor, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Standardize `features` in place, and return the column means and scales.

    The scale of a constant column is infinite.
    """
    sample_weights = features.new_tensor(counts / counts.sum())
    # Subtracting a sample first makes constant columns exactly zero.
    reference_sample = features[int(counts.argmax())].clone()
    features.sub_(reference_sample)
    mean_offset = sample_weights @ features
    features.sub_(mean_offset)
    standard_deviation = (sample_weights @ features.square()).sqrt()
    scale = torch.where(standard_deviation > 0, standard_deviation, torch.inf)
    features.div_(scale)
    return (reference_sample + mean_offset).cpu().numpy(), scale.cpu().numpy()


def fit_heads(
    features: Tensor,
    labels: TrainingLabels,
    class_weights: np.ndarray,
    decomposition: BlockDecomposition,
    units: DisclosureUnits,
    config: HeadConfig,
    solver: SolverConfig,
) -> FittedHeads:
    """Fit each head that has a nonzero weight in the logits."""
    fusion = FUSIONS[config.fusion]
    targets = _make_training_targets(features, labels, class_weights, decomposition)
    linear_heads, penalties, step_count = _fit_linear_heads(
        features, labels, targets, config, decomposition, solver
    )
    quadratic_heads = []
    if config.strength and fusion.products:
        head, quadratic_step_count = _fit_quadratic_term(
            features, targets, units, config, fusion.products, decomposition, solver
        )
        quadratic_heads.append(head)
        step_count = max(step_count, quadratic_step_count)
    network_heads = []
    if config.strength and (config.hidden or fusion.get_layer):
        block_weights, _ = _compute_block_weights(decomposition, config)
        network_heads.append(
            fit_network_head(
                config, features, block_weights, labels, class_weights, targets, solver
            )
        )
    return FittedHeads(
        linear=linear_heads,
        quadratic=quadratic_heads,
        network=network_heads,
        exact_kernel=[],
        explained_fractions=decomposition.priors.explained_fractions.tolist(),
        penalties=penalties,
        step_count=max(1, step_count),
    )


def _make_training_targets(
    features: Tensor,
    labels: TrainingLabels,
    class_weights: np.ndarray,
    decomposition: BlockDecomposition,
) -> TrainingTargets:
    """Return tensors with the dtype and the device of `features`."""
    loss_weights = labels.weights * labels.compute_label_weights(class_weights)
    logit_offsets, label_offsets = labels.compute_offsets(class_weights, loss_weights)
    return TrainingTargets(
        soft_labels=features.new_tensor(labels.soft_labels),
        counts=features.new_tensor(decomposition.counts),
        loss_weights=features.new_tensor(loss_weights / loss_weights.sum()),
        debias_counts=features.new_tensor(decomposition.debias_counts),
        logit_offsets=features.new_tensor(logit_offsets),
        label_offsets=features.new_tensor(label_offsets),
    )


def _fit_linear_heads(
    features: Tensor,
    labels: TrainingLabels,
    targets: TrainingTargets,
    config: HeadConfig,
    decomposition: BlockDecomposition,
    solver: SolverConfig,
) -> tuple[list[ArrayDict], list[float], int]:
    """Return the heads (none if `strength` is 1), the block penalties and the step count."""
    heads = []
    all_penalties = []
    max_step_count = 0
    for linear_input in _list_linear_inputs(features, config):
        block_axes = decomposition.block_axes[linear_input.block_slice]
        block_scores = decomposition.block_scores[linear_input.block_slice]
        priors = decomposition.priors
        if FUSIONS[config.fusion].is_linear_per_block:
            priors = estimate_block_priors(
                block_scores, linear_input.config.widths, labels, targets.counts
            )
        block_penalties = _compute_penalty_scale(priors, targets, solver) / priors.variances
        all_penalties += block_penalties.tolist()
        if config.strength < 1:
            tensors, step_count = fit_linear_head(
                linear_input.features, block_axes, block_scores, block_penalties, targets, solver
            )
            heads.append({name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()})
            max_step_count = max(max_step_count, step_count)
    return heads, all_penalties, max_step_count


def _fit_quadratic_term(
    features: Tensor,
    targets: TrainingTargets,
    units: DisclosureUnits,
    config: HeadConfig,
    products: Products,
    decomposition: BlockDecomposition,
    solver: SolverConfig,
) -> tuple[ArrayDict, int]:
    """Normalize and decompose the blocks, and return the quadratic head and its step count."""
    block_weights, total_signal = _compute_block_weights(decomposition, config)
    if len(features) > _MAX_FLOAT64_SAMPLES:
        features = features.float()
    normalized = normalize_blocks(features, config.widths, block_weights)
    quadratic_decompositions = decomposition.quadratic_decompositions
    if products not in quadratic_decompositions:
        padded_widths = [width + 1 for width in config.widths]
        range_widths = padded_widths if products == "between_blocks" else [sum(padded_widths)]
        counts = targets.counts.to(normalized)
        quadratic_decompositions[products] = decompose_blocks(normalized, range_widths, counts)
    penalty_scale = _compute_penalty_scale(decomposition.priors, targets, solver)
    head, step_count = fit_quadratic_head(
        normalized,
        decomposition=quadratic_decompositions[products],
        products=products,
        penalty=float(penalty_scale / _QUADRATIC_VARIANCE / total_signal),
        units=units,
        targets=targets,
        solver=solver,
    )
    return head | {"block_weights": np.array(block_weights)}, step_count


def _compute_block_weights(
    decomposition: BlockDecomposition, config: HeadConfig
) -> tuple[list[float], Tensor]:
    """Return each block's fraction of a non-linear head's expected signal, and the total."""
    variances = decomposition.priors.variances
    signals = variances * variances.new_tensor(config.widths) + _NONLINEAR_SIGNAL
    has_variance = [bool(scores.any()) for scores in decomposition.block_scores]
    if any(has_variance):
        signals = signals * signals.new_tensor(has_variance)
    total_signal = signals.sum()
    return (signals / total_signal).tolist(), total_signal


def _compute_penalty_scale(
    priors: BlockPriors, targets: TrainingTargets, solver: SolverConfig
) -> Tensor | float:
    """Return the product of an L2 penalty and its prior variance, equal for all blocks."""
    if solver.alpha:
        return solver.alpha * priors.variances.max()
    return _LINEAR_PENALTY / float(targets.counts.sum())


def _list_linear_inputs(features: Tensor, config: HeadConfig) -> list[_LinearInput]:
    """List the input of each linear head: all blocks, or one block each in late fusion."""
    if not FUSIONS[config.fusion].is_linear_per_block:
        return [_LinearInput(slice(None), features, config)]
    return [
        _LinearInput(slice(index, index + 1), block, config._replace(widths=[block.shape[1]]))
        for index, block in enumerate(features.split(config.widths, dim=1))
    ]
