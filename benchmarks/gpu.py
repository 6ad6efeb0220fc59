"""The "fast" preset's features, fine-tuning and a search, against timm and scikit-learn.

The images are synthetic 600x450 JPEGs and the embedders' weights are random, so nothing is
downloaded. The cache is cold. Without a GPU this is only a smoke test on a few images.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
from safetensors.torch import save_file
from sklearn.base import clone
from sklearn.utils import Bunch

from skfuse import CNNEmbedder, FeatureConcat, FineTunedClassifier, ViTEmbedder
from skfuse._parallel.mapping import map_in_threads
from skfuse._presets.blocks import make_image_blocks
from skfuse.datasets import make_lesions

from .common import Blocks, TableRow, print_table, time_call, time_cold_call, use_cold_cache
from .gpu_search import search_with_baseline, search_with_skfuse
from .loops import DEVICE, IMAGE_SIZE, INFERENCE_CONFIG, embed_files, make_network, train_network

ON_GPU = DEVICE.type == "cuda"
DEVICE_NAME = torch.cuda.get_device_name() if ON_GPU else f"{DEVICE}, not a GPU"
SEARCH_IMAGE_COUNT = 10_000 if ON_GPU else 40
IMAGE_COUNT = 4096 if ON_GPU else 2  # for the features and for fine-tuning
BATCH_SIZES = (32, 64) if ON_GPU else (2,)  # larger batches leave DataLoader workers idle
EPOCH_COUNT = 6 if ON_GPU else 1
FILE_SHAPE = (450, 600, 3)
VOCABULARY_IMAGE_COUNT = 256
THROUGHPUT_HEADER = ["Method", "Images/s", "skfuse / baseline"]


def write_dataset(output_directory: Path) -> Bunch:
    """Write distinct JPEG files, each about as large as a HAM10000 file, and label them."""
    lesions = make_lesions(SEARCH_IMAGE_COUNT, image_size=(48, 64))
    texture = np.random.default_rng(0).integers(0, 8, FILE_SHAPE, np.uint8)
    paths = [str(output_directory / f"{index}.jpg") for index in range(SEARCH_IMAGE_COUNT)]
    write_image = partial(write_enlarged_image, texture)
    list(map_in_threads(write_image, zip(lesions.images, paths, strict=True), n_jobs=None))
    return Bunch(images=np.array(paths, object), target=lesions.target, groups=lesions.groups)


def write_enlarged_image(texture: np.ndarray, image_and_path: tuple[np.ndarray, str]) -> None:
    """Resize an RGB image to the shape of `texture`, add `texture`, and write a JPEG file."""
    image, path = image_and_path
    height, width, _ = texture.shape
    pixels = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2BGR), (width, height))
    options = [cv2.IMWRITE_JPEG_QUALITY, 99]
    options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    cv2.imwrite(path, cv2.add(pixels, texture), options)


def make_fast_blocks(weights_directory: Path) -> Blocks:
    """Return the "fast" preset's blocks, with random weights for the embedders."""
    blocks = make_image_blocks("fast", "auto", random_state=0)
    for _, block in blocks:
        block.set_params(verbose=False)
    for _, embedder in select_embedders(blocks):
        weights_path = weights_directory / f"{embedder.model_name}.safetensors"
        save_file(timm.create_model(embedder.model_name).state_dict(), weights_path)
        embedder.set_params(weights=weights_path)
    return blocks


def select_embedders(blocks: Blocks) -> Blocks:
    """Return the blocks that are networks."""
    return [item for item in blocks if isinstance(item[1], CNNEmbedder | ViTEmbedder)]


def make_baseline_networks(blocks: Blocks) -> list[torch.nn.Module]:
    """Return the timm models of the embedders, after cuDNN has planned each of `BATCH_SIZES`."""
    models = [
        make_network(embedder.model_name, n_classes=0, pretrained=False).eval()
        for _, embedder in select_embedders(blocks)
    ]
    with torch.inference_mode(), INFERENCE_CONFIG.autocast():
        for batch_size in BATCH_SIZES:
            warmup_batch = torch.zeros(batch_size, 3, IMAGE_SIZE, IMAGE_SIZE, device=DEVICE)
            for model in models:
                model(warmup_batch)
    return models


def format_row(method: str, throughput: float, speedup: float | None = None) -> TableRow:
    """Return a row of `THROUGHPUT_HEADER`. The later row of a comparison has its `speedup`."""
    return method, f"{throughput:.1f}", "" if speedup is None else f"{speedup:.2f}x"


def measure_features(blocks: Blocks, dataset: Bunch) -> Iterator[TableRow]:
    """Yield the throughput of one DataLoader loop over both networks, and that of the blocks."""
    paths = dataset.images[:IMAGE_COUNT]
    models = make_baseline_networks(blocks)
    baseline_duration = min(time_call(embed_files, models, paths, size) for size in BATCH_SIZES)
    yield format_row("Baseline: both networks, without masks", len(paths) / baseline_duration)

    blocks_by_method = {'"fast" without ASURF': select_embedders(blocks), '"fast"': blocks}
    for method, method_blocks in blocks_by_method.items():
        features = FeatureConcat(method_blocks)
        with use_cold_cache():
            features.fit(dataset.images[:VOCABULARY_IMAGE_COUNT])
        for call_name in ("first call", "second call"):
            duration = time_cold_call(features.transform, paths)
            speedup = baseline_duration / duration
            yield format_row(f"{method}, {call_name}", len(paths) / duration, speedup)


def measure_tuning(blocks: Blocks, dataset: Bunch) -> Iterator[TableRow]:
    """Yield the CNN's fine-tuning throughput, with start-up and in the last epoch alone.

    skfuse runs first, so it also loads the CUDA kernels that both sides use.
    """
    paths = dataset.images[:IMAGE_COUNT]
    labels = np.arange(len(paths)) % 2
    total_count = EPOCH_COUNT * len(paths)
    cnn = dict(blocks)["cnn"]
    embedder = CNNEmbedder(cnn.model_name, weights=cnn.weights)
    classifier = FineTunedClassifier(embedder, n_epochs=EPOCH_COUNT, cache=False, verbose=False)
    fit_duration = time_call(classifier.fit, paths, labels)
    epoch_duration = classifier.history_[-1]["seconds"]
    yield format_row("skfuse, whole fit", total_count / fit_duration)
    yield format_row("skfuse, last epoch", len(paths) / epoch_duration)

    start_time = time.perf_counter()
    model = make_network(cnn.model_name, n_classes=2, pretrained=False)
    epoch_durations = train_network(model, paths, labels, min(64, len(paths)), EPOCH_COUNT)
    duration = time.perf_counter() - start_time
    yield format_row("Baseline, whole fit", total_count / duration, duration / fit_duration)
    duration = epoch_durations[-1]
    yield format_row("Baseline, last epoch", len(paths) / duration, duration / epoch_duration)


def measure_search(blocks: Blocks, dataset: Bunch) -> Iterator[TableRow]:
    """Yield the duration of a search over six heads on five folds, from the files to the refit."""
    models = make_baseline_networks(blocks)
    start_time = time.perf_counter()
    score = search_with_baseline(models, dataset, BATCH_SIZES[0])
    baseline_duration = time.perf_counter() - start_time
    yield "Baseline: timm and scikit-learn", f"{baseline_duration:.1f}", "", score

    embedders = [(name, clone(embedder)) for name, embedder in select_embedders(blocks)]
    with use_cold_cache():
        start_time = time.perf_counter()
        score = search_with_skfuse(embedders, dataset)
        duration = time.perf_counter() - start_time
    yield '"fast" without ASURF', f"{duration:.1f}", f"{baseline_duration / duration:.2f}x", score


PARTS = {
    "features": (measure_features, THROUGHPUT_HEADER),
    "tuning": (measure_tuning, THROUGHPUT_HEADER),
    "search": (
        measure_search,
        ["Method", "Seconds", "skfuse / baseline speed", "Balanced accuracy"],
    ),
}


def main() -> None:
    """Print a table for each selected part, each row as soon as it is measured."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=list(PARTS), help="parts to run (default: all)"
    )
    part_names = parser.parse_args().only
    start_time = time.perf_counter()
    print(f"Writing {SEARCH_IMAGE_COUNT} images", flush=True)
    with tempfile.TemporaryDirectory() as directory_name:
        dataset = write_dataset(Path(directory_name))
        blocks = make_fast_blocks(Path(directory_name))
        for part_name in part_names:
            measure_part, header = PARTS[part_name]
            title = f"{part_name.capitalize()} on {DEVICE_NAME}"
            print_table(title, header, measure_part(blocks, dataset))
    print(f"\nTotal: {time.perf_counter() - start_time:.0f} s")


if __name__ == "__main__":
    main()
