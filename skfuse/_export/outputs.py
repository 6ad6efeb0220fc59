"""The outputs of an exported model, and the metadata that describes its interface."""

import json

import numpy as np
from sklearn.base import BaseEstimator

from .._onnx.graph import BATCH_DIMENSION
from .._segmentation.segmenter import HybridSegmenter
from .context import ExportContext, InputColumns
from .converters.images import segment_images
from .graph.tensor import add_all

_FAMILIARITY_LEVELS = ("familiar", "doubtful", "unfamiliar")
_IMAGE_PREPROCESSING = (
    "Apply the EXIF orientation. Convert to 8-bit sRGB in RGB order, with any transparency "
    "composited over black. Do not resize, crop or normalize: the graph does that. The images of "
    "one call must have the same size."
)
_INTENDED_USE = "For research only. This model is not a medical device."


def add_classifier_outputs(context: ExportContext, model: BaseEstimator) -> dict[str, object]:
    """Add `model` and its outputs to the graph, and return the metadata that interprets them."""
    graph = context.graph
    prediction = context.predict(model, InputColumns())
    classes = np.asarray(model.classes_).tolist()
    matrix_shape = (BATCH_DIMENSION, len(classes))
    if prediction.probabilities is not None:
        graph.add_output("probabilities", prediction.probabilities, matrix_shape)
    graph.add_output("predicted", prediction.class_indices, [BATCH_DIMENSION])
    if prediction.prediction_sets is not None:
        graph.add_output("plausible", prediction.prediction_sets, matrix_shape)
    return {"classes": classes, **_add_novelty_outputs(context)}


def add_segmenter_outputs(context: ExportContext, model: HybridSegmenter) -> dict[str, object]:
    """Add `model` and its outputs to the graph, and return the metadata that interprets them."""
    probabilities, masks = segment_images(context, model, InputColumns())
    shape = (BATCH_DIMENSION, "height", "width")
    context.graph.add_output("probabilities", probabilities, shape)
    context.graph.add_output("masks", masks, shape)
    return {}


def encode_metadata(context: ExportContext, output_metadata: dict[str, object]) -> dict[str, str]:
    """Return the model's metadata properties, each as JSON."""
    metadata = {
        **output_metadata,
        "inputs": context.input_descriptions,
        "preprocessing": _IMAGE_PREPROCESSING,
        "intended_use": _INTENDED_USE,
    }
    return {key: json.dumps(value, default=str) for key, value in metadata.items()}


def _add_novelty_outputs(context: ExportContext) -> dict[str, object]:
    """Average the detectors' distances and thresholds, as `screen` does."""
    all_scores = context.novelty_scores
    if not all_scores:
        return {}
    distances = add_all([scores.distance for scores in all_scores]) / len(all_scores)
    thresholds = {
        "doubtful": float(np.mean([scores.doubtful for scores in all_scores])),
        "unfamiliar": float(np.mean([scores.unfamiliar for scores in all_scores])),
    }
    # A distance of NaN is within neither threshold.
    is_within = distances.convert_operand(list(thresholds.values())) >= distances.unsqueeze(1)
    level_indices = (~is_within).astype(np.int64).sum(axis=1)
    context.graph.add_output("distance", distances, [BATCH_DIMENSION])
    context.graph.add_output("familiarity", level_indices, [BATCH_DIMENSION])
    return {"familiarity_levels": _FAMILIARITY_LEVELS, "distance_thresholds": thresholds}
