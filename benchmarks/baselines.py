"""Baselines on the CPU: timm embeddings, OpenCV's SIFT and logistic regression."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Self

import cv2
import numpy as np
import timm
import torch
from joblib import Parallel, delayed
from PIL import Image
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from skfuse._utils.typing import FilePath

type ImagePaths = Sequence[FilePath] | np.ndarray
type Preprocessing = Callable[[Image.Image], torch.Tensor]

BASELINE_MODEL_NAMES = ("resnet34.a1_in1k", "deit_small_patch16_224.fb_in1k")
# The indices of the layers that skfuse's default embedders pool.
CNN_LAYERS = [2, 3, 4]
VIT_LAYERS = [2, 5]


@cache
def load_timm_model(model_name: str, channels_last: bool) -> tuple[torch.nn.Module, Preprocessing]:
    """Return a pretrained model without its classifier, and its preprocessing."""
    model = timm.create_model(model_name, pretrained=True, num_classes=0).eval()
    preprocessing = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    if channels_last:
        model.to(memory_format=torch.channels_last)
    return model, preprocessing


class TimmFeatures(TransformerMixin, BaseEstimator):
    """A plain inference loop in float32, which is also skfuse's default precision on a CPU.

    Parameters
    ----------
    model_names : sequence of str
        The timm models whose embeddings are concatenated.
    layers : sequence of list of int, optional
        For each model, the layers to average-pool; inference stops after the last of them. The
        default is the final embedding.
    batch_size : int, default=32
        Images per forward pass.
    channels_last : bool, default=False
        Whether the weights have the channels-last memory format.
    """

    def __init__(
        self,
        model_names: Sequence[str] = BASELINE_MODEL_NAMES,
        layers: Sequence[list[int]] | None = None,
        batch_size: int = 32,
        channels_last: bool = False,
    ) -> None:
        self.model_names = model_names
        self.layers = layers
        self.batch_size = batch_size
        self.channels_last = channels_last

    def fit(self, X: ImagePaths, y: object = None) -> Self:
        """Return self: the transformer is stateless."""
        return self

    def transform(self, X: ImagePaths) -> np.ndarray:
        """Return embeddings of shape (n_samples, n_features), decoding each file once."""
        batch_outputs = []
        with torch.no_grad():
            for start_index in range(0, len(X), self.batch_size):
                batch_paths = X[start_index : start_index + self.batch_size]
                images = [Image.open(path).convert("RGB") for path in batch_paths]
                model_indices = range(len(self.model_names))
                embeddings = [self._embed_images(index, images) for index in model_indices]
                batch_outputs.append(torch.cat(embeddings, dim=1).numpy())
        return np.concatenate(batch_outputs)

    def _embed_images(self, model_index: int, images: list[Image.Image]) -> torch.Tensor:
        model, preprocessing = load_timm_model(self.model_names[model_index], self.channels_last)
        batch = torch.stack([preprocessing(image) for image in images])
        if self.layers is None:
            return model(batch)
        feature_maps = model.forward_intermediates(
            batch, indices=self.layers[model_index], stop_early=True, intermediates_only=True
        )
        return torch.cat([feature_map.mean(dim=(2, 3)) for feature_map in feature_maps], dim=1)


def extract_sift_descriptors(paths: ImagePaths) -> list[np.ndarray]:
    """Return the descriptors of up to 300 keypoints of each image at 229x229, using all cores."""
    return Parallel(n_jobs=-1, prefer="threads")(delayed(_describe_image)(path) for path in paths)


def _describe_image(path: FilePath) -> np.ndarray:
    gray_image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    resized_image = cv2.resize(gray_image, (229, 229), interpolation=cv2.INTER_AREA)
    detector = cv2.SIFT.create(300, contrastThreshold=0)
    _, descriptors = detector.detectAndCompute(resized_image, None)
    return np.zeros((1, 128), np.float32) if descriptors is None else descriptors


def make_logistic_head(C: float = 1.0, max_iter: int = 1000, tol: float = 1e-4) -> Pipeline:
    """Return a scaler followed by class-weighted logistic regression."""
    classifier = LogisticRegression(C=C, class_weight="balanced", max_iter=max_iter, tol=tol)
    return make_pipeline(StandardScaler(), classifier)


def make_logistic_grid(alphas: np.ndarray, n_samples: int) -> dict[str, np.ndarray]:
    """Return the grid of `C` that equals FusedClassifier's `alphas` in 5-fold cross-validation."""
    train_size = 0.8 * n_samples
    return {"logisticregression__C": 1 / (train_size * alphas)}
