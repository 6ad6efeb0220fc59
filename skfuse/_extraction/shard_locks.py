"""File locks that partition the uncached images among processes that share a cache."""

import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator

from .._cache.array_store import ArrayStore
from .._images.references import ImageRef

_SHARD_COUNT = 32
_LOCK_TIMEOUT_SECONDS = 60  # a process that holds a lock for longer may be suspended
_POLL_INTERVAL_SECONDS = 0.02


class ShardLocks:
    """Assigns images to shards, and locks each shard in every array store while it is computed."""

    def __init__(self, refs_by_index: dict[int, ImageRef], array_stores: list[ArrayStore]) -> None:
        self._array_stores = array_stores
        self._pending_indices_by_shard: dict[int, list[int]] = defaultdict(list)
        for index, ref in refs_by_index.items():
            # A file's digest is unknown until it is read, so its path selects the shard.
            shard_key = (ref.path or ref.digest) if array_stores else ""
            shard = zlib.crc32(shard_key.encode(errors="replace")) % _SHARD_COUNT
            self._pending_indices_by_shard[shard].append(index)
        self._releases_by_last_index: dict[int, list[Callable[[], None]]] = {}
        self._deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS

    def has_pending_shards(self) -> bool:
        """Return whether `iter_locked_indices` has more indices to yield."""
        return bool(self._pending_indices_by_shard)

    def iter_locked_indices(self) -> Iterator[int]:
        """Lock each pending shard in turn, and yield its indices.

        A shard that another process has locked stays pending, unless the timeout has expired.
        """
        initial_shard_count = len(self._pending_indices_by_shard)
        timed_out = time.monotonic() > self._deadline
        for shard, indices in sorted(self._pending_indices_by_shard.items()):
            last_index = indices[-1]
            is_locked = self._try_lock_shard(shard, last_index)
            if not is_locked and not timed_out:
                self._release_shard(last_index)
                continue
            for array_store in self._array_stores:
                array_store.refresh_index()  # the previous lock owner may have stored outputs
            yield from self._pending_indices_by_shard.pop(shard)
            self._deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        if len(self._pending_indices_by_shard) == initial_shard_count:
            time.sleep(_POLL_INTERVAL_SECONDS)

    def mark_finished(self, indices: list[int]) -> None:
        """Release the shards that end in `indices`. Call it in the order of the yielded indices."""
        for index in indices:
            self._release_shard(index)

    def close(self) -> None:
        """Release all locks."""
        for last_index in list(self._releases_by_last_index):
            self._release_shard(last_index)

    def _try_lock_shard(self, shard: int, last_index: int) -> bool:
        """Return whether the shard's lock was acquired in every array store."""
        releases = []
        for array_store in self._array_stores:
            release_lock = array_store.store.try_lock(f"{shard:02x}", array_store.key)
            if release_lock is not None:
                releases.append(release_lock)
        self._releases_by_last_index[last_index] = releases
        return len(releases) == len(self._array_stores)

    def _release_shard(self, last_index: int) -> None:
        for release_lock in self._releases_by_last_index.pop(last_index, ()):
            release_lock()
