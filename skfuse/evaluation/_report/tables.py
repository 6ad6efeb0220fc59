"""The report's tables, independent of the output format.

The private functions take an evaluation to which `suppress_evaluation` has been applied.
"""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from ..._utils.groups import has_repeated_groups
from ..._utils.typing import Label
from .._result.evaluation import Evaluation
from .._result.formatting import capitalize_first, format_class_title, format_metric
from .._result.methods_text import describe_label_mapping
from .._result.suppression import SUPPRESSED, TOO_FEW, suppress_evaluation
from .._statistics.disclosure import MIN_LESIONS
from .._statistics.weighted_metrics import (
    AREA_METRICS,
    CLASS_METRICS,
    OVERALL_METRICS,
    RATE_METRICS,
    ScoreKey,
)
from .cells import (
    MAIN_CLASS_METRICS,
    MAIN_MASK_METRICS,
    Cell,
    Score,
    Table,
    format_overall_metric,
    get_main_metrics,
    get_score_cell,
    is_suppressed,
    list_key_class_cells,
    list_key_class_headers,
)
from .source_tables import build_confounding_tables, build_source_table

COMPARISON_NOTE = "The intervals are paired, and not adjusted for multiple comparisons."

_MASK_METRICS = (*MAIN_MASK_METRICS, "sensitivity", "specificity", "precision")


class _ScoreColumn(NamedTuple):
    """A column of a per-class table."""

    scores: pd.DataFrame
    metric: str
    header_prefix: str = ""


def build_tables(evaluation: Evaluation, comparison: pd.DataFrame | None) -> dict[str, Table]:
    """Return the tables in reading order. The keys are their file stems."""
    disclosed = suppress_evaluation(evaluation)
    tables = {"overall": _build_overall_table(disclosed)}
    if disclosed.source_scores is not None:
        tables["sources"] = build_source_table(disclosed, disclosed.source_scores)
    tables["cohort"] = _build_cohort_table(disclosed)
    if not disclosed._is_segmentation:
        labels = disclosed.labels
        label_note = " ".join(describe_label_mapping(labels))
        if label_note or any(labels["data_labels"] != labels["model_classes"]):
            tables["labels"] = _build_label_table(labels, label_note)
        tables |= _build_class_tables(disclosed)
    if disclosed.subgroup_scores is not None:
        tables["subgroups"] = _build_subgroup_table(disclosed, disclosed.subgroup_scores)
    if disclosed.confounding is not None:
        tables |= build_confounding_tables(disclosed.confounding)
    if comparison is not None:
        tables["comparison"] = _build_comparison_table(comparison, disclosed.scores)
    return {name: _add_suppression_note(table, evaluation.unit) for name, table in tables.items()}


def build_confusion_table(evaluation: Evaluation) -> Table:
    """Return the confusion matrix, which the HTML report shows as a figure."""
    confusion = suppress_evaluation(evaluation).confusion
    header = ["True class", *map(format_class_title, confusion.columns)]
    rows = [
        [format_class_title(name), *cohort_counts]
        for name, *cohort_counts in confusion.itertuples()
    ]
    table = Table("Confusion matrix: images by true and predicted class", header, rows)
    return _add_suppression_note(table, evaluation.unit)


def _add_suppression_note(table: Table, unit: str) -> Table:
    if not any(is_suppressed(cell) for row in table.rows for cell in row[1:]):
        return table
    suppression_note = (
        f"Values marked as {TOO_FEW} or {SUPPRESSED} are based on fewer than {MIN_LESIONS} "
        f"{unit}s, or would allow such values to be calculated."
    )
    return table._replace(note=f"{table.note} {suppression_note}".strip())


def _format_subgroup(variable: Label, value: Label) -> str:
    return f"{str(variable).replace('_', ' ')}: {value}"


def _build_overall_table(evaluation: Evaluation) -> Table:
    scores_by_header = {"By image": evaluation.scores}
    if has_repeated_groups(evaluation.lesions):
        scores_by_header[f"By {evaluation.unit}"] = evaluation.group_scores
    if evaluation._design.is_external:
        scores_by_header = {
            f"External, {header.lower()}": scores for header, scores in scores_by_header.items()
        }
    if evaluation.internal is not None:
        scores_by_header["Internal, by image"] = evaluation.internal

    metrics = _MASK_METRICS if evaluation._is_segmentation else OVERALL_METRICS
    keys_by_title: dict[str, ScoreKey] = {
        format_overall_metric(metric): (metric, "") for metric in metrics
    }
    key_class = evaluation.key_class
    if key_class:
        for metric in CLASS_METRICS:
            title = f"{capitalize_first(key_class.display_name)}: {format_metric(metric)}"
            keys_by_title[title] = (metric, key_class.name)
    rows: list[list[Cell]] = []
    for title, score_key in keys_by_title.items():
        cells = [get_score_cell(scores, *score_key) for scores in scores_by_header.values()]
        rows.append([title, *cells])
    note = " ".join(filter(None, _iter_overall_notes(evaluation)))
    return Table("Overall scores", ["Score", *scores_by_header], rows, note)


def _iter_overall_notes(evaluation: Evaluation) -> Iterator[str]:
    predictions = evaluation._class_predictions
    unit = evaluation.unit
    if predictions is not None and predictions.thresholds:
        yield evaluation.facts["Threshold"]
    if not has_repeated_groups(evaluation.lesions):
        yield f"Each {unit} has one image, so these are also the scores by {unit}."
    elif unit == "lesion" and predictions is not None:
        label_counts = pd.Series(predictions.true).groupby(predictions.groups).nunique()
        mixed_count = (label_counts > 1).sum()
        if mixed_count:
            yield (
                f"A lesion id with several diagnoses ({mixed_count:,} here) counts once for each "
                "diagnosis; for patient ids, pass unit='patient'."
            )
    yield evaluation.facts.get("Internal figures", "")
    if evaluation.key_class and evaluation.internal is not None:
        yield "Predictive values, F1 and average precision depend on the prevalence."


def _build_cohort_table(evaluation: Evaluation) -> Table:
    key_class = evaluation.key_class
    header = ["", "Images", "Fraction of images", f"{evaluation.unit.title()}s"]
    if key_class:
        header.append(f"Of these, {key_class.display_name}")
    row_titles = ["All", *map(format_class_title, evaluation.confusion.index)]
    row_titles += [_format_subgroup(*subgroup) for subgroup in evaluation._subgroups]
    rows = []
    for title, cohort_counts in zip(
        row_titles, evaluation.cohort.itertuples(index=False), strict=True
    ):
        fraction = cohort_counts.n_images / len(evaluation.lesions)
        fraction_cell = pd.NA if pd.isna(fraction) else Score(fraction, format_spec=".1%")
        row = [title, cohort_counts.n_images, fraction_cell, cohort_counts.n_lesions]
        if key_class:
            row.append(cohort_counts.n_key_lesions)
        rows.append(row)
    return Table("Cohort", header, rows)


def _build_label_table(labels: pd.DataFrame, note: str) -> Table:
    header = ["Scored as", "Data labels", "Model classes", "Images", "Predictions"]
    has_excluded_images = labels["n_left_out"].fillna(1).any()  # A suppressed count is not zero.
    if has_excluded_images:
        header.append("Excluded images")
    rows = []
    for source_row in labels.itertuples():
        row = [
            format_class_title(source_row.Index),
            ", ".join(map(str, source_row.data_labels)) or "none",
            ", ".join(map(str, source_row.model_classes)) or "none",
            source_row.n_images,
            source_row.n_predicted,
        ]
        if has_excluded_images:
            row.append(source_row.n_left_out)
        rows.append(row)
    return Table("Labels and classes", header, rows, note)


def _build_class_tables(evaluation: Evaluation) -> dict[str, Table]:
    scores = evaluation.scores
    unit = evaluation.unit
    tables = {
        "answers": _build_class_table(
            evaluation,
            "Classification metrics, by class",
            [_ScoreColumn(scores, metric) for metric in RATE_METRICS],
            note="PPV and NPV are the positive and negative predictive values, at this prevalence.",
        ),
        "probabilities": _build_class_table(
            evaluation,
            "Discrimination and calibration, by class",
            [_ScoreColumn(scores, metric) for metric in (*AREA_METRICS, "calibration_error")],
            note="The partial AUC is above 80% sensitivity: 0.2 is perfect, and 0.02 is random.",
        ),
    }
    if has_repeated_groups(evaluation.lesions):
        tables[f"by_{unit}"] = _build_class_table(
            evaluation,
            f"By class, with each {unit} counted once",
            [_ScoreColumn(evaluation.group_scores, metric) for metric in (*RATE_METRICS, "auc")],
            note="A patient counts only under the most severe label." if unit == "patient" else "",
            counts_groups=True,
        )
    # A search stores only one score, which the overall table shows.
    if evaluation.internal is not None and len(evaluation.internal) > 1:
        columns = []
        for metric in MAIN_CLASS_METRICS:
            columns.append(_ScoreColumn(scores, metric))
            columns.append(_ScoreColumn(evaluation.internal, metric, "internal "))
        title = "External and internal validation, by class"
        tables["internal"] = _build_class_table(evaluation, title, columns)
    return tables


def _build_class_table(
    evaluation: Evaluation,
    title: str,
    columns: list[_ScoreColumn],
    *,
    note: str = "",
    counts_groups: bool = False,
) -> Table:
    """Return a row for each class that both the data and the model have."""
    header = ["Class", f"{evaluation.unit.title()}s" if counts_groups else "Images"]
    for column in columns:
        header.append(capitalize_first(column.header_prefix + format_metric(column.metric)))
    true_classes = evaluation.confusion.index
    cohort_counts = evaluation.cohort["n_lesions" if counts_groups else "n_images"]
    class_counts = cohort_counts.iloc[1 : 1 + len(true_classes)]  # The total comes first.
    rows = []
    for class_name, count in zip(true_classes, class_counts, strict=True):
        if class_name in evaluation.confusion.columns:
            cells = [get_score_cell(column.scores, column.metric, class_name) for column in columns]
            rows.append([format_class_title(class_name), count, *cells])
    return Table(title, header, rows, note)


def _build_subgroup_table(evaluation: Evaluation, subgroup_scores: pd.DataFrame) -> Table:
    key_class = evaluation.key_class
    metrics = get_main_metrics(evaluation._is_segmentation)
    header = ["Subgroup", "Images", f"{evaluation.unit.title()}s"]
    header += map(format_overall_metric, metrics)
    if key_class:
        header.append(f"{capitalize_first(key_class.display_name)}: {evaluation.unit}s")
    header += list_key_class_headers(key_class)

    score_tables = subgroup_scores.groupby(level=[0, 1], sort=False)
    subgroup_counts = evaluation.cohort.iloc[-len(score_tables) :].itertuples(index=False)
    rows = []
    for (subgroup, score_table), cohort_counts in zip(score_tables, subgroup_counts, strict=True):
        scores = score_table.droplevel([0, 1])
        row = [_format_subgroup(*subgroup), cohort_counts.n_images, cohort_counts.n_lesions]
        row += [get_score_cell(scores, metric) for metric in metrics]
        if key_class:
            row.append(cohort_counts.n_key_lesions)
        rows.append(row + list_key_class_cells(scores, key_class))
    note = "Scores are by image."
    if not evaluation._is_segmentation:
        note += " Means are over the classes that occur in each subgroup, which may differ."
    return Table("By subgroup", header, rows, note)


def _build_comparison_table(comparison: pd.DataFrame, scores: pd.DataFrame) -> Table:
    """Format the table of `compare`, whose first column is named "metric" or "metric (class)"."""
    metric, _, class_name = str(comparison.columns[0]).removesuffix(")").partition(" (")
    score_header = capitalize_first(format_metric(metric, is_overall=not class_name))
    if class_name:
        score_header += f": {format_class_title(class_name)}"
    # The comparison is suppressed if the evaluation's own value of its score is.
    markers = scores["suppression"].rename(index=str).to_dict()
    is_score_suppressed = bool(markers.get((metric, class_name)))

    rows: list[list[Cell]] = []
    for row_index, source_row in enumerate(comparison.iloc[:, :5].itertuples()):
        model_name, estimate, difference, low, high, verdict = source_row
        if is_score_suppressed:
            rows.append([str(model_name), pd.NA, pd.NA, pd.NA])
        else:
            difference_cell = Score(difference, low, high, "+.3f") if row_index > 0 else ""
            rows.append([str(model_name), Score(estimate), difference_cell, verdict])
    header = ["Model", score_header, "Difference from the first", "Verdict"]
    return Table("Model comparison or ablation, on the same images", header, rows, COMPARISON_NOTE)
