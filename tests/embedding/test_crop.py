"""Blocks with `crop=True` receive a window around the lesion."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator

from skfuse import FeatureConcat, FineTunedClassifier, HessianASURFExtractor
from skfuse._images.decoded_image import DecodedImage
from skfuse._segmentation.crop_window import compute_window


class DarkPixelSegmenter(BaseEstimator):
    def fit(self, X=None, y=None):
        self.is_fitted_ = True
        return self

    def predict(self, X):
        return [image.max(axis=2) < 100 for image in X]


SEGMENTER = FrozenEstimator(DarkPixelSegmenter().fit())
WINDOW = np.s_[74:126, 34:86]


def make_images(image_count=6):
    """Return light images with a dark square, whose window is `WINDOW`."""
    images = np.random.default_rng(0).integers(128, 256, (image_count, 160, 160, 3), np.uint8)
    images[:, 80:120, 40:80] //= 3
    return images


@pytest.mark.parametrize(
    ("box", "expected_window"),
    [
        ((0.4, 0.6, 0.3, 0.7), (24, 76, 48, 152)),
        ((0.49, 0.51, 0.49, 0.51), (35, 65, 70, 130)),
        ((0, 0.4, 0.6, 1), (0, 52, 96, 200)),
        ((0.05, 0.95, 0.4, 0.6), (0, 100, 0, 200)),
    ],
    ids=["longer side", "minimum side", "corner", "large lesion"],
)
def test_window_has_image_aspect_ratio_and_stays_inside(box, expected_window):
    assert compute_window(np.array(box), (100, 200)) == expected_window


@pytest.mark.parametrize("block_name", ["cnn", "asurf"])
def test_cropped_features_equal_features_of_window(cnn, block_name):
    block = cnn if block_name == "cnn" else HessianASURFExtractor(image_size=64, n_words=2)
    images = make_images()
    expected = clone(block).fit_transform(images[:, *WINDOW])
    actual = block.set_params(crop=True, segmenter=SEGMENTER).fit_transform(images)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_lesion_pooling_uses_mask_of_window(cnn):
    cnn.set_params(pooling="lesion", segmenter=SEGMENTER)
    images = make_images()
    expected = clone(cnn).fit_transform(images[:, *WINDOW])
    actual = cnn.set_params(crop=True).fit_transform(images)
    np.testing.assert_allclose(actual, expected, atol=0.02 * np.abs(expected).max())


def test_image_without_lesion_is_embedded_whole(cnn):
    images = make_images() | 128
    expected = clone(cnn).fit_transform(images)
    actual = cnn.set_params(crop=True, segmenter=SEGMENTER).fit_transform(images)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_cropped_blocks_decode_each_file_once(cnn, vit, segmenter, paths, monkeypatch):
    decoded_sources = []
    original_decode = DecodedImage._decode

    def record_decode(self, min_side):
        decoded_sources.append(self.source)
        return original_decode(self, min_side)

    monkeypatch.setattr(DecodedImage, "_decode", record_decode)
    blocks = [("cnn", cnn), ("vit", vit), ("asurf", HessianASURFExtractor(image_size=64))]
    for _, block in blocks:
        block.set_params(crop=True, segmenter=FrozenEstimator(segmenter))
    FeatureConcat(blocks).fit_transform(paths[:10])
    assert sorted(decoded_sources) == sorted(paths[:10])


def test_blocks_share_cropped_batches_only_for_equal_images(cnn, vit):
    images = make_images()
    blocks = [("cnn", cnn), ("vit", vit)]
    for _, block in blocks:
        block.set_params(crop=True, segmenter=SEGMENTER)
    expected = clone(vit).set_params(cache=False).fit_transform(images)
    cnn.fit_transform(images[:1])  # leaves the CNN fewer cache misses than the ViT
    actual = FeatureConcat(blocks).fit_transform(images).filter(like="vit__")
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_fine_tuning_ignores_pixels_outside_window(cnn):
    cnn.set_params(crop=True, segmenter=SEGMENTER)
    images = make_images(8)
    blank_images = np.full_like(images, 255)
    blank_images[:, *WINDOW] = images[:, *WINDOW]
    model = FineTunedClassifier(cnn, n_epochs=1)
    expected = clone(model).fit(blank_images, [0, 1] * 4).predict_proba(images)
    actual = model.fit(images, [0, 1] * 4).predict_proba(images)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
