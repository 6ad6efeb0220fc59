"""A fitted `FusedClassifier` describes no single lesion."""

import numpy as np
import pandas as pd
import pytest

from skfuse import FusedClassifier, save
from skfuse._fusion.fusions import FUSIONS

SAMPLE_COUNT = 90
SITE_COLUMNS = ["patient__site_0", "patient__site_1", "patient__site_2"]


def make_cohort(sample_count=SAMPLE_COUNT, rare_count=1, width=30):
    """Return features with an age and a one-hot site, which is rare in the first rows."""
    rng = np.random.default_rng(0)
    sites = rng.integers(3, size=sample_count)
    sites[:rare_count] = 3
    X = pd.DataFrame(rng.normal(size=(sample_count, width))).add_prefix("cnn__")
    X["patient__age"] = rng.integers(18, 90, sample_count)
    X[[*SITE_COLUMNS, "patient__site_rare"]] = np.eye(4)[sites]
    return X, rng.integers(3, size=sample_count)


def get_axes(model):
    return model._quadratic_heads[0]["axes"]


def count_head_bytes(model):
    return sum(array.nbytes for array in model._quadratic_heads[0].values())


def is_rare_site_used(model, X):
    logits = [model.decision_function(X.assign(patient__site_rare=value)) for value in (0, 1)]
    return not np.array_equal(*logits)


@pytest.mark.parametrize("fusion", FUSIONS)
def test_saved_model_has_no_array_with_a_row_per_sample(fusion, tmp_path):
    save(FusedClassifier(fusion=fusion).fit(*make_cohort()), tmp_path / "model.skfuse")
    with np.load(tmp_path / "model.skfuse") as archive:
        shapes = [archive[name].shape for name in archive if name.startswith("arrays/")]
    assert shapes
    assert not [shape for shape in shapes if SAMPLE_COUNT in shape]


@pytest.mark.parametrize("fusion", ["kernel", "bilinear"])
def test_axes_explain_less_than_half_of_any_sample(fusion):
    X, y = make_cohort(width=1000)
    features = X.filter(like="cnn__").to_numpy()
    standardized = (features - features.mean(axis=0)) / features.std(axis=0)
    axes = get_axes(FusedClassifier(fusion=fusion).fit(X, y))[:1000].astype(float)
    projected = standardized @ axes @ np.linalg.pinv(axes)
    assert ((projected**2).sum(axis=1) / (standardized**2).sum(axis=1)).max() < 0.5


def test_groups_bound_the_axis_count():
    X, y = make_cohort(400)
    model = FusedClassifier().fit(X, y, groups=np.arange(400) // 20)
    assert get_axes(model).shape[1] == 4


def test_weights_and_duplicates_add_no_axes():
    X, y = make_cohort()
    indices = np.arange(SAMPLE_COUNT).repeat(10)
    weighted = FusedClassifier().fit(X, y, np.full(SAMPLE_COUNT, 10))
    duplicated = FusedClassifier().fit(X.iloc[indices], y[indices])
    assert get_axes(weighted).shape[1] == get_axes(duplicated).shape[1] == 4


def test_outlier_lesion_gets_no_axis():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 300))
    X[:20] = X[0] + 0.01 * X[:20]
    groups = np.arange(200).clip(19)
    model = FusedClassifier().fit(X, np.arange(200) % 2, groups=groups)
    outlier = (X[0] - X.mean(axis=0)) / X.std(axis=0)
    cosines = outlier @ get_axes(model)[:-1] / np.linalg.norm(outlier)
    assert np.abs(cosines).max() < 0.5


def test_size_does_not_grow_with_the_sample_count():
    models = [FusedClassifier().fit(*make_cohort(count, rare_count=0)) for count in (800, 2400)]
    assert count_head_bytes(models[1]) <= count_head_bytes(models[0])


@pytest.mark.parametrize("fusion", FUSIONS)
def test_rare_column_is_ignored(fusion):
    X, y = make_cohort()
    assert not is_rare_site_used(FusedClassifier(fusion=fusion).fit(X, y), X)


def test_mean_of_rare_column_is_not_stored():
    assert FusedClassifier().fit(*make_cohort())._mean[-1] == 0


@pytest.mark.parametrize(("lesion_count", "expected"), [(4, False), (5, True)])
def test_column_needs_five_lesions(lesion_count, expected):
    X, y = make_cohort(rare_count=3 * lesion_count)
    model = FusedClassifier().fit(X, y, groups=np.arange(SAMPLE_COUNT) // 3)
    assert is_rare_site_used(model, X) == expected


@pytest.mark.parametrize(("rare_count", "expected"), [(9, False), (10, True)])
def test_column_needs_ten_samples_without_groups(rare_count, expected):
    X, y = make_cohort(rare_count=rare_count)
    assert is_rare_site_used(FusedClassifier().fit(X, y), X) == expected


def test_oversampled_rare_column_is_ignored():
    X, y = make_cohort()
    indices = np.arange(-30, SAMPLE_COUNT).clip(0)
    assert not is_rare_site_used(FusedClassifier().fit(X.iloc[indices], y[indices]), X)


@pytest.mark.parametrize("dropped_columns", [[], ["patient__site_rare"]])
def test_common_categories_do_not_sum_to_the_rare_category(dropped_columns):
    X, y = make_cohort()
    model = FusedClassifier(fusion="concat", tol=1e-12).fit(X.drop(columns=dropped_columns), y)
    is_common_site = np.isin(model.feature_names_in_, SITE_COLUMNS)
    coefficient_sums = model.heads_[0]["coef"][:, is_common_site] @ model._scale[is_common_site]
    np.testing.assert_allclose(coefficient_sums, 0, atol=1e-10)


def test_common_indicator_of_rare_categories_keeps_its_scale():
    X, y = make_cohort(rare_count=12)
    rare_sites = pd.DataFrame(np.eye(SAMPLE_COUNT, 12)).add_prefix("patient__town_")
    model = FusedClassifier().fit(X.join(rare_sites), y)
    assert model._scale[X.shape[1] - 1] == pytest.approx(X["patient__site_rare"].std(ddof=0))


def test_rare_column_in_a_block_without_indicators_is_ignored():
    X, y = make_cohort()
    X = X.drop(columns=SITE_COLUMNS)
    assert not is_rare_site_used(FusedClassifier().fit(X, y), X)


def test_categorical_samples_are_not_counted_as_duplicates():
    X = np.random.default_rng(0).integers(2, size=(200, 2))
    y = X[:, 0] ^ X[:, 1]
    assert FusedClassifier().fit(X, y).score(X, y) == 1


def test_two_samples_can_be_fitted():
    assert FusedClassifier().fit([[0], [1]], [0, 1]).predict([[0], [1]]).tolist() == [0, 1]
