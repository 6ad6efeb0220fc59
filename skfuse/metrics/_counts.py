"""Segmentation metrics from pixel-wise confusion counts.

`counts` has shape (n_images, 4): true positives, false positives, false negatives, true negatives.
"""

import numpy as np

_ISIC_JACCARD_THRESHOLD = 0.65  # of ISIC 2018 Task 1


def count_confusion(true_mask: np.ndarray, predicted_mask: np.ndarray) -> tuple[int, int, int, int]:
    """Return one row of `counts` from two boolean masks of equal shape."""
    true_positives = int(np.count_nonzero(true_mask & predicted_mask))
    false_positives = int(np.count_nonzero(predicted_mask)) - true_positives
    false_negatives = int(np.count_nonzero(true_mask)) - true_positives
    true_negatives = true_mask.size - true_positives - false_positives - false_negatives
    return true_positives, false_positives, false_negatives, true_negatives


def compute_jaccard(counts: np.ndarray) -> np.ndarray:
    """Return each image's Jaccard index (intersection over union)."""
    return compute_all_scores(counts)["jaccard"]


def compute_all_scores(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Return each metric with shape (n_images,). 0/0 is 1 if the masks are equal, and else 0."""
    tp, fp, fn, tn = counts.astype(np.float64).T
    fraction_by_metric = {  # (numerator, denominator)
        "jaccard": (tp, tp + fp + fn),
        "dice": (2 * tp, 2 * tp + fp + fn),
        "accuracy": (tp + tn, tp + fp + fn + tn),
        "precision": (tp, tp + fp),
        "sensitivity": (tp, tp + fn),
        "specificity": (tn, tn + fp),
        "matthews": (tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))),
    }
    are_masks_equal = fp + fn == 0
    scores = {}
    for metric, (numerator, denominator) in fraction_by_metric.items():
        fallback_scores = are_masks_equal.astype(np.float64)
        scores[metric] = np.divide(
            numerator, denominator, out=fallback_scores, where=denominator > 0
        )
    jaccard = scores["jaccard"]
    scores["thresholded_jaccard"] = np.where(jaccard < _ISIC_JACCARD_THRESHOLD, 0.0, jaccard)
    return scores
