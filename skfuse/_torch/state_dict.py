"""Convert between a network's state dict and NumPy arrays."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from .._cache.store import ArrayDict


def to_arrays(network: nn.Module, names: Collection[str] | None = None) -> ArrayDict:
    """Copy the state dict of `network`, or only its tensors in `names`, to NumPy arrays."""
    return {
        name: tensor.cpu().numpy().copy()
        for name, tensor in network.state_dict().items()
        if not names or name in names
    }


def to_tensors(arrays: ArrayDict) -> dict[str, torch.Tensor]:
    """Copy NumPy arrays to tensors."""
    return {name: torch.tensor(array) for name, array in arrays.items()}


def load_arrays[Module: nn.Module](network: Module, arrays: ArrayDict) -> Module:
    """Load `arrays` into `network` and return it. Missing tensors become NaN, to expose any use."""
    state_dict = network.state_dict()
    unexpected_names = arrays.keys() - state_dict.keys()
    if unexpected_names:
        raise ValueError(
            f"The stored weights do not match the network: unexpected key {min(unexpected_names)}."
        )
    network.load_state_dict(to_tensors(arrays), strict=False)
    for missing_name in state_dict.keys() - arrays.keys():
        if state_dict[missing_name].is_floating_point():
            state_dict[missing_name].fill_(torch.nan)
    return network


class TensorUsageRecorder(TorchFunctionMode):
    """A context that records the arguments of torch functions, to find the weights in use."""

    def __init__(self) -> None:
        super().__init__()
        self._argument_ids: set[int] = set()

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: tuple[type, ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        for argument in (*args, *kwargs.values()):
            if isinstance(argument, list | tuple):
                self._argument_ids.update(map(id, argument))
            else:
                self._argument_ids.add(id(argument))
        return func(*args, **kwargs)

    def get_used_names(self, network: nn.Module) -> set[str]:
        """Return the state-dict keys of the tensors that were passed to a torch function."""
        state_dict = network.state_dict(keep_vars=True)
        return {name for name, tensor in state_dict.items() if id(tensor) in self._argument_ids}
