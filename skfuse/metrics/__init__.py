"""Segmentation metrics, computed for each image and then averaged.

Where a score is 0/0, as with an empty mask, it is 1 if the two masks are equal and otherwise 0.
"""

from ._masks import MASK_METRICS, mask_score, mask_scorer, mask_scores

__all__ = ["MASK_METRICS", "mask_score", "mask_scorer", "mask_scores"]
