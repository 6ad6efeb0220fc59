import csv

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, recall_score, roc_auc_score
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skfuse import FeatureConcat, FusedClassifier
from skfuse.evaluation import (
    CalibratedClassifier,
    evaluate,
    fusion_verdict,
    score_predictions,
    write_report,
)


@pytest.fixture(scope="module")
def tabular_data():
    options = {"n_informative": 5, "n_classes": 3, "weights": [0.8, 0.1], "random_state": 0}
    return make_classification(8000, 8, **options)


def test_scores_match_scikit_learn(tabular_data):
    X, y = tabular_data
    probabilities = LogisticRegression().fit(X, y).predict_proba(X).round(2)  # with ties
    scores = score_predictions(y, probabilities, [0, 1, 2], groups="independent", n_resamples=50)
    y_pred = probabilities.argmax(axis=1)
    estimates = scores["estimate"]
    assert estimates["balanced_accuracy", ""] == pytest.approx(balanced_accuracy_score(y, y_pred))
    for label in range(3):
        is_positive = y == label
        expected = {
            "sensitivity": recall_score(is_positive, y_pred == label),
            "specificity": recall_score(~is_positive, y_pred != label),
            "auc": roc_auc_score(is_positive, probabilities[:, label]),
        }
        for metric, expected_score in expected.items():
            assert estimates[metric, label] == pytest.approx(expected_score)
    assert ((scores["low"] <= estimates) & (estimates <= scores["high"])).all()


def compute_interval_width(y, probabilities, groups):
    scores = score_predictions(y, probabilities, [0, 1], groups=groups)
    return (scores["high"] - scores["low"])["accuracy", ""]


def test_repeated_images_of_a_lesion_do_not_narrow_the_interval():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200)
    probabilities = rng.dirichlet([1, 1], 200)
    original_width = compute_interval_width(y, probabilities, np.arange(200))
    groups = np.arange(200).repeat(4)
    grouped_width = compute_interval_width(y[groups], probabilities[groups], groups)
    independent_width = compute_interval_width(y[groups], probabilities[groups], "independent")
    assert grouped_width == pytest.approx(original_width)
    assert independent_width == pytest.approx(original_width / 2, rel=0.1)


def test_small_class_without_errors_has_a_wide_interval():
    y = [0] * 50 + [1] * 5
    scores = score_predictions(y, np.eye(2)[y], [0, 1], groups="independent")
    assert scores["low"]["sensitivity", 1] < 0.6


class LeakDetectingClassifier(ClassifierMixin, BaseEstimator):
    """Asserts that no test group was in the training set. X's only column is the group."""

    def __init__(self, option=0):
        self.option = option

    def fit(self, X, y):
        self.train_groups_, self.classes_ = set(X[:, 0]), np.unique(y)
        return self

    def predict_proba(self, X):
        assert self.train_groups_.isdisjoint(X[:, 0])
        return np.full((len(X), 2), 0.5)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def test_nested_search_and_calibration_keep_groups_together():
    groups = np.arange(60).repeat(3)
    model = CalibratedClassifier(LeakDetectingClassifier())
    param_grid = {"estimator__option": [0, 1]}
    result = evaluate(model, groups[:, None], groups % 2, groups=groups, param_grid=param_grid)
    assert result.best_params == [{"estimator__option": 0}] * 5
    assert (result.predictions.groupby("lesion")["fold"].nunique() == 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": None}, "independent"),
        ({"groups": [1, 2]}, "2 ids"),
        ({"cv": KFold(3, shuffle=True, random_state=0)}, "both sides"),
        ({"y": [None] + ["a"] * 59}, "missing label in row 0"),
        ({"subgroups": {"sex": ["f"]}}, "1 rows"),
    ],
)
def test_evaluate_rejects_invalid_arguments(options, message):
    groups = np.arange(20).repeat(3)
    with pytest.raises(ValueError, match=message):
        evaluate(
            LeakDetectingClassifier(),
            **{"X": groups[:, None], "y": groups % 2, "groups": groups, **options},
        )


def test_unreadable_files_are_reported_before_any_embedding(
    cnn, paths, lesions, embedded, tmp_path
):
    (tmp_path / "3.png").unlink()
    (tmp_path / "7.png").write_text("text")
    with pytest.raises(ValueError, match=r"2 images.*3\.png.*7\.png"):
        evaluate(make_pipeline(cnn, FusedClassifier()), paths, lesions.target, groups="independent")
    assert not embedded


def estimate_scores(model, X, y):
    probabilities = model.predict_proba(X)
    options = {"groups": "independent", "y_pred": model.predict(X), "n_resamples": 200}
    return score_predictions(y, probabilities, model.classes_, **options)["estimate"]


def test_calibration_and_operating_point_generalize_to_test_data(tabular_data):
    X, y = tabular_data
    base_model = LogisticRegression(class_weight="balanced").fit(X[:4000], y[:4000])
    model = CalibratedClassifier(base_model, positive_class=2, sensitivity=0.9)
    model.fit(X[:4000], y[:4000], groups="independent")
    base_scores = estimate_scores(base_model, X[4000:], y[4000:])
    calibrated_scores = estimate_scores(model, X[4000:], y[4000:])
    assert calibrated_scores["calibration_error", ""] < 0.03 < base_scores["calibration_error", ""]
    np.testing.assert_allclose(model.predict_proba(X).mean(axis=0), [0.8, 0.1, 0.1], atol=0.02)
    assert calibrated_scores["sensitivity", 2] == pytest.approx(0.9, abs=0.04)


def test_ablation_identifies_the_informative_block(tabular_data):
    X, y = (array[:600] for array in tabular_data)
    noise = FunctionTransformer(lambda X: np.sin(1000 * X))
    pipeline = make_pipeline(
        FeatureConcat([("good", "passthrough"), ("noise", noise)]),
        FusedClassifier(fusion="concat", max_iter=20),
    )
    ablation = fusion_verdict(pipeline, X, y, groups="independent", cv=2)
    assert len(ablation) == 8
    assert ablation.loc["without good", "verdict"] == "worse"
    assert ablation.loc["without noise", "verdict"] == "no clear difference"


def test_user_strings_are_escaped_in_html_and_csv(cnn, lesions, tmp_path):
    files = [tmp_path / f"=<i>{index}.png" for index in range(60)]
    for image, file in zip([*lesions.images[:59], lesions.images[0]], files, strict=True):
        Image.fromarray(image).save(file)
    labels = ["<b>x", "=1+1", "$\\oops$"] * 20
    sites = {"<u>": ["<s>", None] * 30}
    pipeline = make_pipeline(cnn, KNeighborsClassifier())
    result = evaluate(pipeline, files, labels, groups="independent", subgroups=sites)
    assert result.predictions["lesion"][59] == result.predictions["lesion"][0]
    assert result.subgroup_scores.loc[("<u>", "missing"), "n_images"].iloc[0] == 30
    write_report(result, tmp_path / "report.html", title="<script>", show_images=True)
    page = (tmp_path / "report.html").read_text()
    for text in ("<b>x", "<i>", "<u>", "<s>", "<script>"):
        assert text not in page
        assert text.replace("<", "&lt;").replace(">", "&gt;") in page
    assert tmp_path.parent.name not in page
    write_report(result, tmp_path / "report.html")
    assert "image/jpeg" not in (tmp_path / "report.html").read_text()
    result.to_csv(tmp_path / "out.csv")
    rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert not any(cell.startswith("=") for row in rows for cell in row)
    assert set(pd.read_csv(tmp_path / "out.csv")["true"]) == {"<b>x", "'=1+1", "$\\oops$"}
