"""HAM10000: Tschandl, Rosendahl and Kittler, Sci. Data 5:180161 (2018), CC BY-NC 4.0."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from .._utils.typing import FilePath
from ._discovery.files import (
    find_images,
    find_masks,
    index_images,
    list_files,
    read_unique_ids,
    require_file,
)
from ._discovery.mask_pairing import index_images_and_masks
from ._metadata.groups import read_group_ids
from ._metadata.labels import decode_one_hot
from ._metadata.patient_features import read_patient_features
from ._metadata.table_reader import read_table
from ._text.normalization import check_cells, parse_numbers

CLASSES = ["akiec", "bcc", "bkl", "df", "mel", "nv", "vasc"]

TABLE_NAMES = (
    "HAM10000_metadata.csv",
    "HAM10000_metadata",
    "HAM10000_metadata.tab",
    "GroundTruth.csv",
)
_CATEGORICAL_COLUMNS = ["dx", "dx_type", "sex", "localization", "dataset"]


def load_ham10000(
    root: FilePath, *, metadata: FilePath | None = None, encoding: str = "utf-8"
) -> Bunch:
    """Load HAM10000's image paths, diagnoses, lesion ids and mask paths. No image is decoded.

    Parameters
    ----------
    root : path
        A directory with the extracted Harvard Dataverse files or either Kaggle version.
    metadata : path, optional
        The metadata table, if it is not ``HAM10000_metadata`` or ``GroundTruth.csv`` under `root`.
        Only the images that it lists are required.
    encoding : str, default="utf-8"
        The text encoding of the table. Excel also writes "cp1252" and "utf-16".

    Returns
    -------
    Bunch
        images : ndarray of shape (n_samples,)
            Paths.
        target : ndarray of shape (n_samples,)
            Diagnoses: akiec, bcc, bkl, df, mel, nv or vasc.
        groups : ndarray of shape (n_samples,) or None
            Lesion ids, with 18 known duplicates merged. None, with a warning, for the Kaggle
            version that has no lesion ids: its images are not independent.
        masks : ndarray of shape (n_samples,) or None
            Paths, with None for an image that has no mask; None if there are no masks.
        frame : DataFrame
            The table, ``image``, and ``site``, which is ``localization`` in MILK10k's coarser
            regions. ``dx_type`` and ``dataset`` leak the diagnosis: never use them as
            features.

    Examples
    --------
    >>> ham = load_ham10000("HAM10000")  # doctest: +SKIP
    >>> len(ham.images), len(set(ham.groups))  # doctest: +SKIP
    (10015, 7452)
    """
    files = list_files(root)
    table_path = require_file(files, TABLE_NAMES, root) if metadata is None else Path(metadata)
    frame = read_metadata(table_path, encoding)
    image_files = index_images_and_masks(files).image_paths
    image_paths = find_images(frame["image_id"], index_images(image_files), root)
    group_ids = read_lesion_ids(table_path, frame)
    if group_ids is None:
        warnings.warn(
            f"'{table_path}' has no lesion ids, so groups is None. Nearly half of these images "
            "show the same lesion as another image: set metadata to the path of "
            "HAM10000_metadata.csv before you split them.",
            stacklevel=2,
        )
    return Bunch(
        images=image_paths,
        target=frame["dx"].to_numpy(dtype=object),
        groups=group_ids,
        masks=find_masks(frame["image_id"], index_images(files)),
        frame=frame.assign(image=image_paths).reset_index(drop=True),
    )


def read_metadata(path: Path, encoding: str = "utf-8") -> pd.DataFrame:
    """Read HAM10000's metadata or one-hot ground truth, with normalized ids and diagnoses."""
    metadata_columns = ["lesion_id", "image_id", "dx"]
    one_hot_columns = ["image", *CLASSES]
    table = read_table(path, metadata_columns, one_hot_columns, encoding=encoding)
    if "dx" not in table:
        labels = decode_one_hot(path, table, CLASSES)
        table = pd.DataFrame({"image_id": table["image"], "dx": labels})
    table["image_id"] = read_unique_ids(path, table["image_id"])
    for column in table.columns.intersection(_CATEGORICAL_COLUMNS):
        table[column] = table[column].str.lower()
    check_cells(path, table["dx"], table["dx"].isin(CLASSES), f"one of {CLASSES}")
    if "lesion_id" in table:
        table["lesion_id"] = table["lesion_id"].str.upper()
    if "age" in table:
        table["age"] = parse_numbers(path, table["age"])
    if "localization" in table and "site" not in table:
        table = table.join(read_patient_features(path, table, ["site"]))
    return table


def read_lesion_ids(table_path: Path, frame: pd.DataFrame) -> np.ndarray | None:
    """Return the lesion ids, with known duplicates merged; None if `frame` has no such column."""
    if "lesion_id" not in frame:
        return None
    check_cells(table_path, frame["lesion_id"], frame["lesion_id"] != "", "a lesion id")
    return read_group_ids(table_path, frame[["lesion_id"]], frame["image_id"])
