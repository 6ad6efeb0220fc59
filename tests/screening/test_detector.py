"""The distances, thresholds and column selection of `FamiliarityCheck`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator

from skfuse import FamiliarityCheck


def make_features(sample_count, seed=0, width=200):
    """Return samples near a 12-dimensional subspace, like the embeddings of a network."""
    rng = np.random.default_rng(seed)
    subspace_basis = np.random.default_rng(99).normal(size=(12, width))
    return rng.normal(size=(sample_count, 12)) @ subspace_basis + rng.normal(
        size=(sample_count, width)
    )


def make_embedding_frame():
    return pd.DataFrame(make_features(30)).add_prefix("cnn__final_")


def test_scikit_learn_estimator_checks_pass():
    results = check_estimator(FamiliarityCheck(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 35


@pytest.mark.parametrize(
    ("sample_count", "max_false_positive_rate"), [(20, 0.1), (300, 0.02), (4000, 0.02)]
)
def test_thresholds_separate_in_and_out_of_distribution_samples(
    sample_count, max_false_positive_rate
):
    detector = FamiliarityCheck().fit(make_features(sample_count))
    assert (
        detector.distance(make_features(1500, 1)) > detector.doubtful_
    ).mean() <= max_false_positive_rate
    outliers = np.random.default_rng(0).normal(0, 6, (50, 200))
    assert (detector.distance(outliers) > detector.unfamiliar_).all()


@pytest.mark.parametrize("with_groups", [False, True])
def test_augmented_copies_do_not_lower_the_thresholds(with_groups):
    groups = np.tile(np.arange(80), 6)
    X = make_features(80)[groups] + np.random.default_rng(2).normal(0, 0.1, (480, 200))
    detector = FamiliarityCheck().fit(X, groups=groups if with_groups else None)
    distances = detector.distance(make_features(1000, 1))
    assert 0.85 < np.median(distances) < 1.1
    assert (distances > detector.doubtful_).mean() <= 0.02


def test_frame_with_non_numeric_unused_columns_is_passed_through():
    X = make_embedding_frame().assign(patient__sex="male", age=np.nan)
    assert FamiliarityCheck().fit_transform(X) is X


@pytest.mark.parametrize(
    ("column_names", "blocks", "expected_columns"),
    [
        ("image__a__layer2_mean_0 image__b__word0_0 extra__age c__output_1", None, [0, 3]),
        ("b__word0_0 patient__imputer__age b__word0_1", None, [0, 2]),
        ("patient__age patient__sex_male", None, [0, 1]),
        ("image__a__final_0 image__b__word0_0 extra__age", ["b", "extra"], [1, 2]),
    ],
)
def test_blocks_parameter_selects_columns(column_names, blocks, expected_columns):
    X = pd.DataFrame(
        make_features(30, width=len(column_names.split())), columns=column_names.split()
    )
    assert FamiliarityCheck(blocks=blocks).fit(X).columns_.tolist() == expected_columns


@pytest.mark.parametrize("blocks", ["cnn", [], ["vit"]])
def test_invalid_blocks_are_rejected(blocks):
    with pytest.raises(ValueError, match=r"blocks.*\['cnn'\]"):
        FamiliarityCheck(blocks=blocks).fit(make_embedding_frame())


def test_identical_samples_are_rejected():
    with pytest.raises(ValueError, match="needs distinct samples"):
        FamiliarityCheck().fit(np.ones((30, 4)))


def test_groups_of_the_wrong_length_are_rejected():
    with pytest.raises(ValueError, match="3 ids"):
        FamiliarityCheck().fit(make_embedding_frame(), groups=[1, 2, 3])


def test_reordered_columns_are_rejected():
    X = make_embedding_frame()
    with pytest.raises(ValueError, match="feature names"):
        FamiliarityCheck().fit(X).distance(X.iloc[:, ::-1])
