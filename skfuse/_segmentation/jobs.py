"""The extraction jobs that run the network of a `HybridSegmenter`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike
from sklearn.utils.validation import check_is_fitted

from .._cache.store import ArrayDict
from .._extraction.job import Batch, Outputs
from .._extraction.views import list_views
from .._images.decoding import compute_bounded_size
from .._onnx.description import NetworkDescription
from .._torch.jobs import NetworkJob
from .._utils.lazy import LazyModule
from .._utils.validation import check_flag
from .architecture import Architecture
from .postprocessing import BinarizationConfig, binarize_logits

if TYPE_CHECKING:
    from torch import nn

    from .._torch.device import DeviceConfig
    from .._torch.inference import Network
    from . import backend
    from .segmenter import HybridSegmenter
else:
    backend = LazyModule(".backend", __package__)

_INFERENCE_VERSION = 2  # Increment when the same weights and parameters would give other logits.
_MAX_MASK_SIDE = 1024  # Of masks that are only used for cropping, pooling or measuring.


class LogitsJob(NetworkJob):
    """Computes each image's logit map."""

    def __init__(
        self,
        segmenter: HybridSegmenter,
        cache_key_fields: object = "logits",
        dtype: DTypeLike = np.float32,
    ) -> None:
        check_is_fitted(segmenter)
        self.architecture = Architecture(**segmenter._architecture)
        self.weights = segmenter.weights_
        self.weights_digest = segmenter.weights_digest_
        self.average_flips = check_flag("average_flips", segmenter.average_flips)
        network_key_fields = (
            _INFERENCE_VERSION,
            self.architecture,
            self.weights_digest,
            self.average_flips,
        )
        height, width = self.architecture.image_size
        super().__init__(
            segmenter,
            cache_key_fields=(cache_key_fields, *network_key_fields),
            image_size=(height, width),
            dtype=dtype,
        )

    def load_network(self, device_config: DeviceConfig) -> Network:
        """Return the network, averaged over four flips if `average_flips` is set."""
        return backend.get_logits_network(
            self.architecture, self.weights, self.weights_digest, self.average_flips, device_config
        )

    def describe_network(self) -> NetworkDescription:
        """Describe the network, whose output is the logit map."""
        return NetworkDescription(
            architecture=("logits", self.architecture),
            input_shape=(3, *self.image_size),
            weights_digest=self.weights_digest,
            load_weights=self.weights.copy,
            build_module=partial(_build_module, self.architecture),
            views=list_views(self.average_flips),
            is_output_map=True,
        )


class MaskJob(LogitsJob):
    """Binarizes each image's logit map, and applies `reduce_mask` to the mask."""

    def __init__(
        self,
        segmenter: HybridSegmenter,
        binarization: BinarizationConfig,
        cache_key_fields: object,
        dtype: DTypeLike,
        reduce_mask: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        super().__init__(segmenter, (cache_key_fields, binarization), dtype)
        self.binarization = binarization
        self.reduce_mask = reduce_mask

    def compute(self, batch: Batch) -> Outputs:
        """Start the network, and return each image's reduced mask lazily."""
        return map(self._reduce_logits, super().compute(batch), batch.shapes)

    def _reduce_logits(self, logits: np.ndarray, image_shape: tuple[int, int]) -> np.ndarray:
        mask_shape = compute_bounded_size(image_shape, _MAX_MASK_SIDE)
        mask = binarize_logits(logits, self.binarization, mask_shape)
        return self.reduce_mask(mask)


def _build_module(architecture: Architecture, weights: ArrayDict) -> nn.Module:
    return backend.build_network(architecture, weights)
