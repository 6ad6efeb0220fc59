"""The parts of `HybridSegmenter` that need torch, which importing this module loads."""

from functools import partial

import torch

from .._cache.store import ArrayDict
from .._extraction.views import list_flip_axes
from .._torch.device import DeviceConfig
from .._torch.inference import Network
from .._torch.model_cache import get_cached_network
from .._utils.hashing import compute_digest
from .architecture import Architecture
from .network import build_network
from .training import TrainingRun

__all__ = ["TrainingRun", "build_network", "get_logits_network"]


def get_logits_network(
    architecture: Architecture,
    weights: ArrayDict,
    weights_digest: str,
    average_flips: bool,
    device_config: DeviceConfig,
) -> Network:
    """Return this process's cached network, averaged over four flips if `average_flips` is set."""
    network_factory = partial(build_network, architecture, weights)
    network_key = compute_digest(architecture, weights_digest)
    network = get_cached_network(network_key, device_config, network_factory)
    return partial(_compute_logits, network, list_flip_axes(average_flips))


def _compute_logits(
    network: Network, flip_axes: list[list[int]], pixels: torch.Tensor
) -> torch.Tensor:
    logit_maps = [network(pixels.flip(axes)).flip(axes) for axes in flip_axes]
    return torch.cat(logit_maps, dim=1).float().mean(dim=1)
