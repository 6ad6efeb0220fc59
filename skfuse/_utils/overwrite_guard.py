"""Prevent a command from overwriting a file that it reads, or one output with another.

Reads are observed through Python's "open" audit event, so a loader does not have to declare the
tables, annotations or weights that it discovers.
"""

import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from .typing import FilePath

# (device, inode), or else a normalized path.
type FileKey = tuple[int, int] | str


class OverwriteGuard:
    """The input and output files of one run. Adding a file that conflicts raises ValueError."""

    def __init__(self) -> None:
        self._inputs: dict[FileKey, FilePath] = {}
        self._outputs: dict[FileKey, FilePath] = {}

    def add_input(self, path: FilePath) -> None:
        """Register a file that the run reads."""
        file_key = _get_file_key(path)
        if file_key is None:
            return
        self._inputs[file_key] = path
        output_path = _find_path(self._outputs, file_key)
        if output_path is not None:
            self.check_not_input(output_path)

    def add_output(self, path: FilePath) -> None:
        """Register a file that the run will write."""
        self.check_not_input(path)
        file_key = _get_file_key(path)
        if file_key is None:
            return
        other_path = _find_path(self._outputs, file_key)
        if other_path is not None:
            raise ValueError(
                f"The outputs '{other_path}' and '{path}' are the same file; choose another path."
            )
        self._outputs[file_key] = path

    def check_not_input(self, output_path: FilePath) -> None:
        """Raise if writing `output_path` would overwrite an input."""
        input_path = _find_path(self._inputs, _get_file_key(output_path))
        if input_path is not None:
            raise ValueError(
                f"The output '{output_path}' is already an input ('{input_path}'); choose "
                "another output path."
            )


class _ReadAborted(BaseException):
    """Raised on reading an output. Not an Exception, which loaders report as a corrupt file."""


# Not a context variable: worker threads read and write on behalf of the command.
_active_guards: list[OverwriteGuard] = []
_is_tracking_reads = ContextVar("is_tracking_reads", default=True)


@contextmanager
def protect_inputs() -> Iterator[OverwriteGuard]:
    """Yield a guard to which every file that the process opens for reading is added as an input."""
    _install_audit_hook()
    guard = OverwriteGuard()
    _active_guards.append(guard)
    try:
        yield guard
    except _ReadAborted as error:
        raise ValueError(str(error)) from None
    finally:
        _active_guards.remove(guard)


@contextmanager
def ignore_reads() -> Iterator[None]:
    """Let this thread inspect files, such as earlier outputs, without making them inputs."""
    token = _is_tracking_reads.set(False)
    try:
        yield
    finally:
        _is_tracking_reads.reset(token)


def register_outputs(paths: list[Path]) -> None:
    """Add `paths` to the outputs of the active guards."""
    for guard in _active_guards:
        for path in paths:
            guard.add_output(path)


def register_inputs(paths: Sequence[FilePath]) -> None:
    """Add `paths` to the inputs of the active guards, before they are read."""
    for guard in _active_guards:
        for path in paths:
            guard.add_input(path)


def check_not_protected(path: FilePath) -> None:
    """Raise if `path` is an input of an active guard."""
    for guard in _active_guards:
        guard.check_not_input(path)


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_record_read)  # once, because a hook cannot be removed


def _record_read(event: str, arguments: tuple) -> None:
    if event != "open" or not _active_guards or not _is_tracking_reads.get():
        return
    path, _, flags = arguments
    if isinstance(path, int) or flags & (os.O_WRONLY | os.O_RDWR):
        return
    try:
        register_inputs([os.fsdecode(path)])
    except ValueError as error:
        raise _ReadAborted(str(error)) from None


def _get_file_key(path: FilePath) -> FileKey | None:
    """Return a key that all names of a file share; None for a directory, device or pipe."""
    try:
        status = os.stat(path)  # noqa: PTH116 (runs for every opened file)
    except OSError:
        # The file may be created on a case-insensitive file system.
        return os.path.realpath(path).casefold()
    if not stat.S_ISREG(status.st_mode):
        return None
    if status.st_ino == 0:  # some network drives have no inode numbers
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _find_path(paths: dict[FileKey, FilePath], key: FileKey | None) -> FilePath | None:
    if key is None or key not in paths:
        return None
    # The inode number of a deleted file may have been reused.
    return paths[key] if _get_file_key(paths[key]) == key else None
