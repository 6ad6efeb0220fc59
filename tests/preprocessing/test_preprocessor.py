import cv2
import numpy as np
import pytest

from skfuse import ImagePreprocessor
from skfuse.datasets import make_lesions
from skfuse.io import read_image


def preprocess_image(image, **params):
    [image_ref] = ImagePreprocessor(**params).fit_transform([image])
    return read_image(image_ref).astype(float)


@pytest.mark.parametrize("scale", [1, 3, 9])
def test_hair_removal_preserves_dots(scale):
    expected = np.full((224 * scale, 224 * scale, 3), (220, 170, 150), np.uint8)
    cv2.circle(expected, (60 * scale, 160 * scale), 2 * scale, (60, 40, 30), -1)
    image_with_hair = expected.copy()
    cv2.line(image_with_hair, (0, 20 * scale), (224 * scale, 130 * scale), (50, 40, 30), scale)
    pixel_errors = np.abs(preprocess_image(image_with_hair, remove_hair=True) - expected)
    assert pixel_errors[:, 9 * scale : -9 * scale].max() < 10


def test_color_constancy_removes_color_cast():
    image = make_lesions(1).images[0]
    red_cast = (image * [0.9, 0.7, 0.6]).astype(np.uint8)
    blue_cast = (image * [0.7, 0.8, 0.9]).astype(np.uint8)
    from_red = preprocess_image(red_cast, color_constancy=True)
    from_blue = preprocess_image(blue_cast, color_constancy=True)
    assert np.abs(from_red / from_red.mean() - from_blue / from_blue.mean()).mean() < 0.01


def test_enhance_contrast_increases_gradients():
    low_contrast_image = make_lesions(1).images[0] // 4 + 100
    enhanced_image = preprocess_image(low_contrast_image, enhance_contrast=True)
    input_gradient_std = np.diff(low_contrast_image.astype(float), axis=0).std()
    assert np.diff(enhanced_image, axis=0).std() > 1.3 * input_gradient_std


@pytest.mark.parametrize(
    ("color_space", "expected"),
    [("hsv", [0, 0, 255]), ("lab", [255, 128, 128]), ("luv", [255, 96, 136])],
)
def test_white_is_converted_to_color_space(color_space, expected):
    converted_image = preprocess_image(np.ones((4, 4, 3)), color_space=color_space)
    assert converted_image[0, 0] == pytest.approx(expected, abs=1)


def test_max_side_only_downscales():
    assert preprocess_image(np.ones((300, 400)), max_side=100).shape == (75, 100, 3)
    assert preprocess_image(np.ones((30, 40)), max_side=100).shape == (30, 40, 3)


def test_operations_change_features_and_cache_keys(cnn, lesions):
    param_sets = [{}, {"color_space": "lab"}, {"color_space": "luv"}, {"enhance_contrast": True}]
    image_refs = [
        ImagePreprocessor(**params).transform(lesions.images[:1])[0] for params in param_sets
    ]
    features = cnn.fit_transform(image_refs)
    expected = cnn.transform([read_image(image_ref) for image_ref in image_refs])
    assert len(np.unique(features, axis=0)) == len(param_sets)
    np.testing.assert_allclose(features, expected, atol=1e-5)
