"""The feature space of a quadratic head: normalized blocks, their principal axes, and products."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..block_weighting import compute_principal_axes
from ..prediction import PADDING_VALUE

MAX_AXES = 304  # keeps the head of the "fast" preset under 3 MB
_OVERSAMPLING = 32  # extra columns of the random sketch
_MIN_SKETCHED_SAMPLES = 8192  # the axes of twice as many samples or more come from a subsample
_SAMPLE_BATCH_SIZE = 2048
_AXIS_BATCH_SIZE = 64


class Decomposition(NamedTuple):
    """The leading principal axes of the normalized samples, in order of variance."""

    axes: Tensor  # (n_columns, n_axes), with values that float16 represents exactly
    scores: Tensor  # (n_samples, n_axes)
    block_indices: Tensor  # (n_axes,): each axis's block, or 0 where the axes span all blocks


def normalize_blocks(features: Tensor, widths: list[int], block_weights: list[float]) -> Tensor:
    """Return `prediction.normalize_blocks` of training features, on their device."""
    normalized = features.new_full((len(features), sum(widths) + len(widths)), PADDING_VALUE)
    padded_blocks = normalized.split([width + 1 for width in widths], dim=1)
    blocks = features.split(widths, dim=1)
    for block, padded_block, weight in zip(blocks, padded_blocks, block_weights, strict=True):
        padded_block[:, :-1] = block
        padded_block.mul_(weight**0.5 / padded_block.norm(dim=1, keepdim=True))
    return normalized


def decompose_blocks(normalized: Tensor, widths: list[int], counts: Tensor) -> Decomposition:
    """Find equally many uncentered principal axes in each range of `widths` columns.

    The ranges' axes alternate, so that any number of leading axes covers all ranges.
    """
    axis_count = max(1, MAX_AXES // len(widths))
    weighted_indices = counts.nonzero()[:, 0]
    stride = max(1, len(weighted_indices) // _MIN_SKETCHED_SAMPLES)
    sketch_indices = weighted_indices[::stride] if stride > 1 else slice(None)
    block_axes = []
    for block in normalized[sketch_indices].split(widths, dim=1):
        axes, _ = compute_principal_axes(
            block, counts[sketch_indices], axis_count + _OVERSAMPLING, power_iterations=1
        )
        descending_axes = axes[:, axes.any(dim=0)].flip(1)
        block_axes.append(descending_axes[:, :axis_count])
    axis_ranks = torch.cat([torch.arange(axes.shape[1], device=axes.device) for axes in block_axes])
    axis_order = axis_ranks.argsort(stable=True)
    axis_counts = torch.tensor([axes.shape[1] for axes in block_axes], device=normalized.device)
    rounded_axes = torch.block_diag(*block_axes)[:, axis_order].half().to(normalized)
    block_indices = torch.repeat_interleave(axis_counts)[axis_order]
    return Decomposition(rounded_axes, normalized @ rounded_axes, block_indices)


def get_pair_indices(axis_count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the two axes of each product, in the order of the stored coefficients."""
    first_axes, second_axes = torch.tril_indices(axis_count, axis_count, device=device)
    return first_axes, second_axes


def compute_quadratic_forms(coefficients: Tensor, scores: Tensor) -> Tensor:
    """Return (n_forms, n_samples) weighted sums of the products, without materializing them.

    `coefficients` has shape (n_forms, n_pairs), and `scores` (n_samples, n_axes).
    """
    form_count = len(coefficients)
    axis_count = scores.shape[1]
    first_axes, second_axes = get_pair_indices(axis_count, scores.device)
    form_matrices = coefficients.new_zeros(form_count, axis_count * axis_count)
    form_matrices = form_matrices.index_copy(1, first_axes * axis_count + second_axes, coefficients)
    form_matrices = form_matrices.view(form_count, axis_count, axis_count)
    form_values = coefficients.new_zeros(form_count, len(scores))
    for start in range(0, axis_count, _AXIS_BATCH_SIZE):
        end = min(start + _AXIS_BATCH_SIZE, axis_count)
        band = form_matrices[:, start:end, :end].flatten(0, 1)  # the later columns are zero
        band_values = []
        for batch in scores.T.split(_SAMPLE_BATCH_SIZE, dim=1):
            projected = (band @ batch[:end]).view(form_count, end - start, -1)
            band_values.append((projected * batch[start:end]).sum(dim=1))
        form_values = form_values + torch.cat(band_values, dim=1)
    return form_values
