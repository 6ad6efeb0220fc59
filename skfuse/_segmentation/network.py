"""The segmentation network: a CNN and a transformer in parallel, fused at three strides.

The design follows TransFuse (Zhang et al., 2021). The attribute names of the modules are keys of
the saved weights.
"""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn

from .._cache.store import ArrayDict
from .._images.sources import Size
from .._torch.backbones import Backbone, Normalize, build_backbone, get_patch_size
from .._torch.rng import use_seeded_generator
from .._torch.state_dict import load_arrays
from .architecture import Architecture
from .layers import (
    FUSIONS,
    BoundaryRefinement,
    BranchFusion,
    GatedDecoderBlock,
    ResidualBlock,
    make_conv_block,
    resize_bilinear,
)

__all__ = ["FUSIONS", "Architecture", "HybridNetwork", "build_network"]

_STRIDES = (16, 8, 4)
_BASE_CHANNELS = (256, 128, 64)  # Of the fused feature map at each stride, if decoder_width=1.


class CNNBranch(nn.Module):
    """A timm CNN, truncated after stride 16."""

    def __init__(self, backbone: Backbone, weights_file: Path | None, image_size: Size) -> None:
        super().__init__()
        self.model = build_backbone(backbone, weights_file, image_size)
        self.normalize = Normalize(self.model.pretrained_cfg)
        stages = list(getattr(self.model, "feature_info", ()))
        index_by_stride = {stage["reduction"]: index for index, stage in enumerate(stages)}
        has_all_strides = index_by_stride.keys() >= set(_STRIDES)
        if not (has_all_strides and hasattr(self.model, "forward_intermediates")):
            raise ValueError(
                f"cnn_name must be a timm model with feature maps at strides {_STRIDES}, such "
                f"as a ResNet, EfficientNet or ConvNeXt; got {backbone['name']!r}."
            )
        self.stage_indices = sorted(index_by_stride[stride] for stride in _STRIDES)
        self.out_channels = [stages[index_by_stride[stride]]["num_chs"] for stride in _STRIDES]
        self.model.prune_intermediate_layers(self.stage_indices, prune_norm=True)

    def forward(self, pixels: torch.Tensor) -> list[torch.Tensor]:
        """Return the feature maps at strides 16, 8 and 4."""
        feature_maps = self.model.forward_intermediates(
            self.normalize(pixels),
            indices=self.stage_indices,
            stop_early=True,
            intermediates_only=True,
        )
        return feature_maps[::-1]


class TransformerBranch(nn.Module):
    """The first `depth` blocks of a timm vision transformer, with a token for 16x16 pixels."""

    def __init__(
        self, backbone: Backbone, weights_file: Path | None, image_size: Size, depth: int
    ) -> None:
        super().__init__()
        model_name = backbone["name"]
        with torch.device("meta"):
            meta_model = build_backbone(backbone, None)
        patch_size = get_patch_size(meta_model)
        if not patch_size or not hasattr(meta_model, "dynamic_img_size"):
            raise ValueError(
                f"vit_name must be a plain timm vision transformer; got {model_name!r}."
            )
        n_blocks = len(meta_model.blocks)
        if depth > n_blocks:
            raise ValueError(f"{model_name!r} has {n_blocks} blocks; got vit_depth={depth}.")
        self.patch_size = patch_size
        self.out_channels = meta_model.embed_dim
        input_size = self._compute_input_size(image_size)
        self.model = build_backbone(backbone, weights_file, input_size, dynamic_img_size=True)
        self.model.prune_intermediate_layers([depth - 1])
        self.normalize = Normalize(self.model.pretrained_cfg)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Return the normalized patch tokens as a feature map of stride 16."""
        input_size = self._compute_input_size(pixels.shape[2:])
        images = resize_bilinear(self.normalize(pixels), input_size)
        [features] = self.model.forward_intermediates(images, 1, norm=True, intermediates_only=True)
        return features.contiguous(memory_format=torch.channels_last)

    def freeze_blocks(self, n_blocks: int) -> None:
        """Freeze the embeddings and the first `n_blocks` blocks."""
        self.model.requires_grad_(False)
        for module in (*self.model.blocks[n_blocks:], self.model.norm):
            module.requires_grad_(True)

    def _compute_input_size(self, image_size: Sequence[int]) -> Size:
        """Return the size at which one patch corresponds to 16x16 pixels of `image_size`."""
        return image_size[0] // 16 * self.patch_size, image_size[1] // 16 * self.patch_size


class HybridNetwork(nn.Module):
    """Maps images of shape (n, 3, H, W), with values from 0 to 255, to lesion logits.

    The logits have shape (n, 1, H, W) if `architecture.sharpen`, and otherwise (n, 1, H/4, W/4).
    """

    def __init__(
        self, architecture: Architecture, cnn_file: Path | None = None, vit_file: Path | None = None
    ) -> None:
        super().__init__()
        height, width = architecture.image_size
        self.cnn = CNNBranch(architecture.cnn, cnn_file, (height, width))
        self.vit = TransformerBranch(
            architecture.vit, vit_file, (height, width), architecture.vit_depth
        )
        fused_channels = [
            max(8, round(n_channels * architecture.decoder_width)) for n_channels in _BASE_CHANNELS
        ]
        vit_channels = [self.vit.out_channels, *fused_channels[1:]]
        self.upsample = nn.ModuleList(
            ResidualBlock(in_channels, out_channels)
            for in_channels, out_channels in pairwise(vit_channels)
        )
        self.fuse = nn.ModuleList(
            BranchFusion(*channel_counts, architecture.fusion)
            for channel_counts in zip(
                self.cnn.out_channels, vit_channels, fused_channels, strict=True
            )
        )
        self.decode = nn.ModuleList(
            GatedDecoderBlock(coarse_channels, skip_channels)
            for coarse_channels, skip_channels in pairwise(fused_channels)
        )
        decoder_channels = fused_channels[-1]
        self.heads = nn.ModuleList(
            _make_head(in_channels, decoder_channels)
            for in_channels in (decoder_channels, vit_channels[-1], fused_channels[0])
        )
        self.sharpen = BoundaryRefinement(decoder_channels) if architecture.sharpen else None

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Return the logits of the main head."""
        decoder_features, _, _ = self._compute_head_inputs(pixels)
        return self._compute_main_logits(decoder_features, pixels)

    def compute_head_logits(self, pixels: torch.Tensor) -> list[torch.Tensor]:
        """Return the logits of the main head and of the two deep-supervision heads."""
        decoder_features, vit_features, fused_features = self._compute_head_inputs(pixels)
        return [
            self._compute_main_logits(decoder_features, pixels),
            self.heads[1](vit_features),
            self.heads[2](fused_features),
        ]

    def _compute_main_logits(
        self, decoder_features: torch.Tensor, pixels: torch.Tensor
    ) -> torch.Tensor:
        logits = self.heads[0](decoder_features).float()
        if self.sharpen is None:
            return logits
        return self.sharpen(logits, decoder_features, self.cnn.normalize(pixels))

    def _compute_head_inputs(
        self, pixels: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return the decoder's output, the finest transformer map and the coarsest fused map."""
        cnn_maps = self.cnn(pixels)
        vit_maps = [self.vit(pixels).to(cnn_maps[0].dtype)]
        for upsample_block, cnn_map in zip(self.upsample, cnn_maps[1:], strict=True):
            upsampled_map = resize_bilinear(vit_maps[-1], cnn_map.shape[2:])
            vit_maps.append(upsample_block(upsampled_map))
        fused_maps = [
            fusion_block(cnn_map, vit_map)
            for fusion_block, cnn_map, vit_map in zip(self.fuse, cnn_maps, vit_maps, strict=True)
        ]
        decoder_features = fused_maps[0]
        for decoder_block, skip_features in zip(self.decode, fused_maps[1:], strict=True):
            decoder_features = decoder_block(decoder_features, skip_features)
        return decoder_features, vit_maps[-1], fused_maps[0]


def _make_head(in_channels: int, hidden_channels: int) -> nn.Sequential:
    return nn.Sequential(
        make_conv_block(in_channels, hidden_channels, 3),
        nn.Conv2d(hidden_channels, 1, 3, padding=1),
    )


def build_network(
    architecture: Architecture, weights: ArrayDict | list[Path], seed: int = 0
) -> HybridNetwork:
    """Build a network from all of its weights, or from the CNN's and the transformer's files."""
    with use_seeded_generator(seed):
        if isinstance(weights, dict):
            return load_arrays(HybridNetwork(architecture), weights)
        return HybridNetwork(architecture, *weights)
