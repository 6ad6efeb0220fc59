"""Prediction with abstention, using the out-of-distribution detectors inside a fitted model."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from .._images.references import to_object_array
from .._utils.groups import take_rows
from .._utils.lazy import LazyModule
from .._utils.traversal import (
    get_final_estimator,
    iter_estimators,
    list_nested_estimators,
    unwrap_search,
)
from .._utils.typing import Samples
from .detector import FamiliarityCheck
from .readability import READ_ERRORS, find_read_errors, read_file_objects

# Deferred, because imbalanced-learn is slow to import.
imblearn_pipeline = LazyModule("imblearn.pipeline")
skfuse_pipeline = LazyModule("..pipeline", __package__)

# The attributes in which meta-estimators store fitted children that receive X unchanged.
# Only the first that exists is used: a fitted ensemble's `estimator_` is an unfitted template.
_CHILD_ATTRIBUTES = ("estimators_", "calibrated_classifiers_", "estimator_")


class NoveltyScores(NamedTuple):
    """One detector's distances, and its two thresholds."""

    distance: np.ndarray  # (n_samples,)
    doubtful: float
    unfamiliar: float


class MissingFamiliarityCheckWarning(UserWarning):
    """The model has no out-of-distribution detector, so `screen` withholds no prediction."""


def screen(model: BaseEstimator, X: Samples) -> pd.DataFrame:
    """Predict, flag borderline images, and abstain on out-of-distribution images.

    The model's `FamiliarityCheck` may be nested at any depth in pipelines, searches, calibrators
    and ensembles; the distances and thresholds of several are averaged. For a model without one,
    `screen` warns and predicts for every image, with the familiarity "unchecked".

    A sample with an unreadable image gets a row with the error, and does not affect the others.

    Parameters
    ----------
    model : classifier
        A fitted classifier.
    X : sequence of n_samples images, or any input that `model` accepts
        The samples. An image may also be a binary file object.

    Returns
    -------
    DataFrame
        One row for each sample, with the index of `X` if it has one. `familiarity` is "familiar",
        "doubtful" (borderline) or "unfamiliar" (out-of-distribution), according to `distance`,
        which is about 1 for a typical image; or "unreadable", with the cause in `error`.
        `predicted` is the output of `model.predict`. If the model has the methods, ``p_<class>``
        are the probabilities, and `plausible` is a tuple of the classes in `predict_set`, most
        probable first. All three are missing for an "unfamiliar" or "unreadable" image.

    Examples
    --------
    >>> screen(model, ["lesion.jpg", "landscape.jpg"])  # doctest: +SKIP
      predicted familiarity  distance  p_mel  p_nv error
    0        nv    familiar      0.96   0.02  0.98   NaN
    1       NaN  unfamiliar      2.41    NaN   NaN   NaN
    """
    if not (hasattr(model, "__sklearn_tags__") and is_classifier(model)):
        raise TypeError(f"model must be a fitted classifier; got {model!r:.80}.")
    check_is_fitted(model)
    samples = read_file_objects(model, X)
    errors: dict[int, str] = {}
    try:
        table = _predict_with_abstention(model, samples)
    except READ_ERRORS:
        # Only a batch that fails is decoded a second time.
        errors = find_read_errors(model, samples)
        if not errors:
            raise
        table = _make_empty_table(model)
    if errors and len(errors) < len(samples):
        readable_rows = np.setdiff1d(np.arange(len(samples)), list(errors))
        table = _predict_with_abstention(model, take_rows(samples, readable_rows))
    all_rows = pd.RangeIndex(len(table) + len(errors))
    table = table.set_axis(all_rows.drop(list(errors))).reindex(all_rows)
    table["familiarity"] = table["familiarity"].fillna("unreadable")
    table["error"] = pd.Series(errors, dtype="str")
    return table.set_axis(X.index) if isinstance(X, pd.Series | pd.DataFrame) else table


def _predict_with_abstention(model: BaseEstimator, X: Samples) -> pd.DataFrame:
    """Like `screen`, but without the column "error": an unreadable image raises."""
    novelty_scores: list[NoveltyScores] = []
    predicted_labels, probabilities, prediction_sets = predict_all_outputs(model, X, novelty_scores)
    if not novelty_scores and has_detector(model):
        raise ValueError(
            f"screen cannot compute the input of the FamiliarityCheck inside this "
            f"{type(model).__name__}. Make it a step of a Pipeline around the classifier."
        )
    classes = np.asarray(model.classes_)
    table = pd.DataFrame({"predicted": pd.Categorical(predicted_labels, categories=classes)})
    table["familiarity"], table["distance"] = classify_novelty(novelty_scores, len(table))
    if probabilities is not None:
        table = table.join(pd.DataFrame(probabilities, columns=classes).add_prefix("p_"))
        if prediction_sets is not None:
            table["plausible"] = _list_set_members(prediction_sets, probabilities, classes)
    prediction_columns = table.columns.drop(["familiarity", "distance"])
    table.loc[table["familiarity"] == "unfamiliar", prediction_columns] = np.nan
    return table


def has_detector(model: object) -> bool:
    """Return whether `model` contains a fitted `FamiliarityCheck` at any depth."""
    return any(
        isinstance(estimator, FamiliarityCheck) and hasattr(estimator, "columns_")
        for estimator in list_nested_estimators(model)
    )


def predict_all_outputs(
    model: BaseEstimator, X: Samples, novelty_scores: list[NoveltyScores]
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """Return the labels, and the probabilities and prediction sets if the model has them.

    The scores of each detector in `model` are appended to `novelty_scores`.
    """
    final_estimator, features = _transform_to_final_step(model, X, novelty_scores)
    if hasattr(final_estimator, "_predict_from_probabilities"):
        # A `CalibratedClassifier` derives all its outputs from one call of `predict_proba`.
        classifier, features = _run_detectors(final_estimator.estimator_, features, novelty_scores)
        return final_estimator._predict_from_probabilities(classifier.predict_proba(features))
    _run_detectors(final_estimator, features, novelty_scores)
    probabilities = None
    if hasattr(final_estimator, "predict_proba"):
        probabilities = final_estimator.predict_proba(features)
    return final_estimator.predict(features), probabilities, None


def transform_to_final_step(model: BaseEstimator, X: Samples) -> tuple[BaseEstimator, Samples]:
    """Return the innermost estimator whose output `model` returns, and that estimator's input."""
    return _transform_to_final_step(model, X, None)


def classify_novelty(
    novelty_scores: list[NoveltyScores], image_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's familiarity label and its distance, averaged over the detectors."""
    if not novelty_scores:
        warnings.warn(
            "The model has no FamiliarityCheck, so it predicts a class for any image, even a blank "
            "one. Fit it with that step before the classifier, as make_classifier does.",
            MissingFamiliarityCheckWarning,
            stacklevel=4,
        )
        return np.full(image_count, "unchecked"), np.full(image_count, np.nan)
    distances = np.mean([scores.distance for scores in novelty_scores], axis=0)
    doubtful_threshold = np.mean([scores.doubtful for scores in novelty_scores])
    unfamiliar_threshold = np.mean([scores.unfamiliar for scores in novelty_scores])
    is_within_threshold = [distances <= doubtful_threshold, distances <= unfamiliar_threshold]
    return np.select(is_within_threshold, ["familiar", "doubtful"], "unfamiliar"), distances


def _make_empty_table(model: BaseEstimator) -> pd.DataFrame:
    """Return the columns of `_predict_with_abstention`, without rows."""
    classes = np.asarray(model.classes_)
    dtypes = {"predicted": pd.CategoricalDtype(classes), "familiarity": "str", "distance": float}
    if hasattr(model, "predict_proba"):
        dtypes |= {f"p_{label}": float for label in classes}
    if hasattr(get_final_estimator(model), "predict_set"):
        dtypes["plausible"] = object
    return pd.DataFrame(columns=list(dtypes)).astype(dtypes)


def _list_set_members(
    prediction_sets: np.ndarray, probabilities: np.ndarray, classes: np.ndarray
) -> np.ndarray:
    """Return a tuple of each sample's prediction set, in order of descending probability."""
    class_orders = np.argsort(-probabilities, axis=1)
    label_tuples = []
    for is_member, class_order in zip(prediction_sets, class_orders, strict=True):
        member_indices = class_order[is_member[class_order]]
        label_tuples.append(tuple(classes[member_indices].tolist()))
    return to_object_array(label_tuples)


def _transform_to_final_step(
    model: BaseEstimator, X: Samples, novelty_scores: list[NoveltyScores] | None
) -> tuple[BaseEstimator, Samples]:
    """Return the innermost estimator whose output `model` returns, and that estimator's input.

    The preceding steps run once, however many methods are then called on the result. The scores
    of their detectors are appended to `novelty_scores`, unless it is None.
    """
    model = unwrap_search(model)
    if not _is_standard_pipeline(model):
        return model, X
    for _, step in model.steps[:-1]:
        if hasattr(step, "transform") and not hasattr(step, "fit_resample"):
            transformer, X = _run_detectors(step, X, novelty_scores)
            if transformer not in (None, "passthrough"):
                X = transformer.transform(X)
    return _transform_to_final_step(model[-1], X, novelty_scores)


def _run_detectors(
    model: BaseEstimator, X: Samples, novelty_scores: list[NoveltyScores] | None
) -> tuple[BaseEstimator, Samples]:
    """Like `_transform_to_final_step`, but also run the detectors in the final estimator."""
    model, X = _transform_to_final_step(model, X, novelty_scores)
    if novelty_scores is None:
        return model, X
    if isinstance(model, FamiliarityCheck):
        novelty_scores.append(NoveltyScores(model.distance(X), model.doubtful_, model.unfamiliar_))
    for child, columns in iter_fitted_children(model):
        if has_detector(child):
            child_input = X if columns is None else _safe_indexing(X, columns, axis=1)
            _run_detectors(child, child_input, novelty_scores)
    return model, X


def _is_standard_pipeline(model: object) -> bool:
    """Return whether `model` is a pipeline, but no subclass that may override its predictions."""
    if not isinstance(model, Pipeline):
        return False
    model_class = type(model)
    return (
        model_class is Pipeline
        or model_class is imblearn_pipeline.Pipeline
        or model_class is skfuse_pipeline.Pipeline
    )


def iter_fitted_children(model: BaseEstimator) -> Iterator[tuple[BaseEstimator, ArrayLike | None]]:
    """Yield each fitted child with the columns that it receives, or with None for all columns."""
    attributes = getattr(model, "__dict__", {})
    if isinstance(model, ColumnTransformer):
        for _, transformer, columns in model.transformers_:
            yield transformer, columns
    elif isinstance(model, Pipeline):  # a subclass
        yield Pipeline(model.steps), None
    elif isinstance(model, FeatureUnion):
        for _, transformer in model.transformer_list:
            yield transformer, None
    elif "estimators_features_" in attributes:  # bagging
        yield from zip(model.estimators_, model.estimators_features_, strict=True)
    else:
        child_collections = [attributes[name] for name in _CHILD_ATTRIBUTES if name in attributes]
        for child in iter_estimators(child_collections[:1]):
            yield child, None
