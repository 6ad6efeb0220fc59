"""The torch modules of the network heads. Their attribute names are stored in model files.

A fusion's layer is constructed from the block widths, the class count and a rank. It maps a list
of (n_samples, width) blocks to logits. Its last linear map is named `out`.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..fusions import LayerFactory


class HiddenLayers(nn.Module):
    """Fully connected layers over the concatenated blocks."""

    def __init__(self, widths: list[int], class_count: int, layer_sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for input_size, output_size in pairwise((sum(widths), *layer_sizes)):
            self.layers.extend([nn.Linear(input_size, output_size), nn.GELU()])
        self.out = nn.Linear(layer_sizes[-1], class_count, bias=False)

    def forward(self, blocks: list[Tensor]) -> Tensor:
        """Return (n_samples, n_classes) logits."""
        return self.out(self.layers(torch.cat(blocks, dim=1)))


class GatedLayer(nn.Module):
    """Channel attention: a bottleneck over all blocks computes a gate for each column."""

    def __init__(self, widths: list[int], class_count: int, rank: int) -> None:
        super().__init__()
        column_count = sum(widths)
        self.gate = nn.Sequential(
            nn.Linear(column_count, rank), nn.GELU(), nn.Linear(rank, column_count)
        )
        self.out = nn.Linear(column_count, class_count, bias=False)

    def forward(self, blocks: list[Tensor]) -> Tensor:
        """Return (n_samples, n_classes) logits."""
        features = torch.cat(blocks, dim=1)
        return self.out(features * self.gate(features).tanh())


class AttentionLayer(nn.Module):
    """One transformer layer with a token for each block."""

    def __init__(self, widths: list[int], class_count: int, rank: int) -> None:
        super().__init__()
        self.project = nn.ModuleList(nn.Linear(width, 3 * rank) for width in widths)
        self.out = nn.Linear(rank * len(widths), class_count, bias=False)

    def forward(self, blocks: list[Tensor]) -> Tensor:
        """Return (n_samples, n_classes) logits."""
        tokens = [project(block) for project, block in zip(self.project, blocks, strict=True)]
        query, key, value = torch.stack(tokens, dim=1).chunk(3, dim=2)
        attention_weights = (query @ key.mT / key.shape[2] ** 0.5).softmax(dim=2)
        return self.out(F.gelu(value + attention_weights @ value).flatten(1))


class InteractionNetwork(nn.Module):
    """The sum of the hidden layers and the fusion's layer. Its initial output is zero."""

    def __init__(
        self,
        widths: list[int],
        class_count: int,
        make_layer: LayerFactory | None,
        hidden_layer_sizes: tuple[int, ...],
        rank: int,
    ) -> None:
        super().__init__()
        self.terms = nn.ModuleList()
        if hidden_layer_sizes:
            self.terms.append(HiddenLayers(widths, class_count, hidden_layer_sizes))
        if make_layer:
            self.terms.append(make_layer(widths, class_count, rank))
        for term in self.terms:
            nn.init.zeros_(term.get_parameter("out.weight"))

    def forward(self, blocks: list[Tensor]) -> Tensor:
        """Return (n_samples, n_classes) logits."""
        return torch.stack([term(blocks) for term in self.terms]).sum(dim=0)
