"""The layers of the segmentation network.

Feature maps have shape (n, channels, height, width). The attribute names of the modules are keys
of the saved weights.
"""

import torch
from torch import nn
from torch.nn import functional as F

# Each fusion adds one component to the previous one.
FUSIONS = ("concat", "spatial", "channel", "full")


def make_conv_block(
    in_channels: int, out_channels: int, kernel_size: int, *, relu: bool = True
) -> nn.Sequential:
    """Return a convolution followed by batch normalization and an optional ReLU."""
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True) if relu else nn.Identity(),
    )


def resize_bilinear(features: torch.Tensor, size: tuple[int, ...]) -> torch.Tensor:
    """Resize feature maps to `size` (height, width), unless they already have that size."""
    if features.shape[2:] == size:
        return features
    return F.interpolate(features, size, mode="bilinear")


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions, or a 1x1-3x3-1x1 bottleneck, with a projection shortcut."""

    def __init__(self, in_channels: int, out_channels: int, *, bottleneck: bool = False) -> None:
        super().__init__()
        if bottleneck:
            hidden_channels = out_channels // 2
            self.body = nn.Sequential(
                make_conv_block(in_channels, hidden_channels, 1),
                make_conv_block(hidden_channels, hidden_channels, 3),
                make_conv_block(hidden_channels, out_channels, 1, relu=False),
            )
        else:
            self.body = nn.Sequential(
                make_conv_block(in_channels, out_channels, 3),
                make_conv_block(out_channels, out_channels, 3, relu=False),
            )
        self.shortcut = make_conv_block(in_channels, out_channels, 1, relu=False)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Return the rectified sum of the body and the shortcut."""
        return F.relu(self.body(features) + self.shortcut(features), inplace=True)


class ChannelAttention(nn.Module):
    """Squeeze-and-excitation (Hu et al., 2018): weights the channels by their spatial means."""

    def __init__(self, n_channels: int) -> None:
        super().__init__()
        hidden_size = max(n_channels // 4, 4)
        self.gate = nn.Sequential(
            nn.Linear(n_channels, hidden_size), nn.ReLU(), nn.Linear(hidden_size, n_channels)
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Return the features, scaled by one weight for each channel."""
        channel_weights = self.gate(features.mean(dim=(2, 3))).sigmoid()
        return features * channel_weights[:, :, None, None]


class SpatialAttention(nn.Module):
    """Weights each position by the channel mean and maximum around it (CBAM; Woo et al., 2018)."""

    def __init__(self) -> None:
        super().__init__()
        self.gate = make_conv_block(2, 1, 7, relu=False)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Return the features, scaled by one weight for each position."""
        pooled_features = torch.stack([features.mean(dim=1), features.max(dim=1).values], dim=1)
        return features * self.gate(pooled_features).sigmoid()


class BranchFusion(nn.Module):
    """Fuses CNN and transformer feature maps of the same stride."""

    def __init__(
        self, cnn_channels: int, vit_channels: int, out_channels: int, fusion: str
    ) -> None:
        super().__init__()
        has_spatial_attention = fusion != "concat"
        has_channel_attention = fusion in ("channel", "full")
        self.has_product = fusion == "full"
        self.attend_cnn = SpatialAttention() if has_spatial_attention else nn.Identity()
        self.attend_vit = ChannelAttention(vit_channels) if has_channel_attention else nn.Identity()
        concatenated_channels = cnn_channels + vit_channels
        if self.has_product:
            self.project_cnn = make_conv_block(cnn_channels, out_channels, 1, relu=False)
            self.project_vit = make_conv_block(vit_channels, out_channels, 1, relu=False)
            self.mix = make_conv_block(out_channels, out_channels, 3)
            concatenated_channels += out_channels
        self.merge = ResidualBlock(concatenated_channels, out_channels, bottleneck=True)

    def forward(self, cnn_features: torch.Tensor, vit_features: torch.Tensor) -> torch.Tensor:
        """Return the fused feature map."""
        feature_maps = [self.attend_vit(vit_features), self.attend_cnn(cnn_features)]
        if self.has_product:
            product = self.project_vit(vit_features) * self.project_cnn(cnn_features)
            feature_maps.append(self.mix(product))
        return self.merge(torch.cat(feature_maps, dim=1))


class GatedDecoderBlock(nn.Module):
    """Upsamples coarse features, and merges them with an attention-gated skip connection."""

    def __init__(self, coarse_channels: int, skip_channels: int) -> None:
        super().__init__()
        self.from_coarse = make_conv_block(coarse_channels, skip_channels, 1, relu=False)
        self.from_skip = make_conv_block(skip_channels, skip_channels, 1, relu=False)
        self.gate = make_conv_block(skip_channels, 1, 1, relu=False)
        self.merge = ResidualBlock(coarse_channels + skip_channels, skip_channels)

    def forward(self, coarse_features: torch.Tensor, skip_features: torch.Tensor) -> torch.Tensor:
        """Return a feature map with the shape of `skip_features`."""
        upsampled_features = resize_bilinear(coarse_features, skip_features.shape[2:])
        gate_input = F.relu(self.from_coarse(upsampled_features) + self.from_skip(skip_features))
        skip_weights = self.gate(gate_input).sigmoid()
        return self.merge(torch.cat([upsampled_features, skip_features * skip_weights], dim=1))


class BoundaryRefinement(nn.Module):
    """Upsamples logits from stride 4, and adds a correction computed from the image's edges."""

    def __init__(self, decoder_channels: int, hidden_channels: int = 16) -> None:
        super().__init__()
        self.from_image = nn.Conv2d(3, hidden_channels, 4, stride=2, padding=1)
        self.from_decoder = nn.Conv2d(decoder_channels, hidden_channels, 1)
        self.correct = nn.Conv2d(hidden_channels, 4, 3, padding=1)
        for parameter in self.correct.parameters():
            nn.init.zeros_(parameter)

    def forward(
        self, logits: torch.Tensor, decoder_features: torch.Tensor, images: torch.Tensor
    ) -> torch.Tensor:
        """Return logits at the size of `images`."""
        edge_features = self.from_image(images)
        context_features = self.from_decoder(decoder_features)
        context_features = resize_bilinear(context_features, edge_features.shape[2:])
        hidden_features = F.relu(edge_features + context_features)
        upsampled_logits = resize_bilinear(logits, images.shape[2:])
        return upsampled_logits + F.pixel_shuffle(self.correct(hidden_features), 2)
