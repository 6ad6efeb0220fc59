"""Map a data set's labels and a model's classes to the common classes that are scored."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._utils.typing import Label
from .._utils.validation import as_column
from .synonyms import list_synonym_sets
from .taxonomy import get_diagnosis_code, list_ancestors, list_unknown_labels

# For error messages, which both Python and command-line users read
LABEL_MAP_ARGUMENT = "label_map (--map on the command line)"

# A new name for each label, or "malignant". Mapping is invariant in its key type, hence Any.
type LabelMap = Mapping[Any, Label] | str | None


class LabelMapping(NamedTuple):
    """The scored class of each of the data's labels and each of the model's classes."""

    data: dict[Label, Label]
    model: dict[Label, Label]

    @property
    def classes(self) -> list[Label]:
        """The scored classes that the model can predict."""
        return list(dict.fromkeys(self.model.values()))

    @property
    def all_classes(self) -> list[Label]:
        """`classes`, followed by the scored classes that only the data has."""
        return list(dict.fromkeys([*self.model.values(), *self.data.values()]))

    @property
    def is_identity(self) -> bool:
        """Whether no label and no class is renamed."""
        renamings = [*self.data.items(), *self.model.items()]
        return all(old_name == new_name for old_name, new_name in renamings)


def match_labels(
    data_labels: ArrayLike, model_classes: ArrayLike | list[Label], label_map: LabelMap
) -> LabelMapping:
    """Apply `label_map` to the labels and the classes, and then match them by the taxonomy.

    Synonyms get one name. If one side has a diagnosis and the other its subtypes, the subtypes
    are scored as that diagnosis.
    """
    unique_labels = np.unique(data_labels).tolist()
    class_names = np.asarray(model_classes).tolist()
    new_names = resolve_label_map(label_map, unique_labels, class_names)
    mapping = LabelMapping(
        data=_rename_labels(unique_labels, new_names),
        model=_rename_labels(class_names, new_names),
    )
    while True:
        data_names = _align_names(mapping.data, mapping.model)
        aligned_mapping = LabelMapping(data_names, _align_names(mapping.model, data_names))
        if aligned_mapping == mapping:
            break
        mapping = aligned_mapping
    mapping = aligned_mapping  # Equal names may differ in type, as 1 and True do.

    if set(mapping.data.values()).isdisjoint(mapping.classes):
        example_map = {unique_labels[0]: class_names[0]}
        raise ValueError(
            f"None of the labels {unique_labels} is among the model's classes {class_names}. Match "
            f"them with a label map, as in label_map={example_map} "
            f"(--map {unique_labels[0]}={class_names[0]} on the command line)."
        )
    if len(mapping.classes) < min(2, len(mapping.model)):
        raise ValueError(
            f"The model's classes {class_names} would all be scored as {mapping.classes[0]!r}. "
            "Scoring needs at least 2 classes."
        )
    return mapping


def translate_labels(labels: ArrayLike, new_names: Mapping[Any, Label]) -> np.ndarray:
    """Rename `labels`. Those that are not in `new_names` are unchanged."""
    label_codes, unique_labels = pd.factorize(np.asarray(labels))
    translated_labels = [new_names.get(label, label) for label in unique_labels.tolist()]
    return as_column(translated_labels, "labels")[label_codes]


def is_member(labels: Iterable[Label], members: Iterable[Label]) -> np.ndarray:
    """Return a boolean mask of the `labels` that are in `members`.

    Unlike `numpy.isin`, this does not convert numbers to strings when types are mixed.
    """
    return np.asarray(pd.Index(labels, dtype=object).isin(members))


def list_spelling_variants(name: Label, labels: Iterable[Label]) -> list[Label]:
    """List the `labels` that equal `name`, ignoring letter case and type ("1" equals 1)."""
    normalized_name = str(name).strip().casefold()
    return [
        label
        for label in labels
        if label == name or str(label).strip().casefold() == normalized_name
    ]


def _rename_labels(labels: list[Label], new_names: dict[Label, Label]) -> dict[Label, Label]:
    """Map each label to its new name, if it has one, and give synonyms the first of their names."""
    name_by_label = {label: new_names.get(label, label) for label in labels}
    first_name_by_synonym = {
        name: names[0] for names in list_synonym_sets(name_by_label.values()) for name in names
    }
    return {label: first_name_by_synonym.get(name, name) for label, name in name_by_label.items()}


def _list_matches(label: Label, candidate_names: list[Label]) -> list[Label]:
    """List the candidates for `label`, best first: equal names, synonyms, and then ancestors."""
    matching_names = [name for name in candidate_names if name == label]
    matching_names += list_spelling_variants(label, candidate_names)
    for ancestor_code in list_ancestors(label):
        matching_names += [
            name for name in candidate_names if get_diagnosis_code(name) == ancestor_code
        ]
    return matching_names


def _align_names(
    scored_names: dict[Label, Label], reference_names: dict[Label, Label]
) -> dict[Label, Label]:
    """Replace each value of `scored_names` by its best match among those of `reference_names`."""
    candidate_names = list(dict.fromkeys(reference_names.values()))
    aligned_names = {}
    for label, current_name in scored_names.items():
        matching_names = _list_matches(current_name, candidate_names)
        aligned_names[label] = matching_names[0] if matching_names else current_name
    return aligned_names


def resolve_label_map(
    label_map: LabelMap, data_labels: list[Label], model_classes: list[Label]
) -> dict[Label, Label]:
    """Validate `label_map`, and return the new name of each label or class that it covers."""
    if label_map is None:
        return {}
    all_labels = list(dict.fromkeys([*data_labels, *model_classes]))
    name_map = _check_label_map(label_map, all_labels)
    new_names = {}
    for label in all_labels:
        matching_names = _list_matches(label, list(name_map))
        if matching_names:
            new_names[label] = name_map[matching_names[0]]
    for label in set(data_labels) & set(model_classes) & set(name_map):
        new_name = new_names[label]
        if new_name in model_classes and name_map.get(new_name, new_name) != new_name:
            raise ValueError(
                f"{LABEL_MAP_ARGUMENT} maps {label!r} to {new_name!r}, and {new_name!r} to "
                f"{name_map[new_name]!r}. It also renames the model's classes, so to swap labels, "
                "change y itself."
            )
    return new_names


def _check_label_map(label_map: LabelMap, all_labels: list[Label]) -> Mapping[Label, Label]:
    """Return `label_map` as a mapping whose keys are labels, classes or known diagnoses."""
    if isinstance(label_map, str) and label_map == "malignant":
        unknown_labels = list_unknown_labels(all_labels)
        if unknown_labels:
            raise ValueError(
                f"It is not known whether {unknown_labels} are malignant. Pass a "
                f"{LABEL_MAP_ARGUMENT} that maps each of them to 'malignant' or 'benign', with "
                "'malignant': 'malignant' and 'benign': 'benign' for the known diagnoses."
            )
        return {"malignant": "malignant", "benign": "benign"}
    if not isinstance(label_map, Mapping) or not all(map(_is_valid_label, label_map.values())):
        raise ValueError(
            "label_map must be 'malignant' or a dict that maps each label to one new label; got "
            f"{label_map!r:.200}. To exclude classes, use classes=."
        )
    unmatched_names = [
        name
        for name in label_map
        if get_diagnosis_code(name) is None and not list_spelling_variants(name, all_labels)
    ]
    if unmatched_names:
        raise ValueError(
            f"{LABEL_MAP_ARGUMENT} names {unmatched_names}, but the labels and classes are "
            f"{all_labels}."
        )
    return label_map


def _is_valid_label(value: object) -> bool:
    return np.isscalar(value) and not pd.isna(value)
