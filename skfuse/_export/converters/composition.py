"""Converters of the meta-estimators that only pass data between other estimators."""

from operator import itemgetter

import numpy as np
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import VotingClassifier
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from ..._fusion.concat import FeatureConcat
from ..._onnx.graph import BATCH_DIMENSION
from ..context import NO_COLUMNS, Data, ExportContext, InputColumns, Prediction
from ..graph.tensor import add_all, concatenate, where


def convert_pipeline(context: ExportContext, pipeline: Pipeline, X: Data) -> Data | Prediction:
    """Chain the steps, except the samplers, which only `fit` applies."""
    *transformer_steps, (final_name, final_step) = pipeline.steps
    for step_name, step in transformer_steps:
        if not hasattr(step, "fit_resample"):
            X = context.transform(step, X, step_name)
    if is_classifier(pipeline):
        return context.predict(final_step, X, final_name)
    return context.transform(final_step, X, final_name)


def convert_feature_union(context: ExportContext, union: FeatureUnion, X: Data) -> Data:
    """Concatenate the blocks' weighted outputs, and fill the rows of missing images."""
    if isinstance(union, FeatureConcat) and union._is_ignored():
        return NO_COLUMNS
    outputs = {
        name: context.transform(block, X, name)
        for name, block in union.transformer_list
        if block != "drop"
    }
    features = _concatenate_outputs(context, union, outputs)
    if not hasattr(union, "fill_values_"):
        return features
    if not isinstance(X, InputColumns):
        context.reject(union, "with allow_missing=True, it must read its images directly.")
    image_name = context.read_images(union, X).pixels.name
    is_present = context.add_input(
        f"{image_name}_present", bool, [BATCH_DIMENSION], kind="presence", image=image_name
    )
    return where(is_present.unsqueeze(1), context.read_matrix(union, features), union.fill_values_)


def convert_column_transformer(
    context: ExportContext, transformer: ColumnTransformer, X: Data
) -> Data:
    """Give each child its columns, and concatenate the weighted outputs."""
    reads_named_columns = isinstance(X, InputColumns) and hasattr(transformer, "feature_names_in_")
    outputs = {}
    for name, child, _ in transformer.transformers_:
        column_indices = transformer._transformer_to_input_indices[name]
        if child == "drop" or not len(column_indices):
            continue
        child_input: Data
        if reads_named_columns:
            child_input = InputColumns(tuple(transformer.feature_names_in_[column_indices]))
        else:
            child_input = context.read_matrix(transformer, X).take(column_indices, axis=1)
        outputs[name] = context.transform(child, child_input, name)
    return _concatenate_outputs(context, transformer, outputs)


def convert_function_transformer(
    context: ExportContext, transformer: FunctionTransformer, X: Data
) -> Data:
    """Convert the identity function, or an `itemgetter` of input columns."""
    if transformer.func is None:
        return X
    if isinstance(transformer.func, itemgetter) and isinstance(X, InputColumns):
        selector = transformer.func.__reduce__()[1][0]  # it has no attribute for its keys
        column_names = np.array(selector, dtype=object, ndmin=1).tolist()
        if all(isinstance(name, str) for name in column_names):
            return InputColumns(tuple(column_names))
    context.reject(
        transformer, "func must be None, or an operator.itemgetter of the input's column names."
    )


def convert_vote(context: ExportContext, vote: VotingClassifier, X: Data) -> Prediction:
    """Average the members' probabilities or, with hard voting, count their decisions."""
    member_names = [name for name, member in vote.estimators if member != "drop"]
    weights = vote._weights_not_none
    weights = np.ones(len(member_names)) if weights is None else np.asarray(weights, float)
    weighted_scores = []
    for name, member, weight in zip(member_names, vote.estimators_, weights, strict=True):
        prediction = context.predict(member, X, name)
        if vote.voting == "hard":
            is_chosen = prediction.class_indices.unsqueeze(1).equals(np.arange(len(vote.classes_)))
            weighted_scores.append(is_chosen.astype(np.float32) * weight)
        else:
            weighted_scores.append(context.get_probabilities(member, prediction) * weight)
    scores = add_all(weighted_scores)
    probabilities = None if vote.voting == "hard" else scores / weights.sum()
    return Prediction(probabilities, scores.argmax(axis=1))


def _concatenate_outputs(
    context: ExportContext, parent: FeatureUnion | ColumnTransformer, outputs: dict[str, Data]
) -> Data:
    weights = parent.transformer_weights or {}
    matrices = []
    for name, output in outputs.items():
        if output == NO_COLUMNS:
            continue
        matrix = context.read_matrix(parent, output)
        matrices.append(matrix * weights[name] if name in weights else matrix)
    return concatenate(matrices, axis=1) if matrices else NO_COLUMNS
