"""The default head against the exact Gaussian kernel, and how its cost scales with n_samples."""

import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from sklearn.utils import Bunch
from torch import Tensor

from skfuse import FeatureConcat, FusedClassifier, make_classifier
from skfuse._cache.store import ArrayDict
from skfuse._fusion import backend, decomposition, prediction
from skfuse._fusion.block_weighting import compute_principal_axes
from skfuse._fusion.heads.linear import SolverConfig, TrainingTargets, fit_linear_head
from skfuse.model_selection import LesionKFold

from .common import FOLD_SEEDS, TableRow, load_ham, load_milk, print_table, run_parts, score_model

JITTER = 0.01  # added to the kernel's diagonal, for a stable Cholesky factorization in float32
SAMPLE_COUNTS = (3_000, 30_000)


def compute_gaussian_kernel(left: Tensor, right: Tensor) -> Tensor:
    """Return exp(-|x - y|**2 / 2), which is exp(x . y - 1) for rows of unit norm."""
    return (left @ right.T).sub_(1).exp_()


def fit_exact_kernel(
    normalized: Tensor,
    *,
    penalty: float,
    targets: TrainingTargets,
    solver: SolverConfig,
    **_: object,
) -> tuple[ArrayDict, int]:
    """Fit a linear head on the kernel's Cholesky factor; return its dual form and iterations."""
    targets = targets.convert_like(normalized)
    kernel = compute_gaussian_kernel(normalized, normalized)
    kernel.diagonal().add_(JITTER)
    cholesky_factor = torch.linalg.cholesky(kernel)
    del kernel
    factor_mean = targets.counts @ cholesky_factor / targets.counts.sum()
    centered_factor = cholesky_factor - factor_mean
    axes, scores = compute_principal_axes(centered_factor, targets.counts)
    penalties = torch.tensor([penalty])
    head, n_iter = fit_linear_head(centered_factor, [axes], [scores], penalties, targets, solver)
    tensors = {
        "support": normalized,
        "dual_coef": torch.linalg.solve_triangular(cholesky_factor.T, head["coef"].T, upper=True),
        "intercept": head["intercept"] - head["coef"] @ factor_mean,
    }
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}, n_iter


def apply_exact_kernel(head: ArrayDict, widths: list[int], features: np.ndarray) -> np.ndarray:
    """Return logits of shape (n_samples, n_classes)."""
    normalized = prediction.normalize_blocks(features, widths, head["block_weights"].tolist())
    support = torch.from_numpy(head["support"])
    kernel = compute_gaussian_kernel(support.new_tensor(normalized), support).numpy()
    return kernel @ head["dual_coef"] + head["intercept"]


@contextmanager
def use_exact_kernel() -> Iterator[None]:
    """Replace the quadratic head with the exact kernel, keeping the block weights and penalty."""
    with (
        patch.object(backend, "fit_quadratic_head", fit_exact_kernel),
        patch.object(prediction, "apply_quadratic_head", apply_exact_kernel),
    ):
        yield


def extract_training_set(ham: Bunch) -> tuple[FeatureConcat, Bunch]:
    """Return the fitted extractor of the "fast" preset, and the samples that its head receives."""
    preset = make_classifier("fast")
    augmenter = preset["views"]
    images, target = augmenter.fit_resample(ham.images, ham.target)
    features = preset["features"].fit_transform(images, target)
    return preset["features"], Bunch(X=features, y=target, source_indices=augmenter.sample_indices_)


def fit_and_score_head(
    X: pd.DataFrame, y: np.ndarray, groups: np.ndarray, test_sets: list[Bunch]
) -> TableRow:
    """Return the default head's score on each of `test_sets`, and the CPU seconds of its fit."""
    decomposition._decomposition_cache.clear()
    head = FusedClassifier(device="cpu")
    start_time = time.process_time()
    head.fit(X, y, groups=groups)
    cpu_seconds = time.process_time() - start_time
    return [*(score_model(head, test_set) for test_set in test_sets), cpu_seconds]


def compare_heads(data_directory: Path) -> None:
    """Score both heads on the same folds of HAM10000, and each fold's heads on MILK10k."""
    ham = load_ham(data_directory)
    milk = load_milk(data_directory)
    extractor, training_set = extract_training_set(ham)
    ham_features = extractor.transform(ham.images)
    external_set = Bunch(images=extractor.transform(milk.images), target=milk.target)
    records = []
    for seed in FOLD_SEEDS:
        folds = LesionKFold(random_state=seed).split(ham.images, ham.target, ham.groups)
        for train_indices, test_indices in folds:
            is_training = np.isin(training_set.source_indices, train_indices)
            X = training_set.X[is_training]
            y = training_set.y[is_training]
            groups = np.asarray(ham.groups)[training_set.source_indices[is_training]]
            test_set = Bunch(
                images=ham_features.iloc[test_indices], target=ham.target[test_indices]
            )
            for head_name in ("exact", "quadratic"):
                with use_exact_kernel() if head_name == "exact" else nullcontext():
                    metrics = fit_and_score_head(X, y, groups, [test_set, external_set])
                records.append((head_name, seed, *metrics))
    header = ["Head", "Seed", "HAM10000", "MILK10k", "CPU seconds"]
    fold_results = pd.DataFrame(records, columns=header)
    seed_results = fold_results.groupby(["Head", "Seed"], as_index=False).mean()
    print_table("Balanced accuracy", header, seed_results.itertuples(index=False))


def read_memory_megabytes(field: str) -> float:
    """Return a memory field of /proc/self/status, on Linux."""
    lines = Path("/proc/self/status").read_text().splitlines()
    status = dict(line.split(":", 1) for line in lines)
    kilobytes = int(status[field].split()[0])
    return kilobytes / 1000


def measure_fit(X: pd.DataFrame, y: np.ndarray, n_samples: int) -> TableRow:
    """Fit on noisy repeats of `X`; return `n_samples`, CPU seconds, peak MB and the head's MB."""
    rng = np.random.default_rng(0)
    indices = np.resize(rng.permutation(len(y)), n_samples)
    values = rng.standard_normal((n_samples, X.shape[1]), dtype=np.float32)
    values *= 0.3 * X.std().to_numpy(np.float32)
    values += X.to_numpy()[indices]
    X_noisy = pd.DataFrame(values, columns=X.columns, copy=False)
    FusedClassifier(device="cpu").fit([[0], [1]], [0, 1])  # imports the backend
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak resident set size
    initial_megabytes = read_memory_megabytes("VmRSS")
    start_time = time.process_time()
    model = FusedClassifier(device="cpu").fit(X_noisy, y[indices])
    cpu_seconds = time.process_time() - start_time
    peak_megabytes = read_memory_megabytes("VmHWM") - initial_megabytes
    head_bytes = sum(array.nbytes for array in model._quadratic_heads[0].values())
    return n_samples, cpu_seconds, peak_megabytes, head_bytes / 1e6


def measure_scaling(data_directory: Path) -> None:
    """Fit the default head for each of `SAMPLE_COUNTS`, each time in a new process."""
    _, training_set = extract_training_set(load_ham(data_directory))
    rows = []
    with ProcessPoolExecutor(max_workers=1, max_tasks_per_child=1) as pool:
        for n_samples in SAMPLE_COUNTS:
            future = pool.submit(measure_fit, training_set.X, training_set.y, n_samples)
            rows.append(future.result())
    print_table("Scaling", ["Samples", "CPU seconds", "Peak memory, MB", "Head, MB"], rows)


PARTS = {"exact_kernel": compare_heads, "scaling": measure_scaling}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
