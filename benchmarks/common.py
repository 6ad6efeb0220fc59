"""Command line, timing, data and model utilities for the benchmark scripts."""

import argparse
import os
import resource
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch

from skfuse import CNNEmbedder, FeatureConcat, FusedClassifier, HessianASURFExtractor, ViTEmbedder
from skfuse._utils.hashing import _digest_cache
from skfuse._utils.typing import FilePath, Samples
from skfuse.datasets import load_ham10000, load_milk10k
from skfuse.datasets._ham10000 import CLASSES
from skfuse.model_selection import LesionKFold

type Blocks = list[tuple[str, BaseEstimator]]
type TableRow = Sequence[object]

FOLD_SEEDS = (1, 2, 3)  # the default hyperparameters were selected on seed 0
ALPHA_GRID = np.geomspace(0.01, 10, 12)  # L2 penalties for the grid search benchmarks


def make_parser(description: str | None, part_names: Collection[str]) -> argparse.ArgumentParser:
    """Return a parser with the DATA argument, and with --only if there are `part_names`."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "data_directory", type=Path, metavar="DATA", help="data directory; see docs/benchmarks.md"
    )
    if part_names:
        parser.add_argument(
            "--only",
            nargs="+",
            choices=part_names,
            default=list(part_names),
            help="parts to run (default: all)",
        )
    return parser


def run_parts(description: str | None, parts: Mapping[str, Callable[[Path], None]]) -> None:
    """Call each of `parts` that the command line selects, with the data directory."""
    arguments = make_parser(description, parts).parse_args()
    for part_name in arguments.only:
        parts[part_name](arguments.data_directory)


def print_table(title: str, header: Sequence[str], rows: Iterable[TableRow]) -> None:
    """Print a Markdown table under a heading, flushing each row as `rows` yields it."""
    print(f"\n### {title}\n")
    _print_row(header)
    _print_row(["---"] * len(header))
    for row in rows:
        _print_row(row)


def _print_row(row: TableRow) -> None:
    cells = [f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row]
    print("| " + " | ".join(cells) + " |", flush=True)


def time_call(function: Callable[..., object], *args: object, **kwargs: object) -> float:
    """Return the wall time of ``function(*args, **kwargs)``, in seconds."""
    start_time = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start_time


def time_cold_call(function: Callable[..., object], *args: object, **kwargs: object) -> float:
    """Return the wall time of ``function(*args, **kwargs)`` with an empty cache, in seconds."""
    with use_cold_cache():
        return time_call(function, *args, **kwargs)


@contextmanager
def use_cold_cache() -> Iterator[None]:
    """Clear the memoized file digests, and use an empty cache directory inside the block."""
    _digest_cache.clear()
    with (
        tempfile.TemporaryDirectory() as cache_directory,
        patch.dict(os.environ, SKFUSE_CACHE_DIR=cache_directory),
    ):
        yield


def get_peak_memory_bytes() -> int:
    """Return the peak resident set size of this process on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def list_full_size_jpegs(data_directory: Path) -> list[Path]:
    """Return the HAM10000 images that have their original size of 600x450."""
    return sorted((data_directory / "full_size/ham10000").glob("*.jpg"))


def write_distinct_jpegs(
    source_paths: Sequence[FilePath], file_count: int, output_directory: FilePath
) -> list[str]:
    """Write `file_count` JPEG files with distinct digests by cycling through `source_paths`.

    Each repeated file gets its index appended after the end-of-image marker.
    """
    output_paths = []
    for index in range(file_count):
        content = Path(source_paths[index % len(source_paths)]).read_bytes()
        if index >= len(source_paths):
            content += b"%d" % index
        output_path = Path(output_directory, f"ISIC_{index:07}.jpg")
        output_path.write_bytes(content)
        output_paths.append(str(output_path))
    return output_paths


def load_ham(data_directory: Path, max_per_class: int | None = None) -> Bunch:
    """Load HAM10000, or a fixed random subset with at most `max_per_class` images per class."""
    ham = load_ham10000(data_directory / "HAM10000")
    if max_per_class is None:
        return ham
    shuffled_frame = ham.frame.sample(frac=1, random_state=0)
    return select_samples(ham, np.sort(shuffled_frame.groupby("dx").head(max_per_class).index))


def load_milk(data_directory: Path) -> Bunch:
    """Load the dermoscopic images of MILK10k that belong to HAM10000's seven classes."""
    milk = load_milk10k(data_directory / "MILK10k")
    return select_samples(milk, np.flatnonzero(np.isin(milk.target, CLASSES)))


def select_samples(dataset: Bunch, indices: np.ndarray) -> Bunch:
    """Return the images, target and groups of `dataset` at `indices`."""
    return Bunch(**{field: dataset[field][indices] for field in ("images", "target", "groups")})


def split_first_fold(dataset: Bunch) -> tuple[Bunch, Bunch]:
    """Return the training and test sets of the first of five grouped folds, with seed 0."""
    folds = LesionKFold(5).split(dataset.images, dataset.target, dataset.groups)
    train_indices, test_indices = next(folds)
    return select_samples(dataset, train_indices), select_samples(dataset, test_indices)


def make_embedder_blocks(**embedder_params: object) -> Blocks:
    """Return the default CNN and ViT as named blocks."""
    return [
        ("cnn", CNNEmbedder().set_params(**embedder_params)),
        ("vit", ViTEmbedder().set_params(**embedder_params)),
    ]


def make_default_features() -> FeatureConcat:
    """Return the concatenation of the default CNN, ViT and ASURF blocks."""
    return FeatureConcat([*make_embedder_blocks(), ("asurf", HessianASURFExtractor())])


def make_linear_pipeline(blocks: Blocks | None = None) -> Pipeline:
    """Return `blocks`, or the default ones, followed by a linear head as in the baselines."""
    features = make_default_features() if blocks is None else FeatureConcat(blocks)
    return Pipeline([("features", features), ("clf", FusedClassifier(fusion="concat"))])


def make_grid_search(
    model: BaseEstimator, param_grid: Mapping[str, np.ndarray], n_jobs: int | None
) -> GridSearchCV:
    """Return a search for the best balanced accuracy on five grouped folds."""
    return GridSearchCV(
        model,
        param_grid,
        cv=LesionKFold(5),
        scoring="balanced_accuracy",
        error_score="raise",
        n_jobs=n_jobs,
    )


def cross_validate_model(model: BaseEstimator, X: Samples, dataset: Bunch, seed: int = 0) -> float:
    """Return the mean balanced accuracy on five grouped folds of `X`, labeled by `dataset`."""
    fold_scores = cross_val_score(
        model,
        X,
        dataset.target,
        groups=dataset.groups,
        cv=LesionKFold(5, random_state=seed),
        scoring="balanced_accuracy",
        error_score="raise",
    )
    return fold_scores.mean()


def cross_validate_linear_head(features: pd.DataFrame | np.ndarray, dataset: Bunch) -> np.ndarray:
    """Return the linear head's mean balanced accuracy for each of `FOLD_SEEDS`."""
    head = FusedClassifier(fusion="concat")
    return np.array([cross_validate_model(head, features, dataset, seed) for seed in FOLD_SEEDS])


def score_model(model: BaseEstimator, test_set: Bunch | pd.DataFrame) -> float:
    """Return the balanced accuracy of a fitted model on the images and target of `test_set`."""
    return balanced_accuracy_score(test_set.target, model.predict(test_set.images))
