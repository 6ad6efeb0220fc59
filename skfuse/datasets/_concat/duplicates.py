"""Find the images that occur in several sources, and merge their groups."""

import warnings

import numpy as np
import pandas as pd

from ..._cache.store import CacheOption
from ..._duplicates.grouping import group_duplicates
from ..._duplicates.inspection import require_readable
from ..._images.references import as_ref
from ..._labels.taxonomy import get_diagnosis_code, list_ancestors
from ..._utils.groups import label_connected_components
from ..._utils.typing import Label


def find_cross_source_duplicates(
    image_columns: dict[str, np.ndarray],
    source_names: np.ndarray,
    labels: np.ndarray,
    *,
    find_copies: bool,
    cache: CacheOption,
) -> pd.DataFrame:
    """Return a row for each image that has a duplicate in another source, in any image column."""
    image_matrix = np.stack(list(image_columns.values()), axis=1)
    sample_indices, column_indices = np.nonzero(pd.notna(image_matrix))
    refs = [as_ref(image) for image in image_matrix[sample_indices, column_indices]]
    duplicate_sets = group_duplicates(require_readable(refs, cache), find_copies)
    images = pd.DataFrame(
        {
            "duplicate_set": duplicate_sets,
            "sample_index": sample_indices,
            "source": source_names[sample_indices],
            "image": [ref.path for ref in refs],
            "label": labels[sample_indices],
        }
    )
    source_counts = images.groupby("duplicate_set")["source"].transform("nunique")
    duplicates = images[source_counts > 1].reset_index(drop=True)
    duplicates["duplicate_set"] = pd.factorize(duplicates["duplicate_set"])[0]
    has_conflict = duplicates.groupby("duplicate_set")["label"].transform(_has_conflict)
    duplicates["has_conflict"] = has_conflict.astype(bool)
    return duplicates.sort_values("duplicate_set", kind="stable", ignore_index=True)


def merge_group_ids(group_ids: np.ndarray, duplicates: pd.DataFrame) -> np.ndarray:
    """Give the groups that share a duplicate the id of the first of them."""
    groups, unique_ids = pd.factorize(group_ids)
    sample_indices = duplicates["sample_index"]
    first_sample_indices = sample_indices.groupby(duplicates["duplicate_set"]).transform("first")
    edges = groups[np.stack([sample_indices, first_sample_indices])]
    components = label_connected_components(edges, len(unique_ids))
    _, first_groups = np.unique(components, return_index=True)
    return unique_ids[first_groups[components[groups]]]


def warn_about_duplicates(duplicates: pd.DataFrame) -> None:
    """Warn with the number of duplicate sets, and of those whose labels conflict."""
    if duplicates.empty:
        return
    message = (
        f"The sources {duplicates['source'].unique().tolist()} share "
        f"{duplicates['duplicate_set'].nunique():,} of their images, whose groups are merged."
    )
    conflicts = duplicates[duplicates["has_conflict"]]
    if not conflicts.empty:
        first_conflict = conflicts[conflicts["duplicate_set"] == conflicts["duplicate_set"].min()]
        message += (
            f" {conflicts['duplicate_set'].nunique():,} of them have conflicting labels, such as "
            f"{first_conflict['label'].tolist()} in rows {first_conflict['sample_index'].tolist()}."
        )
    warnings.warn(f"{message} The result's field duplicates lists them.", stacklevel=3)


def _has_conflict(labels: pd.Series) -> bool:
    """Return whether no label implies all the others, as "nv" implies "benign"."""
    unique_labels = labels.dropna().unique().tolist()
    if not unique_labels:
        return False
    return not any(_implies_all(label, unique_labels) for label in unique_labels)


def _implies_all(label: Label, other_labels: list[Label]) -> bool:
    ancestor_codes = list_ancestors(label)
    return all(
        other_label == label or get_diagnosis_code(other_label) in ancestor_codes
        for other_label in other_labels
    )
