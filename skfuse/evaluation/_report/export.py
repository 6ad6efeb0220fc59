"""Export the report's tables, figures and methods text as separate files."""

from pathlib import Path

import pandas as pd

from ..._utils.files import write_atomically, write_csv
from ..._utils.typing import FilePath
from .._result.evaluation import Evaluation
from .._result.suppression import suppress_evaluation
from .cells import Cell, Score, Table, is_suppressed
from .latex import format_latex_table
from .tables import build_confusion_table, build_tables

_TABLE_NAMES = (
    "answers",
    "by_lesion",
    "by_patient",
    "cohort",
    "comparison",
    "confounders",
    "confusion",
    "internal",
    "labels",
    "overall",
    "probabilities",
    "sources",
    "strata",
    "subgroups",
)
_FIGURE_NAMES = (
    "calibration",
    "confusion",
    "decision",
    "jaccard",
    "key_class",
    "precision_recall",
    "roc",
)


def list_export_paths(directory: FilePath) -> list[Path]:
    """Return every path that `export_report` may write in `directory`, for any evaluation."""
    file_names = ["all_scores.csv", "captions.txt", "methods.txt"]
    file_names += [f"{name}.{extension}" for name in _TABLE_NAMES for extension in ("csv", "tex")]
    file_names += [f"{name}.pdf" for name in _FIGURE_NAMES]
    return [Path(directory, name) for name in sorted(file_names)]


def export_report(
    evaluation: Evaluation, folder: FilePath, *, verdict: pd.DataFrame | None = None
) -> list[Path]:
    """Write the report's tables as CSV and LaTeX, its figures as PDF, and its methods as text.

    Like the default report, the files contain no patient images and no file names, and suppress
    values that are based on fewer than five lesions. In a CSV file, such a value is an empty cell.

    Parameters
    ----------
    evaluation : Evaluation
        The result of `evaluate` or `validate`.
    folder : path
        The output directory. It is created if necessary, and files with the same names are
        replaced. The CSV files have unrounded numbers, and ``all_scores.csv`` also has the scores
        that no table shows. The LaTeX tables need the packages booktabs and graphicx.
    verdict : DataFrame, optional
        An ablation from `fusion_verdict`, or a comparison from `compare`.

    Returns
    -------
    list of Path
        The files that were written.

    Examples
    --------
    >>> export_report(result, "manuscript")  # doctest: +SKIP
    """
    from .plots import render_figures  # imports matplotlib

    tables = build_tables(evaluation, verdict)
    if not evaluation._is_segmentation:
        tables["confusion"] = build_confusion_table(evaluation)
    figures = render_figures(evaluation, "pdf")

    csv_frames = {f"{name}.csv": _to_csv_frame(table) for name, table in tables.items()}
    csv_frames["all_scores.csv"] = _concatenate_scores(suppress_evaluation(evaluation))
    texts = {f"{name}.tex": format_latex_table(name, table) for name, table in tables.items()}
    texts["methods.txt"] = evaluation.methods + "\n"
    caption_lines = [f"{name}.pdf: {figure.caption}\n" for name, figure in figures.items()]
    texts["captions.txt"] = "".join(caption_lines)
    file_contents = {file_name: text.encode(errors="replace") for file_name, text in texts.items()}
    file_contents |= {f"{name}.pdf": figure.content for name, figure in figures.items()}

    for file_name, frame in csv_frames.items():
        write_csv(frame, Path(folder, file_name))
    for file_name, content in file_contents.items():
        with write_atomically(Path(folder, file_name)) as file:
            file.write(content)
    return [Path(folder, file_name) for file_name in sorted([*csv_frames, *file_contents])]


def _to_csv_frame(table: Table) -> pd.DataFrame:
    """Convert `table` to a DataFrame, with separate columns for the confidence bounds."""
    column_names = [table.header[0]]
    columns: list[list[object]] = [[row[0] for row in table.rows]]
    for column_index, column_name in enumerate(table.header[1:], start=1):
        cells = [row[column_index] for row in table.rows]
        for suffix, values in _expand_column(cells).items():
            column_names.append(column_name + suffix)
            columns.append(values)
    return pd.DataFrame(zip(*columns, strict=True), columns=column_names)


def _expand_column(cells: list[Cell]) -> dict[str, list[object]]:
    """Return the CSV columns of `cells`, by the suffix of their names."""
    scores = [cell if isinstance(cell, Score) else None for cell in cells]
    if not any(scores):
        # Counts become text, because pandas converts integers to floats beside an empty cell.
        return {"": [None if is_suppressed(cell) else str(cell) for cell in cells]}
    columns: dict[str, list[object]] = {"": [score.estimate if score else None for score in scores]}
    if any(score and pd.notna(score.low) for score in scores):
        columns[", low"] = [score.low if score else None for score in scores]
        columns[", high"] = [score.high if score else None for score in scores]
    return columns


def _concatenate_scores(evaluation: Evaluation) -> pd.DataFrame:
    """Return all score tables of `evaluation` as one, with their source in the column "by"."""
    score_tables = {
        "image": evaluation.scores,
        evaluation.unit: evaluation.group_scores,
        "image, internal": evaluation.internal,
        "image, source": evaluation.source_scores,
        "image, subgroup": evaluation.subgroup_scores,
    }
    frames = {
        name: table.reset_index() for name, table in score_tables.items() if table is not None
    }
    return pd.concat(frames, names=["by"]).reset_index("by")
