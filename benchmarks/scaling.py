"""Latency for one image, memory for 100,000 images, and the time of a whole grid search."""

import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import timm
from PIL import Image
from safetensors.torch import save_file
from sklearn.cluster import MiniBatchKMeans
from sklearn.model_selection import GridSearchCV
from sklearn.utils import Bunch

from skfuse import CNNEmbedder, load, save
from skfuse.model_selection import LesionKFold

from .baselines import (
    TimmFeatures,
    extract_sift_descriptors,
    make_logistic_grid,
    make_logistic_head,
)
from .common import (
    ALPHA_GRID,
    TableRow,
    get_peak_memory_bytes,
    list_full_size_jpegs,
    load_ham,
    make_default_features,
    make_grid_search,
    make_linear_pipeline,
    print_table,
    run_parts,
    time_call,
    time_cold_call,
    use_cold_cache,
    write_distinct_jpegs,
)

IMAGE_COUNTS = (25_000, 100_000)
SIFT_VOCABULARY_SIZE = 256


def save_small_model(data_directory: Path, output_directory: str) -> Path:
    """Fit the linear pipeline on ten images per class, save it, and return its path."""
    ham = load_ham(data_directory, max_per_class=10)
    model_path = Path(output_directory, "model.skfuse")
    save(make_linear_pipeline().fit(ham.images, ham.target), model_path)
    return model_path


def measure_latency(data_directory: Path) -> None:
    """Time a loaded model on 600x450 JPEGs, singly and in one batch: the best of three runs."""
    paths = list_full_size_jpegs(data_directory)
    with tempfile.TemporaryDirectory() as directory:
        model = load(save_small_model(data_directory, directory))
    single_durations = []
    batch_durations = []
    for _ in range(3):
        with use_cold_cache():
            single_durations.append(sum(time_call(model.predict, [path]) for path in paths))
        batch_durations.append(time_cold_call(model.predict, paths))
    single_milliseconds = 1000 * min(single_durations) / len(paths)
    batch_milliseconds = 1000 * min(batch_durations) / len(paths)
    row = (single_milliseconds, batch_milliseconds, single_milliseconds / batch_milliseconds)
    print_table("predict, ms per image", ["Single images", "One batch", "Ratio"], [row])


def time_interpreter(*arguments: str | Path) -> float:
    """Return the seconds of a new Python process with `arguments` and an empty cache."""
    return time_cold_call(subprocess.check_output, [sys.executable, *arguments])


def measure_cli_latency(data_directory: Path) -> None:
    """Time `skfuse predict` on one uncached image against its imports: the best of five runs."""
    image_path = list_full_size_jpegs(data_directory)[0]
    predict_durations = []
    import_durations = []
    with tempfile.TemporaryDirectory() as directory:
        model_path = save_small_model(data_directory, directory)
        model_megabytes = model_path.stat().st_size / 1e6
        for run_index in range(5):
            output_path = Path(directory, f"predictions{run_index}.csv")
            predict_durations.append(
                time_interpreter(
                    "-m", "skfuse", "predict", model_path, image_path, "-o", output_path
                )
            )
            import_durations.append(time_interpreter("-c", "import torch, timm, sklearn"))
    predict_seconds = min(predict_durations)
    import_seconds = min(import_durations)
    row = (predict_seconds, import_seconds, predict_seconds / import_seconds, model_megabytes)
    print_table("skfuse predict", ["Command, s", "Imports, s", "Ratio", "Model file, MB"], [row])


def measure_refits(data_directory: Path) -> None:
    """Time a search of 13 fits on 70 images against one fit, uncached: the best of three runs."""
    ham = load_ham(data_directory, max_per_class=10)
    param_grid = {"clf__alpha": [0.01, 0.1, 1, 10]}
    search = GridSearchCV(make_linear_pipeline(), param_grid, cv=LesionKFold(3))
    fit_durations = []
    search_durations = []
    for _ in range(3):
        fit_durations.append(time_cold_call(make_linear_pipeline().fit, ham.images, ham.target))
        search_durations.append(
            time_cold_call(search.fit, ham.images, ham.target, groups=ham.groups)
        )
    fit_seconds = min(fit_durations)
    search_seconds = min(search_durations)
    row = (fit_seconds, search_seconds, search_seconds / fit_seconds)
    print_table("Seconds", ["One fit", "Search", "Ratio"], [row])


def measure_warm_cache(data_directory: Path) -> None:
    """Transform all of HAM10000 with the default blocks, with a cold and then a warm cache."""
    ham = load_ham(data_directory)
    extractor = make_default_features().fit(ham.images[::100])
    with use_cold_cache():
        cold_seconds = time_call(extractor.transform, ham.images)
        warm_seconds = time_call(extractor.transform, ham.images)
    row = (cold_seconds, warm_seconds, cold_seconds / warm_seconds)
    print_table("transform, s", ["Cold", "Warm", "Ratio"], [row])


def measure_transform(weights_path: Path, paths: list[str]) -> TableRow:
    """Return the image count, the ms per image, the peak memory increase and the output's MB."""
    embedder = CNNEmbedder("test_resnet", weights=weights_path, image_size=32, batch_size=64)
    embedder.set_params(cache=False).fit_transform(paths[:64])
    embedder.set_params(cache=True)
    with use_cold_cache():
        initial_bytes = get_peak_memory_bytes()
        start_time = time.perf_counter()
        features = embedder.transform(paths)
        duration = time.perf_counter() - start_time
        added_bytes = get_peak_memory_bytes() - initial_bytes
    return len(paths), 1000 * duration / len(paths), added_bytes / 1e6, features.nbytes / 1e6


def measure_memory(_data_directory: Path) -> None:
    """Embed each of `IMAGE_COUNTS` distinct files with a tiny random network, in a new process."""
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        weights_path = Path(directory, "weights.safetensors")
        save_file(timm.create_model("test_resnet").state_dict(), weights_path)
        source_path = Path(directory, "source.jpg")
        Image.radial_gradient("L").resize((32, 32)).save(source_path)
        paths = write_distinct_jpegs([source_path], max(IMAGE_COUNTS), directory)
        for image_count in IMAGE_COUNTS:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                future = pool.submit(measure_transform, weights_path, paths[:image_count])
                rows.append(future.result())
    print_table("Memory", ["Images", "ms per image", "Added memory, MB", "Output, MB"], rows)


def run_skfuse_search(ham: Bunch, n_jobs: int | None) -> GridSearchCV:
    """Search the whole pipeline, from the image files."""
    search = make_grid_search(make_linear_pipeline(), {"clf__alpha": ALPHA_GRID}, n_jobs)
    return search.fit(ham.images, ham.target, groups=ham.groups)


def run_baseline_search(ham: Bunch) -> GridSearchCV:
    """Extract timm embeddings and a bag of SIFT words once, and search logistic regression."""
    embeddings = TimmFeatures(batch_size=8, channels_last=True).transform(ham.images)
    descriptor_sets = extract_sift_descriptors(ham.images)
    vocabulary = MiniBatchKMeans(SIFT_VOCABULARY_SIZE, n_init=1, random_state=0)
    vocabulary.fit(np.concatenate(descriptor_sets[::5]))
    histograms = []
    for descriptors in descriptor_sets:
        word_counts = np.bincount(vocabulary.predict(descriptors), minlength=SIFT_VOCABULARY_SIZE)
        histograms.append(word_counts / len(descriptors))
    X = np.hstack([embeddings, np.sqrt(histograms)], dtype=np.float32)
    search = make_grid_search(
        make_logistic_head(), make_logistic_grid(ALPHA_GRID, len(X)), n_jobs=-1
    )
    return search.fit(X, ham.target, groups=ham.groups)


def measure_grid_search(data_directory: Path) -> None:
    """Search 12 penalties on 5 folds with a cold cache, against a hand-optimized script."""
    ham = load_ham(data_directory, max_per_class=300)
    searches = {
        "skfuse, n_jobs=-1": partial(run_skfuse_search, ham, n_jobs=-1),
        "skfuse, n_jobs=None": partial(run_skfuse_search, ham, n_jobs=None),
        "Baseline script": partial(run_baseline_search, ham),
    }
    durations = {}
    rows = []
    for name, run_search in searches.items():
        with use_cold_cache():
            start_time = time.perf_counter()
            best_score = run_search().best_score_
            durations[name] = time.perf_counter() - start_time
        time_ratio = durations[name] / durations["skfuse, n_jobs=-1"]
        rows.append((name, best_score, durations[name], time_ratio))
    header = ["Method", "Best balanced accuracy", "Seconds", "Time / skfuse's"]
    print_table(f"{len(ham.images)} images", header, rows)


PARTS = {
    "latency": measure_latency,
    "cli_latency": measure_cli_latency,
    "refits": measure_refits,
    "warm_cache": measure_warm_cache,
    "memory": measure_memory,
    "grid_search": measure_grid_search,
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
