"""Read age, sex and anatomical site, with the same categories for every data set."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from .._text.normalization import check_cells, find_column, normalize_cells, parse_numbers

# In order of preference. A plain "site" is last, since it may mean a clinic.
_COLUMN_NAMES_BY_FEATURE = {
    "age": ["age", "age_approx", "age_approximate", "age_years"],
    "sex": ["sex", "gender"],
    "site": [
        "localization", "localisation", "anatom_site_1", "anatom_site_general",
        "anatom_site_general_challenge", "body_site", "site",
    ],
}  # fmt: skip
PATIENT_FEATURES = list(_COLUMN_NAMES_BY_FEATURE)
_MAX_AGE_YEARS = 125
_SEX_SYNONYMS = {"male": ["m", "man"], "female": ["f", "w", "woman"]}
# MILK10k's regions, and the more specific sites of HAM10000, the ISIC Archive and clinics.
_SITE_SYNONYMS = {
    "head neck face": [
        "head", "neck", "face", "head/neck", "head neck", "scalp", "ear", "nose", "cheek",
        "forehead", "lip", "head and neck",
    ],
    "trunk": [
        "torso", "back", "chest", "abdomen", "anterior torso", "posterior torso", "lateral torso",
    ],
    "upper extremity": ["upper limb", "arm", "upper arm", "forearm"],
    "lower extremity": ["lower limb", "leg", "lower leg", "thigh"],
    "hand": ["palm", "finger"],
    "foot": ["sole", "toe"],
    "acral": ["palms/soles"],
    "genital": ["oral/genital", "anogenital region"],
}  # fmt: skip


def read_patient_features(
    source_path: Path, table: pd.DataFrame, feature_names: Iterable[str]
) -> pd.DataFrame:
    """Return a column for each of `feature_names`, which must be in `PATIENT_FEATURES`."""
    values_by_feature = {}
    for feature_name in feature_names:
        cells = _read_feature_cells(source_path, table, feature_name)
        if feature_name == "age":
            values_by_feature[feature_name] = _parse_ages(source_path, cells)
        else:
            synonyms = _SITE_SYNONYMS if feature_name == "site" else _SEX_SYNONYMS
            values_by_feature[feature_name] = _replace_synonyms(cells, synonyms)
    return pd.DataFrame(values_by_feature, index=table.index)


def find_feature_column(table: pd.DataFrame, feature_name: str) -> str | None:
    """Return the column of `table` that contains one of `PATIENT_FEATURES`, or None."""
    for column_name in _COLUMN_NAMES_BY_FEATURE[feature_name]:
        column = find_column(table.columns, column_name)
        if column:
            return column
    return None


def _read_feature_cells(source_path: Path, table: pd.DataFrame, feature_name: str) -> pd.Series:
    column = find_feature_column(table, feature_name)
    if column is None:
        raise ValueError(
            f"'{source_path}' has no {feature_name} column; expected one of "
            f"{_COLUMN_NAMES_BY_FEATURE[feature_name]}."
        )
    cells = _convert_to_text(table[column])
    # The ISIC Archive has hands and feet one level below the extremities.
    if column == "anatom_site_1" and "anatom_site_2" in table:
        subregions = normalize_cells(_convert_to_text(table["anatom_site_2"]))
        return cells.mask(subregions.isin(["hand", "foot"]), subregions)
    return cells


def _convert_to_text(values: pd.Series) -> pd.Series:
    return values.astype("string").fillna("").astype(str)


def _parse_ages(source_path: Path, cells: pd.Series) -> pd.Series:
    ages = parse_numbers(source_path, cells)
    is_valid = ages.between(0, _MAX_AGE_YEARS) | ages.isna()
    check_cells(source_path, cells, is_valid, f"0 to {_MAX_AGE_YEARS} years, or empty")
    return ages


def _replace_synonyms(cells: pd.Series, synonyms_by_category: dict[str, list[str]]) -> pd.Series:
    """Replace synonyms with their category, and missing values with "unknown"."""
    category_by_synonym = {"": "unknown"}
    for category, synonyms in synonyms_by_category.items():
        category_by_synonym.update(dict.fromkeys(synonyms, category))
    return normalize_cells(cells).replace(category_by_synonym)
