"""The weights and logit offsets that train a softmax classifier on several sources and label sets.

Class frequencies differ between sources, so a pooled model learns to infer the class from the
camera. Here each sample's training logits get a fixed offset, the log of its source's class prior
(logit adjustment; Menon et al., 2021). The offset explains the frequencies, a class that a source
never uses gets almost no gradient from it, and prediction needs no source.

`FusedClassifier` and `FineTunedClassifier` share this module, and the loss in heads/base.py.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._labels.label_sets import encode_label_sets
from .._utils.groups import label_connected_components
from .._utils.sources import SourceName, check_sources, find_target_samples
from .._utils.validation import check_float

_MAX_TARGET_WEIGHT = 4
_PRIOR_SAMPLES = 10  # pseudo-samples of the pooled class prior, added to each source
_MIN_SHARED_SAMPLES = 5  # with fewer, a class does not connect a source to the others
_MIN_CLASS_WEIGHT = 1e-12  # keeps ratios finite if `class_weight` has a zero


class TrainingLabels(NamedTuple):
    """The labels and the sources of the training samples."""

    classes: np.ndarray  # (n_classes,)
    soft_labels: np.ndarray  # (n_samples, n_classes): one-hot, or a coarse label's subclass prior
    weights: np.ndarray  # (n_samples,): the frequency weights, times the target source's weight
    source_codes: np.ndarray  # (n_samples,)
    source_components: np.ndarray  # (n_sources,): equal for sources connected by shared classes
    class_components: np.ndarray  # (n_classes,): the component of the sources that use each class

    @property
    def class_sizes(self) -> np.ndarray:
        """The expected total weight of each class, of shape (n_classes,)."""
        return self.weights @ self.soft_labels

    def compute_label_weights(self, class_weights: np.ndarray) -> np.ndarray:
        """Return each sample's class weight: for a coarse label, the subclasses' geometric mean."""
        return np.prod(class_weights**self.soft_labels, axis=1)

    def compute_offsets(
        self, class_weights: np.ndarray, sample_weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the logit offsets and the label offsets, each of shape (n_samples, n_classes).

        `sample_weights` are the samples' total weights in the loss, `class_weights` included. The
        logit offsets convert the pooled class prior to that of a sample's source, so they are zero
        with one source and no coarse label. The label offsets are log P(label | class, source) up
        to a constant for each sample, and -inf for the classes that the label excludes.
        """
        class_weights = class_weights.clip(_MIN_CLASS_WEIGHT)
        counts = sample_weights / self.compute_label_weights(class_weights)
        pooled_prior = (counts @ self.soft_labels * class_weights).clip(np.finfo(float).tiny)
        source_priors = self._estimate_source_priors(sample_weights)
        log_ratios = np.log(source_priors / pooled_prior)
        logit_offsets = log_ratios - log_ratios.max(axis=1, keepdims=True)
        with np.errstate(divide="ignore"):
            label_offsets = np.log(self.soft_labels) - np.log(source_priors)[self.source_codes]
        label_offsets -= label_offsets.max(axis=1, keepdims=True)
        return logit_offsets[self.source_codes], label_offsets

    def _estimate_source_priors(self, sample_weights: np.ndarray) -> np.ndarray:
        """Return the smoothed, unnormalized class prior of each source under `sample_weights`."""
        totals = _sum_by_source(self.soft_labels * sample_weights[:, None], self.source_codes)
        pooled_totals = totals.sum(axis=0).clip(np.finfo(float).tiny)
        # Only the source separates the classes of different components. Offsets between those
        # would leave nothing to learn from, so such classes keep their pooled frequencies.
        is_connected = self.source_components[:, None] == self.class_components
        source_fractions = (totals * is_connected).sum(axis=1) / (is_connected @ pooled_totals)
        totals = np.where(is_connected, totals, np.outer(source_fractions, pooled_totals))
        return totals + _PRIOR_SAMPLES / self.weights.sum() * pooled_totals


def encode_training_labels(
    labels: np.ndarray,
    counts: np.ndarray,
    sources: ArrayLike | None = None,
    target_source: SourceName | None = None,
    target_weight: float | str = "auto",
) -> TrainingLabels:
    """Validate the sources and the target, and encode labels whose frequency weights are `counts`.

    A sample of zero weight adds no class.
    """
    has_weight = counts > 0
    classes, weighted_membership = encode_label_sets(labels[has_weight])
    if len(classes) < 2:
        raise ValueError(f"y must have two classes or more; got one class: {classes}.")
    membership = np.ones((len(labels), len(classes)), bool)
    membership[has_weight] = weighted_membership
    is_specific = labels[:, None] == classes
    soft_labels = membership * (counts @ is_specific)
    soft_labels /= soft_labels.sum(axis=1, keepdims=True)

    source_names = None
    source_codes = np.zeros(len(labels), np.intp)
    if sources is not None:
        source_names = check_sources(sources, len(labels))
        source_codes[has_weight] = np.unique(source_names[has_weight], return_inverse=True)[1]
    weights = counts * _compute_source_weights(source_names, counts, target_source, target_weight)
    components = _find_components(_sum_by_source(soft_labels * counts[:, None], source_codes))
    return TrainingLabels(classes, soft_labels, weights, source_codes, *components)


def _compute_source_weights(
    source_names: np.ndarray | None,
    counts: np.ndarray,
    target_source: SourceName | None,
    target_weight: float | str,
) -> np.ndarray:
    """Return `target_weight` for each sample of `target_source`, and 1 for the others."""
    weight = None
    if target_weight != "auto":
        weight = check_float("target_weight", target_weight, 0, closed=False)
    if target_source is None:
        return np.ones(len(counts))
    is_target = find_target_samples(source_names, target_source, "no source is weighted up")
    target_count = counts[is_target].sum()
    other_count = counts[~is_target].sum()
    if not (target_count and other_count):
        return np.ones(len(counts))
    if weight is None:
        weight = np.clip(other_count / target_count, 1, _MAX_TARGET_WEIGHT)
    return np.where(is_target, weight, 1.0)


def _find_components(class_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the components of the sources and of the classes, in the graph that joins them.

    `class_counts` has shape (n_sources, n_classes).
    """
    source_count, class_count = class_counts.shape
    is_edge = class_counts >= _MIN_SHARED_SAMPLES
    is_edge[class_counts.argmax(axis=0), np.arange(class_count)] = True
    is_edge[np.arange(source_count), class_counts.argmax(axis=1)] = True
    source_indices, class_indices = is_edge.nonzero()
    edges = np.stack([source_indices, source_count + class_indices])
    components = label_connected_components(edges, source_count + class_count)
    return components[:source_count], components[source_count:]


def _sum_by_source(values: np.ndarray, source_codes: np.ndarray) -> np.ndarray:
    """Sum the rows of `values` into an array of shape (n_sources, n_columns)."""
    return np.column_stack([np.bincount(source_codes, column) for column in values.T])
