"""Tests of evaluate, validate and the comparisons on several sources."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import make_pipeline

from skfuse import FeatureConcat, FusedClassifier
from skfuse.evaluation import (
    compare,
    compare_sources,
    evaluate,
    fusion_verdict,
    validate,
    write_report,
)
from skfuse.evaluation._cross_validation.dataset import GroupedDataset
from skfuse.evaluation._cross_validation.folds import CrossValidator
from skfuse.evaluation._result.suppression import suppress_evaluation
from skfuse.model_selection import LeaveOneSourceOut

from .helpers import FAST_OPTIONS, make_sources

OPTIONS = FAST_OPTIONS | {"verbose": False}
X, Y, SOURCES = make_sources(
    {
        "clinic": ["mel", "nv"],
        "ham": ["bcc", "bkl", "mel", "nv"],
        "milk": ["bcc", "inf", "mel", "nv"],
    }
)
IS_CLINIC = SOURCES == "clinic"
BALANCED_ACCURACY = ("balanced_accuracy", "")


def make_cross_validator(groups, cv, test_source=None):
    return CrossValidator(GroupedDataset(None, X, Y, groups, sources=SOURCES), cv, test_source)


def make_head(**parameters):
    return FusedClassifier(fusion="concat", **parameters)


@pytest.fixture(scope="module")
def clinic_result():
    return evaluate(LogisticRegression(), X, Y, sources=SOURCES, test_source="clinic", **OPTIONS)


@pytest.fixture(scope="module")
def external_result():
    cv = LeaveOneSourceOut()
    return evaluate(LogisticRegression(), X, Y, sources=SOURCES, cv=cv, **OPTIONS)


@pytest.fixture(scope="module")
def coarse_result():
    labels = np.where(IS_CLINIC & (Y == "nv"), "benign", Y)
    return evaluate(make_head(), X, labels, sources=SOURCES, cv=2, **OPTIONS)


@pytest.mark.parametrize("cv", [3, PredefinedSplit(np.arange(180) % 60 % 3)])
def test_other_sources_always_train_unless_they_share_a_test_group(cv):
    groups = np.r_[0:60, 0, 61:180]
    for train, test in make_cross_validator(groups, cv, "clinic").folds:
        assert IS_CLINIC[test].all()
        expected_excluded = {*test, 60} if 0 in test else set(test)
        assert set(range(180)) - set(train) == expected_excluded


def test_pooled_folds_are_stratified_by_source_and_class():
    fold_indices = make_cross_validator("independent", 5).get_fold_indices()
    counts = pd.crosstab([SOURCES, Y], fold_indices)
    assert (counts.nunique(axis=1) == 1).all()


def test_test_source_is_scored_on_its_own_classes(clinic_result):
    predicted = clinic_result.predictions["predicted"]
    assert not set(predicted) <= {"mel", "nv"}
    expected = recall_score(Y[IS_CLINIC], predicted, labels=["mel", "nv"], average="macro")
    assert clinic_result.scores.loc[BALANCED_ACCURACY, "estimate"] == pytest.approx(expected)


def test_methods_state_test_source_and_scoring_rule(clinic_result):
    assert "Only the source clinic was divided into folds" in clinic_result.methods
    assert "also contained ham (60 images) and milk (60 images)" in clinic_result.methods
    assert "such predictions count as errors" in clinic_result.methods


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"test_source": "clinic"}, "requires sources"),
        ({"cv": LeaveOneSourceOut()}, "requires sources"),
        ({"sources": SOURCES, "test_source": "Clinic"}, "test_source must be"),
        ({"sources": SOURCES[1:]}, "sources has 179 names"),
    ],
)
def test_invalid_sources_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        evaluate(LogisticRegression(), X, Y, **arguments, **OPTIONS)


@pytest.mark.parametrize("source", ["clinic", "milk"])
def test_held_out_source_is_scored_as_validate_scores_it(external_result, source):
    is_test = source == SOURCES
    model = LogisticRegression().fit(X[~is_test], Y[~is_test])
    expected = validate(model, X[is_test], Y[is_test], **FAST_OPTIONS).scores
    actual = external_result.source_scores.loc[source].drop(columns="n_images")
    pd.testing.assert_frame_equal(actual, expected)


def test_pooled_external_mean_omits_classes_of_one_source(external_result):
    sensitivities = external_result.scores.loc["sensitivity", "estimate"]
    expected = sensitivities[["bcc", "mel", "nv"]].mean()
    assert external_result.scores.loc[BALANCED_ACCURACY, "estimate"] == pytest.approx(expected)


def test_report_calls_leave_one_source_out_external(external_result, tmp_path):
    write_report(external_result, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "External validation (leave-one-source-out)" in page
    assert "internal validation" not in page.lower()


def test_held_out_target_source_fits_without_warning():
    options = OPTIONS | {"sources": SOURCES, "test_source": "clinic", "cv": LeaveOneSourceOut()}
    with warnings.catch_warnings(action="error"):
        result = evaluate(make_head(target_source="clinic"), X, Y, **options)
    assert len(result.predictions) == 60


def test_coarse_label_counts_only_where_it_decides(coarse_result):
    true = coarse_result.predictions["true"]
    aucs = coarse_result.scores.loc["auc", "estimate"]
    probabilities = coarse_result.probabilities
    is_exact = true != "benign"
    assert aucs["mel"] == pytest.approx(roc_auc_score(true == "mel", probabilities["mel"]))
    expected_auc = roc_auc_score(true[is_exact] == "nv", probabilities["nv"][is_exact])
    assert aucs["nv"] == pytest.approx(expected_auc)
    expected_accuracy = (true == coarse_result.predictions["predicted"])[is_exact].mean()
    assert coarse_result.scores.loc[("accuracy", ""), "estimate"] == expected_accuracy


def test_report_counts_coarse_labels(coarse_result, tmp_path):
    write_report(coarse_result, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "coarser than the classes: benign (30 images)" in page
    assert "The model has no class" not in page


def test_source_with_only_coarse_labels_is_scored_on_merged_classes(coarse_result):
    sensitivities = coarse_result.source_scores["estimate"].xs("clinic").xs("sensitivity")
    assert sensitivities.dropna().index.tolist() == ["benign", "mel"]


def test_validate_scores_coarse_positives_for_positive_class():
    model = LogisticRegression().fit(X, Y)
    labels = np.where(IS_CLINIC & (Y == "mel"), "malignant", Y)
    result = validate(model, X, labels, positive_class="malignant", **FAST_OPTIONS)
    is_predicted = np.isin(model.predict(X), ["bcc", "mel"])
    expected = recall_score(np.isin(Y, ["bcc", "mel"]), is_predicted)
    assert result.scores.loc[("sensitivity", "malignant"), "estimate"] == pytest.approx(expected)


def test_scores_of_small_source_are_suppressed():
    sources = np.where(np.arange(180) < 3, "tiny", SOURCES)
    result = validate(LogisticRegression().fit(X, Y), X, Y, sources=sources, **FAST_OPTIONS)
    assert suppress_evaluation(result).source_scores["estimate"].xs("tiny").isna().all()
    assert "tiny (count suppressed)" in result.facts["Sources"]


def test_summary_warns_if_training_source_predicts_label():
    features, labels, sources = make_sources({"a": ["mel"] * 9 + ["nv"], "b": ["nv"] * 9 + ["mel"]})
    result = evaluate(
        LogisticRegression(), features, labels, sources=sources, test_source="a", **OPTIONS
    )
    assert "Warning:" in repr(result)


def test_synonyms_are_merged_with_a_warning():
    labels = np.where(IS_CLINIC & (Y == "mel"), "Melanoma", Y)
    with pytest.warns(UserWarning, match="Melanoma"):
        result = evaluate(LogisticRegression(), X, labels, **OPTIONS)
    assert len(result.confusion) == len(set(Y))


def test_predefined_split_gives_no_warning():
    with warnings.catch_warnings(action="error"):
        evaluate(LogisticRegression(), X, Y, cv=PredefinedSplit(np.arange(180) % 3), **OPTIONS)


def test_compare_scores_test_source_as_evaluate_does(clinic_result):
    models = {"first": LogisticRegression(), "second": LogisticRegression(C=0.01)}
    table = compare(models, X, Y, sources=SOURCES, test_source="clinic", **OPTIONS)
    assert table.iloc[0, 0] == clinic_result.scores.loc[BALANCED_ACCURACY, "estimate"]


def test_ablation_rejects_unknown_test_source():
    blocks = ColumnTransformer([("a", "passthrough", [0, 1]), ("b", "passthrough", [2, 3, 4])])
    model = make_pipeline(blocks, make_head())
    with pytest.raises(ValueError, match="test_source must be"):
        fusion_verdict(model, X, Y, sources=SOURCES, test_source="other", **OPTIONS)


def test_compare_sources_matches_separate_evaluations(clinic_result):
    table = compare_sources(
        LogisticRegression(), X, Y, sources=SOURCES, test_source="clinic", **OPTIONS
    )
    alone_result = evaluate(LogisticRegression(), X[IS_CLINIC], Y[IS_CLINIC], **OPTIONS)
    expected = compare({"alone": alone_result, "all": clinic_result}, n_resamples=20)
    assert table.index.tolist() == ["clinic alone", "+ ham", "+ milk", "all sources"]
    assert table.iloc[[0, -1]].to_numpy().tolist() == expected.to_numpy().tolist()


def test_compare_sources_embeds_each_image_once(cnn, lesions, embedded):
    model = make_pipeline(FeatureConcat([("cnn", cnn)]), LogisticRegression())
    options = OPTIONS | {"sources": np.arange(30) % 3, "test_source": 0, "cv": 2}
    compare_sources(model, lesions.images[:30], np.arange(30) // 3 % 2, **options)
    assert sum(embedded) == 30
