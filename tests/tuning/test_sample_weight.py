import numpy as np
import pytest

from skfuse import FineTunedClassifier

LABELS = np.arange(8) % 2


def fit_head(cnn, images, sample_weight=None):
    model = FineTunedClassifier(cnn, n_epochs=1, cache=False)
    return model.fit(images, LABELS, sample_weight).head_["weight"]


def test_equal_weights_give_the_unweighted_model(cnn, lesions):
    images = lesions.images[:8]
    weighted_head = fit_head(cnn, images, sample_weight=np.full(8, 4.0))
    np.testing.assert_array_equal(weighted_head, fit_head(cnn, images))


def test_image_of_zero_weight_is_never_sampled(cnn, lesions):
    weights = np.array([0, 0, 1, 1, 1, 1, 1, 1])
    replaced_images = lesions.images[[8, 9, 2, 3, 4, 5, 6, 7]]
    np.testing.assert_array_equal(
        fit_head(cnn, lesions.images[:8], sample_weight=weights),
        fit_head(cnn, replaced_images, sample_weight=weights),
    )


def test_class_without_weight_is_rejected(cnn, lesions):
    with pytest.raises(ValueError, match="more than 0 in each class"):
        fit_head(cnn, lesions.images[:8], sample_weight=LABELS)
