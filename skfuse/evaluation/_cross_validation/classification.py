"""Compute a classifier's `Predictions`, and combine those of several folds."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from ..._labels.mapping import LabelMapping
from ..._labels.synonyms import merge_synonyms
from ..._labels.taxonomy import list_subtypes
from ..._screening.screening import NoveltyScores, classify_novelty, predict_all_outputs
from ..._utils.traversal import get_final_estimator
from ..._utils.typing import Groups, Label, Samples
from ..._utils.validation import check_labels
from .._statistics.predictions import Predictions
from .dataset import GroupedDataset
from .folds import FoldResult

# Values of the "reason" column
MOST_PROBABLE_REASON = "most probable class"
DEFAULT_REASON = "the model's own decision rule"


@runtime_checkable
class _SupportsExplanation(Protocol):
    """A classifier that can describe its decision rule, as `CalibratedClassifier` does."""

    def _explain_decision_rule(self, predicted: np.ndarray) -> np.ndarray: ...


def make_classification_dataset(
    models: object,
    X: Samples,
    y: Samples,
    groups: Groups | None,
    masks: Samples | None,
    find_copies: bool,
    sources: ArrayLike | None,
) -> GroupedDataset:
    """Return the data set to cross-validate on. Synonyms in `y` are merged, with a warning."""
    labels = merge_synonyms(check_labels(y))
    return GroupedDataset(models, X, labels, groups, masks, find_copies, sources)


def predict_classes(model: BaseEstimator, dataset: GroupedDataset) -> Predictions:
    """Classify `dataset`, passing the images through a pipeline's steps only once."""
    novelty_scores: list[NoveltyScores] = []
    predicted, probabilities, _ = predict_all_outputs(model, dataset.X, novelty_scores)
    if probabilities is None:
        raise make_predict_proba_error(model)
    predicted = np.asarray(predicted)
    probabilities = np.asarray(probabilities)
    classifier = get_final_estimator(model)
    familiarity = None
    if novelty_scores:
        familiarity, _ = classify_novelty(novelty_scores, len(predicted))
    threshold = getattr(classifier, "threshold_", None)
    return Predictions(
        true=dataset.y,
        predicted=predicted,
        probabilities=pd.DataFrame(probabilities, columns=np.asarray(classifier.classes_)),
        groups=dataset.groups,
        reasons=explain_predictions(classifier, predicted, probabilities),
        familiarity=familiarity,
        thresholds=() if threshold is None else (threshold,),
    )


def merge_fold_predictions(
    fold_results: Sequence[FoldResult[Predictions]], dataset: GroupedDataset
) -> Predictions:
    """Return the out-of-fold predictions, with probability 0 for classes that a fold lacks."""
    class_names = _align_fold_classes([result.output.classes for result in fold_results])
    classes = np.unique(list(class_names.values()))
    predicted = np.empty(len(dataset), classes.dtype)
    probabilities = np.zeros((len(dataset), len(classes)))
    reasons = np.full(len(dataset), None)
    familiarity = np.full(len(dataset), None)
    thresholds: list[float] = []
    for fold_result in fold_results:
        test_indices = fold_result.test_indices
        fold_predictions = fold_result.output.map_labels(LabelMapping({}, class_names))
        class_indices = classes.searchsorted(fold_predictions.probabilities.columns.to_numpy())
        probabilities[np.ix_(test_indices, class_indices)] = fold_predictions.probabilities
        predicted[test_indices] = fold_predictions.predicted
        reasons[test_indices] = fold_predictions.reasons
        familiarity[test_indices] = fold_predictions.familiarity
        thresholds += fold_predictions.thresholds
    return Predictions(
        true=dataset.y,
        predicted=predicted,
        probabilities=pd.DataFrame(probabilities, columns=classes),
        groups=dataset.groups,
        reasons=reasons,
        familiarity=familiarity if pd.notna(familiarity).any() else None,
        thresholds=tuple(thresholds),
    )


def _align_fold_classes(fold_classes: list[list[Label]]) -> dict[Label, Label]:
    """Map each class to itself, or to a broader class that some fold's model does not divide."""
    all_classes = list(dict.fromkeys(label for classes in fold_classes for label in classes))
    subtypes_by_class = {label: list_subtypes(label, all_classes) for label in all_classes}
    class_names = {label: label for label in all_classes}
    for label in sorted(all_classes, key=lambda label: len(subtypes_by_class[label])):
        if any(list_subtypes(label, classes) == [label] for classes in fold_classes):
            class_names |= dict.fromkeys(subtypes_by_class[label], label)
    return class_names


def explain_predictions(
    classifier: BaseEstimator, predicted: np.ndarray, probabilities: np.ndarray
) -> np.ndarray:
    """Return the reason for each of the `predicted` labels.

    `classifier` is a model's `get_final_estimator`. `probabilities` has shape
    (n_samples, n_classes), or (n_samples, 0) if the classifier has no `predict_proba`.
    """
    if isinstance(classifier, _SupportsExplanation):
        reasons = classifier._explain_decision_rule(predicted)
    else:
        reasons = np.full(len(predicted), DEFAULT_REASON)
    if not probabilities.shape[1]:
        return reasons
    most_probable = np.asarray(classifier.classes_)[probabilities.argmax(axis=1)]
    return np.where(predicted == most_probable, MOST_PROBABLE_REASON, reasons)


def make_predict_proba_error(model: BaseEstimator) -> TypeError:
    """Return the error for a classifier that has no `predict_proba`."""
    class_name = type(get_final_estimator(model)).__name__
    return TypeError(
        f"A classifier needs predict_proba, which this {class_name} lacks. Train it inside "
        "CalibratedClassifierCV."
    )
