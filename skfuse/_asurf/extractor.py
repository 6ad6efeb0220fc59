"""Hessian-affine SURF as a scikit-learn transformer."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._cache.memoization import call_cached
from .._cache.store import ArrayDict, CacheOption
from .._extraction.base import CachedTransformer
from .._extraction.job import Job
from .._extraction.scheduler import ExtractionScheduler
from .._images.references import ImageRef, as_ref
from .._images.sources import Size, Source
from .._parallel.mapping import resolve_thread_count
from .._segmentation.mask_jobs import make_block_region_job, resolve_segmenter
from .._utils.lazy import LazyModule
from .._utils.typing import RandomStateLike
from .._utils.validation import check_choice, check_flag, check_int, check_size, draw_seed
from ..io import read_mask
from .jobs import DescriptorJob, EncodingJob
from .types import Keypoints, Settings, Vocabulary, list_feature_names

if TYPE_CHECKING:
    from . import backend
else:
    backend = LazyModule(".backend", __package__)

_VOCABULARY_VERSION = 2  # Increment when the same features would give another vocabulary.
_DEFAULT_N_WORDS = {"words": 512, "vlad": 48, "fisher": 24}
_MAX_SAMPLE_IMAGES = 1000
_MAX_SAMPLE_FEATURES = 50_000


class HessianASURFExtractor(CachedTransformer):
    """Encode images by their Hessian-affine SURF keypoints, over a visual vocabulary.

    Blobs are detected, fitted with ellipses, oriented and described. `fit` learns a vocabulary
    from at most 50,000 keypoints of at most 1,000 images. `transform` encodes each image's
    keypoints as a vector of unit length, or as zeros if it has none. `detect_and_describe`
    returns the keypoints themselves, and does not require `fit`.

    Parameters
    ----------
    image_size : int, (height, width) or None, default=229
        The size to which images are resized, so that features do not depend on the camera's
        resolution. None keeps each image's size.
    max_keypoints : int, default=300
        The number of keypoints to keep for each image, by descending response. There is no
        contrast threshold.
    affine : bool, default=True
        Whether to fit an ellipse to each keypoint. Circles are faster, but are not invariant to
        a change of viewpoint.
    descriptor : {"surf", "rootsift"}, default="surf"
        Sums of wavelet responses, or histograms of gradient directions. Both have 128 values.
    color : {"local", "opponent", "gray"}, default="local"
        "gray" describes the luminance only. "local" adds 9 values for the colors in and
        around the keypoint. "opponent" also describes two opponent color channels.
    encoding : {"fisher", "vlad", "words"}, default="fisher"
        Fisher vector (40 columns for each word), VLAD (20) or bag of visual words (1).
    n_words : int or None, default=None
        The size of the vocabulary. None means 24 for "fisher", 48 for "vlad" and 512 for "words".
        Words that occur in fewer than five training images are replaced by repeats of others.
    crop : bool, default=False
        Whether `fit` and `transform` describe only a window around the lesion, as in
        `CNNEmbedder`. `detect_and_describe` always uses the whole image.
    segmenter : estimator or None, default=None
        Predicts the masks for `crop`, as in `CNNEmbedder`.
    device : str, default="auto"
        The device of the bundled segmenter. Keypoints are always computed on the CPU.
    n_jobs : int or None, default=None
        The number of threads. None uses all cores, or those allotted to a joblib worker.
    cache : bool, "read-only" or path, default=True
        Whether, or in which directory, to cache descriptors, vocabularies and vectors.
        "read-only" reads the default directory and adds nothing to it.
    random_state : int, RandomState or None, default=0
        The seed of the vocabulary. With an integer, fits on the same images reuse a cached one.
    verbose : bool, default=True
        Whether to show a progress bar after two seconds.

    Attributes
    ----------
    vocabulary_ : dict of ndarray
        The `mean` and `projection` that reduce a local feature to 20 dimensions, and the words'
        `centers`, `variances` and `priors`.

    Examples
    --------
    >>> images = np.random.default_rng(0).integers(256, size=(3, 64, 64, 3), dtype=np.uint8)
    >>> extractor = HessianASURFExtractor(max_keypoints=50, cache=False)
    >>> extractor.fit_transform(images).shape
    (3, 960)
    >>> keypoints, descriptors = extractor.detect_and_describe(images[0])
    >>> keypoints.xy.shape, descriptors.shape
    ((50, 2), (50, 137))
    """

    _learns_from_pixels = True

    def __init__(
        self,
        *,
        image_size: int | Size | None = 229,
        max_keypoints: int = 300,
        affine: bool = True,
        descriptor: str = "surf",
        color: str = "local",
        encoding: str = "fisher",
        n_words: int | None = None,
        crop: bool = False,
        segmenter: BaseEstimator | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
        cache: CacheOption = True,
        random_state: RandomStateLike = 0,
        verbose: bool = True,
    ) -> None:
        self.image_size = image_size
        self.max_keypoints = max_keypoints
        self.affine = affine
        self.descriptor = descriptor
        self.color = color
        self.encoding = encoding
        self.n_words = n_words
        self.crop = crop
        self.segmenter = segmenter
        self.device = device
        self.n_jobs = n_jobs
        self.cache = cache
        self.random_state = random_state
        self.verbose = verbose

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the output columns.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of shape (n_features,), object
            Names such as ``"word3"``, ``"word3_mean0"`` and ``"word3_spread0"``.
        """
        check_is_fitted(self)
        vocabulary = Vocabulary(**self.vocabulary_)
        return np.array(list_feature_names(vocabulary, self._fitted_encoding), object)

    def detect_and_describe(
        self, image: Source | ImageRef, mask: Source | None = None
    ) -> tuple[Keypoints, np.ndarray]:
        """Detect and describe the keypoints of one image. This does not require `fit`.

        Parameters
        ----------
        image : path, PIL image or ndarray
            A grayscale or RGB image.
        mask : path, PIL image, ndarray or None, default=None
            A mask of the image's size. Keypoints are restricted to centers on the mask before
            `max_keypoints` of them are selected.

        Returns
        -------
        keypoints : Keypoints
            Sorted by descending response, in the pixels of `image` regardless of `image_size`:
            `xy`, `scale`, `ellipses`, `orientation`, `frames`, `response` and `to_opencv()`.
        descriptors : ndarray of shape (n_keypoints, n_values), float32
            Comparable by Euclidean distance. There are 128 values if `color` is "gray",
            137 if "local" and 393 if "opponent".
        """
        settings = self._check_settings()
        image_ref = as_ref(image)
        pixels = image_ref.load(settings.image_size)
        height, width = pixels.shape[:2] if settings.image_size is None else image_ref.shape
        mask_array = None if mask is None else read_mask(mask)
        if mask_array is not None and mask_array.shape != (height, width):
            raise ValueError(
                f"mask must have the image's height and width, {(height, width)}; "
                f"got {mask_array.shape}."
            )
        keypoints, descriptors = backend.extract_keypoints(pixels, settings, mask_array)
        return keypoints.resized(width / pixels.shape[1], height / pixels.shape[0]), descriptors

    def _check_settings(self) -> Settings:
        affine = check_flag("affine", self.affine)
        check_choice("descriptor", self.descriptor, ("surf", "rootsift"))
        check_choice("color", self.color, ("local", "opponent", "gray"))
        image_size = None if self.image_size is None else check_size(self.image_size)
        max_keypoints = check_int("max_keypoints", self.max_keypoints)
        return Settings(image_size, max_keypoints, affine, self.descriptor, self.color)

    def _fit(self, scheduler: ExtractionScheduler, y: object) -> None:
        settings = self._check_settings()
        check_choice("encoding", self.encoding, _DEFAULT_N_WORDS)
        n_words = _DEFAULT_N_WORDS[self.encoding] if self.n_words is None else self.n_words
        n_words = check_int("n_words", n_words)
        resolve_thread_count(self.n_jobs)  # Validates `n_jobs`.
        seed = draw_seed(self.random_state)
        needs_masks = check_flag("crop", self.crop)
        self._segmenter = resolve_segmenter(self.segmenter) if needs_masks else None
        descriptor_job = self._make_descriptor_job(settings)
        rng = np.random.default_rng(seed)
        n_images = len(scheduler.refs)
        image_indices = rng.permutation(n_images)[:_MAX_SAMPLE_IMAGES].tolist()
        image_refs = [scheduler.refs[index] for index in image_indices]

        if not all(image_ref.known_digest for image_ref in image_refs):
            # The digests require reading the files, so extract the features in the same pass.
            scheduler.sample_outputs(descriptor_job, image_indices)
        image_digests = [image_ref.digest for image_ref in image_refs]
        cache_key_fields = (
            "asurf vocabulary",
            _VOCABULARY_VERSION,
            descriptor_job.key,
            self.encoding,
            n_words,
            seed,
            (n_images, image_digests),
        )
        fit_vocabulary = partial(
            self._fit_vocabulary, scheduler, descriptor_job, image_indices, n_words, seed, rng
        )
        self.vocabulary_ = call_cached(self.cache, cache_key_fields, fit_vocabulary)
        # `transform` uses these, since the vocabulary would not match values from `set_params`.
        self._fitted_settings = settings._asdict()
        self._fitted_encoding = self.encoding

    def _fit_vocabulary(
        self,
        scheduler: ExtractionScheduler,
        descriptor_job: DescriptorJob,
        image_indices: list[int],
        n_words: int,
        seed: int,
        rng: np.random.Generator,
    ) -> ArrayDict:
        """Fit the vocabulary to a random subset of the local features of each selected image."""
        features_per_image = _MAX_SAMPLE_FEATURES // len(image_indices)
        feature_subsets = []
        for image_features in scheduler.sample_outputs(descriptor_job, image_indices):
            feature_indices = rng.permutation(len(image_features))[:features_per_image]
            feature_subsets.append(image_features[feature_indices])
        features = backend.dequantize_features(np.concatenate(feature_subsets))

        # Augmentations and duplicates of one file count as one image.
        source_digests = [scheduler.refs[index].source_digest for index in image_indices]
        _, source_codes = np.unique(source_digests, return_inverse=True)
        image_codes = np.repeat(source_codes, [len(subset) for subset in feature_subsets])
        n_gradient_columns = descriptor_job.settings.n_gradient_columns
        vocabulary = backend.fit_vocabulary(
            features, image_codes, n_gradient_columns, n_words, self.encoding, seed
        )
        return vocabulary._asdict()

    def _make_descriptor_job(self, settings: Settings) -> DescriptorJob:
        region_job = make_block_region_job(self)
        return DescriptorJob(settings, self.cache, self.n_jobs, region_job)

    def _make_job(self) -> Job:
        descriptor_job = self._make_descriptor_job(Settings(**self._fitted_settings))
        return EncodingJob(descriptor_job, Vocabulary(**self.vocabulary_), self._fitted_encoding)
