"""Load the images, targets and groups that a command's options describe.

A public data set is detected by its file names. To add one, write a `detect` and a `load`
function, and list them in `PUBLIC_DATASETS`. Any other directory goes to `load_image_folder`.
"""

import warnings
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from .. import datasets
from .._utils.overwrite_guard import register_inputs
from ..datasets import _ham10000, _isic, _milk10k, _ph2
from ..datasets._discovery.files import list_files
from ..datasets._discovery.mask_pairing import index_images_and_masks
from ..datasets._metadata.join import DEFAULT_TABLE_NAME
from ..datasets._text.normalization import find_column

# Any of these options describes a custom layout, and so disables the detection.
_LAYOUT_OPTIONS = (
    "file_column",
    "label_column",
    "group_column",
    "join_column",
    "sheet",
    "class_level",
)

# An added data set is detected without the options that describe the first one.
_ADDED_DATA_OPTIONS = {
    **dict.fromkeys([*_LAYOUT_OPTIONS, "table", "split", "image_type"]),
    "encoding": "utf-8",
    "independent": True,  # it is never split, so it needs no lesion ids
    "drop_unlabelled": False,
    "default_split": "train",
}

type SplitLoaders = dict[str, Callable[[], Bunch]]


class DatasetRequest(NamedTuple):
    """The input of the functions in a `PublicDataset`."""

    arguments: Namespace
    files: list[Path]  # all files under `arguments.directory`; empty if --table is given
    needs_masks: bool  # whether the target is masks, rather than class labels
    image_columns: Sequence[str] = ()  # of the model; none if it takes plain images


class PublicDataset(NamedTuple):
    """How the command line detects and loads a public data set."""

    name: str
    detect: Callable[[DatasetRequest], bool]
    load: Callable[[DatasetRequest], Bunch]
    options: tuple[str, ...] = ()  # options that only this data set accepts
    load_validation: Callable[[DatasetRequest], Bunch | None] | None = None  # for a segmenter


def _is_ham10000(request: DatasetRequest) -> bool:
    return _has_any_name(request.arguments.table or request.files, _ham10000.TABLE_NAMES)


def _load_ham10000(request: DatasetRequest) -> Bunch:
    arguments = request.arguments
    if request.needs_masks and arguments.command == "train":  # needs no lesion ids
        return datasets.load_ham10000(arguments.directory, encoding=arguments.encoding)
    table_path = arguments.table[0] if arguments.table else None
    return load_grouped_ham10000(arguments.directory, table_path, arguments.encoding)


def _is_milk10k(request: DatasetRequest) -> bool:
    has_metadata = _has_any_name(request.files, _milk10k.METADATA_NAMES)
    has_ground_truth = _has_any_name(request.files, _milk10k.GROUND_TRUTH_NAMES)
    has_test_split = _has_any_name(request.files, _milk10k.TEST_METADATA_NAMES)
    return (has_metadata and has_ground_truth) or has_test_split


def _load_milk10k(request: DatasetRequest) -> Bunch:
    arguments = request.arguments
    return load_milk10k_images(arguments, arguments.directory, request.image_columns)


def _is_isic_challenge(request: DatasetRequest) -> bool:
    return bool(_find_isic_splits(request))


def _load_isic_challenge(request: DatasetRequest) -> Bunch:
    """Load one split, and add its name as the field `split`."""
    split_loaders = _find_isic_splits(request)
    split = _choose_split(request.arguments, split_loaders)
    return Bunch(**split_loaders[split](), split=split)


def _load_isic_validation(request: DatasetRequest) -> Bunch | None:
    load_split = _find_isic_splits(request).get("val")
    return load_split() if load_split and request.arguments.split != "val" else None


def _is_ph2(request: DatasetRequest) -> bool:
    return _has_any_name(request.files, _ph2.TABLE_NAMES)


def _load_ph2(request: DatasetRequest) -> Bunch:
    return datasets.load_ph2(request.arguments.directory)


# The first data set that is detected is loaded.
PUBLIC_DATASETS = (
    PublicDataset("HAM10000", _is_ham10000, _load_ham10000),
    PublicDataset("MILK10k", _is_milk10k, _load_milk10k, options=("image_type",)),
    PublicDataset(
        "ISIC 2017 and 2018",
        _is_isic_challenge,
        _load_isic_challenge,
        options=("split",),
        load_validation=_load_isic_validation,
    ),
    PublicDataset("PH2", _is_ph2, _load_ph2),
)


def load_classification_data(arguments: Namespace, image_columns: Sequence[str] = ()) -> Bunch:
    """Load images with class labels. `groups` is an array of ids, or "independent".

    `image_columns` are the model's. With several, `images` is a frame if the data have several too.
    """
    data = _load_public_dataset(arguments, image_columns, needs_masks=False)
    if data is None:
        data = _load_custom_dataset(arguments, image_columns)
    if data.target is None and data.masks is None:
        raise ValueError(f"'{arguments.directory}' has no class labels; 'skfuse predict' reads it.")
    if data.target is None:
        raise ValueError(
            f"'{arguments.directory}' has masks but no class labels. Pass --table, or --segmenter "
            "to use the masks."
        )
    data.groups = _resolve_groups(data, arguments)
    return data


def load_added_data(arguments: Namespace, directory: Path, image_columns: Sequence[str]) -> Bunch:
    """Load a data set of --add: MILK10k's pairs if the model has these columns, else one image."""
    added_arguments = Namespace(**vars(arguments) | _ADDED_DATA_OPTIONS | {"directory": directory})
    request = DatasetRequest(added_arguments, list_files(directory), needs_masks=False)
    has_pair_columns = all(find_column(image_columns, name) for name in _milk10k.IMAGE_TYPES)
    is_paired = has_pair_columns and _is_milk10k(request)
    try:
        return load_classification_data(added_arguments, image_columns if is_paired else ())
    except ValueError as error:
        raise ValueError(
            f"In --add '{directory}', to which the table options do not apply: {error}"
        ) from error


def load_segmentation_data(arguments: Namespace) -> Bunch:
    """Like `load_classification_data`, but `target` is the masks."""
    directory = arguments.directory
    data = _load_public_dataset(arguments, needs_masks=True)
    if data is None:
        has_table = _has_table(arguments)
        data = _load_custom_dataset(arguments) if has_table else _load_image_mask_pairs(directory)
    if data.masks is None:
        raise ValueError(f"There are no masks under '{directory}'.")
    data.target = data.masks
    data.groups = _resolve_groups(data, arguments)
    return data


def load_segmenter_training_data(arguments: Namespace) -> tuple[Bunch, Bunch | None]:
    """Return the training data and, for a public data set that has one, the validation split."""
    directory = arguments.directory
    request = DatasetRequest(arguments, list_files(directory), needs_masks=True)
    dataset = _detect_dataset(request)
    _check_dataset_options(arguments, dataset)
    data = dataset.load(request) if dataset else None
    if dataset is None or data is None or data.masks is None:
        return _load_image_mask_pairs(directory), None
    _check_all_paired(list(data.images[pd.isna(data.masks)]))
    return data, dataset.load_validation(request) if dataset.load_validation else None


def load_milk10k_images(
    arguments: Namespace, directory: Path, image_columns: Sequence[str], split: str | None = None
) -> Bunch:
    """Load MILK10k with --image-type, or else the type that suits the model's `image_columns`."""
    default_type = "clinical" if list(image_columns) == ["clinical"] else "dermoscopic"
    image_type = arguments.image_type or ("paired" if len(image_columns) > 1 else default_type)
    split_text = f" --split {split}" if split else ""
    print(f"Reading MILK10k with --image-type {image_type}{split_text}.", flush=True)
    return datasets.load_milk10k(directory, image_type, split=split, encoding=arguments.encoding)


def load_grouped_ham10000(
    directory: Path, table_path: Path | None = None, encoding: str = "utf-8"
) -> Bunch:
    """Load HAM10000, and raise ValueError if it has no lesion ids."""
    with warnings.catch_warnings(action="ignore"):  # the error below replaces the warning
        data = datasets.load_ham10000(directory, metadata=table_path, encoding=encoding)
    if data.groups is None:
        raise ValueError(f"'{directory}' has no lesion ids; add HAM10000_metadata.csv to it.")
    return data


def _load_public_dataset(
    arguments: Namespace, image_columns: Sequence[str] = (), *, needs_masks: bool
) -> Bunch | None:
    """Load the public data set in the directory, or return None if none is detected."""
    table_paths = arguments.table or []
    has_layout_option = any(getattr(arguments, name) is not None for name in _LAYOUT_OPTIONS)
    has_custom_layout = has_layout_option or len(table_paths) > 1
    files = [] if has_custom_layout or table_paths else list_files(arguments.directory)
    request = DatasetRequest(arguments, files, needs_masks, image_columns)
    detected_dataset = None if has_custom_layout else _detect_dataset(request)
    _check_dataset_options(arguments, detected_dataset)
    return detected_dataset.load(request) if detected_dataset else None


def _detect_dataset(request: DatasetRequest) -> PublicDataset | None:
    return next((dataset for dataset in PUBLIC_DATASETS if dataset.detect(request)), None)


def _check_dataset_options(arguments: Namespace, detected_dataset: PublicDataset | None) -> None:
    """Raise ValueError if an option of a different data set is set."""
    accepted_options = detected_dataset.options if detected_dataset else ()
    if len(arguments.file_column or []) > 1 and arguments.image_type in ("all", "paired"):
        accepted_options += ("image_type",)
    for dataset in PUBLIC_DATASETS:
        for option_name in dataset.options:
            if getattr(arguments, option_name) and option_name not in accepted_options:
                raise ValueError(
                    f"--{option_name.replace('_', '-')} is for {dataset.name}, but "
                    f"'{arguments.directory}' is read as a different data set."
                )


def _has_any_name(paths: list[Path], names: Iterable[str]) -> bool:
    lowercase_names = {name.lower() for name in names}
    return any(path.name.lower() in lowercase_names for path in paths)


def _find_isic_splits(request: DatasetRequest) -> SplitLoaders:
    """Return a loader for each split of ISIC 2017, or else of 2018, that has its ground truth."""
    directory = request.arguments.directory
    if request.needs_masks:  # the ground truth is a directory
        candidate_paths = list({file.parent for file in request.files})
        suffix_2017 = "Part1_GroundTruth"
        suffix_2018 = "GroundTruth"
        task_2018 = 1
    else:
        candidate_paths = request.files
        suffix_2017 = "Part3_GroundTruth.csv"
        suffix_2018 = "GroundTruth.csv"
        task_2018 = 3
    loaders_2017: SplitLoaders = {
        split: partial(datasets.load_isic2017, directory, split)
        for split, prefix in _isic.PREFIXES.items()
        if _has_any_name(candidate_paths, [f"{prefix}_{suffix_2017}"])
    }
    if loaders_2017:
        return loaders_2017
    return {
        split: partial(datasets.load_isic2018, directory, split, task=task_2018)
        for split, split_name in _isic.ISIC2018_SPLIT_NAMES.items()
        if _has_any_name(candidate_paths, [f"ISIC2018_Task{task_2018}_{split_name}_{suffix_2018}"])
    }


def _choose_split(arguments: Namespace, split_loaders: SplitLoaders) -> str:
    """Print and return the requested split, or else the command's default split."""
    split = arguments.split or arguments.default_split
    if split not in split_loaders:
        raise ValueError(
            f"'{arguments.directory}' has no ground truth for the {split} split; pass --split "
            f"{' or '.join(split_loaders)}."
        )
    print(f"Reading the ISIC challenge with --split {split}.", flush=True)
    return split


def _has_table(arguments: Namespace) -> bool:
    return bool(arguments.table) or (arguments.directory / DEFAULT_TABLE_NAME).is_file()


def _load_custom_dataset(arguments: Namespace, image_columns: Sequence[str] = ()) -> Bunch:
    option_names = (*_LAYOUT_OPTIONS, "encoding", "independent", "drop_unlabelled", "cache")
    loader_options = {name: getattr(arguments, name) for name in option_names}
    file_columns = arguments.file_column or []
    if not file_columns and len(image_columns) > 1 and _has_table(arguments):
        file_columns = list(image_columns)
    image_type = arguments.image_type or ("paired" if len(image_columns) > 1 else "all")
    loader_options["file_column"] = file_columns
    loader_options["paired"] = len(file_columns) > 1 and image_type == "paired"
    return datasets.load_image_folder(arguments.directory, arguments.table, **loader_options)


def _load_image_mask_pairs(directory: Path) -> Bunch:
    """Load the images under `directory`, each of which must have exactly one mask."""
    image_index = index_images_and_masks(list_files(directory))
    register_inputs(image_index.annotation_files)
    if not image_index.masks:
        raise ValueError(
            f"There are no masks under '{directory}': expected <image>_mask.png files, or a "
            "LabelMe, CVAT or COCO export."
        )
    image_paths = image_index.image_paths
    _check_all_paired([path for path in image_paths if path not in image_index.masks])
    masks = [image_index.masks[path] for path in image_paths]
    return Bunch(images=image_paths, masks=masks, groups=None, frame=pd.DataFrame())


def _check_all_paired(unpaired_paths: list[Path]) -> None:
    if unpaired_paths:
        raise ValueError(
            f"{len(unpaired_paths)} images have no mask, or several, such as '{unpaired_paths[0]}'."
        )


def _resolve_groups(data: Bunch, arguments: Namespace) -> np.ndarray | str:
    """Return the group ids or "independent", or raise if missing ids could cause leakage."""
    if data.groups is not None:
        are_all_unique = len(set(data.groups)) == len(data.groups)
        return "independent" if arguments.independent and are_all_unique else data.groups
    if arguments.independent:
        return "independent"
    is_isic_challenge = "split" in data
    if not is_isic_challenge:
        raise ValueError(
            f"The images in '{arguments.directory}' have no lesion ids. Pass --table with "
            "--group-column or, if no two images show the same lesion, --independent."
        )
    if arguments.default_split == "train":  # only `train` and `evaluate` split the data
        raise ValueError(
            f"The images in '{arguments.directory}' have no lesion ids. Pass --independent or, "
            "for ISIC 2018, add ISIC2018_Task3_Training_LesionGroupings.csv."
        )
    print("The challenge has no lesion ids, so each image counts as one lesion.", flush=True)
    return "independent"
