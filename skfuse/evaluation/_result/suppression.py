"""Apply the disclosure rule to an `Evaluation`, before any of its aggregates is written."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..._labels.key_class import KeyClass
from ..._labels.mapping import is_member
from ..._utils.typing import Label
from .._statistics.disclosure import (
    MIN_LESIONS,
    count_groups,
    has_enough_lesions,
    is_small_cell,
    select_suppressed_cells,
)
from .._statistics.predictions import OneVsRestPredictions, Predictions
from .._statistics.scores import SCORE_COLUMNS
from .._statistics.weighted_metrics import CLASS_METRICS, MACRO_AVERAGES
from .evaluation import Evaluation

TOO_FEW = "too few"  # marks a score of fewer than MIN_LESIONS lesions
SUPPRESSED = "suppressed"  # marks a count, or a score that would reveal another


def suppress_evaluation(evaluation: Evaluation) -> Evaluation:
    """Return a copy whose tables have missing values in place of what may not be disclosed.

    Its score tables have one more column, "suppression", with `TOO_FEW`, `SUPPRESSED` or "".
    """
    cohort = _suppress_cohort(evaluation)
    subgroup_scores = _suppress_subgroup_scores(evaluation, cohort)
    source_scores = _suppress_source_scores(evaluation)
    predictions = evaluation._class_predictions
    if predictions is None:
        return replace(
            evaluation,
            cohort=cohort,
            source_scores=source_scores,
            subgroup_scores=subgroup_scores,
            scores=suppress_mask_scores(evaluation.scores, evaluation.lesions),
            group_scores=suppress_mask_scores(evaluation.group_scores, evaluation.lesions),
        )
    key_class = evaluation.key_class
    group_predictions = predictions.aggregate_groups(key_class, evaluation.unit)
    suppressed_classes = _list_suppressed_classes(predictions, key_class)
    suppressed_classes += _list_suppressed_terms(predictions, key_class)
    confusion = evaluation.confusion.astype("Int64")
    confusion.loc[is_member(confusion.index, suppressed_classes)] = pd.NA
    return replace(
        evaluation,
        cohort=cohort,
        subgroup_scores=subgroup_scores,
        source_scores=source_scores,
        scores=suppress_class_scores(evaluation.scores, predictions, key_class),
        group_scores=suppress_class_scores(evaluation.group_scores, group_predictions, key_class),
        labels=suppress_label_counts(evaluation.labels, predictions, key_class),
        confusion=confusion,
    )


def suppress_label_counts(
    labels: pd.DataFrame, predictions: Predictions, key_class: KeyClass | None
) -> pd.DataFrame:
    """Return a copy of `Evaluation.labels` with missing values for the suppressed counts."""
    is_suppressed = is_member(labels.index, _list_suppressed_classes(predictions, key_class))
    # The groups of excluded images are not recorded, so the images are counted instead.
    has_few_excluded = labels["n_left_out"].between(1, MIN_LESIONS - 1)
    return labels.assign(
        n_images=labels["n_images"].astype("Int64").mask(is_suppressed),
        n_left_out=labels["n_left_out"].astype("Int64").mask(has_few_excluded),
    )


def suppress_mask_scores(scores: pd.DataFrame, groups: np.ndarray) -> pd.DataFrame:
    """Suppress a segmenter's scores, each of which is a mean over all of `groups`."""
    marker = "" if has_enough_lesions(groups) else TOO_FEW
    return _apply_markers(scores, [marker] * len(scores))


def suppress_class_scores(
    scores: pd.DataFrame,
    predictions: Predictions,
    key_class: KeyClass | None,
    is_subgroup: bool = False,
) -> pd.DataFrame:
    """Suppress the `scores` that are based on too few groups, or that would reveal such a score."""
    supports_by_class = {
        name: _count_supports(predictions.to_one_vs_rest(members), is_subgroup)
        for name, members in predictions.list_targets(key_class).items()
    }
    total_group_count = count_groups(predictions.groups[predictions.has_exact_label])
    can_disclose_means = _can_disclose_means(predictions)
    suppressed_terms = _list_suppressed_terms(predictions, key_class) if can_disclose_means else []
    markers = []
    for metric, class_name in scores.index:
        if class_name in supports_by_class:
            group_count = supports_by_class[class_name][metric]
        elif metric in MACRO_AVERAGES and not can_disclose_means:
            group_count = 0
        else:
            group_count = total_group_count
        if group_count < MIN_LESIONS:
            markers.append(TOO_FEW)
        elif class_name in suppressed_terms and metric in MACRO_AVERAGES.values():
            markers.append(SUPPRESSED)
        else:
            markers.append("")
    return _apply_markers(scores, markers)


def _list_suppressed_classes(predictions: Predictions, key_class: KeyClass | None) -> list[Label]:
    """List the true classes whose counts may not be disclosed."""
    labels = sorted(pd.unique(predictions.true).tolist(), key=str)
    cells = [predictions.groups[is_member(predictions.true, [label])] for label in labels]
    is_key_class = is_member(labels, key_class.members if key_class else [])
    is_suppressed = np.zeros(len(labels), bool)
    # The key class's total is disclosed, so it and the rest each need a complementary cell.
    for indices in (np.flatnonzero(is_key_class), np.flatnonzero(~is_key_class)):
        is_suppressed[indices] = select_suppressed_cells([cells[index] for index in indices])
    is_suppressed = select_suppressed_cells(cells, is_suppressed)
    return [labels[index] for index in np.flatnonzero(is_suppressed)]


def _apply_markers(scores: pd.DataFrame, markers: list[str]) -> pd.DataFrame:
    marked_scores = scores.assign(suppression=markers)
    marked_scores.loc[marked_scores["suppression"] != "", SCORE_COLUMNS] = np.nan
    return marked_scores


def _count_supports(predictions: OneVsRestPredictions, is_subgroup: bool) -> dict[str, int]:
    """Return the number of groups that each one-vs-rest metric is based on."""
    is_positive, is_predicted_positive, _, groups = predictions
    positive_count = count_groups(groups[is_positive])
    negative_count = count_groups(groups[~is_positive])
    if is_small_cell(groups[is_positive]) and not is_subgroup:
        return dict.fromkeys(CLASS_METRICS, positive_count)  # the whole row of a rare class
    smaller_count = min(positive_count, negative_count)
    return dict.fromkeys(CLASS_METRICS, smaller_count) | {
        "sensitivity": positive_count,
        "specificity": negative_count,
        "ppv": min(smaller_count, count_groups(groups[is_predicted_positive])),
        "npv": min(smaller_count, count_groups(groups[~is_predicted_positive])),
    }


def _list_suppressed_terms(predictions: Predictions, key_class: KeyClass | None) -> list[Label]:
    """List the classes to suppress so that a macro average reveals no rare class's score."""
    averaged_predictions = predictions.select_classes(predictions.averaged_classes)
    return _list_suppressed_classes(averaged_predictions, key_class)


def _can_disclose_means(predictions: Predictions) -> bool:
    """Return False if the averaged classes, or those besides the largest, have too few groups."""
    averaged_predictions = predictions.select_classes(predictions.averaged_classes)
    groups = averaged_predictions.groups
    if not has_enough_lesions(groups):
        return False
    group_counts = pd.Series(groups).groupby(averaged_predictions.true, sort=False).nunique()
    is_largest_class = is_member(averaged_predictions.true, [group_counts.idxmax()])
    return not is_small_cell(groups[~is_largest_class])


def _suppress_subgroup_scores(evaluation: Evaluation, cohort: pd.DataFrame) -> pd.DataFrame | None:
    """Suppress each subgroup's scores, and take its image count from the suppressed `cohort`."""
    if evaluation.subgroup_scores is None:
        return None
    predictions = evaluation._class_predictions
    score_tables = evaluation.subgroup_scores.groupby(level=[0, 1], sort=False)
    image_counts = cohort["n_images"].iloc[-len(score_tables) :]
    suppressed_tables = []
    for (subgroup, table), image_count in zip(score_tables, image_counts, strict=True):
        indices = evaluation._subgroups[subgroup]
        scores = table.droplevel([0, 1])
        if predictions is None:
            scores = suppress_mask_scores(scores, evaluation.lesions[indices])
        else:
            scores = suppress_class_scores(
                scores, predictions.select_samples(indices), evaluation.key_class, is_subgroup=True
            )
        scores["n_images"] = pd.array([image_count] * len(scores), "Int64")
        suppressed_tables.append(scores.set_axis(table.index))
    return pd.concat(suppressed_tables)


def _suppress_source_scores(evaluation: Evaluation) -> pd.DataFrame | None:
    """Suppress each source's scores and image count."""
    sources = evaluation._design.sources
    if evaluation.source_scores is None or sources is None:
        return None
    suppressed_tables = {}
    for name, table in evaluation.source_scores.groupby(level="source", sort=False):
        scores = table.droplevel("source")
        if evaluation._is_segmentation:
            scores = suppress_mask_scores(scores, evaluation.lesions[evaluation.sources == name])
        else:
            predictions = evaluation._source_predictions[name]
            key_class = predictions.restrict_key_class(evaluation.key_class)
            scores = suppress_class_scores(scores, predictions, key_class)
        scores["n_images"] = pd.array([sources.image_counts[name]] * len(scores), "Int64")
        suppressed_tables[name] = scores
    return pd.concat(suppressed_tables, names=["source"])


def _suppress_cohort(evaluation: Evaluation) -> pd.DataFrame:
    """Suppress counts. The rows are the total, the classes, and each variable's subgroups."""
    groups = evaluation.lesions
    key_class = evaluation.key_class
    predictions = evaluation._class_predictions
    is_key_class = np.zeros(len(groups), bool)
    class_mask = np.zeros(0, bool)
    if predictions is not None:
        is_key_class = predictions.mark_positive(key_class.members if key_class else [])
        suppressed_classes = _list_suppressed_classes(predictions, key_class)
        class_mask = is_member(evaluation.confusion.index, suppressed_classes)

    total_mask = np.zeros(1, bool)
    count_masks = [total_mask, class_mask]
    key_count_masks = [total_mask, class_mask]
    indices_by_variable: dict[Label, list[np.ndarray]] = {}
    for (variable, _), indices in evaluation._subgroups.items():
        indices_by_variable.setdefault(variable, []).append(indices)
    for subgroup_indices in indices_by_variable.values():
        count_mask = select_suppressed_cells([groups[indices] for indices in subgroup_indices])
        count_masks.append(count_mask)
        key_count_masks.append(_extend_key_mask(subgroup_indices, groups, is_key_class, count_mask))
    key_count_mask = np.concatenate(key_count_masks)
    if is_small_cell(groups[is_key_class]) or is_small_cell(groups[~is_key_class]):
        key_count_mask[:] = True

    cohort = evaluation.cohort.astype("Int64")
    cohort.iloc[np.concatenate(count_masks), :2] = pd.NA  # n_images and n_lesions
    cohort.iloc[key_count_mask, 2:] = pd.NA  # n_key_images and n_key_lesions, if present
    return cohort


def _extend_key_mask(
    subgroup_indices: list[np.ndarray],
    groups: np.ndarray,
    is_key_class: np.ndarray,
    mask: np.ndarray,
) -> np.ndarray:
    """Extend `mask` to subgroups whose key-class count, or its remainder, must be suppressed."""
    key_cells = [groups[indices[is_key_class[indices]]] for indices in subgroup_indices]
    other_cells = [groups[indices[~is_key_class[indices]]] for indices in subgroup_indices]
    while True:
        extended_mask = select_suppressed_cells(key_cells, mask)
        extended_mask = select_suppressed_cells(other_cells, extended_mask)
        if np.array_equal(extended_mask, mask):
            return mask
        mask = extended_mask
