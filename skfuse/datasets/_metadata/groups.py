"""Derive one group id per patient or lesion from the id columns of a table."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._utils.groups import merge_groups
from .._discovery.files import normalize_image_id
from .._text.categories import canonicalize_ids, compute_keys
from .._text.normalization import (
    check_cells,
    check_no_formula_errors,
    find_columns_by_role,
    get_column_role,
)

# The ISIC numbers of HAM10000 images that show one lesion under two lesion ids. Source:
# Abhishek, Jain and Hamarneh, Sci. Data 12:196.
_SAME_LESION_PAIRS = (
    (33481, 33421), (33556, 32634), (29152, 33173), (29036, 27027), (27820, 28209),
    (27689, 32647), (30906, 24879), (33391, 34186), (25226, 30074), (26087, 25664),
    (24736, 29748), (24770, 27811), (27162, 29061), (24602, 32283), (29625, 24629),
    (30000, 31392), (24437, 31299), (33374, 33417),
)  # fmt: skip
_PAIR_ID_BY_IMAGE_ID = {
    f"ISIC_{number:07d}": str(pair[0]) for pair in _SAME_LESION_PAIRS for number in pair
}
_MISSING_ID_KEYS = ["none", "unknown", "missing"]
_GLOBAL_ID_PATTERN = re.compile(r".*\d{5}")  # too long to number the lesions of one patient
_ROUNDED_ID_PATTERN = re.compile(r"\d[.,]\d+E\+\d+")  # a long number, rounded by a spreadsheet

type Alias = tuple[str, str]  # the id's type, such as "patient" or "lesion", and its key


class GroupId(str):
    """A group's id, with all the ids in the group's rows as `aliases`."""

    aliases: frozenset[Alias] = frozenset()


class _IdColumn(NamedTuple):
    id_type: str
    keys: pd.Series  # "" for a missing id
    spellings: pd.Series


class _NameCandidate(NamedTuple):
    """A possible name for a group. The smallest candidate in tuple order is chosen."""

    column_index: int
    spelling: str
    id_type: str


def read_group_ids(
    table_path: Path, id_table: pd.DataFrame, images: pd.Series, *, independent: bool = False
) -> np.ndarray:
    """Return a `GroupId` for each row. Rows that share any id belong to one group.

    A group is named after the first column of `id_table` in which it has an id. If `independent`,
    a row may have no id, and is then named after its entry in `images`: a path is unique even
    across data sets.
    """
    for column in id_table:
        cells = id_table[column]
        check_no_formula_errors(table_path, cells)
        is_exact = cells.map(_ROUNDED_ID_PATTERN.fullmatch).isna()
        check_cells(table_path, cells, is_exact, "an unrounded id; format the column as text")
    keys_by_column = {column: compute_keys(id_table[column]) for column in id_table}
    key_table = pd.DataFrame(keys_by_column, index=images.index)
    key_table = key_table.mask(key_table.isin(_MISSING_ID_KEYS), "")
    key_table = _clear_local_lesion_ids(key_table)
    if not independent:
        has_id = (key_table != "").any(axis=1)
        expected = "an id, unless independent=True (--independent on the command line)"
        check_cells(table_path, id_table.iloc[:, 0], has_id, expected)

    id_columns = []
    for column in id_table:
        spellings = canonicalize_ids(table_path, id_table[column], key_table[column])
        id_type = get_column_role(column) or column
        id_columns.append(_IdColumn(id_type, key_table[column], spellings))
    pair_ids = images.map(_get_pair_id)
    id_columns.append(_IdColumn("image", images, images))
    id_columns.append(_IdColumn("pair", pair_ids, pair_ids))
    groups = merge_groups([_encode_keys(id_column.keys) for id_column in id_columns]).tolist()
    id_by_group = _make_group_ids(groups, id_columns)
    return np.fromiter((id_by_group[group] for group in groups), dtype=object)


def match_ids(reference_ids: Iterable[Hashable], group_ids: Iterable[Hashable]) -> list[Hashable]:
    """Replace each of `group_ids` with the id of the same patient or lesion in `reference_ids`.

    Two tables may name one group differently, for example if only one has patient ids. An id
    without a match is unchanged.
    """
    references_by_alias = defaultdict(list)
    for reference_id in dict.fromkeys(reference_ids):
        for alias in _get_aliases(reference_id):
            references_by_alias[alias].append(reference_id)
    group_ids = list(group_ids)
    match_by_id = {
        group_id: _find_reference_id(group_id, references_by_alias) for group_id in set(group_ids)
    }
    return [match_by_id[group_id] for group_id in group_ids]


def _find_reference_id(
    group_id: Hashable, references_by_alias: dict[Alias, list[Hashable]]
) -> Hashable:
    for id_type, key in sorted(_get_aliases(group_id), reverse=True):
        is_local_id = id_type == "lesion" and not _GLOBAL_ID_PATTERN.match(key)
        for reference_id in references_by_alias.get((id_type, key), ()):
            # Two patients may each have a lesion 1.
            if is_local_id and _has_patient_id(group_id) and _has_patient_id(reference_id):
                continue
            return reference_id
    return group_id


def _get_aliases(group_id: Hashable) -> frozenset[Alias]:
    return group_id.aliases if isinstance(group_id, GroupId) else frozenset()


def _has_patient_id(group_id: Hashable) -> bool:
    return any(id_type == "patient" for id_type, _ in _get_aliases(group_id))


def _get_pair_id(image: str) -> str:
    return _PAIR_ID_BY_IMAGE_ID.get(normalize_image_id(Path(image).name), "")


def _make_group_ids(groups: list[int], id_columns: list[_IdColumn]) -> dict[int, GroupId]:
    """Choose a unique name for each group code, and collect its aliases."""
    aliases_by_group: dict[int, set[Alias]] = defaultdict(set)
    name_by_group: dict[int, _NameCandidate] = {}
    for column_index, (id_type, keys, spellings) in enumerate(id_columns):
        for group, key, spelling in zip(groups, keys, spellings, strict=True):
            if not key:
                continue
            if id_type != "image":
                aliases_by_group[group].add((id_type, key))
            candidate = _NameCandidate(column_index, spelling, id_type)
            name_by_group[group] = min(name_by_group.get(group, candidate), candidate)

    id_by_group = {}
    used_names: set[str] = set()
    for group in sorted(name_by_group, key=name_by_group.__getitem__):
        candidate = name_by_group[group]
        group_name = candidate.spelling
        while group_name in used_names:  # lesion 7 and patient 7 are different groups
            group_name = f"{candidate.id_type} {group_name}"
        used_names.add(group_name)
        group_id = GroupId(group_name)
        group_id.aliases = frozenset(aliases_by_group[group])
        id_by_group[group] = group_id
    return id_by_group


def _clear_local_lesion_ids(key_table: pd.DataFrame) -> pd.DataFrame:
    """Clear lesion ids, such as 1 or "back", that are unique only within a patient.

    A column has such ids if most patients share one with another patient. An id that is only
    rarely shared indicates one patient with two patient ids, and is kept.
    """
    patient_columns = find_columns_by_role(key_table.columns, "patient")
    if not patient_columns:
        return key_table
    patient_keys = key_table[patient_columns[0]]
    for column in find_columns_by_role(key_table.columns, "lesion"):
        lesion_keys = key_table[column]
        is_short = lesion_keys.map(_GLOBAL_ID_PATTERN.match).isna()
        key_pairs = pd.DataFrame({"patient": patient_keys, "lesion": lesion_keys})
        has_both_ids = (key_pairs != "").all(axis=1)
        key_pairs = key_pairs[is_short & has_both_ids].drop_duplicates()
        is_shared = key_pairs["lesion"].duplicated(keep=False)
        sharing_patient_count = key_pairs["patient"][is_shared].nunique()
        if sharing_patient_count > key_pairs["patient"].nunique() / 2:
            key_table = key_table.assign(**{column: lesion_keys.mask(is_short, "")})
    return key_table


def _encode_keys(keys: pd.Series) -> np.ndarray:
    """Map equal keys to one integer, and each missing key to a unique negative integer."""
    key_array = keys.to_numpy(dtype=object)
    key_codes, _ = pd.factorize(key_array)
    unique_negative_codes = -1 - np.arange(len(key_array))
    return np.where(key_array == "", unique_negative_codes, key_codes)
