"""On-disk store of one job's output arrays, keyed by image digest.

A batch contains a record count, one record for each output, and then the outputs' bytes. It has
its own file, unless it has one output: a server's requests share files, since eviction lists them.
An append-only index repeats each batch's file name, records and offset on one line, so that a
lookup does not list the directory. A missing index is rebuilt from the batch files.
"""

import os
import re
import secrets
import struct
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .store import CacheStore, get_index_path

_COUNT_STRUCT = struct.Struct(">I")
_RECORD_STRUCT = struct.Struct(">32sII")  # image digest, length, checksum
_INDEX_LINE_PATTERN = re.compile(
    rb"^([0-9a-f]{64}\.skf) ((?:[0-9a-f]{%d})+)(?: (\d+))?$" % (2 * _RECORD_STRUCT.size), re.M
)


class _RecordLocation(NamedTuple):
    file_name: str
    offset: int
    length: int
    checksum: int


@dataclass
class _Index:
    """The part of an index file that this process has read."""

    locations: dict[str, _RecordLocation] = field(default_factory=dict)
    inode: int = 0
    read_offset: int = 0
    rebuilt_mtime_ns: int = 0  # of the directory, when a read-only store last listed it
    shared_file_name: str = ""  # of the file to which this process appends single outputs

    def add_records(self, file_name: str, records: bytes, batch_offset: int) -> None:
        """Register the outputs of the batch that starts at `batch_offset` in a file."""
        offset = batch_offset + _COUNT_STRUCT.size + len(records)
        for image_digest, length, checksum in _RECORD_STRUCT.iter_unpack(records):
            location = _RecordLocation(file_name, offset, length, checksum)
            self.locations[image_digest.hex()] = location
            offset += length

    def read_new_lines(self, path: Path) -> None:
        """Register the complete lines that were appended to `path` since the last call."""
        with path.open("rb") as file:
            file_status = os.fstat(file.fileno())
            if file_status.st_ino != self.inode or file_status.st_size < self.read_offset:
                self.inode = file_status.st_ino
                self.read_offset = 0
            start_offset = file.seek(self.read_offset)
            complete_lines = file.read().rpartition(b"\n")[0]
        self.read_offset = start_offset + len(complete_lines)
        for file_name, records, batch_offset in _INDEX_LINE_PATTERN.findall(complete_lines):
            shared_name = sys.intern(file_name.decode())
            self.add_records(shared_name, bytes.fromhex(records.decode()), int(batch_offset or 0))


class ArrayStore:
    """One job's output arrays by image digest. An OSError counts as a cache miss."""

    def __init__(self, store: CacheStore, key: str, dtype: np.dtype) -> None:
        self.store = store
        self.key = key
        self.dtype = dtype
        self._directory = store.root / key[:2] / key
        self._index_path = get_index_path(self._directory)
        self._index = _get_index(self._directory)
        self.refresh_index()

    def __contains__(self, image_digest: str | None) -> bool:
        return image_digest in self._index.locations

    def refresh_index(self) -> None:
        """Register the outputs that other processes have added."""
        with suppress(OSError):
            if self._index_path.exists():
                self._index.read_new_lines(self._index_path)
            else:
                self._rebuild_index()

    def get(self, image_digests: Iterable[str]) -> dict[str, np.ndarray]:
        """Return the outputs that are stored and that pass their checksum, by image digest."""
        locations_by_file: dict[str, dict[str, _RecordLocation]] = defaultdict(dict)
        for image_digest in image_digests:
            location = self._index.locations.get(image_digest)
            if location:
                locations_by_file[location.file_name][image_digest] = location
        outputs = {}
        for file_name, locations in locations_by_file.items():
            outputs.update(self._read_outputs(self._directory / file_name, locations))
        return outputs

    def put(self, outputs: dict[str, np.ndarray]) -> None:
        """Write `outputs`, keyed by image digest, as one batch."""
        records = b""
        contents = []
        for image_digest, output in outputs.items():
            content = output.tobytes()
            checksum = self._compute_checksum(image_digest, content)
            records += _RECORD_STRUCT.pack(bytes.fromhex(image_digest), len(content), checksum)
            contents.append(content)
        batch = b"".join([_COUNT_STRUCT.pack(len(outputs)), records, *contents])
        location = self._write_batch(batch, is_shared=len(outputs) == 1)
        if location is not None:
            if not self._index_path.exists():
                self.refresh_index()
            file_name, batch_offset = location
            self._append_to_index(file_name, records, batch_offset)

    def _write_batch(self, batch: bytes, is_shared: bool) -> tuple[str, int] | None:
        """Return the file name and the offset at which `batch` was written, or None on failure."""
        file_name = self._index.shared_file_name
        if is_shared and file_name:
            batch_offset = self.store.extend_file(self._directory / file_name, batch)
            if batch_offset is not None:
                return file_name, batch_offset
        file_name = f"{secrets.token_hex(32)}.skf"
        if not self.store.write_file(self._directory / file_name, batch):
            return None
        if is_shared:
            self._index.shared_file_name = file_name
        return file_name, 0

    def _read_outputs(
        self, path: Path, locations: dict[str, _RecordLocation]
    ) -> dict[str, np.ndarray]:
        """Read outputs from one batch file, and delete the file if it is corrupt."""
        outputs = {}
        with suppress(OSError), path.open("rb", buffering=0) as file:
            file_size = os.fstat(file.fileno()).st_size
            for image_digest, location in locations.items():
                file.seek(location.offset)
                content = file.read(min(location.length, file_size))
                if self._compute_checksum(image_digest, content) == location.checksum:
                    outputs[image_digest] = np.frombuffer(content, self.dtype)
            os.utime(path)  # eviction removes the least recently used files
        for image_digest in locations.keys() - outputs.keys():
            self._index.locations.pop(image_digest, None)
            self.store.delete_file(path)  # a rebuilt index could prefer it to its replacement
        return outputs

    def _rebuild_index(self) -> None:
        if self.store.is_read_only:  # it writes no index, and must not list the files on each call
            mtime_ns = self._directory.stat().st_mtime_ns
            if mtime_ns == self._index.rebuilt_mtime_ns:
                return
            self._index.rebuilt_mtime_ns = mtime_ns
        self._index.locations = {}  # forgets the evicted outputs
        for path in self._directory.glob("*.skf"):
            with suppress(OSError, struct.error):
                self._index_file(path)

    def _index_file(self, path: Path) -> None:
        file_size = path.stat().st_size
        with path.open("rb") as file:
            while file.tell() < file_size:
                batch_offset = file.tell()
                [record_count] = _COUNT_STRUCT.unpack(file.read(_COUNT_STRUCT.size))
                records = file.read(min(record_count * _RECORD_STRUCT.size, file_size))
                if not records:
                    return
                self._append_to_index(path.name, records, batch_offset)
                lengths = [length for _, length, _ in _RECORD_STRUCT.iter_unpack(records)]
                file.seek(sum(lengths), os.SEEK_CUR)

    def _append_to_index(self, file_name: str, records: bytes, batch_offset: int) -> None:
        self._index.add_records(file_name, records, batch_offset)
        offset_field = f" {batch_offset}" if batch_offset else ""
        # The leading newline ends any partial line that a full disk left.
        line = f"\n{file_name} {records.hex()}{offset_field}\n"
        self.store.append_to_file(self._index_path, line.encode())

    def _compute_checksum(self, image_digest: str, content: bytes) -> int:
        """Include the job key and the image digest, so that a misplaced output fails the check."""
        return zlib.crc32(content, zlib.crc32((self.key + image_digest).encode()))


@lru_cache(maxsize=16)
def _get_index(directory: Path) -> _Index:
    return _Index()
