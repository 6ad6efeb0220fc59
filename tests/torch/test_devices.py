import numpy as np
import pytest
import torch

from skfuse import free_networks
from skfuse._torch import device, model_cache
from skfuse._torch.inference import launch_inference


@pytest.fixture
def simulate_gpus(monkeypatch):
    """Makes torch report GPUs of these compute capabilities, and kernels for `arch_list`."""

    def patch_torch(*capabilities, arch_list=("sm_75", "sm_80", "sm_90")):
        stubs_by_name = {
            "is_available": lambda: True,
            "device_count": lambda: len(capabilities),
            "current_device": lambda: 0,
            "get_arch_list": lambda: list(arch_list),
            "get_device_name": lambda index: "Tesla P100",
            "get_device_capability": lambda gpu: capabilities[getattr(gpu, "index", gpu)],
        }
        for name, stub in stubs_by_name.items():
            monkeypatch.setattr(torch.cuda, name, stub)

    return patch_torch


def test_auto_device_falls_back_to_cpu_without_kernels(simulate_gpus):
    simulate_gpus((6, 0))
    with pytest.warns(UserWarning, match="no kernels for Tesla P100"):
        assert device.resolve_device("auto").type == "cpu"


def test_explicit_device_without_kernels_raises(simulate_gpus):
    simulate_gpus((6, 0))
    with pytest.raises(RuntimeError, match="no kernels for Tesla P100"):
        device.resolve_device("cuda")


def test_auto_device_skips_gpu_without_kernels(simulate_gpus):
    simulate_gpus((6, 0), (7, 5))
    with pytest.warns(UserWarning, match="skips it"):
        device_config = device.resolve_device_config("auto", "auto")
    assert device_config == (torch.device("cuda:1"), torch.float16)


@pytest.mark.parametrize(
    ("capability", "arch_list"),
    [((8, 9), ["sm_80"]), ((12, 0), ["compute_90"]), ((9, 0), ["gfx90a"])],
)
def test_gpu_with_compatible_kernels_is_selected(simulate_gpus, capability, arch_list):
    simulate_gpus(capability, arch_list=arch_list)
    assert device.resolve_device("auto") == torch.device("cuda:0")


@pytest.mark.parametrize("training", [False, True])
def test_auto_precision_is_float32_on_a_cpu_with_bfloat16_units(monkeypatch, training):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True}, raising=False)
    assert device.resolve_device_config("cpu", "auto", training=training).dtype == torch.float32


@pytest.mark.parametrize(
    ("capability", "training", "expected"),
    [((9, 0), False, torch.float16), ((9, 0), True, torch.bfloat16), ((7, 5), True, torch.float16)],
)
def test_auto_precision_on_cuda(simulate_gpus, capability, training, expected):
    simulate_gpus(capability)
    assert device.resolve_device_config("auto", "auto", training=training).dtype == expected


def test_fallback_to_the_cpu_uses_the_cpu_cache_key_and_batch_size(simulate_gpus, cnn, lesions):
    expected = cnn.set_params(device="cpu", precision="auto").fit(lesions.images[:1])._make_job()
    simulate_gpus((6, 0))
    with pytest.warns(UserWarning, match="no kernels"):
        job = cnn.set_params(device="auto")._make_job()
    assert job.key == expected.key
    assert job.batch_size == expected.batch_size


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")]
)
def test_out_of_memory_halves_the_batch(lesions, error):
    def run_network(pixels):
        if len(pixels) > 3:
            raise error
        return pixels[:, :, 0, 0]

    outputs = launch_inference(run_network, torch.tensor(lesions.images[:11]), device.CPU, 8)
    np.testing.assert_array_equal(list(outputs), lesions.images[:11, 0, 0])


def test_other_errors_are_not_retried():
    network_inputs = []

    def run_network(pixels):
        network_inputs.append(pixels)
        raise RuntimeError("shapes differ")

    with pytest.raises(RuntimeError, match="shapes"):
        launch_inference(run_network, torch.zeros(8, 2, 2, 3), device.CPU, 8)
    assert len(network_inputs) == 1


def test_free_networks_empties_cache_and_keeps_estimators_usable(cnn, segmenter, lesions):
    expected = cnn.set_params(cache=False).fit_transform(lesions.images[:2])
    segmenter.predict(lesions.images[:1])
    assert model_cache._cached_networks
    free_networks()
    assert not model_cache._cached_networks
    np.testing.assert_array_equal(cnn.transform(lesions.images[:2]), expected)
