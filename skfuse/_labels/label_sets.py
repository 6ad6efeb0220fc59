"""Encode each label as the set of classes that it allows.

A coarse label, such as "benign", names a category: the sample belongs to one of the category's
classes. A diagnosis is never coarse. Beside "melanoma in situ", "mel" stays a class, since the
subtypes that occur in a data set rarely cover a diagnosis.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._utils.typing import Label
from .._utils.validation import as_column, check_labels
from .synonyms import check_no_synonyms, compute_class_key
from .taxonomy import get_diagnosis_code, is_category, list_ancestors


class LabelSets(NamedTuple):
    """The classes to predict, and the classes that each sample's label allows."""

    classes: np.ndarray  # (n_classes,), sorted
    membership: np.ndarray  # bool, (n_samples, n_classes)


def encode_label_sets(labels: ArrayLike, name: str = "y") -> LabelSets:
    """Validate `labels` and encode them. Synonyms raise a ValueError that refers to `name`.

    Examples
    --------
    >>> label_sets = encode_label_sets(["nv", "mel", "bkl", "benign"])
    >>> label_sets.classes.tolist()
    ['bkl', 'mel', 'nv']
    >>> label_sets.membership[-1].tolist()
    [True, False, True]
    """
    label_array = check_labels(labels, name)
    unique_labels = np.unique(label_array)
    label_names = unique_labels.tolist()
    check_no_synonyms(label_names, name)
    is_class = np.array([not list_subclasses(label, label_names) for label in label_names], bool)
    classes = unique_labels[is_class]
    return LabelSets(classes, make_membership(label_array, classes))


def make_membership(labels: ArrayLike, classes: ArrayLike) -> np.ndarray:
    """Return a boolean array (n_samples, n_classes) of the `classes` that each label allows.

    A label allows the class that it names, or else its subclasses if it is coarse, or else the
    nearest class of which it is a subtype. The row of any other label is all False.
    """
    label_indices, unique_labels = pd.factorize(as_column(labels, "labels"), use_na_sentinel=False)
    class_names = as_column(classes, "classes").tolist()
    membership = np.zeros((len(unique_labels), len(class_names)), bool)
    for label_index, label in enumerate(unique_labels.tolist()):
        allowed_classes = _list_allowed_classes(label, class_names)
        membership[label_index] = [name in allowed_classes for name in class_names]
    return membership[label_indices]


def list_subclasses(label: Label, classes: list[Label]) -> list[Label]:
    """List the `classes` inside the category `label`. A label that is no category has none."""
    if not is_category(label):
        return []
    category_code = get_diagnosis_code(label)
    return [name for name in classes if category_code in list_ancestors(name)[1:]]


def _list_allowed_classes(label: Label, classes: list[Label]) -> list[Label]:
    if label in classes:
        return [label]
    class_by_key = {compute_class_key(name): name for name in classes}
    label_key = compute_class_key(label)
    if label_key in class_by_key:
        return [class_by_key[label_key]]
    ancestor_classes = [
        class_by_key[code] for code in list_ancestors(label) if code in class_by_key
    ]
    return list_subclasses(label, classes) or ancestor_classes[:1]
