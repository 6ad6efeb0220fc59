"""`FusedClassifier` on several sources."""

import numpy as np
import pytest
from sklearn.metrics import recall_score

from skfuse import FusedClassifier
from skfuse._fusion.fusions import FUSIONS
from skfuse._fusion.training_labels import encode_training_labels

from .datasets import join_sources, make_source

# The clinic never uses "bkl".
X, Y, SOURCES = join_sources(
    archive=make_source([150, 150, 300]), clinic=make_source([0, 200, 100], camera=3, seed=1)
)
X_CLINIC, Y_CLINIC = make_source([200, 200, 200], camera=3, seed=2)


def compute_clinic_recalls(model):
    return recall_score(Y_CLINIC, model.predict(X_CLINIC), average=None)


@pytest.mark.parametrize("fusion", FUSIONS)
def test_class_that_a_source_never_uses_is_predicted_for_its_camera(fusion):
    model = FusedClassifier(fusion=fusion).fit(X, Y, sources=SOURCES)
    assert compute_clinic_recalls(model).min() > 0.7


def test_without_sources_the_camera_excludes_the_class():
    assert compute_clinic_recalls(FusedClassifier().fit(X, Y))[0] < 0.4


def test_block_that_identifies_the_source_gets_no_weight():
    model = FusedClassifier().fit(X, Y, sources=SOURCES)
    assert model.block_weights_["camera"] < 0.01


def test_one_source_equals_no_sources():
    expected = FusedClassifier().fit(X, Y).predict_proba(X)
    model = FusedClassifier(target_source="clinic").fit(X, Y, sources=["clinic"] * len(Y))
    np.testing.assert_array_equal(model.predict_proba(X), expected)


def test_sources_without_a_shared_class_are_pooled():
    sources = np.where(Y == "mel", "clinic", "archive")
    expected = FusedClassifier().fit(X, Y).predict_proba(X)
    actual = FusedClassifier().fit(X, Y, sources=sources).predict_proba(X)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_source_of_zero_weight_has_no_effect():
    is_archive = SOURCES == "archive"
    expected = FusedClassifier().fit(X[is_archive], Y[is_archive]).predict_proba(X)
    model = FusedClassifier().fit(X, Y, sample_weight=is_archive, sources=SOURCES)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-4)


@pytest.mark.parametrize("target_source", ["archive", "clinic"])
def test_target_source_prevails_where_sources_disagree(target_source):
    labels = np.repeat([0, 1, 1, 0], 20)
    sources = np.repeat(["archive", "clinic"], 40)
    features = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 20))[:, None]
    model = FusedClassifier(target_source=target_source, target_weight=4)
    model.fit(features, labels, sources=sources)
    is_target = sources == target_source
    assert model.score(features[is_target], labels[is_target]) > 0.9


@pytest.mark.parametrize(("target_count", "expected"), [(10, 4), (100, 2), (250, 1)])
def test_automatic_target_weight_falls_as_the_target_grows(target_count, expected):
    sources = np.arange(300) < target_count
    labels = encode_training_labels(np.arange(300) % 2, np.ones(300), sources.astype(int), 1)
    np.testing.assert_array_equal(labels.weights, np.where(sources, expected, 1))


def test_held_out_target_source_warns():
    with pytest.warns(UserWarning, match=r"'clnic' is not one of.*\['archive', 'clinic'\]"):
        FusedClassifier(target_source="clnic").fit(X, Y, sources=SOURCES)


@pytest.mark.parametrize(
    ("params", "sources", "message"),
    [
        ({"target_source": "clinic"}, None, "requires sources"),
        ({"target_source": ["clinic"]}, SOURCES, "must be a string"),
        ({"target_weight": 0}, SOURCES, "target_weight must be"),
        ({}, SOURCES[1:], "899 names"),
    ],
)
def test_invalid_source_arguments_are_rejected(params, sources, message):
    with pytest.raises(ValueError, match=message):
        FusedClassifier(**params).fit(X, Y, sources=sources)
