"""Measure calibration on a target source, and per-class thresholds for macro F1.

Run: python -m benchmarks.target_calibration DATA
Both parts use the features of the "fast" preset, without augmentation.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score, f1_score, log_loss

from skfuse import FusedClassifier, make_classifier
from skfuse.datasets import load_milk10k
from skfuse.evaluation import CalibratedClassifier
from skfuse.model_selection import LesionKFold

from .common import FOLD_SEEDS, TableRow, load_ham, load_milk, print_table, run_parts

CLINIC_SIZE = 300
MAX_HAM_IMAGES_PER_CLASS = 500
SENSITIVITY = 0.9


def score_target_calibration(
    features: pd.DataFrame, y: np.ndarray, groups: np.ndarray, sources: np.ndarray
) -> Iterator[TableRow]:
    """Train on "ham" and on a draw from "milk", and yield the scores on the rest of "milk"."""
    for seed in FOLD_SEEDS:
        milk_indices = np.random.default_rng(seed).permutation(np.flatnonzero(sources == "milk"))
        test_indices = milk_indices[CLINIC_SIZE:]
        train_indices = np.setdiff1d(np.arange(len(y)), test_indices)
        model = CalibratedClassifier(
            FusedClassifier(), positive_class="mel", sensitivity=SENSITIVITY, target_source="milk"
        )
        metadata = {"groups": groups[train_indices], "sources": sources[train_indices]}
        model.fit(features.iloc[train_indices], y[train_indices], **metadata)

        test_features = features.iloc[test_indices]
        y_test = y[test_indices]
        uncalibrated = model.estimator_.predict_proba(test_features)
        calibrated = model.predict_proba(test_features)
        # The decision without `positive_class`
        balanced_indices = (calibrated / model.class_prior_).argmax(axis=1)
        yield [
            seed,
            balanced_accuracy_score(y_test, model.classes_[uncalibrated.argmax(axis=1)]),
            balanced_accuracy_score(y_test, model.classes_[balanced_indices]),
            log_loss(y_test, uncalibrated),
            log_loss(y_test, calibrated),
            np.mean(model.predict(test_features)[y_test == "mel"] == "mel"),
        ]


def score_f1_thresholds(
    features: pd.DataFrame, y: np.ndarray, groups: np.ndarray
) -> Iterator[TableRow]:
    """Yield the macro F1 of each decision rule, on five folds that calibrate on inner folds."""
    classes = np.unique(y)
    scores_by_name = {
        name: np.zeros((len(y), len(classes)))
        for name in ("Uncalibrated", "Calibrated", "With thresholds")
    }
    splitter = LesionKFold(5, random_state=FOLD_SEEDS[0])
    for train_indices, test_indices in splitter.split(features, y, groups):
        model = CalibratedClassifier(FusedClassifier(), class_thresholds="f1")
        model.fit(features.iloc[train_indices], y[train_indices], groups=groups[train_indices])
        test_features = features.iloc[test_indices]
        scores_by_name["Uncalibrated"][test_indices] = model.estimator_.predict_proba(test_features)
        scores_by_name["Calibrated"][test_indices] = model.predict_proba(test_features)
        scores_by_name["With thresholds"][test_indices] = model.predict_scores(test_features)
    is_class = y[:, None] == classes
    for name, scores in scores_by_name.items():
        top_f1 = f1_score(y, classes[scores.argmax(axis=1)], average="macro")
        yield [name, top_f1, f1_score(is_class, scores > 0.5, average="macro")]


def extract_features(images: np.ndarray) -> pd.DataFrame:
    """Return the features of the "fast" preset, which learns nothing from the labels."""
    return make_classifier("fast")["features"].fit_transform(images)


def run_target(data_directory: Path) -> None:
    """Print the scores with and without calibration on the clinic's lesions."""
    ham = load_ham(data_directory, MAX_HAM_IMAGES_PER_CLASS)
    milk = load_milk(data_directory)
    images, y, groups = (np.r_[ham[key], milk[key]] for key in ("images", "target", "groups"))
    sources = np.repeat(["ham", "milk"], [len(ham.target), len(milk.target)])
    header = ["Draw", "Balanced accuracy", "Calibrated", "Log loss", "Calibrated", "Sensitivity"]
    rows = score_target_calibration(extract_features(images), y, groups, sources)
    print_table(f"HAM10000 and {CLINIC_SIZE} lesions of MILK10k", header, rows)


def run_f1(data_directory: Path) -> None:
    """Print the macro F1 on MILK10k's eleven classes."""
    milk = load_milk10k(data_directory / "MILK10k")
    rows = score_f1_thresholds(extract_features(milk.images), milk.target, milk.groups)
    print_table("Macro F1 on MILK10k", ["Scores", "Highest score", "Cut at 0.5"], rows)


if __name__ == "__main__":
    run_parts(__doc__, {"target": run_target, "f1": run_f1})
