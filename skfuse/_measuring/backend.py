"""The computations of `LesionMeasurer`. Importing this module loads OpenCV and scikit-image.

A mask is first reduced to a cacheable record, and the image is then measured with that record.
"""

from functools import partial

import numpy as np
from sklearn.base import BaseEstimator

from .._cache.store import CacheOption
from .._extraction.job import Batch, Job, Outputs
from .._images.decoding import resize_image
from .._images.sources import Size
from .._segmentation.mask_jobs import make_mask_job
from .._segmentation.postprocessing import select_largest_component
from .appearance import measure_appearance
from .feature_names import COLUMNS, LENGTH_EXPONENTS, SHAPE_COLUMNS
from .geometry import measure_shape

APPEARANCE_SIZE = (256, 256)  # The size at which color, texture and border are measured.
# The shape features, and the mask at `APPEARANCE_SIZE` as packed bits.
_MASK_RECORD_DTYPE = np.dtype(
    [
        ("shape", float, len(SHAPE_COLUMNS)),
        ("mask", np.uint8, APPEARANCE_SIZE[0] * APPEARANCE_SIZE[1] // 8),
    ]
)
_COLUMN_EXPONENTS = np.array([LENGTH_EXPONENTS.get(name, 0) for name in COLUMNS])


def make_mask_record(mask: np.ndarray, definition_version: int) -> np.ndarray:
    """Reduce a boolean mask to an array of shape (1,) and dtype `_MASK_RECORD_DTYPE`."""
    mask = select_largest_component(np.ascontiguousarray(mask))
    shape_features = measure_shape(mask, definition_version)
    resized_mask = resize_image(mask * np.uint8(255), APPEARANCE_SIZE) > 127
    return np.array([(shape_features, np.packbits(resized_mask))], _MASK_RECORD_DTYPE)


def measure_lesion(
    pixels: np.ndarray,
    original_size: Size,
    mask_record: np.ndarray,
    pixel_length: float,
    definition_version: int,
) -> np.ndarray:
    """Return `COLUMNS` for an image that was resized from `original_size` to `APPEARANCE_SIZE`.

    `pixel_length` is the length of an original pixel, in the unit of the result.
    """
    height, width = original_size
    mask = np.unpackbits(mask_record["mask"][0]).reshape(APPEARANCE_SIZE).view(bool)
    appearance_features = measure_appearance(pixels, mask, height / width, definition_version)
    features = np.concatenate([mask_record["shape"][0], appearance_features])
    # `measure_shape` gives lengths as fractions of the image width.
    unit_factors = float(width * pixel_length) ** _COLUMN_EXPONENTS
    return (features * unit_factors).astype(np.float32)


class MeasurementJob(Job):
    """Measures each image with the mask that `segmenter` predicts."""

    def __init__(
        self,
        segmenter: BaseEstimator,
        pixel_length: float,
        definition_version: int,
        cache: CacheOption,
        n_jobs: int | None,
    ) -> None:
        reduce_mask = partial(make_mask_record, definition_version=definition_version)
        mask_key_fields = ("outline", definition_version)
        mask_job = make_mask_job(segmenter, mask_key_fields, _MASK_RECORD_DTYPE, reduce_mask, cache)
        super().__init__(
            cache_key_fields=("measurements", pixel_length),
            dtype=np.float32,
            pixels=APPEARANCE_SIZE,
            cache=cache,
            dependency=mask_job,
            n_jobs=n_jobs,
        )
        self.pixel_length = pixel_length
        self.definition_version = definition_version

    def compute(self, batch: Batch) -> Outputs:
        """Return each image's `COLUMNS`."""
        for pixels, original_size, mask_record in zip(*batch, strict=True):
            yield measure_lesion(
                pixels, original_size, mask_record, self.pixel_length, self.definition_version
            )
