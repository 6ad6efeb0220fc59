"""Merge or reject labels that are different names of one class."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from .._utils.typing import Label
from .taxonomy import get_diagnosis_code

MAX_CODE_LENGTH = 2  # labels this short may denote different classes by letter case alone


def compute_class_key(label: Label) -> Label:
    """Return a key that is equal for the synonyms of a diagnosis and the spellings of a word."""
    diagnosis_code = get_diagnosis_code(label)
    if diagnosis_code is not None:
        return diagnosis_code
    if not isinstance(label, str):
        return label
    text = " ".join(unicodedata.normalize("NFC", label).split())
    if len(text) <= MAX_CODE_LENGTH:
        return text
    return re.sub(r"(?<=[^\W\d])[_-](?=[^\W\d])", " ", text.casefold())


def list_synonym_sets(labels: Iterable[Label]) -> list[list[Label]]:
    """List each set of two or more distinct `labels` that name one class, in the given order."""
    names_by_key = defaultdict(list)
    for label in dict.fromkeys(labels):
        names_by_key[compute_class_key(label)].append(label)
    return [names for names in names_by_key.values() if len(names) > 1]


def check_no_synonyms(labels: Iterable[Label], name: str = "y") -> None:
    """Raise ValueError if two of `labels` name one class."""
    synonym_sets = list_synonym_sets(labels)
    if synonym_sets:
        raise ValueError(
            f"{name} has several names for one class: {'; '.join(map(str, synonym_sets))}. Use one "
            "name for each class, or join the data sets with skfuse.datasets.concat_datasets, "
            "which merges synonyms."
        )


def merge_synonyms(labels: np.ndarray, name: str = "y") -> np.ndarray:
    """Give each class in `labels`, a result of `check_labels`, its most frequent name, and warn."""
    names_by_frequency = pd.Series(labels).value_counts().index.tolist()
    synonym_sets = list_synonym_sets(names_by_frequency)
    if not synonym_sets:
        return labels
    warnings.warn(
        f"{name} has several names for one class: {'; '.join(map(str, synonym_sets))}. They are "
        "merged under the first name.",
        stacklevel=3,
    )
    merged_labels = labels.copy()
    for class_name, *synonyms in synonym_sets:
        merged_labels[np.isin(labels, np.array(synonyms))] = class_name
    return merged_labels
