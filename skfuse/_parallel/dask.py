"""Distribute a computation on many images over the workers of joblib's Dask backend."""

import math
import sys
from collections.abc import Callable, Sequence

import joblib
import numpy as np

from .mapping import iter_batches

_MIN_IMAGES_PER_TASK = 32
_MAX_IMAGES_PER_TASK = 1024
_TASKS_PER_WORKER = 4


def should_use_dask(n_images: int) -> bool:
    """Return whether Dask is joblib's backend, and a client has more images than one task takes."""
    backend, _ = joblib.parallel.get_active_backend()
    if type(backend).__name__ != "DaskDistributedBackend":
        return False
    return n_images > _MIN_IMAGES_PER_TASK and not _is_dask_worker()


def map_on_cluster[Argument, Item](
    shared_argument: Argument,
    function: Callable[[Argument, list[Item]], np.ndarray],
    images: Sequence[Item],
) -> np.ndarray:
    """Call `function(shared_argument, batch)` on batches of `images`; concatenate the results."""
    worker_count = joblib.effective_n_jobs(-1)
    batch_size = math.ceil(len(images) / worker_count / _TASKS_PER_WORKER)
    batch_size = int(np.clip(batch_size, _MIN_IMAGES_PER_TASK, _MAX_IMAGES_PER_TASK))
    make_task = joblib.delayed(function)
    tasks = (make_task(shared_argument, batch) for batch in iter_batches(images, batch_size))
    batch_results = joblib.Parallel(n_jobs=-1, batch_size=1)(tasks)
    return np.concatenate(batch_results)


def _is_dask_worker() -> bool:
    try:
        sys.modules["distributed"].get_worker()
    except ValueError:
        return False
    return True
