"""Resolve a table that has several file columns, any of which may be empty in a row."""

from dataclasses import replace

import pandas as pd

from .._discovery.path_index import PathIndex
from .._text.normalization import check_cells, is_missing, require_column
from .join import Manifest


def locate_row_images(
    manifest: Manifest, file_columns: list[str], path_index: PathIndex
) -> tuple[pd.DataFrame, pd.Series]:
    """Return a frame of paths, and the references to missing files. One column is "image"."""
    if len(file_columns) > 1:
        return _locate_image_columns(manifest, file_columns, path_index)
    paths = manifest.locate_images(path_index)
    is_found = paths != ""
    return paths.where(is_found).to_frame("image"), manifest.table[manifest.file_column][~is_found]


def _locate_image_columns(
    manifest: Manifest, file_columns: list[str], path_index: PathIndex
) -> tuple[pd.DataFrame, pd.Series]:
    """Return the paths in `file_columns`, and the references to missing files by line number.

    The paths are missing values where a cell is empty, or its file is not found.
    """
    table_columns = [
        require_column(manifest.path, manifest.table.columns, name) for name in file_columns
    ]
    if len(set(table_columns)) < len(table_columns):
        raise ValueError(f"file_column must name distinct columns; got {file_columns}.")
    has_reference = ~manifest.table[table_columns].map(is_missing)
    expected = f"a file name, since the row has none in {file_columns[1:]}"
    first_cells = manifest.table[table_columns[0]]
    check_cells(manifest.path, first_cells, has_reference.any(axis=1), expected)

    paths = pd.DataFrame(index=manifest.table.index, columns=file_columns, dtype=object)
    missing_references = []
    for name, column in zip(file_columns, table_columns, strict=True):
        rows = manifest.table[has_reference[column]]
        column_paths = replace(manifest, table=rows, file_column=column).locate_images(path_index)
        paths[name] = column_paths[column_paths != ""].astype(object)
        missing_references.append(rows[column][column_paths == ""])
    _check_one_row_per_file(manifest, paths)
    return paths, pd.concat(missing_references)


def list_row_images(paths: pd.DataFrame) -> pd.DataFrame:
    """Return the columns "file_column" and "image", indexed like `paths`, without missing ones.

    A file that one row names twice is listed once.
    """
    images = paths.stack().dropna().rename("image")
    images = images.rename_axis([None, "file_column"]).reset_index("file_column")
    is_repeated = images.set_index("image", append=True).index.duplicated()
    return images[~is_repeated]


def _check_one_row_per_file(manifest: Manifest, paths: pd.DataFrame) -> None:
    image_paths = list_row_images(paths)["image"]
    repeated_paths = image_paths[image_paths.duplicated()]
    if not repeated_paths.empty:
        raise ValueError(
            f"'{manifest.path}', line {repeated_paths.index[0]}: the file "
            f"'{repeated_paths.iloc[0]}' is also in an earlier row."
        )
