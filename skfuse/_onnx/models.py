"""Make the complete ONNX model of any network, for export."""

import onnx

from .._cache.store import ArrayDict
from .._utils.lazy import LazyModule
from .composition import compose_model
from .description import NetworkDescription
from .template_store import read_shipped_template

tracing = LazyModule(".tracing", __package__)

_traced_templates: dict[str, bytes] = {}  # by template key; about 50 kB each


def make_onnx_model(description: NetworkDescription) -> onnx.ModelProto:
    """Return the graph of `compose_model`. Raises OnnxExportError if the network has none."""
    weights = description.load_weights()
    template = onnx.load_from_string(_get_template(description, weights))
    return compose_model(description, template, weights)


def _get_template(description: NetworkDescription, weights: ArrayDict) -> bytes:
    key = description.template_key
    template = read_shipped_template(key) or _traced_templates.get(key)
    if template is None:
        template = tracing.trace_template(
            description.build_module(weights), description.input_shape
        )
        _traced_templates[key] = template
    return template
