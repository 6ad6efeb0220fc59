"""Lesion segmentation with a CNN and a transformer in parallel."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit
from sklearn.utils import Tags

from .._cache.store import CacheOption
from .._duplicates.fingerprint_recorder import compute_fingerprints
from .._duplicates.fingerprints import merge_fingerprints
from .._extraction.job import Job
from .._extraction.scheduler import ExtractionScheduler
from .._images.decoding import resize_image
from .._images.references import ImageRef, as_masks, as_refs
from .._images.sources import Size, Source
from .._masks.loading import check_not_all_empty, read_matching_mask
from .._masks.spilling import collect_maps
from .._parallel.dask import map_on_cluster, should_use_dask
from .._parallel.mapping import map_in_threads, resolve_thread_count
from .._utils.base import ImageEstimator, make_fit_atomic
from .._utils.hashing import compute_digest
from .._utils.lazy import LazyModule
from .._utils.typing import FilePath, RandomStateLike, Samples
from .._utils.validation import check_flag, check_float
from ..metrics._counts import compute_jaccard, count_confusion
from .dataset import MaskedImages
from .jobs import LogitsJob, MaskJob
from .postprocessing import PROBABILITY_THRESHOLDS, BinarizationConfig, binarize_logits
from .pretrained import load_bundled_state

if TYPE_CHECKING:
    from . import backend, onnx_export
else:
    backend = LazyModule(".backend", __package__)
    onnx_export = LazyModule(".onnx_export", __package__)

_MAX_POSTPROCESSING_THREADS = 4

# Maps an image's index and its logit map to a result.
type _Postprocessor = Callable[[int, np.ndarray], np.ndarray]


class HybridSegmenter(ImageEstimator):
    """Segment lesions with a CNN and a vision transformer, fused at three scales.

    Parameters
    ----------
    cnn_name : str, default="resnet18.a1_in1k"
        The name of a timm CNN, which is used up to stride 16.
    vit_name : str, default="vit_small_patch14_dinov2.lvd142m"
        The name of a plain timm vision transformer.
    cnn_weights, vit_weights : path or None, default=None
        Local weights files. None downloads the published weights once.
    vit_depth : int, default=8
        The number of transformer blocks to use.
    fusion : {"concat", "spatial", "channel", "full"}, default="full"
        "concat" concatenates the branches. "spatial" adds spatial attention on the CNN,
        "channel" also channel attention on the transformer, and "full" also the element-wise
        product of the branches.
    decoder_width : float, default=0.5
        The multiplier of the 256, 128 and 64 channels of the fused feature maps.
    image_size : int or (height, width), default=(192, 256)
        The size to which images are resized, in multiples of 16.
    recipe : {"fast", "paper"}, default="fast"
        "fast" freezes the first half of the transformer, runs the first 70% of the epochs at
        two thirds of the size, and uses strong augmentation, a one-cycle learning rate, weight
        averaging and boundary refinement. "paper" trains all parameters with plain Adam.
    start_from : {"backbones", "pretrained"}, default="backbones"
        Whether `fit` starts from the two backbones and a new decoder, or warm-starts from the
        whole bundled model, as it does for `HybridSegmenter.pretrained()`.
    n_epochs : int, default=12
        The number of passes over the training images.
    batch_size : int or None, default=None
        The number of images in a training step. None means 8, or up to 16 on a GPU.
    learning_rate : float or None, default=None
        None means the recipe's: a peak of 2e-3 in the decoder for "fast", and 7e-5 for "paper".
    threshold : "auto" or float, default="auto"
        The probability above which a pixel belongs to the lesion. "auto" maximizes each image's
        expected Jaccard index. Takes effect without refitting; see also `adapt`.
    connected : bool, default=True
        Whether to keep only the most probable connected component of a mask, and fill its
        holes. Takes effect without refitting.
    average_flips : bool, default=False
        Test-time augmentation: whether to average over four flips, at four times the cost.
        Takes effect without refitting.
    device : str, default="auto"
        "cpu", "cuda", "cuda:N" or "mps". "auto" selects a GPU if one is available.
    precision : {"auto", "float32", "bfloat16", "float16"}, default="auto"
        "auto" means float32 on a CPU. On CUDA, it trains in 16 bits and predicts in float16.
    n_jobs : int or None, default=None
        The number of threads. None uses the cores available to this process.
    cache : bool, "read-only" or path, default=True
        Whether, or in which directory, to cache checkpoints, trained weights and predictions.
        "read-only" reads the default directory and adds nothing to it.
    random_state : int, RandomState or None, default=0
        The seed of the decoder's initialization, the sample order and the augmentation.
        Training resumes from a checkpoint only with a fixed seed.
    verbose : bool, default=True
        Whether to show a progress bar after two seconds.

    Attributes
    ----------
    history_ : list of dict
        Each epoch's "epoch", "loss", "seconds" and, with validation data, "val_score": the
        mean Jaccard index at `image_size`.
    weights_ : dict of ndarray
        The weights of the whole network, including the backbones.
    weights_digest_ : str
        The digest of `weights_`.

    Examples
    --------
    >>> train = load_isic2017("ISIC2017")  # doctest: +SKIP
    >>> segmenter = HybridSegmenter().fit(train.images, train.masks)  # doctest: +SKIP
    >>> [mask] = segmenter.predict(["lesion.jpg"])  # doctest: +SKIP
    """

    _masked_images = MaskedImages  # The class of the training set; subclasses may replace it.

    def __init__(
        self,
        *,
        cnn_name: str = "resnet18.a1_in1k",
        vit_name: str = "vit_small_patch14_dinov2.lvd142m",
        cnn_weights: FilePath | None = None,
        vit_weights: FilePath | None = None,
        vit_depth: int = 8,
        fusion: str = "full",
        decoder_width: float = 0.5,
        image_size: int | Size = (192, 256),
        recipe: str = "fast",
        start_from: str = "backbones",
        n_epochs: int = 12,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        threshold: float | str = "auto",
        connected: bool = True,
        average_flips: bool = False,
        device: str = "auto",
        precision: str = "auto",
        n_jobs: int | None = None,
        cache: CacheOption = True,
        random_state: RandomStateLike = 0,
        verbose: bool = True,
    ) -> None:
        self.cnn_name = cnn_name
        self.vit_name = vit_name
        self.cnn_weights = cnn_weights
        self.vit_weights = vit_weights
        self.vit_depth = vit_depth
        self.fusion = fusion
        self.decoder_width = decoder_width
        self.image_size = image_size
        self.recipe = recipe
        self.start_from = start_from
        self.n_epochs = n_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.threshold = threshold
        self.connected = connected
        self.average_flips = average_flips
        self.device = device
        self.precision = precision
        self.n_jobs = n_jobs
        self.cache = cache
        self.random_state = random_state
        self.verbose = verbose

    @classmethod
    def pretrained(cls, **params: object) -> Self:
        """Return the small fitted segmenter that is bundled with skfuse, without a download.

        It was trained on the ISIC 2017 training split only. `fit` fine-tunes its weights, for
        which a few dozen masks suffice.

        Parameters
        ----------
        **params : dict
            Parameters to override, such as `threshold`, `device` or `n_epochs`.

        Returns
        -------
        HybridSegmenter
            A fitted segmenter.

        Examples
        --------
        >>> HybridSegmenter.pretrained().predict([np.zeros((30, 40, 3))])[0].shape
        (30, 40)
        """
        bundled_state = load_bundled_state()
        bundled_params = bundled_state["parameters"]
        segmenter = cls(**bundled_params, start_from="pretrained")
        segmenter.image_size = tuple(bundled_params["image_size"])  # JSON stores a list.
        segmenter.set_params(**params)
        segmenter._architecture = bundled_state["architecture"]
        segmenter.history_ = []
        segmenter.weights_ = dict(bundled_state["weights"])
        segmenter.weights_digest_ = bundled_state["digest"]
        segmenter._training_fingerprints = bundled_state["seen"]
        return segmenter

    @make_fit_atomic
    def fit(
        self,
        X: Samples,
        y: Samples,
        *,
        X_val: Samples | None = None,
        y_val: Samples | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train the network, or resume from the checkpoint of an identical, interrupted fit.

        Parameters
        ----------
        X : sequence of n_samples images
            Paths, PIL images or arrays.
        y : sequence of n_samples masks
            Paths, PIL images or arrays, each of its image's size.
        X_val, y_val : sequences of images and masks, optional
            Validation data, scored after each epoch to select the best weights. Without them,
            the weights of the last epoch are kept.
        sample_weight : array-like of shape (n_samples,), optional
            The relative sampling frequency of each image, for example to favor one
            annotation style.

        Returns
        -------
        self
            The fitted segmenter.
        """
        self._get_binarization()  # Validates `threshold` and `connected`.
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be passed together; got only one of them.")
        training_run = backend.TrainingRun(self)
        image_size = training_run.architecture.image_size
        training_set = self._masked_images(X, y, image_size, self.n_jobs, sample_weight)
        validation_set = None
        image_refs = list(training_set.image_refs)
        if X_val is not None:
            validation_set = MaskedImages(X_val, y_val, image_size, self.n_jobs)
            image_refs += validation_set.image_refs

        self.weights_, self.history_ = training_run.train_cached(training_set, validation_set)
        self.weights_digest_ = compute_digest(self.weights_)
        self._architecture = training_run.architecture._asdict()
        fingerprints = self._compute_fingerprints(image_refs)
        if self.start_from == "pretrained":
            fingerprints = merge_fingerprints(fingerprints, load_bundled_state()["seen"])
        self._training_fingerprints = fingerprints
        return self

    def adapt(self, X: Samples, y: Samples) -> Self:
        """Tune `threshold` to a site's annotation style: how far its masks extend.

        Parameters
        ----------
        X : sequence of n_samples images
            A few dozen images from the site, which the network was not trained on.
        y : sequence of n_samples masks
            Their ground-truth masks.

        Returns
        -------
        self
            The segmenter, with the `threshold` that maximizes the Jaccard index on these images.
        """
        image_refs = as_refs(X)
        current_config = self._get_binarization()
        configs = [current_config._replace(threshold=value) for value in PROBABILITY_THRESHOLDS]
        jaccard_scores = self._score_binarizations(image_refs, y, configs)
        # With few images the scores are noisy, so they are smoothed across thresholds.
        smoothed_scores = gaussian_filter1d(jaccard_scores, 1, mode="nearest")
        self.threshold = PROBABILITY_THRESHOLDS[int(smoothed_scores.argmax())]
        new_fingerprints = self._compute_fingerprints(image_refs)
        previous_fingerprints = getattr(self, "_training_fingerprints", None)
        self._training_fingerprints = merge_fingerprints(new_fingerprints, previous_fingerprints)
        return self

    def predict(self, X: Samples) -> np.ndarray:
        """Segment each image.

        Parameters
        ----------
        X : sequence of n_samples images
            Paths, PIL images or arrays.

        Returns
        -------
        ndarray of shape (n_samples,), object
            A boolean mask of each image's size. Masks beyond a total of 256 MB are
            memory-mapped from a temporary file.
        """
        image_refs = as_refs(X)
        if should_use_dask(len(image_refs)):
            return map_on_cluster(self, HybridSegmenter.predict, image_refs)
        compute_mask = partial(_compute_mask, image_refs, self._get_binarization())
        return collect_maps(self._map_logits(image_refs, compute_mask), len(image_refs))

    def predict_proba(self, X: Samples) -> np.ndarray:
        """Predict each pixel's probability of belonging to the lesion.

        Parameters
        ----------
        X : sequence of n_samples images
            Paths, PIL images or arrays.

        Returns
        -------
        ndarray of shape (n_samples,), object
            A float32 probability map of each image's size.
        """
        image_refs = as_refs(X)
        compute_probabilities = partial(_compute_probabilities, image_refs)
        return collect_maps(self._map_logits(image_refs, compute_probabilities), len(image_refs))

    def score(self, X: Samples, y: Samples) -> float:
        """Return the mean Jaccard index, computed at each image's original size.

        Parameters
        ----------
        X : sequence of n_samples images
            Paths, PIL images or arrays.
        y : sequence of n_samples masks
            The ground-truth masks.

        Returns
        -------
        float
            The mean Jaccard index; two empty masks score 1.
        """
        [jaccard_score] = self._score_binarizations(as_refs(X), y, [self._get_binarization()])
        return float(jaccard_score)

    def to_onnx(self, path: FilePath) -> None:
        """Export the network as one ONNX file.

        The input "images" is a uint8 RGB array of shape (n, height, width, 3) at `image_size`.
        The output "probabilities" has shape (n, height, width). The graph applies neither
        `average_flips` nor a threshold.

        Parameters
        ----------
        path : path
            The output file.
        """
        onnx_export.export_onnx(LogitsJob(self), path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _compute_fingerprints(self, image_refs: list[ImageRef]) -> np.ndarray:
        return compute_fingerprints(image_refs, self.cache, self.n_jobs, self.verbose)

    def _get_binarization(self) -> BinarizationConfig:
        """Return the validated `threshold` and `connected`."""
        if self.threshold != "auto":
            check_float("threshold, unless it is 'auto',", self.threshold, 0, 1, closed=False)
        return BinarizationConfig(self.threshold, check_flag("connected", self.connected))

    def _score_binarizations(
        self, image_refs: list[ImageRef], y: Samples, configs: list[BinarizationConfig]
    ) -> np.ndarray:
        """Return the mean Jaccard index for each of `configs`."""
        mask_sources = as_masks(y, "y", len(image_refs))
        count_pixels = partial(_count_confusions, image_refs, mask_sources, configs)
        counts_by_index = dict(self._map_logits(image_refs, count_pixels))
        # Shape (n_images, n_configs, 4).
        confusion_counts = np.array([counts_by_index[index] for index in range(len(image_refs))])
        true_areas = confusion_counts[:, 0, 0] + confusion_counts[:, 0, 2]
        check_not_all_empty(true_areas)
        counts_by_config = confusion_counts.swapaxes(0, 1)
        return np.array([compute_jaccard(counts).mean() for counts in counts_by_config])

    def _map_logits(
        self, image_refs: list[ImageRef], postprocess: _Postprocessor
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield `(index, postprocess(index, logits))` for each image, in arbitrary order."""
        logits_job = LogitsJob(self)
        scheduler = ExtractionScheduler(image_refs, type(self).__name__, self.verbose)
        output_stride = 1 if self._architecture["sharpen"] else 4
        map_width = self._architecture["image_size"][1] // output_stride
        process_result = partial(_apply_postprocessor, postprocess, map_width)
        n_threads = min(_MAX_POSTPROCESSING_THREADS, resolve_thread_count(self.n_jobs))
        return map_in_threads(process_result, scheduler.iter_outputs([logits_job]), n_threads)

    def _make_mask_job(
        self,
        cache_key_fields: object,
        dtype: np.dtype,
        reduce_mask: Callable[[np.ndarray], np.ndarray],
        cache: CacheOption,
    ) -> Job:
        """Make a job whose outputs are `reduce_mask(mask)`, stored in another estimator's cache."""
        job = MaskJob(self, self._get_binarization(), cache_key_fields, dtype, reduce_mask)
        job.cache = cache
        return job


def _apply_postprocessor(
    postprocess: _Postprocessor, map_width: int, result: tuple[int, list[np.ndarray]]
) -> tuple[int, np.ndarray]:
    index, [flat_logits] = result
    return index, postprocess(index, flat_logits.reshape(-1, map_width))


def _compute_mask(
    image_refs: list[ImageRef], config: BinarizationConfig, index: int, logits: np.ndarray
) -> np.ndarray:
    return binarize_logits(logits, config, image_refs[index].shape)


def _compute_probabilities(
    image_refs: list[ImageRef], index: int, logits: np.ndarray
) -> np.ndarray:
    return expit(resize_image(logits, image_refs[index].shape))


def _count_confusions(
    image_refs: list[ImageRef],
    mask_sources: list[Source],
    configs: list[BinarizationConfig],
    index: int,
    logits: np.ndarray,
) -> np.ndarray:
    """Return one image's confusion counts for each of `configs`, shape (n_configs, 4)."""
    true_mask = read_matching_mask(image_refs[index], mask_sources[index])
    predicted_masks = (binarize_logits(logits, config, true_mask.shape) for config in configs)
    return np.array([count_confusion(true_mask, mask) for mask in predicted_masks])
