"""The outputs of one-image requests share batch files."""

import numpy as np
import pytest

from skfuse._cache import array_store
from skfuse._cache.array_store import ArrayStore
from skfuse._cache.store import CacheStore

JOB_KEY = "a" * 64
DIGESTS = [f"{index:064x}" for index in range(50)]


def open_in_new_process(directory, **options):
    array_store._get_index.cache_clear()
    return ArrayStore(CacheStore(directory, **options), JOB_KEY, np.dtype(np.int64))


def list_values(store):
    return [int(output[0]) for output in store.get(DIGESTS).values()]


@pytest.fixture
def store(tmp_path):
    filled_store = open_in_new_process(tmp_path)
    for index, digest in enumerate(DIGESTS):
        filled_store.put({digest: np.array([index])})
    return filled_store


def test_requests_share_one_file(store, tmp_path):
    assert len(list(tmp_path.rglob("*.skf"))) == 1


def test_another_process_reads_every_output(store, tmp_path):
    assert list_values(open_in_new_process(tmp_path)) == list(range(50))


def test_rebuilt_index_has_every_output(store, tmp_path):
    next(tmp_path.rglob("*.index")).unlink()
    assert list_values(open_in_new_process(tmp_path)) == list(range(50))


def test_evicted_file_is_replaced(store, tmp_path):
    next(tmp_path.rglob("*.skf")).unlink()
    store.put({DIGESTS[0]: np.array([7])})
    assert list_values(store) == [7]


def test_truncated_file_loses_only_its_last_output(store, tmp_path):
    path = next(tmp_path.rglob("*.skf"))
    path.write_bytes(path.read_bytes()[:-1])
    assert list_values(store) == list(range(49))


def test_read_only_store_lists_the_files_once(store, tmp_path, monkeypatch):
    next(tmp_path.rglob("*.index")).unlink()
    read_only_store = open_in_new_process(tmp_path, is_read_only=True)
    monkeypatch.setattr(ArrayStore, "_index_file", None)
    read_only_store.refresh_index()
    assert list_values(read_only_store) == list(range(50))
