"""The index of a job's batch files, and eviction."""

import os
from pathlib import Path

import numpy as np
import pytest

from skfuse._cache.array_store import ArrayStore, _get_index
from skfuse._cache.store import CacheStore

JOB_KEY = "a" * 64


def get_digest(number):
    return f"{number:064x}"


def open_in_new_process(cache_dir):
    _get_index.cache_clear()
    return ArrayStore(CacheStore(cache_dir), JOB_KEY, np.dtype("float32"))


def put_outputs(cache_dir, numbers):
    array_store = open_in_new_process(cache_dir)
    for number in numbers:
        array_store.put({get_digest(number): np.full(1000, number, np.float32)})


def get_stored_numbers(cache_dir):
    outputs = open_in_new_process(cache_dir).get(map(get_digest, range(50)))
    return sorted(int(output[0]) for output in outputs.values())


def test_lookup_does_not_list_the_directory(cache_dir, monkeypatch):
    put_outputs(cache_dir, range(5))
    with monkeypatch.context() as patch:
        patch.setattr(Path, "glob", lambda *_: pytest.fail("listed a directory"))
        assert get_stored_numbers(cache_dir) == [0, 1, 2, 3, 4]


def test_missing_index_is_rebuilt(cache_dir):
    put_outputs(cache_dir, range(3))
    next(cache_dir.rglob("*.index")).unlink()
    put_outputs(cache_dir, [3])
    assert get_stored_numbers(cache_dir) == [0, 1, 2, 3]


def test_partial_index_line_hides_only_its_own_batch(cache_dir):
    put_outputs(cache_dir, range(3))
    index_path = next(cache_dir.rglob("*.index"))
    index_path.write_bytes(index_path.read_bytes()[:-10])
    put_outputs(cache_dir, [3])
    assert get_stored_numbers(cache_dir) == [0, 1, 3]


def test_eviction_skips_an_undeletable_file(cache_dir, monkeypatch):
    put_outputs(cache_dir, [0])
    [open_path] = cache_dir.rglob("*.skf")
    original_unlink = os.unlink

    def unlink_unless_open(path, **options):
        if Path(path) == open_path:
            raise PermissionError(13, "The file is being used by another process")
        original_unlink(path, **options)

    monkeypatch.setattr(os, "unlink", unlink_unless_open)
    monkeypatch.setenv("SKFUSE_CACHE_LIMIT_GB", str(20_000 / 1e9))
    put_outputs(cache_dir, range(1, 30))
    assert sum(path.stat().st_size for path in cache_dir.rglob("*.skf")) <= 20_000
    assert 29 in get_stored_numbers(cache_dir)
