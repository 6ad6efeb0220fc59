"""Recovery from real signals, resource limits and permission errors, in child processes."""

import multiprocessing
import os
import resource
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.base import clone

from skfuse import FineTunedClassifier, FusedClassifier, load, save
from skfuse._embedding.network import PooledBackbone
from skfuse._training.optimizer_step import OptimizerStep
from skfuse.io import read_image

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")

PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
PROCESS_CONTEXT.set_forkserver_preload(
    ["pytest", "skfuse._embedding.timm_backend", "skfuse._persistence.archive"]
)
NOBODY_USER_ID = 65534

parametrize_signals = pytest.mark.parametrize(
    ("signal_number", "exit_code"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 1)]
)


def call_with_thread_count(thread_count, function, *arguments):
    # The thread count affects rounding, and Dask changes the one that children inherit.
    torch.set_num_threads(thread_count)
    function(*arguments)


def run_in_processes(function, *arguments, process_count=1):
    """Call `function` in concurrent child processes, and return their exit codes."""
    thread_count = max(1, torch.get_num_threads() // process_count)
    target_arguments = (thread_count, function, *arguments)
    processes = [
        PROCESS_CONTEXT.Process(target=call_with_thread_count, args=target_arguments)
        for _ in range(process_count)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
        process.kill()
    return [process.exitcode for process in processes]


def call_until_signal(signal_number, trigger, function, *arguments):
    """Call `function`, and raise the signal at `trigger`: (class, method name, call number)."""
    patched_class, method_name, call_number = trigger
    original_method = getattr(patched_class, method_name)
    call_count = 0
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def count_call(*method_arguments):
        nonlocal call_count
        call_count += 1
        if call_count == call_number:
            signal.raise_signal(signal_number)
        return original_method(*method_arguments)

    setattr(patched_class, method_name, count_call)
    function(*arguments)


@pytest.fixture
def cnn(cnn, cache_dir):
    return cnn.set_params(cache=cache_dir, device="cpu", precision="float32")


@pytest.fixture
def expected_features(cnn, paths):
    return clone(cnn).set_params(cache=False).fit_transform(paths)


@pytest.fixture
def model_path(tmp_path):
    """A saved model with the classes "a" and "b"."""
    save(FusedClassifier().fit([[0], [1]], ["a", "b"]), tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def new_model():
    return FusedClassifier().fit([[0], [1]], ["c", "d"])


@parametrize_signals
def test_interrupted_extraction_keeps_finished_batches(
    cnn, paths, expected_features, embedded, signal_number, exit_code
):
    cnn.set_params(batch_size=4, n_jobs=1)
    trigger = (PooledBackbone, "forward", 6)
    exit_codes = run_in_processes(
        call_until_signal, signal_number, trigger, cnn.fit_transform, paths
    )
    assert exit_codes == [exit_code]
    np.testing.assert_allclose(cnn.fit_transform(paths), expected_features, atol=1e-5)
    assert sum(embedded) == len(paths) - 5 * 4


@parametrize_signals
def test_interrupted_training_resumes_from_checkpoint(
    make_segmenter, lesions, cache_dir, monkeypatch, signal_number, exit_code
):
    model = make_segmenter(cache=cache_dir, device="cpu")
    images = lesions.images[:16]
    masks = lesions.masks[:16]
    expected_digest = clone(model).set_params(cache=False).fit(images, masks).weights_digest_
    trigger = (OptimizerStep, "run_step", 4)
    exit_codes = run_in_processes(
        call_until_signal, signal_number, trigger, model.fit, images, masks
    )
    assert exit_codes == [exit_code]

    step_calls = []
    original_run_step = OptimizerStep.run_step

    def record_step(*arguments):
        step_calls.append(arguments)
        original_run_step(*arguments)

    monkeypatch.setattr(OptimizerStep, "run_step", record_step)
    assert model.fit(images, masks).weights_digest_ == expected_digest
    assert len(step_calls) == 2


@parametrize_signals
def test_interrupted_save_keeps_previous_file(new_model, model_path, signal_number, exit_code):
    trigger = (Path, "replace", 1)
    exit_codes = run_in_processes(
        call_until_signal, signal_number, trigger, save, new_model, model_path
    )
    assert exit_codes == [exit_code]
    assert list(load(model_path).classes_) == ["a", "b"]
    save(new_model, model_path)
    assert list(load(model_path).classes_) == ["c", "d"]


def check_with_full_disk(cnn, paths, expected_features, new_model, model_path):
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    np.testing.assert_allclose(cnn.fit_transform(paths), expected_features, atol=1e-5)
    tuned_model = FineTunedClassifier(cnn, n_epochs=2).fit(paths[:8], [0, 1] * 4)
    assert len(tuned_model.history_) == 2
    with pytest.raises(OSError, match="too large"):
        save(new_model, model_path)


def test_full_disk_fails_only_save(cnn, paths, expected_features, new_model, model_path, cache_dir):
    exit_codes = run_in_processes(
        check_with_full_disk, cnn, paths, expected_features, new_model, model_path
    )
    assert exit_codes == [0]
    assert list(load(model_path).classes_) == ["a", "b"]
    assert not list(cache_dir.parent.rglob("*.tmp"))
    np.testing.assert_allclose(cnn.fit_transform(paths), expected_features, atol=1e-5)


def check_with_unwritable_cache(model, images):
    expected = model.set_params(cache=False).predict_proba(images)
    with tempfile.TemporaryDirectory() as directory:
        model.set_params(cache=directory).predict(images[:1])
        for path in [Path(directory), *Path(directory).rglob("*")]:
            path.chmod(0o555)
        user_id = os.geteuid()
        os.seteuid(user_id or NOBODY_USER_ID)  # root ignores permissions
        actual = model.predict_proba(images)
        os.seteuid(user_id)
        assert len(list(Path(directory).rglob("*.skf"))) == 1
    np.testing.assert_allclose(np.stack(actual), np.stack(expected), atol=1e-4)


def test_unwritable_cache_does_not_change_predictions(segmenter, lesions):
    assert run_in_processes(check_with_unwritable_cache, segmenter, lesions.images[:6]) == [0]


def test_truncated_entries_of_every_type_are_recomputed(cnn, paths, lesions, cache_dir):
    model = FineTunedClassifier(cnn, n_epochs=1, n_views=2)
    expected = model.fit(paths, lesions.target).predict_proba(paths)
    for entry_path in cache_dir.rglob("*.skf"):
        entry_path.write_bytes(entry_path.read_bytes()[:-3])
    actual = model.fit(paths, lesions.target).predict_proba(paths)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def check_and_count_images(cnn, paths, expected_features, counter_path):
    """Append one byte to `counter_path` for each image that reaches the network."""
    original_forward = PooledBackbone.forward

    def count_images(network, pixels):
        with counter_path.open("ab") as file:
            file.write(b"." * len(pixels))
        return original_forward(network, pixels)

    PooledBackbone.forward = count_images
    np.testing.assert_allclose(cnn.fit_transform(paths), expected_features, atol=1e-5)


def test_four_processes_compute_each_image_once(cnn, paths, expected_features, tmp_path):
    counter_path = tmp_path / "counter"
    exit_codes = run_in_processes(
        check_and_count_images, cnn, paths, expected_features, counter_path, process_count=4
    )
    assert exit_codes == [0] * 4
    assert counter_path.stat().st_size == len(paths)


def check_with_memory_limit(image_path):
    page_count = int(Path("/proc/self/statm").read_text().split()[0])
    used_bytes = page_count * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 50_000_000, resource.RLIM_INFINITY))
    with pytest.raises(ValueError, match=r"huge\.png.*too large"):
        read_image(image_path)


def test_oversized_image_is_rejected_before_allocation(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    assert run_in_processes(check_with_memory_limit, tmp_path / "huge.png") == [0]
