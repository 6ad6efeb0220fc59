import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skfuse import FusedClassifier, HybridSegmenter
from skfuse.evaluation import (
    CalibratedClassifier,
    compare,
    evaluate,
    fusion_verdict,
    validate,
    write_report,
)
from skfuse.evaluation._cross_validation.leakage import check_not_fitted

from .helpers import FAST_OPTIONS, make_balanced_samples

HAM_CLASSES = ["akiec", "bcc", "bkl", "df", "mel", "nv", "vasc"]


@pytest.fixture(scope="module")
def model():
    return LogisticRegression().fit(*make_balanced_samples(HAM_CLASSES, 350, 0))


def test_validate_scores_the_model_without_refitting(model):
    X, y = make_balanced_samples(HAM_CLASSES, 140, 1)
    result = validate(model, X, np.char.upper(y), **FAST_OPTIONS)
    expected = balanced_accuracy_score(y, model.predict(X))
    assert result.scores.loc[("balanced_accuracy", ""), "estimate"] == pytest.approx(expected)
    np.testing.assert_allclose(result.probabilities, model.predict_proba(X))
    assert result.key_class.name == "mel"


def test_unmatched_classes_are_kept_and_counted(model, tmp_path):
    X, y = make_balanced_samples([*HAM_CLASSES[:6], "sccka"], 140, 1)
    result = validate(model, X, y, **FAST_OPTIONS)
    y_pred = model.predict(X)
    estimates = result.scores["estimate"]
    assert estimates["accuracy", ""] == pytest.approx((y_pred == y).mean())
    assert estimates["balanced_accuracy", ""] == pytest.approx((y_pred == y)[y != "sccka"].mean())
    assert estimates["auc", "mel"] == pytest.approx(
        roc_auc_score(y == "mel", model.predict_proba(X)[:, 4])
    )
    write_report(result, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "squamous cell carcinoma or keratoacanthoma (20 images)" in page
    assert f"vascular lesion ({(y_pred == 'vasc').sum()} predictions)" in page


def test_classes_shared_excludes_and_counts_other_labels(model):
    X, y = make_balanced_samples([*HAM_CLASSES[:6], "sccka"], 140, 1)
    result = validate(
        model, X, y, classes="shared", subgroups={"row": np.arange(140) % 7}, **FAST_OPTIONS
    )
    assert len(result.predictions) == 120
    assert result.labels.loc["sccka", "n_left_out"] == 20
    assert list(result.cohort.loc["row"].index) == list("012345")
    assert "Excluded on request" in result.methods


def test_probabilities_of_merged_classes_are_summed(model):
    X, y = make_balanced_samples([*HAM_CLASSES[:6], "sccka"], 140, 1)
    is_malignant = np.isin(y, ["akiec", "bcc", "mel", "sccka"])
    probabilities = model.predict_proba(X)
    expected = roc_auc_score(is_malignant, probabilities[:, [0, 1, 4]].sum(axis=1))
    for option in ("label_map", "positive_class"):
        result = validate(model, X, y, **{option: "malignant"}, **FAST_OPTIONS)
        assert result.scores.loc[("auc", "malignant"), "estimate"] == pytest.approx(expected)
    internal_result = evaluate(clone(model), X, y, label_map="malignant", cv=2, **FAST_OPTIONS)
    assert list(internal_result.confusion.sum(axis=1)) == [80, 60]
    assert list(internal_result.predictions["own_label"]) == list(y)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["x", "y"], {}, "None of the labels.*label_map"),
        (["mel", "odd"], {"label_map": "malignant"}, r"whether \['odd'\]"),
        (["mel", "odd"], {"positive_class": "malignant"}, r"whether \['odd'\]"),
        (["mel", "nv"], {"label_map": {"mell": "x"}}, "mell"),
        (["mel", "nv"], {"label_map": {"mel": "nv", "nv": "mel"}}, "swap"),
        (["mel", "nv"], {"label_map": {"mel": None}}, "classes="),
        (["mel", "nv"], {"label_map": dict.fromkeys(HAM_CLASSES, "x")}, "at least 2 classes"),
        (["mel", "nv"], {"positive_class": "x"}, "positive_class .* must name"),
        (["mel", "nv"], {"classes": ["df"]}, "No image"),
        (["mel", "nv"], {"unit": "eye"}, "unit"),
        (["mel", "nv"], {"internal": 0.8}, "internal must be"),
    ],
)
def test_validate_rejects_invalid_arguments(model, labels, options, message):
    with pytest.raises(ValueError, match=message):
        validate(model, *make_balanced_samples(labels, 10, 0), **options, **FAST_OPTIONS)


def test_validate_rejects_unfitted_model(model):
    with pytest.raises(NotFittedError, match="evaluate"):
        validate(clone(model), *make_balanced_samples(HAM_CLASSES, 70, 1), **FAST_OPTIONS)


def test_cross_validation_rejects_fitted_model(model):
    X, y = make_balanced_samples(HAM_CLASSES, 70, 1)
    for function, argument in [(evaluate, model), (compare, {"a": model}), (fusion_verdict, model)]:
        with pytest.raises(ValueError, match=r"already fitted.*validate"):
            function(argument, X, y, **FAST_OPTIONS)


def test_only_the_unmodified_bundled_segmenter_may_be_cross_validated(segmenter):
    bundled_segmenter = HybridSegmenter.pretrained(n_epochs=1)
    check_not_fitted(bundled_segmenter)
    bundled_segmenter.weights_digest_ = "after a fit"
    for fitted_model in (bundled_segmenter, segmenter):
        with pytest.raises(ValueError, match="validate"):
            check_not_fitted(fitted_model)


def test_training_images_are_rejected_and_new_images_embedded_once(cnn, lesions, embedded):
    X = lesions.images
    y = lesions.target
    fitted_model = make_pipeline(cnn.set_params(cache=False), FusedClassifier()).fit(X[:30], y[:30])
    with pytest.raises(ValueError, match="1 of the 31 images"):
        validate(fitted_model, X[29:], y[29:], **FAST_OPTIONS)
    embedded.clear()
    assert "No test image" in validate(fitted_model, X[30:], y[30:], **FAST_OPTIONS).methods
    assert sum(embedded) == 30
    result = validate(
        fitted_model, X[29:], y[29:], groups=[0, *range(30)], drop_seen=True, n_resamples=2
    )
    assert list(result.predictions["image"]) == list(range(2, 31))
    assert "Excluded: 2 images" in result.methods
    with pytest.raises(ValueError, match="training images"):
        validate(fitted_model, X[:9], y[:9], drop_seen=True, **FAST_OPTIONS)


def test_validate_scores_a_segmenter(segmenter, lesions):
    X = lesions.images[48:]
    y = lesions.masks[48:]
    result = validate(segmenter, X, y, **FAST_OPTIONS)
    assert result.scores.loc[("jaccard", ""), "estimate"] == pytest.approx(segmenter.score(X, y))
    assert compare({"a": result, "b": result}).loc["b", "difference"] == 0


def test_internal_scores_use_the_external_classes(model):
    X, y = make_balanced_samples(HAM_CLASSES, 210, 0)
    external_data = make_balanced_samples(HAM_CLASSES[:3], 60, 1)
    internal_result = evaluate(clone(model), X, y, cv=2, **FAST_OPTIONS)
    estimates = validate(model, *external_data, internal=internal_result, **FAST_OPTIONS).internal[
        "estimate"
    ]
    expected = internal_result.scores["estimate"]["sensitivity"][HAM_CLASSES[:3]].mean()
    assert estimates["balanced_accuracy", ""] == pytest.approx(expected)
    search = GridSearchCV(model, {"C": [1]}, scoring="balanced_accuracy", cv=2).fit(X, y)
    result = validate(search, *make_balanced_samples(HAM_CLASSES, 70, 1), **FAST_OPTIONS)
    assert result.internal["estimate"].to_dict() == {("balanced_accuracy", ""): search.best_score_}
    assert validate(search, *external_data, **FAST_OPTIONS).internal is None


def test_threshold_appears_in_the_methods_text_and_the_reasons(tmp_path):
    model = CalibratedClassifier(LogisticRegression(), positive_class="mel", sensitivity=0.9)
    model.fit(*make_balanced_samples(HAM_CLASSES, 350, 0), groups="independent")
    X, y = make_balanced_samples(HAM_CLASSES, 140, 1)
    result = validate(model, X, y, **FAST_OPTIONS)
    assert list(result.predictions["predicted"]) == list(model.predict(X))
    assert f"({model.threshold_:.3g})" in result.methods
    assert "sensitivity of 90%" in result.methods
    result.to_csv(tmp_path / "rows.csv")
    rows = pd.read_csv(tmp_path / "rows.csv").query("predicted == 'mel' and p_mel < 0.14")
    assert set(rows["reason"]) == {
        f"p_mel reaches the threshold of {model.threshold_:.3g}, set for a sensitivity of 0.9"
    }


class PassthroughClassifier(ClassifierMixin, BaseEstimator):
    """X is the probability of melanoma."""

    def fit(self, X, y):
        self.classes_ = np.array(["mel", "nv"])
        return self

    def predict_proba(self, X):
        return np.c_[X, 1 - np.array(X)]

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def test_lesions_aggregate_by_vote_and_patients_by_severity():
    X = [[0.9], [0.4], [0.4], [0.6], [0.3], [0.2], [0.1]]
    y = ["mel"] * 5 + ["nv"] * 2
    groups = [1, 1, 1, 2, 2, 2, 3]
    options = {"groups": groups, "n_resamples": 2}
    by_lesion, by_patient = (
        validate(PassthroughClassifier().fit(X, y), X, y, unit=unit, **options).group_scores[
            "estimate"
        ]
        for unit in ("lesion", "patient")
    )
    assert (by_lesion["sensitivity", "mel"], by_lesion["accuracy", ""]) == (0.5, 0.75)
    assert by_patient["accuracy", ""] == 1
