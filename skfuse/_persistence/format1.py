"""Translation of format 1, a skops schema, into nodes that then undergo the usual checks."""

import json
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from .scipy_distributions import select_family_fields
from .types import Node

type SkopsNode = dict[str, Any]

_ARRAY_CLASS_NAMES = ("ndarray", "matrix", "memmap", "recarray")
_DISTRIBUTION_ATTRIBUTES = ("name", "xk", "pk", "_hpdf", "_hbins")


class Format1Translator:
    """Translates the nodes of one schema, with one method for each loader of skops."""

    def __init__(self) -> None:
        self._translated_ids: set[int] = set()

    def translate_node(self, source: SkopsNode) -> object:
        """Return the node, list of nodes or JSON scalar that is equivalent to `source`."""
        translator = self._TRANSLATORS_BY_LOADER[source["__loader__"]]
        return translator(self, source)

    def _translate_nodes(self, sources: Iterable[SkopsNode]) -> list[object]:
        return [self.translate_node(source) for source in sources]

    def _translate_json(self, source: SkopsNode) -> object:
        return _parse_json_scalar(source["content"])

    def _translate_list(self, source: SkopsNode) -> object:
        item_nodes = self._translate_nodes(source["content"])
        if source["__class__"] == "list":
            return item_nodes
        return _make_named_node("object", source, items=item_nodes)

    def _translate_tuple(self, source: SkopsNode) -> Node:
        item_nodes = self._translate_nodes(source["content"])
        if source["__class__"] == "tuple":
            return {"kind": "tuple", "items": item_nodes}
        return _make_named_node("object", source, arguments=item_nodes)

    def _translate_set(self, source: SkopsNode) -> Node:
        item_nodes = self._translate_nodes(source["content"])
        return _make_named_node("call", source, arguments=[item_nodes])

    def _translate_dict(self, source: SkopsNode) -> Node:
        key_types = source["key_types"]["content"]
        pairs = []
        for key_type, (key_text, item) in zip(key_types, source["content"].items(), strict=False):
            is_string_key = key_type["__class__"] in ("str", "str_")
            key = key_text if is_string_key else _parse_json_scalar(key_text)
            pairs.append([key, self.translate_node(item)])
        if source["__class__"] == "dict":
            return {"kind": "dict", "pairs": pairs}
        return _make_named_node("object", source, pairs=pairs)

    def _translate_default_dict(self, source: SkopsNode) -> Node:
        content = source["content"]
        arguments = self._translate_nodes([content["default_factory"], content["main"]])
        return _make_named_node("call", source, arguments=arguments)

    def _translate_slice(self, source: SkopsNode) -> Node:
        arguments = [source["content"][name] for name in ("start", "stop", "step")]
        return _make_named_node("call", source, arguments=arguments)

    def _translate_code(self, source: SkopsNode) -> Node:
        return _make_named_node("code", source)

    def _translate_method(self, source: SkopsNode) -> Node:
        owner = source["content"]["obj"]
        method_name = f"{_get_class_name(owner)}.{source['content']['func']}"
        return {"kind": "method", "name": method_name, "owner": self.translate_node(owner)}

    def _translate_partial(self, source: SkopsNode) -> Node:
        content = source["content"]
        function_node = self.translate_node(content["func"])
        # The state repeats the function. A second translation of an object is a reference.
        state_fields = [content[name] for name in ("func", "args", "kwds", "namespace")]
        state_node = {"kind": "tuple", "items": self._translate_nodes(state_fields)}
        return _make_named_node("call", source, arguments=[function_node], state=state_node)

    def _translate_operator(self, source: SkopsNode) -> Node:
        arguments = self._translate_nodes(source["attrs"]["content"])
        return _make_named_node("call", source, arguments=arguments)

    def _translate_constructor_call(self, source: SkopsNode) -> Node:
        arguments = self._translate_nodes(source["content"]["content"])
        return _make_named_node("call", source, arguments=arguments)

    def _translate_reduced_object(self, source: SkopsNode) -> Node:
        arguments = self._translate_nodes(source["__reduce__"]["args"]["content"])
        state = source["content"]
        state_node = self.translate_node(state) if state["content"] else None
        return _make_named_node("call", source, arguments=arguments, state=state_node)

    def _translate_bytes(self, source: SkopsNode) -> Node:
        return {"kind": "bytes", "member": source["file"]}

    def _translate_bytearray(self, source: SkopsNode) -> Node:
        return _make_named_node("call", source, arguments=[self._translate_bytes(source)])

    def _translate_array(self, source: SkopsNode) -> Node:
        if source["type"] == "numpy":
            node_kind = "array" if source["__class__"] in _ARRAY_CLASS_NAMES else "scalar"
            return {"kind": node_kind, "member": source["file"]}
        shape = self._translate_nodes(source["shape"]["content"])
        flat_items = source["content"]
        for _ in shape[1:]:  # an object array is stored as nested lists
            flat_items = [item for row in flat_items for item in row["content"]]
        return {"kind": "objects", "shape": shape, "items": self._translate_nodes(flat_items)}

    def _translate_masked_array(self, source: SkopsNode) -> Node:
        data_node = self.translate_node(source["content"]["data"])
        mask_node = self.translate_node(source["content"]["mask"])
        return {"kind": "masked", "data": data_node, "mask": mask_node}

    def _translate_dtype(self, source: SkopsNode) -> Node:
        return {"kind": "dtype", "of": self.translate_node(source["content"])}

    def _translate_sparse_matrix(self, source: SkopsNode) -> Node:
        return {"kind": "sparse", "type": source["__class__"], "member": source["file"]}

    def _translate_random_state(self, source: SkopsNode) -> Node:
        return {"kind": "random_state", "state": self.translate_node(source["content"])}

    def _translate_generator(self, source: SkopsNode) -> Node:
        state_node = self.translate_node(source["content"]["bit_generator"])
        return {"kind": "generator", "state": state_node}

    def _translate_object(self, source: SkopsNode) -> Node:
        if source["__module__"].startswith("scipy.stats."):
            return self._translate_distribution(source)
        if source["__id__"] in self._translated_ids:
            return {"kind": "same", "id": source["__id__"]}
        self._translated_ids.add(source["__id__"])
        state_node = self.translate_node(source["content"]) if source.get("content") else None
        return _make_named_node("object", source, state=state_node)

    def _translate_distribution(self, source: SkopsNode) -> Node:
        """Translate a distribution's name and parameters, and ignore its source code."""
        attributes = source["content"]["content"]
        family = source
        frozen_node = None
        if "dist" in attributes:
            family = attributes["dist"]
            frozen_node = _make_dict_node(
                {name: self.translate_node(attributes[name]) for name in ("args", "kwds")}
            )
        family_attributes = {
            name: self.translate_node(attribute)
            for name, attribute in family["content"]["content"].items()
            if name in _DISTRIBUTION_ATTRIBUTES
        }
        family_fields = select_family_fields(family["__class__"], family_attributes)
        fields_node = _make_dict_node(family_fields | {"frozen": frozen_node})
        return {"kind": "distribution", "fields": fields_node}

    _TRANSLATORS_BY_LOADER: ClassVar[
        dict[str, Callable[[Format1Translator, SkopsNode], object]]
    ] = {
        "BytearrayNode": _translate_bytearray,
        "BytesNode": _translate_bytes,
        "ConstructorFromReduceNode": _translate_constructor_call,
        "DefaultDictNode": _translate_default_dict,
        "DictNode": _translate_dict,
        "DTypeNode": _translate_dtype,
        "FunctionNode": _translate_code,
        "JsonNode": _translate_json,
        "ListNode": _translate_list,
        "LossNode": _translate_reduced_object,
        "MaskedArrayNode": _translate_masked_array,
        "MethodNode": _translate_method,
        "NdArrayNode": _translate_array,
        "ObjectNode": _translate_object,
        "OperatorFuncNode": _translate_operator,
        "PartialNode": _translate_partial,
        "RandomGeneratorNode": _translate_generator,
        "RandomStateNode": _translate_random_state,
        "SetNode": _translate_set,
        "SliceNode": _translate_slice,
        "SparseMatrixNode": _translate_sparse_matrix,
        "TreeNode": _translate_reduced_object,
        "TupleNode": _translate_tuple,
        "TypeNode": _translate_code,
    }


def _parse_json_scalar(text: str) -> object:
    value = json.loads(text)
    if isinstance(value, dict | list):
        raise TypeError(f"Expected a JSON scalar; got a {type(value).__name__}.")
    return value


def _get_class_name(source: SkopsNode) -> str:
    return f"{source['__module__']}.{source['__class__']}"


def _make_named_node(node_kind: str, source: SkopsNode, **fields: object) -> Node:
    """Return a node that references the class or function of `source`, at state version 1."""
    return {
        "kind": node_kind,
        "name": _get_class_name(source),
        "id": source["__id__"],
        "version": 1,
        "arguments": [],
        **fields,
    }


def _make_dict_node(nodes_by_key: dict[str, object]) -> Node:
    return {"kind": "dict", "pairs": [list(pair) for pair in nodes_by_key.items()]}
