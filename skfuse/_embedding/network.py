"""A truncated timm backbone with pooled feature maps, and the optional context layers."""

from pathlib import Path

import timm
import torch
from torch import nn
from torch.nn import functional as F

from .._extraction.views import list_flip_axes
from .._torch.backbones import Normalize, build_backbone, get_patch_size
from .._torch.rng import use_seeded_generator
from .config import EmbeddingConfig

_CONTEXT_WIDTH = 128
_MIN_POOLING_WEIGHT = 1e-3  # makes an empty region pool to the mean of the whole feature map


class PooledBackbone(nn.Module):
    """Maps pixels from 0 to 255, of shape (n_images, n_channels, height, width), to embeddings.

    The channels are RGB and, for "lesion" and "skin" pooling, a mask. With `resizable`, a
    transformer also accepts sizes other than `config.size`.
    """

    def __init__(
        self, config: EmbeddingConfig, weights_file: Path | None = None, resizable: bool = False
    ) -> None:
        super().__init__()
        self.model = build_backbone(config.backbone, weights_file, config.size)
        if resizable and hasattr(self.model, "dynamic_img_size"):
            self.model = build_backbone(
                config.backbone, weights_file, config.size, dynamic_img_size=True
            )
        self.normalize = Normalize(self.model.pretrained_cfg)
        self.pooling_types = config.pooling
        self.flip_axes = list_flip_axes(config.flips)
        self.layer_indices = self._resolve_layers(config)
        self.context: ContextLayers | None = None
        if not self.layer_indices:
            return
        if config.context:
            n_channels = self.model.feature_info[self.layer_indices[-1]]["num_chs"]
            with use_seeded_generator(0):
                self.context = ContextLayers(n_channels)
        if "cls" in self.pooling_types and getattr(self.model, "cls_token", None) is None:
            raise ValueError(f"{config.backbone['name']!r} has no class token for pooling='cls'.")
        if not hasattr(self.model, "forward_intermediates"):
            self.model = timm.models.FeatureGraphNet(self.model.eval(), tuple(self.layer_indices))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Return embeddings of shape (n_images, n_features), averaged over the flips."""
        embeddings = []
        for axes in self.flip_axes:
            flipped_pixels = pixels.flip(axes) if axes else pixels
            named_features = self.compute_named_features(flipped_pixels)
            embeddings.append(torch.cat(list(named_features.values()), dim=1).float())
        return torch.stack(embeddings).mean(dim=0)

    def compute_named_features(self, pixels: torch.Tensor) -> dict[str, torch.Tensor]:
        """Return a tensor of shape (n_images, n_channels) for each layer and pooling type."""
        normalized_rgb = self.normalize(pixels[:, :3])
        if not self.layer_indices:
            final_features = self.model.forward_features(normalized_rgb)
            return {"final": self.model.forward_head(final_features, pre_logits=True)}
        masks = pixels[:, 3:]
        layer_outputs = self._compute_layer_outputs(normalized_rgb)
        named_features = {}
        for layer_index, layer_output in zip(self.layer_indices, layer_outputs, strict=True):
            feature_map, prefix_tokens = layer_output
            for pooling_type in self.pooling_types:
                if pooling_type == "cls":
                    pooled_features = prefix_tokens[:, 0].float()
                else:
                    pooled_features = pool_feature_map(feature_map.float(), pooling_type, masks)
                named_features[f"layer{layer_index}_{pooling_type}"] = pooled_features
        if self.context is not None:
            last_feature_map, _ = layer_outputs[-1]
            named_features |= self.context(last_feature_map)
        return named_features

    def _compute_layer_outputs(
        self, batch: torch.Tensor
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Return each layer's feature map and prefix tokens, which only "cls" pooling fills."""
        options = {"indices": self.layer_indices, "stop_early": True, "intermediates_only": True}
        if "cls" in self.pooling_types:
            return self.model.forward_intermediates(batch, return_prefix_tokens=True, **options)
        if isinstance(self.model, timm.models.FeatureGraphNet):
            feature_maps = self.model(batch)
        else:
            feature_maps = self.model.forward_intermediates(batch, **options)
        return [(feature_map, torch.empty(0)) for feature_map in feature_maps]

    def _resolve_layers(self, config: EmbeddingConfig) -> list[int]:
        """Return the sorted, non-negative layer indices, or an empty list for "final"."""
        layers = config.layers
        layer_count = len(getattr(self.model, "feature_info", ()))
        if layers == "final":
            return []
        if isinstance(layers, str):
            if get_patch_size(self.model):
                used_depth = layer_count if layers == "whole" else layer_count // 2
                middle_index = max(used_depth // 2 - 1, 0)
                last_index = max(used_depth - 1, 0)
                layers = (middle_index, last_index)
            else:
                layers = (-3, -2, -1)[-layer_count:]
        if not all(-layer_count <= index < layer_count for index in layers):
            raise ValueError(
                f"{config.backbone['name']!r} has {layer_count} layers, numbered from 0; got "
                f"layers={config.layers!r}. layers='final' works with every model."
            )
        return sorted({index % layer_count for index in layers})


class ContextLayers(nn.Module):
    """The paper's parallel recurrent, self-attention and graph layers over a CNN's feature map."""

    def __init__(self, n_channels: int) -> None:
        super().__init__()
        width = _CONTEXT_WIDTH
        self.project = nn.Sequential(nn.Linear(n_channels, width), nn.LayerNorm(width))
        self.recurrent = nn.RNN(width, width, batch_first=True)
        self.attention = nn.Linear(width, 3 * width)
        self.graph = nn.Conv2d(width, width, 1)

    def forward(self, feature_map: torch.Tensor) -> dict[str, torch.Tensor]:
        """Return each layer's output, averaged over the positions, of shape (n_images, 128)."""
        tokens = self.project(feature_map.flatten(2).mT)
        with torch.autocast(feature_map.device.type, enabled=False):
            hidden_states, _ = self.recurrent(tokens.float())
        queries, keys, values = self.attention(tokens).chunk(3, dim=2)
        attention_output = F.scaled_dot_product_attention(queries, keys, values)
        # A graph convolution aggregates with D^-1 A H. With each position adjacent to itself and
        # to its eight neighbors, that is a 3x3 mean.
        node_features = tokens.mT.unflatten(2, feature_map.shape[2:])
        neighbor_sums = _apply_box_filter(node_features)
        node_degrees = _apply_box_filter(torch.ones_like(node_features[:1, :1]))
        return {
            "context_recurrent": hidden_states.mean(dim=1),
            "context_attention": attention_output.mean(dim=1).float(),
            "context_graph": self._apply_graph_layer(neighbor_sums / node_degrees),
        }

    def _apply_graph_layer(self, neighbor_means: torch.Tensor) -> torch.Tensor:
        return self.graph(neighbor_means).relu().mean(dim=(2, 3)).float()


def pool_feature_map(
    feature_map: torch.Tensor, pooling_type: str, masks: torch.Tensor
) -> torch.Tensor:
    """Average a feature map of shape (n_images, n_channels, height, width) over a region.

    The region is the whole map ("mean"), the central half of each axis ("center"), or the inside
    ("lesion") or the outside ("skin") of `masks`, whose values are from 0 to 255.
    """
    height, width = feature_map.shape[2:]
    if pooling_type in ("lesion", "skin"):
        lesion_weights = F.interpolate(
            masks / 255, (height, width), mode="bilinear", antialias=True
        )
        region_weights = lesion_weights if pooling_type == "lesion" else 1 - lesion_weights
        region_weights = region_weights + _MIN_POOLING_WEIGHT
        return (feature_map * region_weights).sum(dim=(2, 3)) / region_weights.sum(dim=(2, 3))
    if pooling_type == "center":
        center_rows = slice(height // 4, height - height // 4)
        center_columns = slice(width // 4, width - width // 4)
        feature_map = feature_map[:, :, center_rows, center_columns]
    return feature_map.mean(dim=(2, 3))


def _apply_box_filter(feature_map: torch.Tensor) -> torch.Tensor:
    """Return the sum of each zero-padded 3x3 neighborhood, divided by 9."""
    return F.avg_pool2d(F.pad(feature_map, [1] * 4), kernel_size=3, stride=1)
