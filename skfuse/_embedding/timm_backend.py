"""The torch backend of `CNNEmbedder` and `ViTEmbedder`."""

import json
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from .._cache.store import ArrayDict, pack_json
from .._torch.backbones import WeightsError, find_backbone, get_fixed_input_size, get_weights_file
from .._torch.device import DeviceConfig
from .._torch.model_cache import get_cached_network
from .._torch.state_dict import TensorUsageRecorder, load_arrays, to_arrays
from .._utils.hashing import compute_digest
from .config import EmbeddingConfig
from .network import PooledBackbone

__all__ = ["find_backbone", "get_weights_file"]


def get_pooled_network(
    config: EmbeddingConfig,
    weights: ArrayDict | Path,
    weights_digest: str,
    device_config: DeviceConfig,
) -> nn.Module:
    """Return this process's cached `PooledBackbone`, building it if necessary."""
    network_key = compute_digest(config, weights_digest)
    return get_cached_network(network_key, device_config, partial(build_network, config, weights))


def load_pretrained_weights(config: EmbeddingConfig, weights_file: Path) -> ArrayDict:
    """Read the tensors that the truncated network uses."""
    used_weights, _ = _run_blank_image(config, weights_file)
    return used_weights


def inspect_network(config: EmbeddingConfig, weights_file: Path, file_digest: str) -> ArrayDict:
    """Return the space-separated feature names ("columns") and the used weights' "digest"."""
    return _inspect_network_cached(json.dumps(config._asdict()), weights_file, file_digest)


@lru_cache(maxsize=16)  # for fits with cache=False; `file_digest` is only a part of the key
def _inspect_network_cached(config_json: str, weights_file: Path, file_digest: str) -> ArrayDict:
    config = EmbeddingConfig(**json.loads(config_json))
    used_weights, feature_counts = _run_blank_image(config, weights_file)
    feature_names = [
        f"{prefix}_{index}"
        for prefix, feature_count in feature_counts.items()
        for index in range(feature_count)
    ]
    return {
        "columns": np.frombuffer(" ".join(feature_names).encode(), np.uint8),
        "digest": pack_json(compute_digest(used_weights)),
    }


def build_network(config: EmbeddingConfig, weights: ArrayDict | Path) -> PooledBackbone:
    """Build the network from its stored weights, or from the pretrained file."""
    if isinstance(weights, Path):
        return PooledBackbone(config, weights)
    return load_arrays(PooledBackbone(config), weights)


def _run_blank_image(
    config: EmbeddingConfig, weights_file: Path
) -> tuple[ArrayDict, dict[str, int]]:
    """Return the weights that a forward pass uses, and the width of each named output."""
    usage_recorder = TensorUsageRecorder()
    try:
        network = PooledBackbone(config, weights_file).eval()
        blank_image = torch.zeros(1, 4, *config.size)
        with torch.no_grad(), usage_recorder:
            named_features = network.compute_named_features(blank_image)
    except (AssertionError, RuntimeError, TypeError, WeightsError) as error:
        fixed_size = get_fixed_input_size(config.backbone)
        if not fixed_size or fixed_size == config.size:
            raise
        # This raises too if the size is not the cause.
        _run_blank_image(config._replace(image_size=fixed_size), weights_file)
        raise ValueError(
            f"{config.backbone['name']!r} does not support image_size={config.size}; expected "
            f"image_size={fixed_size}."
        ) from error
    used_weights = to_arrays(network, usage_recorder.get_used_names(network))
    feature_counts = {name: features.shape[1] for name, features in named_features.items()}
    return used_weights, feature_counts
