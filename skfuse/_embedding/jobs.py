"""The extraction job of `CNNEmbedder` and `ViTEmbedder`."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from .._cache.store import ArrayDict
from .._extraction.job import Batch, Job
from .._extraction.views import list_views
from .._images.decoding import resize_image
from .._onnx.description import NetworkDescription
from .._segmentation.crop_window import LESION_CROP
from .._segmentation.mask_jobs import unpack_mask
from .._torch.jobs import NetworkJob
from .._utils.lazy import LazyModule
from .config import EmbeddingConfig

if TYPE_CHECKING:
    from torch import Tensor, nn

    from .._torch import inference
    from .._torch.device import DeviceConfig
    from . import timm_backend as backend
    from .base import BaseEmbedder
else:
    backend = LazyModule(".timm_backend", __package__)
    inference = LazyModule(".._torch.inference", __package__)


class EmbeddingJob(NetworkJob):
    """Computes each image's embedding. `mask_job` supplies the masks for cropping and pooling."""

    def __init__(self, embedder: BaseEmbedder, version: int, mask_job: Job | None) -> None:
        config = embedder._get_fitted_config()
        n_views = embedder._n_views
        super().__init__(
            embedder,
            cache_key_fields=("embedding", version, config, embedder.weights_digest_, n_views),
            image_size=config.size,
            batch_size=embedder.batch_size,
            dependency=mask_job,
            crop=LESION_CROP if embedder._is_cropped else None,
        )
        self.embedder = embedder
        self.config = config

    def load_network(self, device_config: DeviceConfig) -> inference.Network:
        """Return the network, with the embedder's test-time augmentation."""
        network = self.embedder._load_network(device_config)
        return inference.apply_test_time_augmentation(network, self.embedder._n_views)

    def describe_network(self) -> NetworkDescription:
        """Describe the pooled backbone, with its flips as further views."""
        single_view_config = self.config._replace(flips=False)
        channel_count = 4 if self.config.has_mask_channel else 3
        return NetworkDescription(
            architecture=("embedding", single_view_config),
            input_shape=(channel_count, *self.config.size),
            weights_digest=self.embedder.weights_digest_,
            load_weights=self.embedder._get_weights,
            build_module=partial(_build_module, single_view_config),
            views=list_views(self.config.flips, self.embedder._n_views),
        )

    def prepare_input(self, batch: Batch) -> np.ndarray | Tensor:
        """Return the pixels, with the mask as a fourth channel if the pooling needs it."""
        if not self.config.has_mask_channel:
            return batch.pixels
        masks = [unpack_mask(region["mask"][0]) for region in batch.dependency_outputs]
        if self.crop is not None:
            masks = list(map(self.crop.apply, masks, batch.dependency_outputs))
        resized_masks = np.stack([resize_image(mask, self.image_size) for mask in masks])
        return self.append_channel(batch.pixels, resized_masks[..., None])


def _build_module(config: EmbeddingConfig, weights: ArrayDict) -> nn.Module:
    return backend.build_network(config, weights)
