"""The ISIC 2017 and ISIC 2018 challenge data sets.

ISIC 2017: Codella et al., arXiv:1710.05006, CC0.
ISIC 2018: Codella et al., arXiv:1902.03368; Task 3 is also by the authors of HAM10000.
"""

from pathlib import Path

import pandas as pd
from sklearn.utils import Bunch

from .._utils.typing import FilePath
from .._utils.validation import check_choice
from ._discovery.files import (
    MASK_ID_SUFFIX,
    find_file,
    find_images,
    find_masks,
    index_images,
    list_files,
    normalize_image_id,
    read_unique_ids,
)
from ._ham10000 import read_lesion_ids, read_metadata
from ._metadata.labels import decode_one_hot
from ._metadata.patient_features import read_patient_features
from ._metadata.table_reader import read_table

# The file name prefix of each ISIC 2017 split.
PREFIXES = {
    "train": "ISIC-2017_Training",
    "val": "ISIC-2017_Validation",
    "test": "ISIC-2017_Test_v2",
}
_ISIC2017_CLASS_COLUMNS = ["melanoma", "seborrheic_keratosis"]  # a nevus has 0 in both

ISIC2018_SPLIT_NAMES = {"train": "Training", "val": "Validation", "test": "Test"}
_WITHDRAWN_IMAGE_ID = "ISIC_0035068"  # in ISIC 2018's test labels, but not in its archive


def load_isic2017(root: FilePath, split: str = "train") -> Bunch:
    """Load the image paths, mask paths and diagnoses of one official ISIC 2017 split.

    Parameters
    ----------
    root : path
        A directory with the challenge's extracted archives, such as ``ISIC-2017_Training_Data``.
    split : {"train", "val", "test"}, default="train"
        The split to load. They have 2,000, 150 and 600 images.

    Returns
    -------
    Bunch
        images : ndarray of shape (n_samples,)
            Paths.
        masks : ndarray of shape (n_samples,) or None
            Paths; None without the Part 1 ground truth.
        target : ndarray of shape (n_samples,) or None
            melanoma, seborrheic_keratosis or nevus; None without the Part 3 ground truth.
        groups : None
            The challenge provides no lesion ids.
        frame : DataFrame
            The columns ``image_id``, ``image`` and, with `target`, ``dx``; ``age`` and ``sex``
            if the images' archive includes its metadata table.

    Examples
    --------
    >>> len(load_isic2017("ISIC2017", split="val").images)  # doctest: +SKIP
    150
    """
    check_choice("split", split, PREFIXES)
    prefix = PREFIXES[split]
    files = list_files(root)
    path_by_id = _index_directories(files, prefix)
    labels_path = find_file(files, [f"{prefix}_Part3_GroundTruth.csv"])
    if labels_path:
        frame = _read_isic2017_labels(labels_path)
    else:
        file_ids = {file_id.removesuffix(MASK_ID_SUFFIX.upper()) for file_id in path_by_id}
        image_ids = [file_id for file_id in file_ids if not file_id.endswith("_SUPERPIXELS")]
        frame = pd.DataFrame({"image_id": sorted(image_ids)})
    if frame.empty:
        raise FileNotFoundError(f"There is no directory {prefix}_Data with images under '{root}'.")
    metadata_path = find_file(files, [f"{prefix}_Data_metadata.csv"])
    if metadata_path:
        frame = frame.join(_read_isic2017_patient_features(metadata_path), on="image_id")
    image_paths = find_images(frame["image_id"], path_by_id, root)
    return Bunch(
        images=image_paths,
        masks=find_masks(frame["image_id"], path_by_id),
        target=frame["dx"].to_numpy(dtype=object) if labels_path else None,
        groups=None,
        frame=frame.assign(image=image_paths).reset_index(drop=True),
    )


def load_isic2018(root: FilePath, split: str = "train", *, task: int = 3) -> Bunch:
    """Load one split of ISIC 2018's segmentation or classification task.

    Parameters
    ----------
    root : path
        A directory with the extracted archives, such as ``ISIC2018_Task3_Training_Input``.
    split : {"train", "val", "test"}, default="train"
        The split to load.
    task : {1, 3}, default=3
        Task 1 has masks and Task 3 has diagnoses.

    Returns
    -------
    Bunch
        See `load_ham10000`. `masks` and `target` are None without their ground truth, and
        `groups` without ``ISIC2018_Task3_Training_LesionGroupings.csv`` or other lesion ids.

    Examples
    --------
    >>> len(load_isic2018("ISIC2018", task=1).masks)  # doctest: +SKIP
    2594
    """
    check_choice("split", split, ISIC2018_SPLIT_NAMES)
    check_choice("task", task, (1, 3))
    files = list_files(root)
    split_name = ISIC2018_SPLIT_NAMES[split]
    prefix = f"ISIC2018_Task{task}_{split_name}"
    input_directory = f"ISIC2018_Task1-2_{split_name}_Input" if task == 1 else f"{prefix}_Input"
    path_by_id = _index_directories(files, input_directory, f"{prefix}_Images")
    if not path_by_id:
        raise FileNotFoundError(
            f"There is no directory {input_directory} with images under '{root}'."
        )

    labels_path = find_file(files, [f"{prefix}_GroundTruth.csv"])
    if labels_path:
        frame = read_metadata(labels_path)
        if _WITHDRAWN_IMAGE_ID not in path_by_id:
            frame = frame[frame["image_id"] != _WITHDRAWN_IMAGE_ID]
    else:
        frame = pd.DataFrame({"image_id": sorted(path_by_id)})
    groupings_path = find_file(files, [f"{prefix}_LesionGroupings.csv"])
    if groupings_path:
        lesion_id_by_image = _read_lesion_groupings(groupings_path)
        frame = frame.assign(lesion_id=frame["image_id"].map(lesion_id_by_image).fillna(""))

    image_paths = find_images(frame["image_id"], path_by_id, root)
    lesion_table_path = groupings_path or labels_path
    return Bunch(
        images=image_paths,
        target=frame["dx"].to_numpy(dtype=object) if labels_path else None,
        groups=read_lesion_ids(lesion_table_path, frame) if lesion_table_path else None,
        masks=find_masks(frame["image_id"], _index_directories(files, f"{prefix}_GroundTruth")),
        frame=frame.assign(image=image_paths).reset_index(drop=True),
    )


def _index_directories(files: list[Path], *prefixes: str) -> dict[str, str]:
    """Map ids to paths for the images whose directory name starts with one of `prefixes`."""
    lowercase_prefixes = tuple(prefix.lower() for prefix in prefixes)
    return index_images(
        [file for file in files if file.parent.name.lower().startswith(lowercase_prefixes)]
    )


def _read_isic2017_labels(path: Path) -> pd.DataFrame:
    table = read_table(path, ["image_id", *_ISIC2017_CLASS_COLUMNS])
    image_ids = read_unique_ids(path, table["image_id"])
    labels = decode_one_hot(path, table, _ISIC2017_CLASS_COLUMNS, default_label="nevus")
    return pd.DataFrame({"image_id": image_ids, "dx": labels})


def _read_isic2017_patient_features(path: Path) -> pd.DataFrame:
    table = read_table(path, ["image_id", "age_approximate", "sex"])
    image_ids = read_unique_ids(path, table["image_id"])
    return read_patient_features(path, table, ["age", "sex"]).set_axis(image_ids)


def _read_lesion_groupings(path: Path) -> dict[str, str]:
    table = read_table(path, ["image", "lesion_id"])
    image_ids = table["image"].map(normalize_image_id)
    return dict(zip(image_ids, table["lesion_id"], strict=True))
