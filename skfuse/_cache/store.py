"""The cache directory: checksummed entries, least-recently-used eviction and file locks."""

import json
import os
import re
import secrets
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from filelock import BaseFileLock, FileLock, Timeout
from platformdirs import user_cache_dir

from .._utils.files import write_atomically

ArrayDict = dict[str, np.ndarray]
CacheOption = bool | str | os.PathLike

DEFAULT_LIMIT_GB = 10
READ_ONLY = "read-only"  # the value of `cache` that reads the default directory and adds nothing

_CHECKSUM_SIZE = 4  # bytes at the start of an entry
_CACHE_FILE_PATTERN = re.compile(r"[0-9a-f]{64}\.(skf|index|lock|skf\.\w+\.tmp)")
_EVICTIONS_PER_LIMIT = 100  # expected eviction runs for each `limit_bytes` written
_EVICTION_TARGET_FRACTION = 0.9  # of `limit_bytes`
_MAX_EXTENDED_FRACTION = 0.0005  # of `limit_bytes`, since a file is evicted whole


class CacheStore:
    """Dictionaries of arrays by hexadecimal key. An OSError counts as a cache miss."""

    def __init__(self, directory: str | os.PathLike, *, is_read_only: bool = False) -> None:
        self.is_read_only = is_read_only
        self.root = Path(directory).expanduser() / "entries"
        limit_gb = os.environ.get("SKFUSE_CACHE_LIMIT_GB") or DEFAULT_LIMIT_GB
        try:
            self.limit_bytes = float(limit_gb) * 1e9
        except ValueError:
            raise ValueError(f"SKFUSE_CACHE_LIMIT_GB must be a number; got {limit_gb!r}.") from None

    def get(self, key: str) -> ArrayDict | None:
        """Return the entry for `key`, or None if it is missing or corrupt."""
        entry_path = self._get_entry_path(key)
        try:
            with open(entry_path, "rb", buffering=0) as file:  # noqa: PTH123
                stored_checksum = file.read(_CHECKSUM_SIZE)
                content = file.readall()
        except OSError:
            return None
        if stored_checksum != _compute_checksum(key, content):
            return None
        with suppress(OSError):
            os.utime(entry_path)  # eviction removes the least recently used files
        return safetensors.numpy.load(content)

    def put(self, key: str, entry: ArrayDict) -> None:
        """Write `entry` under `key`. A failed write is ignored."""
        contiguous_arrays = {name: np.asarray(array, order="C") for name, array in entry.items()}
        content = safetensors.numpy.save(contiguous_arrays)
        self.write_file(self._get_entry_path(key), _compute_checksum(key, content) + content)

    def delete_entry(self, key: str) -> None:
        """Delete the entry for `key`, if it exists."""
        self.delete_file(Path(self._get_entry_path(key)))

    def write_file(self, path: str | Path, content: bytes) -> bool:
        """Write a file under `root`, enforce the size limit, and return whether that succeeded."""
        if self.is_read_only:
            return False
        try:
            self._create_directory(os.path.dirname(path))  # noqa: PTH120
            with write_atomically(path, disposable=True) as file:
                file.write(content)
            self._enforce_limit(len(content))
        except OSError:
            return False
        return True

    def extend_file(self, path: Path, content: bytes) -> int | None:
        """Append `content` to an existing small file, and return its offset, or None on failure."""
        if self.is_read_only:
            return None
        try:
            with open(path, "ab", buffering=0, opener=_open_existing) as file:
                if file.tell() + len(content) > _MAX_EXTENDED_FRACTION * self.limit_bytes:
                    return None
                written_count = file.write(content)
                offset = file.tell() - written_count
            self._enforce_limit(written_count)
        except OSError:
            return None
        return offset if written_count == len(content) else None

    def append_to_file(self, path: Path, content: bytes) -> None:
        """Append `content` to a file in an existing directory under `root`, in one write."""
        if self.is_read_only:
            return
        open_private = partial(os.open, mode=0o600)
        with suppress(OSError), open(path, "ab", buffering=0, opener=open_private) as file:
            file.write(content)

    def delete_file(self, path: Path) -> bool:
        """Delete a file under `root`, and return whether it no longer exists."""
        if self.is_read_only:
            return False
        try:
            path.unlink(missing_ok=True)
        except OSError:  # on Windows, another process may have it open
            return False
        return True

    def try_lock(self, key: str, name: str) -> Callable[[], None] | None:
        """Acquire the lock `name` in the directory of `key`, without blocking.

        Returns a function that releases the lock, or None if the lock is already held.
        """
        if self.is_read_only:
            return lambda: None
        lock_directory = f"{self.root}/{key[:2]}"
        try:
            self._create_directory(lock_directory)
            # A soft lock, which is only a file, would outlive a process that is killed.
            lock = FileLock(f"{lock_directory}/{name}.lock", mode=0o600, fallback_to_soft=False)
            lock.acquire(blocking=False)
        except Timeout:
            return None
        except OSError, NotImplementedError:
            return lambda: None  # no locks on this file system: at worst, work is duplicated
        return partial(_release_lock, lock)

    def _get_entry_path(self, key: str) -> str:
        return f"{self.root}/{key[:2]}/{key}.skf"

    def _create_directory(self, directory: str) -> None:
        """Create `directory`, and its parents up to the cache directory, with mode 0o700."""
        if os.path.isdir(directory):  # noqa: PTH112
            return
        path = Path(directory)
        for ancestor in [*reversed(path.parents), path]:
            if ancestor.is_relative_to(self.root.parent):
                ancestor.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _enforce_limit(self, written_count: int) -> None:
        # Evicting at random spares the processes a shared counter of written bytes.
        random_fraction = secrets.randbits(32) / 2**32
        if random_fraction * self.limit_bytes < _EVICTIONS_PER_LIMIT * written_count:
            self._evict_files()

    def _evict_files(self) -> None:
        """Delete the least recently used files until the total size is at its target."""
        cache_files = []
        for path in self.root.glob("[0-9a-f][0-9a-f]/**/*"):
            if _CACHE_FILE_PATTERN.fullmatch(path.name):
                with suppress(OSError):  # another process may be evicting too
                    file_status = path.stat()
                    cache_files.append((file_status.st_mtime_ns, file_status.st_size, path))
        total_bytes = sum(file_size for _, file_size, _ in cache_files)
        excess_bytes = total_bytes - _EVICTION_TARGET_FRACTION * self.limit_bytes
        for _, file_size, path in sorted(cache_files):
            if excess_bytes <= 0:
                break
            if self.delete_file(path):
                excess_bytes -= file_size
                self.delete_file(get_index_path(path.parent))  # rebuilt on the next lookup
                with suppress(OSError):
                    path.parent.rmdir()  # only if it is empty


def get_index_path(job_directory: Path) -> Path:
    """Return the path of the index of a job's batch files."""
    return job_directory / f"{job_directory.name}.index"


def open_store(cache: CacheOption) -> CacheStore | None:
    """Return the store that an estimator's `cache` parameter selects, or None if it is False."""
    default_directory = os.environ.get("SKFUSE_CACHE_DIR") or user_cache_dir("skfuse")
    if isinstance(cache, str) and cache == READ_ONLY:
        return CacheStore(default_directory, is_read_only=True)
    if isinstance(cache, str | os.PathLike):
        return CacheStore(cache)
    if not isinstance(cache, bool | np.bool_):
        raise TypeError(f"cache must be True, False, {READ_ONLY!r} or a directory; got {cache!r}.")
    return CacheStore(default_directory) if cache else None


def pack_json(value: object) -> np.ndarray:
    """Serialize `value` as JSON in a uint8 array, which an entry can store."""
    return np.frombuffer(json.dumps(value).encode(), dtype=np.uint8)


def unpack_json(array: np.ndarray) -> Any:
    """Deserialize an array from `pack_json`."""
    return json.loads(array.tobytes())


def _compute_checksum(key: str, content: bytes) -> bytes:
    """Include the key, so that an entry stored under another key fails the check."""
    return zlib.crc32(content, zlib.crc32(key.encode())).to_bytes(_CHECKSUM_SIZE)


def _open_existing(path: str, flags: int) -> int:
    return os.open(path, flags & ~os.O_CREAT)


def _release_lock(lock: BaseFileLock) -> None:
    with suppress(OSError):
        Path(lock.lock_file).unlink()
    lock.release()
