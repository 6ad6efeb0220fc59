"""Atomic file replacement, which every writer in the library uses, and CSV and mask writers."""

import io
import os
import re
import secrets
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from PIL import Image, PngImagePlugin

from .overwrite_guard import check_not_protected
from .typing import FilePath

if TYPE_CHECKING:
    import pandas as pd

_RETRY_DELAYS_SECONDS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
_PRIVATE_MODE = 0o600
_DEFAULT_MODE = 0o666  # before the umask
# Text that starts with =, +, - or @ and is not a number.
_FORMULA_PATTERN = re.compile(r"(?![+-]?\d+(\.\d+)?([eE][+-]?\d+)?\Z)\s*[=+\-@]")


@contextmanager
def write_atomically(path: FilePath, *, disposable: bool = False) -> Iterator[BinaryIO]:
    """Yield a file whose content reaches `path` only if the block succeeds.

    An existing file keeps its permissions, and a symbolic link is followed. A device, a pipe or
    a file descriptor such as /dev/stdout is written to, never replaced.

    A `disposable` file is a cache entry: it is private to the user, and gets neither an fsync
    nor a retry.
    """
    path = Path(path)
    if disposable:
        writer = _write_disposable_file(path)
    else:
        check_not_protected(path)
        writer = _write_stream(path) if is_stream(path) else _write_regular_file(path)
    with writer as file:
        yield file


def replace_with_retries(source: Path, destination: Path) -> None:
    """Rename `source`, retrying while another process has either path open on Windows."""
    for delay_seconds in _RETRY_DELAYS_SECONDS:
        try:
            source.replace(destination)
        except PermissionError:
            time.sleep(delay_seconds)
        else:
            return
    source.replace(destination)


def is_stream(path: Path) -> bool:
    """Return whether `path` is a device, a pipe, a socket or an open file descriptor."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError, NotADirectoryError:
        return False
    if stat.S_ISREG(mode):
        return find_descriptor(path) is not None
    return not stat.S_ISDIR(mode)


def find_descriptor(path: Path) -> int | None:
    """Return the file descriptor that an existing path names, such as 1 for /dev/stdout."""
    if path.parent.resolve() == Path("/dev/fd").resolve():
        return int(path.name)
    if path.is_symlink():
        return find_descriptor(path.parent / path.readlink())
    return None


@contextmanager
def _write_stream(path: Path) -> Iterator[BinaryIO]:
    buffer = io.BytesIO()  # seekable, as ZipFile expects
    yield buffer
    # Reopening a descriptor by its path would truncate a file that the shell appends to.
    descriptor = find_descriptor(path)
    destination = path if descriptor is None else os.dup(descriptor)
    with open(destination, "wb") as stream:  # noqa: PTH123
        stream.write(buffer.getbuffer())


@contextmanager
def _write_regular_file(path: Path) -> Iterator[BinaryIO]:
    target_path = path.resolve()
    target_path.parent.mkdir(parents=True, exist_ok=True)
    is_replacement = target_path.exists()
    mode = target_path.stat().st_mode & _PRIVATE_MODE if is_replacement else _DEFAULT_MODE
    # A hidden name, so that the leftover file of a killed process is not listed as an image.
    with _reserve_temporary_path(target_path.with_name(".skfuse")) as temporary_path:
        with _create_file(temporary_path, mode) as file:
            if is_replacement:
                _copy_permissions(target_path, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        replace_with_retries(temporary_path, target_path)


@contextmanager
def _write_disposable_file(path: Path) -> Iterator[BinaryIO]:
    with _reserve_temporary_path(path) as temporary_path:
        with _create_file(temporary_path, _PRIVATE_MODE) as file:
            yield file
        temporary_path.replace(path)


@contextmanager
def _reserve_temporary_path(prefix: Path) -> Iterator[Path]:
    """Yield an unused path that starts with `prefix`, and delete its file if the block fails."""
    temporary_path = prefix.with_name(f"{prefix.name}.{secrets.token_hex(6)}.tmp")
    try:
        yield temporary_path
    except BaseException:
        with suppress(OSError):
            temporary_path.unlink()
        raise


def _create_file(path: Path, mode: int) -> BinaryIO:
    return open(path, "xb", opener=partial(os.open, mode=mode))


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the group, mode, access control list and owner, as far as the user is allowed to.

    If the group cannot be copied, `destination` stays private: the same mode would grant access
    to another group.
    """
    source_status = source.stat()
    destination_status = destination.stat()
    with suppress(OSError):
        if destination_status.st_gid != source_status.st_gid:
            os.chown(destination, -1, source_status.st_gid)
        shutil.copystat(source, destination)
        os.utime(destination)  # copystat also copied the timestamps
        if destination_status.st_uid != source_status.st_uid:
            os.chown(destination, source_status.st_uid, -1)


def write_csv(frame: pd.DataFrame, path: FilePath) -> None:
    """Write `frame` without its index, and with `escape_formula` applied to cells and headers."""
    escaped_frame = frame.map(escape_formula).rename(columns=escape_formula)
    with write_atomically(path) as file:
        escaped_frame.to_csv(file, index=False, errors="replace")


def escape_formula[Cell](cell: Cell) -> Cell | str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate (CSV injection)."""
    if isinstance(cell, str) and _FORMULA_PATTERN.match(cell):
        return f"'{cell}"
    return cell


def write_mask(mask: np.ndarray, path: FilePath, text_chunks: dict[str, str] | None = None) -> None:
    """Write a boolean mask as a grayscale PNG of 0 and 255, with `text_chunks` as its metadata."""
    png_info = PngImagePlugin.PngInfo()
    for keyword, text in (text_chunks or {}).items():
        png_info.add_text(keyword, text)
    with write_atomically(path) as file:
        Image.fromarray(mask * np.uint8(255)).save(file, "PNG", pnginfo=png_info)
