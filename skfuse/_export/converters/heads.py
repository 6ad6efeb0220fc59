"""Converters of `FusedClassifier` and `FineTunedClassifier`."""

import numpy as np

from ..._cache.store import ArrayDict
from ..._fusion.classifier import FusedClassifier
from ..._fusion.fusions import FUSIONS
from ..._fusion.prediction import PADDING_VALUE, has_axis_layers
from ..._tuning.classifier import FineTunedClassifier
from ..context import STORED_SAMPLES_REASON, Data, ExportContext, Prediction
from ..graph.tensor import Tensor, add_all, concatenate
from ..graph.weights import multiply_matrix
from .layers import FUSION_LAYERS, apply_layers


def predict_from_logits(logits: Tensor) -> Prediction:
    """Return the softmax and the most probable class."""
    return Prediction(logits.apply("Softmax", axis=1), logits.argmax(axis=1))


def convert_fused_classifier(
    context: ExportContext, classifier: FusedClassifier, X: Data
) -> Prediction:
    """Standardize the features, and add the weighted logits of all heads."""
    _check_heads(context, classifier)
    features = context.read_matrix(classifier, X).take(classifier._order, axis=1)
    features = (features - classifier._mean) / classifier._scale
    widths = classifier._design["widths"]
    fusion = classifier._design["fusion"]
    strength = classifier._design["strength"]

    linear_logits = _apply_linear_heads(classifier, features)
    nonlinear_logits = [
        _apply_quadratic_head(head, widths, features) for head in classifier._quadratic_heads
    ]
    for head in classifier._network_heads:
        blocks = (features * head["gains"]).split(widths)
        layer_logits = apply_layers(head, blocks, fusion)
        nonlinear_logits.append(_apply_linear_term(head, features) + layer_logits)
    weighted_logits = [(1 - strength) * logits for logits in linear_logits]
    weighted_logits += [strength / len(nonlinear_logits) * logits for logits in nonlinear_logits]
    return predict_from_logits(add_all(weighted_logits))


def convert_tuned_classifier(
    context: ExportContext, classifier: FineTunedClassifier, X: Data
) -> Prediction:
    """Run the tuned networks with their test-time augmentation, and apply the linear head."""
    prior_shift = classifier._check_prediction_parameters()
    features = context.transform(classifier._make_extractor(classifier.n_views), X, "features")
    head = classifier.head_
    standardized = (context.read_matrix(classifier, features) - head["mean"]) / head["scale"]
    relative_class_sizes = classifier.class_counts_ / classifier.class_counts_.mean()
    intercept = head["bias"] - prior_shift * np.log(relative_class_sizes)
    return predict_from_logits(multiply_matrix(standardized, head["weight"].T) + intercept)


def _check_heads(context: ExportContext, classifier: FusedClassifier) -> None:
    if classifier._exact_kernel_heads:
        context.reject(classifier, STORED_SAMPLES_REASON)
    fusion = classifier._design["fusion"]
    if FUSIONS[fusion].get_layer and fusion not in FUSION_LAYERS:
        context.reject(classifier, f"the layer of fusion={fusion!r} has no ONNX graph.")


def _apply_linear_heads(classifier: FusedClassifier, features: Tensor) -> list[Tensor]:
    """Return the logits of the linear head or, in late fusion, each block's weighted logits."""
    widths = classifier._design["widths"]
    fusion = classifier._design["fusion"]
    if not FUSIONS[fusion].is_linear_per_block:
        return [_apply_linear_head(head, features, widths, fusion) for head in classifier.heads_]
    block_weights = classifier.block_weights_.values()
    # With strength=1 there is no linear head.
    blocks = zip(classifier.heads_, features.split(widths), widths, block_weights, strict=False)
    return [
        weight * _apply_linear_head(head, block, [width], fusion)
        for head, block, width, weight in blocks
    ]


def _apply_linear_head(head: ArrayDict, features: Tensor, widths: list[int], fusion: str) -> Tensor:
    """Apply a linear head, with the layers that it has in state versions 1 and 2."""
    logits = _apply_linear_term(head, features)
    if not has_axis_layers(head):
        return logits
    block_scores = []
    for block_index, block in enumerate(features.split(widths)):
        axes = head[f"axes{block_index}"]
        column_count, axis_count = axes.shape
        block_scores.append(multiply_matrix(block, axes) * (3 * axis_count / column_count) ** 0.5)
    return logits + apply_layers(head, block_scores, fusion)


def _apply_linear_term(head: ArrayDict, features: Tensor) -> Tensor:
    return multiply_matrix(features, head["coef"].T) + head["intercept"]


def _apply_quadratic_head(head: ArrayDict, widths: list[int], features: Tensor) -> Tensor:
    normalized_blocks = []
    for block, weight in zip(features.split(widths), head["block_weights"], strict=True):
        padded_block = block.apply("Pad", [0, 0, 0, 1], block.convert_operand(PADDING_VALUE))
        normalized_blocks.append(padded_block * (weight**0.5 / padded_block.apply("ReduceL2", [1])))
    normalized = concatenate(normalized_blocks, axis=1)
    logits = _apply_linear_term(head, normalized)
    axis_count = head["axes"].shape[1]
    if not axis_count:
        return logits

    class_count = len(head["intercept"])
    form_matrices = np.zeros((class_count, axis_count, axis_count), np.float32)
    form_matrices[:, *np.tril_indices(axis_count)] = head["pair_coef"]
    scores = multiply_matrix(normalized, head["axes"])
    projections = multiply_matrix(scores, form_matrices.reshape(-1, axis_count).T)
    products = projections.reshape([-1, class_count, axis_count]) * scores.unsqueeze(1)
    return logits + products.sum(axis=2)
