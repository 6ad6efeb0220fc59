import numpy as np
import pytest
from scipy.ndimage import binary_fill_holes, gaussian_filter, label
from scipy.special import expit

from skfuse._segmentation import postprocessing
from skfuse._segmentation.postprocessing import (
    BinarizationConfig,
    binarize_logits,
    find_best_threshold,
)

AUTO_CONFIG = BinarizationConfig(threshold="auto", connected=True)


def make_random_logits(seed):
    smooth_noise = gaussian_filter(np.random.default_rng(seed).normal(size=(40, 50)), 2)
    return (3 * smooth_noise / smooth_noise.std()).astype(np.float32)


def compute_expected_jaccard(logits, logit_threshold):
    probabilities = expit(logits / postprocessing._TEMPERATURE)
    mask = logits > logit_threshold
    intersection = probabilities[mask].sum()
    return intersection / (mask.sum() + probabilities.sum() - intersection)


@pytest.mark.parametrize("size", [(40, 50), (21, 33), (300, 170)])
@pytest.mark.parametrize("seed", range(8))
def test_connected_mask_has_one_component_and_no_holes(seed, size):
    mask = binarize_logits(make_random_logits(seed), AUTO_CONFIG, size)
    _, n_components = label(mask)
    assert mask.shape == size
    assert n_components == 1
    np.testing.assert_array_equal(binary_fill_holes(mask), mask)


def test_auto_threshold_maximizes_expected_jaccard_index():
    logits = make_random_logits(0).clip(-3.9)
    expected = max(compute_expected_jaccard(logits, value) for value in np.linspace(-4, 4, 400))
    actual = compute_expected_jaccard(logits, find_best_threshold(logits))
    assert actual == pytest.approx(expected, abs=1e-3)


def test_auto_threshold_gives_empty_mask_without_lesion():
    logits = np.full((20, 20), -9, np.float32)
    assert not binarize_logits(logits, AUTO_CONFIG, (20, 20)).any()


def test_auto_threshold_detects_low_probability_lesion():
    logits = np.full((20, 20), -9, np.float32)
    logits[5:9, 5:9] = -1
    assert binarize_logits(logits, AUTO_CONFIG, (20, 20)).sum() == 16
    assert not binarize_logits(logits, AUTO_CONFIG._replace(threshold=0.5), (20, 20)).any()
