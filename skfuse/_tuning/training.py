"""The network, the augmentation, the loss and the learning rates of fine-tuning."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from .._cache.store import ArrayDict
from .._embedding.config import EmbeddingConfig
from .._embedding.network import PooledBackbone
from .._fusion.heads.base import compute_label_losses
from .._fusion.training_labels import TrainingLabels
from .._images.sources import Size
from .._torch.backbones import get_patch_size
from .._torch.device import DeviceConfig, copy_to_device
from .._torch.optimization import move_to_device
from .._torch.rng import use_seeded_generator
from .._torch.state_dict import load_arrays, to_tensors
from .._training.augmentation import AugmentationConfig, add_random_artifacts, augment_batch
from .._training.data_loader import DeviceDataLoader
from .._training.optimizer_step import ParameterGroup, TrainingConfig
from .._training.trainer import Trainer, make_parameter_groups, resolve_training_batch_size

InitialBackbone = tuple[EmbeddingConfig, ArrayDict]  # an architecture and its initial weights

BATCH_NORM_EPSILON = 1e-5

_REFERENCE_BATCH_SIZE = 64  # of the two default backbone learning rates
_BATCH_NORM_LEARNING_RATE = 2e-3
_LAYER_NORM_LEARNING_RATE = 3e-4  # for all backbones without batch normalization
_LAYER_NORM_LAYER_DECAY = 0.85
_NEW_LAYER_LEARNING_RATE = 2e-3
# Bounds the learning rate times the number of features. Adam moves every weight by about the
# learning rate, so a wide head would overshoot.
_MAX_HEAD_STEP = 0.5
_WEIGHT_DECAY = 0.05
_DROPOUT_PROBABILITY = 0.3
_ARTIFACT_PROBABILITY = 0.25
_CNN_STRIDE = 32
_AUGMENTATION_CONFIG = AugmentationConfig(
    affine_probability=0.85,
    degrees=180,
    zoom=(0.8, 1.5),
    stretch=0.05,
    shift=0.08,
    border="reflection",
    color=0.3,
    color_jitter_probability=0.8,
)


class FineTuningConfig(NamedTuple):
    """The validated training parameters of `FineTunedClassifier`."""

    n_epochs: int
    learning_rate: float | None
    batch_size: int | None
    seed: int

    def resolve_batch_size(self, device: torch.device, n_samples: int) -> Self:
        """Return a copy with an explicit `batch_size`: at least 2, for batch normalization."""
        batch_size = self.batch_size or resolve_training_batch_size(
            n_samples, device, cpu_batch_size=16, max_gpu_batch_size=64
        )
        return self._replace(batch_size=max(2, min(batch_size, n_samples)))


class JointNetwork(nn.Module):
    """A linear head over the concatenated embeddings of several backbones and fixed features."""

    def __init__(
        self,
        initial_backbones: Sequence[InitialBackbone],
        full_size: Size,
        n_features: int,
        n_classes: int,
    ) -> None:
        super().__init__()
        backbones = [_build_trainable_backbone(*backbone) for backbone in initial_backbones]
        self.backbones = nn.ModuleList(backbones)
        self.full_size = full_size
        self.backbone_sizes = [config.size for config, _ in initial_backbones]
        self.size_multiples = [_get_size_multiple(backbone.model) for backbone in backbones]
        self.norm = nn.BatchNorm1d(n_features, eps=BATCH_NORM_EPSILON, affine=False)
        self.dropout = nn.Dropout(_DROPOUT_PROBABILITY)
        self.linear = nn.Linear(n_features, n_classes)

    def forward(self, pixels: torch.Tensor, fixed_features: torch.Tensor) -> torch.Tensor:
        """Return logits of shape (n_images, n_classes), for images of `full_size` or smaller."""
        embeddings = []
        for backbone_index, backbone in enumerate(self.backbones):
            embeddings.append(backbone(self._resize_input(pixels, backbone_index)))
        features = torch.cat([*embeddings, fixed_features], dim=1)
        return self.linear(self.dropout(self.norm(features))).float()

    def _resize_input(self, pixels: torch.Tensor, backbone_index: int) -> torch.Tensor:
        """Resize to the backbone's input size, reduced by the same factor as `pixels` is."""
        height, width = self.backbone_sizes[backbone_index]
        size_multiple = self.size_multiples[backbone_index]
        scale_factor = pixels.shape[2] / self.full_size[0]
        if size_multiple and scale_factor < 1:
            height = max(1, round(height * scale_factor / size_multiple)) * size_multiple
            width = max(1, round(width * scale_factor / size_multiple)) * size_multiple
        if (height, width) != pixels.shape[2:]:
            pixels = F.interpolate(pixels, (height, width), mode="bilinear", antialias=True)
        return pixels.contiguous(memory_format=torch.channels_last)


class ClassificationTask:
    """The `Task` of classifying augmented images, with rare classes oversampled."""

    def __init__(
        self,
        data_loader: DeviceDataLoader,
        fixed_features: np.ndarray,
        labels: TrainingLabels,
        size_multiple: int | None,
        device_config: DeviceConfig,
    ) -> None:
        self.data_loader = data_loader
        self.size_multiple = size_multiple
        self.device_config = device_config
        # Sampling classes by the square root of their size removes half of the imbalance, on a
        # log scale. Logit adjustment (Menon et al., 2021) removes the rest.
        class_weights = labels.class_sizes**-0.5
        sampling_weights = labels.weights * labels.compute_label_weights(class_weights)
        self.sampling_probabilities = sampling_weights / sampling_weights.sum()
        source_offsets, label_offsets = labels.compute_offsets(class_weights, sampling_weights)
        logit_offsets = source_offsets - np.log(class_weights)
        device = device_config.device
        self.fixed_features = copy_to_device(fixed_features, device)
        self.logit_offsets = copy_to_device(logit_offsets.astype(np.float32), device)
        self.label_offsets = copy_to_device(label_offsets.astype(np.float32), device)

    def sample_indices(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Sample `count` image indices with replacement."""
        return rng.choice(len(self.sampling_probabilities), count, p=self.sampling_probabilities)

    def compute_loss(
        self, network: nn.Module, pixels: torch.Tensor, indices: torch.Tensor, size: Size
    ) -> torch.Tensor:
        """Return the logit-adjusted cross-entropy of the augmented batch."""
        augmented_pixels = augment_batch(pixels, size, _AUGMENTATION_CONFIG)
        augmented_pixels = add_random_artifacts(augmented_pixels, _ARTIFACT_PROBABILITY)
        with self.device_config.autocast():
            logits = network(augmented_pixels, self.fixed_features[indices])
        losses = compute_label_losses(
            logits.T, self.logit_offsets[indices].T, self.label_offsets[indices].T
        )
        return losses.mean()

    def compute_validation_score(self, network: nn.Module) -> None:
        """Return None: a validation split would need groups, which only the caller has."""


def make_trainer(
    initial_backbones: Sequence[InitialBackbone],
    initial_head: ArrayDict,
    data_loader: DeviceDataLoader,
    fixed_features: np.ndarray,
    labels: TrainingLabels,
    config: FineTuningConfig,
    device_config: DeviceConfig,
) -> Trainer:
    """Build a `JointNetwork` from copies of the initial weights, and return its trainer."""
    assert config.batch_size is not None
    n_classes, n_features = initial_head["weight"].shape
    height, width, _ = data_loader.image_shape
    with use_seeded_generator(config.seed):
        network = JointNetwork(initial_backbones, (height, width), n_features, n_classes)
    network.linear.load_state_dict(to_tensors(initial_head))
    move_to_device(network, device_config)

    head_learning_rate = min(_NEW_LAYER_LEARNING_RATE, _MAX_HEAD_STEP / n_features)
    parameter_groups = make_parameter_groups(network.linear, head_learning_rate, _WEIGHT_DECAY)
    for backbone in network.backbones:
        assert isinstance(backbone, PooledBackbone)
        parameter_groups += _make_backbone_groups(backbone, config.learning_rate, config.batch_size)

    training_config = TrainingConfig(
        n_epochs=config.n_epochs,
        batch_size=config.batch_size,
        seed=config.seed,
        one_cycle=True,
        average=True,
        low_resolution_fraction=0.7,
    )
    size_multiple = max(filter(None, network.size_multiples), default=None)
    task = ClassificationTask(data_loader, fixed_features, labels, size_multiple, device_config)
    return Trainer(network, parameter_groups, task, training_config, device_config)


def _make_backbone_groups(
    backbone: PooledBackbone, learning_rate: float | None, batch_size: int
) -> list[ParameterGroup]:
    """Group a backbone's parameters. The default rate grows with the root of `batch_size`."""
    if any(isinstance(module, nn.BatchNorm2d) for module in backbone.modules()):
        reference_rate = _BATCH_NORM_LEARNING_RATE
        layer_decay = 1.0
    else:
        reference_rate = _LAYER_NORM_LEARNING_RATE
        layer_decay = _LAYER_NORM_LAYER_DECAY
    if learning_rate is None:
        learning_rate = reference_rate * (batch_size / _REFERENCE_BATCH_SIZE) ** 0.5
    parameter_groups = make_parameter_groups(
        backbone.model, learning_rate, _WEIGHT_DECAY, layer_decay
    )
    if backbone.context is not None:
        parameter_groups += make_parameter_groups(
            backbone.context, _NEW_LAYER_LEARNING_RATE, _WEIGHT_DECAY
        )
    return parameter_groups


def _build_trainable_backbone(config: EmbeddingConfig, weights: ArrayDict) -> PooledBackbone:
    backbone = load_arrays(PooledBackbone(config, resizable=True), weights)
    for name, parameter in backbone.named_parameters():
        parameter.requires_grad_(name in weights)  # the truncated network never uses the others
    return backbone


def _get_size_multiple(model: nn.Module) -> int | None:
    """Return the number that must divide a reduced input's sides, or None if the size is fixed."""
    has_fixed_size = getattr(model, "pretrained_cfg", {}).get("fixed_input_size", True)
    if has_fixed_size and not getattr(model, "dynamic_img_size", False):
        return None
    return get_patch_size(model) or _CNN_STRIDE
