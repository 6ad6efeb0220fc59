"""Converters of the scikit-learn estimators that commonly accompany skfuse's."""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from ..context import Data, ExportContext, Prediction
from ..graph.tensor import Tensor, concatenate, where
from ..graph.weights import multiply_matrix
from .heads import predict_from_logits


def convert_scaler(context: ExportContext, scaler: StandardScaler, X: Data) -> Tensor:
    """Center and scale the columns."""
    features = context.read_matrix(scaler, X)
    if scaler.with_mean:
        features = features - scaler.mean_
    return features / scaler.scale_ if scaler.with_std else features


def convert_pca(context: ExportContext, pca: PCA, X: Data) -> Tensor:
    """Project on the principal axes."""
    scores = multiply_matrix(context.read_matrix(pca, X) - pca.mean_, pca.components_.T)
    if not pca.whiten:
        return scores
    deviations = np.sqrt(pca.explained_variance_)
    return scores / deviations.clip(np.finfo(deviations.dtype).eps)


def convert_logistic_regression(
    context: ExportContext, classifier: LogisticRegression, X: Data
) -> Prediction:
    """Apply the linear model and the softmax."""
    features = context.read_matrix(classifier, X)
    logits = multiply_matrix(features, classifier.coef_.T) + classifier.intercept_
    if len(classifier.classes_) == 2:
        logits = logits * [0, 1]  # the one column is the log-odds of the second class
    return predict_from_logits(logits)


def convert_imputer(context: ExportContext, imputer: SimpleImputer, X: Data) -> Tensor:
    """Replace NaN in numeric columns, and append any indicator columns."""
    fill_values = np.array(imputer.statistics_.tolist())
    if fill_values.dtype.kind not in "biuf" or not pd.isna(imputer.missing_values):
        context.reject(imputer, "only NaN in numeric columns can be imputed. Use TabularEncoder.")
    features = context.read_matrix(imputer, X)
    is_missing = features.is_nan()
    kept_indices = np.flatnonzero(~np.isnan(fill_values))
    imputed = where(~is_missing, features, fill_values).take(kept_indices, axis=1)
    if not imputer.add_indicator:
        return imputed
    indicators = is_missing.astype(np.float32).take(imputer.indicator_.features_, axis=1)
    return concatenate([imputed, indicators], axis=1)


def convert_one_hot_encoder(context: ExportContext, encoder: OneHotEncoder, X: Data) -> Tensor:
    """Encode input columns of text or numbers. An unknown value gives zeros."""
    if encoder.handle_unknown == "error" or encoder._infrequent_enabled or encoder.drop is not None:
        context.reject(
            encoder,
            "it needs handle_unknown='ignore', since a graph cannot raise an error, and none of "
            "drop, min_frequency and max_categories. TabularEncoder is an alternative.",
        )
    column_names = context.list_column_names(encoder, X)
    indicators = [
        _match_categories(context, name, categories)
        for name, categories in zip(column_names, encoder.categories_, strict=True)
    ]
    return concatenate(indicators, axis=1).astype(np.float32)


def _match_categories(context: ExportContext, column_name: str, categories: np.ndarray) -> Tensor:
    """Return a boolean matrix of shape (n, n_categories)."""
    if categories.dtype.kind in "biuf":
        values = context.read_numbers(column_name).unsqueeze(1)
        return values.equals(categories) | (values.is_nan() & pd.isna(categories))
    names = ["" if pd.isna(category) else str(category) for category in categories]
    return context.read_categories(column_name, names).unsqueeze(1).equals(names)
