import numpy as np
import pytest
import torch
from torch import nn

from skfuse import ModuleEmbedder
from skfuse._extraction.views import list_views
from skfuse._onnx.description import OnnxExportError
from skfuse._onnx.models import make_onnx_model
from skfuse._onnx.sessions import create_session
from skfuse._torch.device import CPU
from skfuse._torch.inference import apply_test_time_augmentation


class ValueDependentModule(nn.Module):
    def forward(self, images):
        return images * 2 if images.sum() > 0 else images


class ExportDependentModule(nn.Module):
    def forward(self, images):
        return images * (2 if torch.compiler.is_exporting() else 1)


def make_job(module, **params):
    embedder = ModuleEmbedder(module, image_size=(28, 42), device="cpu", cache=False, **params)
    return embedder.fit([np.zeros((8, 8, 3), np.uint8)])._make_job()


@pytest.fixture(scope="module")
def job():
    """A job whose network depends on the position of each pixel."""
    torch.manual_seed(0)
    return make_job(nn.Conv2d(3, 4, (28, 42)), average_flips=True)


@pytest.mark.parametrize("n_views", [1, 2, 8])
def test_graph_applies_the_same_views_as_torch(job, n_views):
    pixels = np.random.default_rng(0).integers(256, size=(3, 28, 42, 3), dtype=np.uint8)
    description = job.describe_network()._replace(views=list_views(True, n_views))
    [actual] = create_session(make_onnx_model(description), 1).run(["outputs"], {"pixels": pixels})
    network = apply_test_time_augmentation(job.load_network(CPU), n_views)
    expected = network(torch.tensor(pixels).permute(0, 3, 1, 2))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_weights_of_another_shape_are_rejected(job):
    description = job.describe_network()
    job.make_onnx_model()
    weights = description.load_weights() | {"module.bias": np.zeros(5, np.float32)}
    with pytest.raises(OnnxExportError, match=r"module.bias must have shape \(4,\); got \(5,\)"):
        make_onnx_model(description._replace(load_weights=weights.copy))


def test_module_that_cannot_be_traced_raises():
    with pytest.raises(OnnxExportError, match="Cannot export the network"):
        make_job(ValueDependentModule()).make_onnx_model()


def test_graph_that_differs_from_torch_raises():
    job = make_job(ExportDependentModule())
    with pytest.raises(OnnxExportError, match="differ from torch"):
        job.make_onnx_model()
