import csv
import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, precision_score, roc_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skfuse import (
    FamiliarityCheck,
    FeatureConcat,
    FineTunedClassifier,
    FusedClassifier,
    make_classifier,
)
from skfuse.evaluation import (
    compare,
    evaluate,
    export_report,
    fusion_verdict,
    score_predictions,
    validate,
)
from skfuse.evaluation._report.cells import format_cell
from skfuse.evaluation._report.curves import compute_net_benefit, compute_roc_band
from skfuse.evaluation._report.gallery import list_worst_errors
from skfuse.evaluation._report.tables import build_tables
from skfuse.evaluation._result.provenance import collect_model_facts
from skfuse.evaluation._result.subgroups import split_subgroups
from skfuse.evaluation._statistics.predictions import OneVsRestPredictions

from .helpers import FAST_OPTIONS, make_balanced_samples

LABELS = ["bcc", "mel", "nv"]


@pytest.fixture(scope="module")
def samples():
    return make_balanced_samples(LABELS, 150, 0)


@pytest.fixture(scope="module")
def result(samples):
    subgroups = {"50%_of": np.where(np.arange(150) < 2, "=a&b", "[c]")}
    return evaluate(LogisticRegression(), *samples, subgroups=subgroups, cv=2, **FAST_OPTIONS)


@pytest.fixture(scope="module")
def binary_predictions():
    """Return boolean labels, and probabilities with ties."""
    rng = np.random.default_rng(0)
    y = rng.random(300) < 0.3
    return y, (0.25 * y + 0.75 * rng.random(300)).round(1)


def test_class_metrics_match_their_definitions(binary_predictions):
    y, probabilities = binary_predictions
    y_pred = probabilities > 0.5
    scores = score_predictions(
        y, np.c_[1 - probabilities, probabilities], [False, True], y_pred=y_pred, **FAST_OPTIONS
    )
    fpr, tpr, _ = roc_curve(y, probabilities)
    sensitivities = np.interp(np.linspace(0, 1, 100_001), fpr, tpr)
    bin_indices = np.minimum(probabilities * 10, 9).astype(int)
    calibration_gaps = pd.Series(probabilities - y).groupby(bin_indices).sum()
    expected = {
        "ppv": precision_score(y, y_pred),
        "npv": precision_score(~y, ~y_pred),
        "f1": f1_score(y, y_pred),
        "average_precision": average_precision_score(y, probabilities),
        "partial_auc": np.clip(sensitivities - 0.8, 0, None).mean(),
        "calibration_error": calibration_gaps.abs().sum() / 300,
    }
    for metric, expected_score in expected.items():
        assert scores.loc[(metric, True), "estimate"] == pytest.approx(expected_score, abs=1e-4)


def test_roc_band_contains_the_curve(binary_predictions):
    y, probabilities = binary_predictions
    fpr, tpr, _ = roc_curve(y, probabilities)
    predictions = OneVsRestPredictions(y, y, probabilities, np.arange(300))
    low, high = compute_roc_band(predictions, np.array([0.3]))
    assert 0.3 < low < np.interp(0.3, fpr, tpr) < high < 0.9


def test_net_benefit_of_a_perfect_model_and_of_treating_all(binary_predictions):
    y, _ = binary_predictions
    prevalence = y.mean()
    assert compute_net_benefit(y, y.astype(float), np.array([0, 0.2])) == pytest.approx(
        [prevalence] * 2
    )
    assert compute_net_benefit(y, np.ones(300), np.array([prevalence])) == pytest.approx(0)


@pytest.mark.parametrize(
    ("values", "expected_names"),
    [
        ([*range(0, 90, 5), None], ["under 20", "20 to 39", "40 to 59", "60 and over", "missing"]),
        ([10.0, 2, 0, np.nan], ["0", "2", "10", "missing"]),
        (["10", "9", "unknown"], ["9", "10", "missing"]),
        (["site 10", "site 2", ""], ["site 2", "site 10", "missing"]),
        (pd.Categorical(["old", "young"], ["young", "adult", "old"]), ["young", "old"]),
        ([0] * 90 + list(range(1, 12)), ["under 3", "3 to 5", "6 to 8", "9 and over"]),
        ([True, False], ["False", "True"]),
    ],
)
def test_subgroups_are_binned_and_sorted(values, expected_names):
    subgroups = split_subgroups({"v": values}, len(values))
    assert [name for _, name in subgroups] == expected_names
    assert sorted(np.concatenate(list(subgroups.values()))) == list(range(len(values)))


def test_small_subgroup_has_bounded_intervals_and_is_suppressed(result):
    scores = result.subgroup_scores
    assert (scores["high"] - scores["low"]).max() < 0.9
    table = build_tables(result, None)["subgroups"]
    small_subgroup, large_subgroup = (
        dict(zip(table.header, row, strict=True)) for row in table.rows
    )
    assert small_subgroup["Melanoma: sensitivity"] == "too few"
    assert " to " in format_cell(large_subgroup["Melanoma: sensitivity"])[1]


def test_missed_malignancies_are_the_worst_errors(result):
    errors = [item.caption_lines[0] for item in list_worst_errors(result)]
    missed_count = result.confusion.loc["mel", "nv"]
    assert set(errors[:missed_count]) == {"Melanoma, predicted as melanocytic nevus"}
    assert errors[missed_count] == "Basal cell carcinoma, predicted as melanocytic nevus"


def test_tables_and_figures_are_exported(result, tmp_path):
    files = export_report(result, tmp_path / "new")
    assert files == sorted((tmp_path / "new").iterdir())
    assert (tmp_path / "new/key_class.pdf").read_bytes().startswith(b"%PDF")
    row = pd.read_csv(tmp_path / "new/answers.csv", index_col=0).loc["Melanoma (mel)"]
    exported = row[["PPV", "PPV, low", "PPV, high"]].to_numpy()
    np.testing.assert_allclose(exported, result.scores.loc["ppv", "mel"])
    latex = (tmp_path / "new/subgroups.tex").read_text()
    assert r"50\% of: =a\&b" in latex
    assert "{[}c{]}" in latex
    rows = csv.reader((tmp_path / "new/all_scores.csv").read_text().splitlines())
    assert not any(cell.startswith("=") for row in rows for cell in row)


@pytest.mark.parametrize(
    "score", ["auc", "f1", ("partial_auc", "mel"), ("calibration_error", "nv")]
)
def test_comparing_evaluations_equals_comparing_their_estimators(samples, result, score):
    X, y = samples
    models = {"good": LogisticRegression()}
    models["poor"] = make_pipeline(make_column_transformer(("passthrough", [0])), models["good"])
    results = {"good": result, "poor": evaluate(models["poor"], X, y, cv=2, **FAST_OPTIONS)}
    table = compare(results, score=score, n_resamples=20)
    pd.testing.assert_frame_equal(table, compare(models, X, y, score=score, cv=2, **FAST_OPTIONS))
    score_key = (score, "") if isinstance(score, str) else score
    assert list(table.iloc[:, 0]) == pytest.approx(
        [evaluation.scores["estimate"][score_key] for evaluation in results.values()]
    )
    assert table.loc["poor", "verdict"] == "worse" or "calibration_error" in score


def test_compare_rejects_evaluations_of_different_samples(samples, result):
    X, y = samples
    reversed_result = evaluate(LogisticRegression(), X[::-1], y[::-1], cv=2, **FAST_OPTIONS)
    with pytest.raises(ValueError, match="differ in their labels"):
        compare({"a": result, "b": reversed_result})


def test_compare_rejects_a_class_metric_without_a_class(result):
    with pytest.raises(ValueError, match="score must be one of"):
        compare({"a": result}, score="sensitivity")


def test_ablation_drops_the_patient_block():
    X, y = make_balanced_samples(LABELS[:2], 120, 0)
    frame = pd.DataFrame(X[:, [0, 6, 7]], columns=["age", "a", "b"])
    image = FeatureConcat([("cnn", StandardScaler()), ("vit", StandardScaler())])
    patient = make_column_transformer((StandardScaler(), ["age"]), verbose_feature_names_out=False)
    columns = ColumnTransformer([("image", image, ["a", "b"]), ("patient", patient, ["age"])])
    pipeline = make_pipeline(columns.set_output(transform="pandas"), FusedClassifier(max_iter=5))
    with pytest.warns(match="converge"):
        ablation = fusion_verdict(pipeline, frame, y, score="auc", cv=2, **FAST_OPTIONS)
    assert ablation.index[0].startswith("cnn + vit + patient")
    assert list(ablation.index[1:5]) == [
        f"without {name}" for name in ("cnn", "vit", "image", "patient")
    ]
    assert ablation.loc["without patient", "verdict"] == "worse"


def test_out_of_distribution_samples_are_counted_and_scored(samples):
    model = make_pipeline(FamiliarityCheck(), LogisticRegression())
    X, y = make_balanced_samples(LABELS, 30, 1)
    X[:4] += 30
    result = validate(clone(model).fit(*samples), X, y, **FAST_OPTIONS)
    assert "Of the 30 images" in result.methods
    assert "and 4 unfamiliar" in result.facts["Familiarity"]
    assert result.cohort.loc[("familiarity", "unfamiliar"), "n_images"] == 4
    assert "familiarity" in evaluate(model, *samples, cv=2, **FAST_OPTIONS).predictions


def test_methods_text_states_default_parameters(cnn, lesions):
    pipeline = make_pipeline(FeatureConcat([("cnn", cnn)]), FusedClassifier())
    methods = evaluate(pipeline, lesions.images, lesions.target, cv=2, **FAST_OPTIONS).methods
    for text in ("60 images", "2-fold", "test_resnet", "pooling: mean and center", "balanced"):
        assert text in methods
    assert "=" not in methods


def test_facts_name_the_default_fine_tuned_backbone(tiny_weights, monkeypatch):
    file = Path(tiny_weights["test_resnet"])
    monkeypatch.setattr("skfuse._torch.backbones.get_weights_file", lambda *_: file)
    expected = f"efficientnet_b0.ra_in1k, SHA-256 {hashlib.sha256(file.read_bytes()).hexdigest()}"
    assert collect_model_facts(FineTunedClassifier(), [])["Pretrained weights"] == expected


def test_ablation_covers_every_block_of_a_preset(monkeypatch):
    monkeypatch.setattr("skfuse.evaluation._ablation.compare", lambda models, *_, **__: models)
    models = fusion_verdict(make_classifier("best"), [], [], groups=[])
    reference_name, *variant_names = models
    assert reference_name == "cnn + vit + asurf + dino + tuned, kernel fusion"
    block_names = "cnn", "vit", "asurf", "dino", "frozen", "tuned"
    assert variant_names[:6] == [f"without {name}" for name in block_names]
    assert models["without vit"].get_params()["frozen__features__vit"] == "drop"
    assert models["late fusion"].get_params()["frozen__clf__fusion"] == "late"
