"""The classifier that fine-tunes pretrained networks end to end."""

from copy import copy
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import _check_sample_weight, check_is_fitted

from .._cache.store import ArrayDict, CacheOption
from .._duplicates.fingerprint_recorder import compute_fingerprints
from .._duplicates.fingerprints import merge_fingerprints
from .._embedding.base import BaseEmbedder
from .._embedding.timm_embedders import CNNEmbedder
from .._extraction.views import TEST_TIME_AUGMENTATIONS
from .._fusion.concat import FeatureConcat
from .._fusion.training_labels import TrainingLabels, encode_training_labels
from .._images.references import ImageRef, as_refs
from .._labels.scoring import LabelSetScoreMixin
from .._utils.base import ImageEstimator, SoftmaxMixin, make_fit_atomic
from .._utils.hashing import compute_digest
from .._utils.lazy import LazyModule
from .._utils.sources import SourceName
from .._utils.traversal import unwrap_frozen
from .._utils.typing import RandomStateLike, Samples
from .._utils.validation import check_flag, check_float, check_int, check_labels, draw_seed
from .warm_start import find_tuned_model, make_initial_head

if TYPE_CHECKING:
    from . import backend
else:
    backend = LazyModule(".backend", __package__)

NamedBlocks = list[tuple[str, BaseEstimator]]

# Parameters that override those of the blocks unless they have these values.
_RUNTIME_DEFAULTS = {
    "device": "auto",
    "precision": "auto",
    "n_jobs": None,
    "cache": True,
    "verbose": True,
}


class FineTunedClassifier(LabelSetScoreMixin, SoftmaxMixin, ImageEstimator):
    """Fine-tune pretrained networks under one linear head; predict with test-time augmentation.

    Parameters
    ----------
    features : embedder, FeatureConcat or None, default=None
        A `CNNEmbedder` or a `ViTEmbedder` specifies the network and its pooling; None is
        `CNNEmbedder()`. Here a transformer's ``layers="auto"`` are its middle and its last layer.
        In a `FeatureConcat`, all such networks are trained jointly, and other blocks, such as
        ASURF, supply fixed features to the same head.
    n_epochs : int, default=10
        The number of epochs. Each samples n_samples images with replacement, and oversamples
        rare classes.
    learning_rate : float or None, default=None
        The peak learning rate of the networks' last layers. None is 2e-3 for a network with batch
        normalization and 3e-4 for others, times the square root of `batch_size` / 64.
    batch_size : int or None, default=None
        The number of images in a training step. None is 16, or up to 64 on a GPU.
    context_layers : bool, default=False
        Whether to add 384 features to each CNN, from a recurrent, an attention and a graph layer
        over its last feature map.
    n_views : int, default=4
        The number of test-time augmentations of each image, at most 8. They are flips, and every
        second one is also zoomed.
    prior_shift : float, default=0.25
        Post-hoc logit adjustment: each logit is reduced by `prior_shift` times the logarithm of
        its class's size. A fine-tuned network is biased toward frequent classes even with a
        balanced loss.
    target_source : str, int or None, default=None
        The name in `sources` of the clinic where the model will be used. Its samples are
        weighted up.
    target_weight : "auto" or float, default="auto"
        The weight of a sample of `target_source`, relative to the others. "auto" gives the target
        half of the total weight, but is at least 1 and at most 4.
    start_from : FrozenEstimator or None, default=None
        A fitted `FineTunedClassifier` or "best" preset to warm-start from, instead of `features`
        and `context_layers`. It initializes the networks, and the head for classes with the same
        label.
    device, precision, n_jobs, cache, verbose
        As for `CNNEmbedder`. Values other than the defaults override those of the blocks. On
        CUDA, ``precision="auto"`` trains in bfloat16 if the GPU supports it. The cache also stores
        checkpoints and fine-tuned weights, unless it is "read-only".
    random_state : int, RandomState or None, default=0
        Seeds the training. Fits reuse cached weights and checkpoints only with a fixed seed.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    class_counts_ : ndarray of shape (n_classes,)
        The number of training images in each class. Images with a coarse label are divided
        among its subclasses.
    features_ : FeatureConcat
        The fine-tuned networks, followed by the fixed blocks.
    head_ : dict of ndarray
        The linear head. "weight" and "bias" apply to ``(features - mean) / scale``, with the
        entries "mean" and "scale".
    history_ : list of dict
        Each epoch's "epoch", "loss" and "seconds".

    Examples
    --------
    >>> model = FineTunedClassifier().fit(paths, labels)  # doctest: +SKIP
    >>> local = FineTunedClassifier(start_from=FrozenEstimator(model))  # doctest: +SKIP
    """

    features_: FeatureConcat
    head_: ArrayDict

    __metadata_request__fit: ClassVar = {"sources": True}

    def __init__(
        self,
        features: BaseEstimator | None = None,
        *,
        n_epochs: int = 10,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        context_layers: bool = False,
        n_views: int = 4,
        prior_shift: float = 0.25,
        target_source: SourceName | None = None,
        target_weight: float | str = "auto",
        start_from: BaseEstimator | None = None,
        device: str = "auto",
        precision: str = "auto",
        n_jobs: int | None = None,
        cache: CacheOption = True,
        random_state: RandomStateLike = 0,
        verbose: bool = True,
    ) -> None:
        self.features = features
        self.n_epochs = n_epochs
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.context_layers = context_layers
        self.n_views = n_views
        self.prior_shift = prior_shift
        self.target_source = target_source
        self.target_weight = target_weight
        self.start_from = start_from
        self.device = device
        self.precision = precision
        self.n_jobs = n_jobs
        self.cache = cache
        self.random_state = random_state
        self.verbose = verbose

    @make_fit_atomic
    def fit(
        self,
        X: Samples,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        sources: ArrayLike | None = None,
    ) -> Self:
        """Train on all images with random augmentation, without a validation split.

        Parameters
        ----------
        X : sequence of n_samples images
            Paths, PIL images or arrays.
        y : array-like of shape (n_samples,)
            Class labels of any type. A coarse label, such as "benign" beside "nv" and "bkl",
            trains as the set of its subclasses, and is not in `classes_`.
        sample_weight : array-like of shape (n_samples,), optional
            The relative sampling frequency of each image.
        sources : array-like of shape (n_samples,), optional
            The name of each image's clinic or data set. Each source's class frequencies are
            modeled separately, so that they are not learned from its camera.

        Returns
        -------
        self
            The fitted classifier.
        """
        image_refs = [ref.pin_digest() for ref in as_refs(X)]
        self._check_prediction_parameters()
        config = self._make_config()
        labels = self._fit_classes(y, len(image_refs), sample_weight, sources)

        source_model = self._get_source_model()
        if source_model is None:
            named_blocks = self._fit_blocks(image_refs, y)
        else:
            named_blocks = source_model.features_.transformer_list
        named_blocks = self._copy_blocks(named_blocks)
        blocks = [block for _, block in named_blocks]
        embedders = [block for block in blocks if isinstance(block, BaseEmbedder)]
        fixed_features = _compute_fixed_features(blocks[len(embedders) :], image_refs)
        n_embedding_features = sum(embedder.n_features_out_ for embedder in embedders)
        n_features = n_embedding_features + fixed_features.shape[1]
        initial_head = make_initial_head(self.classes_, n_features, source_model)

        result = backend.tune_networks(
            embedders, initial_head, image_refs, fixed_features, labels, config
        )

        first_embedder = embedders[0]  # the training also uses its cache and threads
        self._training_fingerprints = compute_fingerprints(
            image_refs, first_embedder.cache, first_embedder.n_jobs, first_embedder.verbose
        )
        for embedder, tuned_weights in zip(embedders, result.backbone_weights, strict=True):
            self._set_tuned_weights(embedder, tuned_weights)
        self.features_ = FeatureConcat(named_blocks)
        self.features_._record_column_names(image_refs)
        self.head_ = result.head
        self.history_ = result.history
        return self

    def as_embedder(self) -> FrozenEstimator:
        """Return the fine-tuned networks as a frozen feature extractor.

        Fit any downstream model on other images: the features of the networks' own training
        images are overfitted.

        Returns
        -------
        FrozenEstimator
            Wraps the embedder, or a `FeatureConcat` if there are several blocks. It uses no
            test-time augmentation.
        """
        check_is_fitted(self)
        extractor = self._make_extractor(n_views=1)
        if len(extractor.transformer_list) > 1:
            return FrozenEstimator(extractor)
        [(_, embedder)] = extractor.transformer_list
        return FrozenEstimator(embedder)

    def _compute_logits(self, X: Samples) -> np.ndarray:
        check_is_fitted(self)
        prior_shift = self._check_prediction_parameters()
        extractor = self._make_extractor(self.n_views)
        features = extractor.transform(as_refs(X)).to_numpy(np.float64)
        standardized_features = (features - self.head_["mean"]) / self.head_["scale"]
        logits = standardized_features @ self.head_["weight"].T + self.head_["bias"]
        relative_class_sizes = self.class_counts_ / self.class_counts_.mean()
        return logits - prior_shift * np.log(relative_class_sizes)

    def _fit_classes(
        self,
        y: ArrayLike | None,
        n_samples: int,
        sample_weight: ArrayLike | None,
        sources: ArrayLike | None,
    ) -> TrainingLabels:
        """Encode the labels and the sources, and set `classes_` and `class_counts_`."""
        if y is None:
            raise ValueError("Fine-tuning requires y to be passed, but the target y is None.")
        label_column = check_labels(y)
        if len(label_column) != n_samples:
            raise ValueError(f"y must contain {n_samples} labels; got {len(label_column)}.")
        counts = _normalize_weights(sample_weight, label_column)
        labels = encode_training_labels(
            label_column, counts, sources, self.target_source, self.target_weight
        )
        self.classes_ = labels.classes
        self.class_counts_ = counts @ labels.soft_labels
        return labels

    def _make_extractor(self, n_views: int) -> FeatureConcat:
        """Return a shallow copy of `features_` that averages `n_views` augmentations."""
        extractor = copy(self.features_)
        extractor.transformer_list = self._copy_blocks(extractor.transformer_list)
        for _, block in extractor.transformer_list:
            if isinstance(block, BaseEmbedder):
                block._n_views = n_views
        return extractor

    def _copy_blocks(self, named_blocks: NamedBlocks) -> NamedBlocks:
        """Return shallow copies with this estimator's non-default runtime parameters."""
        copied_blocks = []
        for block_name, block in named_blocks:
            block_copy = copy(block)
            for parameter_name, default_value in _RUNTIME_DEFAULTS.items():
                value = getattr(self, parameter_name)
                if parameter_name in vars(block_copy) and value != default_value:
                    setattr(block_copy, parameter_name, value)
            copied_blocks.append((block_name, block_copy))
        return copied_blocks

    def _resolve_features(self) -> BaseEstimator:
        """Return the `features` parameter, or its default."""
        return CNNEmbedder() if self.features is None else self.features

    def _fit_blocks(self, image_refs: list[ImageRef], y: ArrayLike) -> NamedBlocks:
        """Return fitted clones of the blocks in `features`, with the embedders first."""
        features = self._resolve_features()
        if isinstance(features, FeatureConcat):
            blocks_by_name = features._get_active_blocks()
        else:
            blocks_by_name = {"network": features}
        embedders_by_name = {
            name: block for name, block in blocks_by_name.items() if isinstance(block, BaseEmbedder)
        }
        if not embedders_by_name:
            raise TypeError(
                "features must be a CNNEmbedder, a ViTEmbedder or a FeatureConcat that contains "
                f"one, as in CNNEmbedder('convnext_tiny.fb_in22k'); got {features!r}."
            )
        ordered_blocks = embedders_by_name | blocks_by_name
        cloned_blocks = [(name, clone(block)) for name, block in ordered_blocks.items()]
        named_blocks = self._copy_blocks(cloned_blocks)

        use_context = check_flag("context_layers", self.context_layers)
        if use_context and not any(map(_can_add_context, embedders_by_name.values())):
            raise ValueError("context_layers needs a CNNEmbedder with layers other than 'final'.")
        for _, block in named_blocks:
            if not isinstance(block, BaseEmbedder):
                block.fit(image_refs, y)
                continue
            config = block._make_config()
            layers = "whole" if config.layers == "auto" else config.layers
            has_context = use_context and _can_add_context(block)
            block._fit_pretrained(config._replace(layers=layers, flips=False, context=has_context))
        return named_blocks

    def _set_tuned_weights(self, embedder: BaseEmbedder, weights: ArrayDict) -> None:
        """Replace the embedder's weights, and record the images that they were trained on."""
        earlier_fingerprints = getattr(embedder, "_training_fingerprints", None)
        embedder._training_fingerprints = merge_fingerprints(
            self._training_fingerprints, earlier_fingerprints
        )
        embedder.weights_ = weights
        embedder.weights_digest_ = compute_digest(weights)
        embedder._is_tuned = True

    def _get_source_model(self) -> FineTunedClassifier | None:
        """Validate `start_from`, and return a shallow copy of its `FineTunedClassifier`."""
        if unwrap_frozen(self.start_from) is None:
            return None
        source_model = find_tuned_model(self.start_from, FineTunedClassifier)
        if self.features is not None or self.context_layers:
            raise ValueError(
                "start_from determines the networks, so features must be None and context_layers "
                f"False; got features={self.features!r} and context_layers={self.context_layers}."
            )
        return source_model

    def _make_config(self) -> backend.FineTuningConfig:
        """Validate the training parameters."""
        n_epochs = check_int("n_epochs", self.n_epochs)
        learning_rate = self.learning_rate
        if learning_rate is not None:
            learning_rate = check_float("learning_rate", learning_rate, 0, closed=False)
        batch_size = self.batch_size
        if batch_size is not None:
            batch_size = check_int("batch_size", batch_size)
        seed = draw_seed(self.random_state)
        return backend.FineTuningConfig(n_epochs, learning_rate, batch_size, seed)

    def _check_prediction_parameters(self) -> float:
        """Validate the parameters that may change after `fit`, and return `prior_shift`."""
        n_views = check_int("n_views", self.n_views)
        max_views = len(TEST_TIME_AUGMENTATIONS)
        if n_views > max_views:
            raise ValueError(f"n_views must be at most {max_views}; got {self.n_views}.")
        return check_float("prior_shift", self.prior_shift, 0)


def _can_add_context(embedder: BaseEmbedder) -> bool:
    return isinstance(embedder, CNNEmbedder) and embedder.layers != "final"


def _compute_fixed_features(blocks: list[BaseEstimator], image_refs: list[ImageRef]) -> np.ndarray:
    """Return the blocks' concatenated float32 features, with zero columns if there is no block."""
    feature_matrices = [np.asarray(block.transform(image_refs)) for block in blocks]
    empty_matrix = np.empty((len(image_refs), 0))
    return np.hstack([empty_matrix, *feature_matrices], dtype=np.float32)


def _normalize_weights(sample_weight: ArrayLike | None, labels: np.ndarray) -> np.ndarray:
    """Validate the weights, and scale them to a mean of 1."""
    weights = _check_sample_weight(sample_weight, labels, ensure_non_negative=True)
    label_totals = np.bincount(np.unique(labels, return_inverse=True)[1], weights)
    if not label_totals.all():
        raise ValueError(
            f"sample_weight must sum to more than 0 in each class; got {label_totals.tolist()}."
        )
    return weights / weights.mean()
