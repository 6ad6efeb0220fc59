"""The graph versions of `binarize_logits` and of the region record in `mask_jobs.py`."""

from functools import partial

import numpy as np
from scipy.special import logit

from ..._segmentation import mask_jobs, postprocessing
from ..._segmentation.postprocessing import BinarizationConfig
from ..graph.tensor import Tensor, stack, where
from .components import remove_small_components, select_largest_component
from .resizing import resize_plane


def binarize_logits(logits: Tensor, config: BinarizationConfig, size: Tensor) -> Tensor:
    """Return a boolean mask of shape `size` from a two-dimensional logit map."""
    if config.threshold == "auto":
        threshold = _find_best_threshold(logits)
    else:
        threshold = logits.convert_operand(logit(config.threshold))
    if not config.connected:
        return resize_plane(logits, size) > threshold
    mask = resize_plane(_make_logits_connected(logits, threshold), size) > threshold
    return select_largest_component(mask)


def compute_region(mask: Tensor, is_connected: bool) -> tuple[Tensor, Tensor]:
    """Return the lesion's relative bounding box, and its square mask of 0 and 255.

    The box has a row of starts and a row of stops, each with the vertical coordinate first.
    An empty mask gives the whole image.
    """
    if not is_connected:
        mask = remove_small_components(mask, mask_jobs._MIN_COMPONENT_FRACTION)
    mask = mask | ~mask.any(axis=1).any()
    bounds = stack([_find_range(mask.any(axis=1)), _find_range(mask.any(axis=0))], axis=1)
    box = bounds.astype(np.float64) / mask.shape.astype(np.float64)
    square_size = [mask_jobs._PACKED_MASK_SIDE] * 2
    square_mask = resize_plane(_convert_to_levels(mask), square_size) > 127
    return box, _convert_to_levels(square_mask)


def _convert_to_levels(mask: Tensor) -> Tensor:
    return (mask.astype(np.int32) * 255).astype(np.uint8)


def _find_range(is_inside: Tensor) -> Tensor:
    """Return the index of the first True value, and the index after the last."""
    flags = is_inside.astype(np.int32)
    return stack([flags.argmax(), flags.argmax(last=True) + 1])


def _find_best_threshold(logit_map: Tensor) -> Tensor:
    """Return the logit threshold that maximizes the expected Jaccard index."""
    thresholds = postprocessing._LOGIT_THRESHOLDS  # evenly spaced
    logits = logit_map.reshape([-1])
    probabilities = (logits / postprocessing._TEMPERATURE).apply("Sigmoid").astype(np.float64)
    positions = (logits.astype(np.float64) - thresholds[0]) / (thresholds[1] - thresholds[0])
    bin_indices = positions.apply("Ceil").clip(0, len(thresholds)).astype(np.int64)
    sum_above = partial(_sum_above_thresholds, bin_indices, len(thresholds))
    mask_areas = sum_above(probabilities * 0 + 1)
    intersections = sum_above(probabilities)
    unions = mask_areas + intersections.take(0) - intersections
    best_index = (intersections / (unions + 1e-9)).argmax(last=True)
    return logits.convert_operand(thresholds).take(best_index)


def _sum_above_thresholds(bin_indices: Tensor, threshold_count: int, values: Tensor) -> Tensor:
    """Sum `values` above each threshold. A bin index is the number of exceeded thresholds."""
    zeros = values.convert_operand(np.zeros(threshold_count + 1))
    bin_sums = zeros.apply("ScatterElements", bin_indices, values, reduction="add")
    return bin_sums.slice(1).apply("CumSum", 0, reverse=1)


def _make_logits_connected(logits: Tensor, threshold: Tensor) -> Tensor:
    """Return logits that exceed `threshold` only in the most probable component and its holes."""
    mask = logits > threshold
    component_mask = select_largest_component(mask, logits.apply("Sigmoid"))
    replacement_logits = threshold + (component_mask.astype(np.float32) * 2 - 1)
    return where(component_mask ^ mask, replacement_logits, logits)
