"""Paired bootstrap comparisons of models on the same images."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._labels.key_class import KeyClass, make_key_class
from .._labels.mapping import LabelMap, LabelMapping
from .._utils.sources import SourceName
from .._utils.typing import CrossValidation, Groups, Label, Samples
from .._utils.validation import check_choice, check_int, draw_seed
from ..metrics import MASK_METRICS
from ._cross_validation.classification import (
    make_classification_dataset,
    merge_fold_predictions,
    predict_classes,
)
from ._cross_validation.folds import CrossValidator
from ._cross_validation.leakage import check_not_fitted
from ._cross_validation.segmentation import is_segmentation
from ._report.comparison import ComparisonTable
from ._result.evaluation import Evaluation
from ._result.scored_labels import drop_coarse_labels, match_expected_classes, match_test_labels
from ._statistics.bootstrap import run_bootstrap
from ._statistics.predictions import Predictions
from ._statistics.scores import resample_means
from ._statistics.weighted_metrics import CLASS_METRICS, OVERALL_METRICS, ScoreKey, WeightedMetrics


def compare(
    estimators: Mapping[str, BaseEstimator | Evaluation],
    X: Samples | None = None,
    y: Samples | None = None,
    *,
    groups: Groups | None = None,
    sources: ArrayLike | None = None,
    test_source: SourceName | None = None,
    score: str | ScoreKey | None = None,
    cv: CrossValidation = 5,
    label_map: LabelMap = None,
    masks: Samples | None = None,
    find_copies: bool = True,
    n_resamples: int = 1000,
    n_jobs: int | None = None,
    random_state: int = 0,
    verbose: bool = True,
) -> pd.DataFrame:
    """Compare each model with the first one, by a paired bootstrap on the same images.

    Parameters
    ----------
    estimators : dict
        By name, either results of `evaluate` or `validate` on the same samples, or unfitted
        classifiers, which are cross-validated on the same folds.
    X, y, groups, sources, test_source, cv, label_map, masks, find_copies, n_jobs, verbose
        For classifiers, as for `evaluate`.
    score : str or (str, class), optional
        Any row of `Evaluation.scores`, such as "auc" or ``("sensitivity", "mel")``. The class may
        be "malignant". The default is "balanced_accuracy" or, for segmenters, "jaccard".
    n_resamples, random_state
        As for `evaluate`.

    Returns
    -------
    DataFrame
        A row for each name. The columns are the score, named like "auc" or "sensitivity (mel)";
        its "difference" from the first model's; the bounds "low" and "high" of a 95% confidence
        interval of that difference, for which all models share each resample of the lesions; and
        a "verdict" of "better", "worse" or "no clear difference".

    Examples
    --------
    >>> compare({"fused": pipe, "cnn": cnn_pipe}, X, y, groups=groups)  # doctest: +SKIP
    >>> compare({"old": old_result, "new": new_result}, score=("auc", "mel"))  # doctest: +SKIP
    """
    n_resamples = check_int("n_resamples", n_resamples)
    seed = draw_seed(random_state)
    if not isinstance(estimators, Mapping) or not estimators:
        raise ValueError(
            f"estimators must be a non-empty dict of models by name; got {estimators!r:.60}."
        )
    if any(isinstance(value, Evaluation) for value in estimators.values()):
        _check_paired_evaluations(
            estimators,
            X=X,
            y=y,
            groups=groups,
            sources=sources,
            test_source=test_source,
            label_map=label_map,
        )
        if next(iter(estimators.values()))._is_segmentation:
            return _compare_segmenters(estimators, score, n_resamples, random_state)
        stored_predictions = {
            model_name: evaluation._class_predictions
            for model_name, evaluation in estimators.items()
            if evaluation._class_predictions is not None
        }
        return compare_predictions(stored_predictions, score, n_resamples, seed)

    if X is None or y is None:
        raise ValueError("To compare estimators, pass X, y and groups, or pass their evaluations.")
    for estimator in estimators.values():
        check_not_fitted(estimator)
        if is_segmentation(estimator, y):
            raise ValueError("To compare segmenters, call evaluate on each, and pass the results.")
    models = dict(estimators)
    dataset = make_classification_dataset(models, X, y, groups, masks, find_copies, sources)
    cross_validator = CrossValidator(dataset, cv, test_source)
    check_score(score, cross_validator, label_map)
    predictions_by_name = {
        model_name: predict_out_of_fold(
            cross_validator, estimator, label_map, str(model_name), n_jobs=n_jobs, verbose=verbose
        )
        for model_name, estimator in estimators.items()
    }
    return compare_predictions(predictions_by_name, score, n_resamples, seed)


def check_score(
    score: str | ScoreKey | None, cross_validator: CrossValidator, label_map: LabelMap
) -> None:
    """Raise the errors of an invalid `score` or `label_map` before any fitting."""
    mapping = drop_coarse_labels(match_expected_classes(cross_validator, label_map))
    _parse_score(score, mapping.data.values(), mapping.classes)


def predict_out_of_fold(
    cross_validator: CrossValidator,
    estimator: BaseEstimator,
    label_map: LabelMap,
    description: str,
    *,
    n_jobs: int | None,
    verbose: bool,
) -> Predictions:
    """Return the predictions that `evaluate` would score."""
    fold_results = cross_validator.run_folds(
        estimator, predict_classes, description=description, n_jobs=n_jobs, verbose=verbose
    )
    test_dataset = cross_validator.test_dataset
    predictions = merge_fold_predictions(fold_results, test_dataset)
    mapping = match_test_labels(predictions.true, predictions.classes, label_map)
    predictions = predictions.map_labels(mapping)
    if cross_validator.holds_out_sources:
        return predictions.omit_single_source_classes(test_dataset.sources)
    return predictions


def _compare_segmenters(
    evaluations: Mapping[str, Evaluation],
    score: str | ScoreKey | None,
    n_resamples: int,
    random_state: int,
) -> pd.DataFrame:
    metric = score or "jaccard"
    check_choice("score", metric, MASK_METRICS)
    image_scores = [evaluation.predictions[metric] for evaluation in evaluations.values()]
    groups = next(iter(evaluations.values())).lesions
    estimates, bootstrap_samples = resample_means(
        np.column_stack(image_scores), groups, n_resamples, random_state
    )
    return _make_comparison_table(str(metric), list(evaluations), estimates, bootstrap_samples)


def compare_predictions(
    predictions_by_name: Mapping[str, Predictions],
    score: str | ScoreKey | None,
    n_resamples: int,
    seed: int,
) -> pd.DataFrame:
    """Return `compare`'s table for predictions of the same samples."""
    scorers = []
    score_columns = []
    for predictions in predictions_by_name.values():
        # A class such as "malignant" has other members in a model with other classes.
        true_classes = pd.unique(predictions.true[predictions.has_exact_label]).tolist()
        metric, key_class = _parse_score(score, true_classes, predictions.classes)
        metrics = WeightedMetrics(predictions, key_class)
        class_name = key_class.name if key_class else ""
        scorers.append(partial(metrics.compute_score, metric=metric, name=class_name))
        score_columns.append(f"{metric} ({class_name})" if key_class else metric)
    statistic = partial(_score_models, scorers)
    estimates, bootstrap_samples = run_bootstrap(statistic, metrics.group_count, n_resamples, seed)
    return _make_comparison_table(
        score_columns[0],
        list(predictions_by_name),
        estimates,
        bootstrap_samples,
        greater_is_better=metric != "calibration_error",
    )


def _score_models(
    scorers: Iterable[Callable[[np.ndarray], np.ndarray]], group_weights: np.ndarray
) -> np.ndarray:
    """Return the scores under the same `group_weights`, with shape (n_resamples, n_models)."""
    return np.column_stack([scorer(group_weights) for scorer in scorers])


def _make_comparison_table(
    score_column: str,
    model_names: list[str],
    estimates: np.ndarray,
    bootstrap_samples: np.ndarray,
    greater_is_better: bool = True,
) -> pd.DataFrame:
    """Return `compare`'s table. `bootstrap_samples` has shape (n_resamples, n_models)."""
    is_undefined = np.isnan(estimates)
    if is_undefined.any():
        raise ValueError(
            f"{model_names[is_undefined.argmax()]!r} has no {score_column}, because the score "
            "lacks positive or negative images. Choose another score."
        )
    paired_differences = bootstrap_samples - bootstrap_samples[:, :1]
    low, high = np.nanquantile(paired_differences, [0.025, 0.975], axis=0)
    verdict_choices = ["better", "worse"] if greater_is_better else ["worse", "better"]
    verdicts = np.select([low > 0, high < 0], verdict_choices, "no clear difference")
    verdicts[0] = "reference"
    columns = {
        score_column: estimates,
        "difference": estimates - estimates[0],
        "low": low,
        "high": high,
        "verdict": verdicts,
    }
    return ComparisonTable(columns, index=model_names)


def _parse_score(
    score: str | ScoreKey | None, true_classes: Iterable[Label], model_classes: Iterable[Label]
) -> tuple[str, KeyClass | None]:
    """Return the metric that `score` names, and its class, which is None for an overall metric."""
    metric = score or "balanced_accuracy"
    class_name: Label = ""
    if isinstance(score, tuple | list) and len(score) == 2:
        metric, class_name = score
    is_overall = class_name == ""
    if metric not in (OVERALL_METRICS if is_overall else CLASS_METRICS):
        raise ValueError(
            f"score must be one of {list(OVERALL_METRICS)}, or a pair of one of "
            f"{list(CLASS_METRICS)} and a class; got {score!r}."
        )
    if is_overall:
        return str(metric), None
    identity_mapping = LabelMapping(
        data={label: label for label in true_classes},
        model={label: label for label in model_classes},
    )
    return str(metric), make_key_class("score", class_name, identity_mapping)


def _check_paired_evaluations(evaluations: Mapping[str, Evaluation], **data_args: object) -> None:
    """Raise unless all values are evaluations of the same samples, and `data_args` are None."""
    if not all(isinstance(evaluation, Evaluation) for evaluation in evaluations.values()):
        raise ValueError("estimators must contain only evaluations, or only estimators.")
    passed_names = [name for name, value in data_args.items() if value is not None]
    if passed_names:
        raise ValueError(f"Evaluations contain their data; do not pass {', '.join(passed_names)}.")
    reference_name, *other_names = evaluations
    expected_properties = _get_pairing_properties(evaluations[reference_name])
    for name in other_names:
        actual_properties = _get_pairing_properties(evaluations[name])
        for property_name, expected_value in expected_properties.items():
            if actual_properties[property_name] != expected_value:
                raise ValueError(
                    f"{name!r} and {reference_name!r} differ in their {property_name}. A paired "
                    "comparison needs the same images in the same order, with the same groups and "
                    "the same classes. Use label_map= and classes= to align the classes."
                )


def _get_pairing_properties(evaluation: Evaluation) -> dict[str, list[object]]:
    """Return the properties that must be equal in paired evaluations."""
    averaged_classes = set(evaluation.confusion.index) & set(evaluation.confusion.columns)
    samples = evaluation.predictions.reindex(columns=["image", "true"], fill_value="")
    return {
        "images": list(samples["image"]),
        "labels": list(samples["true"]),
        "lesions": list(evaluation.lesions),
        "classes": [*sorted(map(str, averaged_classes))],
    }
