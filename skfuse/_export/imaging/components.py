"""Connected components of a mask, for which ONNX has no operator.

The mask is run-length encoded, and the runs are labeled by a parallel union-find. That takes a
few iterations over some hundred runs, where a flood fill would take hundreds over all pixels.
"""

from functools import partial

import numpy as np

from ..graph.tensor import Tensor, arange, concatenate, stack, where

_BORDER_PADDING = (1, 1, 1, 1)


class RunLengthMask:
    """The runs of equal pixels in a boolean mask of shape (H, W), and the pairs that touch.

    The mask is padded with background and flattened, so run 0 is outside every component.
    `connectivity` is 4 or 8.

    Attributes
    ----------
    is_foreground : Tensor of shape (n_runs,), bool
    lengths : Tensor of shape (n_runs,), float64
    """

    def __init__(self, mask: Tensor, connectivity: int) -> None:
        padded_mask = mask.apply("Pad", _BORDER_PADDING)
        pixels = padded_mask.reshape([-1])
        is_start = concatenate(
            [pixels.convert_operand([True]), pixels.slice(1) ^ pixels.slice(0, -1)]
        )
        self._padded_shape = padded_mask.shape
        self._starts = mask.graph.add_node("NonZero", [is_start], np.int64).squeeze(0)
        self._stops = concatenate([self._starts.slice(1), pixels.shape])
        self._run_by_pixel = is_start.astype(np.int32).apply("CumSum", 0) - 1
        self._run_indices = arange(self._starts.get_length())
        self._neighbors = self._find_neighbors(connectivity)
        self.is_foreground = pixels.take(self._starts)
        self.lengths = (self._stops - self._starts).astype(np.float64)

    def sum_pixel_values(self, pixel_values: Tensor) -> Tensor:
        """Return each run's float64 sum of `pixel_values`, which has the mask's shape."""
        flat_values = pixel_values.apply("Pad", _BORDER_PADDING).reshape([-1]).astype(np.float64)
        cumulative_sums = flat_values.apply("CumSum", 0)
        # The first pixel is padding, with a value of 0.
        preceding_sums = cumulative_sums.take((self._starts - 1).maximum(0))
        return cumulative_sums.take(self._stops - 1) - preceding_sums

    def label_components(self, run_values: Tensor) -> Tensor:
        """Label each run with the first run that it is connected to through equal `run_values`."""
        is_different = run_values.take(self._neighbors) ^ run_values
        neighbors = where(is_different, self._run_indices, self._neighbors)
        return run_values.graph.iterate(partial(_merge_labels, neighbors), self._run_indices)

    def compute_component_sizes(self, labels: Tensor, run_sizes: Tensor) -> Tensor:
        """Return the sum of the foreground's `run_sizes` for each label, of shape (n_runs,)."""
        foreground_sizes = where(self.is_foreground, run_sizes, 0)
        return (run_sizes * 0).apply("ScatterElements", labels, foreground_sizes, reduction="add")

    def decode(self, run_values: Tensor) -> Tensor:
        """Return the mask of shape (H, W) in which each run has its value of `run_values`."""
        pixels = run_values.apply("GatherElements", self._run_by_pixel)
        return pixels.reshape(self._padded_shape).apply("Slice", [1, 1], [-1, -1])

    def _find_neighbors(self, connectivity: int) -> Tensor:
        """Return the runs next to each run's first pixel, of shape (n_directions, n_runs).

        That covers all pairs, since two runs first touch at the start of one of them.
        """
        width = self._padded_shape.take(1)
        offsets = [width.convert_operand(-1), 0 - width, width]
        if connectivity == 8:
            offsets += [-1 - width, width - 1]
        pixel_indices = self._starts + stack(offsets).unsqueeze(1)
        last_pixel_index = self._run_by_pixel.get_length() - 1
        return self._run_by_pixel.take(pixel_indices.clip(0, last_pixel_index)).astype(np.int64)


def select_largest_component(mask: Tensor, pixel_weights: Tensor | None = None) -> Tensor:
    """Return the 4-connected component of the largest area or weight, with its holes filled."""
    runs = RunLengthMask(mask, connectivity=4)
    run_sizes = runs.lengths if pixel_weights is None else runs.sum_pixel_values(pixel_weights)
    labels = runs.label_components(runs.is_foreground)
    largest_label = runs.compute_component_sizes(labels, run_sizes).argmax()
    is_selected = labels.equals(largest_label) & runs.is_foreground
    is_exterior = runs.label_components(is_selected).equals(0)
    return runs.decode(~is_exterior)


def remove_small_components(mask: Tensor, min_fraction: float) -> Tensor:
    """Keep the 8-connected components with at least `min_fraction` of the largest one's area."""
    runs = RunLengthMask(mask, connectivity=8)
    labels = runs.label_components(runs.is_foreground)
    areas = runs.compute_component_sizes(labels, runs.lengths)
    is_large = areas.take(labels) >= min_fraction * areas.max()
    return runs.decode(is_large & runs.is_foreground)


def _merge_labels(neighbors: Tensor, _index: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Link the labels of each pair of neighbors, then shorten the chains of labels."""
    neighbor_labels = labels.take(neighbors)
    higher_labels = neighbor_labels.maximum(labels).reshape([-1])
    lower_labels = neighbor_labels.minimum(labels).reshape([-1])
    linked_labels = labels.apply("ScatterElements", higher_labels, lower_labels, reduction="min")
    root_labels = labels.graph.iterate(_follow_labels, linked_labels)
    return root_labels, (root_labels < labels).any()


def _follow_labels(_index: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    parent_labels = labels.take(labels)
    return parent_labels, (parent_labels < labels).any()
