"""Give the labels of several sources one set of class names."""

from collections.abc import Collection

from .._utils.typing import Label
from .label_sets import list_subclasses
from .synonyms import compute_class_key
from .taxonomy import is_category, list_ancestors


def harmonize_labels(labels_by_source: Collection[Collection[Label]]) -> dict[Label, Label]:
    """Map each label to its class, which is named by the first label that denotes it.

    A subtype is rolled up to a broader diagnosis if some source uses that diagnosis but not the
    subtype, since that source does not tell them apart. Nothing is rolled up to a category.

    Examples
    --------
    >>> harmonize_labels([["Melanoma", "sk"], ["mel", "bkl", "benign"]])
    {'Melanoma': 'Melanoma', 'sk': 'bkl', 'mel': 'Melanoma', 'bkl': 'bkl', 'benign': 'benign'}
    """
    all_labels = [label for labels in labels_by_source for label in labels]
    name_by_key = {compute_class_key(label): label for label in reversed(all_labels)}
    keys_by_source = [set(map(compute_class_key, labels)) for labels in labels_by_source]
    return {
        label: name_by_key[_roll_up_key(compute_class_key(label), keys_by_source)]
        for label in all_labels
    }


def match_selected_classes(labels: Collection[Label], classes: list[Label]) -> dict[Label, Label]:
    """Map each label to the nearest of `classes` that it equals or is a subtype of, if any.

    Nothing is rolled up to a category with subclasses among `classes`: it denotes only those.
    """
    class_by_key = {compute_class_key(name): name for name in classes}
    roll_up_keys = {key for key, name in class_by_key.items() if not list_subclasses(name, classes)}
    class_by_label = {}
    for label in labels:
        ancestor_keys = [code for code in list_ancestors(label) if code in roll_up_keys]
        candidate_keys = [compute_class_key(label), *ancestor_keys]
        matching_keys = [key for key in candidate_keys if key in class_by_key]
        if matching_keys:
            class_by_label[label] = class_by_key[matching_keys[0]]
    return class_by_label


def _roll_up_key(key: Label, keys_by_source: list[set[Label]]) -> Label:
    for ancestor_code in list_ancestors(key)[1:]:
        is_merged = any(ancestor_code in keys and key not in keys for keys in keys_by_source)
        if is_merged and not is_category(ancestor_code):
            return _roll_up_key(ancestor_code, keys_by_source)
    return key
