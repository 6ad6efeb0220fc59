"""Cache hits and misses, corruption, eviction and locking."""

import errno
import os
import stat
import time
from pathlib import Path
from unittest.mock import Mock

import joblib
import numpy as np
import pytest
from PIL import Image

from skfuse._cache import memoization
from skfuse._cache.store import CacheStore
from skfuse._extraction import scheduler, shard_locks
from skfuse._extraction.job import Job
from skfuse._images.references import as_refs
from skfuse._utils import hashing


class MeanColorJob(Job):
    def __init__(self, *, delay_seconds, on_compute, **options):
        super().__init__(dtype=float, pixels="whole", n_jobs=2, **options)
        self.delay_seconds = delay_seconds
        self.on_compute = on_compute
        self.computed_images = []

    def compute(self, batch):
        for pixels in batch.pixels:
            self.computed_images.append(pixels)
            time.sleep(self.delay_seconds)
            self.on_compute()
            yield pixels.mean(axis=(0, 1))


def compute_means(
    images,
    *,
    cache=True,
    cache_key="mean",
    delay_seconds=0.0,
    on_compute=lambda: None,
    batch_size=4,
):
    """Return each image's mean color, and the number of cache misses."""
    job = MeanColorJob(
        delay_seconds=delay_seconds,
        on_compute=on_compute,
        cache_key_fields=cache_key,
        cache=cache,
        batch_size=batch_size,
    )
    [means] = scheduler.ExtractionScheduler(as_refs(images), "", False).compute_matrices([job])
    return means, len(job.computed_images)


def get_means(images, **options):
    return compute_means(images, **options)[0]


def count_misses(images, **options):
    return compute_means(images, **options)[1]


def train_dummy(store, checkpoint_key):
    return {"weight": np.ones(1)}


def test_each_distinct_image_is_computed_once_for_each_key(paths, lesions):
    means, miss_count = compute_means(paths[:10] * 2)
    assert miss_count == 10
    np.testing.assert_allclose(means[10:], lesions.images[:10].mean(axis=(1, 2)), rtol=1e-6)
    assert count_misses(paths[5:15]) == 5
    assert count_misses(paths[:10], cache_key="other") == 10


@pytest.mark.parametrize("trust_timestamps", [False, True])
def test_overwritten_file_is_recomputed(tmp_path, monkeypatch, trust_timestamps):
    if trust_timestamps:
        monkeypatch.setattr(hashing, "_MTIME_RESOLUTION_NS", 0)
    image_path = tmp_path / "a.bmp"
    for gray_level in (10, 20):  # the file size and the modification time stay the same
        Image.new("L", (8, 8), gray_level).save(image_path)
        os.utime(image_path, (1, 1))
        assert get_means([image_path])[0, 0] == gray_level
        if trust_timestamps:
            time.sleep(0.02)


def test_file_overwritten_during_compute_is_cached_under_original_digest(paths, lesions):
    original_content = Path(paths[0]).read_bytes()
    compute_means(paths[:1], on_compute=lambda: Image.new("L", (8, 8)).save(paths[0]))
    assert not get_means(paths[:1]).any()
    means, miss_count = compute_means([original_content])
    np.testing.assert_allclose(means[0], lesions.images[0].mean(axis=(0, 1)))
    assert miss_count == 0


def test_each_batch_is_stored_in_one_file(paths, cache_dir):
    compute_means(paths, batch_size=10)
    assert len(list(cache_dir.rglob("*.skf"))) == 6


def test_corrupt_entries_are_cache_misses(paths, cache_dir, monkeypatch):
    monkeypatch.setattr("skfuse._cache.store._MAX_EXTENDED_FRACTION", 0)  # a file for each image
    expected = get_means(paths[:4], batch_size=1)
    truncated_path, modified_path, replaced_path, intact_path = cache_dir.rglob("*.skf")
    truncated_path.write_bytes(b"")
    modified_path.write_bytes(modified_path.read_bytes()[:-1] + b"\x01")
    replaced_path.write_bytes(intact_path.read_bytes())
    actual, miss_count = compute_means(paths[:4])
    assert miss_count == 3
    np.testing.assert_array_equal(actual, expected)
    assert count_misses(paths[:4]) == 0


def test_disabled_cache_creates_no_directory(paths, cache_dir):
    compute_means(paths[:3], cache=False)
    assert not cache_dir.exists()


def test_invalid_cache_directory_does_not_change_outputs(paths):
    expected = get_means(paths[:3], cache=False)
    np.testing.assert_array_equal(get_means(paths[:3], cache=f"{paths[0]}/below"), expected)


def test_failed_write_leaves_no_files(paths, monkeypatch, cache_dir):
    expected = get_means(paths[:3], cache=False)
    disk_full_error = OSError(errno.ENOSPC, "No space left on device")
    monkeypatch.setattr(Path, "replace", Mock(side_effect=disk_full_error))
    np.testing.assert_array_equal(get_means(paths[:3]), expected)
    assert not [path for path in cache_dir.rglob("*") if path.is_file()]


def test_entries_are_private_and_contain_no_paths(paths, cache_dir):
    compute_means(paths[:3])
    for path in [cache_dir, *cache_dir.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
        assert path.is_dir() or b".png" not in path.read_bytes()


def test_eviction_enforces_limit_and_ignores_unrelated_files(paths, cache_dir, monkeypatch):
    monkeypatch.setenv("SKFUSE_CACHE_LIMIT_GB", "1e-6")
    unrelated_path = cache_dir / "entries" / "00" / "notes.skf"
    unrelated_path.parent.mkdir(parents=True)
    unrelated_path.write_text("x" * 5000)
    compute_means(paths)
    assert unrelated_path.exists()
    total_bytes = sum(path.stat().st_size for path in cache_dir.rglob("*.skf"))
    assert 0 < total_bytes - 5000 <= 1000


def test_processes_partition_the_images(paths, cache_dir):
    task = joblib.delayed(compute_means)(paths, cache=cache_dir, delay_seconds=0.03)
    (first_means, first_count), (second_means, second_count) = joblib.Parallel(2)([task, task])
    np.testing.assert_array_equal(first_means, second_means)
    assert first_count + second_count == len(paths)


def test_shard_lock_times_out(paths, monkeypatch):
    monkeypatch.setattr(shard_locks, "_LOCK_TIMEOUT_SECONDS", 0.1)
    nested_miss_counts = []
    compute_means(paths[:1], on_compute=lambda: nested_miss_counts.append(count_misses(paths[:1])))
    assert nested_miss_counts == [1]


@pytest.mark.parametrize(("cache", "expected_miss_count"), [(False, 20), (True, 10)])
def test_window_size_does_not_change_outputs(paths, monkeypatch, cache, expected_miss_count):
    expected = get_means(paths[:10] * 2, cache=False)
    monkeypatch.setattr(scheduler, "_LOOKUP_WINDOW_SIZE", 7)
    actual, miss_count = compute_means(paths[:10] * 2, cache=cache)
    np.testing.assert_array_equal(actual, expected)
    assert miss_count == expected_miss_count


def test_stale_lock_file_does_not_block_without_flock(cache_dir, monkeypatch):
    unsupported_error = OSError(errno.ENOSYS, "Function not implemented")
    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", Mock(side_effect=unsupported_error))
    monkeypatch.setattr(time, "sleep", None)
    releases_by_key = {}

    def lock_and_interrupt(store, checkpoint_key):
        releases_by_key[checkpoint_key] = store.try_lock(checkpoint_key, checkpoint_key)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        memoization.train_cached(True, "settings", "", lock_and_interrupt)
    [key] = releases_by_key
    (cache_dir / "entries" / key[:2] / f"{key}.lock").write_text("1\nanother host\n")
    assert memoization.train_cached(True, "settings", "", train_dummy)["weight"] == 1


def test_waiting_for_training_lock_is_reported_once(monkeypatch, capsys):
    lock_results = [None, None, None, lambda: None]
    monkeypatch.setattr(CacheStore, "try_lock", Mock(side_effect=lock_results))
    monkeypatch.setattr(memoization, "_POLLS_BEFORE_MESSAGE", 1)
    memoization.train_cached(True, "settings", "", train_dummy)
    assert capsys.readouterr().err.count("waiting for another process") == 1
