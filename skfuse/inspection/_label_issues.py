"""Rank lesions by the probability that their label is wrong."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from .._labels.label_sets import make_membership
from .._labels.mapping import is_member, translate_labels
from .._utils.groups import factorize_ids, merge_groups
from .._utils.typing import Label
from ..evaluation import Evaluation
from ..evaluation._statistics.predictions import Predictions
from ._label_noise import fit_noise_model

_MIN_PROBABILITY = 1e-4  # bounds the logits of a classifier that predicts exact zeros


def find_label_issues(evaluation: Evaluation) -> pd.DataFrame:
    """Rank lesions by the probability that their label is wrong, and list conflicting duplicates.

    The predictions of a lesion's images are averaged. They are then recalibrated to the data's
    class frequencies, under a model of random label errors, so a class-balanced classifier does
    not cause false alarms in the common classes. No image is read, and no classifier is refitted.

    Parameters
    ----------
    evaluation : Evaluation
        A classifier's result from `evaluate` or `validate`.

    Returns
    -------
    DataFrame
        A row for each lesion, or for each of its labels if it has several; with
        ``unit="patient"``, for each image. Conflicting duplicates come first, and the other rows
        follow by descending "error_probability". The index is the row of "image" in
        `evaluation.predictions`. The columns are:

        - "image" and "lesion": the lesion's first image, and its id.
        - "given_label": the label in the data.
        - "suggested_label": the most probable class that "given_label" excludes.
        - "error_probability": the estimated probability that "given_label" is wrong. It and
          "suggested_label" are missing for a label that the model could not learn.
        - "is_issue": whether "error_probability" is above 0.5, or there is a "conflicting_image".
        - "conflicting_image": a duplicate of one of the lesion's images that has an incompatible
          label, if there is one.
        - "n_images": the number of images in the row.

    Examples
    --------
    >>> issues = find_label_issues(result)  # doctest: +SKIP
    >>> issues[issues["is_issue"]]  # doctest: +SKIP
    """
    predictions = _get_class_predictions(evaluation)
    samples = evaluation.predictions
    duplicate_groups = evaluation._duplicate_groups
    given_labels = samples.get("own_label", samples["true"]).to_numpy()

    # A case is the images that share a lesion and a label. A patient can have many lesions.
    lesions = evaluation.lesions if evaluation.unit == "lesion" else duplicate_groups
    cases = factorize_ids(lesions * len(samples) + pd.factorize(given_labels)[0])
    _, first_indices, image_counts = np.unique(cases, return_index=True, return_counts=True)
    conflicts = _find_conflicting_samples(duplicate_groups, given_labels)
    case_conflicts = pd.Series(conflicts).groupby(cases).max().to_numpy()

    scored_labels = predictions.true[first_indices]
    membership = _mark_compatible(scored_labels, predictions.classes)
    membership[is_member(scored_labels, predictions.unaveraged_classes)] = False
    sources = np.zeros(len(first_indices), int)
    if evaluation.sources is not None:
        sources, _ = pd.factorize(evaluation.sources[first_indices])
    log_probabilities = np.log(evaluation.probabilities.clip(lower=_MIN_PROBABILITY))
    case_log_probabilities = log_probabilities.groupby(cases).mean().to_numpy()
    linked_cases = merge_groups([cases, duplicate_groups])[first_indices]
    posteriors = _compute_posteriors(case_log_probabilities, membership, sources, linked_cases)

    is_scored = membership.any(axis=1)
    error_probabilities = np.where(is_scored, (posteriors * ~membership).sum(axis=1), np.nan)
    suggested_indices = np.where(membership, -1, posteriors).argmax(axis=1)
    has_suggestion = is_scored & ~membership.all(axis=1)
    suggested_labels = _list_data_names(evaluation)[suggested_indices]
    suggested_labels[~has_suggestion] = None
    conflicting_images = samples["image"].to_numpy(object)[case_conflicts]
    conflicting_images[case_conflicts < 0] = None
    issues = pd.DataFrame(
        {
            "image": samples["image"].to_numpy()[first_indices],
            "lesion": samples["lesion"].to_numpy()[first_indices],
            "given_label": given_labels[first_indices],
            "suggested_label": suggested_labels,
            "error_probability": error_probabilities,
            "is_issue": (error_probabilities > 0.5) | (case_conflicts >= 0),
            "conflicting_image": conflicting_images,
            "n_images": image_counts,
        },
        index=first_indices,
    )
    return issues.iloc[np.lexsort([-error_probabilities, case_conflicts < 0])]


def _get_class_predictions(evaluation: object) -> Predictions:
    if not isinstance(evaluation, Evaluation):
        raise TypeError(
            f"evaluation must be the result of evaluate or validate; got {evaluation!r:.80}."
        )
    if evaluation._class_predictions is None:
        raise ValueError(
            "evaluation must be a classifier's; got a segmenter's. To find wrong masks, sort "
            "evaluation.predictions by 'jaccard'."
        )
    return evaluation._class_predictions


def _mark_compatible(labels: np.ndarray, classes: list[Label]) -> np.ndarray:
    """Return a mask (n_labels, n_classes) of the classes that equal, contain or refine a label.

    Each class is tested alone, since a third-party classifier can have both "benign" and "nv".
    """
    return np.hstack([make_membership(labels, pd.Index([class_name])) for class_name in classes])


def _find_conflicting_samples(duplicate_groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return for each sample the index of a duplicate with an incompatible label, or -1.

    A coarse label is compatible with its subclasses.
    """
    label_codes, unique_labels = pd.factorize(labels)
    is_compatible = _mark_compatible(unique_labels, unique_labels.tolist())
    is_compatible |= is_compatible.T
    samples = pd.DataFrame(
        {"group": duplicate_groups, "label": label_codes, "row": np.arange(len(labels))}
    )
    representatives = samples.drop_duplicates(["group", "label"])
    pairs = samples.merge(representatives, on="group", suffixes=("", "_other"))
    conflicting_pairs = pairs[~is_compatible[pairs["label"], pairs["label_other"]]]
    conflicts = np.full(len(labels), -1)
    conflicts[conflicting_pairs["row"]] = conflicting_pairs["row_other"]
    return conflicts


def _compute_posteriors(
    log_probabilities: np.ndarray,
    membership: np.ndarray,
    sources: np.ndarray,
    linked_cases: np.ndarray,
) -> np.ndarray:
    """Return the probabilities of each case's true class, given its images and its label.

    Cases with equal `linked_cases` contain duplicates of one image, so they share a true class.
    Cases whose label allows no class get zeros.
    """
    posteriors = np.zeros(membership.shape)
    is_scored = membership.any(axis=1)
    if not is_scored.any():
        return posteriors
    noise_model = fit_noise_model(
        log_probabilities[is_scored], membership[is_scored], sources[is_scored]
    )
    label_likelihoods = noise_model.compute_label_likelihoods(membership[is_scored])
    links = linked_cases[is_scored]
    log_priors = pd.DataFrame(np.log(noise_model.class_probabilities)).groupby(links)
    log_likelihoods = pd.DataFrame(np.log(label_likelihoods)).groupby(links)
    log_posteriors = log_priors.transform("mean") + log_likelihoods.transform("sum")
    posteriors[is_scored] = softmax(log_posteriors.to_numpy(), axis=1)
    return posteriors


def _list_data_names(evaluation: Evaluation) -> np.ndarray:
    """Return each class under the data's own label, if it has exactly one."""
    data_names = {
        class_name: data_labels[0]
        for class_name, data_labels in evaluation.labels["data_labels"].items()
        if len(data_labels) == 1
    }
    return translate_labels(evaluation.probabilities.columns, data_names).astype(object)
