"""Microaggregation: clusters with enough groups for their statistics to be stored in a model."""

import numpy as np
from scipy.spatial.distance import cdist

MIN_LESIONS = 5  # No stored statistic may be computed from fewer lesions.


def merge_small_clusters(
    points: np.ndarray,
    centers: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    min_groups: int,
) -> np.ndarray:
    """Return cluster labels under which every nonempty cluster has at least `min_groups` groups.

    The points of the smallest cluster are reassigned to the nearest remaining `centers`, until
    that is true or one cluster remains. `labels` and `groups` have shape (n_points,), and contain
    nonnegative integers.
    """
    cluster_count = len(centers)
    labels = labels.astype(np.int64)
    while True:
        # Each distinct (group, cluster) pair, encoded as one integer.
        pair_codes = np.unique(groups * cluster_count + labels)
        cluster_labels, group_counts = np.unique(pair_codes % cluster_count, return_counts=True)
        if group_counts.min() >= min_groups or len(cluster_labels) == 1:
            return labels
        smallest_index = group_counts.argmin()
        remaining_labels = np.delete(cluster_labels, smallest_index)
        is_reassigned = labels == cluster_labels[smallest_index]
        distances = cdist(points[is_reassigned], centers[remaining_labels])
        labels[is_reassigned] = remaining_labels[distances.argmin(axis=1)]


def compute_cluster_means(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the mean of each nonempty cluster's points, in the order of the sorted labels."""
    return np.stack([points[labels == label].mean(axis=0) for label in np.unique(labels)])
