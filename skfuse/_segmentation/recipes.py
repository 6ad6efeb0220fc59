"""The training hyperparameters that `HybridSegmenter(recipe=...)` selects."""

from typing import NamedTuple

from .._training.augmentation import AugmentationConfig


class TrainingRecipe(NamedTuple):
    """A set of hyperparameters. The values, in this order, are part of the training cache key."""

    learning_rate: float  # Of the decoder.
    cnn_rate_factor: float  # Relative to `learning_rate`.
    vit_rate_factor: float
    frozen_block_fraction: float  # Of the transformer's blocks.
    low_resolution_fraction: float  # Of the epochs.
    use_one_cycle: bool
    average_weights: bool
    weight_decay: float
    augmentation: AugmentationConfig


STRONG_AUGMENTATION = AugmentationConfig(
    affine_probability=1,
    degrees=180,
    zoom=(0.7, 1.45),
    stretch=0.08,
    shift=0.1,
    border="border",
    color=0.3,
    color_jitter_probability=0.8,
)
PAPER_AUGMENTATION = AugmentationConfig(
    affine_probability=0.5,
    degrees=25,
    zoom=(0.85, 1.15),
    stretch=0,
    shift=0.15,
    border="zeros",
    color=0.2,
    color_jitter_probability=0.5,
)
RECIPES = {
    "fast": TrainingRecipe(
        learning_rate=2e-3,
        cnn_rate_factor=0.25,
        vit_rate_factor=0.05,
        frozen_block_fraction=0.5,
        low_resolution_fraction=0.7,
        use_one_cycle=True,
        average_weights=True,
        weight_decay=0.05,
        augmentation=STRONG_AUGMENTATION,
    ),
    "paper": TrainingRecipe(
        learning_rate=7e-5,
        cnn_rate_factor=1,
        vit_rate_factor=1,
        frozen_block_fraction=0,
        low_resolution_fraction=0,
        use_one_cycle=False,
        average_weights=False,
        weight_decay=0,
        augmentation=PAPER_AUGMENTATION,
    ),
}
