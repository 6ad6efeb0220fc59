"""The training loop: compatibility with CUDA graphs, reproducibility and parameter groups."""

from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from joblib import Parallel, delayed
from sklearn.base import clone
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from skfuse import FineTunedClassifier, FusedClassifier
from skfuse._torch.rng import use_seeded_generator
from skfuse._training import data_loader
from skfuse._training.optimizer_step import TrainingConfig
from skfuse._training.trainer import (
    Trainer,
    count_low_resolution_steps,
    make_parameter_groups,
    resolve_training_batch_size,
)


@pytest.fixture(params=["cnn", "vit", "segmenter"])
def model_and_data(request, make_segmenter, lesions):
    """An estimator that trains a network, with its X and y."""
    if request.param == "segmenter":
        return make_segmenter(cache=False), lesions.images[:16], lesions.masks[:16]
    embedder = request.getfixturevalue(request.param)
    use_context = request.param == "cnn"
    model = FineTunedClassifier(embedder, n_epochs=2, context_layers=use_context, cache=False)
    return model, lesions.images[:32], lesions.target[:32]


def get_weights_digest(model):
    return getattr(model, "weights_digest_", None) or model.as_embedder().weights_digest_


class RejectHostDataMode(TorchDispatchMode):
    """Fails if a tensor is created from Python numbers, which a CUDA graph cannot replay."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert func is not torch.ops.aten.lift_fresh.default
        return func(*args, **(kwargs or {}))


class StopTraining(Exception):
    pass


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_step_does_not_synchronize_with_host(model_and_data, precision, monkeypatch):
    def run_step_on_fake_tensors(trainer, *arguments):
        run_step = trainer._make_step(trainer.task.data_loader.image_shape[:2])
        run_step()  # initializes the optimizer's state, like the warm-up before a capture
        with FakeTensorMode(allow_non_fake_inputs=True) as fake_mode:
            # Reading a fake tensor's value raises, so a step that synchronized would fail.
            with pytest.raises(Exception, match="local_scalar_dense"):
                fake_mode.from_tensor(trainer.optimizer_step.step_count).item()
            run_step()
        raise StopTraining

    model, X, y = model_and_data
    monkeypatch.setattr(Trainer, "run", run_step_on_fake_tensors)
    with pytest.raises(StopTraining):
        model.set_params(precision=precision, batch_size=2).fit(X, y)


def test_step_uses_fixed_buffers_and_no_host_data(model_and_data, monkeypatch):
    original_make_step = Trainer._make_step
    buffer_layouts = set()

    def make_checked_step(trainer, input_size):
        run_step = original_make_step(trainer, input_size)

        def run_checked_step():
            pixels = trainer.batch_pixels
            buffer_layouts.add((pixels.shape, pixels.data_ptr(), trainer.batch_indices.data_ptr()))
            with RejectHostDataMode():
                run_step()

        return run_checked_step

    monkeypatch.setattr(Trainer, "_make_step", make_checked_step)
    model, X, y = model_and_data
    model.set_params(batch_size=7, n_epochs=1).fit(X, y)
    assert len(buffer_layouts) == 1


def test_concurrent_network_fits_equal_serial_fits(model_and_data):
    model, X, y = model_and_data

    def fit_with_seed(seed):
        return get_weights_digest(clone(model).set_params(random_state=seed).fit(X, y))

    global_rng_state = torch.get_rng_state()
    digests = Parallel(4, backend="threading")(map(delayed(fit_with_seed), range(4)))
    assert digests == [fit_with_seed(seed) for seed in range(4)]
    assert len(set(digests)) == 4
    assert torch.get_rng_state().equal(global_rng_state)


def test_concurrent_head_fits_equal_serial_fits():
    X = np.random.default_rng(0).normal(size=(60, 20))
    y = np.arange(60) % 3

    def fit_and_predict(seed):
        return FusedClassifier(hidden_layer_sizes=16, random_state=seed).fit(X, y).predict_proba(X)

    actual = Parallel(4, backend="threading")(map(delayed(fit_and_predict), range(8)))
    np.testing.assert_array_equal(actual, [fit_and_predict(seed) for seed in range(8)])


def test_timm_initialization_and_dropout_use_seeded_generator():
    def compute_output(seed):
        with use_seeded_generator(seed):
            model = timm.create_model("test_vit", drop_path_rate=0.5, drop_rate=0.5, img_size=32)
            return model(torch.ones(4, 3, 32, 32))

    global_rng_state = torch.get_rng_state()
    assert compute_output(0).equal(compute_output(0))
    assert not compute_output(0).equal(compute_output(1))
    assert torch.get_rng_state().equal(global_rng_state)


def test_streamed_and_preloaded_images_give_equal_weights(model_and_data, monkeypatch):
    model, X, y = model_and_data
    expected = get_weights_digest(model.fit(X, y))
    monkeypatch.setattr(data_loader, "_MAX_PRELOAD_BYTES", 0)
    assert get_weights_digest(model.fit(X, y)) == expected


def test_dry_step_does_not_change_the_weights(model_and_data, monkeypatch):
    model, X, y = model_and_data
    expected = get_weights_digest(model.set_params(n_epochs=1).fit(X, y))
    monkeypatch.setattr(Trainer, "_preload_images", Trainer._run_dry_step)
    assert get_weights_digest(model.fit(X, y)) == expected


@pytest.mark.parametrize(
    ("device_type", "multiprocessor_count", "expected"),
    [("cpu", 0, 200), ("cuda", 132, 0), ("cuda", 24, 200)],
)
def test_short_run_on_large_gpu_uses_one_input_size(
    monkeypatch, device_type, multiprocessor_count, expected
):
    properties = SimpleNamespace(multi_processor_count=multiprocessor_count)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
    config = TrainingConfig(
        n_epochs=1, batch_size=64, seed=0, one_cycle=True, average=True, low_resolution_fraction=0.5
    )
    assert count_low_resolution_steps(config, 400, torch.device(device_type)) == expected


@pytest.mark.parametrize(
    ("first_precision", "second_precision"), [("bfloat16", "float16"), ("float16", "bfloat16")]
)
def test_checkpoint_resumes_in_other_16_bit_precision(
    vit, lesions, monkeypatch, first_precision, second_precision
):
    original_run_epoch = Trainer._run_epoch
    started_epochs = []

    def interrupt_second_epoch(trainer, *arguments):
        started_epochs.append(len(trainer.history))
        if started_epochs == [0, 1]:
            raise KeyboardInterrupt
        original_run_epoch(trainer, *arguments)

    monkeypatch.setattr(Trainer, "_run_epoch", interrupt_second_epoch)
    X = lesions.images[:6]
    y = [0, 1] * 3
    model = FineTunedClassifier(vit, n_epochs=2)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(precision=first_precision).fit(X, y)
    assert len(model.set_params(precision=second_precision).fit(X, y).history_) == 2
    assert started_epochs == [0, 1, 1]


def test_norms_and_biases_have_no_weight_decay():
    model = timm.create_model("test_vit", num_classes=0)
    parameter_groups = make_parameter_groups(model, 1e-3, weight_decay=0.05, layer_decay=0.5)
    decay_by_id = {
        id(parameter): group["weight_decay"]
        for group in parameter_groups
        for parameter in group["params"]
    }
    assert decay_by_id[id(model.blocks[0].attn.qkv.weight)] == 0.05
    assert not any(decay_by_id[id(vector)] for vector in model.parameters() if vector.ndim == 1)


def test_layer_decay_lowers_learning_rates_from_the_peak():
    model = timm.create_model("test_vit", num_classes=0)
    parameter_groups = make_parameter_groups(model, 1e-3, weight_decay=0.05, layer_decay=0.5)
    learning_rates = [group["lr"] for group in parameter_groups]
    assert max(learning_rates) == 1e-3 > min(learning_rates)


@pytest.mark.parametrize(
    ("device_type", "n_samples", "expected"),
    [("cpu", 8000, 16), ("cuda", 8000, 64), ("cuda", 100, 16)],
)
def test_default_batch_size_depends_on_device_and_sample_count(device_type, n_samples, expected):
    assert resolve_training_batch_size(n_samples, torch.device(device_type), 16, 64) == expected
