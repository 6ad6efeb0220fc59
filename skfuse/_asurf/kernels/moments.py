"""Assignment of points to visual words, and the moments of their residuals.

`points` is a float32 array of shape (n_dimensions, n_points), so that loops over points vectorize.
"""

import numpy as np

from .jit import compile_inline, compile_kernel

_ZERO = np.float32(0)
_MIN_LOG_RATIO = np.float32(-30)  # Avoids subnormal numbers, which are slow.


def compute_soft_moments(
    points: np.ndarray,
    centers: np.ndarray,
    variances: np.ndarray,
    priors: np.ndarray,
    temperature: float,
) -> np.ndarray:
    """Return moments weighted by the responsibilities of a diagonal Gaussian mixture.

    `temperature` multiplies the variances. The result has shape (n_words, 1 + 2 * n_dimensions):
    each word's total responsibility, sums of residuals, and sums of squared residuals.
    """
    n_dimensions, n_points = points.shape
    moments = np.empty((len(centers), 1 + 2 * n_dimensions), np.float32)
    scratch = np.zeros((len(centers) + 2, n_points), np.float32)
    _accumulate_soft_moments(points, centers, variances, priors, temperature, scratch, moments)
    return moments


@compile_kernel
def _accumulate_soft_moments(
    points: np.ndarray,
    centers: np.ndarray,
    variances: np.ndarray,
    priors: np.ndarray,
    temperature: float,
    scratch: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Fill `moments`. `scratch` is zeroed, with one row for each word and two more rows."""
    n_dimensions, n_points = points.shape
    n_words = len(centers)
    max_log_densities = scratch[n_words]
    normalizers = scratch[n_words + 1]

    # The log-density of each point under each word, up to a constant.
    for word in range(n_words):
        log_densities = scratch[word]
        peak_density = np.float64(priors[word])
        for axis in range(n_dimensions):
            peak_density /= np.sqrt(variances[word, axis])
            weight = np.float32(-0.5 / (temperature * variances[word, axis]))
            _add_squared_residuals(points[axis], centers[word, axis], weight, log_densities)
        log_peak_density = np.float32(np.log(peak_density))
        for i in range(n_points):
            log_densities[i] += log_peak_density
            max_log_densities[i] = (
                log_densities[i] if word == 0 else max(max_log_densities[i], log_densities[i])
            )

    # The numerators and the denominator of the softmax over words.
    for word in range(n_words):
        for i in range(n_points):
            scratch[word, i] = np.exp(max(scratch[word, i] - max_log_densities[i], _MIN_LOG_RATIO))
            normalizers[i] += scratch[word, i]

    for word in range(n_words):
        responsibilities = scratch[word]
        soft_count = _ZERO
        for i in range(n_points):
            responsibilities[i] /= normalizers[i]
            soft_count += responsibilities[i]
        moments[word, 0] = soft_count
        for axis in range(n_dimensions):
            first_moment = _ZERO
            second_moment = _ZERO
            for i in range(n_points):
                residual = points[axis, i] - centers[word, axis]
                first_moment += responsibilities[i] * residual
                second_moment += responsibilities[i] * residual * residual
            moments[word, 1 + axis] = first_moment
            moments[word, 1 + n_dimensions + axis] = second_moment


def compute_hard_moments(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Assign each point to the nearest word, and return the counts and the sums of residuals.

    The result has shape (n_words, 1 + n_dimensions).
    """
    n_dimensions, n_points = points.shape
    moments = np.zeros((len(centers), 1 + n_dimensions), np.float32)
    scratch = np.zeros((2, n_points), np.float32)
    nearest_words = np.empty(n_points, np.uint32)
    _accumulate_hard_moments(points, centers, scratch, nearest_words, moments)
    return moments


@compile_kernel
def _accumulate_hard_moments(
    points: np.ndarray,
    centers: np.ndarray,
    scratch: np.ndarray,
    nearest_words: np.ndarray,
    moments: np.ndarray,
) -> None:
    n_dimensions, n_points = points.shape
    min_distances = scratch[0]
    distances = scratch[1]
    for word in range(len(centers)):
        for axis in range(n_dimensions):
            _add_squared_residuals(points[axis], centers[word, axis], np.float32(1), distances)
        for i in range(n_points):
            if (word == 0) | (distances[i] < min_distances[i]):
                min_distances[i] = distances[i]
                nearest_words[i] = word
            distances[i] = 0
    for i in range(n_points):
        nearest_word = nearest_words[i]
        moments[nearest_word, 0] += 1
        for axis in range(n_dimensions):
            moments[nearest_word, 1 + axis] += points[axis, i] - centers[nearest_word, axis]


@compile_inline
def _add_squared_residuals(
    values: np.ndarray, center: np.float32, weight: np.float32, out: np.ndarray
) -> None:
    for i in range(len(out)):
        out[i] += weight * (values[i] - center) * (values[i] - center)
