"""No word of a vocabulary is estimated from fewer than five images."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.metrics import pairwise_distances_argmin_min

from skfuse import HessianASURFExtractor
from skfuse._asurf.vocabulary_fitting import fit_vocabulary

ENCODINGS = ["words", "vlad", "fisher"]


def make_features(n_outlier_images):
    """Return 20 features for each of 30 images, of which the first few lie far from the rest."""
    image_codes = np.repeat(np.arange(30), 20)
    features = np.random.default_rng(0).normal(size=(len(image_codes), 4)).astype(np.float32)
    features[image_codes < n_outlier_images, 1] += 40
    return features, image_codes


def count_outlier_words(vocabulary, outlier_features):
    outlier_center = (outlier_features.mean(axis=0) - vocabulary.mean) @ vocabulary.projection
    return (np.linalg.norm(vocabulary.centers - outlier_center, axis=1) < 0.2).sum()


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(("n_outlier_images", "expected_count"), [(1, 0), (4, 0), (5, 1)])
def test_cluster_becomes_word_only_with_five_images(encoding, n_outlier_images, expected_count):
    features, image_codes = make_features(n_outlier_images)
    is_outlier = image_codes < n_outlier_images
    features[is_outlier] = features[0]
    vocabulary = fit_vocabulary(features, image_codes, 1, 4, encoding, seed=0)
    assert count_outlier_words(vocabulary, features[is_outlier]) == expected_count


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_no_word_equals_a_descriptor_when_words_outnumber_descriptors(encoding):
    features, image_codes = make_features(0)
    vocabulary = fit_vocabulary(features[:120], image_codes[:120], 1, 128, encoding, seed=0)
    points = (features[:120] - vocabulary.mean) @ vocabulary.projection
    assert len(vocabulary.centers) == 128
    assert pairwise_distances_argmin_min(vocabulary.centers, points)[1].min() > 0.01


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_vocabulary_of_frequent_words_is_unchanged(encoding):
    features, image_codes = make_features(0)
    expected = fit_vocabulary(features, np.zeros_like(image_codes), 1, 4, encoding, seed=0)
    actual = fit_vocabulary(features, image_codes, 1, 4, encoding, seed=0)
    np.testing.assert_equal(actual, expected)


def test_repeats_of_an_image_count_once():
    rng = np.random.default_rng(0)
    textures = gaussian_filter(rng.normal(size=(5, 64, 64, 1)), (0, 2, 2, 0))
    tints = rng.uniform(60, 200, (5, 1, 1, 3))
    images = list((tints + 100 * textures).clip(0, 255).astype(np.uint8))
    extractor = HessianASURFExtractor(
        image_size=64, max_keypoints=4, encoding="words", n_words=20, cache=False
    )
    centers = extractor.fit(images * 5).vocabulary_["centers"]
    assert len(np.unique(centers, axis=0)) <= 4  # 20 descriptors, at least five for each word.
