"""Degenerate images and labels, across estimators."""

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from skfuse import (
    FeatureConcat,
    FineTunedClassifier,
    FusedClassifier,
    HessianASURFExtractor,
    ImageAugmenter,
    ImagePreprocessor,
    LesionCropper,
)
from skfuse.evaluation import evaluate, write_report
from skfuse.io import read_image
from skfuse.model_selection import lesion_train_test_split

DEGENERATE_IMAGES = {
    "1x1": np.full((1, 1, 3), 90, np.uint8),
    "5000x10": np.random.default_rng(0).integers(256, size=(10, 5000, 3), dtype=np.uint8),
    "10x5000": np.random.default_rng(0).integers(256, size=(5000, 10, 3), dtype=np.uint8),
    "black": np.zeros((48, 64, 3), np.uint8),
}
ONE_CLASS_MESSAGE = "two classes"
MISSING_LABEL_MESSAGE = "missing label in row 2"


@pytest.fixture(params=DEGENERATE_IMAGES)
def degenerate_image(request):
    return DEGENERATE_IMAGES[request.param]


@pytest.fixture
def features(cnn, vit):
    blocks = [("cnn", cnn), ("vit", vit), ("asurf", HessianASURFExtractor(image_size=64))]
    return FeatureConcat(blocks)


@pytest.fixture
def pipeline(features):
    return make_pipeline(features, FusedClassifier())


def test_pipeline_accepts_degenerate_image(degenerate_image, features, segmenter, lesions):
    model = make_pipeline(
        ImagePreprocessor(remove_hair=True, color_constancy=True, enhance_contrast=True),
        LesionCropper(FrozenEstimator(segmenter)),
        features,
        FusedClassifier(),
    )
    model.fit([degenerate_image, *lesions.images[:7]], [0, 1] * 4)
    assert model.predict_proba([degenerate_image]).sum() == pytest.approx(1)


def test_segmenter_accepts_degenerate_image(degenerate_image, segmenter, make_segmenter):
    [mask] = segmenter.predict([degenerate_image])
    assert mask.shape == degenerate_image.shape[:2]
    new_segmenter = make_segmenter(n_epochs=1).fit([degenerate_image], [mask])
    assert np.isfinite(new_segmenter.history_[0]["loss"])


def test_augmenter_preserves_shape_of_degenerate_image(degenerate_image):
    [_, augmented_image], _ = ImageAugmenter(min_views=1).fit_resample([degenerate_image], [0])
    assert read_image(augmented_image).shape == degenerate_image.shape


def test_asurf_descriptors_of_degenerate_image_are_finite(degenerate_image):
    _, descriptors = HessianASURFExtractor(image_size=None).detect_and_describe(degenerate_image)
    assert np.isfinite(descriptors).all()


@pytest.mark.parametrize("fusion", ["concat", "attention", "late"])
def test_constant_images_give_uniform_probabilities(pipeline, fusion):
    black_image = DEGENERATE_IMAGES["black"]
    pipeline.set_params(fusedclassifier__fusion=fusion).fit([black_image] * 6, [0, 1] * 3)
    np.testing.assert_allclose(pipeline.predict_proba([black_image]), [[0.5, 0.5]], atol=0.01)


@pytest.mark.parametrize("is_fine_tuned", [False, True])
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a"], ONE_CLASS_MESSAGE),
        (["a"] * 4, ONE_CLASS_MESSAGE),
        ([0, 1, np.nan, 1], MISSING_LABEL_MESSAGE),
        (["a", "b", None, "a"], MISSING_LABEL_MESSAGE),
        (["a", "b", np.nan, "a"], MISSING_LABEL_MESSAGE),
        (np.array(["a", "b", np.nan, "a"], object), MISSING_LABEL_MESSAGE),
    ],
)
def test_classifiers_reject_invalid_labels(pipeline, features, lesions, y, message, is_fine_tuned):
    model = FineTunedClassifier(features) if is_fine_tuned else pipeline
    with pytest.raises(ValueError, match=message):
        model.fit(lesions.images[: len(y)], y)


@pytest.mark.parametrize("missing_value", [None, np.nan])
def test_evaluate_augmenter_and_split_reject_missing_label(pipeline, lesions, missing_value):
    X = lesions.images[:12]
    y = ["a", "b", missing_value] + ["b", "a", "b"] * 3
    with pytest.raises(ValueError, match=MISSING_LABEL_MESSAGE):
        evaluate(pipeline, X, y, groups="independent")
    with pytest.raises(ValueError, match=MISSING_LABEL_MESSAGE):
        ImageAugmenter().fit(X, y)
    with pytest.raises(ValueError, match=MISSING_LABEL_MESSAGE):
        lesion_train_test_split(X, groups=range(12), stratify=y)


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("rare_count", [1, 2])
def test_class_with_fewer_samples_than_folds_gets_wide_interval(cnn, lesions, tmp_path, rare_count):
    y = ["rare"] * rare_count + ["a", "b"] * 12
    model = make_pipeline(cnn, FusedClassifier())
    result = evaluate(model, lesions.images[: len(y)], y, groups="independent", n_resamples=50)
    _, low, high = result.scores.loc["sensitivity", "rare"]
    assert high - low > 0.6
    report_path = tmp_path / "report.html"
    write_report(result, report_path)
    assert "rare" in report_path.read_text("utf-8")
