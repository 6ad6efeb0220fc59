"""The templates in the package. `python -m benchmarks.onnx_templates` regenerates them."""

import gzip

import numpy as np
import pytest
import torch
from sklearn.base import clone

from skfuse import CNNEmbedder, HybridSegmenter, ViTEmbedder
from skfuse._embedding.base import BaseEmbedder
from skfuse._onnx.template_store import TEMPLATE_DIRECTORY, get_shipped_path
from skfuse._presets.blocks import make_image_blocks
from skfuse._presets.classifiers import PRESETS
from skfuse._torch.jobs import NetworkJob


def compute_with_each_engine(monkeypatch, compute):
    """Return the results of `compute()` in ONNX Runtime and in torch."""
    with monkeypatch.context() as patch:
        patch.setattr(torch.nn.Module, "__call__", None)
        runtime_result = compute()
    monkeypatch.setattr(NetworkJob, "allows_onnx_runtime", False)
    return runtime_result, compute()


@pytest.mark.parametrize("preset", PRESETS)
def test_each_network_of_a_preset_has_a_template(preset):
    for _, block in make_image_blocks(preset, "cpu", 0):
        if isinstance(block, BaseEmbedder):
            block._embedding = block._make_config()._asdict()
            block._segmenter = None
            block.weights_digest_ = ""
            assert get_shipped_path(block._make_job().describe_network().template_key).exists()


def test_templates_contain_neither_weights_nor_paths():
    for path in TEMPLATE_DIRECTORY.iterdir():
        template = gzip.decompress(path.read_bytes())
        assert len(template) < 200_000
        assert b"site-packages" not in template


def test_bundled_segmenter_matches_torch(monkeypatch, lesions):
    segmenter = HybridSegmenter.pretrained(device="cpu", cache=False, average_flips=True)
    actual, expected = compute_with_each_engine(
        monkeypatch, lambda: segmenter.predict_proba(lesions.images[:1])[0]
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("embedder_class", "n_views"), [(CNNEmbedder, 4), (ViTEmbedder, 1)], ids=["cnn", "vit"]
)
def test_preset_network_matches_torch(pretrained, monkeypatch, lesions, embedder_class, n_views):
    blocks = [block for _, block in make_image_blocks("fast", "cpu", 0)]
    embedder = next(block for block in blocks if isinstance(block, embedder_class))
    images = lesions.images[:2]
    embedder = clone(embedder).set_params(cache=False).fit(images)
    embedder.weights_ = embedder._get_weights()
    embedder._n_views = n_views
    actual, expected = compute_with_each_engine(monkeypatch, lambda: embedder.transform(images))
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())
