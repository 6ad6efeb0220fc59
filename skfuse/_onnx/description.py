"""What a job must state about its network to get an ONNX graph."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from .._cache.store import ArrayDict
from .._extraction.views import View
from .._utils.hashing import compute_digest

if TYPE_CHECKING:
    from torch import nn

_TEMPLATE_VERSION = 1  # increment when the same architecture would give another template


class OnnxExportError(ValueError):
    """A network has no equivalent ONNX graph."""


class NetworkDescription(NamedTuple):
    """A network and its test-time augmentation. Making one loads neither torch nor weights."""

    architecture: object  # JSON-like values that determine the graph, apart from its weights
    input_shape: tuple[int, int, int]  # channels, height and width
    weights_digest: str
    load_weights: Callable[[], ArrayDict]
    # Takes the weights, and returns a module that maps float pixels to the output for one view.
    build_module: Callable[[ArrayDict], nn.Module]
    views: list[View]
    is_output_map: bool = False  # whether the output is (n, 1, h, w), and flips with the image

    @property
    def template_key(self) -> str:
        """The digest that identifies the network's template."""
        return compute_digest(_TEMPLATE_VERSION, self.architecture, self.input_shape)
