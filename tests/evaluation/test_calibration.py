import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skfuse import FamiliarityCheck, FusedClassifier, screen
from skfuse.evaluation import CalibratedClassifier, recalibrate, validate
from skfuse.evaluation._calibration.thresholds import compute_conformal_quantile

from .helpers import CLASSES, fit_calibrator, make_imbalanced_samples


@pytest.mark.parametrize(
    "positive_class", ["malignant", ["bcc", "Melanoma"], np.array(["mel", "bcc"])]
)
def test_several_positive_classes_share_one_threshold(positive_class):
    model = fit_calibrator(
        *make_imbalanced_samples(3000, 0), positive_class=positive_class, sensitivity=0.9
    )
    X, y = make_imbalanced_samples(8000, 1)
    is_predicted_positive = np.isin(model.predict(X), ["bcc", "mel"])
    sensitivity = is_predicted_positive[np.isin(y, ["bcc", "mel"])].mean()
    assert sensitivity == pytest.approx(0.9, abs=0.025)
    positive_probabilities = model.predict_proba(X)[:, [0, 2]].sum(axis=1)
    assert (is_predicted_positive == (positive_probabilities >= model.threshold_)).all()
    assert set(model.predict(X)) == set(CLASSES)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"positive_class": "df"}, "must name classes among"),
        ({"positive_class": []}, "got none"),
        ({"positive_class": ["bcc", "other", "mel", "nv"]}, "must exclude at least one"),
        ({"positive_class": "malignant"}, r"not known whether \['other'\]"),
        ({"coverage": 95}, "coverage must be"),
    ],
)
def test_fit_rejects_invalid_parameters(parameters, message):
    X, y = make_imbalanced_samples(200, 0)
    with pytest.raises(ValueError, match=message):
        fit_calibrator(X, np.where(y == "bkl", "other", y), **parameters)


def test_prediction_sets_reach_the_coverage_for_each_class():
    model = fit_calibrator(*make_imbalanced_samples(6000, 0), coverage=0.95)
    X, y = make_imbalanced_samples(20000, 1, frequencies=[0.25] * 4)
    prediction_sets = model.predict_set(X)
    for class_index, label in enumerate(CLASSES):
        assert 0.93 <= prediction_sets[y == label, class_index].mean() <= 0.97
    assert prediction_sets.sum(axis=1).mean() < 2


def test_prediction_sets_are_never_empty():
    model = fit_calibrator(*make_imbalanced_samples(600, 0), coverage=0.3)
    X, _ = make_imbalanced_samples(20000, 1, frequencies=[0.25] * 4)
    assert model.predict_set(X).any(axis=1).all()


def test_class_with_few_lesions_is_in_every_prediction_set():
    X, y = make_imbalanced_samples(600, 0)
    groups = np.where(y == "bcc", np.arange(600) % 10, np.arange(600) + 10)
    with pytest.warns(UserWarning, match=r"19 lesions.*\['bcc'\]"):
        model = CalibratedClassifier(LogisticRegression(), coverage=0.95).fit(X, y, groups=groups)
    assert model.predict_set(X).all(axis=0).tolist() == [True, False, False, False]


def test_predict_set_requires_coverage():
    X, y = make_imbalanced_samples(200, 0)
    model = fit_calibrator(X, y)
    assert not hasattr(model, "predict_set")
    with pytest.raises(NotFittedError, match="without coverage"):
        model.set_params(coverage=0.9).predict_set(X)


def draw_grouped_scores(rng, group_count, large_group_bias):
    """Return scores and groups of one or five images. The latter's scores are shifted."""
    group_sizes = rng.choice([1, 5], group_count)
    groups = np.arange(group_count).repeat(group_sizes)
    group_scores = rng.normal(size=group_count) + np.where(group_sizes > 1, large_group_bias, 0)
    return group_scores[groups], groups


@pytest.mark.parametrize("large_group_bias", [-1, 0, 1])
def test_conformal_quantile_reaches_the_sensitivity_by_lesion_and_by_image(large_group_bias):
    rng = np.random.default_rng(0)
    scores, groups = draw_grouped_scores(rng, 20000, large_group_bias)
    thresholds = [
        compute_conformal_quantile(*draw_grouped_scores(rng, 60, large_group_bias), 0.9)
        for _ in range(300)
    ]
    is_detected = scores >= np.array(thresholds)[:, None]
    _, first_image_indices = np.unique(groups, return_index=True)
    image_sensitivity = is_detected.mean()
    lesion_sensitivity = is_detected[:, first_image_indices].mean()
    assert 0.89 < min(image_sensitivity, lesion_sensitivity) < 0.92


def test_screen_sorts_prediction_sets_by_probability():
    X, y = make_imbalanced_samples(600, 0)
    pipeline = make_pipeline(FamiliarityCheck(), LogisticRegression())
    model = fit_calibrator(X, y, pipeline, coverage=0.9)
    table = screen(model, np.r_[X[:30], [[50] * 4]])
    assert table["plausible"].isna().tolist() == [False] * 30 + [True]
    for index, is_in_set in enumerate(model.predict_set(X[:30])):
        plausible_labels = table["plausible"][index]
        assert sorted(plausible_labels) == CLASSES[is_in_set].tolist()
        probabilities = table.loc[index, [f"p_{label}" for label in plausible_labels]]
        assert probabilities.is_monotonic_decreasing


def test_internal_scores_are_stored_until_the_model_is_recalibrated():
    model = fit_calibrator(*make_imbalanced_samples(1000, 0), positive_class="mel", sensitivity=0.9)
    local_model = recalibrate(model, *make_imbalanced_samples(300, 2), groups="independent")
    X, y = make_imbalanced_samples(200, 1)
    internal = validate(model, X, y, groups="independent", n_resamples=2).internal
    assert internal["estimate"]["sensitivity", "mel"] == pytest.approx(0.9, abs=0.01)
    assert validate(local_model, X, y, groups="independent", n_resamples=2).internal is None


@pytest.mark.parametrize("estimator", [LogisticRegression(), FusedClassifier()])
def test_class_of_one_lesion_does_not_degrade_the_calibration(estimator):
    y = np.arange(1200) % 2
    X = np.random.default_rng(0).normal(size=(1200, 5)) + 1.2 * y[:, None]
    groups = np.r_[np.arange(196), [196] * 4]
    log_losses = []
    for train_labels in (y[:200], np.where(groups == 196, 2, y[:200])):
        model = CalibratedClassifier(estimator).fit(X[:200], train_labels, groups=groups)
        true_probabilities = model.predict_proba(X)[np.arange(1200), y]
        log_losses.append(-np.log(true_probabilities[200:]).mean())
    assert log_losses[1] < log_losses[0] + 0.04


def test_sensitivity_requires_enough_positive_lesions():
    groups = np.arange(40).repeat(4)
    model = CalibratedClassifier(LogisticRegression(), positive_class=True)
    with pytest.raises(ValueError, match=r"at least 19 lesions.*there are 5"):
        model.fit(groups[:, None], groups < 5, groups=groups)
    assert 0 < model.fit(groups[:, None], groups < 19, groups=groups).threshold_ < 1
