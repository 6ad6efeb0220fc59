"""`skfuse demo`: a small grid search over the fast preset, and a report."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.utils import Bunch

from .. import make_classifier
from .._utils.progress import make_progress_bar
from .._utils.typing import Samples
from ..datasets import make_lesions
from ..evaluation import evaluate, write_report
from ..model_selection import LesionKFold
from .data_loading import load_grouped_ham10000

N_FOLDS = 5
_NEXT_STEPS_MESSAGE = """
Wrote {report_path}, the default model's cross-validation results. Open it in a browser.
Next, use your own images, with one directory per class or with a table of labels:

  skfuse evaluate DIRECTORY --table labels.csv
  skfuse train DIRECTORY --table labels.csv
  skfuse test model.skfuse EXTERNAL_DIRECTORY --table external_labels.csv

docs/tutorial.md explains each step."""


def run_demo(arguments: Namespace) -> int:
    """Run a grid search on HAM10000 or synthetic images, print its scores, and write a report."""
    data = _load_data(arguments.directory)
    pipeline = make_classifier("fast", device=arguments.device)
    grid_search = _run_grid_search(pipeline, data)
    print(_format_search_results(grid_search))
    chance_level = 1 / len(set(data.target))
    print(f"{N_FOLDS} folds, grouped by lesion. The chance level is {chance_level:.3f}.")
    result = evaluate(pipeline, data.images, data.target, groups=data.groups, cv=N_FOLDS)
    report_title = "Demo on HAM10000" if arguments.directory else "Demo on synthetic images"
    write_report(result, arguments.output, title=report_title)
    print(_NEXT_STEPS_MESSAGE.format(report_path=arguments.output))
    return 0


def _load_data(directory: Path | None) -> Bunch:
    if directory is None:
        data = make_lesions()
        data_description = "The data are synthetic, and do not indicate accuracy on real lesions"
    else:
        data = load_grouped_ham10000(directory)
        data_description = "HAM10000"
    lesion_count = len(set(data.groups))
    print(
        f"{data_description}: {len(data.images):,} images of {lesion_count:,} lesions.", flush=True
    )
    return data


def _run_grid_search(pipeline: BaseEstimator, data: Bunch) -> GridSearchCV:
    param_grid = {
        "clf__fusion": ["kernel", "concat", "late"],
        "features__asurf": [pipeline.get_params()["features__asurf"], "drop"],
    }
    fit_count = N_FOLDS * len(ParameterGrid(param_grid))
    with make_progress_bar(fit_count, "Search", True, unit="fit") as progress_bar:
        grid_search = GridSearchCV(
            pipeline,
            param_grid,
            cv=LesionKFold(N_FOLDS),
            scoring=partial(_score_fold, progress_bar.update),
            refit=False,
            error_score="raise",
        )
        return grid_search.fit(data.images, data.target, groups=data.groups)


def _score_fold(
    update_progress: Callable[[], object], estimator: BaseEstimator, X: Samples, y: ArrayLike
) -> float:
    score = get_scorer("balanced_accuracy")(estimator, X, y)
    update_progress()
    return score


def _format_search_results(grid_search: GridSearchCV) -> str:
    cv_results = grid_search.cv_results_
    block_names = [
        "cnn+vit" if asurf_block == "drop" else "cnn+vit+asurf"
        for asurf_block in cv_results["param_features__asurf"]
    ]
    score_table = pd.DataFrame(
        {
            "fusion": cv_results["param_clf__fusion"],
            "blocks": block_names,
            "balanced accuracy": cv_results["mean_test_score"],
            "sd over folds": cv_results["std_test_score"],
        }
    )
    score_table = score_table.sort_values("balanced accuracy", ascending=False)
    return score_table.to_string(index=False, float_format="%.3f")
