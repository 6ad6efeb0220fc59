"""PH2: Mendonça, Ferreira, Marques, Marçal and Rozeira, EMBC 2013, for research and teaching."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from .._utils.typing import FilePath
from ._discovery.files import (
    find_images,
    find_masks,
    index_images,
    list_files,
    read_unique_ids,
    require_file,
)
from ._metadata.groups import read_group_ids
from ._metadata.labels import decode_one_hot
from ._metadata.table_reader import check_table_size, read_table
from ._text.normalization import check_cells, normalize_cells, parse_numbers

TABLE_NAMES = ("PH2_dataset.txt", "PH2_dataset.xlsx", "PH2_dataset.csv")
# The workbook has a column for each. The text file numbers classes from 0 and colors from 1.
_CLASSES = ["common_nevus", "atypical_nevus", "melanoma"]
_COLORS = ["white", "red", "light_brown", "dark_brown", "blue_gray", "black"]
_CASE_ID = re.compile(r"IMD[ _-]?\d+", re.IGNORECASE)
_LEGEND_HEADING = re.compile(r"\W*legend", re.IGNORECASE)


def load_ph2(root: FilePath) -> Bunch:
    """Load PH2's dermoscopic image paths, clinical diagnoses and mask paths. No image is decoded.

    Parameters
    ----------
    root : path
        A directory with ``PH2 Dataset images`` and ``PH2_dataset.txt`` or ``PH2_dataset.xlsx``.
        If both tables exist, the text file is read.

    Returns
    -------
    Bunch
        images : ndarray of shape (n_samples,)
            Paths.
        target : ndarray of shape (n_samples,)
            Diagnoses: "common nevus", "atypical nevus" or "melanoma".
        groups : ndarray of shape (n_samples,)
            The image ids, since each image shows a different lesion.
        masks : ndarray of shape (n_samples,) or None
            Paths, with None for an image that has no mask; None if there are no masks.
        frame : DataFrame
            ``image_id``, ``dx``, ``image``, ``image_type``, and the table's histology and
            dermoscopic criteria in PH2's codes, which leak the diagnosis. ``skin_tone``
            is all NaN, since PH2 does not record skin tone, age, sex or site.

    Examples
    --------
    >>> len(load_ph2("PH2Dataset").masks)  # doctest: +SKIP
    200
    """
    files = list_files(root)
    table_path = require_file(files, TABLE_NAMES, root)
    frame = _read_cases(table_path)
    path_by_id = index_images(files)
    image_ids = frame["image_id"]
    image_paths = find_images(image_ids, path_by_id, root)
    frame = frame.assign(image_type="dermoscopic", skin_tone=np.nan, image=image_paths)
    return Bunch(
        images=image_paths,
        target=frame["dx"].to_numpy(dtype=object),
        groups=read_group_ids(table_path, image_ids.to_frame("lesion_id"), image_ids),
        masks=find_masks(image_ids, path_by_id, id_suffix="_lesion"),
        frame=frame.reset_index(drop=True),
    )


def _read_cases(path: Path) -> pd.DataFrame:
    """Read the text table or the workbook, and return the same columns for both."""
    text = None if path.suffix.lower() == ".xlsx" else _read_without_legend(path)
    table = read_table(path, ["name", "clinical_diagnosis"], ["image_name", *_CLASSES], text=text)
    # The workbook's column names list their codes, as in "asymmetry_(0/1/2)".
    table.columns = table.columns.str.replace(r"_?\(.*\)", "", regex=True).str.replace("/", "_")
    table = table[_find_case_rows(table)]
    if "clinical_diagnosis" in table:
        id_cells = table.pop("name")
        class_codes = table.pop("clinical_diagnosis")
        class_by_code = {str(code): name for code, name in enumerate(_CLASSES)}
        labels = normalize_cells(class_codes).map(class_by_code)
        check_cells(path, class_codes, labels.notna(), "0, 1 or 2")
    else:
        id_cells = table.pop("image_name")
        labels = decode_one_hot(path, table, _CLASSES)
        check_cells(path, labels, labels != "", f"one of {_CLASSES}")
    if "asymmetry" in table:
        table["asymmetry"] = parse_numbers(path, table["asymmetry"])
    if set(_COLORS).issubset(table.columns):
        has_color = (table[_COLORS].apply(normalize_cells) == "x").to_numpy()
        color_codes = [np.flatnonzero(row) + 1 for row in has_color]
        table["colors"] = [" ".join(map(str, codes)) for codes in color_codes]
    table = table.drop(columns=_CLASSES + _COLORS, errors="ignore")
    table = table.replace(r"\s+", " ", regex=True)
    image_ids = read_unique_ids(path, id_cells)
    case_table = pd.DataFrame({"image_id": image_ids, "dx": labels.str.replace("_", " ")})
    return case_table.join(table.drop(columns=case_table.columns, errors="ignore"))


def _read_without_legend(path: Path) -> str:
    """Return the text table with "|" in place of "||", and empty lines in place of its legend."""
    check_table_size(path, path.stat().st_size)
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = text.replace("||", "|").split("\n")
    has_cases = False
    is_legend = False
    for index, line in enumerate(lines):
        if _CASE_ID.search(line):
            has_cases = True
        elif is_legend or (has_cases and _LEGEND_HEADING.match(line)):
            is_legend = True
            lines[index] = ""
    return "\n".join(lines)


def _find_case_rows(table: pd.DataFrame) -> pd.Series:
    """Return whether each row has a case id or a diagnosis. A legend's rows have neither."""
    if "clinical_diagnosis" in table:
        id_cells = table["name"]
        has_diagnosis = normalize_cells(table["clinical_diagnosis"]).str.isdecimal()
    else:
        id_cells = table["image_name"]
        has_diagnosis = table[_CLASSES].apply(normalize_cells).isin(["x", "1"]).any(axis=1)
    return has_diagnosis | id_cells.map(_CASE_ID.search).notna()
