"""Resolve `positive_class` to the key class: the positive class of an evaluation."""

from collections.abc import Iterable
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._utils.traversal import list_nested_estimators
from .._utils.typing import Label
from .mapping import LABEL_MAP_ARGUMENT, LabelMapping, list_spelling_variants
from .taxonomy import get_display_name, is_malignant, list_subtypes, list_unknown_labels

# For error messages, which both Python and command-line users read
POSITIVE_CLASS_ARGUMENT = "positive_class (--positive-class or --sensitivity on the command line)"

# A label, a broader diagnosis such as "malignant", or several of them.
type ClassSelection = Label | Iterable[Label]


class KeyClass(NamedTuple):
    """The positive class of an evaluation: one class, or the union of several."""

    name: Label  # in the index of the scores
    members: list[Label]

    @property
    def display_name(self) -> str:
        """The name for use in a sentence."""
        if self.name == "malignant":
            return "malignancy"
        return " or ".join(map(get_display_name, self.members))


def select_classes(
    parameter_name: str, selection: ClassSelection, classes: list[Label]
) -> list[Label]:
    """List the `classes` that `selection` names. Errors refer to it as `parameter_name`."""
    selected_classes: set[Label] = set()
    for name in _as_list(selection):
        matching_classes = list_subtypes(name, classes) or list_spelling_variants(name, classes)
        if not matching_classes:
            raise ValueError(f"{parameter_name} must name classes among {classes}; got {name!r}.")
        if name in classes and name not in ("malignant", "benign"):
            matching_classes = [
                name
            ]  # An exact match excludes the subtypes that are separate classes.
        selected_classes.update(matching_classes)
    if not selected_classes:
        raise ValueError(f"{parameter_name} must name classes among {classes}; got none.")
    return [label for label in classes if label in selected_classes]


def select_key_class(
    positive_class: ClassSelection, mapping: LabelMapping, model: BaseEstimator, *, required: bool
) -> KeyClass | None:
    """Resolve `positive_class` or, if it is None, a default. Raise if `required` and none fits."""
    if positive_class is None:
        positive_class = _find_default_positive_class(mapping, model)
    if positive_class is not None:
        return make_key_class(POSITIVE_CLASS_ARGUMENT, positive_class, mapping)
    if required:
        raise ValueError(
            "unit='patient' needs a positive_class (--positive-class on the command line), among "
            f"{mapping.classes}."
        )
    return None


def make_key_class(
    parameter_name: str, selection: ClassSelection, mapping: LabelMapping
) -> KeyClass:
    """Return the key class that `selection` names. Errors refer to it as `parameter_name`."""
    all_classes = mapping.all_classes
    members = select_classes(parameter_name, selection, all_classes)
    unknown_labels = list_unknown_labels(all_classes)
    has_malignant_label = "malignant" in all_classes
    if unknown_labels and "malignant" in _as_list(selection) and not has_malignant_label:
        raise ValueError(
            f"It is not known whether {unknown_labels} are malignant. Pass {parameter_name} as a "
            f"list of classes, or map these labels to known diagnoses with {LABEL_MAP_ARGUMENT}."
        )
    if set(members).isdisjoint(mapping.classes) or set(mapping.classes) <= set(members):
        raise ValueError(
            f"{parameter_name} must cover some of the model's classes {mapping.classes}, but not "
            f"all; got {selection!r}."
        )
    if len(members) == 1:
        return KeyClass(members[0], members)
    if members == list_subtypes("malignant", all_classes) and not has_malignant_label:
        return KeyClass("malignant", members)
    return KeyClass(" + ".join(map(str, members)), members)


def rank_severity(labels: ArrayLike, key_class: KeyClass | None) -> np.ndarray:
    """Rank each label: 0 by default, plus 1 if it is malignant, plus 2 if it is in `key_class`."""
    label_codes, unique_labels = pd.factorize(np.asarray(labels))
    severities = np.zeros(len(unique_labels), int)
    for label_index, label in enumerate(unique_labels):
        if is_malignant(label):
            severities[label_index] += 1
        if key_class and label in key_class.members:
            severities[label_index] += 2
    return severities[label_codes]


def _find_default_positive_class(mapping: LabelMapping, model: BaseEstimator) -> list[Label] | None:
    """Return the first of these candidates that occurs in the data, or None.

    They are the model's own `positive_class`, melanoma, the only malignant class, and the second
    of two classes after any benign one is put first.
    """
    classes = mapping.classes
    candidate_selections = [
        _list_model_positive_classes(mapping, model),
        list_subtypes("mel", classes),
    ]
    malignant_classes = [label for label in classes if is_malignant(label)]
    if len(malignant_classes) == 1:
        candidate_selections.append(malignant_classes)
    if len(classes) == 2:
        benign_first = sorted(classes, key=lambda label: is_malignant(label) is not False)
        candidate_selections.append(benign_first[1:])
    for candidate_names in candidate_selections:
        is_resolvable = all(list_subtypes(name, mapping.all_classes) for name in candidate_names)
        is_in_data = any(list_subtypes(name, mapping.data.values()) for name in candidate_names)
        if is_resolvable and is_in_data:
            return candidate_names
    return None


def _list_model_positive_classes(mapping: LabelMapping, model: BaseEstimator) -> list[Label]:
    """List the scored classes that the `positive_class` parameters inside `model` name."""
    positive_names = []
    for estimator in list_nested_estimators(model):
        positive_names += _as_list(vars(estimator).get("positive_class"))
    if "malignant" in positive_names and not list_unknown_labels(mapping.all_classes):
        return positive_names
    return [
        mapping.model[label]
        for name in positive_names
        for label in list_subtypes(name, mapping.model)
    ]


def _as_list(selection: ClassSelection) -> list[Label]:
    if selection is None:
        return []
    if np.isscalar(selection):
        return [selection]
    return list(cast("Iterable[Label]", selection))
