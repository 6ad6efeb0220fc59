"""A calibrated model stores aggregates only, and `validate` derives internal scores from them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit, softmax
from sklearn.linear_model import LogisticRegression

from skfuse import load, save
from skfuse._labels.key_class import KeyClass
from skfuse._labels.mapping import LabelMapping, is_member
from skfuse.evaluation import CalibratedClassifier, recalibrate, validate
from skfuse.evaluation._calibration.thresholds import fit_threshold
from skfuse.evaluation._statistics.predictions import Predictions
from skfuse.evaluation._statistics.scores import compute_class_scores
from skfuse.evaluation._statistics.summary import score_summary, summarize_predictions

from .helpers import CLASSES, fit_calibrator, make_imbalanced_samples

FIXTURES = Path(__file__).parents[1] / "fixtures"
UNMERGED_NAMES = ["bcc", "bkl", "mel", "nv"]
MALIGNANCY_NAMES = ["malignant", "benign", "malignant", "benign"]


def count_values(value):
    if isinstance(value, dict):
        return sum(map(count_values, value.values()))
    return np.size(value)


def get_internal_scores(model, X, y, **options):
    return validate(model, X, y, groups="independent", n_resamples=2, **options).internal


def score_summary_and_samples(scored_names, true_names, key_class=None):
    """Return the scores from the aggregates, and those from the per-sample predictions."""
    logits, y = make_imbalanced_samples(600, 0)
    probabilities = softmax(logits, axis=1)
    predicted = (probabilities * [3, 2, 2, 1]).argmax(axis=1)
    groups = np.arange(len(y))
    summary = summarize_predictions(
        CLASSES.searchsorted(y), predicted, probabilities, groups, CLASSES, np.array([], int)
    )
    class_masks = {name: is_member(scored_names, [name]) for name in scored_names}
    key_masks = {key_class.name: is_member(scored_names, key_class.members)} if key_class else {}
    actual = score_summary(summary, class_masks, key_masks, is_member(scored_names, true_names))
    renaming = dict(zip(CLASSES, scored_names, strict=True))
    predictions = Predictions(
        y, CLASSES[predicted], pd.DataFrame(probabilities, columns=CLASSES), groups
    )
    predictions = predictions.map_labels(LabelMapping(renaming, renaming))
    predictions = predictions.select_classes(true_names)
    return actual, compute_class_scores(predictions, key_class, 200, 0)


@pytest.mark.parametrize(
    ("scored_names", "key_class"),
    [
        (UNMERGED_NAMES, None),
        (UNMERGED_NAMES, KeyClass("malignant", ["bcc", "mel"])),
        (MALIGNANCY_NAMES, None),
        (["other", "other", "mel", "other"], None),
    ],
)
def test_aggregates_give_every_score_of_common_mergers(scored_names, key_class):
    actual, expected = score_summary_and_samples(scored_names, scored_names, key_class)
    assert set(actual.index) == set(expected.index)
    np.testing.assert_allclose(actual["estimate"], expected["estimate"][actual.index], atol=1e-9)


@pytest.mark.parametrize(
    ("scored_names", "true_names", "metric"),
    [
        (UNMERGED_NAMES, ["bkl", "mel", "nv"], "auc"),
        (["bcc", "other", "mel", "other"], ["mel", "other"], "auc"),
        (["a", "a", "b", "b"], ["a", "b"], "balanced_accuracy"),
    ],
)
def test_aggregates_are_exact_on_other_subsets_and_mergers(scored_names, true_names, metric):
    actual, expected = score_summary_and_samples(scored_names, true_names)
    assert (metric, "") in actual.index
    np.testing.assert_allclose(actual["estimate"], expected["estimate"][actual.index], atol=1e-9)


def test_intervals_from_aggregates_are_near_the_bootstrap():
    actual, expected = score_summary_and_samples(UNMERGED_NAMES, UNMERGED_NAMES)
    bounds = actual[["low", "high"]].dropna()
    np.testing.assert_allclose(bounds, expected.loc[bounds.index, ["low", "high"]], atol=0.05)


def test_state_does_not_grow_with_the_sample_count():
    states = [
        vars(fit_calibrator(*make_imbalanced_samples(count, 0), coverage=0.8))
        for count in (200, 800)
    ]
    assert count_values(states[0]) == count_values(states[1])


def test_state_does_not_disclose_the_count_of_a_rare_class():
    X, y = make_imbalanced_samples(200, 0)
    models = [
        fit_calibrator(np.r_[X, X[:count] + 5], np.r_[y, ["vasc"] * count]) for count in (1, 4)
    ]
    np.testing.assert_array_equal(models[0].class_prior_, models[1].class_prior_)
    assert models[1]._summary["image_counts"][-1] == 0
    assert not models[1]._summary["prediction_rates"][-1].any()


def test_rare_class_is_counted_by_lesion():
    X, y = make_imbalanced_samples(300, 0)
    groups = np.where(y == "bcc", np.arange(300) % 4, np.arange(300) + 4)
    model = CalibratedClassifier(LogisticRegression()).fit(X, y, groups=groups)
    internal = get_internal_scores(model, *make_imbalanced_samples(100, 1))
    assert ("sensitivity", "bcc") not in internal.index
    assert ("sensitivity", "mel") in internal.index


def test_threshold_is_just_below_the_lowest_score():
    scores = np.random.default_rng(0).random(19)
    threshold = fit_threshold(scores, np.ones(19, bool), np.arange(19), 0.95)
    assert 0 < logit(scores.min()) - logit(threshold) < 0.05


def test_threshold_does_not_depend_on_which_few_lesions_are_positive():
    scores = np.linspace(0.01, 0.9, 40)
    groups = np.arange(40)
    masks = (groups < 3, groups > 36)
    assert len({fit_threshold(scores, mask, groups, 0.6) for mask in masks}) == 1


def test_internal_scores_survive_save_and_load(tmp_path):
    model = fit_calibrator(*make_imbalanced_samples(200, 0))
    save(model, tmp_path / "model.skfuse")
    actual = get_internal_scores(load(tmp_path / "model.skfuse"), *make_imbalanced_samples(100, 1))
    pd.testing.assert_frame_equal(
        actual, get_internal_scores(model, *make_imbalanced_samples(100, 1))
    )


def test_version_3_model_predicts_the_same():
    model = load(FIXTURES / "state3_calibrated.skfuse")
    expected = np.load(FIXTURES / "state3_calibrated.npz")
    np.testing.assert_allclose(model.predict_proba(expected["X"]), expected["probabilities"])
    np.testing.assert_array_equal(model.predict(expected["X"]), expected["predicted"])
    np.testing.assert_array_equal(model.predict_set(expected["X"]), expected["sets"])


def test_version_3_model_keeps_its_internal_scores_but_not_its_samples():
    model = load(FIXTURES / "state3_calibrated.skfuse")
    expected = np.load(FIXTURES / "state3_calibrated.npz")
    estimates = get_internal_scores(model, expected["X"], expected["y"])["estimate"]
    index = list(map(tuple, expected["internal_index"]))
    np.testing.assert_allclose(estimates[index], expected["internal"], atol=1e-6)
    assert "_out_of_fold" not in vars(model)


def test_model_saved_before_coverage_existed_has_no_sets(tmp_path, monkeypatch):
    model = fit_calibrator(*make_imbalanced_samples(200, 0))
    del model.coverage, model.set_thresholds_
    with monkeypatch.context() as patch:
        patch.setattr("skfuse._persistence.encoder.STATE_VERSION", 3)
        patch.setattr(CalibratedClassifier, "coverage", None, raising=False)
        save(model, tmp_path / "model.skfuse")
    assert load(tmp_path / "model.skfuse").get_params()["coverage"] is None


def test_recalibration_does_not_disclose_the_count_of_a_rare_class():
    model = fit_calibrator(*make_imbalanced_samples(300, 0))
    X, y = make_imbalanced_samples(200, 1, frequencies=(0, 0.3, 0.3, 0.4))
    first_model, second_model = (
        recalibrate(model, np.r_[X, X[:count]], np.r_[y, ["bcc"] * count], groups="independent")
        for count in (1, 4)
    )
    np.testing.assert_array_equal(first_model.class_prior_, second_model.class_prior_)
    np.testing.assert_array_equal(first_model.offsets_, second_model.offsets_)
