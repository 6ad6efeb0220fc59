"""Determine which cells in a column of labels or ids are equal, and which are missing.

Each cell has a key, which is the same for all spellings of one value, and "" for a missing value.
"""

import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Hashable
from pathlib import Path

import pandas as pd

from ..._labels.synonyms import MAX_CODE_LENGTH
from ..._labels.taxonomy import get_diagnosis_code
from .normalization import NUMBER_PATTERN, fold_punctuation, fold_text, is_empty, is_missing

_INTEGER_WITH_DECIMALS = re.compile(r"^([+-]?\d+)(\.0+|,00?)$")  # 1,000 may mean one thousand
_LEADING_ZEROS = re.compile(r"(?<![\d.])0+(?=\d)")
_PLUS_GRADE = re.compile(r"\d?[-/]*[+±][-+/]*")  # such as +, ++, +/- and 2+
_OTHER_GRADE = re.compile(r"[-\u2013\u2014]+|\?")
_TWO_LETTER_CODE = re.compile(r"[A-Z]{2}")


def compute_key(cell: str) -> str:
    """Return the key of one cell. 1.1, 1.10 and 11e-1 have three different keys."""
    text = fold_text(cell)
    if NUMBER_PATTERN.fullmatch(text):
        number = re.sub(r"\.0+$", "", text.replace(",", "."))
        return _LEADING_ZEROS.sub("", number)
    return fold_punctuation(text) or text


def compute_keys(cells: pd.Series) -> pd.Series:
    """Return the key of each cell. "-" is a missing value, unless the column also has "+"."""
    unique_cells = cells.unique()
    has_grades = any(_PLUS_GRADE.fullmatch(fold_text(cell)) for cell in unique_cells)
    key_by_cell = {}
    for cell in unique_cells:
        is_grade = has_grades and _OTHER_GRADE.fullmatch(fold_text(cell))
        key_by_cell[cell] = "" if is_missing(cell) and not is_grade else compute_key(cell)
    return cells.map(key_by_cell)


def canonicalize_ids(source_path: Path, cells: pd.Series, keys: pd.Series) -> pd.Series:
    """Replace each id with the most frequent spelling of its key, and a missing id with ""."""
    spellings_by_key = _group_spellings(cells, keys)
    for key, spellings in spellings_by_key.items():
        if _are_distinct_numbers(key, spellings):
            _check_single_spelling(source_path, cells.name, spellings)
    _warn_about_merged_spellings(source_path, cells.name, spellings_by_key)
    return _select_spellings(keys, spellings_by_key)


def canonicalize_labels(source_path: Path, cells: pd.Series, keys: pd.Series) -> pd.Series:
    """Like `canonicalize_ids`, but merge the names of a known diagnosis without a warning."""
    keys = keys.map({key: get_diagnosis_code(key) or key for key in keys.unique()})
    spellings_by_key = _group_spellings(cells, keys)
    unknown_spellings = {
        key: spellings for key, spellings in spellings_by_key.items() if not _is_known_word(key)
    }
    for key, spellings in unknown_spellings.items():
        if _are_distinct_numbers(key, spellings) or len(key) <= MAX_CODE_LENGTH:
            _check_single_spelling(source_path, cells.name, spellings)
    _warn_about_merged_spellings(source_path, cells.name, unknown_spellings)
    return _select_spellings(keys, spellings_by_key)


def report_missing_markers(table_path: Path, cells: pd.Series, labels: pd.Series) -> None:
    """Warn about rows dropped for a missing-value marker, and raise if "NA" may be a class."""
    marker_counts = Counter(cell for cell in cells[labels == ""] if not is_empty(cell))
    class_names = sorted(set(labels) - {""})
    are_codes = all(
        _TWO_LETTER_CODE.fullmatch(name) and not get_diagnosis_code(name) for name in class_names
    )
    if "NA" in marker_counts and are_codes:
        raise ValueError(
            f"'{table_path}': {cells.name} 'NA' may be a class, like {class_names}, or a missing "
            "label. Rename the class, or leave the cells empty."
        )
    if marker_counts:
        warnings.warn(
            f"'{table_path}': dropped {marker_counts.total()} rows whose {cells.name} is one of "
            f"the missing-value markers {list(marker_counts)}. Rename any that is a class.",
            stacklevel=3,
        )


def _is_known_word(key: str) -> bool:
    return key in ("yes", "no", "true", "false") or bool(get_diagnosis_code(key))


def _group_spellings(cells: pd.Series, keys: pd.Series) -> dict[str, list[str]]:
    """List each key's spellings, most frequent first. Whitespace and the .0 of 8.0 are ignored."""
    cell_counts = Counter(zip(keys, cells, strict=True))
    spelling_counts_by_key: dict[str, Counter[str]] = defaultdict(Counter)
    for (key, cell), count in cell_counts.items():
        if key:
            text = " ".join(unicodedata.normalize("NFC", cell).split())
            spelling = _INTEGER_WITH_DECIMALS.sub(r"\1", text)
            spelling_counts_by_key[key][spelling] += count
    return {
        key: [spelling for spelling, _ in spelling_counts.most_common()]
        for key, spelling_counts in spelling_counts_by_key.items()
    }


def _are_distinct_numbers(key: str, spellings: list[str]) -> bool:
    """Return whether a number's spellings differ in more than the decimal mark, as 01 and 1 do."""
    if not NUMBER_PATTERN.fullmatch(key):
        return False
    return len({spelling.replace(",", ".") for spelling in spellings}) > 1


def _check_single_spelling(source_path: Path, column: Hashable, spellings: list[str]) -> None:
    if len(spellings) > 1:
        raise ValueError(
            f"'{source_path}': {column} has the values {spellings}, which may be one value or "
            "several. Spell them identically if they are equal, or else rename them."
        )


def _warn_about_merged_spellings(
    source_path: Path, column: Hashable, spellings_by_key: dict[str, list[str]]
) -> None:
    merged_spellings = [spellings for spellings in spellings_by_key.values() if len(spellings) > 1]
    if merged_spellings:
        warnings.warn(
            f"'{source_path}': {len(merged_spellings)} values of {column} have several spellings, "
            f"such as {merged_spellings[0]}, which are merged. Rename them if they are distinct.",
            stacklevel=4,
        )


def _select_spellings(keys: pd.Series, spellings_by_key: dict[str, list[str]]) -> pd.Series:
    canonical_spellings = {key: spellings[0] for key, spellings in spellings_by_key.items()}
    return keys.map({"": "", **canonical_spellings})
