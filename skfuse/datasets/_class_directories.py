"""Derive class labels from directory names."""

import re
from collections import Counter, defaultdict
from pathlib import Path

import pandas as pd

from ._discovery.export_layouts import is_labelme_image
from ._text.categories import canonicalize_labels, compute_key
from ._text.normalization import clean_cell

_SPLIT_WORD = re.compile(
    r"(train|training|val|valid|validation|dev|eval|test|testing|holdout|fold|split)"
    r"(set|dir|data|images)?"
)
_GENERIC_WORD = re.compile(
    r"(?<![a-z])((jpeg)?images?|imgs?|photos?|data|input|part|batch)(?![a-z])"
)
_CVAT_DEFAULT_SUBSET = "default"
_CLASS_LEVEL_OPTION = "class_level (--class-level on the command line)"


def has_class_directories(root_directory: Path, image_paths: list[Path]) -> bool:
    """Return whether any directory name may be a class, unlike "train" or "images"."""
    directory_names = {
        name for path in image_paths for name in _list_directory_names(root_directory, path)
    }
    return not all(
        name == _CVAT_DEFAULT_SUBSET or _is_split_name(name) or _GENERIC_WORD.search(name.lower())
        for name in directory_names
    )


def read_directory_labels(
    root_directory: Path, image_paths: list[Path], class_level: int | None
) -> pd.DataFrame:
    """Return the columns "image" and "label", the directory name at depth `class_level`.

    If `class_level` is None, the depth is 1, and an ambiguous layout raises ValueError.
    """
    if not image_paths:
        raise ValueError(f"There are no images under '{root_directory}'.")
    if class_level is not None and class_level < 1:
        raise ValueError(f"class_level must be at least 1; got {class_level}.")
    names_per_image = [_list_directory_names(root_directory, path) for path in image_paths]
    if class_level is None:
        _check_first_level(root_directory, {names[:2] for names in names_per_image if names})
        class_level = 1
    class_names = []
    for image_path, directory_names in zip(image_paths, names_per_image, strict=True):
        if len(directory_names) < class_level:
            raise ValueError(
                f"'{image_path}' is not in a class directory. Move it, or pass a table of labels."
            )
        class_names.append(clean_cell(directory_names[class_level - 1]))
    cells = pd.Series(class_names, name="the class directory")
    labels = canonicalize_labels(root_directory, cells, cells.map(compute_key))
    return pd.DataFrame({"image": map(str, image_paths), "label": labels})


def _list_directory_names(root_directory: Path, image_path: Path) -> tuple[str, ...]:
    """List an image's directories below the root, without LabelMe's per-image directory."""
    directory_names = image_path.parts[len(root_directory.parts) : -1]
    return directory_names[:-1] if is_labelme_image(image_path) else directory_names


def _check_first_level(root_directory: Path, directory_paths: set[tuple[str, ...]]) -> None:
    """Raise ValueError if the first-level directories may not be classes.

    `directory_paths` contains the first one or two directory names of each image.
    """
    children_by_parent: dict[str, set[str]] = defaultdict(set)
    for parent_name, *child_names in sorted(directory_paths):
        child_keys = [compute_key(name) for name in child_names if not _is_split_name(name)]
        children_by_parent[parent_name].update(child_keys)
    parent_names = list(children_by_parent)

    split_names = [name for name in parent_names if _is_split_name(name)]
    splits_have_children = any(children_by_parent[name] for name in split_names)
    if split_names and (split_names == parent_names or splits_have_children):
        raise ValueError(
            f"The directories {split_names} in '{root_directory}' are splits, not classes. Load "
            f"one of them, or set {_CLASS_LEVEL_OPTION} to 2 to combine them."
        )

    child_counts = Counter(key for keys in children_by_parent.values() for key in keys)
    min_count = min(2, len(parent_names))
    repeated_children = [key for key in sorted(child_counts) if child_counts[key] >= min_count]
    if len(repeated_children) > 1:
        raise ValueError(
            f"The classes in '{root_directory}' may be {parent_names[:5]} or their subdirectories "
            f"{repeated_children[:5]}. Set {_CLASS_LEVEL_OPTION} to 1 or 2."
        )

    unnumbered_names = {re.sub(r"[\d_ -]+", " ", name.lower()) for name in parent_names}
    if len(unnumbered_names) == 1 and _GENERIC_WORD.search(unnumbered_names.pop()):
        raise ValueError(
            f"The directories {parent_names[:5]} in '{root_directory}' do not look like classes. "
            f"Pass a table of labels, or set {_CLASS_LEVEL_OPTION} to 1 if they are classes."
        )


def _is_split_name(directory_name: str) -> bool:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", directory_name)
    return any(_SPLIT_WORD.fullmatch(word.lower()) for word in words)
