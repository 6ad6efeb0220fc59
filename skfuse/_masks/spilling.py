"""Collect full-size masks or probability maps, spilling them to disk above a memory limit."""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from typing import IO, NamedTuple

import numpy as np

_MEMORY_BYTES = 256_000_000


class _ArrayLocation(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int  # in bytes, from the start of the spill file


def collect_maps(indexed_maps: Iterable[tuple[int, np.ndarray]], map_count: int) -> np.ndarray:
    """Return an object array of shape (map_count,) from (index, 2-D array) pairs.

    The arrays after the first `_MEMORY_BYTES` are memory-mapped, copy-on-write, from an anonymous
    temporary file. They are ordinary, writable arrays that the operating system pages on demand.
    """
    maps = np.empty(map_count, object)
    spill_locations: dict[int, _ArrayLocation] = {}
    total_bytes = 0
    file_bytes = 0
    with ExitStack() as exit_stack:
        for index, array in indexed_maps:
            total_bytes += array.nbytes
            if total_bytes <= _MEMORY_BYTES:
                maps[index] = array
                continue
            if not spill_locations:
                spill_file = exit_stack.enter_context(tempfile.TemporaryFile())
            spill_locations[index] = _ArrayLocation(array.shape, array.dtype, file_bytes)
            _write_sparse_array(spill_file, array, file_bytes)
            file_bytes += array.nbytes
        if spill_locations:
            spill_file.truncate(file_bytes)
            memory_map = np.memmap(spill_file, mode="c")
            for index, location in spill_locations.items():
                maps[index] = np.ndarray(
                    location.shape, location.dtype, memory_map, location.offset
                )
    return maps


def _write_sparse_array(file: IO[bytes], array: np.ndarray, offset: int) -> None:
    """Write `array` at `offset`. Leading and trailing zero rows become holes in a sparse file."""
    nonzero_rows = np.flatnonzero(array.any(axis=1))
    if len(nonzero_rows) == 0:
        return
    first_row = int(nonzero_rows[0])
    last_row = int(nonzero_rows[-1])
    file.seek(offset + first_row * array[0].nbytes)
    file.write(np.ascontiguousarray(array[first_row : last_row + 1]).data)
