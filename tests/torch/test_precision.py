import numpy as np
import pytest
import torch

from skfuse import ModuleEmbedder
from skfuse._torch.device import CPU
from skfuse._torch.inference import launch_inference
from skfuse._torch.settings import disable_tf32, require_determinism

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CUDA = torch.device("cuda")


@pytest.fixture
def tf32_matmul():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


def get_cuda_precisions():
    operators = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn
    return {operator.fp32_precision for operator in operators}


def make_embedder(weight, precision):
    convolution = torch.nn.Conv2d(3, 2, 1, bias=False)
    torch.nn.init.constant_(convolution.weight, weight)
    return ModuleEmbedder(convolution, image_size=8, device="cpu", precision=precision, n_jobs=1)


def test_float16_overflow_is_retried_in_float32_for_that_image_only():
    images = np.full((2, 8, 8, 3), 120, np.uint8)
    images[1] = 255
    expected = make_embedder(2e4, "float32").fit_transform(images)
    actual = make_embedder(2e4, "float16").fit_transform(images)
    assert expected[1, 0] > np.finfo(np.float16).max
    np.testing.assert_allclose(actual[1], expected[1], rtol=1e-6)
    np.testing.assert_array_equal(actual[0], actual[0].astype(np.float16))


def test_overflow_in_float32_retry_raises(lesions):
    with pytest.raises(FloatingPointError, match=r"in torch\.float32"):
        make_embedder(np.inf, "float16").fit_transform(lesions.images[:2])


def test_float32_disables_tf32_and_restores_the_settings(tf32_matmul):
    with disable_tf32(CUDA, torch.float32):
        assert get_cuda_precisions() == {"ieee"}
    assert get_cuda_precisions() == {"tf32"}
    assert torch.get_float32_matmul_precision() == "high"
    assert torch.backends.cudnn.allow_tf32


def test_float16_does_not_disable_tf32(tf32_matmul):
    with disable_tf32(CUDA, torch.float16):
        assert get_cuda_precisions() == {"tf32"}


def test_tf32_stays_disabled_until_the_last_context_exits(tf32_matmul):
    with disable_tf32(CUDA, torch.float32):
        with disable_tf32(CUDA, torch.float32):
            pass
        assert get_cuda_precisions() == {"ieee"}


def test_cpu_inference_overrides_reduced_matmul_precision(tf32_matmul):
    precisions = []

    def record_precision(pixels):
        precisions.append(torch.backends.mkldnn.matmul.fp32_precision)
        return pixels

    launch_inference(record_precision, torch.zeros(1, 2, 2, 3), CPU, 8)
    assert precisions == ["ieee"]


def test_determinism_is_restored_after_a_cuda_step(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    with require_determinism(CUDA):
        assert torch.backends.cudnn.deterministic
        assert not torch.backends.cudnn.benchmark
    assert not torch.backends.cudnn.deterministic
    assert torch.backends.cudnn.benchmark
