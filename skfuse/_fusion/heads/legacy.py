"""The layers that exist only in model files of state versions 1 and 2."""

import numpy as np
import torch
from torch import Tensor, nn

from ..._cache.store import ArrayDict
from ..fusions import HeadConfig
from ..prediction import list_block_pairs
from .base import copy_features
from .network import apply_layers, get_layer_factory

_LAYER_RANK = 32


class _BilinearLayer(nn.Module):
    """Element-wise products of the blocks' low-rank projections."""

    def __init__(self, widths: list[int], class_count: int, rank: int) -> None:
        super().__init__()
        self.pairs = list_block_pairs(list(range(len(widths))))
        self.project = nn.ModuleList(nn.Linear(width, rank) for width in widths)
        self.out = nn.Linear(rank * len(self.pairs), class_count, bias=False)

    def forward(self, blocks: list[Tensor]) -> Tensor:
        """Return (n_samples, n_classes) logits."""
        projections = [
            project(block).tanh() for project, block in zip(self.project, blocks, strict=True)
        ]
        products = [projections[first] * projections[second] for first, second in self.pairs]
        return self.out(torch.cat(products, dim=1))


def apply_axis_layers(
    head: ArrayDict, config: HeadConfig, X: np.ndarray, device: str
) -> np.ndarray:
    """Return the logits of the layers that a linear head applies to its principal axes."""
    features = copy_features(X, device)
    block_scores = []
    for block_index, block in enumerate(features.split(config.widths, dim=1)):
        axes = features.new_tensor(head[f"axes{block_index}"])
        column_count, axis_count = axes.shape
        block_scores.append(block @ axes * (3 * axis_count / column_count) ** 0.5)
    is_bilinear = config.fusion == "bilinear"
    make_layer = _BilinearLayer if is_bilinear else get_layer_factory(config.fusion)
    return apply_layers(head, block_scores, make_layer, config.hidden, _LAYER_RANK)
