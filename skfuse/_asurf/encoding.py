"""Encoding of an image's local features as one vector: Fisher vector, VLAD or bag of words.

Matrix products are written as loops. `@` would start BLAS threads, which then busy-wait on the
cores that the next network needs.
"""

import numpy as np

from .kernels.jit import as_kernel_input, compile_kernel
from .kernels.moments import compute_hard_moments, compute_soft_moments
from .kernels.quantization import DEQUANTIZATION_TABLE
from .types import Vocabulary

# Softer assignments make Fisher vectors less sensitive to image noise.
_ASSIGNMENT_TEMPERATURE = 4.0


def encode_features(
    quantized_features: np.ndarray, vocabulary: Vocabulary, encoding: str
) -> np.ndarray:
    """Encode one image's local features as a float32 unit vector, or zeros if there are none."""
    quantized_features = as_kernel_input(quantized_features, np.int8)
    feature_means = as_kernel_input(vocabulary.mean, np.float32)
    projection = as_kernel_input(vocabulary.projection, np.float32)
    n_points = len(quantized_features)
    column_buffer = np.empty(n_points, np.float32)
    points = np.zeros((projection.shape[1], n_points), np.float32)
    _project_features(quantized_features, feature_means, projection, column_buffer, points)
    return encode_points(points, vocabulary, encoding)


def encode_points(points: np.ndarray, vocabulary: Vocabulary, encoding: str) -> np.ndarray:
    """Encode projected features of shape (n_dimensions, n_points)."""
    centers = as_kernel_input(vocabulary.centers, np.float32)
    if encoding == "fisher":
        variances = as_kernel_input(vocabulary.variances, np.float32)
        priors = as_kernel_input(vocabulary.priors, np.float32)
        moments = compute_soft_moments(points, centers, variances, priors, _ASSIGNMENT_TEMPERATURE)
        vector = np.empty(2 * centers.size, np.float32)
        _compute_fisher_vector(moments, variances, priors, vector)
    elif encoding == "vlad":
        vector = compute_hard_moments(points, centers)[:, 1:].flatten()
    else:
        vector = compute_hard_moments(points, centers)[:, 0].flatten()
    _normalize_vector(vector)
    return vector


@compile_kernel
def _project_features(
    quantized_features: np.ndarray,
    feature_means: np.ndarray,
    projection: np.ndarray,
    centered_column: np.ndarray,
    points: np.ndarray,
) -> None:
    """Dequantize, center and project the features, and add the transposed result to `points`."""
    n_points = len(quantized_features)
    for column in range(len(feature_means)):
        for i in range(n_points):
            table_index = np.uint8(quantized_features[i, column])
            centered_column[i] = DEQUANTIZATION_TABLE[table_index] - feature_means[column]
        for axis in range(len(points)):
            weight = projection[column, axis]
            if weight != 0:  # The projection is block-diagonal.
                for i in range(n_points):
                    points[axis, i] += weight * centered_column[i]


@compile_kernel
def _compute_fisher_vector(
    moments: np.ndarray, variances: np.ndarray, priors: np.ndarray, out: np.ndarray
) -> None:
    """Write the gradients for each word's mean and standard deviation (Perronnin et al., 2010)."""
    n_words, n_dimensions = variances.shape
    for word in range(n_words):
        soft_count = moments[word, 0]
        prior = priors[word]
        for axis in range(n_dimensions):
            first_moment = moments[word, 1 + axis]
            second_moment = moments[word, 1 + n_dimensions + axis]
            variance = variances[word, axis]
            out[2 * word * n_dimensions + axis] = first_moment / np.sqrt(variance * prior)
            deviation_gradient = (second_moment / variance - soft_count) / np.sqrt(2 * prior)
            out[(2 * word + 1) * n_dimensions + axis] = deviation_gradient


@compile_kernel
def _normalize_vector(vector: np.ndarray) -> None:
    """Apply a signed square root, which damps repeated patterns, and L2 normalization, in place."""
    l1_norm = 1e-24
    for i in range(len(vector)):
        l1_norm += abs(vector[i])
    for i in range(len(vector)):
        vector[i] = np.copysign(np.sqrt(abs(vector[i]) / l1_norm), vector[i])
