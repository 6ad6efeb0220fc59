"""Encode and merge groups: the lesion or patient that each sample belongs to."""

import re
from collections.abc import Hashable
from numbers import Real

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.utils import _safe_indexing

from .validation import as_column

_DECIMAL_PATTERN = re.compile(r"-?(?P<integer_digits>\d+)(\.0*|(?P<fraction>\.\d+))?")


def encode_groups(group_ids: object, n_samples: int) -> np.ndarray:
    """Validate a public `groups` parameter, and return integer codes of shape (n_samples,).

    "independent" gives each sample its own group. None is rejected, so that independence is
    never assumed by omission.
    """
    if isinstance(group_ids, str) and group_ids == "independent":
        return np.arange(n_samples)
    if group_ids is None or isinstance(group_ids, str):
        raise ValueError(
            f"groups must contain each image's lesion or patient id; got {group_ids!r}. Pass "
            "groups='independent' only if no two images show the same lesion."
        )
    groups = factorize_ids(group_ids)
    if len(groups) != n_samples:
        raise ValueError(f"groups has {len(groups)} ids, but there are {n_samples} images.")
    return groups


def factorize_ids(group_ids: object) -> np.ndarray:
    """Encode ids as integers, in order of first appearance. 8, 8.0 and "8" are the same id."""
    id_column = as_column(group_ids, "groups")
    if id_column.dtype.kind not in "biuf":
        raw_ids = id_column.tolist()
        numeric_ids = {raw_id for raw_id in raw_ids if isinstance(raw_id, Real)}
        normalized_ids = (_normalize_id(raw_id, numeric_ids) for raw_id in raw_ids)
        id_column = np.fromiter(normalized_ids, dtype=object)
    groups, _ = pd.factorize(id_column)
    missing_count = np.count_nonzero(groups < 0)
    if missing_count:
        raise ValueError(
            f"groups has no lesion id for {missing_count} images, first in row {groups.argmin()}."
        )
    return groups


def has_repeated_groups(groups: np.ndarray) -> bool:
    """Return whether any group has more than one sample."""
    return len(np.unique(groups)) < len(groups)


def merge_groups(groupings: list[np.ndarray]) -> np.ndarray:
    """Return groups in which samples are together if they are so in any of `groupings`."""
    n_samples = len(groupings[0])
    sample_indices = np.arange(n_samples)
    edges = []
    for groups in groupings:
        # Connect each sample to the first sample of its group.
        _, first_indices, group_indices = np.unique(groups, return_index=True, return_inverse=True)
        edges.append(np.stack([sample_indices, first_indices[group_indices]]))
    return label_connected_components(np.hstack(edges), n_samples)


def label_connected_components(edges: np.ndarray, n_samples: int) -> np.ndarray:
    """Return each sample's component in an undirected graph with `edges` of shape (2, n_edges)."""
    edge_weights = np.ones(edges.shape[1])
    graph = coo_array((edge_weights, tuple(edges)), shape=(n_samples, n_samples))
    _, component_labels = connected_components(graph, directed=False)
    return component_labels


def take_rows[Container](container: Container, indices: np.ndarray) -> Container:
    """Select rows of a list, array, tensor, series or data frame by integer index."""
    if isinstance(container, pd.api.extensions.ExtensionArray):  # `.values` of a string column
        return container.take(indices)
    return _safe_indexing(container, indices)


def _normalize_id(raw_id: Hashable, numeric_ids: set[Real]) -> Hashable:
    """Undo the type and whitespace changes that table readers make. A blank id becomes None."""
    if isinstance(raw_id, list | tuple):
        return tuple(_normalize_id(component, numeric_ids) for component in raw_id)
    if isinstance(raw_id, bytes):
        raw_id = raw_id.decode()
    if not isinstance(raw_id, str):
        return raw_id
    text = " ".join(raw_id.split())
    return _parse_numeric_id(text, numeric_ids) if text else None


def _parse_numeric_id(text: str, numeric_ids: set[Real]) -> float | str:
    """Return the number that `text` is the canonical form of, or else `text`.

    "007" and "1.10" stay strings, because they may be other ids than 7 and 1.1.
    """
    decimal_match = _DECIMAL_PATTERN.fullmatch(text)
    if decimal_match is None:
        return text
    if decimal_match["fraction"]:
        float_id = float(text)
        return float_id if float_id in numeric_ids and str(float_id) == text else text
    integer_id = int(text.partition(".")[0])
    if decimal_match["integer_digits"] == str(abs(integer_id)):
        return integer_id
    if integer_id in numeric_ids:
        raise ValueError(
            f"groups has the string {text!r} and the number {integer_id}, which may or may not be "
            "the same id. Pass all ids as strings."
        )
    return text
