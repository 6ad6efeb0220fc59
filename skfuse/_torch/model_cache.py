"""A per-process cache of networks that are ready for inference. Estimators store only arrays."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._onnx.network_cache import onnx_networks
from .._utils.lazy import LazyModule

if TYPE_CHECKING:
    import torch
    from torch import nn

    from . import optimization
    from .device import DeviceConfig
else:  # `free_networks` is public, and importing it must not import torch
    torch = LazyModule("torch")
    optimization = LazyModule(".optimization", __package__)

_MAX_CACHED_NETWORKS = 6

_cached_networks: dict[tuple[str, DeviceConfig], nn.Module] = {}  # least recently used first
_cache_lock = threading.Lock()


def get_cached_network(
    network_key: str,
    device_config: DeviceConfig,
    build_network: Callable[[], nn.Module],
    *,
    optimize: bool = True,
) -> nn.Module:
    """Return the shared, read-only result of `build_network()`, which `network_key` identifies.

    With `optimize=False`, for a user's module, the network is frozen and moved to the device, but
    its layers are not rewritten.
    """
    cache_key = (network_key, device_config)
    with _cache_lock:
        network = _cached_networks.pop(cache_key, None)
        if network is None:
            network = build_network()
            if optimize:
                optimization.prepare_for_inference(network, device_config)
            else:
                network.requires_grad_(False).to(device_config.device)
        _cached_networks[cache_key] = network
        for evicted_key in list(_cached_networks)[:-_MAX_CACHED_NETWORKS]:
            del _cached_networks[evicted_key]
    return network


def free_networks() -> None:
    """Release the GPU and CPU memory of the networks that skfuse has cached in this process.

    Fitted estimators remain usable: they rebuild their networks on the next call.

    Examples
    --------
    >>> free_networks()
    """
    onnx_networks.clear()
    with _cache_lock:
        device_types = {device_config.device.type for _, device_config in _cached_networks}
        _cached_networks.clear()
    for device_type in device_types - {"cpu"}:
        getattr(torch, device_type).empty_cache()
