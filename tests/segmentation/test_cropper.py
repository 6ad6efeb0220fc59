import copy

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline

from skfuse import FusedClassifier, HybridSegmenter, LesionCropper
from skfuse._segmentation.network import HybridNetwork
from skfuse.io import read_image
from skfuse.model_selection import LesionKFold


class ThresholdSegmenter(BaseEstimator):
    def fit(self, X, y):
        return self

    def predict(self, X):
        return [image[..., 0] < 100 for image in X]

    def __sklearn_is_fitted__(self):
        return True


class CornerSegmenter(HybridSegmenter):
    def predict(self, X):
        return [np.pad(np.ones((4, 4), bool), [(0, 44), (0, 60)])] * len(X)


def crop_image(image, segmenter=None, **params):
    if segmenter is None:
        segmenter = ThresholdSegmenter()
    [image_ref] = LesionCropper(segmenter, **params).fit_transform([image])
    return read_image(image_ref)


def make_crop_pipeline(segmenter, cnn):
    return Pipeline([("crop", LesionCropper(segmenter)), ("cnn", cnn), ("clf", FusedClassifier())])


@pytest.fixture
def image():
    pixels = np.full((100, 200, 3), 200, np.uint8)
    pixels[40:60, 150:190] = 50  # The lesion.
    pixels[2, 2] = 50  # A component that is too small to keep.
    return pixels


def test_crop_is_bounding_box_with_margin(image):
    np.testing.assert_array_equal(crop_image(image, margin=0), image[40:60, 150:190])
    np.testing.assert_array_equal(crop_image(image, margin=0.5), image[30:70, 130:])


def test_blank_mode_sets_background_to_zero(image):
    expected = np.zeros_like(image)
    expected[40:60, 150:190] = 50
    np.testing.assert_array_equal(crop_image(image, mode="blank"), expected)


@pytest.mark.parametrize("mode", ["crop", "blank"])
def test_empty_mask_leaves_image_unchanged(image, mode):
    bright_image = image | 128
    np.testing.assert_array_equal(crop_image(bright_image, mode=mode), bright_image)


def test_search_segments_each_image_once(segmenter, cnn, paths, lesions, monkeypatch):
    batch_sizes = []
    original_forward = HybridNetwork.forward

    def record_forward(self, pixels):
        batch_sizes.append(len(pixels))
        return original_forward(self, pixels)

    monkeypatch.setattr(HybridNetwork, "forward", record_forward)
    pipeline = make_crop_pipeline(FrozenEstimator(segmenter), cnn)
    param_grid = {"crop__mode": ["crop", "blank"], "crop__margin": [0, 0.3]}
    search = GridSearchCV(pipeline, param_grid, cv=LesionKFold(2), error_score="raise")
    search.fit(paths, lesions.target, groups=lesions.groups)
    assert sum(batch_sizes) == len(paths)


def test_segmenter_is_fitted_on_training_fold_only(make_segmenter, cnn, lesions, monkeypatch):
    masks_by_fit = []
    original_fit = HybridSegmenter.fit

    def record_fit(self, X, y):
        masks_by_fit.append(y)
        return original_fit(self, X, y)

    monkeypatch.setattr(HybridSegmenter, "fit", record_fit)
    pipeline = make_crop_pipeline(make_segmenter(n_epochs=1), cnn)
    folds = list(LesionKFold(2).split(lesions.images, lesions.target, lesions.groups))
    fit_params = {"crop__masks": lesions.masks}
    cross_val_score(
        pipeline, lesions.images, lesions.target, cv=folds, params=fit_params, error_score="raise"
    )
    expected = [lesions.masks[train_indices] for train_indices, _ in folds]
    np.testing.assert_equal(masks_by_fit, expected)


def test_unfitted_segmenter_error_suggests_frozen_estimator(make_segmenter, image):
    with pytest.raises(NotFittedError, match="FrozenEstimator"):
        LesionCropper(make_segmenter()).fit([image])


def test_overridden_predict_is_used_instead_of_cached_crop(segmenter, lesions):
    subclass_segmenter = copy.copy(segmenter)
    subclass_segmenter.__class__ = CornerSegmenter
    assert crop_image(lesions.images[0], segmenter, margin=0).shape[:2] != (4, 4)
    assert crop_image(lesions.images[0], subclass_segmenter, margin=0).shape[:2] == (4, 4)
