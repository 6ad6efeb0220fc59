"""Trace a torch module into a template: an ONNX graph whose weights are inputs."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import onnx
import torch
from torch import nn

from .._cache.store import ArrayDict
from .description import OnnxExportError
from .graph import BATCH_DIMENSION, OPSET_VERSION, get_shape
from .sessions import create_session

_TRACED_BATCH_SIZE = 2  # torch.export treats a size of 1 as a constant
_VERIFIED_BATCH_SIZE = 3
_TOLERANCE = 1e-3  # relative to the largest output
_EXPORTER_LOGGERS = ("torch.onnx", "torch.export", "torch._export", "onnxscript")
_export_lock = threading.Lock()


def trace_template(network: nn.Module, input_shape: tuple[int, int, int]) -> bytes:
    """Return the serialized template of `network`, for float pixels of shape (n, *input_shape).

    While it runs, torch patches `nn.Module` for the whole process, so other threads must not call
    modules. Raises OnnxExportError if the export fails or gives other outputs than `network`.
    """
    network.eval()
    try:
        with _export_lock, _silence_exporter():
            template = _export_without_weights(network, input_shape)
        _verify_template(template, network, input_shape)
    except Exception as error:  # the exporter and the runtime raise many unrelated types
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise OnnxExportError(f"Cannot export the network to ONNX: {cause}") from error
    return template.SerializeToString()


def try_trace_template(
    build_module: Callable[[ArrayDict], nn.Module],
    weights: ArrayDict,
    input_shape: tuple[int, int, int],
) -> bytes | None:
    """Return the template of `build_module(weights)`, or None if it cannot be exported."""
    network = build_module(weights)
    try:
        return trace_template(network, input_shape)
    except OnnxExportError:
        return None


def _export_without_weights(
    network: nn.Module, input_shape: tuple[int, int, int]
) -> onnx.ModelProto:
    program = torch.onnx.export(
        network,
        (torch.zeros(_TRACED_BATCH_SIZE, *input_shape),),
        dynamic_shapes=[{0: BATCH_DIMENSION}],
        opset_version=OPSET_VERSION,
        optimize=False,  # it would fold the weights into constants
        verbose=False,
    )
    assert program is not None
    graph = program.model.graph
    for name in network.state_dict():
        if name in graph.initializers and graph.initializers[name].uses():
            weight = graph.initializers.pop(name)
            weight.const_value = None
            graph.inputs.append(weight)
    program.optimize()
    for weight in list(graph.inputs[1:]):
        if not weight.uses():
            graph.inputs.remove(weight)
    template = program.model_proto
    _remove_annotations(template)
    return template


def _remove_annotations(template: onnx.ModelProto) -> None:
    """Remove the inferred shapes, and the stack traces, which contain local file paths."""
    graph = template.graph
    del graph.value_info[:]
    del template.metadata_props[:]
    del graph.metadata_props[:]
    for items in (graph.node, graph.input, graph.output, graph.initializer):
        for item in items:
            del item.metadata_props[:]


def _verify_template(
    template: onnx.ModelProto, network: nn.Module, input_shape: tuple[int, int, int]
) -> None:
    """Compare the outputs for noise, with another batch size than the traced one."""
    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(_VERIFIED_BATCH_SIZE, *input_shape)).astype(np.float32)
    pixel_input, *weight_inputs = template.graph.input
    state_dict = network.state_dict()
    inputs = {weight.name: state_dict[weight.name].numpy() for weight in weight_inputs}
    inputs[pixel_input.name] = pixels
    [actual_outputs] = create_session(template, thread_count=1).run(None, inputs)
    with torch.no_grad():
        expected_outputs = network(torch.from_numpy(pixels)).numpy()
    max_difference = np.abs(actual_outputs - expected_outputs).max()
    if not max_difference <= _TOLERANCE * np.abs(expected_outputs).max():
        raise ValueError(f"its outputs differ from torch's by {max_difference:.3g}.")
    if any(node.domain for node in template.graph.node) or template.functions:
        raise ValueError("it needs operators that are not standard.")
    if any(attribute.HasField("g") for node in template.graph.node for attribute in node.attribute):
        raise ValueError("its control flow depends on the image.")
    if get_shape(template.graph.output[0])[1:] != expected_outputs.shape[1:]:
        raise ValueError("the shape of its output is not constant.")


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Hide the exporter's notes on its internals. A failure raises an exception anyway."""
    level_by_logger = {logger: logger.level for logger in map(logging.getLogger, _EXPORTER_LOGGERS)}
    for logger in level_by_logger:
        logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in level_by_logger.items():
            logger.setLevel(level)
