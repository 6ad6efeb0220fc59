"""A fitted `FamiliarityCheck` stores no single lesion."""

from pathlib import Path

import numpy as np
import pytest

from skfuse import FamiliarityCheck, load, save
from skfuse._screening import neighbors

from .test_detector import make_features

FIXTURES = Path(__file__).parents[1] / "fixtures"


def get_stored_arrays(detector):
    attributes = vars(detector) | detector._reference
    return [value for value in attributes.values() if isinstance(value, np.ndarray)]


@pytest.mark.parametrize("sample_count", [20, 300])
def test_no_stored_array_has_a_row_per_sample(sample_count):
    detector = FamiliarityCheck().fit(make_features(sample_count), groups=np.arange(sample_count))
    assert all(sample_count not in array.shape for array in get_stored_arrays(detector))
    assert max(detector._reference["points"].shape) <= sample_count // 5


@pytest.mark.parametrize("with_groups", [False, True])
def test_every_centroid_averages_five_lesions(with_groups, monkeypatch):
    """With one indicator column per lesion, a centroid's positive entries identify its lesions."""
    groups = np.tile(np.arange(60), 6)
    X = np.eye(60, dtype=np.float32)[groups]
    X = np.hstack([X, make_features(60).astype(np.float32)[groups]])
    monkeypatch.setattr(neighbors, "_MAX_AXES", 200)
    reference = FamiliarityCheck().fit(X, groups=groups if with_groups else None)._reference
    centroids = reference["points"] @ reference["axes"].T * reference["scale"] + reference["mean"]
    lesion_weights = centroids[:, :60]
    assert len(centroids) > 3
    np.testing.assert_allclose(lesion_weights.sum(axis=1), 1, atol=0.01)
    assert lesion_weights.max() < 1 / 5 + 0.01


@pytest.mark.parametrize("repeat_count", [0, 1])
def test_axes_do_not_span_the_training_samples(repeat_count):
    groups = np.r_[np.arange(50), np.zeros(repeat_count, int)]
    X = np.random.default_rng(0).normal(size=(50, 500))[groups]
    reference = FamiliarityCheck().fit(X, groups=groups)._reference
    standardized = (X - reference["mean"]) / reference["scale"]
    explained_squares = ((standardized @ reference["axes"]) ** 2).sum(axis=1)
    assert (explained_squares / (standardized**2).sum(axis=1)).max() < 0.3


def test_outlying_training_samples_barely_raise_the_thresholds():
    X = make_features(600)
    expected = FamiliarityCheck().fit(X).unfamiliar_
    X[:3] *= 5
    assert FamiliarityCheck().fit(X).unfamiliar_ == pytest.approx(expected, rel=0.1)


def test_stored_size_is_bounded_for_wide_make_features():
    detector = FamiliarityCheck().fit(make_features(330, width=7000), groups=np.arange(330))
    assert sum(array.nbytes for array in get_stored_arrays(detector)) < 800_000


def test_distances_survive_save_and_load(tmp_path):
    detector = FamiliarityCheck().fit(make_features(100))
    save(detector, tmp_path / "detector.skfuse")
    X = make_features(10, seed=1)
    np.testing.assert_array_equal(
        load(tmp_path / "detector.skfuse").distance(X), detector.distance(X)
    )


def test_state_version_3_keeps_its_distances_and_thresholds():
    detector = load(FIXTURES / "state3_familiarity.skfuse")
    with np.load(FIXTURES / "state3_familiarity.npz") as expected:
        np.testing.assert_allclose(
            detector.distance(expected["X"]), expected["distances"], rtol=1e-5
        )
        assert [detector.doubtful_, detector.unfamiliar_] == expected["limits"].tolist()
