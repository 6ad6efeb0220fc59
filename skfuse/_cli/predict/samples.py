"""Assemble the samples to predict, from image paths, a table or a MILK10k directory."""

import os
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

from ..._images.model_inputs import DEFAULT_IMAGE_COLUMN
from ...datasets._discovery.files import find_file, list_files
from ...datasets._discovery.path_index import PathIndex
from ...datasets._metadata.file_columns import locate_row_images
from ...datasets._metadata.join import DEFAULT_TABLE_NAME, ManifestReader
from ...datasets._milk10k import METADATA_NAMES, TEST_METADATA_NAMES
from ..batch_processing import expand_paths
from ..data_loading import load_milk10k_images
from ..model_input import InputColumns, ModelInput, build_prediction_input, get_model_columns


class PredictionSamples(NamedTuple):
    """The model's input, and the errors of the inputs that give no sample."""

    X: ModelInput
    identifiers: pd.DataFrame  # the image paths of each sample, and MILK10k's "lesion_id"
    error_messages: list[str]


def load_samples(model: BaseEstimator, arguments: Namespace) -> PredictionSamples:
    """Return the samples that the command's paths and --table describe."""
    columns = get_model_columns(model)
    milk10k_split = _choose_milk10k_split(arguments, columns)
    error_messages: list[str] = []
    source_path = arguments.table[0] if arguments.table else arguments.images[0]
    if milk10k_split:
        data = load_milk10k_images(arguments, source_path, columns.images, milk10k_split)
    else:
        _check_table_option(arguments, columns)
        image_paths = expand_paths(arguments.images)
        if arguments.table:
            data, error_messages = _match_table_rows(image_paths, columns.images, arguments)
        else:
            images = np.array(list(map(str, image_paths)), dtype=object)
            data = Bunch(images=images, frame=pd.DataFrame(index=range(len(images))))
    X = build_prediction_input(model, data, source_path)
    if len(columns.images) > 1:
        identifiers = pd.DataFrame(X, columns=columns.images)
    else:
        identifiers = pd.DataFrame({DEFAULT_IMAGE_COLUMN: data.images})
    if milk10k_split:
        identifiers = identifiers.assign(lesion_id=data.groups)
    return PredictionSamples(X, identifiers, error_messages)


def _choose_milk10k_split(arguments: Namespace, columns: InputColumns) -> str | None:
    """Return the split to read if the input is a MILK10k directory whose metadata is needed."""
    has_milk10k_option = arguments.split or arguments.image_type
    is_requested = has_milk10k_option or arguments.submission == "milk10k"
    is_one_directory = len(arguments.images) == 1 and arguments.images[0].is_dir()
    if (is_requested or _needs_table(columns)) and is_one_directory and not arguments.table:
        files = list_files(arguments.images[0])
        if find_file(files, TEST_METADATA_NAMES):
            return arguments.split or "test"
        if find_file(files, METADATA_NAMES):
            return arguments.split or "train"
    if has_milk10k_option:
        raise ValueError(
            "--split and --image-type need one directory that contains MILK10k's images and "
            f"'{TEST_METADATA_NAMES[0]}' or '{METADATA_NAMES[0]}', and no --table."
        )
    return None


def _needs_table(columns: InputColumns) -> bool:
    return len(columns.images) > 1 or bool(columns.tabular)


def _check_table_option(arguments: Namespace, columns: InputColumns) -> None:
    if arguments.table and not columns.images:
        raise ValueError(f"'{arguments.model}' takes only images; omit --table.")
    if _needs_table(columns) and not arguments.table:
        file_text = "a column of file names"
        if len(columns.images) > 1:
            file_text = f"the file columns {columns.images}"
        tabular_text = f", and the columns {columns.tabular}" if columns.tabular else ""
        raise ValueError(
            f"'{arguments.model}' reads a table. Pass --table with {file_text}{tabular_text}."
        )


def _match_table_rows(
    image_paths: list[Path], image_columns: list[str], arguments: Namespace
) -> tuple[Bunch, list[str]]:
    """Return the table's rows whose images are among `image_paths`, and the errors.

    The rows are in the order of `image_paths`. A row with only other images is skipped, and one
    with some is an error.
    """
    root_directory = _get_root_directory(arguments.images)
    path_by_absolute_path = {os.path.normpath(path.absolute()): str(path) for path in image_paths}
    path_index = PathIndex(root_directory, [Path(path) for path in path_by_absolute_path])
    has_standard_name = image_columns == [DEFAULT_IMAGE_COLUMN]
    file_columns = arguments.file_column or ([] if has_standard_name else image_columns)
    reader = ManifestReader(
        path_index=path_index,
        file_column=file_columns[0] if file_columns else None,
        join_column=arguments.join_column,
        sheets=arguments.sheet or [],
        encoding=arguments.encoding,
    )
    manifest = reader.read_manifest(arguments.table, root_directory / DEFAULT_TABLE_NAME)
    paths, absent_references = locate_row_images(manifest, file_columns, path_index)
    paths = paths.dropna(how="all").map(path_by_absolute_path.get, na_action="ignore")
    if paths.empty:
        raise ValueError(f"'{manifest.path}' lists none of the images.")

    unlisted_paths = sorted(set(path_by_absolute_path.values()) - set(paths.to_numpy().flat))
    error_messages = [f"'{path}' has no row in the table." for path in unlisted_paths]
    is_incomplete = absent_references.index.isin(paths.index)
    reference_by_line = absent_references[is_incomplete].groupby(level=0).first()
    error_messages += [
        f"'{manifest.path}', line {line_number}: {reference!r} is not among the images."
        for line_number, reference in reference_by_line.items()
    ]
    paths = paths.drop(reference_by_line.index)
    position_by_path = {str(path): position for position, path in enumerate(image_paths)}
    paths = paths.sort_values(paths.columns[0], key=lambda column: column.map(position_by_path))
    images = paths if len(paths.columns) > 1 else paths.iloc[:, 0].to_numpy(dtype=object)
    return Bunch(images=images, frame=manifest.table.loc[paths.index]), error_messages


def _get_root_directory(input_paths: list[Path]) -> Path:
    """Return the input directory if it is the only input, and otherwise the file system root."""
    first_path = input_paths[0].absolute()
    if len(input_paths) == 1 and first_path.is_dir():
        return Path(os.path.normpath(first_path))
    return Path(first_path.anchor)
