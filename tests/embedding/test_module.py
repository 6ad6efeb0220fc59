import numpy as np
import pytest
import torch
from sklearn.base import clone
from torch import nn

from skfuse import FeatureConcat, ModuleEmbedder, free_networks, load, save


class ImageEncoder(nn.Module):
    gain = 1

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 5, 8, 8)
        self.dropout = nn.Dropout(0.5)

    def forward(self, batch):
        feature_maps = self.gain * self.dropout(self.stem(batch))
        return {"last_hidden_state": feature_maps.flatten(2).mT, "maps": feature_maps}

    def encode_image(self, batch):
        return batch.view(len(batch), -1)[:, :2], "text"


def normalize_images(images, embedder):
    return torch.tensor((images / 255 - embedder.mean) / embedder.std).float().permute(0, 3, 1, 2)


@pytest.fixture
def embedder():
    return ModuleEmbedder(ImageEncoder(), image_size=(48, 64), precision="float32")


@pytest.mark.parametrize("output", [None, "maps"])
def test_tokens_and_feature_maps_are_averaged(embedder, lesions, output):
    images = lesions.images[:3]
    expected = embedder.module.stem(normalize_images(images, embedder)).mean((2, 3)).detach()
    actual = embedder.set_params(output=output).fit_transform(images)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_method_and_output_index_select_features(embedder, lesions):
    images = lesions.images[:3]
    expected = normalize_images(images, embedder)[:, 0, 0, :2]
    actual = embedder.set_params(method="encode_image", output=0).fit_transform(images)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_module_is_not_modified(embedder, lesions):
    embedder.fit_transform(lesions.images[:3])
    assert embedder.module.training
    assert embedder.module.stem.weight.requires_grad


def test_clone_has_equal_cache_key(embedder, lesions):
    images = lesions.images[:3]
    assert clone(embedder).fit(images)._make_job().key == embedder.fit(images)._make_job().key


def test_changed_code_invalidates_cached_features(embedder, lesions, monkeypatch):
    images = lesions.images[:3]
    old_features = embedder.fit_transform(images)
    monkeypatch.setattr(ImageEncoder, "gain", 2)
    np.testing.assert_allclose(embedder.fit_transform(images), 2 * old_features, atol=1e-5)


def test_changed_weights_require_refit(embedder, lesions):
    images = lesions.images[:3]
    embedder.fit_transform(images)
    nn.init.zeros_(embedder.module.stem.weight)
    free_networks()
    with pytest.raises(ValueError, match="fit again"):
        embedder.transform(lesions.images[3:5])
    assert np.ptp(embedder.fit_transform(images), axis=0).max() == 0


def test_block_survives_save_and_trusted_load(embedder, cnn, lesions, tmp_path):
    concat = FeatureConcat([("encoder", embedder), ("cnn", cnn)])
    expected = concat.fit_transform(lesions.images[:3])
    assert expected.columns[0] == "encoder__output_0"
    with pytest.warns(UserWarning, match="ImageEncoder"):
        save(concat, tmp_path / "model")
    trusted_classes = (ImageEncoder, nn.Conv2d, nn.Dropout)
    trusted_names = [f"{cls.__module__}.{cls.__name__}" for cls in trusted_classes]
    loaded_concat = load(tmp_path / "model", trusted=trusted_names).set_params(encoder__cache=False)
    np.testing.assert_allclose(loaded_concat.transform(lesions.images[:3]), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"module": "resnet18"}, "torch.nn.Module"),
        ({"method": "encode"}, "no public method"),
        ({"method": "encode_image"}, "Select one with output="),
        ({"output": "logits"}, "last_hidden_state"),
        ({"mean": (124, 116, 104)}, "mean must be"),
        ({"std": 0.5}, "3 numbers"),
    ],
)
def test_fit_rejects_invalid_parameters(embedder, lesions, params, message):
    with pytest.raises((TypeError, ValueError), match=message):
        embedder.set_params(**params).fit(lesions.images[:1])
