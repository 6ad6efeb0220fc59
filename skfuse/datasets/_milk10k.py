"""MILK10k: the MILK study team, through the ISIC Archive (doi:10.34970/648456), CC BY-NC."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from .._labels.taxonomy import MILK10K_CLASSES as CLASSES
from .._utils.typing import FilePath
from .._utils.validation import check_choice
from ._discovery.files import (
    find_file,
    find_images,
    index_images,
    list_files,
    read_unique_ids,
    require_file,
)
from ._ham10000 import read_lesion_ids
from ._metadata.labels import decode_one_hot
from ._metadata.patient_features import PATIENT_FEATURES, read_patient_features
from ._metadata.table_reader import read_table
from ._text.normalization import check_cells, normalize_cells, parse_numbers

IMAGE_TYPES = ("dermoscopic", "clinical")
# The tables' names in the challenge's files, and in the ISIC Archive's milk10k.zip.
METADATA_NAMES = ("MILK10k_Training_Metadata.csv", "training_input.csv")
GROUND_TRUTH_NAMES = ("MILK10k_Training_GroundTruth.csv", "training_gt.csv")
TEST_METADATA_NAMES = ("MILK10k_Test_Metadata.csv",)
_COLUMN_RENAMES = {"isic_id": "image_id", "age_approx": "age", "skin_tone_class": "skin_tone"}


def load_milk10k(
    root: FilePath,
    image_type: str = "dermoscopic",
    *,
    split: str | None = None,
    encoding: str = "utf-8",
) -> Bunch:
    """Load MILK10k's image paths, diagnoses, lesion ids and skin tones. No image is decoded.

    Parameters
    ----------
    root : path
        A directory with ``MILK10k_Training_Metadata.csv``, ``MILK10k_Training_GroundTruth.csv``
        and the images, which may be in one subdirectory per lesion; or the extracted
        ``milk10k.zip``. The test split needs ``MILK10k_Test_Metadata.csv`` and its images.
    image_type : {"dermoscopic", "clinical", "all", "paired"}, default="dermoscopic"
        Which of a lesion's two images to load. Only those files are required. "all" gives a row
        for each image, and "paired" a row for each lesion.
    split : {"train", "test"}, optional
        The default is the training split, unless `root` has only the test split.
    encoding : str, default="utf-8"
        The text encoding of the tables. Excel also writes "cp1252" and "utf-16".

    Returns
    -------
    Bunch
        images : ndarray of shape (n_samples,) or DataFrame
            Paths. If "paired", a frame with the columns ``dermoscopic`` and ``clinical``, with a
            missing value for an image that the metadata does not list.
        target : ndarray of shape (n_samples,) or None
            Diagnoses: akiec, bcc, ben_oth, bkl, df, inf, mal_oth, mel, nv, sccka or vasc. None
            for the test split.
        groups : ndarray of shape (n_samples,)
            Lesion ids.
        masks : None
            MILK10k has no masks.
        frame : DataFrame
            The metadata with ``dx`` and ``image``. ``image_id``, ``age``, ``sex``, ``site`` and
            ``localization`` are named as in HAM10000, and ``image_type`` is "dermoscopic" or
            "clinical". ``skin_tone`` ranges from 0 (darkest) to 5, and is not the Fitzpatrick
            scale. The ``monet_`` columns are a model's predictions. If "paired", the two image
            columns replace ``image`` and ``image_type``, and each image's other columns have a
            prefix, as in ``clinical_image_id``.

    Examples
    --------
    >>> milk = load_milk10k("MILK10k")  # doctest: +SKIP
    >>> milk.frame["skin_tone"].value_counts()  # doctest: +SKIP
    """
    check_choice("image_type", image_type, (*IMAGE_TYPES, "all", "paired"))
    check_choice("split", split, (None, "train", "test"))
    files = list_files(root)
    metadata_names = {
        None: METADATA_NAMES + TEST_METADATA_NAMES,
        "train": METADATA_NAMES,
        "test": TEST_METADATA_NAMES,
    }
    metadata_path = require_file(files, metadata_names[split], root)
    frame = _read_metadata(metadata_path, encoding)
    if image_type in IMAGE_TYPES:
        frame = frame[frame["image_type"] == image_type]
    if frame.empty:
        raise ValueError(f"'{metadata_path}' lists no {image_type} images.")
    is_test_split = find_file([metadata_path], TEST_METADATA_NAMES) is not None
    if not is_test_split:
        ground_truth_path = require_file(files, GROUND_TRUTH_NAMES, root)
        labels = frame["lesion_id"].map(_read_ground_truth(ground_truth_path, encoding))
        expected = f"a lesion that '{ground_truth_path}' lists"
        check_cells(metadata_path, frame["lesion_id"], labels.notna(), expected)
        frame = frame.assign(dx=labels)
    frame = frame.assign(image=find_images(frame["image_id"], index_images(files), root))
    group_ids = np.asarray(read_lesion_ids(metadata_path, frame))
    if image_type == "paired":
        group_ids = group_ids[~frame["lesion_id"].duplicated()]
        frame = _pair_images(metadata_path, frame)
        images = frame[list(IMAGE_TYPES)]
    else:
        images = frame["image"].to_numpy(dtype=object)
    return Bunch(
        images=images,
        target=None if is_test_split else frame["dx"].to_numpy(dtype=object),
        groups=group_ids,
        masks=None,
        frame=frame.reset_index(drop=True),
    )


def _pair_images(metadata_path: Path, frame: pd.DataFrame) -> pd.DataFrame:
    """Convert a row for each image to a row for each lesion, in order of first appearance."""
    is_unique = ~frame.duplicated(["lesion_id", "image_type"])
    check_cells(
        metadata_path, frame["lesion_id"], is_unique, "a lesion with one image of each type"
    )
    frame = frame.set_index("lesion_id")
    image_columns = frame.filter(regex="^(image|monet)").columns
    lesions = frame.drop(columns=image_columns).groupby("lesion_id", sort=False).first()
    for image_type in IMAGE_TYPES:
        images = frame.loc[frame["image_type"] == image_type, image_columns]
        lesions[image_type] = images["image"]
        attributes = images.drop(columns=["image", "image_type"])
        lesions = lesions.join(attributes.add_prefix(f"{image_type}_"))
    return lesions.reset_index()


def _read_metadata(path: Path, encoding: str) -> pd.DataFrame:
    required_columns = ["lesion_id", "isic_id", "image_type", "skin_tone_class"]
    table = read_table(path, required_columns, encoding=encoding)
    table["isic_id"] = read_unique_ids(path, table["isic_id"])
    table["lesion_id"] = table["lesion_id"].str.upper()
    table["image_type"] = _parse_image_types(path, table["image_type"])
    table["skin_tone_class"] = _parse_skin_tones(path, table["skin_tone_class"])
    for column in table.filter(regex="^monet_"):
        table[column] = parse_numbers(path, table[column])
    table = table.rename(columns=_COLUMN_RENAMES)
    feature_names = table.columns.intersection(PATIENT_FEATURES)
    table = table.assign(**read_patient_features(path, table, feature_names))
    if "site" in table:
        table["localization"] = table["site"]
    return table


def _parse_image_types(path: Path, cells: pd.Series) -> pd.Series:
    image_types = normalize_cells(cells).str.partition(":")[0]
    check_cells(path, cells, image_types.isin(IMAGE_TYPES), "dermoscopic or clinical: close-up")
    return image_types


def _parse_skin_tones(path: Path, cells: pd.Series) -> pd.Series:
    skin_tones = parse_numbers(path, cells)
    check_cells(path, cells, skin_tones.isin(range(6)) | skin_tones.isna(), "0 to 5")
    return skin_tones if skin_tones.hasnans else skin_tones.astype(int)


def _read_ground_truth(path: Path, encoding: str) -> pd.Series:
    """Return the diagnoses, indexed by lesion id."""
    table = read_table(path, ["lesion_id", *CLASSES], encoding=encoding)
    labels = decode_one_hot(path, table, CLASSES)
    check_cells(path, labels, labels != "", f"one of {CLASSES}")
    return labels.set_axis(read_unique_ids(path, table["lesion_id"]))
