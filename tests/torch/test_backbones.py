"""Checkpoint layouts, and models from directories, the Hub and URLs."""

import argparse
import json
import os

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from skfuse import CNNEmbedder, ViTEmbedder, load, save
from skfuse._torch import backbones


def add_prefix(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def drop_prefix_matches(state, *prefixes):
    return {name: tensor for name, tensor in state.items() if not name.startswith(prefixes)}


def make_different_state(state):
    return {name: tensor + 1 for name, tensor in state.items()}


def normalize_images(images, config):
    standardized_images = (images / 255 - config["mean"]) / config["std"]
    return torch.tensor(standardized_images).float().permute(0, 3, 1, 2)


class DirectoryCreatingPayload:
    """Creates a directory if it is unpickled."""

    def __init__(self, directory):
        self.directory = str(directory)

    def __reduce__(self):
        return os.mkdir, (self.directory,)


CHECKPOINT_LAYOUTS = {
    "lightning": lambda state: {"epoch": 1, "state_dict": add_prefix("model.", state)},
    "parallel_and_compiled": lambda state: add_prefix("module._orig_mod.", state),
    "replaced_head": lambda state: {
        name.replace("fc.", "fc.1."): tensor for name, tensor in state.items()
    },
    "no_head": lambda state: drop_prefix_matches(state, "fc.", "head."),
    "separate_head": lambda state: {
        **add_prefix("encoder.", state),
        "classifier.weight": torch.ones(7, 9),
    },
    "image_encoder": lambda state: {
        **add_prefix("visual.trunk.", state),
        "text.proj": torch.ones(3),
    },
    "teacher_and_student": lambda state: {
        "student": add_prefix("backbone.", make_different_state(state)),
        "teacher": add_prefix("backbone.", state),
    },
    "moving_average": lambda state: {
        "state_dict": make_different_state(state),
        "state_dict_ema": state,
    },
    "training_arguments": lambda state: {
        "model": state,
        "args": argparse.Namespace(lr=1),
        "best": np.float64(0.5),
    },
}


@pytest.mark.parametrize("embedder_name", ["cnn", "vit"])
@pytest.mark.parametrize("layout", CHECKPOINT_LAYOUTS)
def test_checkpoint_layouts_load_equal_weights(request, embedder_name, layout, lesions, tmp_path):
    embedder = request.getfixturevalue(embedder_name)
    expected = embedder.fit(lesions.images[:1]).weights_digest_
    checkpoint = CHECKPOINT_LAYOUTS[layout](load_file(embedder.weights))
    torch.save(checkpoint, tmp_path / "w.ckpt")
    embedder.set_params(weights=tmp_path / "w.ckpt").fit(lesions.images[:1])
    assert embedder.weights_digest_ == expected


def test_loading_checkpoint_executes_no_code(cnn, lesions, tmp_path):
    payload = DirectoryCreatingPayload(tmp_path / "created")
    torch.save({"model": load_file(cnn.weights), "extra": payload}, tmp_path / "w.pt")
    with pytest.raises(ValueError, match=r"w\.pt"):
        cnn.set_params(weights=tmp_path / "w.pt").fit(lesions.images[:1])
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("make_checkpoint", "message"),
    [
        (lambda state: {"a": state, "b": make_different_state(state)}, "several matching networks"),
        (lambda state: state | {"layer1.1.conv1.weight": torch.ones(1)}, "another architecture"),
        (lambda state: state | {"bn1.bias": torch.ones(1)}, "bn1.bias has shape"),
        (lambda state: {"model": drop_prefix_matches(state, "bn1.bias")}, "Missing key bn1.bias"),
    ],
)
def test_mismatched_checkpoint_is_rejected(cnn, lesions, tmp_path, make_checkpoint, message):
    torch.save(make_checkpoint(load_file(cnn.weights)), tmp_path / "w.pt")
    with pytest.raises(ValueError, match=message):
        cnn.set_params(weights=tmp_path / "w.pt").fit(lesions.images[:1])


def test_original_dinov2_layout_is_converted(vit, lesions, tmp_path):
    """DINOv2's checkpoints contain a mask token, which timm's model lacks."""
    expected = vit.fit_transform(lesions.images[:2])
    torch.save(load_file(vit.weights) | {"mask_token": torch.ones(1, 64)}, tmp_path / "w.pth")
    actual = vit.set_params(weights=tmp_path / "w.pth").fit_transform(lesions.images[:2])
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("source", ["local-dir", "hf-hub"])
def test_repository_model_loads_offline_after_save(source, tmp_path, monkeypatch):
    directory = tmp_path / "private" / "derm"
    directory.mkdir(parents=True)
    model = timm.create_model("test_vit", depth=2, img_size=64, num_classes=0).eval()
    save_file(model.state_dict(), directory / "model.safetensors")
    input_config = {"mean": [0.7, 0.5, 0.5], "std": [0.1, 0.2, 0.2], "input_size": [3, 64, 64]}
    config = {
        "architecture": "test_vit",
        "model_args": {"depth": 2, "img_size": 64},
        "pretrained_cfg": input_config,
    }
    (directory / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(backbones, "hf_hub_download", lambda repository, name: directory / name)
    model_name = f"local-dir:{directory}" if source == "local-dir" else "hf-hub:lab/derm"
    embedder = ViTEmbedder(
        model_name, image_size=64, layers="final", precision="float32", cache=False
    )
    images = np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8)
    expected = model(normalize_images(images, input_config)).detach()
    np.testing.assert_allclose(embedder.fit_transform(images), expected, atol=1e-4)

    save(embedder, tmp_path / "model")
    monkeypatch.delattr(backbones, "_get_repository_file")
    loaded_embedder = load(tmp_path / "model")
    assert "private" not in loaded_embedder.model_name
    np.testing.assert_allclose(loaded_embedder.transform(images), expected, atol=1e-4)


def test_error_for_non_timm_directory_suggests_module_embedder(lesions, tmp_path):
    (tmp_path / "config.json").write_text('{"architectures": ["Dinov2Model"]}')
    with pytest.raises(ValueError, match="ModuleEmbedder"):
        ViTEmbedder(f"local-dir:{tmp_path}").fit(lesions.images[:1])


def test_weights_are_downloaded_from_url(cnn, lesions, tmp_path, monkeypatch):
    expected = cnn.fit(lesions.images[:1]).weights_digest_
    torch.save(load_file(cnn.weights), tmp_path / "w.pth")
    config = timm.models.PretrainedCfg(url=(tmp_path / "w.pth").as_uri())
    monkeypatch.setattr(backbones, "get_registered_config", lambda model_name: config)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    assert cnn.set_params(weights=None).fit(lesions.images[:1]).weights_digest_ == expected


@pytest.mark.parametrize(
    "model_name", ["xcit_nano_12_p16_224", "levit_128s", "eva02_tiny_patch14_224"]
)
def test_other_transformer_families_match_timm_after_save(model_name, tmp_path):
    model = timm.create_model(model_name, num_classes=0).eval()
    torch.save(model.state_dict(), tmp_path / "w.pth")
    images = np.random.default_rng(0).integers(256, size=(1, 224, 224, 3), dtype=np.uint8)
    embedder = ViTEmbedder(model_name, weights=tmp_path / "w.pth", precision="float32", cache=False)
    assert np.isfinite(embedder.fit_transform(images)).all()
    save(embedder.set_params(layers="final").fit(images), tmp_path / "model")
    expected = model(normalize_images(images, model.pretrained_cfg)).detach()
    np.testing.assert_allclose(load(tmp_path / "model").transform(images), expected, atol=1e-3)


def test_error_for_fixed_size_model_gives_expected_size(lesions, tmp_path):
    torch.save(timm.create_model("lambda_resnet26rpt_256").state_dict(), tmp_path / "w.pth")
    embedder = CNNEmbedder("lambda_resnet26rpt_256", weights=tmp_path / "w.pth")
    with pytest.raises(ValueError, match=r"expected image_size=\(256, 256\)"):
        embedder.fit(lesions.images[:1])
