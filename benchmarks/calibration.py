"""Calibration of the default model of `skfuse train`, on held-out HAM10000 lesions."""

from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

from skfuse import make_classifier
from skfuse.evaluation import CalibratedClassifier, score_predictions
from skfuse.model_selection import lesion_train_test_split

from .common import TableRow, load_ham, print_table, run_parts, select_samples, time_call

HEADER = [
    "Model",
    "Calibration error",
    "Calibration error of p_mel",
    "Balanced accuracy",
    "Images with p_mel from 0.6 to 0.8",
    "Their mean p_mel",
    "Their melanoma fraction",
]


def score_calibration(classifier: BaseEstimator, test_set: Bunch) -> TableRow:
    """Return the metrics of `HEADER` for a fitted classifier."""
    classes = np.unique(test_set.target)
    probabilities = classifier.predict_proba(test_set.images)
    y_pred = classifier.predict(test_set.images)
    scores = score_predictions(
        test_set.target,
        probabilities,
        classes,
        groups=test_set.groups,
        y_pred=y_pred,
        n_resamples=2,
    )
    estimates = scores["estimate"]
    melanoma_probabilities = probabilities[:, classes.searchsorted("mel")]
    is_in_bin = (melanoma_probabilities >= 0.6) & (melanoma_probabilities < 0.8)
    return [
        estimates["calibration_error", ""],
        estimates["calibration_error", "mel"],
        estimates["balanced_accuracy", ""],
        is_in_bin.sum(),
        melanoma_probabilities[is_in_bin].mean(),
        (test_set.target[is_in_bin] == "mel").mean(),
    ]


def measure_calibration(data_directory: Path) -> None:
    """Train the "fast" preset on 70% of the lesions, and score it on the rest."""
    ham = load_ham(data_directory)
    train_indices, test_indices = lesion_train_test_split(
        np.arange(len(ham.target)),
        groups=ham.groups,
        test_size=0.3,
        stratify=ham.target,
        random_state=1,
    )
    train_set = select_samples(ham, train_indices)
    test_set = select_samples(ham, test_indices)
    model = CalibratedClassifier(make_classifier("fast"), cv="auto")
    duration = time_call(model.fit, train_set.images, train_set.target, groups=train_set.groups)
    rows = [
        ("--no-calibrate", *score_calibration(model.estimator_, test_set)),
        ("Default", *score_calibration(model, test_set)),
    ]
    title = (
        f"Fitted on {len(train_indices):,} images in {duration:.0f} s, "
        f"tested on {len(test_indices):,}"
    )
    print_table(title, HEADER, rows)


PARTS = {"holdout": measure_calibration}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
