"""`detect_shortcuts`, on models whose use of the pixels is known."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skfuse.inspection import detect_shortcuts
from skfuse.inspection._shortcuts.probes import PROBES, ArtifactProbe
from skfuse.io import read_image

LABELS = np.array(["mel", "nv"] * 10)


class CenterSegmenter(BaseEstimator):
    def fit(self, X=None, y=None):
        self.is_fitted_ = True
        return self

    def predict(self, X):
        return [np.pad(np.ones((16, 16), bool), 24) for _ in X]


class PixelRule(ClassifierMixin, BaseEstimator):
    """Predicts the first class with the logit that `compute_logit` returns for an image."""

    def __init__(self, compute_logit, classes=("mel", "nv")):
        self.compute_logit = compute_logit
        self.classes = classes

    def fit(self, X=None, y=None):
        self.classes_ = np.array(self.classes)
        return self

    def predict_proba(self, X):
        logits = np.array([self.compute_logit(read_image(image).astype(float)) for image in X])
        return expit(np.column_stack([logits, -logits]))

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def score_lesion(pixels):
    return (100 - np.median(pixels[28:36, 28:36, 1])) / 10


def score_corners(pixels):
    return (100 - pixels[[0, 0, -1, -1], [0, -1, 0, -1], 1].max()) / 10


def score_violet(pixels):
    return np.count_nonzero(pixels[..., 2] > pixels[..., 1] + 15) - 5


def make_images(labels=LABELS):
    """Return noisy skin with a square lesion, which is darker for "mel"."""
    rng = np.random.default_rng(0)
    images = rng.normal((210, 170, 140), 3, (len(labels), 64, 64, 3)).astype(np.uint8)
    for image, label in zip(images, labels, strict=True):
        image[24:40, 24:40] = (80, 60, 40) if label == "mel" else (170, 140, 110)
    return images


def detect(model, images=None, y=None, **params):
    images = make_images() if images is None else images
    segmenter = CenterSegmenter().fit()
    return detect_shortcuts(model, images, y, segmenter=segmenter, n_resamples=100, **params)


@pytest.fixture(scope="module")
def lesion_audit(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("SKFUSE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        return detect(PixelRule(score_lesion).fit(), y=LABELS)


def test_model_that_reads_only_lesion_has_no_findings(lesion_audit):
    assert lesion_audit.findings == []


def test_masking_lesion_lowers_auc_to_chance(lesion_audit):
    mean_scores = lesion_audit.masked_scores.loc[""]
    assert mean_scores["unmasked"] == 1
    assert mean_scores["low"] < 0.5 < mean_scores["high"]


def test_control_changes_no_prediction(lesion_audit):
    assert lesion_audit.effects.loc["control", "changed"].tolist() == [0]


def test_plot_has_row_for_each_probe(lesion_audit):
    ax = lesion_audit.plot_effects()
    assert len(ax.get_yticklabels()) == len(PROBES)
    plt.close(ax.figure)


@pytest.mark.parametrize(("rule", "artifact"), [(score_corners, "vignette"), (score_violet, "ink")])
def test_artifact_that_model_uses_is_reported_without_labels(rule, artifact):
    audit = detect(PixelRule(rule).fit())
    assert audit.shortcuts == [artifact]
    assert f"{artifact} (" in audit.findings[0]
    assert "melanoma" in audit.findings[0]


def test_masked_auc_is_high_if_background_predicts_label():
    images = make_images()
    images[LABELS == "mel", :4] = 0
    images[LABELS == "mel", -4:] = 0
    audit = detect(PixelRule(score_corners).fit(), images, LABELS)
    assert audit.masked_scores.loc["", "estimate"] == 1


def test_source_that_predicts_label_is_finding():
    audit = detect(PixelRule(score_lesion).fit(), y=LABELS, sources=np.arange(20) % 2)
    [finding] = audit.findings
    assert finding.startswith("The source alone predicts")


def test_html_escapes_class_names():
    html = detect(PixelRule(score_corners, ("<b>bad</b>", "good")).fit())._repr_html_()
    assert "<b>bad" not in html
    assert "&lt;b&gt;bad" in html


def test_sample_covers_distinct_lesions_and_rare_class():
    labels = np.array(["mel"] * 10 + ["nv"] * 40)
    groups = np.arange(50) // 2
    model = PixelRule(score_lesion).fit()
    audit = detect(model, make_images(labels), labels, groups=groups, max_samples=10)
    assert (audit.n_samples, audit.n_lesions) == (10, 10)
    assert "mel" in audit.masked_scores.index


def test_probes_reach_second_image_column(cnn, paths, lesions, embedded):
    frame = pd.DataFrame({"first": paths[:16], "second": paths[16:32], "age": np.arange(16)})
    transformer = make_column_transformer(("passthrough", ["age"]), (cnn, "second"))
    model = make_pipeline(transformer, LogisticRegression()).fit(frame[:10], LABELS[:10])
    embedded.clear()
    detect(model, frame[10:])
    assert sum(embedded) == 6 * (1 + len(PROBES))


def test_training_images_are_excluded(cnn, lesions):
    model = make_pipeline(cnn, LogisticRegression()).fit(lesions.images[:10], LABELS[:10])
    with pytest.warns(UserWarning, match="4 of the 10 samples are excluded"):
        audit = detect(model, lesions.images[6:16])
    assert (audit.n_samples, audit.n_excluded) == (6, 4)


def test_input_of_only_training_images_is_rejected(cnn, lesions):
    model = make_pipeline(cnn, LogisticRegression()).fit(lesions.images[:10], LABELS[:10])
    with pytest.raises(ValueError, match="were among the training images"):
        detect(model, lesions.images[:10])


def test_unfitted_model_is_rejected():
    with pytest.raises(NotFittedError):
        detect(PixelRule(score_lesion))


def test_feature_matrix_is_rejected():
    features = np.eye(20)
    with pytest.raises(ValueError, match="cannot be added to extracted features"):
        detect(LogisticRegression().fit(features, LABELS), features)


def test_fewer_than_five_lesions_are_rejected():
    with pytest.raises(ValueError, match="at least 5 lesions; got 4"):
        detect(PixelRule(score_lesion).fit(), groups=np.arange(20) % 4)


def test_sources_without_labels_are_rejected():
    with pytest.raises(ValueError, match="sources requires y"):
        detect(PixelRule(score_lesion).fit(), sources=LABELS)


@pytest.mark.parametrize("shape", [(1, 1, 3), (30, 50, 3)])
def test_probes_preserve_shape_dtype_and_input(shape):
    pixels = np.full(shape, 150, np.uint8)
    for key in PROBES:
        probed_pixels = ArtifactProbe(key, np.array([0.0, 1, 0, 1]), (0,))(pixels)
        assert (probed_pixels.shape, probed_pixels.dtype) == (shape, np.uint8)
    assert (pixels == 150).all()
