import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline

from skfuse import FeatureConcat, FusedClassifier, HessianASURFExtractor, ImagePreprocessor
from skfuse.plotting import BlockShareDisplay, HeatMapDisplay, KeypointDisplay, MaskDisplay

LABELS = ["$spot", "none"] * 20  # "$" must not be parsed as mathtext.


@pytest.fixture(autouse=True)
def headless_backend():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture
def images():
    """Gray images, of which those at even indices have a red square at the top right."""
    images = np.random.default_rng(0).integers(100, 110, (40, 60, 60, 3), dtype=np.uint8)
    images[::2, 6:18, 42:54] = (255, 0, 0)
    return images


@pytest.fixture
def pipeline(cnn, vit):
    features = FeatureConcat([("cnn", cnn), ("vit", vit)])
    return make_pipeline(ImagePreprocessor(), features, FusedClassifier())


@pytest.mark.parametrize("block", ["cnn", "vit", None])
def test_occlusion_map_peaks_on_discriminative_region(pipeline, images, block):
    pipeline.fit(images, LABELS)
    display = HeatMapDisplay.from_estimator(pipeline, images[0], block=block)
    peak_row, peak_column = np.unravel_index(display.heat.argmax(), display.heat.shape)
    assert peak_row <= 3
    assert peak_column >= 6
    display.figure_.canvas.draw()
    assert display.colorbar_.vmax == np.abs(display.heat).max()


def test_occlusion_colormap_contains_no_red(images):
    display = HeatMapDisplay(images[0], np.eye(10)).plot()
    red, green, blue, _ = display.colorbar_.cmap(np.linspace(0, 1, 9)).T
    assert (red <= np.maximum(green, blue)).all()


def test_block_contributions_sum_to_logit(pipeline, images):
    pipeline.set_params(fusedclassifier__fusion="concat").fit(images, LABELS)
    display = BlockShareDisplay.from_estimator(pipeline, images[1])
    logits = pipeline.decision_function(images) / 2
    assert display.label == "none"
    assert sum(display.shares.values()) == pytest.approx(logits[1] - logits.mean(), abs=1e-3)


def test_ellipses_are_centered_on_keypoints(lesions):
    extractor = HessianASURFExtractor()
    display = KeypointDisplay.from_estimator(extractor, lesions.images[0], n_keypoints=5)
    ellipse_centers = [patch.center for patch in display.ax_.patches]
    np.testing.assert_allclose(ellipse_centers, display.keypoints.xy)


def test_mask_display_draws_and_labels_both_contours(segmenter, lesions):
    ax = MaskDisplay.from_estimator(segmenter, lesions.images[0], lesions.masks[0]).ax_
    legend_labels = [text.get_text() for text in ax.get_legend().texts]
    assert len(ax.collections) == 2
    assert legend_labels == ["Predicted mask", "True mask"]


def test_empty_mask_has_no_contour(lesions):
    display = MaskDisplay(lesions.images[0], np.zeros((48, 64), bool)).plot()
    assert not display.ax_.collections


class ThresholdSegmenter(BaseEstimator):
    def fit(self, X, y):
        return self

    def predict(self, X):
        return [image[..., 0] < 150 for image in X]

    def __sklearn_is_fitted__(self):
        return True


def test_keypoints_of_cropped_block_are_in_whole_image_coordinates():
    rows, columns = np.mgrid[:200, :300]
    blob = np.exp(-((columns - 220) ** 2 + (rows - 140) ** 2) / (2 * 5**2))
    image = (200 - 150 * blob).astype(np.uint8)
    extractor = HessianASURFExtractor(crop=True, segmenter=ThresholdSegmenter(), image_size=96)
    display = KeypointDisplay.from_estimator(extractor, image, n_keypoints=1)
    np.testing.assert_allclose(display.keypoints.xy, [[220, 140]], atol=1.5)


def test_display_explains_the_thresholded_prediction(pipeline, images):
    probabilities = pipeline.fit(images, LABELS).predict_proba(images[:1])[0]
    positive_label = pipeline.classes_[probabilities.argmin()]
    model = FixedThresholdClassifier(
        FrozenEstimator(pipeline), threshold=0, pos_label=positive_label
    )
    model.fit(images[:2], pipeline.classes_)
    assert BlockShareDisplay.from_estimator(model, images[0]).label == positive_label
