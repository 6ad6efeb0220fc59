"""Load a backbone's weights from a checkpoint in any common layout. A partial match is an error."""

import argparse
import inspect
import sys
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from safetensors.torch import load_file

StateDict = dict[str, torch.Tensor]

_PREFERRED_PREFIXES = ("ema", "teacher")  # if a checkpoint contains several copies of the network
_MAX_PREFIX_DEPTH = 5
_FILTER_FUNCTION_NAMES = ("checkpoint_filter_fn", "_filter_fn", "_filter_torchvision_pretrained")


class _StateMismatch(NamedTuple):
    """Why a state dict does not match a model. The best candidate sorts first."""

    tensor_count: int
    message: str


class _PlaceholderObject:
    """Replaces each object in a checkpoint that is neither a tensor nor a container."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def load_weights(model: Any, weights_file: Path) -> None:
    """Load a timm model that has no classifier, ignoring heads, optimizers and wrappers."""
    if weights_file.suffix == ".npz":
        model.load_pretrained(str(weights_file))
        return
    tensors = dict(_flatten_tensors(_read_checkpoint(weights_file)))
    state_by_prefix = _find_matching_states(model, tensors)
    preferred_prefixes = [
        prefix for prefix in state_by_prefix if any(word in prefix for word in _PREFERRED_PREFIXES)
    ]
    selected_prefixes = preferred_prefixes or list(state_by_prefix)
    if len(selected_prefixes) > 1:
        raise ValueError(
            f"it contains several matching networks, under the prefixes {selected_prefixes}; "
            "save only one"
        )
    model.load_state_dict(state_by_prefix[selected_prefixes[0]], strict=False)


def _find_matching_states(model: Any, tensors: StateDict) -> dict[str, StateDict]:
    """Return the state dicts in `tensors` that match `model`, by key prefix.

    Raises ValueError, with the closest candidate's mismatch, if there is none.
    """
    state_by_prefix: dict[str, StateDict] = {}
    mismatches = []
    for prefix in _list_candidate_prefixes(tensors):
        candidate_state = {
            name.removeprefix(prefix): tensor
            for name, tensor in tensors.items()
            if name.startswith(prefix)
        }
        try:
            candidate_state = _convert_to_timm_layout(model, candidate_state)
        except Exception as error:  # each family's conversion raises different types
            mismatches.append(_StateMismatch(len(tensors), repr(error)))
            continue
        mismatch = _find_state_mismatch(model, candidate_state)
        if mismatch is not None:
            mismatches.append(mismatch)
        elif not any(prefix.startswith(shorter_prefix) for shorter_prefix in state_by_prefix):
            state_by_prefix[prefix] = candidate_state
    if not state_by_prefix:
        raise ValueError(min(mismatches).message if mismatches else "it contains no tensors")
    return state_by_prefix


def _read_checkpoint(weights_file: Path) -> object:
    """Read a safetensors or PyTorch file, without executing any code that it references."""
    with weights_file.open("rb") as file:
        # Files in the Hub's cache have no suffix. A JSON header follows an 8-byte length.
        is_safetensors = file.read(9)[8:] == b"{"
    if is_safetensors:
        return load_file(weights_file)
    safe_globals: list[Any] = [argparse.Namespace]
    if zipfile.is_zipfile(weights_file):
        unsafe_names = torch.serialization.get_unsafe_globals_in_checkpoint(weights_file)
        safe_globals = [(_PlaceholderObject, name) for name in unsafe_names]
    with torch.serialization.safe_globals(safe_globals):
        return torch.load(weights_file, map_location="cpu", weights_only=True)


def _flatten_tensors(value: object, prefix: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the tensors in nested mappings, with their keys joined by dots."""
    if isinstance(value, torch.Tensor):
        yield prefix.removesuffix("."), value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _flatten_tensors(item, f"{prefix}{key}.")


def _list_candidate_prefixes(tensors: StateDict) -> list[str]:
    """List the key prefixes that at least 5% of the tensors have, shortest first."""
    prefix_counts: Counter[str] = Counter()
    for tensor_name in tensors:
        module_names = tensor_name.split(".")[:-1]
        max_depth = min(len(module_names), _MAX_PREFIX_DEPTH)
        for depth in range(max_depth + 1):
            prefix = "".join(f"{module_name}." for module_name in module_names[:depth])
            prefix_counts[prefix] += 1
    min_count = len(tensors) / 20
    frequent_prefixes = [prefix for prefix, count in prefix_counts.items() if count >= min_count]
    return sorted(frequent_prefixes, key=len)


def _convert_to_timm_layout(model: Any, state: StateDict) -> StateDict:
    """Apply the model family's checkpoint filter, which also resamples position embeddings."""
    entrypoint = timm.models.model_entrypoint(model.pretrained_cfg["architecture"])
    family_module = sys.modules[entrypoint.__module__]
    for function_name in _FILTER_FUNCTION_NAMES:
        filter_checkpoint = vars(family_module).get(function_name)
        if filter_checkpoint is not None:
            takes_model = len(inspect.signature(filter_checkpoint).parameters) > 1
            return filter_checkpoint(state, model) if takes_model else filter_checkpoint(state)
    return state


def _find_state_mismatch(model: Any, state: StateDict) -> _StateMismatch | None:
    """Check `state` for missing, misshapen and unexpected tensors, in that order."""
    model_state = {
        name: tensor
        for name, tensor in model.state_dict().items()
        if not name.endswith("num_batches_tracked")
    }
    missing_names = [name for name in model_state if name not in state]
    if missing_names:
        message = f"Missing key {missing_names[0]}, one of {len(missing_names)}"
        return _StateMismatch(len(missing_names), message)

    misshapen_names = [name for name in model_state if model_state[name].shape != state[name].shape]
    if misshapen_names:
        first_name = misshapen_names[0]
        actual_shape = tuple(state[first_name].shape)
        expected_shape = tuple(model_state[first_name].shape)
        message = f"{first_name} has shape {actual_shape}; expected {expected_shape}"
        return _StateMismatch(len(misshapen_names), message)

    # Extra tensors inside the backbone indicate another variant, such as ResNet-34 for ResNet-18.
    head_names = model.pretrained_cfg.get("classifier") or ()
    if isinstance(head_names, str):
        head_names = [head_names]
    backbone_roots = {_get_root_name(name) for name in model_state} | {"reg_token"}
    backbone_roots -= {_get_root_name(name) for name in head_names}
    expected_names = {*model.state_dict(), *dict(model.named_buffers())}
    unexpected_names = [
        name
        for name in state
        if name not in expected_names and _get_root_name(name) in backbone_roots
    ]
    if unexpected_names:
        message = f"it is for another architecture; unexpected key {unexpected_names[0]}"
        return _StateMismatch(len(unexpected_names), message)
    return None


def _get_root_name(dotted_name: str) -> str:
    return dotted_name.partition(".")[0]
