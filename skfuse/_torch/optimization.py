"""Rewrite a network's layers to use the fastest of torch's equivalent kernels."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from .device import DeviceConfig

# Classes known to pass each convolution's output only to their next child, by module name.
_SEQUENTIAL_CLASS_NAMES = {
    "torch.nn.modules.container": ("Sequential",),
    "timm.models.efficientnet": ("EfficientNet",),
    "timm.models._efficientnet_blocks": ("DepthwiseSeparableConv", "InvertedResidual"),
    "timm.models.resnet": ("BasicBlock", "Bottleneck", "ResNet"),
}


class _PointwiseLinear(nn.Linear):
    """A linear layer run as a 1x1 convolution: oneDNN uses AVX-512 on CPUs where MKL does not."""

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        if tokens.ndim < 3:
            return super().forward(tokens)
        input_maps = tokens.reshape(len(tokens), -1, 1, self.in_features).permute(0, 3, 1, 2)
        output_maps = F.conv2d(input_maps, self.weight[:, :, None, None], self.bias)
        return output_maps.permute(0, 2, 3, 1).reshape(*tokens.shape[:-1], self.out_features)


def move_to_device(network: nn.Module, device_config: DeviceConfig) -> None:
    """Move `network` to the device in channels-last format, and select its CPU kernels."""
    device, dtype = device_config
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if device.type != "cpu":
        return
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    for module in network.modules():
        if dtype == torch.float32 and has_avx512 and type(module) is nn.Linear:
            module.__class__ = _PointwiseLinear
        if dtype == torch.bfloat16 and hasattr(module, "fused_attn"):
            # In bfloat16, plain matrix products are faster than fused attention.
            module.fused_attn = False  # type: ignore[assignment]


def prepare_for_inference(network: nn.Module, device_config: DeviceConfig) -> None:
    """Freeze and move `network`, and cast the weights that autocast would cast for each batch."""
    network.eval().requires_grad_(False)
    _fold_batch_norms(network)
    move_to_device(network, device_config)
    for module in network.modules():
        if type(module) in (nn.Conv2d, nn.Linear):
            module.to(device_config.dtype)


def _fold_batch_norms(network: nn.Module) -> None:
    """Fold each frozen batch normalization into the preceding convolution."""
    for parent_module in list(network.modules()):
        parent_class = type(parent_module)
        if parent_class.__name__ not in _SEQUENTIAL_CLASS_NAMES.get(parent_class.__module__, ()):
            continue
        named_children = list(parent_module.named_children())
        for (conv_name, conv_layer), (norm_name, norm_layer) in pairwise(named_children):
            if type(conv_layer) is nn.Conv2d and isinstance(norm_layer, nn.BatchNorm2d):
                setattr(parent_module, conv_name, fuse_conv_bn_eval(conv_layer, norm_layer))
                # timm's BatchNormAct2d includes the activation.
                setattr(parent_module, norm_name, getattr(norm_layer, "act", nn.Identity()))
