"""Divide the cores among threads that each run a network."""

import operator
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module

from threadpoolctl import ThreadpoolController

from .mapping import map_in_threads, resolve_thread_count
from .thread_pool import PersistentThreadPool


class _ThreadShare(threading.local):
    """The cores of a pool thread. Other threads have all of them."""

    core_count: int | None = None
    is_torch_limited = True


_thread_share = _ThreadShare()


def get_core_count() -> int:
    """Return the number of cores that a network may use on the calling thread."""
    if _thread_share.core_count is not None:
        return _thread_share.core_count
    torch = sys.modules.get("torch")
    # Another thread may still be importing torch.
    if hasattr(torch, "get_num_threads"):
        return sys.modules["torch"].get_num_threads()
    return resolve_thread_count(None)


def make_thread_initializer(n_threads: int) -> Callable[[], None]:
    """Return a thread initializer that assigns 1 / `n_threads` of the caller's cores."""
    is_torch_imported = "torch" in sys.modules
    return partial(_assign_cores, max(1, get_core_count() // n_threads), is_torch_imported)


def limit_torch_threads() -> None:
    """Limit OpenMP to the calling thread's cores, if its initializer ran before torch's import."""
    if _thread_share.is_torch_limited:
        return
    # torch initializes a thread's OpenMP count on first use, which would override the limit.
    import_module("torch").get_num_threads()
    _find_openmp_runtimes().limit(limits=_thread_share.core_count)
    _thread_share.is_torch_limited = True


def run_concurrently[Result](jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """Call `jobs` concurrently, since a network does not saturate the cores with one image."""
    worker_count = min(len(jobs), resolve_thread_count(None))
    initializer = make_thread_initializer(len(jobs))
    return list(map_in_threads(operator.call, jobs, worker_count, initializer=initializer))


def call_on_pool_thread[Result](function: Callable[[], Result], n_threads: int = 1) -> Result:
    """Return `function()`, run on a pool thread with 1 / `n_threads` of the caller's cores."""
    with PersistentThreadPool(1, make_thread_initializer(n_threads)) as pool:
        return pool.submit(function).result()


def _assign_cores(core_count: int, is_torch_imported: bool) -> None:
    _thread_share.core_count = core_count
    _thread_share.is_torch_limited = False
    if is_torch_imported:
        limit_torch_threads()


@cache
def _find_openmp_runtimes() -> ThreadpoolController:
    """Find the OpenMP runtimes in which a limit applies only to the calling thread."""
    return ThreadpoolController().select(prefix=["libgomp", "libiomp", "libomp"])
