"""Build a manifest, with one row per image, from one table or from several that share an id."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from .._discovery.files import normalize_image_id
from .._discovery.path_index import PathIndex
from .._text.categories import canonicalize_ids, compute_keys
from .._text.normalization import (
    ID_ROLES,
    check_cells,
    find_column,
    find_columns_by_role,
    get_column_role,
    require_column,
)
from .labels import find_one_hot_columns
from .table_reader import find_table

DEFAULT_TABLE_NAME = "metadata.csv"


@dataclass
class Manifest:
    """A table with one row per image."""

    path: Path  # of the table that lists the files
    table: pd.DataFrame
    file_column: str
    label_columns: list[str]  # if empty, they are found by their standard names

    def locate_images(self, path_index: PathIndex) -> pd.Series:
        """Return the path of each row's image, or "" if it is missing."""
        patient_columns = find_columns_by_role(self.table.columns, "patient")
        patient_ids = self.table[patient_columns[0]] if patient_columns else None
        return path_index.locate_files(self.path, self.table[self.file_column], patient_ids)


@dataclass(kw_only=True)
class ManifestReader:
    """Reads and joins tables. The fields correspond to the options of `load_image_folder`."""

    path_index: PathIndex
    file_column: str | None
    label_columns: Sequence[str] = ()
    group_column: str | None = None
    join_column: str | None
    sheets: Sequence[str]
    encoding: str

    def read_manifest(self, table_paths: list[Path], default_path: Path) -> Manifest:
        """Join the tables. If none has a file column, also read the table at `default_path`."""
        tables = {path: self._read_table(path) for path in table_paths}
        file_columns = {path: self._find_file_column(path, table) for path, table in tables.items()}
        label_columns = list(self.label_columns) or self._infer_label_columns(tables, file_columns)
        if not any(file_columns.values()) and default_path.is_file() and default_path not in tables:
            tables[default_path] = self._read_table(default_path)
            file_columns[default_path] = self._find_file_column(default_path, tables[default_path])
        file_tables = [(path, column) for path, column in file_columns.items() if column]
        if not file_tables:
            expected_names = self.file_column or "file, filename, path, image, image_id or isic_id"
            raise ValueError(
                f"'{table_paths[0]}' has no header line with a file column ({expected_names}). Set "
                "file_column (--file-column on the command line), or add the table that lists the "
                "files."
            )
        manifest_path, file_column = file_tables[0]
        manifest = Manifest(manifest_path, tables.pop(manifest_path), file_column, label_columns)
        for path, table in tables.items():
            manifest.table = self._join_table(manifest, path, table, file_columns[path])
        return manifest

    def _read_table(self, path: Path) -> pd.DataFrame:
        return find_table(path, self._score_header, encoding=self.encoding, sheets=self.sheets)

    def _score_header(self, columns: list[str]) -> int:
        """Count the recognized columns. Return 0 if none identifies a row, or there is only one."""
        requested_keys = [self.file_column, self.group_column, self.join_column]
        key_columns = {find_column(columns, name) for name in requested_keys if name} - {None}
        key_columns.update(find_columns_by_role(columns, "file", *ID_ROLES))
        if not key_columns or len(columns) <= 1:
            return 0
        label_columns = {find_column(columns, name) for name in self.label_columns} - {None}
        label_columns.update(find_columns_by_role(columns, "label"))
        return len(key_columns | label_columns)

    def _find_file_column(self, path: Path, table: pd.DataFrame) -> str | None:
        if self.file_column:
            return find_column(table.columns, self.file_column)
        if _has_no_header(table):  # the first row is then data, and refers to a file
            matching_columns = [
                column for column in table if self.path_index.find_candidates(table[column].iloc[0])
            ]
            unique_columns = [column for column in matching_columns if table[column].is_unique]
            file_columns = unique_columns or matching_columns
        else:
            file_columns = find_columns_by_role(table.columns, "file")
        if len(file_columns) > 1:
            raise ValueError(
                f"'{path}' has several file columns: {file_columns}. Select one or more with "
                "file_column (--file-column on the command line)."
            )
        return file_columns[0] if file_columns else None

    def _infer_label_columns(
        self, tables: dict[Path, pd.DataFrame], file_columns: dict[Path, str | None]
    ) -> list[str]:
        """Return the label columns if exactly one table contains only ids and labels."""
        label_column_lists = []
        for path, table in tables.items():
            key_columns = [file_columns[path], find_column(table.columns, self.join_column or "")]
            key_columns += find_columns_by_role(table.columns, *ID_ROLES)
            value_columns = [column for column in table if column not in key_columns]
            if len(value_columns) == 1:
                are_labels = _has_no_header(table) or get_column_role(value_columns[0]) == "label"
            else:
                are_labels = bool(value_columns) and value_columns == find_one_hot_columns(table)
            if are_labels:
                label_column_lists.append(value_columns)
        return label_column_lists[0] if len(label_column_lists) == 1 else []

    def _join_table(
        self,
        manifest: Manifest,
        right_path: Path,
        right_table: pd.DataFrame,
        right_file_column: str | None,
    ) -> pd.DataFrame:
        """Left-join `right_table` to the manifest's table. Unmatched rows get empty cells."""
        table = manifest.table.copy()
        if right_file_column:
            right_table = right_table.rename(columns={right_file_column: manifest.file_column})
        left_names = {
            column: find_column(table.columns, column) or column for column in right_table
        }
        right_table = right_table.rename(columns=left_names)

        join_columns = self._find_join_columns(manifest, right_path, right_table)
        has_id = (right_table[join_columns] != "").any(axis=1)
        right_table = right_table[has_id].drop_duplicates()
        left_keys = _make_join_keys(manifest.path, table[join_columns], manifest.file_column)
        right_keys = _make_join_keys(right_path, right_table[join_columns], manifest.file_column)
        expected = "an id that no earlier row has"
        check_cells(right_path, right_table[join_columns[0]], ~right_keys.duplicated(), expected)
        if not left_keys.isin(right_keys).any():
            raise ValueError(
                f"'{right_path}' and '{manifest.path}' have no value of {join_columns} in common."
            )

        aligned_table = right_table.set_axis(right_keys).reindex(left_keys, fill_value="")
        aligned_table = aligned_table.set_axis(table.index)
        for column in aligned_table.columns.drop(join_columns):
            if column in table:
                table[column] = _merge_column(manifest, column, right_path, aligned_table[column])
            else:
                table[column] = aligned_table[column]
        return table

    def _find_join_columns(
        self, manifest: Manifest, right_path: Path, right_table: pd.DataFrame
    ) -> list[str]:
        if self.join_column:
            require_column(right_path, right_table.columns, self.join_column)
            return [require_column(manifest.path, manifest.table.columns, self.join_column)]
        common_columns = [column for column in right_table if column in manifest.table]
        if manifest.file_column in common_columns:
            return [manifest.file_column]
        id_columns = find_columns_by_role(common_columns, *ID_ROLES)
        if not id_columns:
            raise ValueError(
                f"'{right_path}' and '{manifest.path}' have no file, lesion or patient column in "
                "common. Set join_column (--join-column on the command line)."
            )
        return id_columns


def _merge_column(
    manifest: Manifest, column: str, right_path: Path, right_cells: pd.Series
) -> pd.Series:
    """Fill a column's missing values from `right_cells`. Conflicting ids or labels are an error."""
    left_cells = manifest.table[column]
    keys = compute_keys(pd.concat([left_cells, right_cells]))
    left_keys = keys.iloc[: len(left_cells)]
    right_keys = keys.iloc[len(left_cells) :]
    is_label_column = any(find_column([column], name) for name in manifest.label_columns)
    if get_column_role(column) or is_label_column:
        is_consistent = (left_keys == right_keys) | (left_keys == "") | (right_keys == "")
        check_cells(manifest.path, left_cells, is_consistent, f"the same as in '{right_path}'")
    should_fill = (left_keys == "") & (right_cells != "")
    return left_cells.mask(should_fill, right_cells)


def _has_no_header(table: pd.DataFrame) -> bool:
    return bool(table.columns.str.fullmatch(r"column_\d+").all())


def _make_join_keys(table_path: Path, id_table: pd.DataFrame, file_column: str) -> pd.Series:
    """Combine each row's ids into one normalized string."""
    if file_column in id_table:
        return id_table[file_column].str.replace("\\", "/").map(normalize_image_id)
    key_table = id_table.apply(compute_keys)
    for column in id_table:  # rejects a column with both 01 and 1, which have the same key
        canonicalize_ids(table_path, id_table[column], key_table[column])
    return key_table.agg("\t".join, axis=1)
