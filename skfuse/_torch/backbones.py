"""Resolve a model name to its architecture and its weights file, and build the timm model."""

import difflib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, RemoteEntryNotFoundError
from timm.models import PretrainedCfg
from torch import nn

from .._images.sources import Size
from .checkpoints import load_weights
from .rng import use_seeded_generator

_LOCAL_PREFIX = "local-dir:"
_REPOSITORY_PREFIXES = ("hf-hub:", "hf_hub:", _LOCAL_PREFIX)
_WEIGHTS_FILE_NAMES = (  # in order of preference
    "model.safetensors",
    "open_clip_model.safetensors",
    "pytorch_model.bin",
    "open_clip_pytorch_model.bin",
    "pytorch_model.pth",
    "model.pth",
)
_INPUT_CONFIG_FIELDS = ("mean", "std", "input_size", "fixed_input_size")


class Backbone(TypedDict):
    """The arguments that timm needs to build a model offline."""

    name: str  # in timm's registry
    options: dict[str, Any]  # keyword arguments of the model's constructor
    config: dict[str, Any]  # overrides of the registry's input size and normalization


class WeightsError(ValueError):
    """A file cannot be loaded as the weights of a model."""


class Normalize(nn.Module):
    """Standardizes RGB values from 0 to 255 with the "mean" and "std" of a model's pretraining."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, config: Mapping[str, Sequence[float]]) -> None:
        super().__init__()
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(config[name]).view(3, 1, 1))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Standardize a batch of shape (n_images, 3, height, width)."""
        return (pixels - self.mean) / self.std


def find_backbone(model_name: str) -> Backbone:
    """Look up `model_name` in timm's registry, on the Hugging Face Hub or in a directory."""
    if not str(model_name).startswith(_REPOSITORY_PREFIXES):
        get_registered_config(model_name)  # validates the name
        return Backbone(name=model_name, options={}, config={})
    config_path = _get_repository_file(model_name, ["config.json"])
    repository_config = json.loads(config_path.read_bytes())
    if "architecture" not in repository_config:
        raise ValueError(
            f"{model_name!r} is not a timm model: its config.json has no 'architecture'. Load it "
            "with its own library and pass it to ModuleEmbedder, or set model_name to its timm "
            "architecture and weights to its file."
        )
    architecture_name = repository_config["architecture"]
    get_registered_config(architecture_name)
    model_options = dict(repository_config.get("model_args") or {})
    model_options.pop("num_classes", None)
    global_pool = repository_config.get("global_pool")
    if global_pool:
        model_options = {"global_pool": global_pool, **model_options}
    input_config = repository_config.get("pretrained_cfg", repository_config)
    return Backbone(
        name=architecture_name,
        options=model_options,
        config={name: input_config[name] for name in _INPUT_CONFIG_FIELDS if name in input_config},
    )


def get_registered_config(model_name: str) -> PretrainedCfg:
    """Return the pretrained configuration of `model_name` in timm's registry."""
    if not isinstance(model_name, str) or not timm.is_model(model_name) or ":" in model_name:
        raise ValueError(f"Unknown timm model name {model_name!r}. {_suggest_name(model_name)}")
    try:
        return timm.models.get_pretrained_cfg(model_name) or PretrainedCfg()
    except RuntimeError:
        architecture_name = model_name.partition(".")[0]
        tagged_names = timm.list_pretrained(f"{architecture_name}.*")
        raise ValueError(
            f"Unknown tag in timm model name {model_name!r}; expected one of {tagged_names}."
        ) from None


def get_weights_file(model_name: str, weights: str | os.PathLike | None) -> Path:
    """Return the path `weights` or, if it is None, the pretrained file, downloading it once."""
    if weights is not None:
        weights_path = Path(weights).expanduser()
        if not weights_path.is_file():
            raise FileNotFoundError(f"The weights file '{weights}' does not exist.")
        return weights_path
    if str(model_name).startswith(_REPOSITORY_PREFIXES):
        return _get_repository_file(model_name, list(_WEIGHTS_FILE_NAMES))
    config = get_registered_config(model_name)
    if config.hf_hub_id:
        file_name = config.hf_hub_filename or "pytorch_model.bin"
        safetensors_name = file_name.replace("pytorch_model.bin", "model.safetensors")
        return _get_repository_file(f"hf-hub:{config.hf_hub_id}", [safetensors_name, file_name])
    if not config.url:
        raise ValueError(
            f"timm has no pretrained weights for {model_name!r}. Set weights to a local file."
        )
    try:
        return Path(timm.models._hub.download_cached_file(config.url, check_hash=False))
    except OSError as error:
        raise _make_download_error(str(config.url), error) from error


def build_backbone(
    backbone: Backbone, weights_file: Path | None, image_size: Size | None = None, **options: object
) -> Any:
    """Build a timm model without a classifier, for inputs of `image_size`.

    If `weights_file` is None, the caller must load the weights. The result is typed `Any` because
    timm's families share methods, such as `forward_intermediates`, but no base class.
    """
    model_name = backbone["name"]
    model_options: dict[str, Any] = {**backbone["options"], **options}
    if image_size:
        fixed_size = get_fixed_input_size(backbone)
        if fixed_size and image_size != fixed_size:
            model_options["img_size"] = image_size
    with use_seeded_generator(0):
        model = timm.create_model(
            model_name,
            num_classes=0,
            pretrained_cfg_overlay=backbone["config"],
            # Passing these three keeps `model_options` from naming another source of weights.
            pretrained=False,
            checkpoint_path="",
            pretrained_cfg=None,
            **model_options,
        )
    if weights_file is not None:
        try:
            load_weights(model, weights_file)
        except Exception as error:  # each file format raises different types
            raise WeightsError(
                f"Cannot load '{weights_file}' as weights of {model_name!r}: {error!s:.300}"
            ) from error
    return model


def get_fixed_input_size(backbone: Backbone) -> Size | None:
    """Return the model's default height and width, or None if it accepts any input size."""
    config = get_registered_config(backbone["name"]).to_dict() | backbone["config"]
    return tuple(config["input_size"][1:]) if config.get("fixed_input_size") else None


def get_patch_size(model: nn.Module) -> int | None:
    """Return the patch side length of a plain vision transformer, or None for other models."""
    is_plain_transformer = hasattr(model, "blocks") and hasattr(model, "num_prefix_tokens")
    patch_embedding = getattr(model, "patch_embed", None)
    patch_size = getattr(patch_embedding, "patch_size", None)
    if not is_plain_transformer or not patch_size:
        return None
    return timm.layers.to_2tuple(patch_size)[0]


def _suggest_name(model_name: object) -> str:
    """Return a hint for the error message about an unknown `model_name`."""
    if "/" in str(model_name):
        return "Put 'hf-hub:' before a repository, or 'local-dir:' before a directory."
    architecture_name = str(model_name).partition(".")[0]
    similar_names = difflib.get_close_matches(architecture_name, timm.list_models())
    return f"Did you mean one of {similar_names}?" if similar_names else "See timm.list_models()."


def _get_repository_file(model_name: str, file_names: list[str]) -> Path:
    """Return the first of `file_names` that exists in the directory or the Hub repository."""
    location = model_name.partition(":")[2]
    if model_name.startswith(_LOCAL_PREFIX):
        candidate_paths = (Path(location, file_name).expanduser() for file_name in file_names)
        path = next(filter(Path.is_file, candidate_paths), None)
    else:
        path = _fetch_hub_file(location, file_names)
    if path is None:
        raise FileNotFoundError(f"{model_name!r} has none of the files {file_names}.")
    return path


def _fetch_hub_file(location: str, file_names: list[str]) -> Path | None:
    """Return the first of `file_names` in "repository@revision", preferring a cached file."""
    repository, _, revision = location.partition("@")
    hub_options: dict[str, Any] = {"revision": revision} if revision else {}
    for file_name in file_names:
        cached_path = try_to_load_from_cache(repository, file_name, **hub_options)
        if isinstance(cached_path, str):
            return Path(cached_path)
    for file_name in file_names:
        try:
            return Path(hf_hub_download(repository, file_name, **hub_options))
        except RemoteEntryNotFoundError:
            continue
        except Exception as error:  # the Hub client raises many unrelated types
            raise _make_download_error(f"huggingface.co/{location}", error) from error
    return None


def _make_download_error(url: str, error: Exception) -> OSError:
    """Quote `error` and its cause: the Hub client wraps most responses in a connection error."""
    messages = [f"{type(error).__name__}: {error}"]
    if error.__cause__ is not None and str(error.__cause__) not in str(error):
        messages.append(f"{type(error.__cause__).__name__}: {error.__cause__}")
    advice = "Check the name and the connection"
    if isinstance(error, GatedRepoError):
        advice = "Request access on the model's page and run 'hf auth login'"
    summary = f"Cannot download the model from {url}. {advice}, or use a local weights file."
    return OSError("\n".join([summary, *messages]))
