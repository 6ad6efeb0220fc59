"""Models that cannot be exported, and those from earlier versions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import skfuse
from skfuse import FeatureConcat, FusedClassifier, HybridSegmenter, ImagePreprocessor
from skfuse._export.converters.layers import FUSION_LAYERS
from skfuse._torch.jobs import NetworkJob
from skfuse.pipeline import Pipeline

from .helpers import assert_same_predictions

FIXTURES = Path(__file__).parents[1] / "fixtures"


class ModifiedClassifier(LogisticRegression):
    pass


class ModifiedSegmenter(HybridSegmenter):
    pass


@pytest.fixture
def onnx_path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def classifier(features, labels):
    return LogisticRegression().fit(features, labels)


def test_asurf_is_rejected_before_any_network_is_built(
    cnn, classifier, lesions, onnx_path, monkeypatch
):
    monkeypatch.delattr(NetworkJob, "make_onnx_model")
    blocks = [("cnn", cnn.fit(lesions.images[:1])), ("asurf", skfuse.HessianASURFExtractor())]
    model = Pipeline([("features", FeatureConcat(blocks)), ("clf", classifier)])
    message = r"HessianASURFExtractor in step 'features__asurf'.*exportable=True.*--exportable"
    with pytest.raises(ValueError, match=message):
        skfuse.export_onnx(model, onnx_path)
    assert not onnx_path.exists()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (ImagePreprocessor(remove_hair=True), "remove_hair=False"),
        (FunctionTransformer(np.log), "func must be None"),
    ],
)
def test_step_without_a_graph_is_rejected(step, message, classifier, onnx_path):
    with pytest.raises(ValueError, match=message):
        skfuse.export_onnx(Pipeline([("step", step), ("clf", classifier)]), onnx_path)


def test_modified_segmenter_is_rejected(classifier, lesions, onnx_path):
    cropper = skfuse.LesionCropper(FrozenEstimator(ModifiedSegmenter.pretrained()))
    model = Pipeline([("cropper", cropper.fit(lesions.images[:1])), ("clf", classifier)])
    with pytest.raises(ValueError, match=r"ModifiedSegmenter\.predict"):
        skfuse.export_onnx(model, onnx_path)


@pytest.mark.parametrize("model_class", [GaussianNB, ModifiedClassifier])
def test_unsupported_type_leaves_the_existing_file(model_class, features, labels, onnx_path):
    onnx_path.write_text("earlier")
    with pytest.raises(ValueError, match=f"{model_class.__name__}.*supported types"):
        skfuse.export_onnx(model_class().fit(features, labels), onnx_path)
    assert onnx_path.read_text() == "earlier"


def test_fusion_without_a_layer_converter_is_rejected(features, labels, onnx_path, monkeypatch):
    monkeypatch.delitem(FUSION_LAYERS, "gated")
    model = FusedClassifier(fusion="gated", strength=0).fit(features, labels)
    with pytest.raises(ValueError, match="fusion='gated'"):
        skfuse.export_onnx(model, onnx_path)


@pytest.mark.parametrize("make_model", [skfuse.make_classifier, HybridSegmenter])
def test_unfitted_model_is_rejected(make_model, onnx_path):
    with pytest.raises(NotFittedError):
        skfuse.export_onnx(make_model(), onnx_path)


@pytest.mark.parametrize("model", ["model.skfuse", StandardScaler(), FusedClassifier])
def test_other_objects_are_rejected(model, onnx_path):
    with pytest.raises(TypeError, match="fitted classifier or HybridSegmenter"):
        skfuse.export_onnx(model, onnx_path)


def test_head_that_stores_training_samples_is_rejected(onnx_path):
    with pytest.raises(ValueError, match="contains its training samples"):
        skfuse.export_onnx(skfuse.load(FIXTURES / "state3_fusion.skfuse"), onnx_path)


def test_detector_that_stores_training_samples_is_rejected(classifier, onnx_path):
    detector = skfuse.load(FIXTURES / "state3_familiarity.skfuse")
    with pytest.raises(ValueError, match="contains its training samples"):
        skfuse.export_onnx(Pipeline([("detector", detector), ("clf", classifier)]), onnx_path)


def test_heads_of_state_version_2_match():
    model = skfuse.load(FIXTURES / "format2_tuned.skfuse")
    for head in model[-1].estimators_:
        shape = (5, head.n_features_in_)
        values = np.random.default_rng(0).normal(head._mean, head._scale.clip(0, 1), shape)
        X = pd.DataFrame(values.astype(np.float32), columns=head.feature_names_in_)
        assert_same_predictions(head, X, features=X.to_numpy())
