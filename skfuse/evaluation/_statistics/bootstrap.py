"""The cluster bootstrap, and 95% confidence intervals from its samples.

Whole groups (lesions or patients) are resampled, so the images of one group never count as
independent. A resample is a row of `group_weights`: how often each group was drawn.

The constants were tuned for coverage, on other simulations than those of benchmarks/study.py.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtrit

# A metric's typical variance, relative to that of a proportion. The default is 1.
PRIOR_VARIANCE_RATIOS = {"auc": 0.25, "average_precision": 0.4}

_MIN_GROUP_COUNT = 5  # below which the bootstrap variance is uninformative
_NOISE_INFLATION = 0.08  # because the distribution of the calibration gaps is an estimate too
_EPSILON = 1e-12
_RESAMPLE_BATCH_SIZE = 100
_CANDIDATE_COUNT = 81  # of calibration errors that are tested for an interval


def run_bootstrap(
    statistic: Callable[[np.ndarray], np.ndarray], group_count: int, n_resamples: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Evaluate `statistic` on the data and on `n_resamples` resamples of its groups.

    `statistic` maps group weights of shape (batch_size, group_count) to values of shape
    (batch_size, n_values). Return the estimates, of shape (n_values,), and the bootstrap samples,
    of shape (n_resamples, n_values).
    """
    rng = np.random.default_rng(seed)
    batches = []
    with np.errstate(invalid="ignore", divide="ignore"):  # A resample may lack a class.
        for batch_start in range(0, n_resamples, _RESAMPLE_BATCH_SIZE):
            batch_size = min(_RESAMPLE_BATCH_SIZE, n_resamples - batch_start)
            batches.append(statistic(_draw_group_weights(rng, group_count, batch_size)))
        estimates = statistic(np.ones((1, group_count)))[0]
    return estimates, np.concatenate(batches)


def _draw_group_weights(rng: np.random.Generator, group_count: int, batch_size: int) -> np.ndarray:
    """Return multinomial counts of shape (batch_size, group_count), in column-major order."""
    drawn_groups = rng.integers(group_count, size=(batch_size, group_count))
    flat_indices = drawn_groups * batch_size + np.arange(batch_size)[:, None]
    draw_counts = np.bincount(flat_indices.ravel(), minlength=flat_indices.size)
    return draw_counts.reshape(group_count, batch_size).T.astype(float)


def sum_by_group_and_bin(
    groups: np.ndarray, bin_indices: np.ndarray, shape: tuple[int, int], values: np.ndarray
) -> csr_array:
    """Sum per-sample `values` into a sparse matrix whose `shape` is (n_groups, n_bins).

    ``group_weights @ matrix`` is then the sum of each bin in each resample.
    """
    nonzero_indices = np.flatnonzero(values)
    coordinates = (groups[nonzero_indices], bin_indices[nonzero_indices])
    return csr_array((values[nonzero_indices].astype(float), coordinates), shape)


def estimate_variance(bootstrap_samples: np.ndarray, group_count: float) -> float:
    """Estimate a metric's variance from its finite samples, with Bessel's correction."""
    finite_samples = bootstrap_samples[np.isfinite(bootstrap_samples)]
    if min(len(finite_samples), group_count) <= 1:
        return 0
    return float(finite_samples.var() * group_count / (group_count - 1))


def shrink_variance(
    estimate: float, variance: float, group_count: float, prior_ratio: float
) -> float:
    """Shrink `variance` toward `prior_ratio` times the variance of a proportion.

    The variance of a high score comes from a few misclassified groups, which a small sample may
    lack. The prior has the weight of one such group.
    """
    if not variance > _EPSILON:
        return 0.0
    effective_error_count = min(estimate, 1 - estimate) ** 2 / variance
    prior_variance = prior_ratio * estimate * (1 - estimate) / group_count
    return (effective_error_count * variance + prior_variance) / (effective_error_count + 1)


def estimate_macro_variance(
    estimates: np.ndarray,
    bootstrap_samples: np.ndarray,
    variances: np.ndarray,
    group_counts: np.ndarray,
    prior_ratio: float,
) -> float:
    """Estimate the variance of the unweighted mean of a metric over the classes.

    `bootstrap_samples` has shape (n_resamples, n_classes), and the other arrays (n_classes,). The
    bootstrap underestimates the variance of a class that has few groups or no errors, so such a
    class gets a prior variance.
    """
    imputed_samples = np.where(np.isnan(bootstrap_samples), estimates, bootstrap_samples)
    smoothed_estimates = (estimates * group_counts + 0.5) / (group_counts + 1)  # Jeffreys prior
    prior_variances = prior_ratio * smoothed_estimates * (1 - smoothed_estimates) / group_counts
    needs_prior = (group_counts < _MIN_GROUP_COUNT) | (variances < _EPSILON)
    class_variances = np.where(needs_prior, prior_variances, variances)
    missing_variances = np.maximum(class_variances - imputed_samples.var(axis=0), 0)
    missing_variance = missing_variances.sum() / len(group_counts) ** 2
    return float(imputed_samples.mean(axis=1).var() + missing_variance)


def compute_wilson_interval(
    estimate: float, variance: float, group_count: float, prior_ratio: float = 1
) -> tuple[float, float]:
    """Return the Wilson (1927) score interval, at the effective sample size of `variance`.

    A percentile interval would have zero width for a small class without errors. If `variance` is
    0, the sample size is `group_count` divided by `prior_ratio`.
    """
    if np.isnan(estimate):
        return np.nan, np.nan
    bernoulli_variance = estimate * (1 - estimate)
    if group_count < _MIN_GROUP_COUNT:
        z_squared_over_n = 1.96**2 / group_count
    else:
        has_variance = min(bernoulli_variance, variance) > _EPSILON
        sample_size = bernoulli_variance / variance if has_variance else group_count / prior_ratio
        z_squared_over_n = stdtrit(group_count - 1, 0.975) ** 2 / sample_size
    center = estimate + z_squared_over_n / 2
    half_width = np.sqrt(max(z_squared_over_n * bernoulli_variance, 0) + z_squared_over_n**2 / 4)
    low = (center - half_width) / (1 + z_squared_over_n)
    high = (center + half_width) / (1 + z_squared_over_n)
    return float(np.clip(low, 0, estimate)), min(max(high, estimate), 1)


def compute_calibration_interval(
    gaps: np.ndarray, bootstrap_samples: np.ndarray, group_count: int
) -> tuple[float, float]:
    """Return an interval for the calibration error, which is the sum of the absolute `gaps`.

    `gaps` has shape (n_bins,), and `bootstrap_samples` (n_resamples, n_bins). Noise biases the sum
    upward, so the interval inverts a test: it contains each candidate error under which the
    observed sum is plausible. A sum above a candidate is never rejected as too small, and the
    upper tail gets the remainder of the 5%.
    """
    observed_error = np.abs(gaps).sum()
    if np.isnan(observed_error):
        return np.nan, np.nan
    noise = np.nan_to_num(bootstrap_samples - gaps)  # A resample may have no sample to score.
    max_noise = np.abs(noise).sum(axis=1).max()
    if group_count < _MIN_GROUP_COUNT or min(observed_error, max_noise) < _EPSILON:
        return compute_wilson_interval(min(observed_error, 1), 0, group_count)

    min_candidate = max(observed_error - max_noise, 0)
    max_candidate = min(observed_error + max_noise, 1)
    candidates, step = np.linspace(min_candidate, max_candidate, _CANDIDATE_COUNT, retstep=True)
    gap_scales = (candidates / observed_error)[:, None, None]
    noise_scales = 1 + _NOISE_INFLATION * gap_scales.clip(max=1)
    # Shape (n_candidates, n_resamples)
    simulated_errors = np.abs(gap_scales * gaps + noise * noise_scales).sum(axis=2)
    # Gaps that noise has reduced overstate the bias, so the upper bound assumes only half of it.
    biases = simulated_errors.mean(axis=1) - candidates
    debiased_errors = simulated_errors - biases[:, None] / 2

    lower_tails = np.minimum((debiased_errors < candidates[:, None]).mean(axis=1), 0.025)
    lower_p_values = (debiased_errors < observed_error).mean(axis=1)
    passes_lower_test = lower_p_values >= np.maximum(lower_tails, _EPSILON)
    passes_lower_test |= candidates <= observed_error
    passes_upper_test = (simulated_errors < observed_error).mean(axis=1) <= 0.95 + lower_tails
    accepted_errors = np.r_[observed_error, candidates[passes_lower_test & passes_upper_test]]
    return max(accepted_errors.min() - step / 2, 0), min(accepted_errors.max() + step / 2, 1)
