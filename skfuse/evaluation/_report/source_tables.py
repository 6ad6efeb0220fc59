"""The report's tables on the sources, and on other variables that may predict the label."""

import pandas as pd

from .._confounding.result import Confounding
from .._result.evaluation import Evaluation
from .._result.formatting import format_class_title
from .cells import (
    Cell,
    Score,
    Table,
    format_overall_metric,
    get_main_metrics,
    get_score_cell,
    list_key_class_cells,
    list_key_class_headers,
)


def build_source_table(evaluation: Evaluation, source_scores: pd.DataFrame) -> Table:
    """Return a row for each source, from a result of `suppress_evaluation`."""
    key_class = evaluation.key_class
    metrics = get_main_metrics(evaluation._is_segmentation)
    header = ["Source", "Images", *map(format_overall_metric, metrics)]
    header += list_key_class_headers(key_class)
    rows = []
    for source, score_table in source_scores.groupby(level="source", sort=False):
        scores = score_table.droplevel("source")
        row: list[Cell] = [str(source), scores["n_images"].iloc[0]]
        row += [get_score_cell(scores, metric) for metric in metrics]
        rows.append(row + list_key_class_cells(scores, key_class))
    note = "Scores are by image."
    if not evaluation._is_segmentation:
        note += " Each source is scored on its own classes, which may differ."
    return Table("Scores by source", header, rows, note)


def build_confounding_tables(confounding: Confounding) -> dict[str, Table]:
    """Return the tables that have rows. The keys are their file stems."""
    tables = {
        "confounders": _build_label_score_table(confounding.label_scores),
        "strata": _build_stratum_table(confounding.stratum_scores),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _build_label_score_table(label_scores: pd.DataFrame) -> Table:
    variables = label_scores.index.unique("variable")
    rows: list[list[Cell]] = []
    for class_name in label_scores.index.unique("class"):
        cells = [get_score_cell(label_scores, variable, class_name) for variable in variables]
        rows.append([format_class_title(class_name), *cells])
    header = ["Class", *(f"AUC of the {variable} alone" for variable in variables)]
    note = (
        "Cross-validated one-vs-rest AUCs, without the pixels. At 0.5, the variable has no "
        "information about the class."
    )
    return Table("Confounding: the label predicted without the image", header, rows, note)


def _build_stratum_table(stratum_scores: pd.DataFrame) -> Table:
    rows: list[list[Cell]] = []
    for (variable, value), scores in stratum_scores.iterrows():
        auc = Score(scores["estimate"], scores["low"], scores["high"])
        change = Score(scores["change"], scores["change_low"], scores["change_high"], "+.3f")
        rows.append([f"{variable}: {value}", auc, change])
    header = ["Stratum", "Mean AUC", "Difference from all images"]
    note = (
        "Within a stratum, the variable cannot help the model. The difference is paired, and over "
        "the same classes. A coarse label and its subclasses count as one class here."
    )
    return Table("Confounding: the model within each stratum", header, rows, note)
