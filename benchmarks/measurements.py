"""Repeatability of LesionMeasurer's features, and their agreement with ground-truth masks.

The definitions were selected on HAM10000's even-numbered lesions and ISIC 2017's validation split.
"""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from skfuse import LesionMeasurer
from skfuse.io import read_image

from .common import load_ham, print_table, run_parts
from .isic2017 import load_isic_split

PAIR_COUNT = 300


def select_image_pairs(ham: Bunch) -> np.ndarray:
    """Return indices of shape (`PAIR_COUNT`, 2): two images per odd-numbered lesion."""
    groups, _ = pd.factorize(ham.groups)
    index_pairs = []
    for group in range(1, groups.max() + 1, 2):
        indices = np.flatnonzero(groups == group)
        if len(indices) > 1:
            index_pairs.append(indices[:2])
    return np.random.default_rng(1).permutation(index_pairs)[:PAIR_COUNT]


def warp_images(paths: Sequence[str], degrees: float, zoom: float) -> list[np.ndarray]:
    """Rotate and rescale each image about its center, with reflected padding."""
    warped_images = []
    for image in map(read_image, paths):
        height, width = image.shape[:2]
        matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, zoom)
        warped_image = cv2.warpAffine(
            image, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
        )
        warped_images.append(warped_image)
    return warped_images


def print_correlations(
    title: str, table_pairs: dict[str, tuple[pd.DataFrame, pd.DataFrame]]
) -> None:
    """Print Spearman's correlation of each column, for each named pair of tables."""
    correlations = pd.DataFrame()
    for name, (left_table, right_table) in table_pairs.items():
        correlations[name] = left_table.corrwith(right_table, method="spearman").astype(float)
    print_table(title, ["Measurement", *table_pairs], correlations.itertuples())


def measure_repeatability(data_directory: Path) -> None:
    """Compare an image with a second one of its lesion, and with its rotation and rescaling."""
    ham = load_ham(data_directory)
    first_paths, second_paths = ham.images[select_image_pairs(ham).T]
    measurer = LesionMeasurer()
    reference_table = measurer.fit_transform(first_paths)
    images_by_condition = {
        "Second image": second_paths,
        "Rotated by 30 degrees": warp_images(first_paths, degrees=30, zoom=1),
        "Rescaled by 0.75": warp_images(first_paths, degrees=0, zoom=0.75),
    }
    table_pairs = {
        condition: (reference_table, measurer.transform(images))
        for condition, images in images_by_condition.items()
    }
    title = f"Repeatability on {PAIR_COUNT} HAM10000 lesions, predicted masks"
    print_correlations(title, table_pairs)


def measure_agreement(data_directory: Path) -> None:
    """Compare the measurements of the bundled segmenter's masks with those of the ground truth."""
    ham = load_ham(data_directory)
    indices = select_image_pairs(ham)[:, 0]
    datasets = {
        "ISIC 2017 validation": load_isic_split(data_directory, "val"),
        "ISIC 2017 test": load_isic_split(data_directory, "test"),
        f"{PAIR_COUNT} of HAM10000": Bunch(images=ham.images[indices], masks=ham.masks[indices]),
    }
    measurer = LesionMeasurer()
    table_pairs = {}
    for name, dataset in datasets.items():
        predicted_table = measurer.fit_transform(dataset.images)
        table_pairs[name] = (predicted_table, measurer.transform(dataset.images, dataset.masks))
    print_correlations("Predicted against ground-truth masks", table_pairs)


PARTS = {"repeatability": measure_repeatability, "agreement": measure_agreement}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
