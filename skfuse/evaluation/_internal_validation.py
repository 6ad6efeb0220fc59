"""A model's internal validation scores, which `validate` reports next to the external ones."""

import numpy as np
from sklearn.base import BaseEstimator

from .._labels.mapping import LabelMapping, is_member, match_labels
from .._utils.traversal import list_prediction_path
from ._calibration.classifier import CalibratedClassifier
from ._result.builder import ClassifierEvaluationBuilder, EvaluationBuilder, InternalScores
from ._result.evaluation import Evaluation
from ._result.suppression import suppress_class_scores, suppress_mask_scores
from ._statistics.disclosure import MIN_LESIONS
from ._statistics.predictions import Predictions
from ._statistics.scores import SCORE_COLUMNS, make_score_table
from ._statistics.summary import PredictionSummary, score_summary

# scikit-learn's scorer names that differ from skfuse's metric names
_METRIC_BY_SCORER_NAME = {"roc_auc": "auc", "roc_auc_ovr": "auc", "f1_macro": "f1"}


def check_internal(internal: object, is_segmenter: bool) -> None:
    """Raise a ValueError unless `internal` is None, or an `Evaluation` of the same task."""
    if internal is None:
        return
    if not isinstance(internal, Evaluation) or internal._is_segmentation != is_segmenter:
        model_type = "segmenter" if is_segmenter else "classifier"
        raise ValueError(
            f"internal must be the Evaluation of a {model_type}; got {internal!r:.60}."
        )


def compute_internal_scores(
    model: BaseEstimator, internal: Evaluation | None, external: EvaluationBuilder
) -> InternalScores:
    """Return the scores of `internal`, or else those stored in `model`, as `external` is scored."""
    if internal is not None:
        return _score_evaluation(internal, external)
    prediction_path = list_prediction_path(model)
    final_estimator = prediction_path[-1]
    if isinstance(final_estimator, CalibratedClassifier):
        summary = vars(final_estimator).get("_summary")  # `recalibrate` stores none.
        if summary is not None and isinstance(external, ClassifierEvaluationBuilder):
            return _score_stored_summary(summary, external)
    for estimator in prediction_path:
        if "best_score_" in vars(estimator):
            return _get_search_score(estimator, external)
    return InternalScores()


def _describe_source(source: str, image_count: int, total_count: int) -> str:
    description = f"The internal validation scores are from {source} on {image_count:,} images"
    if image_count < total_count:
        description += ", restricted to the classes of the external data"
    return f"{description}."


def _score_evaluation(internal: Evaluation, external: EvaluationBuilder) -> InternalScores:
    """Score `internal` on the classes of the external data, so that the means are comparable."""
    source = "cross-validation" if internal._design.is_cross_validated else "an earlier test"
    total_count = len(internal.predictions)
    predictions = internal._class_predictions
    if predictions is None or not isinstance(external, ClassifierEvaluationBuilder):
        scores = suppress_mask_scores(internal.scores, internal.lesions)
        description = _describe_source(source, total_count, total_count)
        return InternalScores(scores[SCORE_COLUMNS], description)

    predictions = _map_to_scored_classes(predictions, external.mapping)
    external_classes = external.confusion.index.tolist()
    if not is_member(predictions.true, external_classes).any():
        return InternalScores()
    predictions = predictions.select_classes(external_classes)
    scores = external.compute_scores(predictions)
    scores = suppress_class_scores(scores, predictions, external.design.key_class)
    description = _describe_source(source, len(predictions), total_count)
    return InternalScores(scores[SCORE_COLUMNS], description)


def _map_to_scored_classes(predictions: Predictions, mapping: LabelMapping) -> Predictions:
    """Rename the classes of the internal `predictions` to the scored classes of `mapping`."""
    scored_names = {name: name for name in mapping.classes} | mapping.model
    matched_names = match_labels(predictions.probabilities.columns, list(scored_names), None).data
    unknown_classes = [label for label, name in matched_names.items() if name not in scored_names]
    if unknown_classes:
        raise ValueError(f"internal has the classes {unknown_classes}, which the model lacks.")
    new_names = {label: scored_names[name] for label, name in matched_names.items()}
    predictions = predictions.map_labels(LabelMapping(data=new_names, model=new_names))
    missing_classes = set(mapping.classes) - set(predictions.classes)
    if missing_classes:
        raise ValueError(
            f"internal lacks the classes {sorted(missing_classes, key=str)}; evaluate the model on "
            "its own classes, without a label map."
        )
    return predictions


def _score_stored_summary(
    summary: PredictionSummary, external: ClassifierEvaluationBuilder
) -> InternalScores:
    """Score a calibrator's stored aggregates on the classes of the external data."""
    scored_names = list(external.mapping.model.values())
    is_in_external_data = is_member(scored_names, external.confusion.index.tolist())
    image_counts = summary["image_counts"]
    image_count = image_counts[is_in_external_data].sum()
    if not image_count:
        return InternalScores()
    class_masks = {name: is_member(scored_names, [name]) for name in external.mapping.classes}
    key_class = external.design.key_class
    key_masks = {key_class.name: is_member(scored_names, key_class.members)} if key_class else {}
    scores = score_summary(summary, class_masks, key_masks, is_in_external_data)

    source = "the out-of-sample predictions that set the model's calibration and any threshold,"
    description = _describe_source(source, image_count, image_counts.sum())
    description += " Their intervals are approximated from the number of lesions in each class."
    if not image_counts[is_in_external_data].all():
        description += (
            f" They omit classes with fewer than {MIN_LESIONS} lesions in those predictions."
        )
    return InternalScores(scores, description)


def _get_search_score(search: BaseEstimator, external: EvaluationBuilder) -> InternalScores:
    """Describe the `best_score_` of `search`, and return it if it is comparable with `external`."""
    is_classifier = isinstance(external, ClassifierEvaluationBuilder)
    scorer_name = _get_scorer_name(search, default="accuracy" if is_classifier else "jaccard")
    description = (
        f"The model's search found a cross-validated {scorer_name.replace('_', ' ')} of "
        f"{search.best_score_:.3f} on its own classes. As the best score among the candidates, it "
        "is slightly optimistic."
    )
    score_key = (_METRIC_BY_SCORER_NAME.get(scorer_name, scorer_name), "")
    if score_key not in external.scores.index or not _has_all_model_classes(external):
        return InternalScores(None, description)
    scores = make_score_table({score_key: (search.best_score_, np.nan, np.nan)})
    return InternalScores(scores, description)


def _get_scorer_name(search: BaseEstimator, default: str) -> str:
    """Return the name of the metric that `search` optimized."""
    scorer = search.scoring
    if isinstance(search.refit, str) and not isinstance(scorer, str | None):  # several metrics
        scorer = scorer[search.refit] if isinstance(scorer, dict) else search.refit
    if scorer is None:
        return default
    if isinstance(scorer, str):
        return scorer
    score_function = getattr(scorer, "_score_func", scorer)
    function_name = getattr(score_function, "__name__", "score").removesuffix("_score")
    return getattr(scorer, "_kwargs", {}).get("metric", function_name)  # as of `mask_scorer`


def _has_all_model_classes(external: EvaluationBuilder) -> bool:
    """Return whether the external means are over all of the model's classes, unmerged."""
    if not isinstance(external, ClassifierEvaluationBuilder):
        return True
    shared_classes = set(external.confusion.index) & set(external.confusion.columns)
    return len(shared_classes) == len(external.mapping.model)
