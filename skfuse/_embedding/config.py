"""The settings of a timm embedder's network."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from .._images.sources import Size

if TYPE_CHECKING:
    from .._torch.backbones import Backbone

MASK_POOLING_TYPES = ("lesion", "skin")


class EmbeddingConfig(NamedTuple):
    """The settings, other than the weights and the precision, that determine an embedding."""

    backbone: Backbone
    image_size: Sequence[int]
    layers: Sequence[int] | str  # or "final", "auto", or "whole": "auto" down to the last block
    pooling: Sequence[str]
    flips: bool  # whether to average over four flips
    context: bool  # whether to add `ContextLayers`

    @property
    def size(self) -> Size:
        """`image_size` as a tuple of the height and the width."""
        return self.image_size[0], self.image_size[1]

    @property
    def has_mask_channel(self) -> bool:
        """Whether the network takes the mask as a fourth channel."""
        has_mask_pooling = any(name in MASK_POOLING_TYPES for name in self.pooling)
        return has_mask_pooling and self.layers != "final"
