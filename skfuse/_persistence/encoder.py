"""Encoding of a model as JSON values and arrays. docs/sharing.md describes the nodes."""

import copyreg
import sys
from collections.abc import Iterable
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.neighbors._base import NeighborsBase

from .._utils.introspection import is_skfuse_object
from .allowlist import get_public_name
from .migrations import STATE_VERSION
from .redaction import redact_state
from .scipy_distributions import describe_distribution
from .stored_state import StateExporter
from .types import Node

_CODE_TYPES = (type, FunctionType, BuiltinFunctionType, np.ufunc, type(np.mean))
_REDUCE_PROTOCOL = 4


class Encoder:
    """Encodes one model, and collects its arrays. A value that occurs twice is stored once."""

    def __init__(self) -> None:
        self.arrays_by_member: dict[str, np.ndarray] = {}
        # Each entry references its value, so that the id is not reused for another.
        self._memo: dict[int, tuple[object, Node]] = {}
        self._state_exporter = StateExporter()

    def encode(self, value: object) -> object:
        """Return the node, list of nodes or JSON scalar that represents `value`."""
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) is list:
            return [self.encode(item) for item in value]
        if type(value) is tuple:
            return {"kind": "tuple", "items": self.encode(list(value))}
        if type(value) is dict:
            return {"kind": "dict", "pairs": self._encode_pairs(value.items())}
        if isinstance(value, _CODE_TYPES):
            return {"kind": "code", "name": get_public_name(value)}
        if id(value) in self._memo:
            return self._memo[id(value)][1]
        return (
            self._encode_array_like(value)
            or self._encode_special_type(value)
            or self._encode_torch_value(value)
            or self._encode_object(value)
        )

    def _encode_pairs(self, pairs: Iterable[tuple[object, object]]) -> list[list[object]]:
        return [[self.encode(key), self.encode(item)] for key, item in pairs]

    def _encode_array_like(self, value: Any) -> Node | None:
        """Return the node of an array, NumPy scalar, dtype, bytes or sparse matrix; else None."""
        if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):  # columns or categories
            value = np.asarray(value)
        if isinstance(value, np.ma.MaskedArray):
            mask = np.ma.getmaskarray(value)
            return {"kind": "masked", "data": self.encode(value.data), "mask": self.encode(mask)}
        if isinstance(value, np.ndarray) and value.dtype == object:
            item_nodes = [self.encode(item) for item in value.flat]
            return {"kind": "objects", "shape": list(value.shape), "items": item_nodes}
        if isinstance(value, np.ndarray):
            array_node = {"kind": "array", "member": self._add_array(value)}
            self._memo[id(value)] = (value, array_node)
            return array_node
        if isinstance(value, np.generic):
            return {"kind": "scalar", "member": self._add_array(np.asarray(value))}
        if isinstance(value, np.dtype):
            return {"kind": "dtype", "of": self.encode(np.empty(0, value))}
        if type(value) is bytes:
            return {"kind": "bytes", "member": self._add_array(np.frombuffer(value, np.uint8))}
        if sparse.issparse(value):
            matrix = value.tocsr()
            csr_nodes = self.encode([matrix.data, matrix.indices, matrix.indptr, matrix.shape])
            return {"kind": "sparse", "type": type(value).__name__, "rows": csr_nodes}
        return None

    def _encode_special_type(self, value: object) -> Node | None:
        """Return the node of a path, distribution, random generator or method; else None."""
        if isinstance(value, PurePath):
            return {"kind": "path", "text": str(value)}
        distribution_fields = describe_distribution(value)
        if distribution_fields:
            return {"kind": "distribution", "fields": self.encode(distribution_fields)}
        if isinstance(value, np.random.RandomState):
            return {"kind": "random_state", "state": self.encode(value.get_state(legacy=False))}
        if isinstance(value, np.random.Generator):
            return {"kind": "generator", "state": self.encode(value.bit_generator.state)}
        if isinstance(value, MethodType):
            method_name = f"{get_public_name(type(value.__self__))}.{value.__name__}"
            return {"kind": "method", "name": method_name, "owner": self.encode(value.__self__)}
        return None

    def _encode_torch_value(self, value: object) -> Node | None:
        """Return the node of a tensor or torch dtype; else None. This does not import torch."""
        torch = sys.modules.get("torch")
        if torch is None:
            return None
        if isinstance(value, torch.dtype):
            return {"kind": "code", "name": str(value)}
        if not isinstance(value, torch.Tensor):
            return None
        cpu_tensor = value.detach().cpu()
        if cpu_tensor.dtype == torch.bfloat16:  # NumPy has no such dtype
            cpu_tensor = cpu_tensor.float()
        node_kind = "parameter" if isinstance(value, torch.nn.Parameter) else "tensor"
        tensor_node = {"kind": node_kind, "member": self._add_array(cpu_tensor.numpy())}
        self._memo[id(value)] = (value, tensor_node)
        return tensor_node

    def _encode_object(self, instance: object) -> Node:
        """Return the node of any other object, from the result of its `__reduce_ex__`."""
        if getattr(type(instance), "_stores_patient_data", False):
            raise TypeError(
                f"Cannot save a {type(instance).__name__}: it stores patients' features and "
                "labels, which a model file must not contain. Save its model, and fit it again "
                "after loading"
            )
        object_id = len(self._memo)
        self._memo[id(instance)] = (instance, {"kind": "same", "id": object_id})
        reduction = instance.__reduce_ex__(_REDUCE_PROTOCOL)
        if isinstance(reduction, str):  # the name of a global
            return {"kind": "code", "name": f"{instance.__module__}.{reduction}"}
        padded_reduction: tuple[Any, ...] = (*reduction, None, None, None)
        constructor, arguments, state, list_items, dict_items = padded_reduction[:5]
        node_kind = "call"
        if constructor is copyreg.__newobj__:  # type: ignore[attr-defined]
            node_kind = "object"
            constructor, *arguments = arguments
        node: Node = {
            "kind": node_kind,
            "id": object_id,
            "name": get_public_name(constructor),
            "arguments": self.encode(list(arguments)),
        }

        state = redact_state(instance, state)
        if is_skfuse_object(instance):
            node["version"] = STATE_VERSION
            state = self._state_exporter.export_state(instance, state)
        elif isinstance(instance, NeighborsBase) and state.get("_tree") is not None:
            # A search tree cannot be validated on loading. Brute force finds the same neighbors.
            state = state | {"_tree": None, "_fit_method": "brute"}
        optional_fields = {
            "state": self.encode(state),
            "items": self.encode(list(list_items or [])),
            "pairs": self._encode_pairs(dict_items or []),
        }
        return node | {name: field for name, field in optional_fields.items() if field}

    def _add_array(self, array: np.ndarray) -> str:
        """Register `array` for writing, and return the name of its archive member."""
        member_name = f"arrays/{len(self.arrays_by_member)}.npy"
        self.arrays_by_member[member_name] = array
        return member_name
