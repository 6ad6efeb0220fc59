"""MILK10k's eleven classes from both images of each lesion, and the effect of a missing close-up.

python -m benchmarks.paired DATA [--only joined paired dermoscopic missing] [--preset fast]
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils import Bunch

from skfuse import make_classifier
from skfuse._presets.classifiers import PRESETS
from skfuse.datasets import concat_datasets, load_milk10k
from skfuse.evaluation import CalibratedClassifier, evaluate
from skfuse.model_selection import LesionKFold

from .common import FOLD_SEEDS, TableRow, load_ham, make_parser, print_table

IMAGE_COLUMNS = ["dermoscopic", "clinical"]
TABULAR_COLUMNS = ["age", "sex", "site"]
TARGET_SOURCE = "MILK10k"
MISSING_MELANOMA_FRACTION = 0.6


def score_model(model: BaseEstimator, data: Bunch, **source_options: object) -> TableRow:
    """Return the macro F1, its interval and the balanced accuracy on five folds of MILK10k."""
    calibrator = CalibratedClassifier(
        model, class_thresholds="f1", target_source=source_options.get("test_source")
    )
    folds = LesionKFold(5, random_state=FOLD_SEEDS[0])
    result = evaluate(
        calibrator, data.frame, data.target, groups=data.groups, cv=folds, **source_options
    )
    f1 = result.scores.loc[("f1", "")]
    balanced_accuracy = result.scores.loc[("balanced_accuracy", ""), "estimate"]
    return f1["estimate"], f"{f1['low']:.3f} to {f1['high']:.3f}", balanced_accuracy


def iter_score_rows(
    data_directory: Path, milk: Bunch, preset: str, part_names: list[str]
) -> Iterator[TableRow]:
    """Yield the scores of each set of inputs in `part_names`."""
    if "joined" in part_names:
        data = concat_datasets({TARGET_SOURCE: milk, "HAM10000": load_ham(data_directory)})
        model = make_classifier(
            preset,
            image_columns=IMAGE_COLUMNS,
            tabular_columns=TABULAR_COLUMNS,
            target_source=TARGET_SOURCE,
        )
        scores = score_model(model, data, sources=data.sources, test_source=TARGET_SOURCE)
        yield "Both images, age, sex and site, with HAM10000", *scores
    if "paired" in part_names:
        model = make_classifier(
            preset, image_columns=IMAGE_COLUMNS, tabular_columns=TABULAR_COLUMNS
        )
        yield "Both images, age, sex and site", *score_model(model, milk)
    if "dermoscopic" in part_names:
        model = make_classifier(preset, image_columns="dermoscopic")
        yield "Dermoscopic image", *score_model(model, milk)


def iter_missing_rows(milk: Bunch, preset: str) -> Iterator[TableRow]:
    """Yield the scores on one fold, with and without its close-ups, for each training condition."""
    train_indices, test_indices = next(LesionKFold(3).split(milk.frame, milk.target, milk.groups))
    train_frame = milk.frame.iloc[train_indices]
    train_labels = milk.target[train_indices]
    is_sampled = np.random.default_rng(0).random(len(train_frame)) < MISSING_MELANOMA_FRACTION
    is_removed = is_sampled & (train_labels == "mel")
    biased_frame = train_frame.assign(clinical=train_frame["clinical"].mask(is_removed))
    biased_name = f"{MISSING_MELANOMA_FRACTION:.0%} of the melanomas"
    conditions = [
        ("All", train_frame.assign(clinical=None), 0),
        ("None", train_frame, 0),
        ("None", train_frame, 0.25),
        (biased_name, biased_frame, 0),
        (biased_name, biased_frame, 0.25),
    ]
    test_frame = milk.frame.iloc[test_indices]
    test_labels = milk.target[test_indices]
    for condition_name, frame, dropout in conditions:
        model = make_classifier(preset, image_columns=IMAGE_COLUMNS)
        model.set_params(views__dropout=dropout)
        model.fit(frame, train_labels, groups=milk.groups[train_indices])
        paired_predictions = model.predict(test_frame)
        single_predictions = model.predict(test_frame.assign(clinical=None))
        yield (
            condition_name,
            str(dropout),
            balanced_accuracy_score(test_labels, paired_predictions),
            balanced_accuracy_score(test_labels, single_predictions),
            np.mean(single_predictions[test_labels != "mel"] == "mel"),
        )


def main() -> None:
    """Run the parts that the command line selects."""
    parser = make_parser(__doc__, ["joined", "paired", "dermoscopic", "missing"])
    parser.add_argument("--preset", choices=PRESETS[:2], default="accurate")
    arguments = parser.parse_args()
    milk = load_milk10k(arguments.data_directory / "MILK10k", image_type="paired")
    if arguments.only != ["missing"]:
        header = ["Input", "Macro F1", "95% interval", "Balanced accuracy"]
        rows = iter_score_rows(arguments.data_directory, milk, arguments.preset, arguments.only)
        print_table(f"MILK10k, eleven classes, {arguments.preset}", header, rows)
    if "missing" in arguments.only:
        header = [
            "Close-ups missing in training",
            "Dropout",
            "Balanced accuracy with close-ups",
            "Without",
            "Other lesions called melanoma, without",
        ]
        print_table("Missing close-ups", header, iter_missing_rows(milk, arguments.preset))


if __name__ == "__main__":
    main()
