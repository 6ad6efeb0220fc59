"""HybridSegmenter on ISIC 2017 and HAM10000. Training runs resume from the cache."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

from skfuse import CNNEmbedder, HybridSegmenter, ImagePreprocessor, LesionCropper
from skfuse._parallel.mapping import iter_batches
from skfuse._segmentation.network import FUSIONS
from skfuse._torch.inference import launch_inference
from skfuse._torch.optimization import prepare_for_inference
from skfuse.io import read_image
from skfuse.metrics import MASK_METRICS, mask_scorer, mask_scores

from .common import (
    TableRow,
    cross_validate_linear_head,
    load_ham,
    print_table,
    run_parts,
    time_call,
    time_cold_call,
)
from .isic2017 import fit_segmenter, load_isic_split, print_history
from .loops import INFERENCE_CONFIG

ADAPTATION_IMAGE_COUNT = 30
FINE_TUNING_IMAGE_COUNT = 50
HAM_TEST_IMAGE_COUNT = 2000
REDUCED_PARAMS: dict[str, Any] = {"image_size": (96, 128), "n_epochs": 2}
PAPER_PARAMS: dict[str, Any] = {
    "cnn_name": "resnet34",
    "vit_name": "deit_small_patch16_224",
    "decoder_width": 1,
    "recipe": "paper",
    "n_epochs": 30,
    "batch_size": 16,
}


def select_masked_images(dataset: Bunch, indices: np.ndarray) -> Bunch:
    """Return the images and masks of `dataset` at `indices`."""
    return Bunch(images=dataset.images[indices], masks=dataset.masks[indices])


def measure_adaptation(segmenter: HybridSegmenter, dataset: Bunch, seed: int) -> TableRow:
    """Adapt the threshold on random images; return it, and the rest's Jaccard before and after."""
    indices = np.random.default_rng(seed).permutation(len(dataset.images))
    adaptation_set = select_masked_images(dataset, indices[:ADAPTATION_IMAGE_COUNT])
    test_set = select_masked_images(dataset, indices[ADAPTATION_IMAGE_COUNT:])
    segmenter.set_params(threshold="auto")
    initial_score = segmenter.score(test_set.images, test_set.masks)
    segmenter.adapt(adaptation_set.images, adaptation_set.masks)
    adapted_score = segmenter.score(test_set.images, test_set.masks)
    return seed, segmenter.threshold, initial_score, adapted_score


def report_scores(title: str, segmenter: HybridSegmenter, data_directory: Path) -> None:
    """Score on ISIC 2017's validation and test splits and on HAM10000, and then after `adapt`."""
    ham = load_ham(data_directory)
    ham_indices = np.random.default_rng(0).permutation(len(ham.images))[:HAM_TEST_IMAGE_COUNT]
    test_set = load_isic_split(data_directory, "test")
    datasets = {
        "ISIC 2017 validation": load_isic_split(data_directory, "val"),
        "ISIC 2017 test": test_set,
        f"{len(ham_indices):,} of HAM10000": select_masked_images(ham, ham_indices),
    }
    score_rows = (
        (name, *mask_scores(dataset.masks, segmenter.predict(dataset.images)).values())
        for name, dataset in datasets.items()
    )
    print_table(title, ["Images", *MASK_METRICS], score_rows)
    print_table(
        f"Adapted on {ADAPTATION_IMAGE_COUNT} test images, scored on the rest",
        ["Seed", "Threshold", "Jaccard before", "Jaccard after"],
        (measure_adaptation(segmenter, test_set, seed) for seed in range(5)),
    )


def score_default_segmenter(data_directory: Path) -> None:
    """Train and score the default network."""
    segmenter = fit_segmenter(HybridSegmenter(), data_directory)
    print_history(segmenter)
    report_scores("The default network", segmenter, data_directory)


def score_bundled_segmenter(data_directory: Path) -> None:
    """Score the pretrained model that is bundled with skfuse."""
    report_scores("The bundled model", HybridSegmenter.pretrained(), data_directory)


def measure_fine_tuning(data_directory: Path) -> None:
    """Fine-tune the bundled model on a few HAM10000 masks, and score it on other lesions."""
    ham = load_ham(data_directory)
    indices = np.random.default_rng(1).permutation(len(ham.images))
    train_indices = indices[:FINE_TUNING_IMAGE_COUNT]
    is_training_lesion = np.isin(ham.groups[indices], ham.groups[train_indices])
    test_set = select_masked_images(ham, indices[~is_training_lesion][:HAM_TEST_IMAGE_COUNT])
    segmenter = HybridSegmenter.pretrained(cache=False)
    dice_scorer = mask_scorer("dice")
    initial_dice = dice_scorer(segmenter, test_set.images, test_set.masks)
    duration = time_call(segmenter.fit, ham.images[train_indices], ham.masks[train_indices])
    tuned_dice = dice_scorer(segmenter, test_set.images, test_set.masks)
    print_table(
        f"Fine-tuning on {FINE_TUNING_IMAGE_COUNT} masks",
        ["Dice before", "Dice after", "Seconds"],
        [(initial_dice, tuned_dice, duration)],
    )


def predict_baseline_masks(
    network: torch.nn.Module, paths: Sequence[str], batch_size: int
) -> list[np.ndarray]:
    """Return each batch's masks from `network`, on skfuse's device and in its precision."""
    mask_batches = []
    for images in iter_batches(map(read_image, paths), batch_size):
        pixels = torch.from_numpy(np.stack(images))
        logits = launch_inference(
            lambda batch: network(batch / 255), pixels, INFERENCE_CONFIG, batch_size
        )
        mask_batches.append(np.stack(list(logits)) > 0)
    return mask_batches


def measure_throughput(data_directory: Path) -> None:
    """Time prediction from JPEG files against U-Net++, with loaded networks and a cold cache."""
    import segmentation_models_pytorch as smp

    paths = load_isic_split(data_directory, "val").images
    segmenters = {
        "The bundled model": HybridSegmenter.pretrained(),
        "The default network": fit_segmenter(HybridSegmenter(), data_directory),
    }
    durations = {}
    for name, segmenter in segmenters.items():
        segmenter.set_params(verbose=False)
        durations[name] = min(time_cold_call(segmenter.predict, paths) for _ in range(3))
    baseline = smp.create_model("unetplusplus", "resnet34", encoder_weights=None)
    prepare_for_inference(baseline, INFERENCE_CONFIG)
    durations["U-Net++"] = min(
        time_call(predict_baseline_masks, baseline, paths, batch_size) for batch_size in (2, 4, 16)
    )
    rows = [
        (name, f"{len(paths) / duration:.1f}", durations["U-Net++"] / duration)
        for name, duration in durations.items()
    ]
    print_table("Prediction", ["Model", "Images/s", "Speed / U-Net++'s"], rows)


def score_fusion(data_directory: Path, fusion: str, params: dict[str, Any]) -> TableRow:
    """Train one fusion; return its name and its validation and test Jaccard indices."""
    segmenter = HybridSegmenter(fusion=fusion, **params)
    fit_segmenter(segmenter, data_directory, weighted=False)
    datasets = [load_isic_split(data_directory, split) for split in ("val", "test")]
    return fusion, *(segmenter.score(dataset.images, dataset.masks) for dataset in datasets)


def compare_fusions(data_directory: Path) -> None:
    """Train each fusion, with the paper's settings on a GPU and reduced ones otherwise."""
    params = PAPER_PARAMS if torch.cuda.is_available() else REDUCED_PARAMS
    rows = (score_fusion(data_directory, fusion, params) for fusion in FUSIONS)
    print_table(f"Fusions, {params}", ["Fusion", "Validation", "Test"], rows)


def score_preprocessor(preprocessor: BaseEstimator, ham: Bunch) -> float:
    """Return the cross-validated balanced accuracy of the CNN's features after `preprocessor`."""
    # Neither transformer learns from the images, so fitting on all of them leaks nothing.
    features = CNNEmbedder().fit_transform(preprocessor.fit_transform(ham.images))
    return cross_validate_linear_head(features, ham).mean()


def iter_preprocessing_rows(ham: Bunch, reference_score: float) -> Iterator[TableRow]:
    """Yield each preprocessing step's name, score and difference from `reference_score`."""
    preprocessors = {
        "crop": LesionCropper(),
        "blank": LesionCropper(mode="blank"),
        "remove_hair": ImagePreprocessor(remove_hair=True),
        "color_constancy": ImagePreprocessor(color_constancy=True),
        "enhance_contrast": ImagePreprocessor(enhance_contrast=True),
        "hsv": ImagePreprocessor(color_space="hsv"),
        "lab": ImagePreprocessor(color_space="lab"),
        "luv": ImagePreprocessor(color_space="luv"),
    }
    for name, preprocessor in preprocessors.items():
        score = score_preprocessor(preprocessor, ham)
        yield name, score, f"{score - reference_score:+.3f}"


def compare_preprocessing(data_directory: Path) -> None:
    """Measure the effect of each preprocessing step on classification, on the same folds."""
    ham = load_ham(data_directory, max_per_class=300)
    reference_score = score_preprocessor(ImagePreprocessor(), ham)
    print_table(
        f"Preprocessing, {len(ham.images)} images; without any: {reference_score:.3f}",
        ["Step", "Balanced accuracy", "Change"],
        iter_preprocessing_rows(ham, reference_score),
    )


PARTS = {
    "default": score_default_segmenter,
    "bundled": score_bundled_segmenter,
    "fine_tuning": measure_fine_tuning,
    "throughput": measure_throughput,
    "fusions": compare_fusions,
    "preprocessing": compare_preprocessing,
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
