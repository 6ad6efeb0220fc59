"""The hyperparameters of the segmentation network."""

from typing import TYPE_CHECKING, NamedTuple

from .._images.sources import Size

if TYPE_CHECKING:
    from .._torch.backbones import Backbone


class Architecture(NamedTuple):
    """The hyperparameters that define the network. The field names are stored in model files."""

    cnn: Backbone
    vit: Backbone
    vit_depth: int
    fusion: str
    decoder_width: float
    image_size: Size
    sharpen: bool  # Whether `BoundaryRefinement` gives logits at the input resolution.
