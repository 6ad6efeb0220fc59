"""Load your own images, with labels from class directories, tables or annotations."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from .._cache.store import CacheOption
from .._duplicates.inspection import require_readable
from .._images.references import ImageRef, to_object_array
from .._masks.annotations import AnnotationMask
from .._utils.typing import FilePath
from .._utils.validation import check_flag
from ._class_directories import has_class_directories, read_directory_labels
from ._discovery.files import list_files
from ._discovery.mask_pairing import ImageMaskIndex, index_images_and_masks
from ._discovery.path_index import PathIndex
from ._metadata.file_columns import list_row_images, locate_row_images
from ._metadata.groups import read_group_ids
from ._metadata.join import DEFAULT_TABLE_NAME, Manifest, ManifestReader
from ._metadata.labels import read_labels
from ._text.categories import canonicalize_labels, compute_key
from ._text.normalization import ID_ROLES, find_column, find_columns_by_role, require_column


def load_image_folder(
    root: FilePath,
    table: FilePath | Sequence[FilePath] | None = None,
    *,
    file_column: str | Sequence[str] | None = None,
    paired: bool = False,
    label_column: str | Sequence[str] | None = None,
    group_column: str | None = None,
    join_column: str | None = None,
    sheet: str | Sequence[str] | None = None,
    encoding: str = "utf-8",
    class_level: int | None = None,
    independent: bool = False,
    drop_unlabelled: bool = False,
    cache: CacheOption = True,
) -> Bunch:
    """Load the paths and labels of your own images, and check that every image is readable.

    Parameters
    ----------
    root : path
        The image directory. Without a table, each subdirectory is a class. It may be a LabelMe,
        CVAT or Label Studio export, whose masks are paired with their images.
    table : path or list of paths, optional
        A CSV or xlsx file with one row per image. The default is ``metadata.csv`` in `root`, if
        it exists. Several tables are joined: the first with a file column determines the rows,
        and the others add columns.
    file_column : str or list of str, optional
        The column of file names, if it has a nonstandard name or several columns match. A cell
        may be a path relative to `root`, a file name, a stem, or a Label Studio reference.
        The columns of a table without a header are ``column_1``, ``column_2`` and so on. With a
        list of columns, a row has several images, and all but one of its cells may be empty.
    paired : bool, default=False
        With several file columns, whether each row is one sample. By default each image is a
        sample, with its row's label and group.
    label_column : str or list of str, optional
        The column of labels, or a list of one-hot columns, if they cannot be detected.
    group_column : str, optional
        The column of lesion or patient ids. By default, images with the same patient id or
        lesion id form a group.
    join_column : str, optional
        The column to join the tables on, if it is not the file, lesion or patient column.
    sheet : str or list of str, optional
        The workbook sheets to read, if more than one contains a table.
    encoding : str, default="utf-8"
        The encoding of text tables. Excel also writes "cp1252" and "utf-16".
    class_level : int, optional
        Without a table, the depth of the class directories below `root`: 2 for
        ``train/mel/a.jpg``. The default is 1, unless the layout is ambiguous.
    independent : bool, default=False
        Whether each image without an id shows a different lesion.
    drop_unlabelled : bool, default=False
        Whether to drop rows without a label, instead of raising an error.
    cache : bool, path or "read-only", default=True
        The cache for the results of the readability check: True for the default directory, False
        for none, or a directory. "read-only" reads the default directory and adds nothing.

    Returns
    -------
    Bunch
        images : ndarray of shape (n_samples,) or DataFrame
            Paths. If `paired`, a frame of the file columns, with a missing value for an empty cell.
        target : ndarray of shape (n_samples,) or None
            Labels as strings. ``1.0`` becomes ``1``, and a label with several spellings or
            synonyms gets the most frequent one.
            If there are masks but neither a table nor class directories, the label of each
            image's annotation; None unless each has exactly one.
        groups : ndarray of shape (n_samples,) or None
            The patient id, or else the lesion id, or else the image path, as a string. None if
            there are no ids and `independent` is False.
        masks : ndarray of shape (n_samples,) or None
            Paths of files such as ``<stem>_mask.png``, or path-like references to LabelMe or
            COCO annotations, which `skfuse.io.read_mask` and the estimators rasterize. None for
            an image that has no mask or several; None if there are no masks. If `paired`, the
            masks of the first file column.
        frame : DataFrame
            The table as strings, with the paths in the column ``image``. Several file columns
            contain paths, and ``file_column`` names the one that ``image`` is from. If `paired`,
            neither ``image`` nor ``file_column`` is added.

    Raises
    ------
    ValueError
        If the input is ambiguous, or images are missing or unreadable. The message lists them.

    Examples
    --------
    >>> study = load_image_folder("photos", "labels.xlsx")  # doctest: +SKIP
    """
    root_directory = Path(root).expanduser().absolute()
    image_index = index_images_and_masks(list_files(root))
    default_table_path = root_directory / DEFAULT_TABLE_NAME
    table_paths = [Path(path).expanduser() for path in _as_list(table)]
    if not table_paths and class_level is None and default_table_path.is_file():
        table_paths = [default_table_path]

    file_columns = _as_list(file_column)
    has_several_images = len(file_columns) > 1
    if check_flag("paired", paired) and not has_several_images:
        raise ValueError(f"paired=True needs a list of several file columns; got {file_column!r}.")

    if table_paths:
        if class_level is not None:
            raise ValueError(
                "table and class_level (--table and --class-level on the command line) are "
                "mutually exclusive."
            )
        path_index = PathIndex(root_directory, image_index.image_paths)
        reader = ManifestReader(
            path_index=path_index,
            file_column=file_columns[0] if file_columns else None,
            label_columns=_as_list(label_column),
            group_column=group_column,
            join_column=join_column,
            sheets=_as_list(sheet),
            encoding=encoding,
        )
        manifest = reader.read_manifest(table_paths, default_table_path)
        manifest, labels = _select_labeled_rows(manifest, drop_unlabelled)
        source_path = manifest.path
        frame = manifest.table
        paths, missing_references = locate_row_images(manifest, file_columns, path_index)
        missing_file_messages = [
            f"{reference!r} (line {line_number}) is not under '{root}'"
            for line_number, reference in missing_references.items()
        ]
    else:
        if file_columns or label_column or group_column or join_column or sheet:
            raise ValueError(f"A column or sheet option is set, but '{root}' has no table.")
        source_path = root_directory
        frame = _read_labels_without_table(root_directory, image_index, class_level)
        labels = frame.get("label")
        paths = frame[["image"]]
        missing_file_messages = []

    row_images = list_row_images(paths)
    first_paths = row_images["image"][~row_images.index.duplicated()]
    id_frame = frame.loc[first_paths.index].assign(image=first_paths)
    group_ids = _read_groups(source_path, id_frame, group_column, independent)
    require_readable([ImageRef(path) for path in row_images["image"]], cache, missing_file_messages)

    if has_several_images:
        frame = frame.rename(columns={find_column(frame, name): name for name in file_columns})
    rows = Bunch(
        images=paths.reset_index(drop=True),
        target=None if labels is None else labels.to_numpy(dtype=object),
        groups=group_ids,
        masks=_list_masks(image_index, paths.iloc[:, 0]),
        frame=frame.assign(**paths).reset_index(drop=True),
    )
    if not has_several_images:
        rows.images = paths["image"].to_numpy(dtype=object)
    elif not paired:
        return _expand_rows(rows, image_index)
    return rows


def _expand_rows(rows: Bunch, image_index: ImageMaskIndex) -> Bunch:
    """Convert a data set with several images in each row to one with a row for each image."""
    row_images = list_row_images(rows.images)
    row_indices = row_images.index.to_numpy()
    frame = rows.frame.iloc[row_indices].reset_index(drop=True)
    return Bunch(
        images=row_images["image"].to_numpy(dtype=object),
        target=rows.target[row_indices],
        groups=None if rows.groups is None else rows.groups[row_indices],
        masks=_list_masks(image_index, row_images["image"]),
        frame=frame.assign(**row_images.reset_index(drop=True)),
    )


def _list_masks(image_index: ImageMaskIndex, image_paths: pd.Series) -> np.ndarray | None:
    masks = [None if pd.isna(path) else image_index.masks.get(Path(path)) for path in image_paths]
    if not any(masks):
        return None
    return to_object_array(str(mask) if isinstance(mask, Path) else mask for mask in masks)


def _as_list[Item: FilePath](value: Item | Sequence[Item] | None) -> list[Item]:
    if value is None:
        return []
    if isinstance(value, str | os.PathLike):
        return [cast(Item, value)]
    return list(value)


def _select_labeled_rows(manifest: Manifest, drop_unlabelled: bool) -> tuple[Manifest, pd.Series]:
    """Return the manifest without its unlabeled rows, and the labels."""
    table = manifest.table
    labels = read_labels(
        manifest.path, table, manifest.label_columns, allow_missing=drop_unlabelled
    )
    has_label = labels != ""
    return replace(manifest, table=table[has_label]), labels[has_label]


def _read_labels_without_table(
    root_directory: Path, image_index: ImageMaskIndex, class_level: int | None
) -> pd.DataFrame:
    """Return the column "image" and, from class directories or annotations, "label"."""
    image_paths = image_index.image_paths
    if (
        class_level is not None
        or has_class_directories(root_directory, image_paths)
        or not image_index.masks
    ):
        return read_directory_labels(root_directory, image_paths, class_level)
    frame = pd.DataFrame({"image": map(str, image_paths)})
    annotation_labels = []
    for image_path in image_paths:
        mask = image_index.masks.get(image_path)
        if not isinstance(mask, AnnotationMask) or len(mask.labels) != 1:
            return frame
        annotation_labels.append(mask.labels[0])
    cells = pd.Series(annotation_labels, name="the annotation label")
    return frame.assign(label=canonicalize_labels(root_directory, cells, cells.map(compute_key)))


def _read_groups(
    source_path: Path, frame: pd.DataFrame, group_column: str | None, independent: bool
) -> np.ndarray | None:
    if group_column:
        id_columns = [require_column(source_path, frame.columns, group_column)]
    else:
        id_columns = find_columns_by_role(frame.columns, *ID_ROLES)
    if frame.empty or not (id_columns or independent):
        return None
    return read_group_ids(source_path, frame[id_columns], frame["image"], independent=independent)
