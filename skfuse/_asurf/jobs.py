"""The extraction jobs of `HessianASURFExtractor`."""

from typing import TYPE_CHECKING

import numpy as np

from .._cache.store import CacheOption
from .._extraction.job import Batch, Job, Outputs
from .._segmentation.crop_window import LESION_CROP
from .._utils.lazy import LazyModule
from .types import N_GEOMETRY_COLUMNS, Settings, Vocabulary

if TYPE_CHECKING:
    from . import backend
else:
    backend = LazyModule(".backend", __package__)

_DESCRIPTOR_VERSION = 3  # Increment when the same image and settings would give other features.


class DescriptorJob(Job):
    """Extracts an image's quantized local features, which do not depend on the vocabulary.

    With `region_job`, they come from the window around the lesion.
    """

    def __init__(
        self,
        settings: Settings,
        cache: CacheOption,
        n_jobs: int | None,
        region_job: Job | None = None,
    ) -> None:
        n_columns = settings.n_gradient_columns + settings.n_color_columns + N_GEOMETRY_COLUMNS
        super().__init__(
            cache_key_fields=("asurf bag", _DESCRIPTOR_VERSION, settings),
            dtype=np.dtype((np.int8, n_columns)),
            pixels=settings.image_size or "whole",
            cache=cache,
            dependency=region_job,
            crop=None if region_job is None else LESION_CROP,
            batch_size=None if settings.image_size else 2,
            n_jobs=n_jobs,
        )
        self.settings = settings

    def setup(self) -> None:
        """Import Numba and OpenCV, on one thread."""
        self._extract_features = backend.extract_quantized_features

    def compute(self, batch: Batch) -> Outputs:
        """Return each image's local features."""
        return (self._extract_features(pixels, self.settings) for pixels in batch.pixels)


class EncodingJob(Job):
    """Encodes an image's local features as one vector."""

    def __init__(self, descriptor_job: Job, vocabulary: Vocabulary, encoding: str) -> None:
        super().__init__(
            cache_key_fields=("asurf vector", encoding, vocabulary),
            dtype=np.float32,
            pixels=None,
            cache=descriptor_job.cache,
            dependency=descriptor_job,
            n_jobs=descriptor_job.n_jobs,
        )
        self.vocabulary = vocabulary
        self.encoding = encoding

    def compute(self, batch: Batch) -> Outputs:
        """Return each image's vector."""
        for local_features in batch.dependency_outputs:
            yield backend.encode_features(local_features, self.vocabulary, self.encoding)
