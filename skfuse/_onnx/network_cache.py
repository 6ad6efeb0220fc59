"""Choose which networks run in ONNX Runtime, and keep them for the lifetime of the process."""

import ctypes
import os
import threading
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from .._cache.store import CacheOption
from .._parallel.mapping import resolve_thread_count
from .._utils.hashing import compute_digest
from .._utils.lazy import LazyModule
from .description import NetworkDescription, OnnxExportError
from .template_store import UNEXPORTABLE, find_template, trace_in_subprocess

if TYPE_CHECKING:
    import onnx

    from . import sessions
else:
    onnx = LazyModule("onnx")
    sessions = LazyModule(".sessions", __package__)

_MAX_CACHED_NETWORKS = 8
# Tracing takes 10 to 20 s on one core, and ONNX Runtime saves 5 to 20 ms an image.
_MIN_IMAGES_PER_CORE_TO_TRACE = 1000


class OnnxNetworkCache:
    """The most recently used networks. None stands for one that must run in torch."""

    def __init__(self) -> None:
        self._networks: dict[str, sessions.OnnxNetwork | None] = {}  # least recently used first
        self._lock = threading.Lock()

    def find_network(
        self, description: NetworkDescription, cache_option: CacheOption, image_count: int
    ) -> sessions.OnnxNetwork | None:
        """Return the network, or None if torch should compute these `image_count` images."""
        if not _is_runtime_installed():
            return None
        key = compute_digest(
            description.template_key, description.weights_digest, description.views
        )
        with self._lock:
            if key in self._networks:
                network = self._networks.pop(key)
            else:
                template = _get_template(description, cache_option, image_count)
                if template is None:
                    return None
                network = _load_network(description, template)
            self._networks[key] = network
            for evicted_key in list(self._networks)[:-_MAX_CACHED_NETWORKS]:
                del self._networks[evicted_key]
        return network

    def clear(self) -> None:
        """Release all networks."""
        with self._lock:
            self._networks.clear()

    def reset_after_fork(self) -> None:
        """Abandon the parent's sessions, whose threads do not exist in a forked child."""
        # Destroying a session joins its threads, so the child must keep it even at exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._networks))
        self._networks = {}
        self._lock = threading.Lock()


def _get_template(
    description: NetworkDescription, cache_option: CacheOption, image_count: int
) -> bytes | None:
    template = find_template(description.template_key, cache_option)
    images_per_core = image_count / resolve_thread_count(None)
    if template is None and images_per_core >= _MIN_IMAGES_PER_CORE_TO_TRACE:
        return trace_in_subprocess(description, description.load_weights(), cache_option)
    return template


def _load_network(description: NetworkDescription, template: bytes) -> sessions.OnnxNetwork | None:
    if template == UNEXPORTABLE:
        return None
    weights = description.load_weights()
    try:
        return sessions.OnnxNetwork(description, onnx.load_from_string(template), weights)
    except OnnxExportError:  # another release of timm may name the weights differently
        return None


@cache
def _is_runtime_installed() -> bool:
    """Return False in environments, such as GPU images, where skfuse runs without installation."""
    return all(find_spec(name) for name in ("onnx", "onnxruntime"))


onnx_networks = OnnxNetworkCache()
if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=onnx_networks.reset_after_fork)
