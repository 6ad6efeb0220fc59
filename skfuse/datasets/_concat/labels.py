"""Map the sources' labels to common classes, and report the changes that may be unexpected."""

import warnings
from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd

from ..._images.references import to_object_array
from ..._labels.harmonization import harmonize_labels, match_selected_classes
from ..._labels.synonyms import check_no_synonyms, compute_class_key
from ..._labels.taxonomy import get_diagnosis_code
from ..._utils.typing import Label
from ..._utils.validation import check_labels
from .sources import DataSource

type ClassOption = str | int | Collection[Label] | None
type LabelsBySource = dict[str | int, list[Label]]


def join_labels(sources: list[DataSource], classes: ClassOption) -> np.ndarray:
    """Return each sample's class; None if it has no label, or none among `classes`."""
    label_arrays = _convert_to_one_type([source.labels for source in sources])
    labels_by_source = {
        source.name: pd.Series(labels).value_counts().index.tolist()
        for source, labels in zip(sources, label_arrays, strict=True)
    }
    class_by_label = harmonize_labels(labels_by_source.values())
    if classes is None:
        _warn_about_unmatched_sources(labels_by_source, class_by_label)
        _warn_about_rolled_up_labels(class_by_label)
    elif isinstance(classes, str | int):
        class_by_label = _select_source_classes(classes, labels_by_source, class_by_label)
        _warn_about_rolled_up_labels(class_by_label)
    else:
        class_by_label = _select_listed_classes(classes, list(class_by_label))
    if classes is not None:
        _check_all_sources_remain(labels_by_source, class_by_label)
    return to_object_array(map(class_by_label.get, np.concatenate(label_arrays)))


def _convert_to_one_type(label_arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Convert numbers to strings if any source has strings, so that 1 and "1" are one class."""
    if not any(isinstance(labels[0], str) for labels in label_arrays):
        return label_arrays
    return [to_object_array(map(_format_label, labels)) for labels in label_arrays]


def _format_label(label: Label | None) -> str | None:
    if label is None:
        return None
    return str(int(label) if isinstance(label, float) else label)


def _select_source_classes(
    source_name: str | int, labels_by_source: LabelsBySource, class_by_label: dict[Label, Label]
) -> dict[Label, Label]:
    labeled_names = [name for name, labels in labels_by_source.items() if labels]
    if source_name not in labeled_names:
        raise ValueError(
            f"classes must be a list of classes, or one of the labeled sources {labeled_names}; "
            f"got {source_name!r}."
        )
    source_classes = [class_by_label[label] for label in labels_by_source[source_name]]
    selected_class_by_name = match_selected_classes(set(class_by_label.values()), source_classes)
    return {
        label: selected_class_by_name[name]
        for label, name in class_by_label.items()
        if name in selected_class_by_name
    }


def _select_listed_classes(classes: Collection[Label], labels: list[Label]) -> dict[Label, Label]:
    class_names = check_labels(classes, "classes").tolist()
    check_no_synonyms(class_names, "classes")
    class_by_label = match_selected_classes(labels, class_names)
    unused_names = [name for name in class_names if name not in class_by_label.values()]
    if unused_names:
        raise ValueError(f"classes names {unused_names}, but the sources' labels are {labels}.")
    return class_by_label


def _check_all_sources_remain(
    labels_by_source: LabelsBySource, class_by_label: dict[Label, Label]
) -> None:
    for source_name, labels in labels_by_source.items():
        if class_by_label.keys().isdisjoint(labels):
            raise ValueError(
                f"No sample of the source {source_name!r} is in the classes "
                f"{list(dict.fromkeys(class_by_label.values()))}; its labels are {labels}."
            )


def _warn_about_rolled_up_labels(class_by_label: dict[Label, Label]) -> None:
    rolled_up_labels = {
        label: name
        for label, name in class_by_label.items()
        if compute_class_key(label) != compute_class_key(name)
    }
    if rolled_up_labels:
        warnings.warn(
            "These subtypes are merged into a broader class, because not every source "
            f"distinguishes them: {rolled_up_labels}. Pass classes to choose the classes.",
            stacklevel=4,
        )


def _warn_about_unmatched_sources(
    labels_by_source: LabelsBySource, class_by_label: dict[Label, Label]
) -> None:
    """Warn about a source without labels, and about labels that may be unrecognized synonyms."""
    classes_by_source = {
        source_name: dict.fromkeys(class_by_label[label] for label in labels)
        for source_name, labels in labels_by_source.items()
        if labels
    }
    unlabeled_names = [name for name in labels_by_source if name not in classes_by_source]
    if unlabeled_names and classes_by_source:
        warnings.warn(
            f"The sources {unlabeled_names} have no labels, so their target is None. Leave them "
            "out to train or score a classifier.",
            stacklevel=4,
        )
    source_counts = Counter(name for names in classes_by_source.values() for name in names)
    for source_name, names in classes_by_source.items():
        unmatched_names = [
            name for name in names if source_counts[name] == 1 and not get_diagnosis_code(name)
        ]
        if unmatched_names and len(classes_by_source) > 1:
            warnings.warn(
                f"The labels {unmatched_names} of the source {source_name!r} are not known "
                "diagnoses and occur in no other source, so they are classes of their own. Rename "
                "any that is another source's class.",
                stacklevel=4,
            )
