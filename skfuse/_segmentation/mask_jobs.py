"""Extraction jobs that reduce each image's predicted mask to a small, cacheable record."""

import copy
import secrets
import threading
from collections.abc import Callable
from pickle import PicklingError
from typing import Protocol
from weakref import WeakKeyDictionary

import joblib
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from .._cache.store import CacheOption
from .._extraction.job import Batch, Job, Outputs
from .._images.decoding import decode_mask, resize_image
from .._utils.lazy import cv2
from .._utils.traversal import unwrap_frozen
from .postprocessing import find_bounding_box
from .segmenter import HybridSegmenter

_REGION_VERSION = 2  # Increment when the same mask would give another record.
_PACKED_MASK_SIDE = 256
_MIN_COMPONENT_FRACTION = 0.1  # Of the area of the largest connected component.
# "box" is (top, bottom, left, right) as fractions of the image size; "mask" has packed bits.
_REGION_DTYPE = np.dtype([("box", np.float64, 4), ("mask", np.uint8, _PACKED_MASK_SIDE**2 // 8)])
_class_tokens: WeakKeyDictionary[type, str] = WeakKeyDictionary()


class RegionBlock(Protocol):
    """A transformer that can crop to a mask or pool over it."""

    segmenter: BaseEstimator | None
    device: str
    cache: CacheOption
    _segmenter: BaseEstimator | None  # the fitted segmenter, or None if no mask is needed


def resolve_segmenter(segmenter: BaseEstimator | None) -> BaseEstimator:
    """Return `segmenter`, which must be fitted, or the bundled segmenter if it is None."""
    if segmenter is None:
        return HybridSegmenter.pretrained()
    try:
        check_is_fitted(segmenter)
    except NotFittedError, TypeError:
        raise NotFittedError(
            f"segmenter must be fitted; got {segmenter!r}. Wrap a fitted segmenter in "
            "FrozenEstimator, since cloning, as in a search, discards the fitted state."
        ) from None
    return segmenter


def make_region_job(segmenter: BaseEstimator, cache: CacheOption) -> Job:
    """Make a job that outputs each image's bounding box and packed mask, as `_REGION_DTYPE`."""
    cache_key_fields = ("region", _REGION_VERSION)
    return make_mask_job(segmenter, cache_key_fields, _REGION_DTYPE, _make_region_record, cache)


def make_block_region_job(block: RegionBlock) -> Job | None:
    """Make the region job of a fitted block, or return None if the block needs no masks.

    The bundled segmenter runs on the block's `device`; any other has its own parameter.
    """
    segmenter = block._segmenter
    if segmenter is None:
        return None
    if block.segmenter is None:
        segmenter = copy.copy(segmenter).set_params(device=block.device)
        if getattr(block, "precision", None) == "float32":  # a GPU would otherwise use float16
            segmenter.set_params(precision="float32")
    return make_region_job(segmenter, block.cache)


def make_mask_job(
    segmenter: BaseEstimator,
    cache_key_fields: object,
    dtype: np.dtype,
    reduce_mask: Callable[[np.ndarray], np.ndarray],
    cache: CacheOption,
) -> Job:
    """Make a job that outputs `reduce_mask(mask)` for the masks of any fitted segmenter."""
    segmenter = unwrap_frozen(segmenter)
    # A subclass or an instance may override `predict`, which the faster job would bypass.
    if type(segmenter) is HybridSegmenter and "predict" not in vars(segmenter):
        return segmenter._make_mask_job(cache_key_fields, dtype, reduce_mask, cache)
    return PredictMaskJob(segmenter, cache_key_fields, dtype, reduce_mask, cache)


class PredictMaskJob(Job):
    """Applies `reduce_mask` to the masks from any segmenter's `predict`."""

    def __init__(
        self,
        segmenter: BaseEstimator,
        cache_key_fields: object,
        dtype: np.dtype,
        reduce_mask: Callable[[np.ndarray], np.ndarray],
        cache: CacheOption,
    ) -> None:
        super().__init__(
            cache_key_fields=(cache_key_fields, _hash_segmenter(segmenter)),
            dtype=dtype,
            pixels="whole",
            cache=cache,
            batch_size=4,
        )
        self.segmenter = segmenter
        self.reduce_mask = reduce_mask
        self._predict_lock = threading.Lock()  # `predict` may not be thread-safe

    def compute(self, batch: Batch) -> Outputs:
        """Return each image's reduced mask."""
        with self._predict_lock:
            masks = self.segmenter.predict(batch.pixels)
        return (self.reduce_mask(decode_mask(mask)) for mask in masks)


def unpack_mask(packed_mask: np.ndarray) -> np.ndarray:
    """Return the "mask" field of a region record as a square uint8 array of 0 and 255."""
    mask_bits = np.unpackbits(packed_mask).reshape(_PACKED_MASK_SIDE, _PACKED_MASK_SIDE)
    return mask_bits * np.uint8(255)


def _hash_segmenter(segmenter: BaseEstimator) -> str:
    """Return a hash that is valid in this process only, since the code may change between runs."""
    segmenter_class = type(segmenter)
    class_token = _class_tokens.setdefault(segmenter_class, secrets.token_hex())
    try:
        return joblib.hash((class_token, id(segmenter_class.predict), vars(segmenter)))
    except PicklingError, TypeError:
        return secrets.token_hex()


def _make_region_record(mask: np.ndarray) -> np.ndarray:
    """Return the region of `mask` without its small components, or the whole image if empty."""
    region_mask = _remove_small_components(mask) if mask.any() else ~mask
    relative_box = np.array(find_bounding_box(region_mask)) / np.repeat(mask.shape, 2)
    packed_size = (_PACKED_MASK_SIDE, _PACKED_MASK_SIDE)
    resized_mask = resize_image(region_mask * np.uint8(255), packed_size) > 127
    return np.array([(relative_box, np.packbits(resized_mask))], _REGION_DTYPE)


def _remove_small_components(mask: np.ndarray) -> np.ndarray:
    mask_bytes = mask.astype(np.uint8)
    label_count, _ = cv2.connectedComponents(mask_bytes)
    if label_count == 2:  # The usual case, in which the statistics would take most of the time.
        return mask
    _, component_labels, statistics, _ = cv2.connectedComponentsWithStats(mask_bytes)
    component_areas = statistics[1:, cv2.CC_STAT_AREA]  # Label 0 is the background.
    is_large = component_areas >= _MIN_COMPONENT_FRACTION * component_areas.max()
    return np.r_[False, is_large][component_labels]
