"""The splits of ISIC 2017, and segmenters trained on them."""

from pathlib import Path

import numpy as np
from sklearn.utils import Bunch

from skfuse import HybridSegmenter
from skfuse.datasets import load_isic2017

from .common import print_table


def load_isic_split(data_directory: Path, split: str) -> Bunch:
    """Load the "train", "val" or "test" split."""
    return load_isic2017(data_directory / "ISIC2017", split)


def fit_segmenter(
    segmenter: HybridSegmenter, data_directory: Path, *, weighted: bool = True
) -> HybridSegmenter:
    """Fit on the training split, validating on the validation split. The fit is cached.

    If `weighted`, the images that were added to the ISIC archive last have a weight of 3.
    """
    train_set = load_isic_split(data_directory, "train")
    validation_set = load_isic_split(data_directory, "val")
    is_recent = train_set.frame["image_id"] >= "ISIC_0012000"
    return segmenter.fit(
        train_set.images,
        train_set.masks,
        X_val=validation_set.images,
        y_val=validation_set.masks,
        sample_weight=np.where(is_recent, 3.0, 1.0) if weighted else None,
    )


def print_history(segmenter: HybridSegmenter) -> None:
    """Print the training history of a fitted segmenter, with one row per epoch."""
    rows = [list(epoch_record.values()) for epoch_record in segmenter.history_]
    print_table("Training", list(segmenter.history_[0]), rows)
