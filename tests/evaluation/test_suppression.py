"""Reports and exports suppress values that are based on fewer than five lesions."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from skfuse.evaluation import compare, evaluate, export_report, validate, write_report
from skfuse.evaluation._report.export import list_export_paths
from skfuse.evaluation._report.plots import _iter_figures, _merge_small_bins
from skfuse.evaluation._report.tables import build_tables
from skfuse.evaluation._result.suppression import suppress_evaluation
from skfuse.evaluation._statistics.disclosure import select_suppressed_cells

from .helpers import FAST_OPTIONS, make_balanced_samples

CLASSES = ["bcc", "df", "mel", "nv"]
RARE_CLASS = "Dermatofibroma (df)"
SMALLEST_COMMON_CLASS = "Basal cell carcinoma (bcc)"


@pytest.fixture(scope="module")
def model():
    return LogisticRegression().fit(*make_balanced_samples(CLASSES, 200, 0))


def validate_counts(model, class_counts, **options):
    indices = np.arange(len(CLASSES)).repeat(class_counts)
    X = 2 * np.eye(8)[indices] + np.random.default_rng(1).normal(size=(len(indices), 8))
    return validate(model, X, np.array(CLASSES)[indices], **(FAST_OPTIONS | options))


@pytest.fixture(scope="module")
def result(model):
    """Seven images of two dermatofibromas, and one eyelid."""
    groups = np.r_[np.arange(13), [13] * 3, [14] * 4, np.arange(20, 100)]
    sites = ["back", "back", "back", "face"] * 24 + ["back"] * 3 + ["eyelid"]
    return validate_counts(model, [13, 7, 30, 50], groups=groups, subgroups={"site": sites})


@pytest.fixture(scope="module")
def export_directory(result, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    export_report(result, directory, verdict=compare({"a": result}, score=("auc", "df")))
    return directory


def read_table(directory, name):
    return pd.read_csv(directory / f"{name}.csv", index_col=0)


@pytest.mark.parametrize(
    ("lesion_counts", "expected"),
    [
        ([5, 9, 0], [False, False, False]),
        ([9, 1, 6, 0], [False, True, True, False]),
        ([2, 2, 9, 6], [True, True, False, True]),
        ([3, 3, 9], [True, True, False]),
    ],
)
def test_no_small_cell_can_be_derived_from_the_total(lesion_counts, expected):
    cells = np.split(np.arange(sum(lesion_counts)), np.cumsum(lesion_counts)[:-1])
    assert select_suppressed_cells(cells).tolist() == expected


def test_complementary_suppression_counts_a_shared_patient_once():
    cells = [np.array([0])] * 5 + [np.arange(1, 9)]
    assert select_suppressed_cells(cells).all()


def test_export_writes_only_listed_paths(export_directory):
    assert set(export_directory.iterdir()) <= set(list_export_paths(export_directory))


@pytest.mark.parametrize("name", ["answers", "probabilities", "by_lesion", "confusion"])
def test_row_of_a_rare_class_is_empty(export_directory, name):
    table = read_table(export_directory, name)
    assert table.loc[RARE_CLASS].isna().all()
    assert table.loc["Melanoma (mel)"].notna().all()


def test_mean_does_not_reveal_the_score_of_a_rare_class(export_directory):
    assert read_table(export_directory, "overall").loc["Balanced accuracy"].notna().all()
    assert np.isnan(
        read_table(export_directory, "answers").loc[SMALLEST_COMMON_CLASS, "Sensitivity"]
    )


def test_cohort_suppresses_small_and_complementary_counts(export_directory):
    image_counts = read_table(export_directory, "cohort")["Images"]
    expected = {"All": 100, "Melanoma (mel)": 30, "Melanocytic nevus (nv)": 50, "site: back": 75}
    assert image_counts.dropna().to_dict() == expected


def test_count_columns_with_suppressed_cells_stay_integers(export_directory):
    assert "All,100,1.0,95,30" in (export_directory / "cohort.csv").read_text()


def test_all_scores_omit_a_small_subgroup(export_directory):
    scores = pd.read_csv(export_directory / "all_scores.csv")
    eyelid_rows = scores.loc[scores["value"] == "eyelid", ["estimate", "low", "high", "n_images"]]
    assert eyelid_rows.isna().all(axis=None)
    assert scores.query("value == 'face' and metric == 'accuracy'")["estimate"].notna().all()


def test_all_scores_omit_a_class_that_is_rare_in_a_subgroup(export_directory):
    scores = pd.read_csv(export_directory / "all_scores.csv")
    estimates = scores.query("value == 'face' and metric == 'sensitivity'").set_index("class")
    assert np.isnan(estimates.loc["bcc", "estimate"])
    assert not np.isnan(estimates.loc["nv", "estimate"])


def test_comparison_on_a_rare_class_is_suppressed(export_directory):
    assert read_table(export_directory, "comparison").isna().all(axis=None)


def test_latex_marks_and_explains_suppressed_values(export_directory):
    latex = (export_directory / "cohort.tex").read_text()
    assert "site: eyelid & suppressed & suppressed" in latex
    assert "fewer than 5 lesions" in latex


def test_text_omits_the_count_of_a_rare_class(result, tmp_path):
    write_report(result, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "dermatofibroma (count suppressed)" in page
    assert "df: suppressed" in page


def test_figures_omit_a_rare_class(result):
    figures = {name: figure for name, _, figure in _iter_figures(result)}
    assert len(figures["roc"].axes) == 3
    assert len(figures["confusion"].axes[0].get_yticklabels()) == 2


def test_evaluation_itself_stays_complete(result, export_directory):
    assert result.cohort.loc[("site", "eyelid"), "n_images"] == 1
    assert result.scores["estimate"].notna().all()


def test_small_key_class_count_is_suppressed_in_large_subgroups(model):
    sexes = ["female"] * 2 + ["male"] * 18 + ["female", "male"] * 20
    result = validate_counts(model, [0, 0, 20, 40], subgroups={"sex": sexes})
    counts = suppress_evaluation(result).cohort.loc["sex"]
    assert counts["n_lesions"].tolist() == [22, 38]
    assert counts["n_key_lesions"].isna().all()


def test_means_of_two_classes_are_suppressed_if_one_is_rare(model):
    scores = suppress_evaluation(validate_counts(model, [0, 0, 2, 40])).scores["estimate"]
    assert scores[[("balanced_accuracy", ""), ("auc", ""), ("auc", "nv")]].isna().all()


def test_internal_evaluation_of_a_rare_class_is_suppressed(model):
    X, y = make_balanced_samples(CLASSES, 80, 2)
    groups = np.where(y == "df", np.arange(80) % 3, np.arange(80) + 3)
    internal = evaluate(LogisticRegression(), X, y, groups=groups, cv=2, n_resamples=2)
    estimates = validate_counts(model, [10] * 4, internal=internal).internal["estimate"]
    assert np.isnan(estimates["sensitivity", "df"])


def test_export_of_fewer_than_five_lesions_has_no_score(model, tmp_path):
    export_report(validate_counts(model, [0, 0, 2, 2]), tmp_path)
    assert pd.read_csv(tmp_path / "all_scores.csv")["estimate"].isna().all()


def test_segmenter_subgroup_is_suppressed(lesions, make_segmenter):
    segmenter = make_segmenter(n_epochs=1).fit(lesions.images[:8], lesions.masks[:8])
    subgroups = {"site": ["eyelid"] + ["back"] * 11}
    result = validate(
        segmenter, lesions.images[48:], lesions.masks[48:], subgroups=subgroups, **FAST_OPTIONS
    )
    _, eyelid_row = build_tables(result, None)["subgroups"].rows
    assert eyelid_row[3:] == ["too few"] * 3


def test_histogram_bins_have_five_lesions():
    jaccard_scores = np.r_[0.0, 0.3, np.linspace(0.7, 0.94, 40), 1.0]
    bin_edges = _merge_small_bins(jaccard_scores, np.arange(len(jaccard_scores)))
    assert np.histogram(jaccard_scores, bin_edges)[0].min() >= 5
    assert len(bin_edges) > 3
