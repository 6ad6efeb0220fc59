"""The graph versions of the layers in `_fusion/heads/layers.py`.

Each takes the layer's parameters by name and the (n_samples, width) blocks, and returns the input
of the layer's last linear map, `out`.
"""

from collections.abc import Callable

from ..._cache.store import ArrayDict
from ..._fusion.prediction import list_block_pairs
from ..graph.tensor import Tensor, add_all, concatenate, stack
from ..graph.weights import multiply_matrix

type LayerFunction = Callable[[ArrayDict, list[Tensor]], Tensor]


def apply_layers(head: ArrayDict, blocks: list[Tensor], fusion: str) -> Tensor:
    """Return the logits of the `InteractionNetwork` whose parameters `head` stores."""
    parameters_by_term: dict[str, ArrayDict] = {}
    for name, array in head.items():
        if name.startswith("terms."):
            _, term_index, parameter_name = name.split(".", 2)
            parameters_by_term.setdefault(term_index, {})[parameter_name] = array
    term_logits = []
    for parameters in parameters_by_term.values():
        is_hidden = "layers.0.weight" in parameters
        apply_layer = _apply_hidden_layers if is_hidden else FUSION_LAYERS[fusion]
        term_logits.append(_apply_linear(parameters, "out", apply_layer(parameters, blocks)))
    return add_all(term_logits)


def _apply_linear(parameters: ArrayDict, module_name: str, features: Tensor) -> Tensor:
    outputs = multiply_matrix(features, parameters[f"{module_name}.weight"].T)
    bias = parameters.get(f"{module_name}.bias")
    return outputs if bias is None else outputs + bias


def _project_blocks(parameters: ArrayDict, blocks: list[Tensor]) -> list[Tensor]:
    return [
        _apply_linear(parameters, f"project.{index}", block) for index, block in enumerate(blocks)
    ]


def _apply_hidden_layers(parameters: ArrayDict, blocks: list[Tensor]) -> Tensor:
    features = concatenate(blocks, axis=1)
    module_index = 0
    while f"layers.{module_index}.weight" in parameters:
        features = _apply_linear(parameters, f"layers.{module_index}", features).apply("Gelu")
        module_index += 2  # skips the activation
    return features


def _apply_gated_layer(parameters: ArrayDict, blocks: list[Tensor]) -> Tensor:
    features = concatenate(blocks, axis=1)
    bottleneck = _apply_linear(parameters, "gate.0", features).apply("Gelu")
    return features * _apply_linear(parameters, "gate.2", bottleneck).apply("Tanh")


def _apply_attention_layer(parameters: ArrayDict, blocks: list[Tensor]) -> Tensor:
    rank = len(parameters["project.0.bias"]) // 3
    tokens = stack(_project_blocks(parameters, blocks), axis=1)
    query, key, value = tokens.split([rank] * 3)
    attention_weights = (query @ key.transpose(0, 2, 1) / rank**0.5).apply("Softmax", axis=2)
    return (value + attention_weights @ value).apply("Gelu").apply("Flatten")


def _apply_bilinear_layer(parameters: ArrayDict, blocks: list[Tensor]) -> Tensor:
    """Apply the layer that "bilinear" had in state versions 1 and 2."""
    projections = [projection.apply("Tanh") for projection in _project_blocks(parameters, blocks)]
    pairs = list_block_pairs(list(range(len(blocks))))
    products = [projections[first] * projections[second] for first, second in pairs]
    return concatenate(products, axis=1)


FUSION_LAYERS: dict[str, LayerFunction] = {
    "gated": _apply_gated_layer,
    "attention": _apply_attention_layer,
    "bilinear": _apply_bilinear_layer,
}
