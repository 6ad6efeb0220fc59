"""The public CNN and vision transformer embedders. `BaseEmbedder` implements both."""

import os
from collections.abc import Sequence

from sklearn.base import BaseEstimator

from .._cache.store import CacheOption
from .._images.sources import Size
from .._utils.validation import check_size
from .base import BaseEmbedder

_DEFAULT_VIT_NAME = "vit_small_patch16_224.augreg_in21k"


class CNNEmbedder(BaseEmbedder):
    """Feature extractor that pools the stages of a pretrained convolutional network.

    Parameters
    ----------
    model_name : str, default="efficientnet_b0.ra_in1k"
        A timm model name, preferably with its pretrained tag; "hf-hub:owner/name"; or
        "local-dir:directory".
    layers : "auto", "final", int or sequence of int, default="auto"
        The stages to pool, numbered from 0 as in timm; negative indices count from the end. The
        network is truncated after the last of them. "auto" is the last three stages. "final" is
        the input of the model's own classifier, and ignores `pooling`.
    pooling : str or sequence of str, default=("mean", "center")
        "mean" averages the whole feature map, "center" the central half of each axis, and
        "lesion" and "skin" the inside and the outside of the mask from `segmenter`.
    crop : bool, default=False
        Whether to embed a window around the mask from `segmenter`: 1.3 times its bounding box,
        and at least 0.3 of each side of the image. An image without a lesion is embedded whole.
    segmenter : estimator or None, default=None
        Predicts the masks for `crop`, "lesion" and "skin". None is `HybridSegmenter.pretrained()`.
        Wrap any other in `sklearn.frozen.FrozenEstimator`; it must not have been trained on your
        test images.
    average_flips : bool, default=False
        Whether to average the features of four flips of each image, at four times the cost.
    weights : path or None, default=None
        A safetensors file or a PyTorch checkpoint with the weights of `model_name`, in any common
        layout. None downloads the pretrained weights once.
    image_size : int or (height, width), default=224
        The image or its window is resized to this size, without preserving its aspect ratio.
    device : str, default="auto"
        "cpu", "cuda", "cuda:N" or "mps". "auto" uses a GPU if one is available.
    precision : {"auto", "float32", "bfloat16", "float16"}, default="auto"
        "auto" is float16 on CUDA, and float32 elsewhere. An image that overflows in float16 is
        recomputed in float32. "float32" also disables TF32.
    batch_size : int or None, default=None
        None is 8 on a CPU and 128 on a GPU. It is halved after an out-of-memory error.
    n_jobs : int or None, default=None
        The number of threads that process images. None uses all cores available to the process.
    cache : bool, "read-only" or path, default=True
        Whether to cache each image's features on disk, or the directory for them. "read-only"
        reads the default directory and adds nothing to it.
    verbose : bool, default=True
        Whether to show a progress bar for calls that take more than two seconds.

    Attributes
    ----------
    n_features_out_ : int
        The number of output features.
    weights_ : dict of ndarray or None
        The weights of a fine-tuned or loaded network, or None if they are read from their file.
    weights_digest_ : str
        The digest of the weights that the truncated network uses.

    Examples
    --------
    >>> CNNEmbedder().fit_transform(["a.jpg", "b.jpg"]).shape  # doctest: +SKIP
    (2, 944)
    """


class ViTEmbedder(BaseEmbedder):
    """Feature extractor that pools the layers of a pretrained vision transformer.

    Parameters
    ----------
    model_name : str, default="vit_small_patch16_224.augreg_in21k"
        A timm model name, preferably with its pretrained tag; "hf-hub:owner/name"; or
        "local-dir:directory".
    layers : "auto", "final", int or sequence of int, default="auto"
        The layers to pool, numbered from 0; negative indices count from the end. The network is
        truncated after the last of them. "auto" is the layers at a quarter and at half of the
        depth, or the last three stages of a hierarchical model such as Swin. "final" is the input
        of the model's own classifier, and ignores `pooling`.
    pooling : str or sequence of str, default=("mean", "center")
        "cls" is the class token. "mean", "center", "lesion" and "skin" average patch tokens, over
        the same regions as in `CNNEmbedder`.
    image_size : "auto", int or (height, width), default="auto"
        The input is resized to this size. "auto" depends only on `model_name`: it is 160 for
        the default model, which halves the time with little loss of accuracy, and 224 otherwise.
    crop, segmenter, average_flips, weights, device, precision, batch_size, n_jobs, cache, verbose
        As for `CNNEmbedder`.

    Attributes
    ----------
    n_features_out_ : int
        The number of output features.
    weights_ : dict of ndarray or None
        The weights of a fine-tuned or loaded network, or None if they are read from their file.
    weights_digest_ : str
        The digest of the weights that the truncated network uses.

    Examples
    --------
    >>> ViTEmbedder().fit_transform(["a.jpg", "b.jpg"]).shape  # doctest: +SKIP
    (2, 1536)
    """

    _pooling_types = ("cls", *BaseEmbedder._pooling_types)

    def __init__(
        self,
        model_name: str = _DEFAULT_VIT_NAME,
        *,
        layers: str | int | Sequence[int] = "auto",
        pooling: str | Sequence[str] = ("mean", "center"),
        crop: bool = False,
        segmenter: BaseEstimator | None = None,
        average_flips: bool = False,
        weights: str | os.PathLike | None = None,
        image_size: int | Size | str = "auto",
        device: str = "auto",
        precision: str = "auto",
        batch_size: int | None = None,
        n_jobs: int | None = None,
        cache: CacheOption = True,
        verbose: bool = True,
    ) -> None:
        super().__init__(
            model_name,
            layers=layers,
            pooling=pooling,
            crop=crop,
            segmenter=segmenter,
            average_flips=average_flips,
            weights=weights,
            image_size=image_size,
            device=device,
            precision=precision,
            batch_size=batch_size,
            n_jobs=n_jobs,
            cache=cache,
            verbose=verbose,
        )

    def _check_size(self) -> Size:
        if self.image_size != "auto":
            return super()._check_size()
        return check_size(160 if self.model_name == _DEFAULT_VIT_NAME else 224)
