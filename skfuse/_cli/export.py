"""`skfuse export`: convert a saved model to ONNX."""

from argparse import Namespace

from sklearn.base import is_classifier

from .. import HybridSegmenter, export_onnx
from .model_options import load_model


def run_export(arguments: Namespace) -> int:
    """Write a saved classifier or segmenter as one ONNX file."""
    model = load_model(arguments, "classifier", "segmenter")
    if not is_classifier(model) and type(model) is not HybridSegmenter:
        raise ValueError(
            f"'{arguments.model}' must contain a classifier or a HybridSegmenter; got a "
            f"{type(model).__name__}."
        )
    export_onnx(model, arguments.output)
    print(f"Wrote {arguments.output}")
    return 0
