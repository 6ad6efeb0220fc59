"""Conversion of a logit map to a binary mask."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from .._images.decoding import resize_image
from .._images.sources import Size
from .._utils.lazy import cv2

_TEMPERATURE = 2  # At borders, the network's confidence exceeds the agreement of annotators.
_LOGIT_THRESHOLDS = np.linspace(-4, 4, 33)  # The candidates of threshold="auto".
# The candidates of `HybridSegmenter.adapt`.
PROBABILITY_THRESHOLDS = expit(_LOGIT_THRESHOLDS[::2]).round(3).tolist()


class BinarizationConfig(NamedTuple):
    """The parameters of `binarize_logits`."""

    threshold: float | str  # A probability, or "auto".
    connected: bool  # Whether to keep one connected component, and fill its holes.


def binarize_logits(logits: np.ndarray, config: BinarizationConfig, size: Size) -> np.ndarray:
    """Return a boolean mask of shape `size` from a two-dimensional logit map."""
    if config.threshold == "auto":
        logit_threshold = find_best_threshold(logits)
    else:
        logit_threshold = float(logit(config.threshold))
    if not config.connected:
        return resize_image(logits, size) > logit_threshold

    # Selecting the component before resizing is cheaper.
    connected_logits = _make_logits_connected(logits, logit_threshold)
    mask = resize_image(connected_logits, size) > logit_threshold
    # Resizing can split or close a thin connection, so select again within the bounding box.
    if size != logits.shape and mask.any():
        top, bottom, left, right = find_bounding_box(mask)
        cropped_mask = mask[top:bottom, left:right].copy()
        mask[top:bottom, left:right] = select_largest_component(cropped_mask)
    return mask


def find_best_threshold(logits: np.ndarray) -> float:
    """Return the logit threshold that maximizes the expected Jaccard index."""
    # Exclude the background, since temperature scaling would give it a large total probability.
    candidate_logits = logits[logits > _LOGIT_THRESHOLDS[0]]
    probabilities = expit(candidate_logits / _TEMPERATURE)
    bin_indices = np.searchsorted(_LOGIT_THRESHOLDS, candidate_logits)
    n_bins = len(_LOGIT_THRESHOLDS) + 1
    # Totals over the pixels above each threshold, from the highest threshold to the lowest.
    mask_areas = np.bincount(bin_indices, minlength=n_bins)[:0:-1].cumsum()
    expected_intersections = np.bincount(bin_indices, probabilities, n_bins)[:0:-1].cumsum()
    expected_unions = mask_areas + probabilities.sum() - expected_intersections
    best_index = np.argmax(expected_intersections / (expected_unions + 1e-9))
    return float(_LOGIT_THRESHOLDS[::-1][best_index])


def find_bounding_box(mask: np.ndarray) -> tuple[int, int, int, int]:
    """Return (top, bottom, left, right) of a nonempty boolean mask; the stops are exclusive."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return top, top + height, left, left + width


def select_largest_component(
    mask: np.ndarray, pixel_weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the largest connected component of `mask`, with its holes filled.

    With `pixel_weights`, one for each True pixel, the size of a component is its total weight.
    If nothing changes, the result is `mask` itself.
    """
    n_labels, component_labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)
    if n_labels > 2:  # Label 0 is the background.
        component_sizes = np.bincount(component_labels[mask], pixel_weights)
        mask = component_labels == component_sizes.argmax()
    return _fill_holes(mask)


def _fill_holes(mask: np.ndarray) -> np.ndarray:
    padded_background = cv2.copyMakeBorder(
        (~mask).view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=1
    )
    n_labels, component_labels = cv2.connectedComponents(padded_background, connectivity=4)
    if n_labels <= 2:
        return mask
    exterior_label = component_labels[0, 0]
    return component_labels[1:-1, 1:-1] != exterior_label


def _make_logits_connected(logits: np.ndarray, logit_threshold: float) -> np.ndarray:
    """Return logits that exceed the threshold only in the most probable component and its holes."""
    mask = logits > logit_threshold
    component_mask = select_largest_component(mask, expit(logits[mask]))
    if component_mask is mask:
        return logits
    replacement_logits = np.where(component_mask, logit_threshold + 1, logit_threshold - 1)
    return np.where(component_mask == mask, logits, replacement_logits.astype(np.float32))
