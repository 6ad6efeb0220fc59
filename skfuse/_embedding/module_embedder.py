"""Feature extraction with any torch module."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from .._cache.store import CacheOption
from .._extraction.base import CachedTransformer
from .._extraction.job import Job
from .._extraction.scheduler import ExtractionScheduler
from .._images.sources import Size
from .._utils.lazy import LazyModule
from .._utils.validation import check_flag, check_float, check_size

if TYPE_CHECKING:
    from torch import nn

    from . import module_backend as backend
else:
    backend = LazyModule(".module_backend", __package__)


class ModuleEmbedder(CachedTransformer):
    """Feature extractor for any frozen `torch.nn.Module`, such as a Hugging Face image encoder.

    The module receives normalized floats of shape (n_images, 3, height, width). An output of
    tokens, (n_images, n_tokens, n_channels), or of feature maps, (n_images, n_channels, height,
    width), is averaged over its positions. The embedder runs a copy, so `module` is not modified.

    Parameters
    ----------
    module : torch.nn.Module
        The network, with its weights loaded, for example from transformers or open_clip.
    image_size : int or (height, width), default=224
        The whole image is resized to this size, without preserving its aspect ratio.
    mean, std : sequence of 3 float, default=ImageNet's
        The normalization that the module was trained with, for RGB values from 0 to 1. CLIP and
        SigLIP use values other than ImageNet's.
    method : str, default="forward"
        The method to call, such as "encode_image" or "get_image_features".
    output : str, int or None, default=None
        The key or index of the output to use, if the module returns several. None selects the
        first available of "image_embeds", "pooler_output" and "last_hidden_state".
    average_flips, device, precision, batch_size, n_jobs, cache, verbose
        As for `CNNEmbedder`.

    Attributes
    ----------
    n_features_out_ : int
        The number of output features.

    Examples
    --------
    >>> model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")  # doctest: +SKIP
    >>> ModuleEmbedder(model).fit_transform(["a.jpg", "b.jpg"]).shape  # doctest: +SKIP
    (2, 384)
    """

    def __init__(
        self,
        module: "nn.Module",  # noqa: UP037 (`get_params` evaluates the annotations)
        *,
        image_size: int | Size = 224,
        mean: Sequence[float] = (0.485, 0.456, 0.406),
        std: Sequence[float] = (0.229, 0.224, 0.225),
        method: str = "forward",
        output: str | int | None = None,
        average_flips: bool = False,
        device: str = "auto",
        precision: str = "auto",
        batch_size: int | None = None,
        n_jobs: int | None = None,
        cache: CacheOption = True,
        verbose: bool = True,
    ) -> None:
        self.module = module
        self.image_size = image_size
        self.mean = mean
        self.std = std
        self.method = method
        self.output = output
        self.average_flips = average_flips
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
            ``"output_0"``, ``"output_1"`` and so on.
        """
        check_is_fitted(self)
        return np.array([f"output_{index}" for index in range(self.n_features_out_)], dtype=object)

    def _fit(self, scheduler: ExtractionScheduler, y: ArrayLike | None) -> None:
        if np.shape(self.mean) != (3,) or np.shape(self.std) != (3,):
            raise ValueError(
                f"mean and std must be 3 numbers each; got mean={self.mean} and std={self.std}."
            )
        self._call = backend.ModuleCallConfig(
            image_size=check_size(self.image_size),
            mean=[check_float("mean", value, 0, 1) for value in self.mean],
            std=[check_float("std", value, 0, 2, closed=False) for value in self.std],
            method=self.method,
            output=self.output,
            flips=check_flag("average_flips", self.average_flips),
        )._asdict()
        self._fingerprint, self.n_features_out_ = backend.inspect_module(self.module, self._call)
        self._make_job()  # validates the remaining parameters

    def _make_job(self) -> Job:
        if self._fingerprint is None:  # `load` discards it, because it is a part of the cache key
            self._fingerprint, _ = backend.inspect_module(self.module, self._call)
        return backend.ModuleJob(self, self.module, self._call, self._fingerprint, self.batch_size)
