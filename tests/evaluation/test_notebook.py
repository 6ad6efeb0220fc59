import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import auc
from sklearn.pipeline import make_pipeline

from skfuse import FamiliarityCheck
from skfuse.evaluation import compare, evaluate, validate
from skfuse.evaluation._report.alerts import list_alerts
from skfuse.evaluation._report.plots import _RC_PARAMS, _iter_figures

from .helpers import FAST_OPTIONS, make_balanced_samples

LABELS = ["<script>", "_$\\x$", "mel"]  # HTML, a hidden legend entry and an invalid formula


@pytest.fixture(scope="module")
def result():
    return evaluate(
        LogisticRegression(), *make_balanced_samples(LABELS, 90, 0), cv=2, **FAST_OPTIONS
    )


@pytest.fixture
def ax():
    return Figure().subplots()


def test_html_shows_the_scores(result):
    assert f"{result.scores['estimate']['balanced_accuracy', '']:.3f}" in result._repr_html_()


def test_html_escapes_labels(result):
    html = result._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html


def test_roc_plot_has_a_legend_entry_for_each_class_beside_the_axes(result, ax):
    legend = result.plot_roc(ax=ax).get_legend()
    assert [text.get_text()[:5] for text in legend.get_texts()] == ["<scri", "_$\\x$", "Melan"]
    assert legend.get_window_extent().x0 >= ax.get_window_extent().x1


def test_roc_plot_of_one_class_has_its_auc(result, ax):
    _, curve, _ = result.plot_roc("mel", ax=ax).lines
    assert auc(*curve.get_data()) == pytest.approx(result.scores["estimate"]["auc", "mel"])


def test_confusion_plot_shows_the_counts(result, ax):
    result.plot_confusion_matrix(ax=ax).figure.draw_without_rendering()
    assert [int(text.get_text()) for text in ax.texts] == list(result.confusion.to_numpy().flat)


@pytest.mark.parametrize(("label", "title"), [(None, "Most probable class"), ("mel", "Melanoma")])
def test_calibration_plot_names_its_class(result, ax, label, title):
    assert result.plot_calibration(label, ax=ax).get_title() == title


def test_plots_suppress_a_rare_class(ax):
    X, y = make_balanced_samples(["bcc", "mel", "nv"], 60, 0)
    result = validate(LogisticRegression().fit(X, y), X[:13], y[:13], **FAST_OPTIONS)
    assert "suppressed" in [text.get_text() for text in result.plot_confusion_matrix(ax=ax).texts]
    with pytest.raises(ValueError, match="needs 5 lesions"):
        result.plot_roc("mel", ax=ax)


def test_decision_curve_legend_is_above_every_curve(result):
    with matplotlib.rc_context(_RC_PARAMS):
        _, _, figure = next(_iter_figures(result))
        figure.draw_without_rendering()
    ax = figure.axes[-1]
    legend_box = ax.get_legend().get_window_extent().transformed(ax.transData.inverted())
    assert legend_box.y0 > max(max(line.get_ydata()) for line in ax.lines)


@pytest.mark.parametrize(("offset", "alert_count"), [(0, 0), (30, 1)])
def test_only_out_of_distribution_samples_raise_an_alert(offset, alert_count):
    X, y = make_balanced_samples(["mel", "nv"], 100, 0)
    model = make_pipeline(FamiliarityCheck(), LogisticRegression()).fit(X, y)
    class_centers = 2 * np.eye(8)[np.arange(20) % 2]
    result = validate(model, class_centers + offset, y[:20], **FAST_OPTIONS)
    assert len(list_alerts(result)) == alert_count


def test_comparison_html_escapes_names_and_shows_intervals(result):
    html = compare({"a": result, "<b>": result}, n_resamples=20)._repr_html_()
    assert "&lt;b&gt;" in html
    assert "+0.000 to +0.000" in html


def test_comparison_plot_has_a_row_for_each_model(result, ax):
    compare({"a": result, "b": result}, n_resamples=20).plot_differences(ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "b"]


def test_report_scores_each_source_and_warns_if_it_predicts_the_label():
    X, y = make_balanced_samples(["mel", "nv"], 120, 0)
    sources = np.where((y == "mel") ^ (np.arange(120) < 20), "clinic", "archive")
    result = evaluate(LogisticRegression(), X, y, sources=sources, cv=2, **FAST_OPTIONS)
    html = result._repr_html_()
    assert "Scores by source" in html
    assert '<p class="alert">The source alone predicts' in html
