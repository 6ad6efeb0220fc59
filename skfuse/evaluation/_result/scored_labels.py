"""Match test labels, which may mix coarse and exact ones, with a model's classes."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from ..._labels.key_class import ClassSelection, KeyClass, select_key_class
from ..._labels.label_sets import encode_label_sets, list_subclasses
from ..._labels.mapping import LabelMap, LabelMapping, match_labels, resolve_label_map
from ..._labels.synonyms import compute_class_key
from ..._utils.typing import Label
from ..._utils.validation import as_column
from .._cross_validation.folds import CrossValidator
from .._statistics.predictions import Predictions


def match_test_labels(
    labels: ArrayLike, classes: ArrayLike | list[Label], label_map: LabelMap
) -> LabelMapping:
    """Like `match_labels`, but a coarse label beside its subclasses merges none of the classes.

    With the labels "benign" and "mel", the benign classes are scored as one. With "benign", "nv"
    and "mel" they stay apart, and "benign" is one of `Predictions.coarse_labels`.
    """
    mapping = match_labels(labels, classes, label_map)
    new_names = resolve_label_map(label_map, list(mapping.data), list(mapping.model))
    class_keys = {compute_class_key(new_names.get(label, label)) for label in mapping.model}
    scored_names = list(mapping.data.values())
    exact_labels = [
        label
        for label, name in mapping.data.items()
        if not list_subclasses(name, scored_names) or compute_class_key(name) in class_keys
    ]
    if len(exact_labels) == len(mapping.data):
        return mapping
    exact_map = _restrict_names(new_names, [*exact_labels, *mapping.model])
    exact_mapping = match_labels(as_column(exact_labels, "y"), classes, exact_map)
    return LabelMapping(mapping.data | exact_mapping.data, exact_mapping.model)


def match_expected_classes(cross_validator: CrossValidator, label_map: LabelMap) -> LabelMapping:
    """Return the mapping that is expected before the folds are run, or raise its errors."""
    train_indices = np.concatenate([train_indices for train_indices, _ in cross_validator.folds])
    training_labels = np.unique(cross_validator.dataset.y[train_indices])
    classes = encode_label_sets(training_labels).classes
    return match_test_labels(cross_validator.test_dataset.y, classes, label_map)


def select_scored_key_class(
    positive_class: ClassSelection, mapping: LabelMapping, model: BaseEstimator, unit: str
) -> KeyClass | None:
    """Resolve `positive_class` among the scored classes, to which no coarse label belongs."""
    exact_mapping = drop_coarse_labels(mapping)
    return select_key_class(positive_class, exact_mapping, model, required=unit == "patient")


def drop_coarse_labels(mapping: LabelMapping) -> LabelMapping:
    """Return `mapping` without the data labels that stand for several of its classes."""
    exact_names = {
        label: name
        for label, name in mapping.data.items()
        if name in mapping.classes or not list_subclasses(name, mapping.classes)
    }
    return LabelMapping(exact_names, mapping.model)


def map_subset_labels[Key](
    subsets: dict[Key, Predictions], label_map: LabelMap
) -> dict[Key, Predictions]:
    """Match each subset's labels on their own. `label_map` may name the labels of any subset."""
    all_labels = np.unique(np.concatenate([subset.true for subset in subsets.values()])).tolist()
    all_classes = [label for subset in subsets.values() for label in subset.classes]
    new_names = resolve_label_map(label_map, all_labels, list(dict.fromkeys(all_classes)))
    mapped_subsets = {}
    for key, subset in subsets.items():
        subset_map = _restrict_names(new_names, [*np.unique(subset.true).tolist(), *subset.classes])
        try:
            mapping = match_test_labels(subset.true, subset.classes, subset_map)
        except ValueError:  # The subset has no class to score, which its scores then show.
            mapping = LabelMapping(subset_map, subset_map)
        mapped_subsets[key] = subset.map_labels(mapping)
    return mapped_subsets


def _restrict_names(new_names: dict[Label, Label], labels: Iterable[Label]) -> dict[Label, Label]:
    return {label: new_names[label] for label in labels if label in new_names}
