"""Normalize and validate the text in table cells, and identify columns by their names."""

import re
import unicodedata
from collections.abc import Collection
from decimal import Decimal
from pathlib import Path

import pandas as pd

NUMBER_PATTERN = re.compile(r"[+-]?\d+([.,]\d+)?(e[+-]?\d{1,2})?")
_INVISIBLE_PATTERN = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_MISSING_MARKER_PATTERN = re.compile(r"n/?a|n\.a\.|<na>|nan|null|#n/?[abdv]|[-\u2013\u2014?.]*")
# An empty string, or the representation of an empty container: {}, [], [""], set().
_EMPTY_PATTERN = re.compile(r"""|(set)?[\[({][\[\](){}'", ]*[\])}]""")
# #VALUE! in any language, ### from a column that was too narrow, or LibreOffice's Err:502.
_FORMULA_ERROR_PATTERN = re.compile(r"#\D[^#]*[!?]|#{3,}|err:\d+")

# The standard column names for each role, in lower case and without separators.
_ID_WORD = "(id|no|nr|num|number|code|key|uid|identifier)"
_PATTERN_BY_ROLE = {
    "file": r"(file|image|img)(name|path|id|file|filename)?|path|isicid",
    "label": r"label|class|target|dx|diagnosis[1-5]?",
    "patient": (
        rf"(id)?(patient|participant){_ID_WORD}?|(pat|pt|person|subject){_ID_WORD}|patientname|mrn"
    ),
    "lesion": rf"(id)?lesion{_ID_WORD}?",
}
ID_ROLES = ("patient", "lesion")


def clean_cell(cell: str) -> str:
    """Remove invisible characters and surrounding whitespace."""
    return _INVISIBLE_PATTERN.sub("", cell).strip()


def fold_text(cell: str) -> str:
    """Normalize Unicode forms, letter case and whitespace."""
    return " ".join(unicodedata.normalize("NFKC", cell).casefold().split())


def fold_punctuation(text: str) -> str:
    """Remove trailing punctuation, and replace "-" or "_" between letters with a space."""
    return re.sub(r"(?<=[^\W\d])[_-](?=[^\W\d])", " ", text.rstrip(".,; "))


def is_empty(cell: str) -> bool:
    """Return whether a cell contains nothing, or an empty container such as {} or []."""
    return _EMPTY_PATTERN.fullmatch(fold_text(cell)) is not None


def is_missing(cell: str) -> bool:
    """Return whether a cell is empty or contains a missing-value marker, such as NA or -."""
    return is_empty(cell) or _MISSING_MARKER_PATTERN.fullmatch(fold_text(cell)) is not None


def normalize_cell(cell: str) -> str:
    """Return the canonical form of a word or a quantity, and "" for a missing value.

    1.1 and 1.10 are equal here. Compare labels and ids with `categories.compute_keys` instead.
    """
    text = fold_text(cell)
    if NUMBER_PATTERN.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        digits = f"{number:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return "" if is_missing(text) else fold_punctuation(text)


def normalize_cells(cells: pd.Series) -> pd.Series:
    """Apply `normalize_cell` to a column."""
    return cells.map({cell: normalize_cell(cell) for cell in cells.unique()})


def check_cells(table_path: Path, cells: pd.Series, is_valid: pd.Series, expected: str) -> None:
    """Raise ValueError for the first invalid cell. The index of `cells` gives the line numbers."""
    if is_valid.all():
        return
    line_number = is_valid.idxmin()
    raise ValueError(
        f"'{table_path}', line {line_number}: {cells.name} is {cells[line_number]!r}, but must be "
        f"{expected}."
    )


def check_no_formula_errors(table_path: Path, cells: pd.Series) -> None:
    """Raise ValueError if a cell contains a spreadsheet error, such as #VALUE!."""
    error_matches = cells.str.lower().map(_FORMULA_ERROR_PATTERN.fullmatch)
    expected = "a value; correct its formula in the spreadsheet"
    check_cells(table_path, cells, error_matches.isna(), expected)


def parse_numbers(table_path: Path, cells: pd.Series) -> pd.Series:
    """Parse floats with a decimal point or comma. Missing values become NaN."""
    normalized_cells = normalize_cells(cells)
    values = pd.to_numeric(normalized_cells, errors="coerce")
    is_missing_value = normalized_cells.isin(["", "none", "unknown"])
    check_cells(table_path, cells, values.notna() | is_missing_value, "a number or empty")
    return values.astype(float)


def normalize_column_name(cell: str) -> str:
    """Convert a header cell to lower case with underscores. A sign, as in "A-", is kept."""
    text = unicodedata.normalize("NFC", clean_cell(cell)).lower()
    return re.sub(r"(?<=[^\s-])[\s-]+(?=[^\s-])|\s+", "_", text)


def get_column_role(column: str) -> str:
    """Return "file", "label", "patient" or "lesion", or "" for any other column name."""
    compact_name = _remove_separators(column)
    for role, pattern in _PATTERN_BY_ROLE.items():
        if re.fullmatch(pattern, compact_name):
            return role
    return ""


def find_columns_by_role(columns: Collection[str], *roles: str) -> list[str]:
    """List the columns that have one of `roles`, in the order of `roles`."""
    return [column for role in roles for column in columns if get_column_role(column) == role]


def find_column(columns: Collection[str], name: str) -> str | None:
    """Return the column that matches `name`, ignoring letter case and separators, or None."""
    requested_key = _make_column_key(name)
    matching_columns = [column for column in columns if _make_column_key(column) == requested_key]
    normalized_name = normalize_column_name(name)
    if normalized_name in matching_columns:
        return normalized_name
    return matching_columns[0] if matching_columns else None


def require_column(table_path: Path, columns: Collection[str], name: str) -> str:
    """Like `find_column`, but raise ValueError if no column matches."""
    column = find_column(columns, name)
    if column is None:
        raise ValueError(f"'{table_path}' has no column {name!r}; its columns are {list(columns)}.")
    return column


def _make_column_key(column: str) -> str:
    """Remove separators but keep trailing signs, which distinguish the class A+ from A-."""
    normalized_name = normalize_column_name(column)
    unsigned_name = normalized_name.rstrip("+-")
    trailing_signs = normalized_name.removeprefix(unsigned_name)
    return _remove_separators(normalized_name) + trailing_signs


def _remove_separators(column: str) -> str:
    return re.sub(r"[\W_]", "", normalize_column_name(column))
