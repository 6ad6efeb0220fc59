"""Accuracy, memory and speed of the default pipeline, against timm with scikit-learn."""

import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch
from sklearn.utils.class_weight import compute_sample_weight

from skfuse import CNNEmbedder, FeatureConcat, FusedClassifier, ViTEmbedder
from skfuse._extraction.job import Batch, Job, Outputs

from .baselines import (
    CNN_LAYERS,
    VIT_LAYERS,
    ImagePaths,
    TimmFeatures,
    make_logistic_grid,
    make_logistic_head,
)
from .common import (
    ALPHA_GRID,
    cross_validate_model,
    get_peak_memory_bytes,
    list_full_size_jpegs,
    load_ham,
    make_default_features,
    make_embedder_blocks,
    make_grid_search,
    make_linear_pipeline,
    print_table,
    run_parts,
    time_call,
    time_cold_call,
)

COUNTER_FILE_NAME = "count"


def measure_accuracy(data_directory: Path) -> None:
    """Cross-validate on all images. The peak memory is valid if this runs first, uncached."""
    ham = load_ham(data_directory)
    start_time = time.perf_counter()
    default_score = cross_validate_model(make_linear_pipeline(), ham.images, ham)
    duration = time.perf_counter() - start_time
    peak_gigabytes = get_peak_memory_bytes() / 1e9
    print(
        f"Default pipeline: {default_score:.3f} in {duration:.0f} s, peak {peak_gigabytes:.2f} GB",
        flush=True,
    )
    embedder_pipeline = make_linear_pipeline(make_embedder_blocks())
    embedder_score = cross_validate_model(embedder_pipeline, ham.images, ham)
    timm_features = TimmFeatures(batch_size=8, channels_last=True).transform(ham.images)
    baseline_scores = {
        C: cross_validate_model(make_logistic_head(C), timm_features, ham)
        for C in (1, 0.01, 0.003, 0.001, 0.0003)
    }
    best_c = max(baseline_scores, key=lambda C: baseline_scores[C])
    rows = [
        ("skfuse, default", default_score),
        ("skfuse, CNN + ViT", embedder_score),
        ("timm, C=1", baseline_scores[1]),
        (f"timm, best of five penalties (C={best_c})", baseline_scores[best_c]),
    ]
    print_table("Accuracy", ["Pipeline", "Balanced accuracy"], rows)


def measure_embedding(data_directory: Path) -> None:
    """Time both networks on 600x450 JPEGs, in float32 on the CPU: the best of three runs."""
    paths = list_full_size_jpegs(data_directory)
    model_names = [CNNEmbedder().model_name, ViTEmbedder().model_name]
    layers = [CNN_LAYERS, VIT_LAYERS]
    extractors: dict[str, BaseEstimator] = {
        "skfuse, cold cache": FeatureConcat(make_embedder_blocks(device="cpu", verbose=False)),
        "timm, full ResNet-34 + DeiT-S, batch 32": TimmFeatures(),
        "timm, full ResNet-34 + DeiT-S, batch 4, channels last": TimmFeatures(
            batch_size=4, channels_last=True
        ),
        "timm, skfuse's networks in full, batch 32": TimmFeatures(model_names),
        "timm, truncated at skfuse's layers, batch 32": TimmFeatures(model_names, layers),
        "timm, truncated at skfuse's layers, batch 4, channels last": TimmFeatures(
            model_names, layers, batch_size=4, channels_last=True
        ),
    }
    durations = defaultdict(list)
    for _ in range(3):
        for name, extractor in extractors.items():
            durations[name].append(time_cold_call(extractor.fit_transform, paths))
    skfuse_duration = min(durations["skfuse, cold cache"])
    rows = []
    for name in extractors:
        duration = min(durations[name])
        rows.append((name, f"{len(paths) / duration:.1f}", f"{duration / skfuse_duration:.2f}"))
    print_table("Embedding", ["Method", "Images/s", "Time / skfuse's"], rows)


def count_and_embed(
    compute: Callable[[Batch], Outputs], counter_path: Path, batch: Batch
) -> Outputs:
    """Append one byte per image to `counter_path`, and return ``compute(batch)``."""
    with counter_path.open("ab") as counter_file:
        counter_file.write(b"." * len(batch.pixels))
    return compute(batch)


class CountingMixin:
    """Counts the embedded images across processes, in a file in the cache directory."""

    cache: str

    def _make_job(self) -> Job:
        job = super()._make_job()
        job.compute = partial(count_and_embed, job.compute, Path(self.cache, COUNTER_FILE_NAME))
        return job


class CountingCNNEmbedder(CountingMixin, CNNEmbedder):
    """The default CNN, with a counter."""


class CountingViTEmbedder(CountingMixin, ViTEmbedder):
    """The default ViT, with a counter."""


class CountingTimmFeatures(TimmFeatures):
    """The timm baseline, with a counter that its clones share."""

    image_count = 0

    def transform(self, X: ImagePaths) -> np.ndarray:
        """Count and embed the images."""
        CountingTimmFeatures.image_count += len(X)
        return super().transform(X)


def time_skfuse_search(ham: Bunch, n_jobs: int) -> tuple[float, float]:
    """Return the seconds of skfuse's search, and its forward passes per image and network."""
    with tempfile.TemporaryDirectory() as cache_directory:
        blocks = [
            ("cnn", CountingCNNEmbedder(cache=cache_directory)),
            ("vit", CountingViTEmbedder(cache=cache_directory)),
        ]
        search = make_grid_search(make_linear_pipeline(blocks), {"clf__alpha": ALPHA_GRID}, n_jobs)
        duration = time_call(search.fit, ham.images, ham.target, groups=ham.groups)
        pass_count = Path(cache_directory, COUNTER_FILE_NAME).stat().st_size
    return duration, pass_count / len(blocks) / len(ham.images)


def time_baseline_search(ham: Bunch) -> tuple[float, float]:
    """Return the seconds of the baseline's search, and its forward passes per image and network."""
    with tempfile.TemporaryDirectory() as cache_directory:
        steps = [("timm", CountingTimmFeatures()), *make_logistic_head().steps]
        param_grid = make_logistic_grid(ALPHA_GRID, len(ham.images))
        search = make_grid_search(Pipeline(steps, memory=cache_directory), param_grid, n_jobs=1)
        duration = time_call(search.fit, ham.images, ham.target, groups=ham.groups)
    return duration, CountingTimmFeatures.image_count / len(ham.images)


def measure_grid_search(data_directory: Path) -> None:
    """Time a search of 12 penalties on 5 folds of a subset, and count the forward passes."""
    ham = load_ham(data_directory, max_per_class=30)
    results = {
        "skfuse, n_jobs=1": time_skfuse_search(ham, n_jobs=1),
        "skfuse, n_jobs=2": time_skfuse_search(ham, n_jobs=2),
        "timm with Pipeline(memory=)": time_baseline_search(ham),
    }
    skfuse_duration, _ = results["skfuse, n_jobs=1"]
    rows = [
        (name, f"{duration:.1f}", f"{passes_per_image:.2f}", f"{duration / skfuse_duration:.1f}")
        for name, (duration, passes_per_image) in results.items()
    ]
    header = ["Method", "Seconds", "Passes per image", "Time / skfuse's"]
    print_table(f"Search on {len(ham.images)} images", header, rows)


def compute_objective(
    model: BaseEstimator, coef: np.ndarray, alpha: float, X: np.ndarray, y: np.ndarray
) -> float:
    """Return the class-balanced log loss of `model` plus the L2 penalty of `coef`."""
    sample_weight = compute_sample_weight("balanced", y)
    loss = log_loss(y, model.predict_proba(X), sample_weight=sample_weight)
    return loss + alpha / 2 * np.sum(coef**2)


def fit_logistic_head(X: np.ndarray, y: np.ndarray, alpha: float, max_iter: int) -> Pipeline:
    """Run `max_iter` iterations of logistic regression with the L2 penalty `alpha`."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return make_logistic_head(1 / (alpha * len(y)), max_iter=max_iter, tol=1e-9).fit(X, y)


def measure_head(data_directory: Path) -> None:
    """Time a fit on 8,000 x 3,000 features, stopping the baseline when it reaches skfuse's loss."""
    ham = load_ham(data_directory)
    indices = np.random.default_rng(0).permutation(len(ham.images))[:8000]
    features = make_default_features().fit_transform(ham.images[indices])
    X = np.ascontiguousarray(features.iloc[:, :3000])
    y = ham.target[indices]

    head = FusedClassifier(fusion="concat", debias=False, device="cpu").fit(X, y)
    [alpha] = head.alpha_.values()
    skfuse_loss = compute_objective(head, head.heads_[0]["coef"], alpha, X, y)
    for max_iter in np.geomspace(30, 2000, 24).astype(int).tolist():
        baseline = fit_logistic_head(X, y, alpha, max_iter)
        baseline_loss = compute_objective(baseline, baseline[-1].coef_, alpha, X, y)
        if baseline_loss <= skfuse_loss:
            break

    skfuse_duration = min(
        time_call(FusedClassifier(fusion="concat", device="cpu").fit, X, y) for _ in range(3)
    )
    baseline_duration = min(time_call(fit_logistic_head, X, y, alpha, max_iter) for _ in range(3))
    scaler_duration = min(time_call(StandardScaler().fit_transform, X) for _ in range(3))
    time_ratio = baseline_duration / skfuse_duration
    print_table(
        f"Head (the baseline's scaler takes {scaler_duration:.2f} s)",
        ["Method", "Loss", "Iterations", "Seconds", "Time / skfuse's"],
        [
            ("FusedClassifier", f"{skfuse_loss:.5f}", head.n_iter_, skfuse_duration, 1),
            ("LogisticRegression", f"{baseline_loss:.5f}", max_iter, baseline_duration, time_ratio),
        ],
    )


def measure_import_time(_data_directory: Path) -> None:
    """Time the imports of scikit-learn and skfuse in new interpreters: the best of five runs."""
    class_names = "CNNEmbedder, FeatureConcat, FusedClassifier, HessianASURFExtractor, ViTEmbedder"
    commands = [
        [sys.executable, "-c", "import sklearn.pipeline"],
        [sys.executable, "-c", f"from skfuse import {class_names}"],
    ]
    durations = []
    for _ in range(5):
        durations.append([time_call(subprocess.check_call, command) for command in commands])
    sklearn_duration, skfuse_duration = np.min(durations, axis=0)
    row = (sklearn_duration, skfuse_duration, skfuse_duration / sklearn_duration)
    print_table("Import time, s", ["sklearn.pipeline", "skfuse", "Ratio"], [row])


PARTS = {
    "accuracy": measure_accuracy,
    "embedding": measure_embedding,
    "grid_search": measure_grid_search,
    "head": measure_head,
    "import_time": measure_import_time,
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
