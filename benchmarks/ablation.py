"""Ablation of the feature blocks and the fusions, with frozen features on HAM10000."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.utils import Bunch

from skfuse import FeatureConcat, FusedClassifier, LesionMeasurer
from skfuse._fusion.fusions import FUSIONS
from skfuse.model_selection import LesionKFold, lesion_train_test_split

from .common import (
    FOLD_SEEDS,
    cross_validate_linear_head,
    load_ham,
    make_default_features,
    make_embedder_blocks,
    make_linear_pipeline,
    print_table,
    run_parts,
)

type Variant = tuple[Sequence[str], FusedClassifier]  # block names and the head to fit on them

DEFAULT_BLOCKS = ("cnn", "vit", "asurf")


def select_blocks(features: pd.DataFrame, block_names: Sequence[str]) -> pd.DataFrame:
    """Return the columns of `features` that belong to `block_names`."""
    prefixes = tuple(f"{block_name}__" for block_name in block_names)
    return features.loc[:, features.columns.str.startswith(prefixes)]


def iter_fold_features(ham: Bunch) -> Iterator[tuple[pd.DataFrame, np.ndarray, np.ndarray]]:
    """Yield the features of all images, the training indices and the test indices of each fold.

    The blocks are fitted on the training images of the fold.
    """
    for seed in FOLD_SEEDS:
        folds = LesionKFold(random_state=seed).split(ham.images, ham.target, ham.groups)
        for train_indices, test_indices in folds:
            extractor = make_default_features().fit(ham.images[train_indices])
            yield extractor.transform(ham.images), train_indices, test_indices


def compare_variants(
    title: str, ham: Bunch, variants: dict[str, Variant], extra_features: pd.DataFrame | None = None
) -> None:
    """Score `variants` on the same folds, and print each one's difference from the first."""
    reference_name = next(iter(variants))
    fold_scores = defaultdict(list)
    disagreement_rates = defaultdict(list)
    for features, train_indices, test_indices in iter_fold_features(ham):
        if extra_features is not None:
            features = features.join(extra_features)
        predictions = {}
        for name, (block_names, head) in variants.items():
            X = select_blocks(features, block_names)
            fitted_head = clone(head).fit(X.iloc[train_indices], ham.target[train_indices])
            y_pred = fitted_head.predict(X.iloc[test_indices])
            predictions[name] = y_pred
            fold_scores[name].append(balanced_accuracy_score(ham.target[test_indices], y_pred))
            disagreement_rates[name].append(np.mean(y_pred != predictions[reference_name]))

    seed_scores = {
        name: np.reshape(scores, (len(FOLD_SEEDS), -1)).mean(axis=1)
        for name, scores in fold_scores.items()
    }
    rows = []
    for name, scores in seed_scores.items():
        differences = scores - seed_scores[reference_name]
        mean_difference = f"{differences.mean():+.4f}"
        disagreement_rate = np.mean(disagreement_rates[name])
        rows.append((name, scores.mean(), mean_difference, differences.round(4), disagreement_rate))
    header = ["Model", "Balanced accuracy", "Change", "Change by seed", "Changed predictions"]
    print_table(title, header, rows)


def make_linear_variants(block_sets: Sequence[Sequence[str]]) -> dict[str, Variant]:
    """Return a variant with the linear head for each set of block names."""
    head = FusedClassifier(fusion="concat")
    return {" + ".join(block_names): (block_names, head) for block_names in block_sets}


def compare_fusions(data_directory: Path) -> None:
    """Fit each fusion on the three default blocks."""
    heads = {fusion: FusedClassifier(fusion=fusion) for fusion in ("concat", *FUSIONS)}
    heads["hidden layer"] = FusedClassifier(fusion="concat", hidden_layer_sizes=256)
    variants: dict[str, Variant] = {name: (DEFAULT_BLOCKS, head) for name, head in heads.items()}
    compare_variants("Fusions", load_ham(data_directory), variants)


def compare_blocks(data_directory: Path) -> None:
    """Fit the linear head on subsets of the default blocks, and with noise or patient features."""
    ham = load_ham(data_directory)
    rng = np.random.default_rng(0)
    noise_features = pd.DataFrame(rng.standard_normal((len(ham.images), 1000), np.float32))
    patient_frame = ham.frame[["age", "sex", "localization"]].fillna(50)
    patient_features = pd.get_dummies(patient_frame).astype(np.float32).add_prefix("patient__")
    extra_features = noise_features.add_prefix("noise__").join(patient_features)
    block_sets = [
        DEFAULT_BLOCKS,
        ("cnn", "vit"),
        ("cnn",),
        ("vit",),
        ("asurf",),
        (*DEFAULT_BLOCKS, "noise"),
        (*DEFAULT_BLOCKS, "patient"),
    ]
    compare_variants("Blocks", ham, make_linear_variants(block_sets), extra_features)


def compare_measurements(data_directory: Path) -> None:
    """Add the measurements of the bundled segmenter's masks as a fourth block."""
    ham = load_ham(data_directory)
    measurements = LesionMeasurer().fit_transform(ham.images).add_prefix("measures__")
    block_sets = [DEFAULT_BLOCKS, (*DEFAULT_BLOCKS, "measures"), ("measures",)]
    compare_variants("Measurements", ham, make_linear_variants(block_sets), measurements)


def compare_precisions(data_directory: Path) -> None:
    """Run both networks in float32 and in bfloat16."""
    ham = load_ham(data_directory)
    features = {}
    seed_scores = {}
    rows = []
    for precision in ("float32", "bfloat16"):
        extractor = FeatureConcat(make_embedder_blocks(precision=precision))
        features[precision] = extractor.fit_transform(ham.images)
        seed_scores[precision] = cross_validate_linear_head(features[precision], ham)
        differences = seed_scores[precision] - seed_scores["float32"]
        rows.append((precision, f"{seed_scores[precision].mean():.4f}", differences.round(4)))
    print_table("Precision", ["Precision", "Balanced accuracy", "Change by seed"], rows)

    disagreement_rates = []
    for train_indices, test_indices in LesionKFold().split(ham.images, ham.target, ham.groups):
        head = FusedClassifier(fusion="concat")
        head.fit(features["bfloat16"].iloc[train_indices], ham.target[train_indices])
        float32_predictions = head.predict(features["float32"].iloc[test_indices])
        bfloat16_predictions = head.predict(features["bfloat16"].iloc[test_indices])
        disagreement_rates.append(np.mean(float32_predictions != bfloat16_predictions))
    print(
        f"\nA head fitted on bfloat16 features changes {np.mean(disagreement_rates):.1%} "
        "of its predictions on float32 features."
    )


def score_holdout(ham: Bunch, groups: np.ndarray, seed: int) -> tuple[float, float]:
    """Return the balanced accuracy and the accuracy on a 70/30 split by `groups`."""
    train_indices, test_indices = lesion_train_test_split(
        np.arange(len(groups)), groups=groups, test_size=0.3, stratify=ham.target, random_state=seed
    )
    model = make_linear_pipeline().fit(ham.images[train_indices], ham.target[train_indices])
    y_test = ham.target[test_indices]
    y_pred = model.predict(ham.images[test_indices])
    return balanced_accuracy_score(y_test, y_pred), accuracy_score(y_test, y_pred)


def measure_leakage(data_directory: Path) -> None:
    """Compare a split by image, as in the paper, with a split by lesion."""
    ham = load_ham(data_directory)
    groups_by_unit = {"image": np.arange(len(ham.images)), "lesion": ham.groups}
    rows = []
    for unit, groups in groups_by_unit.items():
        seed_scores = [score_holdout(ham, groups, seed) for seed in FOLD_SEEDS]
        rows.append((unit, *np.mean(seed_scores, axis=0)))
    print_table("70/30 split", ["Split by", "Balanced accuracy", "Accuracy"], rows)


PARTS = {
    "fusions": compare_fusions,
    "blocks": compare_blocks,
    "measurer": compare_measurements,
    "precision": compare_precisions,
    "leakage": measure_leakage,
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
