"""Migration from state version 4, and the storage of the bundled segmenter."""

import io
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from skfuse import HybridSegmenter, LesionCropper, load, save, screen
from skfuse._segmentation.pretrained import BUNDLE_PATH

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"


def test_state_version_4_predicts_the_same():
    expected = np.load(FIXTURE_DIRECTORY / "state4_pipeline.npz")
    model = load(FIXTURE_DIRECTORY / "state4_pipeline.skfuse")
    actual = model.predict_proba(expected["images"])
    np.testing.assert_allclose(actual, expected["probabilities"], atol=1e-4)
    assert screen(model, expected["images"])["error"].isna().all()


def test_state_version_4_gets_new_parameters():
    params = clone(load(FIXTURE_DIRECTORY / "state4_pipeline.skfuse")).get_params()
    assert params["estimator__features__cnn__crop"] is False
    assert params["estimator__features__asurf__crop"] is False
    assert params["estimator__clf__target_source"] is None


def test_bundled_segmenter_is_stored_once_quantized_and_restored_exactly():
    segmenter = HybridSegmenter.pretrained()
    model_file = io.BytesIO()
    croppers = make_pipeline(LesionCropper(), LesionCropper(mode="blank"))
    save(croppers.fit([np.zeros((8, 8, 3), np.uint8)]), model_file)
    assert model_file.tell() < 1.1 * BUNDLE_PATH.stat().st_size
    model_file.seek(0)
    first_segmenter, second_segmenter = (cropper.segmenter_ for cropper in load(model_file))
    assert first_segmenter.weights_digest_ == segmenter.weights_digest_
    for name, array in first_segmenter.weights_.items():
        assert second_segmenter.weights_[name] is array
