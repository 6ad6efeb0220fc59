"""Memoize whole computations, such as training runs, across calls and processes."""

import sys
import time
from collections.abc import Callable
from functools import partial

from .._utils.hashing import compute_digest
from .store import ArrayDict, CacheOption, CacheStore, open_store

DECODER_VERSION = 3  # increment when the same file would decode or resize to different pixels

_POLL_INTERVAL_SECONDS = 0.1
_POLLS_BEFORE_MESSAGE = 100


def call_cached(
    cache: CacheOption, cache_key_fields: object, compute: Callable[[], ArrayDict]
) -> ArrayDict:
    """Return `compute()`, memoized. `cache_key_fields` must contain all of its inputs."""
    store = open_store(cache)
    if store is None:
        return compute()
    cache_key = compute_digest(DECODER_VERSION, cache_key_fields)
    entry = store.get(cache_key)
    if entry is None:
        entry = compute()
        store.put(cache_key, entry)
    return entry


def train_cached(
    cache: CacheOption,
    cache_key_fields: object,
    precision: str,
    train: Callable[[CacheStore | None, str], ArrayDict],
) -> ArrayDict:
    """Return `train(store, checkpoint_key)`, memoized, while equal calls elsewhere wait.

    `precision` is the name of a torch dtype. float16 and bfloat16 share a checkpoint key, so that
    a run can resume on a GPU that lacks bfloat16.
    """
    store = open_store(cache)
    is_float32 = precision == "torch.float32"
    checkpoint_key = compute_digest("checkpoint", DECODER_VERSION, cache_key_fields, is_float32)
    run_training = partial(train, store, checkpoint_key)
    if store is None:
        return run_training()
    release_lock = _wait_for_lock(store, checkpoint_key)
    try:
        entry = call_cached(cache, (cache_key_fields, precision), run_training)
        store.delete_entry(checkpoint_key)
        return entry
    finally:
        release_lock()


def _wait_for_lock(store: CacheStore, key: str) -> Callable[[], None]:
    """Block until the lock of `key` is acquired, and return a function that releases it."""
    poll_count = 0
    while True:
        release_lock = store.try_lock(key, key)
        if release_lock is not None:
            return release_lock
        if poll_count == _POLLS_BEFORE_MESSAGE:
            print("skfuse: waiting for another process that runs this training.", file=sys.stderr)
        time.sleep(_POLL_INTERVAL_SECONDS)
        poll_count += 1
