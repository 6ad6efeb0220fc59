"""The base class of the embedders that use a frozen timm network."""

import os
from collections.abc import Sequence
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._cache.memoization import call_cached
from .._cache.store import ArrayDict, CacheOption, unpack_json
from .._extraction.base import CachedTransformer
from .._extraction.scheduler import ExtractionScheduler
from .._images.sources import Size
from .._segmentation.mask_jobs import make_block_region_job, resolve_segmenter
from .._utils.hashing import compute_file_digest
from .._utils.lazy import LazyModule
from .._utils.validation import check_choice, check_flag, check_size
from .config import MASK_POOLING_TYPES, EmbeddingConfig
from .jobs import EmbeddingJob

if TYPE_CHECKING:
    from .._torch.device import DeviceConfig
    from .._torch.inference import Network
    from . import timm_backend as backend
else:
    backend = LazyModule(".timm_backend", __package__)

_VERSION = 2  # increment when the same settings would give different features


class BaseEmbedder(CachedTransformer):
    """Implements `CNNEmbedder` and `ViTEmbedder`, which differ in defaults and pooling types."""

    _pooling_types: tuple[str, ...] = ("mean", "center", *MASK_POOLING_TYPES)
    _is_tuned = False  # whether the weights were trained on the images in `_training_fingerprints`
    _is_cropped = False  # `crop`, as it was in `fit`
    _n_views = 1  # the number of test-time augmentations to average

    def __init__(
        self,
        model_name: str = "efficientnet_b0.ra_in1k",
        *,
        layers: str | int | Sequence[int] = "auto",
        pooling: str | Sequence[str] = ("mean", "center"),
        crop: bool = False,
        segmenter: BaseEstimator | None = None,
        average_flips: bool = False,
        weights: str | os.PathLike | None = None,
        image_size: int | Size | str = 224,
        device: str = "auto",
        precision: str = "auto",
        batch_size: int | None = None,
        n_jobs: int | None = None,
        cache: CacheOption = True,
        verbose: bool = True,
    ) -> None:
        self.model_name = model_name
        self.layers = layers
        self.pooling = pooling
        self.crop = crop
        self.segmenter = segmenter
        self.average_flips = average_flips
        self.weights = weights
        self.image_size = image_size
        self.device = device
        self.precision = precision
        self.batch_size = batch_size
        self.n_jobs = n_jobs
        self.cache = cache
        self.verbose = verbose

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the output features.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of shape (n_features_out,), object
            Names such as ``"layer2_mean_0"``.
        """
        check_is_fitted(self)
        return np.array(self._columns.tobytes().decode().split(), dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_digest_")

    def _fit(self, scheduler: ExtractionScheduler, y: ArrayLike | None) -> None:
        self._fit_pretrained(self._make_config())

    def _make_config(self) -> EmbeddingConfig:
        """Validate the parameters that determine the features."""
        return EmbeddingConfig(
            layers=self._check_layers(),
            pooling=self._check_pooling(),
            image_size=self._check_size(),
            flips=check_flag("average_flips", self.average_flips),
            context=False,
            backbone=backend.find_backbone(self.model_name),
        )

    def _fit_pretrained(self, config: EmbeddingConfig) -> None:
        """Set the fitted attributes for `config`, with the pretrained weights."""
        self._is_cropped = check_flag("crop", self.crop)
        needs_masks = self._is_cropped or config.has_mask_channel
        self._segmenter = resolve_segmenter(self.segmenter) if needs_masks else None
        weights_file = backend.get_weights_file(self.model_name, self.weights)
        self._embedding = config._asdict()
        self._file_digest = compute_file_digest(weights_file)
        network_summary = call_cached(
            self.cache,
            ("survey", _VERSION, config, self._file_digest),
            partial(backend.inspect_network, config, weights_file, self._file_digest),
        )
        self._columns = network_summary["columns"]  # space-separated names, as UTF-8 bytes
        self.n_features_out_ = self._columns.tobytes().count(b" ") + 1
        self.weights_: ArrayDict | None = None
        self.weights_digest_ = unpack_json(network_summary["digest"])
        self._is_tuned = False
        self._n_views = 1
        self._make_job()  # validates the remaining parameters

    def _make_job(self) -> EmbeddingJob:
        mask_job = make_block_region_job(self)
        return EmbeddingJob(self, _VERSION, mask_job)

    def _get_fitted_config(self) -> EmbeddingConfig:
        return EmbeddingConfig(**self._embedding)

    def _load_network(self, device_config: DeviceConfig) -> Network:
        weights = self.weights_ or self._get_verified_weights_file()
        config = self._get_fitted_config()
        return backend.get_pooled_network(config, weights, self.weights_digest_, device_config)

    def _get_weights(self) -> ArrayDict:
        """Return `weights_` or, if it is None, the tensors in use from the weights file."""
        if self.weights_:
            return self.weights_
        weights_file = self._get_verified_weights_file()
        return backend.load_pretrained_weights(self._get_fitted_config(), weights_file)

    def _get_verified_weights_file(self) -> Path:
        weights_file = backend.get_weights_file(self.model_name, self.weights)
        actual_digest = compute_file_digest(weights_file)
        if actual_digest != self._file_digest:
            raise ValueError(
                f"The weights file '{weights_file}' changed after fit: expected SHA-256 "
                f"{self._file_digest}, got {actual_digest}. Call fit again."
            )
        return weights_file

    def _check_size(self) -> Size:
        return check_size(self.image_size)

    def _check_layers(self) -> tuple[int, ...] | str:
        if isinstance(self.layers, str) and self.layers in ("auto", "final"):
            return self.layers
        layer_indices = np.atleast_1d(self.layers).tolist()
        if not layer_indices or not all(isinstance(index, Integral) for index in layer_indices):
            raise ValueError(
                f"layers must be 'auto', 'final' or layer indices; got {self.layers!r}."
            )
        return tuple(layer_indices)

    def _check_pooling(self) -> tuple[str, ...]:
        """Return the pooling types without duplicates. An empty sequence is an invalid choice."""
        pooling_types = np.atleast_1d(self.pooling).tolist() or [self.pooling]
        for pooling_type in pooling_types:
            check_choice("pooling", pooling_type, self._pooling_types)
        return tuple(dict.fromkeys(pooling_types))
