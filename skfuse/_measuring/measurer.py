"""A transformer that extracts handcrafted lesion features as named columns."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._cache.store import CacheOption
from .._extraction.base import CachedTransformer
from .._extraction.job import Job
from .._extraction.scheduler import ExtractionScheduler
from .._images.references import ImageRef, as_masks, as_refs
from .._images.sources import Source
from .._masks.loading import read_matching_mask
from .._parallel.mapping import map_in_threads
from .._segmentation.mask_jobs import resolve_segmenter
from .._utils.lazy import LazyModule
from .._utils.typing import Samples
from .._utils.validation import check_float
from .feature_names import COLUMNS, LENGTH_EXPONENTS

if TYPE_CHECKING:
    import pandas as pd

    from . import backend
else:
    backend = LazyModule(".backend", __package__)
    pd = LazyModule("pandas")

# Increment when the same mask and image would give other measurements. A fitted measurer keeps
# the version that it was fitted with, since the estimators after it depend on those definitions.
_DEFINITION_VERSION = 2
_UNIT_SUFFIXES = {0: "", 1: "_mm", 2: "_mm2"}  # By exponent of the length unit.


class LesionMeasurer(CachedTransformer):
    """Extract handcrafted features: each lesion's size, shape, border, color and texture.

    The largest connected component of a mask is measured, with its holes filled; an empty mask
    gives zeros. To use your own masks, pass them to `transform`, or pass as `X` a DataFrame
    with the columns "image" and "mask", which also works in a pipeline.

    Parameters
    ----------
    segmenter : estimator or None, default=None
        Predicts the masks when none are passed. None means `HybridSegmenter.pretrained()`.
        Wrap any other segmenter in `sklearn.frozen.FrozenEstimator`.
    mm_per_pixel : float or None, default=None
        The scale of the images. If set, "area", "diameter" and "perimeter" are in millimeters
        and named "area_mm2", "diameter_mm" and "perimeter_mm". Otherwise they are in pixels.
    n_jobs : int or None, default=None
        The number of threads. None uses the cores available to this process.
    cache : bool, "read-only" or path, default=True
        Whether, or in which directory, to cache the measurements of predicted masks.
        "read-only" reads the default directory and adds nothing to it.
    verbose : bool, default=True
        Whether to show a progress bar after two seconds.

    Attributes
    ----------
    segmenter_ : estimator
        The fitted segmenter.

    Examples
    --------
    >>> mask = np.pad(np.ones((30, 40), bool), 10)
    >>> measurer = LesionMeasurer(mm_per_pixel=0.1)
    >>> float(measurer.fit_transform([np.zeros((50, 60, 3))], masks=[mask])["area_mm2"][0])
    12.0
    """

    def __init__(
        self,
        segmenter: BaseEstimator | None = None,
        *,
        mm_per_pixel: float | None = None,
        n_jobs: int | None = None,
        cache: CacheOption = True,
        verbose: bool = True,
    ) -> None:
        self.segmenter = segmenter
        self.mm_per_pixel = mm_per_pixel
        self.n_jobs = n_jobs
        self.cache = cache
        self.verbose = verbose

    def fit_transform(
        self, X: Samples, y: object = None, masks: Samples | None = None
    ) -> pd.DataFrame:
        """Validate the parameters, and measure the lesion in each image.

        Parameters
        ----------
        X : sequence of n_samples images, or DataFrame with the columns "image" and "mask"
            Paths, PIL images or arrays.
        y : None
            Ignored.
        masks : sequence of n_samples masks, optional
            As for `transform`.

        Returns
        -------
        DataFrame of shape (n_samples, 18)
            As returned by `transform`.
        """
        if masks is None and not _has_mask_column(X):
            return self._make_table(super().fit_transform(X), X)
        return self.fit(X).transform(X, masks)

    def transform(self, X: Samples, masks: Samples | None = None) -> pd.DataFrame:
        """Measure the lesion in each image.

        Parameters
        ----------
        X : sequence of n_samples images, or DataFrame with the columns "image" and "mask"
            Paths, PIL images or arrays.
        masks : sequence of n_samples masks, optional
            Each mask has the size of its image. By default, `segmenter` predicts them.

        Returns
        -------
        DataFrame of shape (n_samples, 18)
            The measurements, as defined in docs/measurements.md.
        """
        check_is_fitted(self)
        if masks is None and not _has_mask_column(X):
            return self._make_table(super().transform(X), X)
        if masks is None:
            masks = X["mask"]  # type: ignore[call-overload]
        image_refs = self._get_references(X)
        mask_sources = as_masks(masks, "masks", len(image_refs))
        image_mask_pairs = zip(image_refs, mask_sources, strict=True)
        measurements = list(map_in_threads(self._measure_pair, image_mask_pairs, self.n_jobs))
        return self._make_table(np.array(measurements), X)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the output columns.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of shape (18,), object
            Names such as ``"diameter"`` and ``"color_variety"``.
        """
        check_is_fitted(self)
        if self.mm_per_pixel is None:
            return np.array(COLUMNS, object)
        feature_names = [name + _UNIT_SUFFIXES[LENGTH_EXPONENTS.get(name, 0)] for name in COLUMNS]
        return np.array(feature_names, object)

    def _measure_pair(self, image_mask_pair: tuple[ImageRef, Source]) -> np.ndarray:
        image_ref, mask_source = image_mask_pair
        mask = read_matching_mask(image_ref, mask_source)
        mask_record = backend.make_mask_record(mask, self._definition_version)
        pixels = image_ref.load(backend.APPEARANCE_SIZE)
        return backend.measure_lesion(
            pixels, mask.shape, mask_record, self._get_pixel_length(), self._definition_version
        )

    def _get_references(self, X: Samples) -> list[ImageRef]:
        if _has_mask_column(X):
            return as_refs(X["image"])  # type: ignore[call-overload]
        return as_refs(X)

    def _can_share_pass(self, X: Samples, fitting: bool) -> bool:
        return not _has_mask_column(X)

    def _fit(self, scheduler: ExtractionScheduler, y: object) -> None:
        self._get_pixel_length()  # Validates `mm_per_pixel`.
        self.segmenter_ = resolve_segmenter(self.segmenter)
        self._definition_version = _DEFINITION_VERSION

    def _make_job(self) -> Job:
        pixel_length = self._get_pixel_length()
        return backend.MeasurementJob(
            self.segmenter_, pixel_length, self._definition_version, self.cache, self.n_jobs
        )

    def _get_pixel_length(self) -> float:
        """Return the validated `mm_per_pixel`, or 1 if lengths are in pixels."""
        if self.mm_per_pixel is None:
            return 1
        return check_float("mm_per_pixel", self.mm_per_pixel, 0, closed=False)

    def _make_table(self, measurements: ArrayLike, X: Samples) -> pd.DataFrame:
        row_index = X.index if isinstance(X, pd.Series | pd.DataFrame) else None
        return pd.DataFrame(np.asarray(measurements), row_index, self.get_feature_names_out())


def _has_mask_column(X: Samples) -> bool:
    """Return whether `X` is a table with the columns "image" and "mask"."""
    return {"image", "mask"} <= set(getattr(X, "columns", ()))
