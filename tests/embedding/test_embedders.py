import copy
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator

from skfuse import CNNEmbedder, ViTEmbedder, free_networks
from skfuse._torch import backbones


def build_reference(embedder, images):
    """Return the embedder's timm model and its normalized input, built without skfuse."""
    model = timm.create_model(embedder.model_name).eval().requires_grad_(False)
    model.load_state_dict(load_file(embedder.weights))
    normalized_images = (images / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    return model, torch.tensor(normalized_images).float().permute(0, 3, 1, 2)


def test_pooled_cnn_features_match_timm(cnn, lesions):
    images = lesions.images[:3]
    model, batch = build_reference(cnn, images)
    [feature_map] = model.forward_intermediates(batch, indices=[1], intermediates_only=True)
    center_region = feature_map[:, :, 3:9, 4:12]
    expected = torch.cat([feature_map.mean((2, 3)), center_region.mean((2, 3))], dim=1)
    actual = cnn.set_params(image_size=(48, 64), layers=1).fit_transform(images)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_final_cnn_features_match_timm(cnn, lesions):
    images = lesions.images[:3]
    model, batch = build_reference(cnn, images)
    expected = model.forward_head(model.forward_features(batch), pre_logits=True)
    actual = cnn.set_params(image_size=(48, 64), layers="final").fit_transform(images)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_vit_class_token_matches_timm(vit):
    images = np.random.default_rng(0).integers(0, 256, (2, 160, 160, 3), dtype=np.uint8)
    model, batch = build_reference(vit, images)
    class_tokens = vit.set_params(image_size=160, layers=-1, pooling="cls").fit_transform(images)
    expected = model.forward_features(batch)[:, 0]
    np.testing.assert_allclose(model.norm(torch.tensor(class_tokens)), expected, atol=1e-4)


@pytest.mark.parametrize("model_name", ["densenet121", "test_convnext", "test_efficientnet"])
def test_other_cnn_families_load_from_pytorch_checkpoint(model_name, lesions, tmp_path):
    torch.save(timm.create_model(model_name, num_classes=7).state_dict(), tmp_path / "w.pth")
    embedder = CNNEmbedder(model_name, weights=tmp_path / "w.pth", image_size=64)
    features = embedder.fit_transform(lesions.images[:2])
    assert features.shape == (2, len(set(embedder.get_feature_names_out())))
    assert not np.allclose(features[0], features[1])


def test_network_is_truncated_after_last_requested_layer(cnn, lesions):
    output_widths = set()

    def record_width(module, inputs, output):
        if isinstance(module, torch.nn.Conv2d):
            output_widths.add(output.shape[-1])

    with torch.nn.modules.module.register_module_forward_hook(record_width):
        cnn.set_params(layers=[1, 2]).fit_transform(lesions.images[:2])
    assert min(output_widths) == 64 // 8


@pytest.mark.parametrize(
    "changed_params",
    [{"layers": [0, 1]}, {"pooling": "cls"}, {"image_size": 32}, {"precision": "bfloat16"}],
)
def test_changed_parameter_invalidates_cached_features(vit, lesions, changed_params):
    images = lesions.images[:3]
    old_features = vit.fit_transform(images)
    new_features = vit.set_params(**changed_params).fit_transform(images)
    assert not np.array_equal(old_features, new_features)
    uncached_features = vit.set_params(cache=False).transform(images)
    np.testing.assert_allclose(new_features, uncached_features, atol=1e-2)


def test_overwritten_weights_file_requires_refit(cnn, lesions, tmp_path):
    weights_file = shutil.copy(cnn.weights, tmp_path / "w.safetensors")
    old_features = cnn.set_params(weights=weights_file).fit_transform(lesions.images[:2])
    doubled_weights = {name: 2 * tensor for name, tensor in load_file(weights_file).items()}
    save_file(doubled_weights, weights_file)
    with pytest.raises(ValueError, match="fit again"):
        cnn.transform(lesions.images[2:4])
    assert not np.allclose(cnn.fit_transform(lesions.images[:2]), old_features)


def test_cache_hit_builds_no_network(cnn, paths, monkeypatch):
    expected = cnn.fit_transform(paths[:4])
    free_networks()
    monkeypatch.delattr(timm, "create_model")
    np.testing.assert_array_equal(clone(cnn).fit_transform(paths[:4]), expected)


def test_decode_error_keeps_cached_features(cnn, paths, embedded):
    cnn.fit_transform(paths[:10])
    with open(paths[-1], "r+b") as file:  # noqa: PTH123
        file.truncate(500)
    with pytest.raises(ValueError, match=r"59\.png.*truncated"):
        cnn.transform(paths)
    Image.new("RGB", (9, 9)).save(paths[-1])
    cnn.transform(paths)
    assert sum(embedded) == len(paths)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"model_name": "resnet_34"}, "Unknown timm model name 'resnet_34'.*resnet34"),
        ({"model_name": "resnet34.nope"}, "Unknown tag"),
        ({"model_name": "resnet18"}, "as weights of 'resnet18'"),
        ({"weights": "absent.pth"}, "absent.pth"),
        ({"layers": [9]}, "has 5 layers"),
        ({"layers": "last"}, "layers must be"),
        ({"pooling": "cls"}, "pooling must be"),
        ({"image_size": 0}, "image_size must be"),
        ({"device": "tpu"}, "device must be"),
        ({"device": "cuda:99"}, "not available"),
    ],
)
def test_fit_rejects_invalid_parameters(cnn, lesions, params, message):
    with pytest.raises((ValueError, OSError, RuntimeError), match=message):
        cnn.set_params(**params).fit(lesions.images[:1])


def test_incomplete_weights_are_rejected(cnn, lesions, tmp_path):
    incomplete_state = {
        name: tensor
        for name, tensor in load_file(cnn.weights).items()
        if not name.startswith(("layer2", "fc"))
    }
    save_file(incomplete_state, tmp_path / "w.safetensors")
    with pytest.raises(ValueError, match="Missing key"):
        cnn.set_params(weights=tmp_path / "w.safetensors").fit(lesions.images[:1])


def test_connection_error_suggests_local_weights_file(lesions, monkeypatch):
    monkeypatch.setattr(backbones, "try_to_load_from_cache", Mock(return_value=None))
    monkeypatch.setattr(backbones, "hf_hub_download", Mock(side_effect=ConnectionError))
    with pytest.raises(OSError, match=r"Cannot download.*efficientnet_b0.*local weights file"):
        CNNEmbedder().fit(lesions.images[:1])


@pytest.fixture
def masked_cnn(cnn, segmenter):
    return cnn.set_params(
        image_size=(48, 64),
        layers=0,
        pooling=("lesion", "skin", "mean"),
        segmenter=FrozenEstimator(segmenter),
    )


def test_mask_pooling_rejects_unfitted_segmenter(masked_cnn, segmenter, lesions):
    with pytest.raises(NotFittedError, match="FrozenEstimator"):
        masked_cnn.set_params(segmenter=clone(segmenter)).fit(lesions.images[:4])


def test_area_weighted_lesion_and_skin_features_equal_mean_features(masked_cnn, segmenter, lesions):
    images = lesions.images[:4]
    features = clone(masked_cnn).fit_transform(images)
    lesion_features, skin_features, mean_features = np.split(features, 3, axis=1)
    lesion_fraction = np.array([mask.mean() for mask in segmenter.predict(images)])[:, None]
    weighted_mean = lesion_fraction * lesion_features + (1 - lesion_fraction) * skin_features
    np.testing.assert_allclose(weighted_mean, mean_features, atol=5e-3)
    assert np.abs(lesion_features - skin_features).max() > 0.05


def test_changed_segmenter_invalidates_cached_features(masked_cnn, segmenter, lesions):
    old_features = masked_cnn.fit_transform(lesions.images[:4])
    new_segmenter = copy.copy(segmenter).set_params(average_flips=True)
    new_features = masked_cnn.set_params(segmenter=new_segmenter).fit_transform(lesions.images[:4])
    assert not np.array_equal(new_features, old_features)


def test_average_flips_equals_mean_of_four_flips(vit, lesions):
    image = lesions.images[0]
    flipped_images = [image, image[::-1], image[:, ::-1], image[::-1, ::-1]]
    expected = vit.set_params(image_size=(48, 64)).fit_transform(flipped_images).mean(axis=0)
    actual = vit.set_params(average_flips=True).fit_transform(flipped_images)
    np.testing.assert_allclose(actual, [expected] * 4, atol=1e-5)


@pytest.mark.parametrize(
    "model_name", ["test_resnet", "test_efficientnet", "resnetv2_18", "densenet121"]
)
def test_batch_norm_folding_preserves_features(model_name, tmp_path):
    torch.manual_seed(0)
    model = timm.create_model(model_name)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
                torch.nn.init.uniform_(tensor, 0.5, 1)
    save_file(model.state_dict(), tmp_path / "w.safetensors")
    embedder = CNNEmbedder(
        model_name,
        weights=tmp_path / "w.safetensors",
        image_size=64,
        layers="final",
        precision="float32",
    )
    images = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), dtype=np.uint8)
    model, batch = build_reference(embedder, images)
    expected = model.forward_head(model.forward_features(batch), pre_logits=True)
    np.testing.assert_allclose(embedder.fit_transform(images), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("params", "side_length"),
    [
        ({}, 160),
        ({"image_size": 96}, 96),
        ({"layers": "final"}, 160),
        ({"layers": (2, 5), "pooling": "lesion"}, 160),
        ({"model_name": "swin_tiny_patch4_window7_224"}, 224),
    ],
)
def test_auto_image_size_depends_only_on_model_name(params, side_length):
    assert ViTEmbedder(**params)._check_size() == (side_length, side_length)
