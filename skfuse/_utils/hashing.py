"""SHA-256 digests of files, arrays and parameters."""

import hashlib
import json
import os
import stat
import time
from typing import NamedTuple

import numpy as np

from .typing import FilePath

# A file that changed more recently than this could change again with the same timestamps.
_MTIME_RESOLUTION_NS = 2_000_000_000
_MAX_READ_BYTES = 64_000_000
_MAX_CACHED_DIGESTS = 2**18


class _FileState(NamedTuple):
    """The metadata that identifies one version of a file."""

    path: str
    device: int
    inode: int
    byte_count: int
    mtime_ns: int
    ctime_ns: int
    is_cacheable: bool  # whether any further change would alter the timestamps


_digest_cache: dict[_FileState, str] = {}


def compute_digest(*values: object) -> str:
    """Return the hexadecimal digest of JSON-serializable values and NumPy arrays, at any depth."""
    serialized_values = json.dumps(values, sort_keys=True, default=_serialize_numpy_value)
    return hashlib.sha256(serialized_values.encode()).hexdigest()


def compute_file_digest(path: FilePath) -> str:
    """Return the hexadecimal digest of a file's content, cached in memory until it changes."""
    file_state = _get_file_state(path)
    file_digest = _digest_cache.get(file_state)
    if file_digest is None:
        with open(path, "rb") as file:  # noqa: PTH123
            file_digest = hashlib.file_digest(file, "sha256").hexdigest()
        _store_digest(file_state, file_digest)
    return file_digest


def get_cached_file_digest(path: FilePath) -> str | None:
    """Return `compute_file_digest(path)` if it is cached in memory, and otherwise None."""
    return _digest_cache.get(_get_file_state(path))


def read_file(path: FilePath, *, hashed: bool) -> tuple[bytes | None, str | None]:
    """Return a file's content and digest.

    The content is None above `_MAX_READ_BYTES`, and the digest is None unless `hashed` is true.
    """
    file_state = _get_file_state(path)
    if file_state.byte_count > _MAX_READ_BYTES:
        file_digest = compute_file_digest(path) if hashed else None
        return None, file_digest
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        content = file.readall()
    if not hashed:
        return content, None
    file_digest = _digest_cache.get(file_state)
    if file_digest is None or _get_file_state(path) != file_state:
        file_digest = hashlib.sha256(content).hexdigest()
        _store_digest(file_state, file_digest)
    return content, file_digest


def _get_file_state(path: FilePath) -> _FileState:
    status = os.stat(path)  # noqa: PTH116 (building a Path would double the cost of a cache hit)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError(f"'{os.fspath(path)}' is not a file.")
    age_ns = time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns)
    return _FileState(
        os.fspath(path),
        status.st_dev,
        status.st_ino,
        status.st_size,
        status.st_mtime_ns,
        status.st_ctime_ns,
        is_cacheable=age_ns >= _MTIME_RESOLUTION_NS,
    )


def _store_digest(file_state: _FileState, file_digest: str) -> None:
    if len(_digest_cache) >= _MAX_CACHED_DIGESTS:
        _digest_cache.clear()
    if file_state.is_cacheable:
        _digest_cache[file_state] = file_digest


def _serialize_numpy_value(value: object) -> object:
    """Convert a NumPy scalar or array for `json.dumps`; an array's data becomes its digest."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype != object:
        data_digest = hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
        return [value.dtype.str, value.shape, data_digest]
    raise TypeError(
        f"Cannot digest a {type(value).__name__}: expected a JSON-serializable value or a NumPy "
        "array whose dtype is not object."
    )
