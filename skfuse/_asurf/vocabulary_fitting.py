"""Fitting of a visual vocabulary to a sample of local features."""

import warnings

import numpy as np
from scipy.linalg import block_diag
from sklearn.metrics import pairwise_distances_argmin
from threadpoolctl import threadpool_limits

from .._utils.microaggregation import MIN_LESIONS, compute_cluster_means, merge_small_clusters
from .kernels.jit import as_kernel_input
from .kernels.moments import compute_soft_moments
from .types import Vocabulary

_N_DIMENSIONS = 20
_GRADIENT_WEIGHT = 0.5  # Words depend more on color and geometry than on gradients.
_N_ITERATIONS = 25
_MIN_VARIANCE = 0.01  # Of standardized features; keeps a word from collapsing onto a few points.
_BATCH_SIZE = 512  # This many points and their responsibilities fit in the CPU cache.
_EPSILON = np.float32(1e-12)

type _WordParameters = tuple[np.ndarray, np.ndarray, np.ndarray]  # Centers, variances, priors.


def fit_vocabulary(
    features: np.ndarray,
    image_codes: np.ndarray,
    n_gradient_columns: int,
    n_words: int,
    encoding: str,
    seed: int,
) -> Vocabulary:
    """Fit k-means, or for Fisher vectors a Gaussian mixture, to float32 local features.

    `image_codes` identifies the image of each row of `features`. Every word is estimated from at
    least `MIN_LESIONS` images, if there are that many.
    """
    if len(features) == 0:
        features = np.zeros((1, features.shape[1]), np.float32)
    feature_means = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    centered_features = features - feature_means
    projection = _fit_projection(centered_features, n_gradient_columns)
    points = centered_features @ projection
    # With fewer points than words, points are repeated, so that the vector keeps its length.
    points = np.resize(points, (max(len(points), n_words), points.shape[1]))
    fit_words = _fit_mixture if encoding == "fisher" else _fit_kmeans
    vocabulary = Vocabulary(feature_means, projection, *fit_words(points, n_words, seed))
    if len(np.unique(image_codes)) < MIN_LESIONS:
        return vocabulary
    return _merge_rare_words(vocabulary, points[: len(features)], image_codes, encoding)


def _merge_rare_words(
    vocabulary: Vocabulary, points: np.ndarray, image_codes: np.ndarray, encoding: str
) -> Vocabulary:
    """Merge the words that occur in fewer than `MIN_LESIONS` images into their neighbors."""
    n_words = len(vocabulary.centers)
    labels = _assign_words(points, vocabulary, encoding)
    labels = merge_small_clusters(points, vocabulary.centers, labels, image_codes, MIN_LESIONS)
    _, labels, point_counts = np.unique(labels, return_inverse=True, return_counts=True)
    if len(point_counts) == n_words:
        return vocabulary
    centers = compute_cluster_means(points, labels)
    variances = np.ones_like(centers)
    if encoding == "fisher":
        squared_residuals = (points - centers[labels]) ** 2
        variances = np.maximum(compute_cluster_means(squared_residuals, labels), _MIN_VARIANCE)
    # The remaining words repeat, so that the vector keeps its length. Repeats split their prior.
    word_indices = np.arange(n_words) % len(centers)
    counts_per_repeat = point_counts / np.bincount(word_indices)
    return vocabulary._replace(
        centers=centers[word_indices],
        variances=variances[word_indices],
        priors=_compute_priors(counts_per_repeat[word_indices]),
    )


def _assign_words(points: np.ndarray, vocabulary: Vocabulary, encoding: str) -> np.ndarray:
    """Return the index of each point's nearest word, or for a mixture its most probable one."""
    if encoding != "fisher":
        return pairwise_distances_argmin(points, vocabulary.centers)
    # `costs` is -2 times the Gaussian log-density, up to a constant.
    precisions = 1 / vocabulary.variances
    weighted_centers = vocabulary.centers * precisions
    word_offsets = (vocabulary.centers * weighted_centers - np.log(precisions)).sum(axis=1)
    costs = points**2 @ precisions.T - 2 * points @ weighted_centers.T + word_offsets
    return np.argmin(costs - 2 * np.log(vocabulary.priors), axis=1)


def _fit_kmeans(points: np.ndarray, n_words: int, seed: int) -> _WordParameters:
    """Fit k-means. The variances are all 1."""
    from sklearn.cluster import KMeans

    # With several threads the order of the sums varies, so `seed` would not fix the result.
    with threadpool_limits(1, "openmp"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Number of distinct clusters")
        kmeans = KMeans(n_words, max_iter=_N_ITERATIONS, random_state=seed).fit(points)
    centers = kmeans.cluster_centers_
    point_counts = np.bincount(kmeans.labels_, minlength=n_words)
    return centers, np.ones_like(centers), _compute_priors(point_counts)


def _fit_mixture(points: np.ndarray, n_words: int, seed: int) -> _WordParameters:
    """Fit a diagonal Gaussian mixture by expectation-maximization.

    scikit-learn's GaussianMixture takes nearly twice as long (0.41 s against 0.22 s for 50,000
    points and 24 words), and its mean log-likelihood is within 0.04.
    """
    from sklearn.cluster import kmeans_plusplus

    centers, _ = kmeans_plusplus(points, n_words, random_state=seed)
    variances = np.ones_like(centers)
    priors = _compute_priors(np.zeros(n_words))
    batch_starts = range(0, len(points), _BATCH_SIZE)
    point_batches = [points[start : start + _BATCH_SIZE].T.copy() for start in batch_starts]
    for _ in range(_N_ITERATIONS):
        centers = as_kernel_input(centers, np.float32)
        variances = as_kernel_input(variances, np.float32)
        priors = as_kernel_input(priors, np.float32)
        batch_moments = [
            compute_soft_moments(batch, centers, variances, priors, temperature=1.0)
            for batch in point_batches
        ]
        moments = np.sum(batch_moments, axis=0)
        soft_counts = moments[:, :1]
        first_moments, second_moments = np.hsplit(moments[:, 1:], 2)
        center_shifts = first_moments / (soft_counts + _EPSILON)  # Zero for an empty word.
        centers = centers + center_shifts
        variances = second_moments / (soft_counts + _EPSILON) - center_shifts**2
        variances = np.maximum(variances, _MIN_VARIANCE)
        priors = _compute_priors(soft_counts[:, 0])
    return centers, variances, priors


def _compute_priors(point_counts: np.ndarray) -> np.ndarray:
    """Return the words' relative frequencies, with add-one smoothing."""
    smoothed_counts = point_counts + 1
    return (smoothed_counts / smoothed_counts.sum()).astype(np.float32)


def _fit_projection(centered_features: np.ndarray, n_gradient_columns: int) -> np.ndarray:
    """Return a block-diagonal PCA whitening, of the gradient columns and of the other columns.

    In a joint PCA, the many gradient columns would dominate the few color columns.
    """
    other_components = _fit_whitening(centered_features[:, n_gradient_columns:])
    gradient_components = _fit_whitening(centered_features[:, :n_gradient_columns])
    gradient_components = gradient_components[:, : _N_DIMENSIONS - len(other_components)]
    return block_diag(_GRADIENT_WEIGHT * gradient_components, other_components).astype(np.float32)


def _fit_whitening(centered_features: np.ndarray) -> np.ndarray:
    """Return the PCA whitening of the standardized columns, by descending variance."""
    n_samples = len(centered_features)
    covariance = (centered_features.T @ centered_features).astype(np.float64) / n_samples
    standard_deviations = np.sqrt(np.diag(covariance) + 1e-6)
    correlation = covariance / np.outer(standard_deviations, standard_deviations)
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    # LAPACK's signs are arbitrary, so make each vector's largest element positive.
    eigenvectors *= np.where(eigenvectors.max(axis=0) < -eigenvectors.min(axis=0), -1, 1)
    components = eigenvectors / standard_deviations[:, None] / np.sqrt(eigenvalues + _MIN_VARIANCE)
    return components[:, ::-1]
