"""Interpret the options that name classes: --map, --merge, --sensitivity and others."""

from argparse import Namespace
from collections.abc import Iterable
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from .._labels.mapping import LabelMap, match_labels, translate_labels
from .._labels.taxonomy import list_subtypes
from .._utils.typing import Label
from .._utils.validation import check_labels

_MALIGNANCY_CLASSES = ("malignant", "benign")

type LabelPair = tuple[str, str]  # the source label and the target label


class OperatingPoint(TypedDict, total=False):
    """Keyword arguments of `CalibratedClassifier` and `recalibrate`."""

    coverage: float
    sensitivity: float
    positive_class: str | list[str] | None


def build_label_map(arguments: Namespace) -> LabelMap:
    """Combine --map and --merge. A class is first renamed, and then merged under its new name."""
    if arguments.merge == ["malignant"] and not arguments.map:
        return "malignant"
    merge_pairs = [pair for text in arguments.merge for pair in _parse_merge(text)]
    rename_pairs = [
        (source_label, _apply_merges(target_label, merge_pairs))
        for source_label, target_label in arguments.map
    ]
    label_pairs = merge_pairs + rename_pairs
    label_map = dict(label_pairs)
    for source_label, target_label in label_pairs:
        if label_map[source_label] != target_label:
            raise ValueError(
                f"--map and --merge give the class {source_label!r} two new names: "
                f"{target_label!r} and {label_map[source_label]!r}."
            )
    return label_map or None


def map_training_labels(labels: ArrayLike, arguments: Namespace) -> np.ndarray:
    """Return `labels` after --map and --merge."""
    label_array = check_labels(labels)
    label_map = build_label_map(arguments)
    if label_map is None:
        return label_array
    classes = np.unique(label_array)
    label_mapping = match_labels(classes, classes, label_map)
    return translate_labels(label_array, label_mapping.data)


def parse_classes(
    text: str | None, known_classes: Iterable[Label], arguments: Namespace
) -> str | list[str] | None:
    """Split text such as mel+bcc into a list of classes, unless it is the name of one class."""
    if text is None or "+" not in text:
        return text
    mapped_names = [target_label for _, target_label in arguments.map]
    class_names = {*map(str, known_classes), *arguments.merge, *mapped_names}
    return text if text in class_names else split_classes(text)


def get_operating_point(arguments: Namespace, known_classes: Iterable[Label]) -> OperatingPoint:
    """Convert --sensitivity and --coverage to a calibrator's parameters."""
    operating_point = OperatingPoint()
    if arguments.coverage:
        operating_point["coverage"] = arguments.coverage
    if arguments.sensitivity:
        class_text, sensitivity = arguments.sensitivity
        operating_point["sensitivity"] = sensitivity
        operating_point["positive_class"] = parse_classes(class_text, known_classes, arguments)
    return operating_point


def _parse_merge(text: str) -> list[LabelPair]:
    if text == "malignant":
        return [(name, name) for name in _MALIGNANCY_CLASSES]
    class_names = split_classes(text)
    if len(class_names) < 2:
        raise ValueError(f"--merge takes 'malignant' or classes such as mel+bcc; got {text!r}.")
    return [(name, text) for name in class_names]


def _apply_merges(label: str, merge_pairs: list[LabelPair]) -> str:
    """Return the merged class that includes `label`, or else `label`."""
    # An explicit list, such as mel+bcc, takes precedence over "malignant" and "benign".
    ordered_pairs = sorted(merge_pairs, key=lambda pair: pair[0] in _MALIGNANCY_CLASSES)
    for member_name, merged_name in ordered_pairs:
        if list_subtypes(member_name, [label]):
            return merged_name
    return label


def split_classes(text: str) -> list[str]:
    """Split text such as mel+bcc into class names."""
    return [name.strip() for name in text.split("+") if name.strip()]
