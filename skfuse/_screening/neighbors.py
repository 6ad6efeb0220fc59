"""Distance from the training data, which is summarized by centroids of several lesions each."""

import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import euclidean_distances
from sklearn.utils.extmath import randomized_svd, row_norms
from threadpoolctl import ThreadpoolController

from .._utils.microaggregation import MIN_LESIONS, compute_cluster_means, merge_small_clusters

_MAX_AXES = 64
_MAX_AXIS_VALUES = 300_000  # 0.6 MB in float16
_MAX_CENTROIDS = 200
_SAMPLES_PER_LESION = 6  # assumed without groups: several images, and augmented copies of each
# New lesions vary mostly along the axes, and out-of-distribution images orthogonally to them.
_SUBSPACE_WEIGHT = 0.3
_FOLD_COUNT = 5
_BATCH_SIZE = 1024


class NeighborIndex(NamedTuple):
    """A standardization of the features, a subspace, and reference points in that subspace.

    The field names are stored in model files.
    """

    mean: np.ndarray  # (n_columns,)
    scale: np.ndarray  # (n_columns,)
    axes: np.ndarray  # (n_columns, n_axes)
    points: np.ndarray  # (n_points, n_axes)
    n_neighbors: int
    subspace_weight: float  # of the squared distance from the points, relative to the residual's

    def compute_distances(self, samples: np.ndarray) -> np.ndarray:
        """Return each sample's weighted root mean square distance from its nearest points."""
        distances = np.empty(len(samples))
        for start in range(0, len(samples), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            distances[batch] = self._compute_squared_distances(samples[batch])
        return np.sqrt(distances)

    def _compute_squared_distances(self, samples: np.ndarray) -> np.ndarray:
        axes = self.axes.astype(np.float32)
        standardized = (samples - self.mean) / self.scale
        scores = standardized @ axes
        squared_residuals = row_norms(standardized - scores @ axes.T, squared=True)
        point_distances = euclidean_distances(scores, self.points, squared=True)
        neighbor_distances = np.sort(point_distances, axis=1)[:, : self.n_neighbors]
        return self.subspace_weight * neighbor_distances.mean(axis=1) + squared_residuals


def fit_neighbor_index(samples: np.ndarray, groups: np.ndarray | None) -> NeighborIndex:
    """Summarize `samples` by centroids that each average at least `MIN_LESIONS` lesions.

    The axes are computed from the centroids, not from `samples`, so that an outlying lesion cannot
    get an axis of its own. Too few lesions for two centroids give one.
    """
    lesion_means = samples
    min_size = MIN_LESIONS * _SAMPLES_PER_LESION
    if groups is not None:
        lesion_means = compute_cluster_means(samples, groups)
        min_size = MIN_LESIONS
    # Weighted like the centroids; otherwise their difference would isolate the repeated lesions.
    mean = lesion_means.mean(axis=0)
    scale = _compute_scale(samples)
    centroids = _compute_centroids((lesion_means - mean) / scale, min_size)
    axes = _compute_axes(centroids).astype(np.float16)
    points = centroids @ axes.astype(np.float32)
    return NeighborIndex(mean, scale, axes, points, n_neighbors=1, subspace_weight=_SUBSPACE_WEIGHT)


def compute_held_out_distances(samples: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return each sample's distance from an index that was fitted without its lesion.

    Similar samples are held out together, since they may show one lesion whatever `groups` is.
    """
    standardized = (samples - samples.mean(axis=0)) / _compute_scale(samples)
    dendrogram = linkage(standardized @ _compute_axes(standardized), "ward")
    cluster_count = max(_FOLD_COUNT, len(samples) // _SAMPLES_PER_LESION)
    cluster_labels = fcluster(dendrogram, cluster_count, "maxclust")
    fold_indices = np.unique(cluster_labels, return_inverse=True)[1] % _FOLD_COUNT
    distances = np.zeros(len(samples))
    for fold_index in np.unique(fold_indices):
        is_held_out = fold_indices == fold_index
        is_training = _select_training_samples(is_held_out, groups)
        if is_training.any():
            training_groups = None if groups is None else groups[is_training]
            neighbor_index = fit_neighbor_index(samples[is_training], training_groups)
            distances[is_held_out] = neighbor_index.compute_distances(samples[is_held_out])
    return distances


def _select_training_samples(is_held_out: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Also exclude the held-out lesions' other samples, unless under a quarter would remain."""
    if groups is None:
        return ~is_held_out
    is_other_lesion = ~np.isin(groups, groups[is_held_out])
    return is_other_lesion if is_other_lesion.mean() >= 0.25 else ~is_held_out


def _compute_scale(samples: np.ndarray) -> np.ndarray:
    """Return each column's standard deviation, or infinity for a constant column."""
    return np.where(np.ptp(samples, axis=0), samples.std(axis=0), np.inf)


def _compute_centroids(points: np.ndarray, min_size: int) -> np.ndarray:
    """Cluster `points`, and return the means of clusters of at least `min_size` points."""
    scores = points @ _compute_axes(points)
    # More clusters than can remain, so that merging leaves most of them near `min_size`.
    cluster_count = int(np.clip(2 * len(points) // min_size, 1, _MAX_CENTROIDS))
    # With several threads the summation order varies, and the result is not reproducible.
    with _get_openmp_controller().limit(limits=1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # raised for duplicate points
        kmeans = KMeans(cluster_count, max_iter=20, random_state=0).fit(scores)
    point_indices = np.arange(len(points))
    cluster_labels = merge_small_clusters(
        scores, kmeans.cluster_centers_, kmeans.labels_, point_indices, min_size
    )
    return compute_cluster_means(points, cluster_labels)


@cache
def _get_openmp_controller() -> ThreadpoolController:
    """Scan the loaded libraries once, since that takes longer than clustering a small set."""
    return ThreadpoolController().select(user_api="openmp")


def _compute_axes(points: np.ndarray) -> np.ndarray:
    """Return the leading right singular vectors of `points`, as columns."""
    max_axes = int(np.clip(_MAX_AXIS_VALUES // points.shape[1], 1, _MAX_AXES))
    axis_count = min(max_axes, *points.shape)
    _, _, axes = randomized_svd(points, axis_count, n_iter=1, random_state=0)
    return axes.T
