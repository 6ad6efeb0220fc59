"""Prediction with the fitted heads of `FusedClassifier`, in NumPy. Only networks import torch."""

from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._cache.store import ArrayDict
from .._utils.lazy import LazyModule
from .fusions import FUSIONS, HeadConfig

if TYPE_CHECKING:
    from .heads import legacy, network
else:
    legacy = LazyModule(".heads.legacy", __package__)
    network = LazyModule(".heads.network", __package__)

PADDING_VALUE = 2  # lets a narrow block's cosine distinguish samples of different norms
_KERNEL_BATCH_SIZE = 1024


class FittedHeads(NamedTuple):
    """The arrays of the heads, and the statistics of the fit."""

    linear: list[ArrayDict]  # one, or one for each block in late fusion
    quadratic: list[ArrayDict]  # at most one
    network: list[ArrayDict]  # at most one
    exact_kernel: list[ArrayDict]  # only in model files of state version 3
    explained_fractions: list[float]  # for each block
    penalties: list[float]  # for each block
    step_count: int


def apply_heads(
    heads: FittedHeads, config: HeadConfig, features: np.ndarray, device: str
) -> np.ndarray:
    """Return (n_samples, n_classes) logits, the weighted sum of all heads' logits.

    `features` are standardized, and their dtype is that of the computation. `device` runs the
    networks.
    """
    nonlinear_logits = [
        apply_quadratic_head(head, config.widths, features) for head in heads.quadratic
    ]
    for head in heads.network:
        layer_logits = network.apply_network_layers(head, config, features, device)
        nonlinear_logits.append(apply_linear_head(head, features) + layer_logits)
    if heads.exact_kernel:
        shard_logits = [apply_exact_kernel(head, config, features) for head in heads.exact_kernel]
        nonlinear_logits.append(np.mean(shard_logits, axis=0))
    weighted_logits = [
        (1 - config.strength) * logits
        for logits in _list_linear_logits(heads, config, features, device)
    ]
    for logits in nonlinear_logits:
        weighted_logits.append(config.strength / len(nonlinear_logits) * logits)
    return np.sum(weighted_logits, axis=0, dtype=np.float64)


def apply_linear_head(head: ArrayDict, features: np.ndarray) -> np.ndarray:
    """Return (n_samples, n_classes) logits."""
    return features @ head["coef"].astype(features.dtype).T + head["intercept"]


def apply_quadratic_head(head: ArrayDict, widths: list[int], features: np.ndarray) -> np.ndarray:
    """Return (n_samples, n_classes) logits."""
    normalized = normalize_blocks(features, widths, head["block_weights"].tolist())
    scores = normalized @ head["axes"].astype(features.dtype)
    logits = apply_linear_head(head, normalized)
    is_pair = np.tri(scores.shape[1], dtype=bool)
    form_matrix = np.zeros(is_pair.shape, features.dtype)
    for class_index, pair_coef in enumerate(head["pair_coef"]):
        form_matrix[is_pair] = pair_coef
        logits[:, class_index] += (scores @ form_matrix * scores).sum(axis=1)
    return logits


def apply_exact_kernel(head: ArrayDict, config: HeadConfig, features: np.ndarray) -> np.ndarray:
    """Return the logits of a kernel head of state version 3, which stores its training samples."""
    block_weights = head["block_weights"].tolist()
    normalized = normalize_blocks(features, config.widths, block_weights)
    logits = np.tile(head["intercept"].astype(features.dtype), (len(features), 1))
    quantization_steps = head["steps"].astype(features.dtype)
    for start in range(0, len(head["rows"]), _KERNEL_BATCH_SIZE):
        batch = slice(start, start + _KERNEL_BATCH_SIZE)
        stored_samples = normalize_blocks(
            head["rows"][batch] * quantization_steps, config.widths, block_weights
        )
        kernel = _compute_exact_kernel(normalized, stored_samples, config, block_weights)
        logits += kernel @ head["dual"][batch]
    return logits


def normalize_blocks(
    features: np.ndarray, widths: list[int], block_weights: list[float]
) -> np.ndarray:
    """Pad each block with a constant column, and scale its squared norm to its weight."""
    normalized = np.full((len(features), sum(widths) + len(widths)), PADDING_VALUE, features.dtype)
    padded_blocks = _split_blocks(normalized, [width + 1 for width in widths])
    blocks = _split_blocks(features, widths)
    for block, padded_block, weight in zip(blocks, padded_blocks, block_weights, strict=True):
        padded_block[:, :-1] = block
        padded_block *= weight**0.5 / np.linalg.norm(padded_block, axis=1, keepdims=True)
    return normalized


def has_axis_layers(head: ArrayDict) -> bool:
    """Return whether a linear head also stores layers, as in state versions 1 and 2."""
    return any(name.startswith("terms.") for name in head)


def list_block_pairs(block_indices: list[int]) -> list[tuple[int, int]]:
    """List the pairs of different blocks. A single block is paired with itself."""
    return list(combinations(block_indices, 2)) or [(block_indices[0], block_indices[0])]


def _list_linear_logits(
    heads: FittedHeads, config: HeadConfig, features: np.ndarray, device: str
) -> list[np.ndarray]:
    """List the linear heads' logits, weighted in late fusion. With strength=1 there are none."""
    head_inputs = [features]
    head_configs = [config]
    head_weights = [1.0]
    if FUSIONS[config.fusion].is_linear_per_block:
        head_inputs = _split_blocks(features, config.widths)
        head_configs = [config._replace(widths=[width]) for width in config.widths]
        head_weights = heads.explained_fractions
    weighted_logits = []
    for index, head in enumerate(heads.linear):
        logits = apply_linear_head(head, head_inputs[index])
        if has_axis_layers(head):
            logits += legacy.apply_axis_layers(
                head, head_configs[index], head_inputs[index], device
            )
        weighted_logits.append(head_weights[index] * logits)
    return weighted_logits


def _compute_exact_kernel(
    left: np.ndarray, right: np.ndarray, config: HeadConfig, block_weights: list[float]
) -> np.ndarray:
    """Return the Gaussian or the bilinear kernel between two sets of normalized samples."""
    if config.fusion == "kernel":
        return np.exp(left @ right.T - 1)
    padded_widths = [width + 1 for width in config.widths]
    left_blocks = _split_blocks(left, padded_widths)
    right_blocks = _split_blocks(right, padded_widths)
    block_kernels = [
        (left_block @ right_block.T + weight) / 2
        for left_block, right_block, weight in zip(
            left_blocks, right_blocks, block_weights, strict=True
        )
    ]
    weighted_indices = [index for index, weight in enumerate(block_weights) if weight]
    kernel = np.zeros_like(block_kernels[0])
    total_weight = 0.0
    for first, second in list_block_pairs(weighted_indices):
        kernel += block_kernels[first] * block_kernels[second]
        total_weight += block_weights[first] * block_weights[second]
    return kernel / total_weight


def _split_blocks(features: np.ndarray, widths: list[int]) -> list[np.ndarray]:
    """Return a view of each block's columns."""
    return np.split(features, np.cumsum(widths)[:-1], axis=1)
