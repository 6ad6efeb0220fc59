"""A symbolic array, whose operators and methods add nodes to an ONNX graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper

if TYPE_CHECKING:
    from .builder import TensorGraph

type Operand = Tensor | ArrayLike

_MAX_INDEX = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Tensor:
    """A value of a graph, with the part of NumPy's array interface that the converters need.

    Unlike in NumPy, a constant operand is converted to the tensor's dtype, two tensors must have
    the same dtype, and the division of integers truncates.
    """

    graph: TensorGraph
    name: str
    dtype: np.dtype

    __array_ufunc__ = None  # makes `array * tensor` call `__rmul__`

    def apply(self, op_type: str, *inputs: Operand, **attributes: object) -> Tensor:
        """Apply an ONNX operator whose first input and output dtype are those of this tensor."""
        return self.graph.add_node(op_type, [self, *inputs], self.dtype, **attributes)

    def convert_operand(self, operand: Operand) -> Tensor:
        """Return a tensor unchanged, or a constant in the dtype of this tensor."""
        if isinstance(operand, Tensor):
            return operand
        return self.graph.add_constant(np.asarray(operand, self.dtype))

    def __add__(self, other: Operand) -> Tensor:
        return self.apply("Add", self.convert_operand(other))

    def __sub__(self, other: Operand) -> Tensor:
        return self.apply("Sub", self.convert_operand(other))

    def __mul__(self, other: Operand) -> Tensor:
        return self.apply("Mul", self.convert_operand(other))

    def __truediv__(self, other: Operand) -> Tensor:
        return self.apply("Div", self.convert_operand(other))

    def __matmul__(self, other: Operand) -> Tensor:
        return self.apply("MatMul", self.convert_operand(other))

    def __rshift__(self, other: Operand) -> Tensor:
        return self.apply("BitShift", self.convert_operand(other), direction="RIGHT")

    def __rsub__(self, other: Operand) -> Tensor:
        return self.convert_operand(other) - self

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self.convert_operand(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def __and__(self, other: Operand) -> Tensor:
        return self.apply("And", self.convert_operand(other))

    def __or__(self, other: Operand) -> Tensor:
        return self.apply("Or", self.convert_operand(other))

    def __xor__(self, other: Operand) -> Tensor:
        return self.apply("Xor", self.convert_operand(other))

    def __invert__(self) -> Tensor:
        return self.apply("Not")

    def __gt__(self, other: Operand) -> Tensor:
        return self._compare("Greater", other)

    def __ge__(self, other: Operand) -> Tensor:
        return self._compare("GreaterOrEqual", other)

    def __lt__(self, other: Operand) -> Tensor:
        return self._compare("Less", other)

    def __bool__(self) -> bool:
        raise TypeError("A Tensor has no truth value; use `where` or `TensorGraph.branch`.")

    def equals(self, other: Operand) -> Tensor:
        """Compare element-wise. `==` tests whether two tensors are the same value of a graph."""
        return self._compare("Equal", other)

    def is_nan(self) -> Tensor:
        """Return whether each value is NaN."""
        return self.graph.add_node("IsNaN", [self], bool)

    def minimum(self, other: Operand) -> Tensor:
        """Return the element-wise minimum."""
        return self.apply("Min", self.convert_operand(other))

    def maximum(self, other: Operand) -> Tensor:
        """Return the element-wise maximum."""
        return self.apply("Max", self.convert_operand(other))

    def clip(self, minimum: Operand, maximum: Operand) -> Tensor:
        """Limit the values to a range."""
        return self.maximum(minimum).minimum(maximum)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """Convert to `dtype`."""
        if self.dtype == dtype:
            return self
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.graph.add_node("Cast", [self], dtype, to=element_type)

    @property
    def shape(self) -> Tensor:
        """The shape, as an int64 vector."""
        return self.graph.add_node("Shape", [self], np.int64)

    def get_length(self, axis: int = 0) -> Tensor:
        """Return the length of an axis, as an int64 scalar."""
        return self.shape.take(axis)

    def reshape(self, shape: Operand) -> Tensor:
        """Reshape. In `shape`, 0 keeps the length of an axis and -1 is inferred."""
        return self.apply("Reshape", shape)

    def transpose(self, *axes: int) -> Tensor:
        """Permute the axes."""
        return self.apply("Transpose", perm=axes)

    def unsqueeze(self, *axes: int) -> Tensor:
        """Insert axes of length 1 at the indices `axes` of the result."""
        return self.apply("Unsqueeze", axes)

    def squeeze(self, axis: int) -> Tensor:
        """Remove an axis of length 1."""
        return self.apply("Squeeze", [axis])

    def take(self, indices: Operand, axis: int = 0) -> Tensor:
        """Select `indices` along an axis, as `numpy.take` does."""
        return self.apply("Gather", indices, axis=axis)

    def slice(self, start: int, stop: int = _MAX_INDEX, axis: int = 0) -> Tensor:
        """Return the range from `start` to `stop` of an axis."""
        return self.apply("Slice", [start], [stop], [axis])

    def split(self, widths: Sequence[int]) -> list[Tensor]:
        """Split the last axis into consecutive ranges of `widths`."""
        stops = np.cumsum(widths).tolist()
        return [
            self.slice(stop - width, stop, axis=-1)
            for width, stop in zip(widths, stops, strict=True)
        ]

    def sum(self, axis: int, keepdims: bool = False) -> Tensor:
        """Sum over an axis."""
        return self.apply("ReduceSum", [axis], keepdims=int(keepdims))

    def mean(self, axis: int) -> Tensor:
        """Average over an axis."""
        return self.apply("ReduceMean", [axis], keepdims=0)

    def max(self, axis: int = 0) -> Tensor:
        """Return the maximum over an axis."""
        return self.apply("ReduceMax", [axis], keepdims=0)

    def any(self, axis: int = 0) -> Tensor:
        """Return whether any value along an axis of a boolean tensor is True."""
        return self.astype(np.uint8).max(axis).astype(bool)

    def argmax(self, axis: int = 0, last: bool = False) -> Tensor:
        """Return the index of the first maximum along an axis or, with `last`, of the last."""
        return self.graph.add_node(
            "ArgMax", [self], np.int64, axis=axis, keepdims=0, select_last_index=int(last)
        )

    def _compare(self, op_type: str, other: Operand) -> Tensor:
        return self.graph.add_node(op_type, [self, self.convert_operand(other)], bool)


def where(condition: Tensor, if_true: Tensor, if_false: Operand) -> Tensor:
    """Select element-wise, as `numpy.where` does. The operands must not be boolean."""
    inputs = [condition, if_true, if_true.convert_operand(if_false)]
    return condition.graph.add_node("Where", inputs, if_true.dtype)


def concatenate(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors along an existing axis."""
    return tensors[0].apply("Concat", *tensors[1:], axis=axis)


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors along a new axis."""
    return concatenate([tensor.unsqueeze(axis) for tensor in tensors], axis)


def add_all(tensors: Sequence[Tensor]) -> Tensor:
    """Return the element-wise sum of floating-point tensors."""
    return tensors[0].apply("Sum", *tensors[1:])


def arange(count: Tensor) -> Tensor:
    """Return the int64 indices from 0 to the scalar `count`, exclusive."""
    return count.convert_operand(0).apply("Range", count, 1)
