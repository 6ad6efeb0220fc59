"""Exported estimators that read a feature matrix predict as the originals do."""

import numpy as np
import pytest
from imblearn.over_sampling import RandomOverSampler
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

import skfuse
from skfuse import FamiliarityCheck, FeatureConcat, FusedClassifier
from skfuse._fusion.fusions import FUSIONS
from skfuse.evaluation import CalibratedClassifier
from skfuse.pipeline import Pipeline, VotingClassifier

from .helpers import TOLERANCE, assert_same_predictions, export_model


def assert_same_on_features(model, features):
    return assert_same_predictions(model, features, features=features.to_numpy())


@pytest.mark.parametrize("fusion", FUSIONS)
def test_every_fusion_matches(fusion, features, labels):
    assert_same_on_features(FusedClassifier(fusion=fusion).fit(features, labels), features)


def test_hidden_layers_match(features, labels):
    model = FusedClassifier(hidden_layer_sizes=(8, 4), strength=0.7)
    assert_same_on_features(model.fit(features, labels), features)


def test_kernel_head_of_few_samples_matches(features, labels):
    assert_same_on_features(FusedClassifier().fit(features[:4], labels[:4]), features)


@pytest.mark.parametrize("class_count", [2, 3])
def test_scikit_learn_steps_match(class_count, features, labels):
    blocks = [("pca", PCA(3, whiten=True)), ("unused", "drop"), ("all", "passthrough")]
    selection = [("scaled", StandardScaler(), slice(0, 4)), ("unused", "drop", [4])]
    model = Pipeline(
        [
            ("sampler", RandomOverSampler(random_state=0)),
            ("features", FeatureConcat(blocks, transformer_weights={"pca": 2})),
            ("skipped", "passthrough"),
            ("selection", ColumnTransformer(selection, remainder="passthrough")),
            ("clf", LogisticRegression()),
        ]
    )
    model.fit(features, labels if class_count == 3 else labels == "mel")
    assert_same_on_features(model, features)


def test_frozen_search_matches(features, labels):
    search = GridSearchCV(LogisticRegression(), {"C": [0.01, 1]}, cv=2).fit(features, labels)
    assert_same_on_features(FrozenEstimator(search), features)


def make_vote(voting):
    members = [
        ("a", FusedClassifier(fusion="concat")),
        ("unused", "drop"),
        ("b", LogisticRegression(C=0.01)),
        ("c", LogisticRegression()),
    ]
    return VotingClassifier(members, voting=voting, weights=[2, 9, 2, 1])


def test_soft_vote_matches(features, labels):
    assert_same_on_features(make_vote("soft").fit(features, labels), features)


def test_hard_vote_has_only_the_decision(features, labels):
    model = make_vote("hard").fit(features, labels)
    outputs = export_model(model)(features=features.to_numpy())
    assert list(outputs) == ["predicted"]
    np.testing.assert_array_equal(model.classes_[outputs["predicted"]], model.predict(features))


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"balanced": False},
        {"class_thresholds": "f1"},
        {"positive_class": "mel"},
        {"positive_class": ["mel", "bcc"], "sensitivity": 0.8},
    ],
)
def test_calibrated_decision_matches(params, features, labels):
    model = CalibratedClassifier(LogisticRegression(), **params)
    assert_same_on_features(model.fit(features, labels, groups="independent"), features)


@pytest.mark.parametrize("coverage", [0.3, 0.95])
def test_prediction_sets_match(coverage, features, labels):
    model = CalibratedClassifier(LogisticRegression(), coverage=coverage)
    outputs = assert_same_on_features(model.fit(features, labels, groups="independent"), features)
    np.testing.assert_array_equal(outputs["plausible"], model.predict_set(features))


def test_distance_and_familiarity_match_screen(features, labels):
    members = [
        (
            name,
            Pipeline([("check", FamiliarityCheck(blocks=[name])), ("clf", LogisticRegression())]),
        )
        for name in "ab"
    ]
    model = VotingClassifier(members, voting="soft").fit(features, labels)
    model.estimators_[0]["check"].unfamiliar_ += 1  # few samples give two equal thresholds
    scaled_features = features * np.linspace(1, 4, len(features), dtype=np.float32)[:, None]
    outputs = assert_same_on_features(model, scaled_features)
    expected = skfuse.screen(model, scaled_features)
    levels = np.array(["familiar", "doubtful", "unfamiliar"])
    np.testing.assert_allclose(outputs["distance"], expected["distance"], atol=TOLERANCE)
    np.testing.assert_array_equal(levels[outputs["familiarity"]], expected["familiarity"])
    assert set(outputs["familiarity"]) == {0, 1, 2}
