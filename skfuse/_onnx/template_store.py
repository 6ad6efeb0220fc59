"""Find a network's template in the package or in the cache, or trace it.

A model file only selects a template, by the digest of its architecture. It never supplies one.
"""

import gzip
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from joblib.externals.loky import ProcessPoolExecutor

from .._cache.store import ArrayDict, CacheOption, open_store
from .._utils.hashing import compute_digest
from .._utils.lazy import LazyModule
from .description import NetworkDescription

if TYPE_CHECKING:
    from . import tracing
else:
    tracing = LazyModule(".tracing", __package__)

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
UNEXPORTABLE = b""  # stands for the template of a network whose export failed
_ENTRY_NAME = "template"


def get_shipped_path(template_key: str) -> Path:
    """Return the path at which the package may contain a template."""
    return TEMPLATE_DIRECTORY / f"{template_key[:16]}.onnx.gz"


def read_shipped_template(template_key: str) -> bytes | None:
    """Return a serialized template of the package, or None if it has none for that key."""
    path = get_shipped_path(template_key)
    return gzip.decompress(path.read_bytes()) if path.exists() else None


def find_template(template_key: str, cache_option: CacheOption) -> bytes | None:
    """Return a shipped or cached template, `UNEXPORTABLE`, or None if it was never traced."""
    template = read_shipped_template(template_key)
    store = open_store(cache_option)
    if template is not None or store is None:
        return template
    entry = store.get(_make_cache_key(template_key))
    return None if entry is None else entry[_ENTRY_NAME].tobytes()


def trace_in_subprocess(
    description: NetworkDescription, weights: ArrayDict, cache_option: CacheOption
) -> bytes:
    """Return a new template, or `UNEXPORTABLE`, and cache it.

    In this process, tracing would disturb the threads that are running other networks.
    """
    try:
        with ProcessPoolExecutor(1) as executor:
            future = executor.submit(
                tracing.try_trace_template,
                description.build_module,
                weights,
                description.input_shape,
            )
            template = future.result() or UNEXPORTABLE
    except Exception:  # no process could start or finish, which says nothing about the network
        return UNEXPORTABLE
    store = open_store(cache_option)
    if store is not None:
        entry = {_ENTRY_NAME: np.frombuffer(template, np.uint8)}
        store.put(_make_cache_key(description.template_key), entry)
    return template


def _make_cache_key(template_key: str) -> str:
    return compute_digest("template", template_key, _get_library_versions())


@cache
def _get_library_versions() -> list[str]:
    """Return the versions that may change a template, or make its export succeed."""
    return [version("torch"), version("timm")]
