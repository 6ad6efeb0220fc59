"""Out-of-distribution detection, conformal prediction sets and recalibration, with CNN + ViT."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binomtest
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.utils import Bunch

from skfuse import FamiliarityCheck, FeatureConcat, FusedClassifier, make_classifier
from skfuse._utils.typing import Samples
from skfuse.datasets import load_milk10k
from skfuse.evaluation import CalibratedClassifier, recalibrate
from skfuse.model_selection import LesionKFold, lesion_train_test_split

from .common import (
    TableRow,
    load_ham,
    load_milk,
    make_embedder_blocks,
    print_table,
    run_parts,
    time_call,
)
from .isic2017 import load_isic_split
from .ood_images import make_ood_images

IN_DISTRIBUTION_NAME = "Held-out HAM10000"
TARGET_SENSITIVITY = 0.95  # CalibratedClassifier's default
RECALIBRATION_COUNT = 200
CALIBRATION_MELANOMA_COUNT = 100


def extract_features(images: Samples) -> pd.DataFrame:
    """Embed `images` with the frozen networks, which learn nothing from them."""
    return FeatureConcat(make_embedder_blocks()).fit_transform(images)


def extract_external_features(data_directory: Path) -> dict[str, pd.DataFrame]:
    """Return the features of each test set other than HAM10000, by name."""
    image_sets = {}
    for image_type in ("dermoscopic", "clinical"):
        milk = load_milk10k(data_directory / "MILK10k", image_type)
        is_odd = milk.frame["lesion_id"].str[-1].astype(int).to_numpy() % 2 == 1
        image_sets[f"MILK10k, {image_type}"] = milk.images[is_odd]
        if image_type == "dermoscopic":
            is_dark = (milk.frame["skin_tone"] <= 2).to_numpy(bool, na_value=False)
            image_sets["MILK10k, dermoscopic, skin tones 0 to 2"] = milk.images[is_odd & is_dark]
    image_sets["ISIC 2017, test"] = load_isic_split(data_directory, "test").images
    image_sets |= make_ood_images(data_directory, seed=1)
    return {name: extract_features(images) for name, images in image_sets.items()}


def iter_detection_rows(
    detector: FamiliarityCheck, test_features: dict[str, pd.DataFrame]
) -> Iterator[TableRow]:
    """Yield each test set's name, size, doubtful and unfamiliar fractions, and AUC."""
    reference_distances = detector.distance(test_features[IN_DISTRIBUTION_NAME])
    for name, features in test_features.items():
        distances = detector.distance(features)
        is_unfamiliar = distances > detector.unfamiliar_
        is_doubtful = (distances > detector.doubtful_) & ~is_unfamiliar
        labels = np.repeat([0, 1], [len(reference_distances), len(distances)])
        auc = roc_auc_score(labels, np.concatenate([reference_distances, distances]))
        yield name, len(features), is_doubtful.mean(), is_unfamiliar.mean(), auc


def report_detection(train_set: Bunch, test_features: dict[str, pd.DataFrame]) -> None:
    """Fit the detector after the presets' augmenter, without and with groups, and score it."""
    augmenter = make_classifier()["views"]
    augmented_images, _ = augmenter.fit_resample(train_set.images, train_set.target)
    train_features = extract_features(augmented_images)
    augmented_groups = train_set.groups[augmenter.sample_indices_]
    header = ["Images", "Count", "Doubtful", "Unfamiliar", "AUC against HAM10000"]
    for condition, groups in [("without groups", None), ("with groups", augmented_groups)]:
        detector = FamiliarityCheck()
        duration = time_call(detector.fit, train_features, groups=groups)
        title = f"Fitted on {len(train_set.images):,} images {condition} in {duration:.1f} s"
        print_table(title, header, iter_detection_rows(detector, test_features))


def measure_ood_detection(data_directory: Path) -> None:
    """Fit the detector on up to 70% of HAM10000.

    Its settings were selected on the even-numbered lesions, so this tests on the odd ones.
    """
    ham = load_ham(data_directory)
    ham_features = extract_features(ham.images)
    groups, _ = pd.factorize(ham.groups)
    train_indices, test_indices = lesion_train_test_split(
        np.arange(len(groups)), groups=ham.groups, test_size=0.3, stratify=ham.target
    )
    test_indices = test_indices[groups[test_indices] % 2 == 1]
    melanoma_indices = test_indices[ham.target[test_indices] == "mel"]
    test_features = {
        IN_DISTRIBUTION_NAME: ham_features.iloc[test_indices],
        f"{IN_DISTRIBUTION_NAME}, melanomas": ham_features.iloc[melanoma_indices],
        **extract_external_features(data_directory),
    }
    # Shuffling whole lesions keeps a lesion's images together in each subset.
    lesion_ranks = np.random.default_rng(1).permutation(groups.max() + 1)
    shuffled_indices = train_indices[np.argsort(lesion_ranks[groups[train_indices]])]
    for image_count in (len(train_indices), 300, 20):
        indices = shuffled_indices[:image_count]
        train_set = Bunch(
            images=ham.images[indices], target=ham.target[indices], groups=groups[indices]
        )
        report_detection(train_set, test_features)


def summarize_sets(name: str, results: pd.DataFrame) -> TableRow:
    """Return `name`, the lesion count, the coverage by lesion and by image, and the mean size."""
    lesion_coverage = results.groupby("group")["is_covered"].mean()
    image_coverage = results["is_covered"].mean()
    mean_size = results["set_size"].mean()
    return name, len(lesion_coverage), lesion_coverage.mean(), image_coverage, mean_size


def measure_prediction_sets(data_directory: Path) -> None:
    """Predict a set for each HAM10000 image, with a model calibrated on the other two folds."""
    ham = load_ham(data_directory)
    X = extract_features(ham.images)
    y = ham.target
    classes, class_indices = np.unique(y, return_inverse=True)
    is_in_set = np.empty((len(X), len(classes)), bool)
    for train_indices, test_indices in LesionKFold(3, random_state=1).split(X, y, ham.groups):
        model = CalibratedClassifier(FusedClassifier(), coverage=0.95)
        model.fit(X.iloc[train_indices], y[train_indices], groups=ham.groups[train_indices])
        is_in_set[test_indices] = model.predict_set(X.iloc[test_indices])
    results = pd.DataFrame(
        {
            "group": ham.groups,
            "is_covered": is_in_set[np.arange(len(X)), class_indices],
            "set_size": is_in_set.sum(axis=1),
        }
    )
    rows = [summarize_sets(label, results[y == label]) for label in classes]
    rows.append(summarize_sets("All", results))
    header = ["Class", "Lesions", "Coverage by lesion", "Coverage by image", "Mean set size"]
    print_table("Prediction sets at coverage=0.95", header, rows)


def score_operating_point(
    model: CalibratedClassifier, X: pd.DataFrame, y: np.ndarray
) -> dict[str, float]:
    """Return the metrics of melanoma detection by column name. The interval is Wilson's."""
    is_melanoma = y == "mel"
    is_predicted_melanoma = model.predict(X) == "mel"
    true_positive_count = int(is_predicted_melanoma[is_melanoma].sum())
    sensitivity = binomtest(true_positive_count, int(is_melanoma.sum()))
    low, high = sensitivity.proportion_ci(method="wilson")
    return {
        "Sensitivity": sensitivity.statistic,
        f"Interval contains {TARGET_SENSITIVITY}": float(low <= TARGET_SENSITIVITY <= high),
        f"Interval below {TARGET_SENSITIVITY}": float(high < TARGET_SENSITIVITY),
        "Specificity": 1 - is_predicted_melanoma[~is_melanoma].mean(),
        "Log loss": log_loss(y, model.predict_proba(X), labels=model.classes_),
    }


def sample_stratified_indices(y: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Return the indices of a random `fraction` of each class."""
    rng = np.random.default_rng(seed)
    selected_indices = []
    for label in np.unique(y):
        class_indices = rng.permutation(np.flatnonzero(y == label))
        selected_indices.append(class_indices[: round(fraction * len(class_indices))])
    return np.concatenate(selected_indices)


def measure_recalibration(data_directory: Path) -> None:
    """Train on HAM10000, recalibrate on stratified samples of MILK10k, and score on the rest."""
    ham = load_ham(data_directory)
    source_model = CalibratedClassifier(FusedClassifier(), positive_class="mel")
    source_model.fit(extract_features(ham.images), ham.target, groups=ham.groups)
    milk = load_milk(data_directory)
    X = extract_features(milk.images)
    y = milk.target
    calibration_fraction = CALIBRATION_MELANOMA_COUNT / (y == "mel").sum()
    records = []
    for seed in range(RECALIBRATION_COUNT):
        indices = sample_stratified_indices(y, calibration_fraction, seed)
        model = recalibrate(source_model, X.iloc[indices], y[indices], groups=milk.groups[indices])
        test_indices = np.setdiff1d(np.arange(len(y)), indices)
        records.append(score_operating_point(model, X.iloc[test_indices], y[test_indices]))
    results = pd.DataFrame(records)
    rows = [
        ("Calibrated on HAM10000", *score_operating_point(source_model, X, y).values()),
        (f"Recalibrated, mean of {RECALIBRATION_COUNT} samples", *results.mean()),
    ]
    print_table("MILK10k, without the calibration images", ["Model", *results.columns], rows)
    low, high = results["Sensitivity"].quantile([0.025, 0.975])
    print(f"\n95% of the sensitivities after recalibration are from {low:.3f} to {high:.3f}.")


PARTS = {
    "ood": measure_ood_detection,
    "prediction_sets": measure_prediction_sets,
    "recalibration": measure_recalibration,
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
