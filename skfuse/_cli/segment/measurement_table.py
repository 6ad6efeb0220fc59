"""The measurements.csv file that successive runs of `skfuse segment` share."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd

from ... import LesionMeasurer
from ..._utils.files import escape_formula, write_csv
from ..._utils.overwrite_guard import ignore_reads

Row = dict[str, str]  # cells stay text, so that other images' rows are written back unchanged


def make_measurer(mm_per_pixel: float | None) -> LesionMeasurer:
    """Return a fitted measurer that takes the masks as an argument."""
    placeholder_image = np.zeros((1, 1))  # fit estimates no parameters
    return LesionMeasurer(mm_per_pixel=mm_per_pixel, cache=False).fit([placeholder_image])


def format_image_cell(image_path: Path) -> str:
    """Return a path as it appears in the `image` column."""
    return escape_formula(str(image_path)).encode(errors="replace").decode()


class MeasurementTable:
    """One row for each image, with lengths in pixels or in millimeters in separate columns."""

    def __init__(self, path: Path) -> None:
        self.path = path
        pixel_columns = set(make_measurer(None).get_feature_names_out())
        millimeter_columns = set(make_measurer(1.0).get_feature_names_out())
        self._measurement_columns = pixel_columns | millimeter_columns
        self._required_columns = {"image"} | (pixel_columns & millimeter_columns)

    def read_rows(self) -> list[Row]:
        """Return the existing rows, or raise if the file is a different table."""
        if not self.path.is_file() or self.path.stat().st_size == 0:
            return []
        try:
            return self._parse_rows()
        except (csv.Error, ValueError) as error:
            raise FileExistsError(
                f"'{self.path}' is not a measurement table from 'skfuse segment': {error}. Move "
                "it, or choose another output directory."
            ) from error

    def update_rows(self, measurements: dict[str, Row]) -> None:
        """Set the measurements of these `image` cells, and keep all other rows and columns."""
        rows = self.read_rows()
        existing_cells = {row["image"] for row in rows}
        rows += [
            {"image": image_cell} for image_cell in measurements if image_cell not in existing_cells
        ]
        for row in rows:
            if row["image"] in measurements:
                stale_columns = self._measurement_columns.intersection(row)
                row.update(dict.fromkeys(stale_columns, ""))
                row.update(measurements[row["image"]])
        table = pd.DataFrame(rows).fillna("")
        current_columns = next(iter(measurements.values())).keys()
        other_unit_columns = self._measurement_columns.intersection(table) - current_columns
        empty_columns = [
            column_name for column_name in other_unit_columns if table[column_name].eq("").all()
        ]
        write_csv(table.drop(columns=empty_columns), self.path)

    def _parse_rows(self) -> list[Row]:
        with ignore_reads(), self.path.open(encoding="utf-8-sig", newline="") as file:
            lines = [line for line in csv.reader(file) if line]
        header = lines[0] if lines else []
        missing_columns = sorted(self._required_columns.difference(header))
        if missing_columns:
            raise ValueError(f"it does not have the columns {missing_columns}")
        if len(set(header)) < len(header):
            raise ValueError("two columns have the same name")
        if any(len(line) != len(header) for line in lines):
            raise ValueError(f"a row does not have {len(header)} cells")
        return [dict(zip(header, line, strict=True)) for line in lines[1:]]
