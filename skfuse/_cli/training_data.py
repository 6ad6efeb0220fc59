"""Load the data to train a classifier on: one data set, or several with --add."""

from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from .._labels.label_sets import encode_label_sets
from .._labels.mapping import is_member, resolve_label_map, translate_labels
from .._utils.typing import Groups
from ..datasets import concat_datasets
from .class_selection import list_unused_classes
from .data_loading import load_added_data, load_classification_data
from .label_options import build_label_map, map_training_labels, split_classes
from .model_input import (
    InputColumns,
    ModelInput,
    build_model_input,
    get_requested_columns,
    has_tabular_column,
)


class TrainingData(NamedTuple):
    """The arguments of `fit`, and the metadata of each sample."""

    X: ModelInput
    y: np.ndarray
    groups: Groups
    frame: pd.DataFrame
    sources: np.ndarray | None = None


def get_target_source(arguments: Namespace) -> str | None:
    """Return the source name of the first data set, or None without --add."""
    return _get_source_name(arguments.directory) if arguments.add else None


def load_training_data(arguments: Namespace) -> TrainingData:
    """Load the first data set and those of --add, and apply --map, --merge and --classes."""
    if arguments.classes and not arguments.add:
        raise ValueError("--classes selects among the classes of several data sets; pass --add.")
    columns = get_requested_columns(arguments)
    data = load_classification_data(arguments, columns.images)
    X = build_model_input(data, columns, arguments.directory)
    if not arguments.add:
        return TrainingData(X, map_training_labels(data.target, arguments), data.groups, data.frame)

    target_name = _get_source_name(arguments.directory)
    datasets = {target_name: _make_source(data, X, columns)}
    for name, directory in _name_added_directories(arguments).items():
        datasets[name] = _load_added_source(arguments, directory, columns)
    _map_source_labels(list(datasets.values()), arguments)
    joined_data = _join_sources(datasets, columns, arguments)
    if not arguments.classes:
        joined_data = _drop_unused_classes(joined_data, list(datasets))
    _print_sources(joined_data, target_name)
    return joined_data


def _get_source_name(directory: Path) -> str:
    return directory.resolve().name


def _name_added_directories(arguments: Namespace) -> dict[str, Path]:
    """Return the directories of --add by source name. A repeated name gets a number."""
    # With --table, the first data set may be a part of a directory.
    used_paths = [] if arguments.table else [arguments.directory.resolve()]
    used_names = [_get_source_name(arguments.directory)]
    for position, directory in enumerate(arguments.add, start=2):
        if directory.resolve() in used_paths:
            raise ValueError(f"--add must name a new data set; got '{directory}' a second time.")
        used_paths.append(directory.resolve())
        name = _get_source_name(directory)
        used_names.append(f"{name} ({position})" if name in used_names else name)
    return dict(zip(used_names[1:], arguments.add, strict=True))


def _load_added_source(arguments: Namespace, directory: Path, columns: InputColumns) -> Bunch:
    data = load_added_data(arguments, directory, columns.images)
    tabular_names = [name for name in columns.tabular if has_tabular_column(data.frame, name)]
    absent_names = [name for name in columns.tabular if name not in tabular_names]
    if absent_names:
        print(f"'{directory}' lacks the columns {absent_names}, so these values are missing.")
    source_columns = InputColumns(columns.images, tabular_names)
    return _make_source(data, build_model_input(data, source_columns, directory), source_columns)


def _make_source(data: Bunch, X: ModelInput, columns: InputColumns) -> Bunch:
    """Return an input of `concat_datasets` that has the model's column names."""
    source = Bunch(images=X, target=data.target, groups=data.groups, frame=data.frame)
    if isinstance(X, pd.DataFrame):
        source.images = X[columns.images]
        source.frame = data.frame.assign(**X[columns.tabular])
    return source


def _map_source_labels(datasets: list[Bunch], arguments: Namespace) -> None:
    """Apply --map and --merge to every source in place, since they name the model's classes."""
    labels = pd.unique(np.concatenate([data.target for data in datasets])).tolist()
    new_names = resolve_label_map(build_label_map(arguments), labels, labels)
    for data in datasets:
        data.target = translate_labels(data.target, new_names)


def _join_sources(
    datasets: dict[str, Bunch], columns: InputColumns, arguments: Namespace
) -> TrainingData:
    if "source" in columns.tabular:
        raise ValueError("With --add, --features must not include 'source'; rename that column.")
    classes: str | list[str] | None = None
    if arguments.classes == "first":
        classes = next(iter(datasets))
    elif arguments.classes not in (None, "all"):
        classes = split_classes(arguments.classes)
    data = concat_datasets(datasets, classes=classes)
    X = data.frame[[*columns.images, *columns.tabular]] if columns.images else data.images
    return TrainingData(X, data.target, data.groups, data.frame, data.sources)


def _drop_unused_classes(data: TrainingData, source_names: list[str]) -> TrainingData:
    """Drop the samples of the classes that `list_unused_classes` gives, and print which."""
    sources = np.asarray(data.sources)
    groups = np.asarray(data.groups)
    is_target = sources == source_names[0]
    reason_by_label = list_unused_classes(data.y, groups, is_target)
    is_kept = ~is_member(data.y, reason_by_label)
    for name in source_names:
        if name not in sources[is_kept]:
            raise ValueError(
                f"The data set {name!r} has no class in common with {source_names[0]!r}, whose "
                f"labels are {np.unique(data.y[is_target]).tolist()}. Match "
                "them with --map, or pass --classes all."
            )
    for reason in dict.fromkeys(reason_by_label.values()):
        labels = [label for label in reason_by_label if reason_by_label[label] == reason]
        print(
            f"Dropped {is_member(data.y, labels).sum():,} added samples of the classes {labels}: "
            f"{reason}. Pass --classes all to keep them."
        )
    return TrainingData(
        data.X[is_kept], data.y[is_kept], groups[is_kept], data.frame[is_kept], sources[is_kept]
    )


def _print_sources(data: TrainingData, target_name: str) -> None:
    sample_counts = pd.Series(data.sources).value_counts(sort=False)
    count_texts = [f"{name} ({count:,})" for name, count in sample_counts.items()]
    print(f"Training samples: {', '.join(count_texts)}. The target source is {target_name}.")
    classes = encode_label_sets(data.y).classes.tolist()
    target_labels = set(data.y[data.sources == target_name])
    added_classes = [name for name in classes if name not in target_labels]
    print(f"Classes: {classes}.", flush=True)
    if added_classes:
        print(
            f"{target_name} has no sample labeled {added_classes}, so these come from the added "
            "data. Pass --classes first to predict only its own labels.",
            flush=True,
        )
