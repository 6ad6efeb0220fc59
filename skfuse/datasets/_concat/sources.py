"""Validate one source, and convert its fields to the form in which sources are joined."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._images.model_inputs import DEFAULT_IMAGE_COLUMN
from ..._images.references import to_object_array
from ..._images.validation import list_items
from ..._utils.groups import encode_groups
from ..._utils.validation import as_column, check_labels, get_table_columns
from .._metadata.patient_features import (
    PATIENT_FEATURES,
    find_feature_column,
    read_patient_features,
)


class DataSource(NamedTuple):
    """A validated data set. Its arrays have the object dtype, with None for a missing value."""

    name: str | int
    image_columns: dict[str, np.ndarray]
    has_image_table: bool  # if False, the only image column is DEFAULT_IMAGE_COLUMN
    labels: np.ndarray
    group_ids: np.ndarray
    masks: np.ndarray
    frame: pd.DataFrame


def read_source(name: str | int, dataset: object) -> DataSource:
    """Validate `dataset`, a loader's result or a dict with the same keys."""
    parameter_name = f"datasets[{name!r}]"
    if not isinstance(dataset, Mapping) or dataset.get("images") is None:
        raise TypeError(
            f"{parameter_name} must be a loader's result, or a dict with the key 'images'; got "
            f"{dataset!r:.60}."
        )
    try:
        image_table = get_table_columns(dataset["images"])
        image_columns = _read_image_columns(dataset["images"], image_table)
        n_samples = len(next(iter(image_columns.values())))
        return DataSource(
            name=name,
            image_columns=image_columns,
            has_image_table=image_table is not None,
            labels=_read_labels(dataset.get("target"), n_samples),
            group_ids=_read_group_ids(name, dataset.get("groups"), n_samples),
            masks=_read_masks(dataset.get("masks"), n_samples),
            frame=_read_frame(name, dataset.get("frame"), n_samples),
        )
    except ValueError as error:
        raise ValueError(f"In {parameter_name}, {error}") from error


def _read_image_columns(images: object, image_table: dict | None) -> dict[str, np.ndarray]:
    if image_table is None:
        return {DEFAULT_IMAGE_COLUMN: to_object_array(list_items(images, "images", "image"))}
    return {
        column: np.where(pd.isna(values), np.array(None), values)
        for column, values in image_table.items()
    }


def _read_labels(target: object, n_samples: int) -> np.ndarray:
    if target is None:
        return np.full(n_samples, None)
    labels = check_labels(target, "target")
    _check_length("target", len(labels), n_samples)
    return labels.astype(object)


def _read_group_ids(name: str | int, group_ids: object, n_samples: int) -> np.ndarray:
    """Return ids that start with the source's name. Samples without ids are numbered."""
    if group_ids is None:
        warnings.warn(
            f"The source {name!r} has no groups, so each of its samples counts as a different "
            "lesion, and scores are too high if that is wrong. Load it with lesion ids, or set its "
            "groups to 'independent'.",
            stacklevel=4,
        )
        group_ids = "independent"
    groups = encode_groups(group_ids, n_samples)
    raw_ids = groups if isinstance(group_ids, str) else as_column(group_ids, "groups")
    _, first_indices = np.unique(groups, return_index=True)
    return to_object_array(f"{name}/{raw_id}" for raw_id in raw_ids[first_indices])[groups]


def _read_masks(masks: object, n_samples: int) -> np.ndarray:
    if masks is None:
        return np.full(n_samples, None)
    mask_items = list_items(masks, "masks", "mask")
    _check_length("masks", len(mask_items), n_samples)
    return to_object_array(mask_items)


def _read_frame(name: str | int, table: object, n_samples: int) -> pd.DataFrame:
    """Return the metadata, with age, sex and site in the form that the public loaders use."""
    if table is None:
        return pd.DataFrame(index=range(n_samples))
    is_pandas = isinstance(table, pd.DataFrame)
    frame = pd.DataFrame(table if is_pandas else get_table_columns(table)).reset_index(drop=True)
    if frame.columns.empty:
        return pd.DataFrame(index=range(n_samples))
    _check_length("frame", len(frame), n_samples)
    original_frame = frame.rename(columns=str)
    for feature_name in PATIENT_FEATURES:
        column = find_feature_column(original_frame, feature_name)
        if column is None:
            continue
        try:
            frame[feature_name] = read_patient_features(
                Path(str(name)), original_frame, [feature_name]
            )
        except ValueError:  # only an age can be invalid, and most models do not use it
            frame[feature_name] = np.nan
            warnings.warn(
                f"The column {column!r} of the source {name!r} has values that are not an age in "
                "years, so its ages are missing in the joined frame.",
                stacklevel=4,
            )
    return frame


def _check_length(field_name: str, length: int, n_samples: int) -> None:
    if length != n_samples:
        raise ValueError(f"{field_name} has {length} rows, but images has {n_samples}.")
