import numpy as np
import pytest
from scipy.ndimage import binary_erosion
from sklearn.base import clone

from skfuse import HybridSegmenter, LesionCropper, load, save
from skfuse._segmentation.pretrained import BUNDLE_PATH
from skfuse._torch import backbones
from skfuse.io import read_image


@pytest.fixture(autouse=True)
def disable_downloads(monkeypatch):
    monkeypatch.delattr(backbones, "_fetch_hub_file")


def crop_images(segmenter, images):
    image_refs = LesionCropper(segmenter, margin=0).fit_transform(images)
    return [read_image(image_ref) for image_ref in image_refs]


def test_weights_file_is_at_most_10_mb():
    assert BUNDLE_PATH.stat().st_size <= 10_000_000


def test_pretrained_segmenter_segments_synthetic_lesions(lesions):
    assert HybridSegmenter.pretrained().score(lesions.images[:12], lesions.masks[:12]) > 0.75


def test_fine_tuning_improves_score_without_changing_bundled_weights(lesions):
    X = lesions.images[:12]
    y = [binary_erosion(mask, iterations=4) for mask in lesions.masks[:12]]
    segmenter = HybridSegmenter.pretrained(n_epochs=8, cache=False)
    initial_score = segmenter.score(X[4:], y[4:])
    assert clone(segmenter).fit(X[:4], y[:4]).score(X[4:], y[4:]) > initial_score + 0.03
    assert HybridSegmenter.pretrained(cache=False).score(X[4:], y[4:]) == initial_score


def test_fine_tuning_rejects_changed_architecture(lesions):
    with pytest.raises(ValueError, match="bundled model's"):
        HybridSegmenter.pretrained(vit_depth=1).fit(lesions.images[:12], lesions.masks[:12])


def test_cropper_defaults_to_pretrained_segmenter(lesions):
    images = lesions.images[:3]
    cropped_images = crop_images(None, images)
    np.testing.assert_equal(cropped_images, crop_images(HybridSegmenter.pretrained(), images))
    assert cropped_images[0].size < images[0].size


def test_lesion_pooling_defaults_to_pretrained_segmenter(cnn, lesions, tmp_path):
    images = lesions.images[:3]
    segmenter = HybridSegmenter.pretrained()
    cnn.set_params(pooling="lesion")
    expected = clone(cnn).set_params(segmenter=segmenter).fit_transform(images)
    save(cnn.fit(images), tmp_path / "model")
    loaded_embedder = load(tmp_path / "model").set_params(cache=False)
    np.testing.assert_allclose(loaded_embedder.transform(images), expected, atol=1e-5)
    assert loaded_embedder._segmenter.weights_digest_ == segmenter.weights_digest_
