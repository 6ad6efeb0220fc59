"""The results of a fit that depend on no hyperparameter, which a search's candidates share."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._utils.hashing import compute_digest
from .block_weighting import (
    BlockPriors,
    compute_intraclass_correlation,
    compute_principal_axes,
    estimate_block_priors,
)
from .fusions import Products
from .heads.quadratic_features import Decomposition
from .training_labels import TrainingLabels

_DEBIAS_CORRELATION_POWER = 4  # equalizes the recall of HAM10000's classes
_MAX_CACHE_ENTRIES = 6
_MAX_CACHED_SAMPLES = 25_000
_KEY_PROJECTION_COUNT = 2


class BlockDecomposition(NamedTuple):
    """The principal axes of the blocks, and the statistics that are estimated with them."""

    counts: np.ndarray  # as in `TrainingTargets`
    debias_counts: np.ndarray
    block_axes: list[Tensor]
    block_scores: list[Tensor]
    priors: BlockPriors
    quadratic_decompositions: dict[Products, Decomposition]  # filled on demand


_decomposition_cache: dict[str, BlockDecomposition] = {}


def get_block_decomposition(
    features: Tensor,
    widths: list[int],
    labels: TrainingLabels,
    counts: np.ndarray,
    groups: np.ndarray | None,
) -> BlockDecomposition:
    """Return the decomposition from a cache, so that a search computes it once for each fold.

    Its tensors stay on the device of `features`, which are standardized.
    """
    if len(features) > _MAX_CACHED_SAMPLES:
        return _compute_block_decomposition(features, widths, labels, counts, groups)
    # Random projections identify the features without copying them from a GPU.
    directions = np.random.default_rng(0).normal(size=(features.shape[1], _KEY_PROJECTION_COUNT))
    projections = (features @ features.new_tensor(directions)).cpu().numpy()
    cache_key = compute_digest(
        (projections, widths, features.stride(), str(features.device), torch.get_num_threads()),
        (labels.soft_labels, labels.source_codes, counts, groups),
    )
    decomposition = _decomposition_cache.get(cache_key)
    if decomposition is None:
        decomposition = _compute_block_decomposition(features, widths, labels, counts, groups)
        _decomposition_cache[cache_key] = decomposition
        for evicted_key in list(_decomposition_cache)[:-_MAX_CACHE_ENTRIES]:
            _decomposition_cache.pop(evicted_key, None)
    return decomposition


def _compute_block_decomposition(
    features: Tensor,
    widths: list[int],
    labels: TrainingLabels,
    counts: np.ndarray,
    groups: np.ndarray | None,
) -> BlockDecomposition:
    debias_counts = counts
    if groups is not None:
        counts, debias_counts = _apply_design_effect(features, widths, labels, counts, groups)
    count_tensor = features.new_tensor(counts)
    block_axes = []
    block_scores = []
    for block in features.split(widths, dim=1):
        axes, scores = compute_principal_axes(block, count_tensor)
        block_axes.append(axes)
        block_scores.append(scores)
    priors = estimate_block_priors(block_scores, widths, labels, count_tensor)
    return BlockDecomposition(counts, debias_counts, block_axes, block_scores, priors, {})


def _apply_design_effect(
    features: Tensor,
    widths: list[int],
    labels: TrainingLabels,
    counts: np.ndarray,
    groups: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `counts` and `debias_counts` of `TrainingTargets` for correlated samples.

    A stratum has the samples of one group, label and source. The counts are divided by the
    design effect 1 + rho * (stratum size - 1) (Kish, 1965), where rho is the largest intraclass
    correlation of any block. `debias_counts` uses a power of rho, because a head memorizes a
    sample through the others of its stratum only if they are nearly identical.
    """
    label_fields = np.column_stack([labels.soft_labels, labels.source_codes])
    unique_fields, label_codes = np.unique(label_fields, axis=0, return_inverse=True)
    strata = np.unique(groups * len(unique_fields) + label_codes, return_inverse=True)[1]
    has_weight = torch.tensor(counts > 0, device=features.device)
    weighted_labels = torch.tensor(label_codes, device=features.device)[has_weight]
    weighted_strata = torch.tensor(strata, device=features.device)[has_weight]
    correlation = max(
        compute_intraclass_correlation(block[has_weight], weighted_labels, weighted_strata)
        for block in features.split(widths, dim=1)
    )
    stratum_sizes = np.bincount(strata, counts)[strata]
    related_counts = (stratum_sizes - 1).clip(0)
    effective_counts = counts / (1 + correlation * related_counts)
    debias_counts = counts / (1 + correlation**_DEBIAS_CORRELATION_POWER * related_counts)
    return effective_counts, debias_counts
