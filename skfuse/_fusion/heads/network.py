"""Heads that are small neural networks over all columns, trained in minibatches with dropout."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from ..._cache.store import ArrayDict
from ..._torch.rng import use_seeded_generator
from ..._torch.state_dict import to_arrays
from ..fusions import FUSIONS, HeadConfig, LayerFactory
from ..training_labels import TrainingLabels
from .base import SolverConfig, TrainingTargets, compute_label_losses, copy_features
from .layers import InteractionNetwork

_LAYER_RANK = 64
_BATCH_SIZE = 128
_MASKS_PER_BATCH = 16
_MAX_DROPOUT_RATE = 0.4
_MIN_WIDE_COLUMNS = 500  # a narrower network gets less dropout and a higher learning rate
_EPOCH_COUNT = 8
_MIN_STEPS = 150
_WARMUP_STEPS = 20
_LOGIT_ADJUSTMENT = 0.6  # the bias toward majority classes, per unit of log class size


def fit_network_head(
    config: HeadConfig,
    features: Tensor,
    block_weights: list[float],
    labels: TrainingLabels,
    class_weights: np.ndarray,
    targets: TrainingTargets,
    solver: SolverConfig,
) -> ArrayDict:
    """Train a network. Blocks with less than half the largest weight are scaled down."""
    class_count = targets.class_count
    column_count = features.shape[1]
    device = features.device
    relative_weights = np.array(block_weights) / max(block_weights)
    block_gains = (2 * relative_weights).clip(max=1)
    gains = torch.tensor(block_gains.repeat(config.widths), dtype=torch.float32, device=device)
    step_count = max(_MIN_STEPS, _EPOCH_COUNT * len(features) // _BATCH_SIZE)

    # On a log scale, sampling applies half of each class weight, and a logit offset the rest.
    class_sizes = targets.counts @ targets.soft_labels
    class_loss_weights = targets.counts.new_tensor(labels.class_sizes * class_weights)
    logit_offset = (class_sizes / class_loss_weights.clamp_min(1e-30)).log().float() / 2
    sampling_weights = (targets.counts * targets.loss_weights).sqrt().cpu()
    offsets = labels.compute_offsets(np.sqrt(class_weights), sampling_weights.double().numpy())
    logit_offsets, label_offsets = (gains.new_tensor(array.T) for array in offsets)
    make_layer = get_layer_factory(config.fusion)
    with use_seeded_generator(solver.seed):
        network = InteractionNetwork(
            config.widths, class_count, make_layer, config.hidden, _LAYER_RANK
        )
        draw_count = step_count * _BATCH_SIZE
        sample_indices = torch.multinomial(sampling_weights, draw_count, replacement=True)

    coef = torch.zeros(class_count, column_count, device=device, requires_grad=True)
    optimizer = _make_optimizer(network.to(device), coef)
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, partial(_compute_learning_rate_factor, step_count)
    )
    generator = torch.Generator(device).manual_seed(solver.seed)
    with torch.enable_grad():
        for batch_indices in sample_indices.to(device).split(_BATCH_SIZE):
            inputs = _apply_dropout(features[batch_indices].float(), gains, generator)
            logits = network(list(inputs.split(config.widths, dim=1))) + logit_offset
            if FUSIONS[config.fusion].has_linear_term:
                logits = logits + inputs @ coef.T
            losses = compute_label_losses(
                logits.T, logit_offsets[:, batch_indices], label_offsets[:, batch_indices]
            )
            losses.mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()

    adjustment = _LOGIT_ADJUSTMENT if solver.debias else 0.0
    intercept = -adjustment * (logit_offset - logit_offset.mean()) * 2
    tensors = {"coef": coef.detach() * gains, "intercept": intercept, "gains": gains}
    return to_arrays(network) | {name: tensor.cpu().numpy() for name, tensor in tensors.items()}


def apply_network_layers(
    head: ArrayDict, config: HeadConfig, X: np.ndarray, device: str
) -> np.ndarray:
    """Return the (n_samples, n_classes) logits of the layers, without the head's linear term."""
    features = copy_features(X, device)
    scaled_features = features * features.new_tensor(head["gains"])
    blocks = list(scaled_features.split(config.widths, dim=1))
    make_layer = get_layer_factory(config.fusion)
    return apply_layers(head, blocks, make_layer, config.hidden, _LAYER_RANK)


def apply_layers(
    head: ArrayDict,
    blocks: list[Tensor],
    make_layer: LayerFactory | None,
    hidden_layer_sizes: tuple[int, ...],
    rank: int,
) -> np.ndarray:
    """Run the `InteractionNetwork` whose parameters `head` stores."""
    parameters = {
        name: blocks[0].new_tensor(array)
        for name, array in head.items()
        if name.startswith("terms.")
    }
    widths = [block.shape[1] for block in blocks]
    class_count = len(head["intercept"])
    with torch.device("meta"):
        network = InteractionNetwork(widths, class_count, make_layer, hidden_layer_sizes, rank)
    return functional_call(network.eval(), parameters, (blocks,)).cpu().numpy()


def get_layer_factory(fusion: str) -> LayerFactory | None:
    """Return the class of the layer of `fusion`, or None if it has no layer."""
    get_layer = FUSIONS[fusion].get_layer
    return get_layer() if get_layer else None


def _apply_dropout(batch: Tensor, gains: Tensor, generator: torch.Generator) -> Tensor:
    """Scale the columns by `gains` and apply dropout. Samples share masks, which is faster."""
    column_count = batch.shape[1]
    dropout_rate = _MAX_DROPOUT_RATE * min(1, column_count / _MIN_WIDE_COLUMNS)
    noise = torch.rand(_MASKS_PER_BATCH, column_count, device=batch.device, generator=generator)
    keep_masks = noise >= dropout_rate
    column_factors = keep_masks * gains / (1 - dropout_rate)
    return (batch.view(-1, _MASKS_PER_BATCH, column_count) * column_factors).view_as(batch)


def _compute_learning_rate_factor(step_count: int, step: int) -> float:
    """Return the factor of a linear warmup that is followed by a linear decay."""
    return min((step + 1) / _WARMUP_STEPS, 1 - step / step_count)


def _make_optimizer(network: nn.Module, coef: Tensor) -> torch.optim.Optimizer:
    """Return AdamW. Its steps ignore the gradient's scale, so wide outputs get lower rates."""
    column_count = coef.shape[1]
    hidden_learning_rate = 0.01 if column_count < _MIN_WIDE_COLUMNS else 0.001
    parameter_groups = [{"params": [coef], "lr": min(0.01, 0.5 / column_count)}]
    for name, parameter in network.named_parameters():
        is_output = name.endswith(".out.weight")
        learning_rate = min(0.01, 1 / parameter.shape[1]) if is_output else hidden_learning_rate
        parameter_groups.append({"params": [parameter], "lr": learning_rate})
    return torch.optim.AdamW(parameter_groups, weight_decay=0.5, fused=True)
