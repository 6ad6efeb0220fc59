"""Redirect torch's random functions from the global generator to a per-thread one."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_RANDOM_FUNCTIONS = {
    torch.bernoulli,
    torch.multinomial,
    torch.rand,
    torch.randint,
    torch.randn,
    torch.randperm,
    torch.Tensor.bernoulli_,
    torch.Tensor.normal_,
    torch.Tensor.uniform_,
}


class GeneratorOverrideMode(TorchFunctionMode):
    """A context in which the current thread's random functions use `generator`.

    timm's initialization, dropout and stochastic depth have no generator parameter.
    """

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self.generator = generator

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: tuple[type, ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if func is F.dropout and kwargs["training"] and kwargs["p"]:
            return self._apply_dropout(args[0], keep_probability=1 - kwargs["p"])
        accepts_generator = func in _RANDOM_FUNCTIONS or "generator" in kwargs
        if accepts_generator and kwargs.get("generator") is None:
            kwargs = {**kwargs, "generator": self.generator}
        return func(*args, **kwargs)

    def _apply_dropout(self, inputs: torch.Tensor, keep_probability: float) -> torch.Tensor:
        keep_mask = torch.empty_like(inputs).bernoulli_(keep_probability, generator=self.generator)
        return inputs * keep_mask / keep_probability


def use_seeded_generator(seed: int) -> GeneratorOverrideMode:
    """Return a context that uses a new CPU generator, for example to initialize a network."""
    return GeneratorOverrideMode(torch.Generator().manual_seed(seed))
