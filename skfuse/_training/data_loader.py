"""Load batches of training images onto the device."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from .._parallel.mapping import iter_batches, map_in_threads
from .._torch.device import copy_to_device

_MAX_PRELOAD_BYTES = 2 << 30  # on CPU and MPS; a CUDA device uses a third of its free memory
_PRELOAD_BATCH_SIZE = 64
_PREFETCH_BATCH_COUNT = 4


class DeviceDataLoader:
    """Decodes the images in each epoch, unless `preload` has stored them on the device.

    Parameters
    ----------
    load_image : callable
        Maps an index to a uint8 array of shape (height, width, n_channels), equal for all images.
    image_count : int
        The number of images.
    device : torch.device
        The device of the batches.
    n_jobs : int or None
        The number of threads that call `load_image`.
    """

    def __init__(
        self,
        load_image: Callable[[int], np.ndarray],
        image_count: int,
        device: torch.device,
        n_jobs: int | None,
    ) -> None:
        self.load_image = load_image
        self.image_count = image_count
        self.device = device
        self.n_jobs = n_jobs
        self.image_shape = load_image(0).shape
        self._preloaded_images: torch.Tensor | None = None

    def preload(self) -> None:
        """Decode all images into the device's memory, if they fit."""
        available_bytes = _MAX_PRELOAD_BYTES
        if self.device.type == "cuda":
            free_bytes, _ = torch.cuda.mem_get_info(self.device)
            available_bytes = free_bytes // 3
        if self.image_count * np.prod(self.image_shape) <= available_bytes:
            self._preloaded_images = self._decode_all_images()

    def iter_batches(
        self, indices: np.ndarray, batch_size: int
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Return an iterator of (pixels, indices) batches on the device, in the order of `indices`.

        The pixels are uint8, of shape (batch_size, height, width, n_channels).
        """
        index_batches = copy_to_device(indices, self.device).split(batch_size)
        images = self._preloaded_images
        if images is None:
            return zip(self._iter_decoded_batches(indices, batch_size), index_batches, strict=True)
        return ((images[batch_indices], batch_indices) for batch_indices in index_batches)

    def _decode_all_images(self) -> torch.Tensor:
        images = torch.empty(
            (self.image_count, *self.image_shape), dtype=torch.uint8, device=self.device
        )
        target_batches = images.split(_PRELOAD_BATCH_SIZE)
        decoded_batches = self._iter_decoded_batches(
            np.arange(self.image_count), _PRELOAD_BATCH_SIZE
        )
        for target_batch, decoded_batch in zip(target_batches, decoded_batches, strict=True):
            target_batch.copy_(decoded_batch)
        return images

    def _iter_decoded_batches(self, indices: np.ndarray, batch_size: int) -> Iterator[torch.Tensor]:
        prefetch_count = _PREFETCH_BATCH_COUNT * batch_size
        images = map_in_threads(
            self.load_image, indices.tolist(), self.n_jobs, min_prefetch_count=prefetch_count
        )
        for batch_images in iter_batches(images, batch_size):
            yield copy_to_device(np.stack(batch_images), self.device)
