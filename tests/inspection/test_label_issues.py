import numpy as np
import pandas as pd
import pytest
from scipy.optimize import check_grad
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

from skfuse.evaluation import evaluate, validate
from skfuse.inspection import find_label_issues
from skfuse.inspection._label_noise import _Objective
from skfuse.io import read_image
from skfuse.model_selection import LeaveOneSourceOut

from ..evaluation.helpers import CLASSES, FAST_OPTIONS, make_imbalanced_samples

BALANCED_MODEL = LogisticRegression(class_weight="balanced")


def compute_mean_colors(X):
    images = X["dermoscopic"] if isinstance(X, pd.DataFrame) else X
    return np.array([read_image(image).mean(axis=(0, 1)) / 255 for image in images])


def make_class_centers(labels):
    return 4.0 * (np.asarray(labels)[:, None] == CLASSES)


@pytest.fixture(scope="module")
def model():
    return LogisticRegression().fit(*make_imbalanced_samples(300, 0))


@pytest.fixture(scope="module")
def noisy_study():
    """Return the true labels, and the evaluation after 5% of them were changed at random."""
    X, y = make_imbalanced_samples(2000, 0, frequencies=(0.03, 0.07, 0.1, 0.8))
    rng = np.random.default_rng(0)
    shifts = rng.integers(1, 4, len(y)) * (rng.random(len(y)) < 0.05)
    noisy_labels = CLASSES[(CLASSES.searchsorted(y) + shifts) % 4]
    return y, evaluate(BALANCED_MODEL, X, noisy_labels, cv=3, **FAST_OPTIONS)


def test_ranking_beats_the_probability_of_the_given_label(noisy_study):
    y, result = noisy_study
    issues = find_label_issues(result).sort_index()
    is_wrong = issues["given_label"] != y
    given_indices = CLASSES.searchsorted(issues["given_label"].to_numpy(str))
    given_probabilities = result.probabilities.to_numpy()[np.arange(len(y)), given_indices]
    baseline = average_precision_score(is_wrong, -given_probabilities)
    assert average_precision_score(is_wrong, issues["error_probability"]) > baseline + 0.1


def test_error_probabilities_sum_to_about_the_error_count(noisy_study):
    y, result = noisy_study
    issues = find_label_issues(result).sort_index()
    error_count = (issues["given_label"] != y).sum()
    assert issues["error_probability"].sum() == pytest.approx(error_count, rel=0.25)


def test_top_issues_suggest_the_true_label(noisy_study):
    y, result = noisy_study
    top_issues = find_label_issues(result).head(40)
    assert (top_issues["suggested_label"] == y[top_issues["image"]]).mean() > 0.9


def test_clean_labels_give_few_issues():
    X, y = make_imbalanced_samples(1000, 1)
    issues = find_label_issues(evaluate(BALANCED_MODEL, X, y, cv=3, **FAST_OPTIONS))
    assert issues["is_issue"].mean() < 0.01


def test_uninformative_features_give_no_issues():
    X, y = make_imbalanced_samples(600, 1, frequencies=(0.02, 0.08, 0.1, 0.8))
    issues = find_label_issues(evaluate(BALANCED_MODEL, X[::-1], y, cv=3, **FAST_OPTIONS))
    assert not issues["is_issue"].any()


def test_probabilities_of_zero_give_finite_scores():
    X, y = make_imbalanced_samples(100, 1)
    result = evaluate(DecisionTreeClassifier(random_state=0), X, y, cv=2, **FAST_OPTIONS)
    assert find_label_issues(result)["error_probability"].between(0, 1).all()


def test_images_of_a_lesion_are_averaged(model):
    X, y = make_imbalanced_samples(100, 1)
    X[:6] = make_class_centers(["mel", "nv", "nv", "mel", "mel", "mel"])
    y[:6] = "nv"
    groups = ["one odd image"] * 3 + ["wrong"] * 3 + [f"L{index}" for index in range(94)]
    issues = find_label_issues(validate(model, X, y, groups=groups, n_resamples=20))
    assert issues.iloc[0][["lesion", "suggested_label", "n_images"]].tolist() == ["wrong", "mel", 3]
    assert not issues.set_index("lesion").at["one odd image", "is_issue"]


def test_lesions_of_a_patient_are_ranked_separately(model):
    X, y = make_imbalanced_samples(100, 1)
    X[:10] = make_class_centers(["nv"] * 9 + ["mel"])
    y[:10] = "nv"
    groups = np.arange(100) // 10
    issues = find_label_issues(validate(model, X, y, groups=groups, unit="patient", n_resamples=20))
    assert issues["image"].iloc[0] == 9


def test_coarse_label_is_wrong_only_outside_its_category(model):
    X, y = make_imbalanced_samples(400, 1)
    X[:3] = make_class_centers(["bkl", "nv", "mel"])
    labels = ["benign"] * 3 + y[3:].tolist()
    issues = find_label_issues(validate(model, X, labels, **FAST_OPTIONS))
    assert issues.loc[[0, 1, 2], "is_issue"].tolist() == [False, False, True]
    assert issues.loc[2, "given_label"] == "benign"


def test_labels_keep_the_spelling_of_the_data(model):
    X, y = make_imbalanced_samples(100, 1)
    X[0] = make_class_centers(["mel"])
    labels = pd.Series(["nv", *y[1:]]).replace({"mel": "Melanoma", "nv": "Nevus"})
    top_issue = find_label_issues(validate(model, X, labels, **FAST_OPTIONS)).iloc[0]
    assert top_issue[["given_label", "suggested_label"]].tolist() == ["Nevus", "Melanoma"]


def test_label_unknown_to_the_model_is_not_scored(model):
    X, y = make_imbalanced_samples(50, 1)
    last_issue = find_label_issues(validate(model, X, ["df", *y[1:]], **FAST_OPTIONS)).iloc[-1]
    assert last_issue["given_label"] == "df"
    assert last_issue[["suggested_label", "error_probability"]].isna().all()
    assert not last_issue["is_issue"]


def test_class_of_one_held_out_source_is_not_scored():
    X, y = make_imbalanced_samples(200, 1)
    sources = np.where((y == "bcc") | (np.arange(200) < 100), "clinic", "archive")
    result = evaluate(BALANCED_MODEL, X, y, sources=sources, cv=LeaveOneSourceOut(), **FAST_OPTIONS)
    issues = find_label_issues(result)
    assert issues["error_probability"].isna().equals(issues["given_label"] == "bcc")


@pytest.mark.filterwarnings("ignore:.*their images are duplicates")
@pytest.mark.parametrize("is_frame", [False, True])
def test_duplicates_with_conflicting_labels_come_first(paths, is_frame):
    labels = ["mel", "nv"] * 10 + ["nv", "nv"]
    X = [*paths[:20], paths[0], paths[1]]  # row 20 conflicts with row 0; row 21 agrees with row 1
    if is_frame:
        X = pd.DataFrame({"dermoscopic": paths[20:42], "clinical": X})
    classifier = make_pipeline(FunctionTransformer(compute_mean_colors), LogisticRegression())
    issues = find_label_issues(evaluate(classifier, X, labels, cv=2, **FAST_OPTIONS))
    conflicts = issues.dropna(subset="conflicting_image")
    assert set(conflicts.index) == set(issues.index[:2]) == {0, 20}
    assert conflicts["is_issue"].all()
    assert conflicts["error_probability"].sum() == pytest.approx(1)


def test_other_input_than_an_evaluation_is_rejected(model):
    with pytest.raises(TypeError, match="result of evaluate or validate"):
        find_label_issues(model)


def test_noise_model_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    membership = np.eye(3, dtype=bool)[rng.integers(3, size=20)] | (rng.random((20, 3)) < 0.2)
    objective = _Objective(rng.normal(size=(20, 3)), membership, np.arange(20) % 2)
    gradient_error = check_grad(
        lambda parameters: objective.compute_loss_and_gradient(parameters)[0],
        lambda parameters: objective.compute_loss_and_gradient(parameters)[1],
        rng.normal(scale=0.3, size=len(objective.penalties)),
    )
    assert gradient_error < 1e-4
