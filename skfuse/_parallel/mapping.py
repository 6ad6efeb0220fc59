"""Lazy batching, and an ordered, lazy map on threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import batched
from numbers import Integral

import joblib

from .thread_pool import PersistentThreadPool


def resolve_thread_count(n_jobs: int | None) -> int:
    """Return the thread count for `n_jobs`. None means OMP_NUM_THREADS if set, else all cores."""
    if n_jobs is None:
        thread_limit = os.environ.get("OMP_NUM_THREADS", "")  # joblib sets this in its workers
        return max(1, int(thread_limit)) if thread_limit.isdigit() else joblib.cpu_count()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer; got {n_jobs!r}.")
    if n_jobs > 0:
        return int(n_jobs)
    return max(1, joblib.cpu_count() + 1 + int(n_jobs))  # -1 means all cores, as in joblib


def iter_batches[Item](items: Iterable[Item], batch_size: int) -> Iterator[list[Item]]:
    """Iterate over `items` in lists of `batch_size`; the last list may be shorter."""
    return map(list, batched(items, batch_size))


def map_in_threads[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    n_jobs: int | None,
    *,
    min_prefetch_count: int = 0,
    initializer: Callable[[], None] | None = None,
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, in order.

    Twice as many items as threads are prefetched, or `min_prefetch_count` items if that is more.
    With `initializer`, a thread initializer, the calls run on persistent threads, which keep their
    thread-local state between maps.
    """
    worker_count = resolve_thread_count(n_jobs)
    if worker_count == 1 and not min_prefetch_count:
        yield from map(function, items)
        return
    prefetch_count = max(min_prefetch_count, 2 * worker_count)
    pending_futures: deque[Future[Result]] = deque()
    pool = (
        PersistentThreadPool(worker_count, initializer)
        if initializer
        else ThreadPoolExecutor(worker_count)
    )
    try:
        for item in items:
            pending_futures.append(pool.submit(function, item))
            if len(pending_futures) > prefetch_count:
                yield pending_futures.popleft().result()
        while pending_futures:
            yield pending_futures.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
