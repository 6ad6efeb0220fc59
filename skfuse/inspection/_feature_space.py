"""Embed samples so that a dot product is their similarity according to a fitted model."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import _safe_indexing, check_array

from .._fusion.classifier import FusedClassifier
from .._fusion.prediction import normalize_blocks
from .._images.references import as_refs
from .._screening.screening import iter_fitted_children, transform_to_final_step
from .._tuning.classifier import FineTunedClassifier
from .._utils.traversal import list_nested_estimators
from .._utils.typing import Samples


class _HeadOutput(NamedTuple):
    """The input of one classifier in a model, and its predictions."""

    features: np.ndarray  # (n_samples, n_features), ordered by block
    block_widths: list[int]
    block_weights: list[float]  # summing to 1
    is_standardized: bool
    probabilities: np.ndarray | None  # (n_samples, n_classes)


class FeatureSpace:
    """Unit vectors that join a model's weighted feature blocks and its class probabilities.

    The dot product of two vectors is a weighted mean of the blocks' cosine similarities, and of
    the Bhattacharyya coefficient of the probabilities, which has the weight `prediction_weight`.
    The members of an ensemble have equal weights.
    """

    def __init__(self, model: BaseEstimator, prediction_weight: float) -> None:
        self.model = model
        self.prediction_weight = prediction_weight
        self._scaler_by_head: dict[int, StandardScaler] = {}

    def embed_samples(self, X: Samples) -> np.ndarray:
        """Return float32 vectors of shape (n_samples, n_dimensions).

        Features that the model does not standardize get the statistics of the first call.
        """
        components = []
        head_outputs = list(_iter_head_outputs(self.model, X))
        for head_index, output in enumerate(head_outputs):
            features = output.features
            if not output.is_standardized:
                features = self._standardize_features(head_index, features)
            prediction_weight = 0.0
            if output.probabilities is not None:
                prediction_weight = self.prediction_weight / len(head_outputs)
                components.append(np.sqrt(prediction_weight * output.probabilities))
            feature_weight = 1 / len(head_outputs) - prediction_weight
            block_weights = [feature_weight * weight for weight in output.block_weights]
            components.append(normalize_blocks(features, output.block_widths, block_weights))
        return np.hstack(components, dtype=np.float32)

    def _standardize_features(self, head_index: int, features: np.ndarray) -> np.ndarray:
        if head_index not in self._scaler_by_head:
            self._scaler_by_head[head_index] = StandardScaler().fit(features)
        return np.nan_to_num(self._scaler_by_head[head_index].transform(features))


def _iter_head_outputs(model: BaseEstimator, X: Samples) -> Iterator[_HeadOutput]:
    """Yield the output of each classifier at the end of `model`, or of `model` as a transformer."""
    estimator, estimator_input = transform_to_final_step(model, X)
    if isinstance(estimator, FusedClassifier):
        yield _apply_fused_classifier(estimator, estimator_input)
    elif isinstance(estimator, FineTunedClassifier):
        extractor = estimator._make_extractor(estimator.n_views)
        features = extractor.transform(as_refs(estimator_input)).to_numpy()
        features = (features - estimator.head_["mean"]) / estimator.head_["scale"]
        probabilities = estimator.predict_proba(estimator_input)
        yield _HeadOutput(features, [features.shape[1]], [1], True, probabilities)
    elif not is_classifier(estimator):
        features = _check_features(estimator.transform(estimator_input), estimator)
        yield _HeadOutput(features, [features.shape[1]], [1], False, None)
    elif _has_nested_features(estimator):
        for child, columns in iter_fitted_children(estimator):
            if is_classifier(child):
                child_input = estimator_input
                if columns is not None:
                    child_input = _safe_indexing(estimator_input, columns, axis=1)
                yield from _iter_head_outputs(child, child_input)
    else:
        features = _check_features(estimator_input, estimator)
        probabilities = None
        if hasattr(estimator, "predict_proba"):
            probabilities = estimator.predict_proba(estimator_input)
        yield _HeadOutput(features, [features.shape[1]], [1], False, probabilities)


def _apply_fused_classifier(classifier: FusedClassifier, X: Samples) -> _HeadOutput:
    features = classifier._sort_columns(classifier._validate_features(X))
    return _HeadOutput(
        features=(features - classifier._mean) / classifier._scale,
        block_widths=classifier._design["widths"],
        block_weights=list(classifier.block_weights_.values()),
        is_standardized=True,
        probabilities=classifier.predict_proba(X),
    )


def _has_nested_features(estimator: BaseEstimator) -> bool:
    """Return whether fitted children compute or weight features, unlike the trees of a forest."""
    children = [child for child, _ in iter_fitted_children(estimator)]
    return any(
        isinstance(nested_estimator, Pipeline | FusedClassifier | FineTunedClassifier)
        for nested_estimator in list_nested_estimators(children)
    )


def _check_features(features: Samples, estimator: BaseEstimator) -> np.ndarray:
    dense_features = sparse.csr_array(features).toarray() if sparse.issparse(features) else features
    try:
        return check_array(dense_features, dtype=np.float32, ensure_all_finite="allow-nan")
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"model must compute a numeric feature matrix, but its {type(estimator).__name__} has "
            "other features. Use a Pipeline of a feature extractor and a classifier."
        ) from error
