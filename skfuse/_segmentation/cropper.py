"""Cropping of images to their lesions, and masking of the background.

The class and field names of the operations are part of `ImageRef.digest`, which seeds
`ImageAugmenter`, so renaming one changes the augmentations that follow it.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted

from .._cache.store import CacheOption
from .._extraction.scheduler import ExtractionScheduler
from .._images.decoding import resize_image
from .._images.references import as_refs, to_object_array
from .._preprocessing.lazy_output import LazyOutputMixin
from .._utils.base import ImageTransformer, make_fit_atomic
from .._utils.groups import take_rows
from .._utils.typing import Samples
from .._utils.validation import check_choice, check_float
from .mask_jobs import make_region_job, resolve_segmenter, unpack_mask
from .segmenter import HybridSegmenter


@dataclass(frozen=True, eq=False)
class Crop:
    """Crop to `box` (top, bottom, left, right, as fractions), enlarged by `margin`."""

    version: ClassVar[int] = 1
    box: np.ndarray
    margin: float

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        relative_bounds = self.box.reshape(2, 2)  # One (start, stop) row for each axis.
        relative_bounds = relative_bounds + self.margin * np.diff(relative_bounds) * [-1, 1]
        side_lengths = np.array(pixels.shape[:2])[:, None]
        pixel_bounds = np.rint(relative_bounds.clip(0, 1) * side_lengths).astype(int)
        top, bottom, left, right = pixel_bounds.ravel()
        return np.ascontiguousarray(pixels[top:bottom, left:right])


@dataclass(frozen=True, eq=False)
class Blank:
    """Mask the background: set the pixels outside the packed `mask` to zero."""

    version: ClassVar[int] = 1
    mask: np.ndarray

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        height, width, _ = pixels.shape
        lesion_mask = resize_image(unpack_mask(self.mask), (height, width)) > 127
        return pixels * lesion_mask[..., None]


class LesionCropper(LazyOutputMixin, ImageTransformer):
    """Segment each image, then crop it to the lesion or mask its background.

    An image with an empty mask is unchanged. Connected components with less than 10% of the
    area of the largest one are ignored.

    Parameters
    ----------
    segmenter : estimator or None, default=None
        None means `HybridSegmenter.pretrained()`. Wrap a fitted segmenter in
        `sklearn.frozen.FrozenEstimator`, so that it stays fitted when cloned; it must not have
        been trained on your test images. An unfitted segmenter is trained by `fit` on `masks`,
        and therefore again in each fold.
    mode : {"crop", "blank"}, default="crop"
        "crop" crops to the lesion's bounding box, and "blank" sets the background to black.
    margin : float, default=0.2
        The margin added to each side of the box, as a fraction of the box size. The result is
        clipped to the image.
    cache : bool, "read-only" or path, default=True
        Whether, or in which directory, to cache each image's mask. "read-only" reads the
        default directory and adds nothing to it.
    verbose : bool, default=True
        Whether to show a progress bar after two seconds.

    Attributes
    ----------
    segmenter_ : estimator
        The fitted segmenter.

    Examples
    --------
    >>> cropper = LesionCropper(FrozenEstimator(segmenter))  # doctest: +SKIP
    >>> pixels = read_image(cropper.fit_transform(["a.jpg"])[0])  # doctest: +SKIP
    """

    def __init__(
        self,
        segmenter: BaseEstimator | None = None,
        *,
        mode: str = "crop",
        margin: float = 0.2,
        cache: CacheOption = True,
        verbose: bool = True,
    ) -> None:
        self.segmenter = segmenter
        self.mode = mode
        self.margin = margin
        self.cache = cache
        self.verbose = verbose

    @make_fit_atomic
    def fit(self, X: Samples, y: object = None, masks: Samples | None = None) -> Self:
        """Check that the segmenter is fitted, or train a clone of it on `masks`.

        Parameters
        ----------
        X : sequence of n_samples images
            Paths, PIL images or arrays.
        y : None
            Ignored.
        masks : sequence of n_samples masks, optional
            The training masks of a segmenter that is not frozen. Images whose mask is None,
            such as those that an `ImageAugmenter` adds, are excluded from training.

        Returns
        -------
        self
            The fitted cropper.
        """
        as_refs(X)
        self._check_parameters()
        segmenter = self.segmenter
        if masks is not None:
            segmenter = clone(HybridSegmenter.pretrained() if segmenter is None else segmenter)
            segmenter.fit(*_drop_missing_masks(X, masks))
        self.segmenter_ = resolve_segmenter(segmenter)
        return self

    def transform(self, X: Samples) -> np.ndarray:
        """Segment each image, and attach the cropping or masking operation to it.

        Parameters
        ----------
        X : sequence of n_samples images
            Paths, PIL images or arrays.

        Returns
        -------
        ndarray of shape (n_samples,), object
            Lazy images, for other skfuse estimators or `skfuse.io.read_image`.
        """
        check_is_fitted(self)
        image_refs = as_refs(X)
        self._check_parameters()
        region_job = make_region_job(self.segmenter_, self.cache)
        scheduler = ExtractionScheduler(image_refs, "Segmenting", self.verbose)
        [regions] = scheduler.compute_matrices([region_job])
        return to_object_array(
            image_ref.with_operations(self._make_operation(region))
            for image_ref, [region] in zip(image_refs, regions, strict=True)
        )

    def _check_parameters(self) -> None:
        check_choice("mode", self.mode, ("crop", "blank"))
        check_float("margin", self.margin, 0)

    def _make_operation(self, region: np.void) -> Crop | Blank:
        if self.mode == "crop":
            return Crop(region["box"], float(self.margin))
        return Blank(region["mask"])


def _drop_missing_masks(X: Samples, masks: Samples) -> tuple[Samples, Samples]:
    has_mask = np.array([mask is not None for mask in masks])
    if has_mask.all():
        return X, masks
    check_consistent_length(X, masks)
    sample_indices = np.flatnonzero(has_mask)
    return take_rows(X, sample_indices), take_rows(masks, sample_indices)
