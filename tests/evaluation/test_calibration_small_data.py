"""Calibration with few lesions, and on a holdout set."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from skfuse.evaluation import CalibratedClassifier
from skfuse.evaluation._calibration.holdout import select_holdout
from skfuse.evaluation._calibration.thresholds import fit_threshold

from .helpers import CLASSES, fit_calibrator, make_imbalanced_samples

NO_CLASSES = np.array([], int)


def make_samples(class_counts):
    indices = np.arange(len(class_counts)).repeat(class_counts)
    X = 3 * np.eye(4)[indices] + np.random.default_rng(0).normal(size=(len(indices), 4))
    return X, CLASSES[indices]


def count_held_out(class_counts, positive_indices=NO_CLASSES, sensitivity=0, coverage=0):
    is_class = np.eye(len(class_counts), dtype=bool).repeat(class_counts, axis=0)
    groups = np.arange(len(is_class))
    is_held_out = select_holdout(is_class, groups, positive_indices, sensitivity, coverage)
    return is_class[is_held_out].sum(axis=0).tolist()


@pytest.mark.parametrize("class_counts", [(1, 1), (1, 30), (2, 2, 2), (1, 2, 30, 60)], ids=str)
def test_rare_classes_keep_the_balanced_decisions(class_counts):
    model = fit_calibrator(*make_samples(class_counts), LogisticRegression(class_weight="balanced"))
    X, y = make_samples([200] * len(class_counts))
    assert model.score(X, y) > model.estimator_.score(X, y) - 0.03


def test_probability_of_a_rare_class_is_near_its_frequency():
    model = fit_calibrator(*make_samples((2, 50, 50)), LogisticRegression(class_weight="balanced"))
    X, _ = make_samples((20, 500, 500))
    assert 0.005 < model.predict_proba(X)[:, 0].mean() < 0.04


@pytest.mark.parametrize(
    ("class_counts", "options", "expected"),
    [
        ((100, 50, 24, 1), {}, [20, 10, 0, 0]),
        ((100, 10), {}, [0, 0]),
        ((100, 50), {"positive_indices": [1], "sensitivity": 19}, [20, 19]),
        ((100, 20), {"positive_indices": [1], "sensitivity": 19}, [20, 10]),
        ((100, 40, 30), {"coverage": 19}, [20, 19, 6]),
    ],
)
def test_holdout_size_follows_the_class_counts(class_counts, options, expected):
    assert count_held_out(class_counts, **options) == expected


def test_holdout_keeps_patients_whole_and_every_class_in_training():
    _, y = make_imbalanced_samples(600, 0)
    y[0] = "df"
    groups = np.arange(600) // 3
    is_held_out = select_holdout(y[:, None] == np.unique(y), groups, NO_CLASSES, 0, 0)
    assert is_held_out.any()
    assert set(groups[is_held_out]).isdisjoint(groups[~is_held_out])
    assert set(y[~is_held_out]) == set(y)


def test_enlarged_holdout_keeps_the_training_frequencies(monkeypatch):
    monkeypatch.setattr(CalibratedClassifier, "_needs_holdout", lambda self: True)
    estimator = LogisticRegression(class_weight="balanced")
    model = fit_calibrator(
        *make_imbalanced_samples(3000, 0), estimator, positive_class="mel", sensitivity=0.995
    )
    mean_probabilities = model.predict_proba(make_imbalanced_samples(5000, 1)[0]).mean(axis=0)
    np.testing.assert_allclose(mean_probabilities, [0.1, 0.15, 0.15, 0.6], atol=0.025)


def test_threshold_from_a_small_holdout_set_reaches_the_sensitivity():
    rng = np.random.default_rng(0)
    holdout_sets = expit(rng.normal(size=(300, 10)))
    thresholds = [
        fit_threshold(scores, np.ones(10, bool), np.arange(10), 0.95) for scores in holdout_sets
    ]
    new_scores = expit(rng.normal(size=(2000, 1)))
    assert 0.94 < (new_scores >= thresholds).mean() < 0.975
