"""Construction of an ONNX graph: nodes, constants, control flow and embedded networks."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import count
from typing import cast

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from ..._onnx.description import OnnxExportError
from ..._onnx.graph import IR_VERSION, OPSET_VERSION
from ..._utils.hashing import compute_digest
from .tensor import Operand, Tensor

type Shape = Sequence[int | str]  # a string names an axis of variable length


class TensorGraph:
    """Collects the inputs, nodes, constants and outputs of one graph.

    Equal constants are stored once, and a node with the same operator, inputs and attributes as
    an earlier one is not added again. Work that estimators share therefore runs once.
    """

    def __init__(self) -> None:
        self._constants: dict[str, np.ndarray] = {}  # by value name
        self._inputs: dict[str, onnx.ValueInfoProto] = {}
        self._outputs: list[onnx.ValueInfoProto] = []
        self._constant_by_digest: dict[str, Tensor] = {}
        self._name_counter = count()
        # These two belong to the subgraph that is being built.
        self._nodes: list[onnx.NodeProto] = []
        self._results: ChainMap[Hashable, object] = ChainMap()

    def add_input(self, name: str, dtype: DTypeLike, shape: Shape) -> Tensor:
        """Declare an input of the graph. Declaring it again must not change its type."""
        tensor = self._make_tensor(name, dtype)
        value_info = _describe_tensor(tensor, shape)
        if self._inputs.setdefault(name, value_info) != value_info:
            raise OnnxExportError(
                f"The model reads the column {name!r} as two different types, such as numbers and "
                "categories. Pass it to one of its estimators under another name."
            )
        return tensor

    def add_output(self, name: str, tensor: Tensor, shape: Shape) -> None:
        """Declare `tensor` as the output `name`."""
        if name in self._inputs:
            raise OnnxExportError(
                f"The column {name!r} has the name of an output of the graph. Rename the column, "
                "and fit the model again."
            )
        self._nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        self._outputs.append(_describe_tensor(self._make_tensor(name, tensor.dtype), shape))

    def add_constant(self, array: np.ndarray) -> Tensor:
        """Return a tensor with the values of `array`."""
        is_text = array.dtype == object
        digest = compute_digest(array.tolist() if is_text else array, array.shape)
        if digest not in self._constant_by_digest:
            tensor = self._make_tensor(self._make_name("constant"), array.dtype)
            self._constants[tensor.name] = array
            self._constant_by_digest[digest] = tensor
        return self._constant_by_digest[digest]

    def add_node(
        self, op_type: str, inputs: Sequence[Operand | None], dtype: DTypeLike, **attributes: object
    ) -> Tensor:
        """Add a node with one output of type `dtype`. None omits an optional input."""
        return self.add_node_with_outputs(op_type, inputs, [dtype], **attributes)[0]

    def add_node_with_outputs(
        self,
        op_type: str,
        inputs: Sequence[Operand | None],
        dtypes: Sequence[DTypeLike],
        **attributes: object,
    ) -> list[Tensor]:
        """Add a node with one output for each of `dtypes`."""
        node = helper.make_node(op_type, [self._get_input_name(value) for value in inputs], [])
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        output_names = self._append_node(node, len(dtypes))
        return list(map(self._make_tensor, output_names, dtypes))

    def add_network(
        self,
        network: onnx.ModelProto,
        pixels: Tensor,
        add_initializer: Callable[[np.ndarray], Tensor],
    ) -> Tensor:
        """Copy a model with one input, one float32 output and no subgraph; return that output."""
        name_mapping = {"": "", network.graph.input[0].name: pixels.name}
        for initializer in network.graph.initializer:
            constant = add_initializer(numpy_helper.to_array(initializer))
            name_mapping[initializer.name] = constant.name
        for node in network.graph.node:
            input_names = [name_mapping[name] for name in node.input]
            node_copy = helper.make_node(node.op_type, input_names, [])
            node_copy.attribute.extend(node.attribute)
            output_names = self._append_node(node_copy, len(node.output))
            name_mapping.update(zip(node.output, output_names, strict=True))
            name_mapping[""] = ""  # an omitted optional value
        return self._make_tensor(name_mapping[network.graph.output[0].name], np.float32)

    def memoize[Result](self, key: Hashable, build: Callable[[], Result]) -> Result:
        """Call `build` unless a result for `key` is visible from the current subgraph."""
        if key not in self._results:
            self._results[key] = build()
        return cast("Result", self._results[key])

    def branch(
        self, condition: Tensor, build_result: Callable[[], Tensor], default: Tensor
    ) -> Tensor:
        """Compute `build_result()` only if the scalar `condition` is True, or return `default`."""
        then_branch, _ = self._build_subgraph(lambda: [build_result()], [])
        else_branch, _ = self._build_subgraph(lambda: [default], [])
        return self.add_node(
            "If", [condition], default.dtype, then_branch=then_branch, else_branch=else_branch
        )

    def map_indices(
        self, build_outputs: Callable[[Tensor], Sequence[Tensor]], index_count: Tensor
    ) -> list[Tensor]:
        """Stack each of the outputs of `build_outputs(index)` over `range(index_count)`."""
        index, condition = self._make_loop_inputs()
        body, outputs = self._build_subgraph(
            lambda: [condition, *build_outputs(index)], [index, condition]
        )
        dtypes = [output.dtype for output in outputs[1:]]
        return self.add_node_with_outputs("Loop", [index_count, None], dtypes, body=body)

    def iterate(
        self,
        update_state: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
        initial_state: Tensor,
    ) -> Tensor:
        """Repeat `state, is_unfinished = update_state(index, state)`, and return the last state."""
        index, condition = self._make_loop_inputs()
        state = self._make_tensor(self._make_name("state"), initial_state.dtype)
        body, _ = self._build_subgraph(
            lambda: update_state(index, state)[::-1], [index, condition, state]
        )
        return self.add_node("Loop", [None, True, initial_state], state.dtype, body=body)

    def make_model(self) -> onnx.ModelProto:
        """Return the graph as a model."""
        initializers = [
            numpy_helper.from_array(array, name) for name, array in self._constants.items()
        ]
        inputs = list(self._inputs.values())
        graph = helper.make_graph(self._nodes, "skfuse", inputs, self._outputs, initializers)
        opset = helper.make_opsetid("", OPSET_VERSION)
        return helper.make_model(graph, opset_imports=[opset], ir_version=IR_VERSION)

    def _make_name(self, prefix: str) -> str:
        return f"/{prefix}_{next(self._name_counter)}"

    def _make_tensor(self, name: str, dtype: DTypeLike) -> Tensor:
        return Tensor(self, name, np.dtype(dtype))

    def _make_loop_inputs(self) -> tuple[Tensor, Tensor]:
        index = self._make_tensor(self._make_name("index"), np.int64)
        condition = self._make_tensor(self._make_name("condition"), bool)
        return index, condition

    def _get_input_name(self, value: Operand | None) -> str:
        if value is None:
            return ""
        if isinstance(value, Tensor):
            return value.name
        return self.add_constant(np.asarray(value)).name

    def _append_node(self, node: onnx.NodeProto, output_count: int) -> list[str]:
        """Return the output names of `node`, which has none yet, or of an equal earlier node."""
        node_key = (node.SerializeToString(), output_count)
        return self.memoize(node_key, partial(self._append_new_node, node, output_count))

    def _append_new_node(self, node: onnx.NodeProto, output_count: int) -> list[str]:
        node.output.extend(self._make_name(node.op_type) for _ in range(output_count))
        self._nodes.append(node)
        return list(node.output)

    def _build_subgraph(
        self, build_outputs: Callable[[], Sequence[Tensor]], inputs: list[Tensor]
    ) -> tuple[onnx.GraphProto, Sequence[Tensor]]:
        """Return a subgraph of the nodes that `build_outputs` adds, and that function's result."""
        outer_nodes = self._nodes
        self._nodes = []
        self._results = self._results.new_child()
        # A subgraph cannot return a value of an outer graph directly.
        outputs = [
            self._make_tensor(self._copy_value(output), output.dtype) for output in build_outputs()
        ]
        # The first two inputs of a loop body are scalars.
        input_infos = [_describe_tensor(tensor, ()) for tensor in inputs[:2]]
        input_infos += [_describe_tensor(tensor, None) for tensor in inputs[2:]]
        output_infos = [_describe_tensor(tensor, None) for tensor in outputs]
        subgraph = helper.make_graph(self._nodes, "subgraph", input_infos, output_infos)
        self._nodes = outer_nodes
        self._results = self._results.parents
        return subgraph, outputs

    def _copy_value(self, tensor: Tensor) -> str:
        return self._append_new_node(helper.make_node("Identity", [tensor.name], []), 1)[0]


def _describe_tensor(tensor: Tensor, shape: Shape | None) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return helper.make_tensor_value_info(tensor.name, element_type, shape)
