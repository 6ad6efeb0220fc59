"""Tests of calibration on a target source and on coarse labels, and of thresholds for F1."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, f1_score

import skfuse
from skfuse import FusedClassifier
from skfuse.evaluation import CalibratedClassifier, recalibrate
from skfuse.evaluation._calibration.holdout import select_source_holdout
from skfuse.evaluation._calibration.thresholds import fit_f1_thresholds
from skfuse.evaluation._cross_validation.dataset import GroupedDataset

from .helpers import CLASSES, fit_calibrator, make_imbalanced_samples

CLINIC_FREQUENCIES = (0.6, 0, 0.25, 0.15)
X_CLINIC, Y_CLINIC = make_imbalanced_samples(300, 0, CLINIC_FREQUENCIES, shift=(0, 0, -1, 0))
X_TEST, Y_TEST = make_imbalanced_samples(3000, 1, CLINIC_FREQUENCIES, shift=(0, 0, -1, 0))
X_PUBLIC, Y_PUBLIC = make_imbalanced_samples(1500, 2)
X = np.vstack([X_CLINIC, X_PUBLIC])
Y = np.concatenate([Y_CLINIC, Y_PUBLIC])
SOURCES = np.repeat(["clinic", "public"], [300, 1500])
IS_CLINIC = SOURCES == "clinic"


def fit_on_sources(estimator=None, labels=Y, **parameters):
    estimator = estimator or LogisticRegression(class_weight="balanced")
    model = CalibratedClassifier(estimator, **parameters)
    return model.fit(X, labels, groups="independent", sources=SOURCES)


@pytest.mark.parametrize("class_weight", ["balanced", None])
def test_probabilities_follow_target_frequencies(class_weight):
    model = fit_on_sources(LogisticRegression(class_weight=class_weight), target_source="clinic")
    mean_probabilities = model.predict_proba(X_TEST).mean(axis=0)
    np.testing.assert_allclose(mean_probabilities, CLINIC_FREQUENCIES, atol=0.05)


def test_threshold_reaches_sensitivity_at_target_source():
    model = fit_on_sources(target_source="clinic", positive_class="mel", sensitivity=0.9)
    assert (model.predict(X_TEST[Y_TEST == "mel"]) == "mel").mean() > 0.85


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
def test_target_calibration_keeps_balanced_accuracy():
    model = fit_on_sources(target_source="clinic")
    uncalibrated_score = balanced_accuracy_score(Y_TEST, model.estimator_.predict(X_TEST))
    assert balanced_accuracy_score(Y_TEST, model.predict(X_TEST)) >= uncalibrated_score


def test_class_that_target_lacks_can_be_predicted():
    predicted = fit_on_sources(target_source="clinic").predict(X_PUBLIC[Y_PUBLIC == "bkl"])
    assert (predicted == "bkl").mean() > 0.5


def test_positive_class_that_target_lacks_warns():
    with pytest.warns(UserWarning, match="target_source has 0"):
        model = fit_on_sources(target_source="clinic", positive_class="bkl")
    assert 0 < model.threshold_ < 1


def test_absent_target_source_warns_and_uses_all_samples():
    with pytest.warns(UserWarning, match="not one of the training sources"):
        model = fit_on_sources(target_source="other")
    np.testing.assert_array_equal(model.offsets_, fit_on_sources().offsets_)


def test_target_source_requires_sources():
    with pytest.raises(ValueError, match="requires sources"):
        fit_calibrator(X, Y, target_source="clinic")


def test_target_source_of_calibrator_and_of_head_are_equivalent():
    outer_model = fit_on_sources(FusedClassifier(fusion="concat"), target_source="clinic")
    inner_model = fit_on_sources(FusedClassifier(fusion="concat", target_source="clinic"))
    np.testing.assert_allclose(outer_model.predict_proba(X_TEST), inner_model.predict_proba(X_TEST))


def test_target_with_only_coarse_labels_sets_probability_and_threshold():
    coarse_labels = np.where(np.isin(Y, ["bcc", "mel"]), "malignant", "benign")
    model = fit_on_sources(
        FusedClassifier(fusion="concat"),
        np.where(IS_CLINIC, coarse_labels, Y),
        target_source="clinic",
        positive_class="malignant",
    )
    assert model.classes_.tolist() == CLASSES.tolist()
    assert model.predict_proba(X_TEST)[:, [0, 2]].sum(axis=1).mean() == pytest.approx(0.85, 0.05)
    predicted = model.predict(X_TEST[np.isin(Y_TEST, ["bcc", "mel"])])
    assert np.isin(predicted, ["bcc", "mel"]).mean() == pytest.approx(0.95, abs=0.03)


def test_estimator_without_label_sets_keeps_coarse_label_as_class():
    model = fit_on_sources(labels=np.where(IS_CLINIC & (Y == "nv"), "benign", Y))
    assert model.classes_.tolist() == ["bcc", "benign", "bkl", "mel", "nv"]


def test_holdout_set_is_within_target_source():
    dataset = GroupedDataset(None, X, Y, "independent", sources=SOURCES)
    indices = select_source_holdout(dataset, IS_CLINIC, Y == "mel", 0.95, None)
    assert IS_CLINIC[indices].all()
    assert (Y[indices] == "mel").sum() == 19


def test_f1_threshold_is_half_of_best_expected_f1():
    probabilities = np.repeat([[0.6], [0.05]], 10, axis=0)
    thresholds = fit_f1_thresholds(probabilities, np.arange(20), np.array([0.325]))
    np.testing.assert_allclose(thresholds, 6 / (10 + 6.5))


def test_f1_thresholds_raise_macro_f1_at_one_half():
    frequencies = (0.02, 0.03, 0.05, 0.9)
    model = fit_calibrator(*make_imbalanced_samples(3000, 0, frequencies), class_thresholds="f1")
    features, labels = make_imbalanced_samples(20_000, 1, frequencies)
    is_class = labels[:, None] == CLASSES
    baseline = f1_score(is_class, model.predict_proba(features) > 0.5, average="macro")
    scores = model.predict_scores(features)
    assert f1_score(is_class, scores > 0.5, average="macro") > baseline + 0.01
    np.testing.assert_array_equal(model.predict(features), CLASSES[scores.argmax(axis=1)])


def test_recalibrate_refits_class_thresholds():
    model = fit_calibrator(X_PUBLIC, Y_PUBLIC, class_thresholds="f1")
    local_model = recalibrate(model, X_CLINIC, Y_CLINIC, groups="independent")
    assert local_model.class_thresholds_[0] > model.class_thresholds_[0]


def test_loaded_model_predicts_without_importing_torch(tmp_path):
    model = fit_on_sources(FusedClassifier(), target_source="clinic", class_thresholds="f1")
    skfuse.save(model, tmp_path / "model.skfuse")
    script = (
        "import sys, skfuse; print(*skfuse.load('model.skfuse').predict([[9, 0, 0, 0]]),"
        "'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.split() == ["bcc", "False"]
