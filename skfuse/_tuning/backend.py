"""The torch backend of `FineTunedClassifier`: one memoized training run."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from .._cache.memoization import train_cached
from .._cache.store import ArrayDict, CacheStore, unpack_json
from .._embedding.base import BaseEmbedder
from .._extraction.job import Job
from .._extraction.scheduler import ExtractionScheduler
from .._fusion.training_labels import TrainingLabels
from .._images.decoding import resize_image
from .._images.references import ImageRef
from .._images.sources import Size
from .._segmentation.crop_window import crop_to_region
from .._segmentation.mask_jobs import unpack_mask
from .._torch.device import DeviceConfig, resolve_device_config
from .._training.data_loader import DeviceDataLoader
from .training import BATCH_NORM_EPSILON, FineTuningConfig, make_trainer

__all__ = ["FineTuningConfig", "tune_networks"]

_VERSION = 4  # increment when the same settings would give different weights


class FineTuningResult(NamedTuple):
    """The weights and the history of a training run."""

    backbone_weights: list[ArrayDict]
    head: ArrayDict  # logits = (features - "mean") / "scale" @ "weight".T + "bias"
    history: list[dict[str, float]]


def tune_networks(
    embedders: list[BaseEmbedder],
    initial_head: ArrayDict,
    image_refs: list[ImageRef],
    fixed_features: np.ndarray,
    labels: TrainingLabels,
    config: FineTuningConfig,
) -> FineTuningResult:
    """Train the networks of fitted embedders, with the first one's device, cache and threads.

    `fixed_features`, of shape (n_samples, n_fixed_features), are additional inputs of the head.
    """
    first_embedder = embedders[0]
    device_config = resolve_device_config(
        first_embedder.device, first_embedder.precision, training=True
    )
    run = _FineTuningRun(
        embedders=embedders,
        mask_job=_get_shared_mask_job(embedders),
        is_cropped=_get_shared_crop(embedders),
        initial_head=initial_head,
        image_refs=image_refs,
        fixed_features=fixed_features,
        labels=labels,
        config=config.resolve_batch_size(device_config.device, len(image_refs)),
        device_config=device_config,
    )
    precision = str(device_config.dtype)
    state = train_cached(first_embedder.cache, run.get_cache_key_fields(), precision, run.train)

    backbone_weights = [
        _select_prefix(state, f"backbones.{index}.") for index in range(len(embedders))
    ]
    head = _select_prefix(state, "linear.")
    head["mean"] = state["norm.running_mean"]
    head["scale"] = (state["norm.running_var"] + BATCH_NORM_EPSILON) ** 0.5
    return FineTuningResult(backbone_weights, head, unpack_json(state["history"]))


@dataclass
class _FineTuningRun:
    """The inputs of a training run. No image is decoded until `train` is called."""

    embedders: list[BaseEmbedder]
    mask_job: Job | None
    is_cropped: bool
    initial_head: ArrayDict
    image_refs: list[ImageRef]
    fixed_features: np.ndarray
    labels: TrainingLabels
    config: FineTuningConfig
    device_config: DeviceConfig

    def get_cache_key_fields(self) -> tuple[object, ...]:
        """Return every input, other than the precision, that determines the trained weights."""
        embedding_configs = [embedder._get_fitted_config() for embedder in self.embedders]
        weights_digests = [embedder.weights_digest_ for embedder in self.embedders]
        mask_job_keys = [] if self.mask_job is None else [self.mask_job.key, self.is_cropped]
        image_digests = [ref.digest for ref in self.image_refs]
        return (
            "tuned",
            _VERSION,
            embedding_configs,
            self.config,
            (weights_digests, mask_job_keys, image_digests),
            self.initial_head,
            self.fixed_features,
            (self.labels.soft_labels, self.labels.weights, self.labels.source_codes),
        )

    def train(self, store: CacheStore | None, checkpoint_key: str) -> ArrayDict:
        """Return the result of `Trainer.run`, without the backbones' unused tensors."""
        data_loader = self._make_data_loader()
        initial_backbones = [
            (embedder._get_fitted_config(), embedder._get_weights()) for embedder in self.embedders
        ]
        trainer = make_trainer(
            initial_backbones,
            self.initial_head,
            data_loader,
            self.fixed_features,
            self.labels,
            self.config,
            self.device_config,
        )
        state = trainer.run(store, checkpoint_key, "FineTunedClassifier", self.embedders[0].verbose)
        used_names = {
            f"backbones.{index}.{name}"
            for index, (_, initial_weights) in enumerate(initial_backbones)
            for name in initial_weights
        }
        return {
            name: array
            for name, array in state.items()
            if name in used_names or not name.startswith("backbones.")
        }

    def _make_data_loader(self) -> DeviceDataLoader:
        """Return a loader of the images at the largest of the networks' input sizes."""
        first_embedder = self.embedders[0]
        input_sizes = [embedder._get_fitted_config().size for embedder in self.embedders]
        largest_size = max(input_sizes, key=np.prod)
        regions = None
        if self.mask_job is not None:
            scheduler = ExtractionScheduler(self.image_refs, "Segmenting", first_embedder.verbose)
            [regions] = scheduler.compute_matrices([self.mask_job])
        load_image = partial(self._load_image, largest_size, regions)
        return DeviceDataLoader(
            load_image, len(self.image_refs), self.device_config.device, first_embedder.n_jobs
        )

    def _load_image(self, size: Size, regions: np.ndarray | None, index: int) -> np.ndarray:
        """Decode an image, with its mask as a fourth channel if there are masks."""
        image = self.image_refs[index].open()
        if regions is None:
            return image.get_pixels(size)
        region = regions[index]
        mask = unpack_mask(region["mask"][0])
        if not self.is_cropped:
            return np.dstack([image.get_pixels(size), resize_image(mask, size)])
        window_pixels = crop_to_region(image.get_crop_source(size), region)
        window_mask = crop_to_region(mask, region)
        return np.dstack([resize_image(window_pixels, size), resize_image(window_mask, size)])


def _get_shared_crop(embedders: list[BaseEmbedder]) -> bool:
    """Return whether the embedders, which share each training batch, crop to the lesion."""
    crop_flags = [embedder._is_cropped for embedder in embedders]
    if len(set(crop_flags)) > 1:
        raise ValueError(
            f"Embedders that are fine-tuned together must have the same crop; got {crop_flags}."
        )
    return crop_flags[0]


def _get_shared_mask_job(embedders: list[BaseEmbedder]) -> Job | None:
    """Return the job that predicts the embedders' masks, or None if none of them needs masks."""
    mask_jobs_by_key = {}
    for embedder in embedders:
        mask_job = embedder._make_job().dependency
        if mask_job is not None:
            mask_jobs_by_key[mask_job.key] = mask_job
    if len(mask_jobs_by_key) > 1:
        raise ValueError(
            "Embedders that are fine-tuned together must use the same segmenter; got "
            f"{len(mask_jobs_by_key)} different ones."
        )
    return next(iter(mask_jobs_by_key.values()), None)


def _select_prefix(state: ArrayDict, prefix: str) -> ArrayDict:
    """Return the arrays whose names start with `prefix`, with the prefix removed."""
    return {
        name.removeprefix(prefix): array for name, array in state.items() if name.startswith(prefix)
    }
