"""Coverage of the confidence intervals, agreement with ISIC's scorer, and command line timing."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score, f1_score, roc_auc_score

from skfuse import HybridSegmenter, save
from skfuse.evaluation import score_predictions
from skfuse.io import read_mask, write_isic_classification, write_isic_segmentation
from skfuse.metrics import mask_scores

from .common import (
    TableRow,
    load_ham,
    make_embedder_blocks,
    make_linear_pipeline,
    print_table,
    run_parts,
)
from .isic2017 import fit_segmenter, load_isic_split

CLASS_PRIORS = (0.6, 0.2, 0.15, 0.05)
SIMULATION_COUNT = 1000


def simulate_scores(lesion_count: int, seed: int, n_resamples: int) -> pd.DataFrame:
    """Score simulated predictions for lesions with one to four strongly correlated images."""
    rng = np.random.default_rng(seed)
    n_classes = len(CLASS_PRIORS)
    groups = np.arange(lesion_count).repeat(rng.integers(1, 5, lesion_count))
    y = rng.choice(n_classes, lesion_count, p=CLASS_PRIORS)[groups]
    lesion_noise = rng.normal(size=(lesion_count, n_classes))
    image_noise = rng.normal(0, 0.4, (len(y), n_classes))
    logits = 2 * np.eye(n_classes)[y] + (lesion_noise[groups] + image_noise)
    return score_predictions(
        y, softmax(logits, axis=1), range(n_classes), groups=groups, n_resamples=n_resamples
    )


def measure_coverage(_data_directory: Path) -> None:
    """Count how often each interval for 300 lesions contains the score of 500,000 lesions."""
    population_scores = simulate_scores(500_000, seed=0, n_resamples=2)["estimate"]
    covered_counts = pd.Series(0, index=population_scores.index)
    for seed in range(SIMULATION_COUNT, 2 * SIMULATION_COUNT):
        scores = simulate_scores(300, seed, n_resamples=1000)
        covered_counts += population_scores.between(scores["low"], scores["high"])
    coverage_table = (covered_counts / SIMULATION_COUNT).unstack(sort=False)
    rows = []
    for metric, *coverages in coverage_table.itertuples():
        cells = ["" if np.isnan(coverage) else f"{coverage:.1%}" for coverage in coverages]
        rows.append([metric, *cells])
    header = ["Metric", "Overall", *(f"Class of {prior:.0%}" for prior in CLASS_PRIORS)]
    print_table("Coverage", header, rows)


def run_isic_scorer(task: str, truth_path: Path, prediction_path: Path) -> dict[str, Any]:
    """Return the JSON output of `isic-challenge-scoring`, which needs NumPy's 2-D `cross`.

    Version 5.8 works in an environment with Python 3.13 and ``numpy<2.4``.
    """
    command = ["isic-challenge-scoring", "-o", "json", task, str(truth_path), str(prediction_path)]
    return json.loads(subprocess.check_output(command))


def compare_segmentation_scores(data_directory: Path, output_directory: Path) -> dict[str, float]:
    """Return skfuse's mask scores minus those of ISIC's scorer."""
    validation_set = load_isic_split(data_directory, "val")
    segmenter = fit_segmenter(HybridSegmenter(), data_directory)
    predicted_masks = segmenter.predict(validation_set.images)
    true_masks = [read_mask(path) for path in validation_set.masks]
    prediction_directory = output_directory / "predicted"
    truth_directory = output_directory / "true"
    write_isic_segmentation(prediction_directory, validation_set.images, predicted_masks)
    write_isic_segmentation(truth_directory, validation_set.images, true_masks)
    isic_scores = run_isic_scorer("segmentation", truth_directory, prediction_directory)
    skfuse_scores = mask_scores(validation_set.masks, predicted_masks)
    return {
        metric: skfuse_scores[metric.replace("threshold_", "thresholded_")] - isic_score
        for metric, isic_score in isic_scores["macro_average"].items()
    }


def compare_classification_scores(data_directory: Path, output_directory: Path) -> dict[str, float]:
    """Return skfuse's classification scores minus those of ISIC's scorer."""
    ham = load_ham(data_directory)
    model = make_linear_pipeline(make_embedder_blocks()).fit(ham.images[::10], ham.target[::10])
    probabilities = model.predict_proba(ham.images)
    prediction_path = output_directory / "task3.csv"
    truth_path = data_directory / "tables/ISIC2018_Task3_Training_GroundTruth.csv"
    write_isic_classification(prediction_path, ham.images, probabilities, model.classes_)
    isic_scores = run_isic_scorer("classification", truth_path, prediction_path)
    skfuse_scores = score_predictions(
        ham.target, probabilities, model.classes_, groups=ham.groups, n_resamples=2
    )["estimate"]
    return {
        "balanced_accuracy": skfuse_scores["balanced_accuracy", ""] - isic_scores["overall"],
        "auc": skfuse_scores["auc", ""] - isic_scores["macro_average"]["auc"],
    }


def compare_challenge_scores(
    truth: pd.DataFrame, classes: list[str], output_directory: Path
) -> dict[str, float]:
    """Return scikit-learn's scores of simulated predictions minus ISIC's of their submission.

    `truth` is a challenge's one-hot table, indexed by id. The simulated model has `classes`.
    """
    y = truth.idxmax(axis=1).str.lower().to_numpy()
    is_true = y[:, None] == np.array(classes)
    noise = np.random.default_rng(0).normal(size=is_true.shape)
    probabilities = softmax(2 * is_true + noise, axis=1)
    truth_path = output_directory / "truth.csv"
    prediction_path = output_directory / "submission.csv"
    truth.to_csv(truth_path)
    write_isic_classification(prediction_path, truth.index, probabilities, classes)
    isic_scores = run_isic_scorer("classification", truth_path, prediction_path)
    class_scores = pd.DataFrame(isic_scores["per_category"]).rename(str.lower).loc[classes]
    balanced_accuracy = balanced_accuracy_score(y, np.array(classes)[probabilities.argmax(axis=1)])
    macro_f1 = f1_score(is_true, probabilities > 0.5, average="macro")
    return {
        "balanced_accuracy": balanced_accuracy - isic_scores["overall"],
        "auc": roc_auc_score(is_true, probabilities) - class_scores["auc"].mean(),
        "macro_f1": macro_f1 - class_scores["dice"].mean(),
    }


def compare_submission_formats(data_directory: Path) -> None:
    """Score submissions for MILK10k's labels, and for random labels in ISIC 2019's format."""
    milk_path = data_directory / "MILK10k/MILK10k_Training_GroundTruth.csv"
    isic2019_columns = ["MEL", "NV", "BCC", "AK", "BKL", "DF", "VASC", "SCC", "UNK"]
    one_hot = np.eye(9)[np.random.default_rng(1).integers(9, size=2000)]
    image_ids = pd.Index([f"ISIC_{number:07d}" for number in range(len(one_hot))], name="image")
    truth_by_challenge = {
        "MILK10k": pd.read_csv(milk_path, index_col="lesion_id"),
        "ISIC 2019": pd.DataFrame(one_hot, image_ids, isic2019_columns),
    }
    rows = []
    for challenge, truth in truth_by_challenge.items():
        classes = sorted(truth.columns.drop("UNK", errors="ignore").str.lower())
        with tempfile.TemporaryDirectory() as directory:
            differences = compare_challenge_scores(truth, classes, Path(directory))
        rows.append([challenge, *(f"{difference:.0e}" for difference in differences.values())])
    header = ["Challenge", "Balanced accuracy", "Mean AUC", "Macro F1"]
    print_table("scikit-learn's scores minus ISIC's", header, rows)


def compare_with_isic_scorer(data_directory: Path) -> None:
    """Compare the scores with those of `isic-challenge-scoring`, which must be on the PATH."""
    with tempfile.TemporaryDirectory() as directory:
        differences = compare_segmentation_scores(data_directory, Path(directory))
        differences |= compare_classification_scores(data_directory, Path(directory))
    rows = [(metric, f"{difference:.0e}") for metric, difference in differences.items()]
    print_table("skfuse's scores minus ISIC's", ["Metric", "Difference"], rows)


def time_command(working_directory: str, command: str, *arguments: str) -> TableRow:
    """Run a skfuse command; return its name, its exit status and its seconds."""
    start_time = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-m", "skfuse", command, *arguments], cwd=working_directory, check=False
    )
    return command, process.returncode, round(time.perf_counter() - start_time)


def measure_commands(data_directory: Path) -> None:
    """Time `evaluate` and `predict` on all of HAM10000. Run it twice for a warm cache."""
    ham = load_ham(data_directory)
    ham_directory = str((data_directory / "HAM10000").resolve())
    with tempfile.TemporaryDirectory() as directory:
        evaluate_row = time_command(
            directory, "evaluate", ham_directory, "--subgroups", "sex", "localization"
        )
        model = make_linear_pipeline(make_embedder_blocks()).fit(ham.images, ham.target)
        save(model, Path(directory, "model.skfuse"))
        Path(directory, "empty.jpg").touch()
        Path(directory, "truncated.jpg").write_bytes(Path(ham.images[0]).read_bytes()[:2000])
        inputs = ["empty.jpg", ham_directory, "truncated.jpg", "missing.jpg"]
        predict_row = time_command(directory, "predict", "model.skfuse", *inputs)
    print_table("Commands", ["Command", "Exit status", "Seconds"], [evaluate_row, predict_row])


PARTS = {
    "coverage": measure_coverage,
    "isic_scorer": compare_with_isic_scorer,
    "submissions": compare_submission_formats,
    "cli": measure_commands,
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
