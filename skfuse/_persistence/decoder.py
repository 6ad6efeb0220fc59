"""Reconstruction of a model from its nodes, which must have passed `find_untrusted_names`."""

import io
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar
from zipfile import ZipFile

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from .._utils.introspection import is_skfuse_object
from .._utils.lazy import LazyModule
from .allowlist import get_allowlisted_name
from .migrations import migrate_state
from .redaction import redact_state
from .scipy_distributions import make_distribution
from .state_validation import check_state
from .stored_state import StateImporter
from .types import Node

if TYPE_CHECKING:
    import torch
else:
    torch = LazyModule("torch")

_BIT_GENERATOR_CLASSES = {
    "MT19937": np.random.MT19937,
    "PCG64": np.random.PCG64,
    "PCG64DXSM": np.random.PCG64DXSM,
    "Philox": np.random.Philox,
    "SFC64": np.random.SFC64,
}


class Decoder:
    """Decodes the nodes of one archive. Values that were shared when saved are shared again."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._objects_by_id: dict[int, object] = {}
        self._arrays_by_member: dict[str, np.ndarray] = {}
        self._parameters_by_member: dict[str, torch.nn.Parameter] = {}
        self._state_importer = StateImporter()

    def decode(self, node: object) -> Any:
        """Return the value that a node, a list of nodes or a JSON scalar represents."""
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if isinstance(node, dict):
            decode_node = self._DECODERS_BY_KIND[node["kind"]]
            return decode_node(self, node)
        return node

    def _decode_tuple(self, node: Node) -> tuple[object, ...]:
        return tuple(self.decode(node["items"]))

    def _decode_dict(self, node: Node) -> dict[object, object]:
        return dict(self.decode(node["pairs"]))

    def _decode_path(self, node: Node) -> Path:
        return Path(node["text"])

    def _decode_code(self, node: Node) -> Any:
        return pkgutil.resolve_name(get_allowlisted_name(node["name"]) or node["name"])

    def _decode_method(self, node: Node) -> object:
        function = self._decode_code(node)
        return function.__get__(self.decode(node["owner"]))

    def _decode_array(self, node: Node) -> np.ndarray:
        member_name = node["member"]
        if member_name not in self._arrays_by_member:
            member_file = io.BytesIO(self._archive.read(member_name))
            array = np.lib.format.read_array(member_file, allow_pickle=False)
            self._arrays_by_member[member_name] = array
        return self._arrays_by_member[member_name]

    def _decode_scalar(self, node: Node) -> object:
        return self._decode_array(node)[()]

    def _decode_bytes(self, node: Node) -> bytes:
        if node["member"].endswith(".npy"):
            return self._decode_array(node).tobytes()
        return self._archive.read(node["member"])  # format 1

    def _decode_dtype(self, node: Node) -> np.dtype:
        return self.decode(node["of"]).dtype

    def _decode_object_array(self, node: Node) -> np.ndarray:
        return np.fromiter(self.decode(node["items"]), dtype=object).reshape(node["shape"])

    def _decode_masked_array(self, node: Node) -> np.ndarray:
        return np.ma.MaskedArray(self.decode(node["data"]), self.decode(node["mask"]))

    def _decode_sparse_matrix(self, node: Node) -> object:
        if "member" in node:  # format 1
            matrix = sparse.load_npz(io.BytesIO(self._archive.read(node["member"])))
        else:
            *csr_arrays, shape = self.decode(node["rows"])
            matrix = sparse.csr_array(tuple(csr_arrays), shape)
        if hasattr(matrix, "check_format"):
            matrix.check_format()
        matrix_class = getattr(sparse, node["type"])
        if not issubclass(matrix_class, sparse.sparray | sparse.spmatrix):
            raise TypeError(f"Expected a sparse matrix class; got {matrix_class!r}.")
        return matrix_class(matrix)

    def _decode_tensor(self, node: Node) -> torch.Tensor:
        return torch.from_numpy(self._decode_array(node))

    def _decode_parameter(self, node: Node) -> torch.nn.Parameter:
        parameter = torch.nn.Parameter(self._decode_tensor(node), requires_grad=False)
        return self._parameters_by_member.setdefault(node["member"], parameter)  # tied weights

    def _decode_distribution(self, node: Node) -> object:
        return make_distribution(**self.decode(node["fields"]))

    def _decode_random_state(self, node: Node) -> np.random.RandomState:
        generator_state = self.decode(node["state"])
        bit_generator = _BIT_GENERATOR_CLASSES[generator_state["bit_generator"]]()
        random_state = np.random.RandomState(bit_generator)
        random_state.set_state(generator_state)
        return random_state

    def _decode_generator(self, node: Node) -> np.random.Generator:
        generator_state = self.decode(node["state"])
        bit_generator = _BIT_GENERATOR_CLASSES[generator_state["bit_generator"]]()
        bit_generator.state = generator_state
        return np.random.Generator(bit_generator)

    def _decode_reference(self, node: Node) -> object:
        return self._objects_by_id[node["id"]]

    def _decode_call(self, node: Node) -> object:
        constructor = self._decode_code(node)
        instance = constructor(*self.decode(node["arguments"]))
        return self._restore_object(instance, node)

    def _decode_object(self, node: Node) -> object:
        instance_class = self._decode_code(node)
        instance = instance_class.__new__(instance_class, *self.decode(node["arguments"]))
        return self._restore_object(instance, node)

    def _restore_object(self, instance: Any, node: Node) -> object:
        """Register `instance`, then set its state and add its items as the `copy` module does."""
        self._objects_by_id[node["id"]] = instance
        self._restore_state(instance, node)
        for item in self.decode(node.get("items", [])):
            instance.append(item)
        for key, item in self.decode(node.get("pairs", [])):
            instance[key] = item
        return instance

    def _restore_state(self, instance: object, node: Node) -> None:
        state = self.decode(node.get("state"))
        if state is None:
            return
        set_state = getattr(type(instance), "__setstate__", None)
        if set_state is None and isinstance(state, tuple):
            attributes, slots = state
            state = (attributes or {}) | slots
        if set_state in (None, BaseEstimator.__setstate__) and type(state) is not dict:
            raise TypeError(f"Expected a dict of attributes; got {type(state).__name__}.")
        check_state(instance, state)
        # A model file must not choose the directories that its model writes to.
        state = redact_state(instance, state)
        if is_skfuse_object(instance):
            migrate_state(instance, state, node["version"])
            self._state_importer.import_state(state)
        if set_state is not None:
            set_state(instance, state)
            return
        for name, value in state.items():
            object.__setattr__(instance, name, value)

    _DECODERS_BY_KIND: ClassVar[dict[str, Callable[[Decoder, Node], object]]] = {
        "array": _decode_array,
        "bytes": _decode_bytes,
        "call": _decode_call,
        "code": _decode_code,
        "dict": _decode_dict,
        "distribution": _decode_distribution,
        "dtype": _decode_dtype,
        "generator": _decode_generator,
        "masked": _decode_masked_array,
        "method": _decode_method,
        "object": _decode_object,
        "objects": _decode_object_array,
        "parameter": _decode_parameter,
        "path": _decode_path,
        "random_state": _decode_random_state,
        "same": _decode_reference,
        "scalar": _decode_scalar,
        "sparse": _decode_sparse_matrix,
        "tensor": _decode_tensor,
        "tuple": _decode_tuple,
    }
