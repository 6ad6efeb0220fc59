"""The paired gain on one source from training on other sources too."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._labels.mapping import LabelMap
from .._utils.sources import SourceName
from .._utils.typing import CrossValidation, Groups, Samples
from .._utils.validation import check_int, draw_seed
from ._compare import check_score, compare_predictions, predict_out_of_fold
from ._cross_validation.classification import make_classification_dataset
from ._cross_validation.folds import CrossValidator
from ._cross_validation.leakage import check_not_fitted
from ._cross_validation.segmentation import is_segmentation
from ._statistics.weighted_metrics import ScoreKey


def compare_sources(
    estimator: BaseEstimator,
    X: Samples,
    y: Samples,
    *,
    test_source: SourceName,
    groups: Groups,
    sources: ArrayLike,
    score: str | ScoreKey | None = None,
    cv: CrossValidation = 5,
    label_map: LabelMap = None,
    masks: Samples | None = None,
    find_copies: bool = True,
    n_resamples: int = 1000,
    n_jobs: int | None = None,
    random_state: int = 0,
    verbose: bool = True,
) -> pd.DataFrame:
    """Measure the gain on one source from each other source that is added to the training set.

    The estimator is cross-validated on the same folds of `test_source`: alone, with each other
    source, and with all of them. Each image's features are computed once, through the cache.

    Parameters
    ----------
    estimator : classifier
        It must be unfitted, and have `predict_proba`.
    X, y, test_source, groups, sources
        As for `evaluate`.
    score : str or (str, class), optional
        As for `compare`.
    cv, label_map, masks, find_copies, n_resamples, n_jobs, random_state, verbose
        As for `evaluate`.

    Returns
    -------
    DataFrame
        The table of `compare`. The first row, such as "clinic alone", is the reference. A row
        such as "+ ham" follows for each other source, and "all sources" if there are several.

    Examples
    --------
    >>> options = {"groups": data.groups, "sources": data.sources}  # doctest: +SKIP
    >>> compare_sources(pipe, X, y, test_source="clinic", **options)  # doctest: +SKIP
    """
    n_resamples = check_int("n_resamples", n_resamples)
    seed = draw_seed(random_state)
    check_not_fitted(estimator)
    if is_segmentation(estimator, y):
        raise ValueError("compare_sources needs a classifier; got a segmenter.")
    if test_source is None:
        raise ValueError("test_source must be the name of a source; got None.")
    dataset = make_classification_dataset(estimator, X, y, groups, masks, find_copies, sources)
    cross_validator = CrossValidator(dataset, cv, test_source)
    if cross_validator.holds_out_sources:
        raise ValueError(
            "compare_sources also trains on test_source, so cv must divide that source into folds; "
            "got LeaveOneSourceOut."
        )
    training_masks = _select_training_sets(np.asarray(dataset.sources), test_source)
    check_score(score, cross_validator, label_map)
    predictions_by_name = {}
    for row_name, is_training in training_masks.items():
        restricted_validator = cross_validator.restrict_training(is_training)
        predictions_by_name[row_name] = predict_out_of_fold(
            restricted_validator, estimator, label_map, row_name, n_jobs=n_jobs, verbose=verbose
        )
    return compare_predictions(predictions_by_name, score, n_resamples, seed)


def _select_training_sets(sources: np.ndarray, test_source: SourceName) -> dict[str, np.ndarray]:
    """Return a mask of the samples that may be trained on, by the name of the table's row."""
    is_test_source = sources == test_source
    added_sources = pd.unique(sources[~is_test_source]).tolist()
    if not added_sources:
        raise ValueError(f"sources must contain a source besides {test_source!r}; it has none.")
    training_masks = {f"{test_source} alone": is_test_source}
    for source_name in added_sources:
        training_masks[f"+ {source_name}"] = is_test_source | (sources == source_name)
    if len(added_sources) > 1:
        training_masks["all sources"] = np.ones(len(sources), bool)
    return training_masks
