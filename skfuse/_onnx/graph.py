"""Build and edit ONNX graphs."""

from collections.abc import Sequence
from itertools import starmap

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from .._cache.store import ArrayDict
from .description import OnnxExportError

OPSET_VERSION = 20
IR_VERSION = 10
BATCH_DIMENSION = "n"


class GraphBuilder:
    """Accumulates the nodes and initializers of one graph, with unique value names."""

    def __init__(self) -> None:
        self._model = onnx.ModelProto(ir_version=IR_VERSION, producer_name="skfuse")
        self._model.opset_import.append(helper.make_opsetid("", OPSET_VERSION))
        self._graph = self._model.graph
        self._graph.name = "skfuse"

    def add_input(self, name: str, dtype: type, shape: Sequence[int | str]) -> str:
        """Declare an input of the graph, and return its name."""
        self._graph.input.append(_make_value_info(name, dtype, shape))
        return name

    def add_output(self, name: str, value: str, dtype: type, shape: Sequence[int | str]) -> None:
        """Declare `value` as the output `name` of the graph."""
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(_make_value_info(name, dtype, shape))

    def add_node(self, op_type: str, *inputs: str | ArrayLike, **attributes: object) -> str:
        """Add a node, and return its output's name. An input that is no name is a constant."""
        input_names = [
            value if isinstance(value, str) else self._add_constant(value) for value in inputs
        ]
        output_name = f"{op_type}:{len(self._graph.node)}"
        node = helper.make_node(op_type, input_names, [output_name])
        node.attribute.extend(starmap(helper.make_attribute, attributes.items()))
        self._graph.node.append(node)
        return output_name

    def add_graph(
        self, model: onnx.ModelProto, input_name: str, weights: ArrayDict | None = None
    ) -> str:
        """Inline `model`, and return the name of its only output.

        `input_name` is its first input. Any further inputs are arrays of `weights`, by name.
        """
        weights = weights or {}
        check_weights(model, weights)
        prefix = f"{len(self._graph.node)}/"
        graph = model.graph
        identity_node = helper.make_node("Identity", [input_name], [prefix + graph.input[0].name])
        self._graph.node.append(identity_node)
        for source_node in graph.node:
            node = self._graph.node.add()
            node.CopyFrom(source_node)
            node.ClearField("name")
            # An empty name is an omitted optional value.
            node.input[:] = [name and prefix + name for name in source_node.input]
            node.output[:] = [name and prefix + name for name in source_node.output]
        for source_initializer in graph.initializer:
            initializer = self._graph.initializer.add()
            initializer.CopyFrom(source_initializer)
            initializer.name = prefix + initializer.name
        for weight_input in graph.input[1:]:
            dtype = helper.tensor_dtype_to_np_dtype(weight_input.type.tensor_type.elem_type)
            array = weights[weight_input.name].astype(dtype, copy=False)
            self._add_initializer(prefix + weight_input.name, array)
        return prefix + graph.output[0].name

    def get_model(self) -> onnx.ModelProto:
        """Return the model that has been built, without copying it."""
        return self._model

    def _add_constant(self, value: ArrayLike) -> str:
        name = f"constant:{len(self._graph.initializer)}"
        self._add_initializer(name, np.asarray(value))
        return name

    def _add_initializer(self, name: str, array: np.ndarray) -> None:
        self._graph.initializer.append(numpy_helper.from_array(array, name))


def get_shape(value_info: onnx.ValueInfoProto) -> tuple[int, ...]:
    """Return the shape of a graph's input or output, with 0 for each dynamic dimension."""
    return tuple(dimension.dim_value for dimension in value_info.type.tensor_type.shape.dim)


def check_weights(template: onnx.ModelProto, weights: ArrayDict) -> None:
    """Raise OnnxExportError unless `weights` has an array for each input after the first."""
    for weight_input in template.graph.input[1:]:
        name = weight_input.name
        expected_shape = get_shape(weight_input)
        actual_shape = weights[name].shape if name in weights else None
        if actual_shape != expected_shape:
            raise OnnxExportError(
                f"The weights do not match the network's graph: {name} must have shape "
                f"{expected_shape}; got {actual_shape}."
            )


def _make_value_info(name: str, dtype: type, shape: Sequence[int | str]) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, shape)
