"""A preset trained on several sources: HAM10000, MILK10k and ISIC 2017.

All sources are restricted to HAM10000's seven classes. ISIC 2017 is its training and validation
splits. The parts need 10, 3, 14 and 6 fits.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import balanced_accuracy_score, recall_score, roc_auc_score
from sklearn.utils import Bunch

from skfuse import make_classifier
from skfuse.datasets import concat_datasets
from skfuse.evaluation import evaluate, validate
from skfuse.model_selection import LeaveOneSourceOut, LesionKFold

from .common import TableRow, load_ham, load_milk, make_parser, print_table, select_samples
from .isic2017 import load_isic_split

SOURCE_NAMES = ("HAM10000", "MILK10k", "ISIC 2017")
ISIC_CLASSES = {"melanoma": "mel", "nevus": "nv", "seborrheic_keratosis": "bkl"}
CLINIC_LESION_COUNT = 300
CLINIC_SEEDS = (0, 1, 2)  # the defaults were selected on other draws
FOLD_COUNT = 2


def load_sources(data_directory: Path) -> Bunch:
    """Load and concatenate the three data sets. `isic_test` is ISIC 2017's test split."""
    splits = [load_isic_split(data_directory, split) for split in ("train", "val")]
    isic_images = np.concatenate([split.images for split in splits])
    isic_labels = [ISIC_CLASSES[label] for split in splits for label in split.target]
    isic = Bunch(
        images=isic_images, target=np.array(isic_labels), groups=np.arange(len(isic_images))
    )
    datasets = (load_ham(data_directory), load_milk(data_directory), isic)
    data = concat_datasets(dict(zip(SOURCE_NAMES, datasets, strict=True)))
    data.isic_test = load_isic_split(data_directory, "test")
    return data


def fit_preset(
    preset: str, data: Bunch, indices: np.ndarray, target_source: str | None = None
) -> BaseEstimator:
    """Fit the preset on the samples of `data` at `indices`."""
    train_set = select_samples(data, indices)
    model = make_classifier(preset, target_source=target_source)
    return model.fit(
        train_set.images, train_set.target, groups=train_set.groups, sources=data.sources[indices]
    )


def compute_mean_recall(labels: np.ndarray, predictions: np.ndarray) -> float:
    """Return the balanced accuracy, for predictions that can have classes that `labels` lacks."""
    return recall_score(labels, predictions, labels=np.unique(labels), average="macro")


def iter_clinic_rows(preset: str, data: Bunch) -> Iterator[list[float]]:
    """Yield each draw's scores: the clinic alone, HAM10000 alone, both, and both with a target."""
    is_ham = data.sources == "HAM10000"
    is_milk = data.sources == "MILK10k"
    ham_model = fit_preset(preset, data, np.flatnonzero(is_ham))
    for seed in CLINIC_SEEDS:
        rng = np.random.default_rng(seed)
        clinic_groups = rng.permutation(np.unique(data.groups[is_milk]))[:CLINIC_LESION_COUNT]
        is_clinic = is_milk & np.isin(data.groups, clinic_groups)
        train_indices = np.flatnonzero(is_ham | is_clinic)
        is_test = is_milk & ~np.isin(data.groups, data.groups[train_indices])
        models = [
            fit_preset(preset, data, np.flatnonzero(is_clinic)),
            ham_model,
            fit_preset(preset, data, train_indices),
            fit_preset(preset, data, train_indices, target_source="MILK10k"),
        ]
        yield [
            balanced_accuracy_score(data.target[is_test], model.predict(data.images[is_test]))
            for model in models
        ]


def report_clinic(preset: str, data: Bunch) -> None:
    """Train on a draw of MILK10k's lesions with and without HAM10000, and score the others."""
    scores = np.array(list(iter_clinic_rows(preset, data)))
    rows: list[TableRow] = [(seed, *row) for seed, row in zip(CLINIC_SEEDS, scores, strict=True)]
    rows.append(("Mean", *scores.mean(axis=0)))
    header = ["Draw", "Clinic", "HAM10000", "Both", "Both, with `target_source`"]
    print_table(f"Balanced accuracy at a clinic of {CLINIC_LESION_COUNT} lesions", header, rows)


def iter_held_out_rows(preset: str, data: Bunch) -> Iterator[TableRow]:
    """Yield each source's name, balanced accuracy and melanoma AUC when it is held out."""
    folds = LeaveOneSourceOut().split(data.images, data.target, data.groups, data.sources)
    for train_indices, test_indices in folds:
        model = fit_preset(preset, data, train_indices)
        labels = data.target[test_indices]
        probabilities = model.predict_proba(data.images[test_indices])
        predictions = model.classes_[probabilities.argmax(axis=1)]
        melanoma_index = model.classes_.tolist().index("mel")
        melanoma_auc = roc_auc_score(labels == "mel", probabilities[:, melanoma_index])
        yield data.sources[test_indices[0]], compute_mean_recall(labels, predictions), melanoma_auc


def report_held_out_sources(preset: str, data: Bunch) -> None:
    """Score each source with a model of the other two."""
    header = ["Held-out source", "Balanced accuracy", "Melanoma AUC"]
    print_table("Leave one source out", header, iter_held_out_rows(preset, data))


def cross_validate_sources(preset: str, data: Bunch, source_names: Sequence[str]) -> np.ndarray:
    """Train on `source_names`, and return the out-of-fold balanced accuracy of every source."""
    predictions = np.empty_like(data.target)
    folds = LesionKFold(FOLD_COUNT, random_state=1).split(data.images, data.target, data.groups)
    for train_indices, test_indices in folds:
        is_included = np.isin(data.sources[train_indices], source_names)
        model = fit_preset(preset, data, train_indices[is_included])
        predictions[test_indices] = model.predict(data.images[test_indices])
    source_masks = [data.sources == source_name for source_name in SOURCE_NAMES]
    return np.array(
        [compute_mean_recall(data.target[mask], predictions[mask]) for mask in source_masks]
    )


def report_additions(preset: str, data: Bunch) -> None:
    """Score every set of training sources, and the change from adding one source to a set."""
    source_sets = [names for size in (1, 2, 3) for names in combinations(SOURCE_NAMES, size)]
    scores = {names: cross_validate_sources(preset, data, names) for names in source_sets}
    score_rows = [(", ".join(names), *row) for names, row in scores.items()]
    print_table("Balanced accuracy", ["Training sources", *SOURCE_NAMES], score_rows)
    change_rows = []
    for smaller_set, larger_set in combinations(source_sets, 2):
        added_names = set(larger_set) - set(smaller_set)
        if len(added_names) == 1 and len(larger_set) > len(smaller_set):
            changes = scores[larger_set] - scores[smaller_set]
            change_rows.append((", ".join(smaller_set), *added_names, *changes))
    header = ["Training sources", "Added source", *SOURCE_NAMES]
    print_table("Change in balanced accuracy", header, change_rows)


def report_all_sources(preset: str, data: Bunch) -> None:
    """Train on all sources; score ISIC 2017's test split, and HAM10000's folds of seed 1."""
    model = fit_preset(preset, data, np.arange(len(data.images)))
    isic = data.isic_test
    external = validate(model, isic.images, isic.target, groups="independent", drop_seen=True)
    print(external.scores.loc["auc"], f"{len(external.predictions)} images", flush=True)
    internal = evaluate(
        make_classifier(preset),
        data.images,
        data.target,
        groups=data.groups,
        sources=data.sources,
        test_source="HAM10000",
        cv=LesionKFold(5, random_state=1),
    )
    print(internal.scores.loc["balanced_accuracy"], flush=True)


PARTS = {
    "clinic": report_clinic,
    "held_out": report_held_out_sources,
    "additions": report_additions,
    "all_sources": report_all_sources,
}


def main() -> None:
    """Run the parts that the command line selects."""
    parser = make_parser(__doc__, PARTS)
    parser.add_argument("--preset", default="fast", help="a preset's name (default: fast)")
    arguments = parser.parse_args()
    data = load_sources(arguments.data_directory)
    for part_name in arguments.only:
        PARTS[part_name](arguments.preset, data)


if __name__ == "__main__":
    main()
