"""Internal validation of the presets on HAM10000, and external validation on other data sets.

Features and finished training runs are read from the cache.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import roc_auc_score
from sklearn.utils import Bunch

from skfuse import make_classifier
from skfuse.evaluation import Evaluation, compare, evaluate, validate
from skfuse.model_selection import LesionKFold

from .common import (
    load_ham,
    load_milk,
    print_table,
    run_parts,
    score_model,
    select_samples,
    split_first_fold,
    use_cold_cache,
)
from .isic2017 import load_isic_split


def fit_clone(model: BaseEstimator, train_set: Bunch) -> BaseEstimator:
    """Fit a clone of `model` on the images, target and groups of `train_set`."""
    return clone(model).fit(train_set.images, train_set.target, groups=train_set.groups)


def report_external_scores(data_directory: Path, name: str, model: BaseEstimator) -> None:
    """Print the scores of a fitted model on MILK10k and on ISIC 2017's test split."""
    milk_score = score_model(model, load_milk(data_directory))
    isic = load_isic_split(data_directory, "test")
    melanoma_index = list(model.classes_).index("mel")
    melanoma_probabilities = model.predict_proba(isic.images)[:, melanoma_index]
    melanoma_auc = roc_auc_score(isic.target == "melanoma", melanoma_probabilities)
    header = ["Model", "MILK10k", "ISIC 2017 melanoma AUC"]
    print_table("External validation", header, [(name, milk_score, melanoma_auc)])


def cross_validate_ham(ham: Bunch, model: BaseEstimator) -> Evaluation:
    """Evaluate on the five folds of seed 1."""
    folds = LesionKFold(5, random_state=1)
    return evaluate(model, ham.images, ham.target, groups=ham.groups, cv=folds)


def validate_preset(data_directory: Path, name: str) -> None:
    """Cross-validate on HAM10000, then fit on all of it and score the external data."""
    ham = load_ham(data_directory)
    model = make_classifier(name)
    estimate, low, high = cross_validate_ham(ham, model).scores.loc["balanced_accuracy", ""]
    header = ["Model", "Balanced accuracy", "Low", "High"]
    print_table("Five folds of seed 1", header, [(name, estimate, low, high)])
    report_external_scores(data_directory, name, fit_clone(model, ham))


def validate_best_preset(data_directory: Path) -> None:
    """Score "best" and its fine-tuned member, fitted on the first fold's training set."""
    train_set, test_set = split_first_fold(load_ham(data_directory))
    model = fit_clone(make_classifier("best"), train_set)
    for name, estimator in (("best", model), ("tuned", model.named_estimators_["tuned"])):
        print_table("First fold", ["Model", "Score"], [(name, score_model(estimator, test_set))])
        report_external_scores(data_directory, name, estimator)


def compare_exportable(data_directory: Path) -> None:
    """Print the paired change from `exportable=True` in "fast", on HAM10000 and on MILK10k."""
    ham = load_ham(data_directory)
    milk = load_milk(data_directory)
    internal_results = {}
    external_results = {}
    for name, is_exportable in (("full", False), ("exportable", True)):
        model = make_classifier("fast", exportable=is_exportable)
        internal_results[name] = cross_validate_ham(ham, model)
        external_results[name] = validate(
            fit_clone(model, ham), milk.images, milk.target, groups=milk.groups, drop_seen=True
        )
    for title, results in (("HAM10000", internal_results), ("MILK10k", external_results)):
        comparison = compare(results)
        print_table(title, ["Model", *comparison.columns], comparison.itertuples())


def measure_cpu_time(data_directory: Path) -> None:
    """Fit on every twentieth image with a cold cache, and count the CPU time of all threads."""
    ham = load_ham(data_directory)
    indices = np.arange(len(ham.images))
    warmup_set = select_samples(ham, indices[1::400])
    train_set = select_samples(ham, indices[::20])
    rows = []
    for name in ("fast", "accurate"):
        model = make_classifier(name)
        fit_clone(model, warmup_set)  # loads the networks
        with use_cold_cache():
            start_time = time.process_time()
            fit_clone(model, train_set)
            cpu_seconds = time.process_time() - start_time
        rows.append((name, round(1000 * cpu_seconds / len(train_set.images))))
    print_table("CPU time of a fit", ["Model", "CPU ms per image"], rows)


PARTS: dict[str, Callable[[Path], None]] = {
    "fast": partial(validate_preset, name="fast"),
    "accurate": partial(validate_preset, name="accurate"),
    "exportable": compare_exportable,
    "best": validate_best_preset,
    "cpu_time": measure_cpu_time,
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
