"""Training of the segmentation network."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import nn

from .._cache.memoization import train_cached
from .._cache.store import ArrayDict, CacheStore, unpack_json
from .._images.sources import Size
from .._torch.backbones import find_backbone, get_weights_file
from .._torch.device import DeviceConfig, resolve_device_config
from .._torch.inference import launch_inference, resolve_inference_batch_size
from .._torch.optimization import move_to_device
from .._training.augmentation import AugmentationConfig, augment_batch
from .._training.data_loader import DeviceDataLoader
from .._training.optimizer_step import TrainingConfig
from .._training.trainer import Trainer, make_parameter_groups, resolve_training_batch_size
from .._utils.hashing import compute_digest, compute_file_digest
from .._utils.validation import check_choice, check_float, check_int, check_size, draw_seed
from ..metrics._counts import compute_jaccard, count_confusion
from .dataset import MaskedImages
from .layers import FUSIONS
from .loss import BOUNDARY_WINDOW_SIZE, compute_mask_loss
from .network import Architecture, HybridNetwork, build_network
from .postprocessing import BinarizationConfig, binarize_logits
from .pretrained import load_bundled_state
from .recipes import RECIPES, TrainingRecipe

if TYPE_CHECKING:
    from .segmenter import HybridSegmenter

_TRAINING_VERSION = 2  # Increment when the same parameters would give other weights.
_DEFAULT_BINARIZATION = BinarizationConfig(threshold="auto", connected=True)


class SegmentationTask:
    """The sampling, loss and validation that `Trainer` uses for segmentation."""

    size_multiple: int | None = 16

    def __init__(
        self,
        training_set: MaskedImages,
        validation_set: MaskedImages | None,
        augmentation: AugmentationConfig,
        device_config: DeviceConfig,
    ) -> None:
        self.sample_weight = training_set.sample_weight
        self.augmentation = augmentation
        self.device_config = device_config
        self.data_loader = self._make_loader(training_set)
        self.validation_loader = None
        if validation_set is not None:
            self.validation_loader = self._make_loader(validation_set)
            self.validation_loader.preload()

    def sample_indices(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw `count` sample indices in proportion to their weights, by systematic sampling."""
        shuffled_indices = rng.permutation(len(self.sample_weight))
        quantiles = (np.arange(count) + rng.random()) / count
        cumulative_weights = self.sample_weight[shuffled_indices].cumsum()
        cumulative_fractions = cumulative_weights / cumulative_weights[-1]
        selected_positions = np.searchsorted(cumulative_fractions, quantiles, side="right")
        return rng.permutation(shuffled_indices[selected_positions])

    def compute_loss(
        self, network: nn.Module, pixels: torch.Tensor, rows: torch.Tensor, size: Size
    ) -> torch.Tensor:
        """Return the loss on a uint8 batch of shape (n, 4, H, W), augmented and resized."""
        images, masks = augment_batch(pixels, size, self.augmentation).split(3, dim=1)
        with self.device_config.autocast():
            images = images.contiguous(memory_format=torch.channels_last)
            head_logits = cast("HybridNetwork", network).compute_head_logits(images)
        # The window scales with the resolution; `| 1` makes its size odd.
        window_size = BOUNDARY_WINDOW_SIZE * size[0] // pixels.shape[2] | 1
        return compute_mask_loss(head_logits, masks / 255, window_size)

    def compute_validation_score(self, network: nn.Module) -> float | None:
        """Return the mean Jaccard index at the input size, with the default binarization."""
        loader = self.validation_loader
        if loader is None:
            return None
        batch_size = resolve_inference_batch_size(None, self.device_config.device)
        confusion_counts = []
        for batch, _ in loader.iter_batches(np.arange(loader.image_count), batch_size):
            logit_maps = launch_inference(network, batch[..., :3], self.device_config, batch_size)
            true_masks = batch[..., 3].cpu().numpy() > 127
            for [logits], true_mask in zip(logit_maps, true_masks, strict=True):
                predicted_mask = binarize_logits(logits, _DEFAULT_BINARIZATION, true_mask.shape)
                confusion_counts.append(count_confusion(true_mask, predicted_mask))
        return float(compute_jaccard(np.array(confusion_counts)).mean())

    def _make_loader(self, dataset: MaskedImages) -> DeviceDataLoader:
        device = self.device_config.device
        return DeviceDataLoader(dataset.load_sample, len(dataset), device, dataset.n_jobs)


class TrainingRun:
    """One training of a `HybridSegmenter`.

    The constructor validates the segmenter's parameters, before any image is read.
    """

    def __init__(self, segmenter: HybridSegmenter) -> None:
        check_choice("recipe", segmenter.recipe, RECIPES)
        check_choice("start_from", segmenter.start_from, ("backbones", "pretrained"))
        self.segmenter = segmenter
        self.architecture = _make_architecture(segmenter)
        self.device_config = resolve_device_config(
            segmenter.device, segmenter.precision, training=True
        )
        check_int("n_epochs", segmenter.n_epochs)
        if segmenter.batch_size is not None:
            check_int("batch_size", segmenter.batch_size)
        self.recipe = _make_recipe(segmenter)
        if segmenter.start_from == "pretrained":
            _check_bundled_architecture(self.architecture)

    def train_cached(
        self, training_set: MaskedImages, validation_set: MaskedImages | None
    ) -> tuple[ArrayDict, list[dict[str, float]]]:
        """Return the trained weights and the history, from the cache if it contains them."""
        training_config = self._make_training_config(len(training_set))
        initial_weights, initial_digest = self._load_initial_weights()
        validation_digest = None if validation_set is None else validation_set.digest
        cache_key_fields = (
            "segmenter",
            _TRAINING_VERSION,
            self.architecture,
            self.recipe,
            training_config,
            (initial_digest, training_set.digest, validation_digest),
        )
        train_network = partial(
            self._train_network, training_set, validation_set, initial_weights, training_config
        )
        precision = str(self.device_config.dtype)
        weights = train_cached(self.segmenter.cache, cache_key_fields, precision, train_network)
        history = unpack_json(weights.pop("history"))
        return weights, history

    def _make_training_config(self, n_samples: int) -> TrainingConfig:
        default_batch_size = resolve_training_batch_size(
            n_samples, self.device_config.device, 8, 16
        )
        return TrainingConfig(
            n_epochs=self.segmenter.n_epochs,
            batch_size=min(self.segmenter.batch_size or default_batch_size, n_samples),
            seed=draw_seed(self.segmenter.random_state),
            one_cycle=self.recipe.use_one_cycle,
            average=self.recipe.average_weights,
            low_resolution_fraction=self.recipe.low_resolution_fraction,
        )

    def _load_initial_weights(self) -> tuple[ArrayDict | list[Path], str | list[str]]:
        """Return the bundled weights and their digest, or the backbones' files and digests."""
        segmenter = self.segmenter
        if segmenter.start_from == "pretrained":
            bundled_state = load_bundled_state()
            return bundled_state["weights"], bundled_state["digest"]
        weights_files = [
            get_weights_file(segmenter.cnn_name, segmenter.cnn_weights),
            get_weights_file(segmenter.vit_name, segmenter.vit_weights),
        ]
        return weights_files, [compute_file_digest(path) for path in weights_files]

    def _train_network(
        self,
        training_set: MaskedImages,
        validation_set: MaskedImages | None,
        initial_weights: ArrayDict | list[Path],
        training_config: TrainingConfig,
        checkpoint_store: CacheStore | None,
        checkpoint_key: str,
    ) -> ArrayDict:
        recipe = self.recipe
        device_config = self.device_config
        task = SegmentationTask(training_set, validation_set, recipe.augmentation, device_config)
        network = build_network(self.architecture, initial_weights, training_config.seed)
        move_to_device(network, device_config)
        if recipe.frozen_block_fraction:
            n_blocks = len(network.vit.model.blocks)
            network.vit.freeze_blocks(int(recipe.frozen_block_fraction * n_blocks))

        rate_factors = {"cnn": recipe.cnn_rate_factor, "vit": recipe.vit_rate_factor}
        parameter_groups = []
        for module_name, module in network.named_children():
            learning_rate = recipe.learning_rate * rate_factors.get(module_name, 1)
            parameter_groups += make_parameter_groups(module, learning_rate, recipe.weight_decay)

        trainer = Trainer(network, parameter_groups, task, training_config, device_config)
        progress_label = type(self.segmenter).__name__
        return trainer.run(checkpoint_store, checkpoint_key, progress_label, self.segmenter.verbose)


def _make_architecture(segmenter: HybridSegmenter) -> Architecture:
    check_choice("fusion", segmenter.fusion, FUSIONS)
    image_size = check_size(segmenter.image_size)
    if any(side_length % 16 or side_length < 32 for side_length in image_size):
        raise ValueError(
            "The sides of image_size must be multiples of 16, and at least 32; "
            f"got {segmenter.image_size!r}."
        )
    return Architecture(
        cnn=find_backbone(segmenter.cnn_name),
        vit=find_backbone(segmenter.vit_name),
        vit_depth=check_int("vit_depth", segmenter.vit_depth),
        fusion=segmenter.fusion,
        decoder_width=check_float("decoder_width", segmenter.decoder_width, 0, closed=False),
        image_size=image_size,
        sharpen=segmenter.recipe == "fast",
    )


def _make_recipe(segmenter: HybridSegmenter) -> TrainingRecipe:
    recipe = RECIPES[segmenter.recipe]
    if segmenter.learning_rate is not None:
        learning_rate = check_float("learning_rate", segmenter.learning_rate, 0, closed=False)
        recipe = recipe._replace(learning_rate=learning_rate)
    if segmenter.start_from == "pretrained":
        recipe = recipe._replace(low_resolution_fraction=0)
    return recipe


def _check_bundled_architecture(architecture: Architecture) -> None:
    # Digests are compared because the bundled file stores tuples as lists.
    bundled_digest = compute_digest(load_bundled_state()["architecture"])
    if compute_digest(architecture._asdict()) != bundled_digest:
        raise ValueError(
            "start_from='pretrained' requires the bundled model's cnn_name, vit_name, vit_depth, "
            "fusion, decoder_width, image_size and recipe. Create the segmenter with "
            "HybridSegmenter.pretrained(), and leave these parameters unchanged."
        )
