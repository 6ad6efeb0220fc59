"""The registry of fusion methods.

To add one, add an entry to `FUSIONS` and describe it in `FusedClassifier`'s docstring. A network
also needs its layer in heads/layers.py. The command line, `fusion_verdict`, the benchmarks and
the tests iterate over `FUSIONS`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

from .._utils.lazy import LazyModule

if TYPE_CHECKING:
    from torch import nn

    from .heads import layers
else:
    layers = LazyModule(".heads.layers", __package__)

type Products = Literal["all", "between_blocks"]
type LayerFactory = Callable[[list[int], int, int], nn.Module]  # block widths, n_classes, rank


class Fusion(NamedTuple):
    """The heads that one value of `FusedClassifier.fusion` fits."""

    default_strength: float  # the weight of the non-linear heads in the logits; 0 if it has none
    needs_blocks: bool = True  # requires column names of the form "block__feature"
    is_linear_per_block: bool = False  # fits one linear head for each block
    products: Products | None = None  # the pairs of principal axes in a quadratic head
    get_layer: Callable[[], LayerFactory] | None = None  # deferred, because it imports torch
    has_linear_term: bool = False  # trains a linear term together with the layer


class HeadConfig(NamedTuple):
    """The architecture of a `FusedClassifier`. The field names are stored in model files."""

    widths: list[int]  # the column count of each block, in column order
    fusion: str
    hidden: tuple[int, ...]  # the sizes of the hidden layers
    strength: float  # the weight of the non-linear heads in the logits


FUSIONS = {
    "kernel": Fusion(default_strength=1, needs_blocks=False, products="all"),
    "concat": Fusion(default_strength=0, needs_blocks=False),
    "gated": Fusion(
        default_strength=0.5, get_layer=lambda: layers.GatedLayer, has_linear_term=True
    ),
    "bilinear": Fusion(default_strength=0.5, products="between_blocks"),
    "attention": Fusion(default_strength=0.5, get_layer=lambda: layers.AttentionLayer),
    "late": Fusion(default_strength=0, is_linear_per_block=True),
}
