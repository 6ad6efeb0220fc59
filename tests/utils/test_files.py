"""Atomic file replacement, and the overwrite guard."""

import os
import stat

import pytest

from skfuse._utils import files
from skfuse._utils.files import write_atomically
from skfuse._utils.overwrite_guard import protect_inputs


@pytest.fixture
def output_path(tmp_path):
    path = tmp_path / "output.csv"
    path.write_bytes(b"old")
    return path


def write_new_content(path):
    with write_atomically(path) as file:
        file.write(b"new")


def deny_replace(monkeypatch, failure_count):
    original_replace = os.replace
    remaining_failures = iter(range(1, failure_count + 1))

    def replace_or_fail(source, destination):
        if next(remaining_failures, None):
            raise PermissionError(13, "Access is denied")
        original_replace(source, destination)

    monkeypatch.setattr(os, "replace", replace_or_fail)
    monkeypatch.setattr(files, "_RETRY_DELAYS_SECONDS", (0, 0))


@pytest.mark.parametrize("mode", [0o400, 0o600, 0o640, 0o666], ids=oct)
def test_temporary_file_and_result_keep_the_mode(output_path, mode):
    output_path.chmod(mode)
    with write_atomically(output_path) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
    assert stat.S_IMODE(output_path.stat().st_mode) == mode


def test_replacement_has_a_new_modification_time(output_path):
    os.utime(output_path, (0, 0))
    with write_atomically(output_path):
        pass
    assert output_path.stat().st_mtime > 0


def test_symlink_is_followed(output_path, tmp_path):
    link_path = tmp_path / "link.csv"
    link_path.symlink_to(output_path.name)
    write_new_content(link_path)
    assert link_path.is_symlink()
    assert output_path.read_bytes() == b"new"


def test_dangling_symlink_creates_its_target(tmp_path):
    (tmp_path / "link.csv").symlink_to("results/target.csv")
    write_new_content(tmp_path / "link.csv")
    assert (tmp_path / "results/target.csv").read_bytes() == b"new"


def test_transient_sharing_error_is_retried(output_path, monkeypatch):
    deny_replace(monkeypatch, failure_count=2)
    write_new_content(output_path)
    assert output_path.read_bytes() == b"new"


def test_persistent_sharing_error_leaves_only_the_old_file(output_path, monkeypatch):
    deny_replace(monkeypatch, failure_count=3)
    with pytest.raises(PermissionError):
        write_new_content(output_path)
    assert [path.read_bytes() for path in output_path.parent.iterdir()] == [b"old"]


def test_named_pipe_is_written_and_not_replaced(tmp_path):
    pipe_path = tmp_path / "pipe"
    os.mkfifo(pipe_path)
    with open(os.open(pipe_path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:  # noqa: PTH123
        write_new_content(pipe_path)
        assert reader.read() == b"new"
    assert pipe_path.is_fifo()


def test_descriptor_of_a_regular_file_is_appended_to(output_path):
    with output_path.open("ab") as file:
        write_new_content(f"/dev/fd/{file.fileno()}")
    assert output_path.read_bytes() == b"oldnew"


def test_file_read_under_a_guard_is_not_replaced(output_path):
    with protect_inputs():
        output_path.read_bytes()
        with pytest.raises(ValueError, match="already an input"):
            write_new_content(output_path)
    assert output_path.read_bytes() == b"old"


def test_guard_does_not_outlive_its_block(output_path):
    with protect_inputs():
        output_path.read_bytes()
    write_new_content(output_path)
    assert output_path.read_bytes() == b"new"
