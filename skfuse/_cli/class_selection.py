"""Choose the classes of a model that is trained on a target source and on added sources.

A class-balanced classifier predicts each of its classes at the expense of the others. A class that
the target does not use therefore only causes errors, unless the target lacks it by chance.
"""

import numpy as np
import pandas as pd

from .._labels.label_sets import make_membership
from .._labels.taxonomy import is_category

_MIN_ADDED_LESIONS = 50  # a class with fewer is too small to learn from other sources alone
_MAX_EXPECTED_LESIONS = 5  # with this mean, a Poisson count is 0 with a probability below 1%


def list_unused_classes(
    labels: np.ndarray, groups: np.ndarray, is_target: np.ndarray
) -> dict[str, str]:
    """Return the added sources' labels to drop, each with the reason.

    A class that the target lacks is kept if it has enough lesions, and either a coarse label of
    the target includes it, or its absence is plausibly chance: the target has most of the other
    classes, and is expected to have few lesions of this one.
    """
    lesions = pd.DataFrame({"label": labels, "group": groups, "is_target": is_target})
    lesions = lesions.drop_duplicates()
    target_counts = lesions["label"][lesions["is_target"]].value_counts()
    added_counts = lesions["label"][~lesions["is_target"]].value_counts().sort_index()
    target_labels = target_counts.index.to_numpy()
    target_categories = list(filter(is_category, target_labels))
    new_counts = added_counts.drop(target_labels, errors="ignore")

    reasons = {}
    is_large = new_counts >= _MIN_ADDED_LESIONS
    has_most_classes = len(target_labels) > is_large.sum()
    for label, lesion_count in new_counts.items():
        if is_category(label) and make_membership([label], target_labels).any():
            continue  # a coarse label adds no class
        is_included = make_membership(target_categories, [label]).any()
        expected_count = target_counts.sum() * lesion_count / added_counts.sum()
        may_be_chance = has_most_classes and expected_count < _MAX_EXPECTED_LESIONS
        if not (is_included or may_be_chance):
            reasons[label] = "the first data set does not use them"
        elif not is_large[label]:
            reasons[label] = f"each has fewer than {_MIN_ADDED_LESIONS} lesions"
    return reasons
