"""Segmentation metrics."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics

from skfuse.metrics import MASK_METRICS, mask_score, mask_scorer, mask_scores

SKLEARN_METRICS = {
    "jaccard": metrics.jaccard_score,
    "dice": metrics.f1_score,
    "accuracy": metrics.accuracy_score,
    "precision": metrics.precision_score,
    "sensitivity": metrics.recall_score,
    "specificity": partial(metrics.recall_score, pos_label=False),
    "matthews": metrics.matthews_corrcoef,
}
EMPTY_MASK = np.zeros((3, 3))
NONEMPTY_MASK = np.eye(3)


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_sklearn_metrics_averaged_over_images(seed):
    rng = np.random.default_rng(seed)
    true_masks = [rng.random(rng.integers(8, 400, 2)) < 0.4 for _ in range(3)]
    predicted_masks = [mask ^ (rng.random(mask.shape) < 0.2) for mask in true_masks]
    scores = mask_scores(true_masks, [mask * np.uint8(255) for mask in predicted_masks])
    for metric, compute_score in SKLEARN_METRICS.items():
        expected_scores = [
            compute_score(true_mask.ravel(), predicted_mask.ravel())
            for true_mask, predicted_mask in zip(true_masks, predicted_masks, strict=True)
        ]
        assert scores[metric] == pytest.approx(np.mean(expected_scores))


def test_thresholded_jaccard_is_zero_below_the_threshold():
    predicted_masks = [np.arange(100)[None] < pixel_count for pixel_count in (64, 65, 90)]
    scores = mask_scores([np.ones((1, 100))] * 3, predicted_masks, average=False)
    assert scores["thresholded_jaccard"].tolist() == [0, 0.65, 0.9]


def test_two_empty_masks_score_one():
    assert mask_scores([EMPTY_MASK], [EMPTY_MASK]) == dict.fromkeys(MASK_METRICS, 1.0)


@pytest.mark.parametrize("metric", ["jaccard", "dice", "precision", "sensitivity", "matthews"])
def test_one_empty_mask_scores_zero(metric):
    assert mask_score([EMPTY_MASK], [NONEMPTY_MASK], metric=metric) == 0
    assert mask_score([NONEMPTY_MASK], [EMPTY_MASK], metric=metric) == 0


def test_masks_of_different_shapes_are_rejected():
    with pytest.raises(ValueError, match=r"shape \(3, 3\).*shape \(4, 4\)"):
        mask_scores([np.eye(3)], [np.eye(4)])


def test_different_mask_counts_are_rejected():
    with pytest.raises(ValueError, match="2 masks"):
        mask_scores([NONEMPTY_MASK], [NONEMPTY_MASK] * 2)


def test_unknown_metric_is_rejected():
    with pytest.raises(ValueError, match="metric must be one of"):
        mask_scorer("iou")
