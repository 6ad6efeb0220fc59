"""Convert loaded data to a model's input: images, or a frame of images and tabular columns."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import Bunch

from .._images.model_inputs import DEFAULT_IMAGE_COLUMN, list_image_columns, list_tabular_columns
from .._preprocessing.tabular import TabularEncoder
from .._utils.traversal import list_nested_estimators
from ..datasets._metadata.patient_features import (
    PATIENT_FEATURES,
    find_feature_column,
    read_patient_features,
)
from ..datasets._milk10k import IMAGE_TYPES
from ..datasets._text.normalization import (
    find_column,
    get_column_role,
    normalize_cells,
    require_column,
)

type ModelInput = np.ndarray | pd.DataFrame


class InputColumns(NamedTuple):
    """The columns that a model reads. Both lists are empty for a model of plain images."""

    images: list[str]
    tabular: list[str]


def get_requested_columns(arguments: Namespace) -> InputColumns:
    """Return the columns of a new model, from --file-column, --image-type and --features."""
    _check_feature_names(arguments)
    file_columns = arguments.file_column or []
    if len(file_columns) > 1 and arguments.image_type != "all":
        return InputColumns(file_columns, arguments.features)
    if arguments.image_type == "paired":
        return InputColumns(list(IMAGE_TYPES), arguments.features)
    return InputColumns([DEFAULT_IMAGE_COLUMN] if arguments.features else [], arguments.features)


def get_model_columns(model: BaseEstimator) -> InputColumns:
    """Return the columns that a saved model reads."""
    image_names = list(map(str, list_image_columns(model)))
    tabular_names = list(map(str, list_tabular_columns(model)))
    if DEFAULT_IMAGE_COLUMN in tabular_names:  # a third-party estimator reads the images
        tabular_names.remove(DEFAULT_IMAGE_COLUMN)
        image_names.append(DEFAULT_IMAGE_COLUMN)
    if tabular_names and not image_names:
        raise ValueError(
            f"The model reads the columns {tabular_names}, but no skfuse estimator reads one of "
            f"them as images, and none is named {DEFAULT_IMAGE_COLUMN!r}. Use it from Python."
        )
    return InputColumns(image_names, tabular_names)


def build_model_input(data: Bunch, columns: InputColumns, source_path: Path) -> ModelInput:
    """Return the input of a model that reads `columns`."""
    images_by_column = _match_image_columns(data.images, columns.images, source_path)
    if not columns.images:
        return data.images
    tabular_frame = read_tabular_columns(data.frame, columns.tabular, source_path)
    return tabular_frame.reset_index(drop=True).assign(**images_by_column)


def build_prediction_input(model: BaseEstimator, data: Bunch, source_path: Path) -> ModelInput:
    """Return the input of a fitted model, and warn about categories that it does not know."""
    columns = get_model_columns(model)
    X = build_model_input(data, columns, source_path)
    if not isinstance(X, pd.DataFrame):
        return X
    for column_name, unknown_values, categories in _iter_unknown_values(model, X, columns.tabular):
        warnings.warn(
            f"The model ignores the {column_name} of {len(unknown_values):,} images: expected one "
            f"of {categories.tolist()}, got {unknown_values.unique()[:10].tolist()}.",
            stacklevel=2,
        )
    return _add_ignored_columns(model, X)


def read_tabular_columns(
    frame: pd.DataFrame, column_names: list[str], source_path: Path
) -> pd.DataFrame:
    """Select `column_names`. Age, sex and site get the same values in every data set."""
    feature_names = [name for name in column_names if name in PATIENT_FEATURES]
    tabular_frame = read_patient_features(source_path, frame, feature_names)
    for name in column_names:
        if name not in PATIENT_FEATURES:
            tabular_frame[name] = frame[require_column(source_path, frame.columns, name)]
    empty_names = [
        name for name in tabular_frame if _normalize_column(tabular_frame[name]).isna().all()
    ]
    if empty_names:
        warnings.warn(f"In '{source_path}', every value of {empty_names} is missing.", stacklevel=2)
    return tabular_frame


def has_tabular_column(frame: pd.DataFrame, name: str) -> bool:
    """Return whether `read_tabular_columns` finds the column `name`."""
    if name in PATIENT_FEATURES:
        return find_feature_column(frame, name) is not None
    return find_column(frame.columns, name) is not None


def _check_feature_names(arguments: Namespace) -> None:
    reserved_names = [
        *(arguments.label_column or []),
        *(arguments.file_column or []),
        arguments.group_column or "",
    ]
    for name in arguments.features:
        if get_column_role(name) or find_column(reserved_names, name):
            raise ValueError(
                f"--features must not name a column of labels, ids or files; got {name!r}."
            )


def _match_image_columns(
    images: ModelInput, column_names: list[str], source_path: Path
) -> dict[str, np.ndarray | None]:
    """Assign the image columns to the model's `column_names`: by name, or else by position."""
    image_frame = images if isinstance(images, pd.DataFrame) else pd.DataFrame({"": images})
    data_names = list(image_frame)
    if len(data_names) > max(len(column_names), 1):
        raise ValueError(
            f"'{source_path}' has the image columns {data_names}, but the model takes "
            f"{column_names or 'one image'}."
        )
    model_names = [find_column(column_names, name) for name in data_names]
    if None in model_names:
        unused_names = (name for name in column_names if name not in model_names)
        model_names = [name or next(unused_names, None) for name in model_names]
        if len(column_names) > 1:
            print(f"The images of '{source_path}' fill the model's columns {model_names}.")
    images_by_column: dict[str, np.ndarray | None] = dict.fromkeys(column_names)
    for data_name, model_name in zip(data_names, model_names, strict=True):
        if model_name is not None:
            images_by_column[model_name] = image_frame[data_name].to_numpy(dtype=object)
    return images_by_column


def _add_ignored_columns(model: BaseEstimator, X: pd.DataFrame) -> pd.DataFrame:
    """Add empty columns for those that a `ColumnTransformer` selects, but a nested one drops."""
    for estimator in list_nested_estimators(model):
        fitted_names = list(vars(estimator).get("feature_names_in_", []))
        if isinstance(estimator, ColumnTransformer) and X.columns.isin(fitted_names).all():
            return X.reindex(columns=fitted_names)
    return X


def _iter_unknown_values(
    model: BaseEstimator, X: pd.DataFrame, column_names: list[str]
) -> Iterator[tuple[str, pd.Series, np.ndarray]]:
    """Yield each column that has values which its encoder ignores, those, and its categories."""
    for estimator in list_nested_estimators(model):
        if not hasattr(estimator, "feature_names_in_"):
            continue
        if isinstance(estimator, TabularEncoder):
            categories_by_column = estimator.categories_
        elif isinstance(estimator, OneHotEncoder):
            categories_by_column = dict(
                zip(estimator.feature_names_in_, estimator.categories_, strict=True)
            )
        else:
            continue
        for name in filter(categories_by_column.__contains__, column_names):
            values = X[name]
            if isinstance(estimator, TabularEncoder):
                values = _normalize_column(values).dropna()
            unknown_values = values[~values.isin(categories_by_column[name])]
            if not unknown_values.empty:
                yield name, unknown_values, categories_by_column[name]


def _normalize_column(values: pd.Series) -> pd.Series:
    """Return the canonical text of each value, or NaN for a missing value."""
    cells = normalize_cells(values.astype("string").fillna("").astype(str))
    return cells.mask(cells.isin(["", "unknown"]))
