"""The interface between the extraction engine and a per-image computation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from .._cache.memoization import DECODER_VERSION
from .._cache.store import CacheOption
from .._images.sources import Size
from .._utils.hashing import compute_digest

if TYPE_CHECKING:
    from torch import Tensor

Outputs = Iterable[np.ndarray]  # one array for each image of a batch


class Batch(NamedTuple):
    """The input of `Job.compute`."""

    pixels: Any  # in the format of `Job.pixels`; a tensor if the accelerator decoded the images
    shapes: list[Size]  # each image's height and width before resizing
    dependency_outputs: list[np.ndarray]  # each image's output from `Job.dependency`


class RegionCrop(NamedTuple):
    """Selects a job's part of each image, from the image's output of `Job.dependency`."""

    version: int
    apply: Callable[[np.ndarray, np.ndarray], np.ndarray]  # takes the pixels and that output


class Accelerator(Protocol):
    """A device with its own input buffers and, optionally, its own JPEG decoder."""

    @property
    def decodes(self) -> bool:
        """Whether `decode` may be called."""

    def allocate_buffer(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return an uninitialized uint8 host array that is fast to copy to the device."""

    def decode(self, jpeg_contents: list[bytes], sizes: set[Size]) -> dict[Size, Tensor] | None:
        """Return a batch on the device for each size, or None if the host must decode instead."""


class Job(ABC):
    """Computes one array for each image that is missing from the cache.

    Parameters
    ----------
    cache_key_fields : JSON-like values and arrays
        An algorithm version, and every setting that changes the outputs.
    dtype : dtype
        The dtype of each output.
    pixels : (height, width), "whole" or None
        The format of `Batch.pixels`: one uint8 array of shape (n_images, height, width, 3), a
        list of images at their original sizes, or an empty list.
    cache : bool, "read-only" or path
        The estimator's `cache`.
    dependency : Job, optional
        The job whose outputs are `Batch.dependency_outputs`.
    crop : RegionCrop, optional
        Applied to each image before it is resized to `pixels`. It requires `dependency`.
    batch_size : int, optional
        The maximum number of images in a batch.
    n_jobs : int, optional
        The maximum number of threads.
    """

    accelerator: Accelerator | None = None  # set by `setup`
    pending_image_count = 0  # an upper bound, which the scheduler sets before it calls `setup`

    def __init__(
        self,
        *,
        cache_key_fields: object,
        dtype: DTypeLike,
        pixels: Size | str | None,
        cache: CacheOption,
        dependency: Job | None = None,
        crop: RegionCrop | None = None,
        batch_size: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        dependency_key = None if dependency is None else dependency.key
        if crop is not None:
            cache_key_fields = (cache_key_fields, "crop", crop.version)
        self.key: str = compute_digest(DECODER_VERSION, cache_key_fields, dependency_key)
        self.dtype = np.dtype(dtype)
        self.pixels = pixels
        self.cache = cache
        self.dependency = dependency
        self.crop = crop
        self.batch_size = batch_size
        self.n_jobs = n_jobs

    def setup(self) -> None:  # noqa: B027
        """Load what `compute` needs. It is not called if every output is cached."""

    @abstractmethod
    def compute(self, batch: Batch) -> Outputs:
        """Return one output for each image, possibly lazily. Threads call this concurrently."""
