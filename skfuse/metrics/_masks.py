"""Segmentation metrics on masks of any supported type, and scikit-learn scorers for them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import make_scorer

from .._images.references import as_masks
from .._images.sources import Source, describe_source
from .._masks.loading import check_not_all_empty, load_mask
from .._parallel.mapping import map_in_threads
from .._utils.typing import Samples
from .._utils.validation import check_choice
from ._counts import compute_all_scores, count_confusion

MASK_METRICS = tuple(compute_all_scores(np.ones((1, 4))))


def mask_scores(y_true: Samples, y_pred: Samples, *, average: bool = True) -> dict[str, Any]:
    """Compute all segmentation metrics.

    Parameters
    ----------
    y_true, y_pred : sequences of n_samples masks
        Paths, PIL images or arrays. The two masks of an image must have the same shape.
    average : bool, default=True
        Whether to return the mean over images instead of each image's score.

    Returns
    -------
    dict of float, or of ndarray of shape (n_samples,)
        "jaccard", "dice", "accuracy", "precision", "sensitivity", "specificity", "matthews",
        and ISIC 2018's "thresholded_jaccard", in which a Jaccard index below 0.65 counts as 0.

    Raises
    ------
    ValueError
        If there are several true masks and all are empty, which indicates wrongly scaled values.

    Examples
    --------
    >>> mask_scores([np.array([[1, 1, 0]])], [np.array([[1, 0, 0]])])["jaccard"]
    0.5
    """
    true_sources = as_masks(y_true, "y_true")
    predicted_sources = as_masks(y_pred, "y_pred", len(true_sources))
    source_pairs = zip(true_sources, predicted_sources, strict=True)
    counts = np.array(list(map_in_threads(_load_and_count, source_pairs, n_jobs=None)))
    true_positives, _, false_negatives, _ = counts.T
    check_not_all_empty(true_positives + false_negatives)
    scores_by_metric = compute_all_scores(counts)
    if not average:
        return scores_by_metric
    return {metric: float(scores.mean()) for metric, scores in scores_by_metric.items()}


def mask_score(y_true: Samples, y_pred: Samples, *, metric: str = "jaccard") -> float:
    """Compute one segmentation metric, averaged over images.

    Parameters
    ----------
    y_true, y_pred : sequences of n_samples masks
        As for `mask_scores`.
    metric : str, default="jaccard"
        One of `MASK_METRICS`.

    Returns
    -------
    float
        The mean score.
    """
    check_choice("metric", metric, MASK_METRICS)
    return mask_scores(y_true, y_pred)[metric]


def mask_scorer(metric: str = "jaccard") -> Callable[..., float]:
    """Make a scorer for the `scoring` parameter of scikit-learn's searches.

    Parameters
    ----------
    metric : str, default="jaccard"
        One of `MASK_METRICS`.

    Returns
    -------
    callable
        ``scorer(segmenter, X, y)``.

    Examples
    --------
    >>> scoring = {name: mask_scorer(name) for name in ("dice", "sensitivity")}
    """
    check_choice("metric", metric, MASK_METRICS)
    return make_scorer(mask_score, metric=metric)


def _load_and_count(source_pair: tuple[Source, Source]) -> tuple[int, int, int, int]:
    """Return the confusion counts of a (true, predicted) pair of masks."""
    true_source, predicted_source = source_pair
    true_mask = load_mask(true_source)
    predicted_mask = load_mask(predicted_source)
    if true_mask.shape != predicted_mask.shape:
        raise ValueError(
            f"The true mask {describe_source(true_source)} has shape {true_mask.shape}, but the "
            f"predicted mask {describe_source(predicted_source)} has shape {predicted_mask.shape}."
        )
    return count_confusion(true_mask, predicted_mask)
