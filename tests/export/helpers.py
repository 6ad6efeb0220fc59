"""Run graphs and exported models in ONNX Runtime."""

import numpy as np
import onnx

from skfuse._export.exporter import build_onnx_model, check_exportable
from skfuse._onnx.sessions import create_session

TOLERANCE = 1e-4


class Runner:
    """Maps inputs by name to outputs by name."""

    def __init__(self, onnx_model):
        self.session = create_session(onnx_model, 1)

    def __call__(self, **inputs):
        output_names = [output.name for output in self.session.get_outputs()]
        return dict(zip(output_names, self.session.run(None, inputs), strict=True))


def export_model(model):
    check_exportable(model)
    onnx_model = build_onnx_model(model)
    onnx.checker.check_model(onnx_model, full_check=True)
    return Runner(onnx_model)


def assert_same_predictions(model, X, **inputs):
    """Compare `model` on `X` with its graph on `inputs`, and return the graph's outputs."""
    outputs = export_model(model)(**inputs)
    np.testing.assert_allclose(outputs["probabilities"], model.predict_proba(X), atol=TOLERANCE)
    np.testing.assert_array_equal(model.classes_[outputs["predicted"]], model.predict(X))
    return outputs
