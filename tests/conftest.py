"""Fixtures for all tests: an isolated cache, tiny networks and synthetic lesions."""

import os
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from skfuse import CNNEmbedder, HybridSegmenter, ViTEmbedder
from skfuse._embedding.network import PooledBackbone
from skfuse._torch.backbones import get_weights_file
from skfuse.datasets import make_lesions


def pytest_configure(config):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # With pytest-xdist, one OpenMP thread per core in every worker oversubscribes the CPU.
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    """Start the longest test first, so that it does not leave the other workers idle at the end."""
    items.sort(key=lambda item: item.name != "test_python_blocks_run")


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    """The default cache directory, which is new for each test."""
    cache_directory = tmp_path / "cache"
    monkeypatch.setenv("SKFUSE_CACHE_DIR", str(cache_directory))
    return cache_directory


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """Paths of random weights for timm's test models, by model name. They need no download."""
    weights_directory = tmp_path_factory.mktemp("weights")
    torch.manual_seed(0)
    weights_paths = {}
    for model_name in ("test_resnet", "test_vit"):
        weights_path = weights_directory / f"{model_name}.safetensors"
        save_file(timm.create_model(model_name).state_dict(), weights_path)
        weights_paths[model_name] = str(weights_path)
    return weights_paths


@pytest.fixture
def cnn(tiny_weights):
    """A tiny, unfitted CNNEmbedder."""
    return CNNEmbedder(
        "test_resnet", weights=tiny_weights["test_resnet"], image_size=64, precision="float32"
    )


@pytest.fixture
def vit(tiny_weights):
    """A tiny, unfitted ViTEmbedder."""
    return ViTEmbedder(
        "test_vit", weights=tiny_weights["test_vit"], image_size=64, precision="float32"
    )


@pytest.fixture(scope="session")
def make_segmenter(tiny_weights):
    """A factory of tiny, unfitted segmenters. Its keyword arguments override the parameters."""

    def make_tiny_segmenter(**params):
        return HybridSegmenter(
            cnn_name="test_resnet",
            vit_name="test_vit",
            cnn_weights=tiny_weights["test_resnet"],
            vit_weights=tiny_weights["test_vit"],
            vit_depth=2,
            decoder_width=0.25,
            image_size=(48, 64),
            n_epochs=2,
            precision="float32",
        ).set_params(**params)

    return make_tiny_segmenter


@pytest.fixture(scope="session")
def lesions():
    """60 synthetic images with a height of 48 and a width of 64, with masks, labels and groups."""
    return make_lesions(60, image_size=(48, 64))


@pytest.fixture(scope="session")
def segmenter(make_segmenter, lesions):
    """A tiny segmenter, fitted on the first 48 images of `lesions`. Do not modify it."""
    model = make_segmenter(n_epochs=12, learning_rate=5e-3, cache=False)
    model.fit(lesions.images[:48], lesions.masks[:48])
    return model.set_params(cache=True)


@pytest.fixture
def paths(lesions, tmp_path):
    """The images of `lesions` as PNG files in `tmp_path`."""
    image_paths = [str(tmp_path / f"{index}.png") for index in range(len(lesions.images))]
    for image, image_path in zip(lesions.images, image_paths, strict=True):
        Image.fromarray(image).save(image_path, compress_level=1)
    return image_paths


@pytest.fixture
def embedded(monkeypatch):
    """A list that records the size of each batch that an embedder's network receives."""
    batch_sizes = []
    original_forward = PooledBackbone.forward

    def record_batch_size(self, pixels):
        batch_sizes.append(len(pixels))
        return original_forward(self, pixels)

    monkeypatch.setattr(PooledBackbone, "forward", record_batch_size)
    return batch_sizes


@pytest.fixture(scope="session")
def pretrained():
    """Skip the test unless the default weights are cached or can be downloaded."""
    model_names = [
        CNNEmbedder().model_name,
        ViTEmbedder().model_name,
        HybridSegmenter().cnn_name,
        HybridSegmenter().vit_name,
    ]
    try:
        for model_name in model_names:
            get_weights_file(model_name, None)
    except OSError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def data_dir():
    """The directory of real data sets. Skips the test unless SKFUSE_DATA is set."""
    if not os.environ.get("SKFUSE_DATA"):
        pytest.skip("SKFUSE_DATA is not set to a directory of real data")
    return Path(os.environ["SKFUSE_DATA"])
