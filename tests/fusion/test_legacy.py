"""Saved models with exact kernels keep their predictions."""

from pathlib import Path

import numpy as np
import pandas as pd

from skfuse import load, save

FIXTURE = Path(__file__).parents[1] / "fixtures" / "state3_fusion.skfuse"


def assert_predictions_match_fixture(model):
    """The fixture is a voting ensemble of five fusions; its kernels have two shards each."""
    stored = np.load(FIXTURE.with_suffix(".npz"))
    X = pd.DataFrame(stored["X"], columns=stored["columns"])
    np.testing.assert_allclose(model.transform(X), stored["expected"], atol=1e-10)


def test_state_version_3_predicts_the_same():
    assert_predictions_match_fixture(load(FIXTURE))


def test_exact_kernels_survive_another_save(tmp_path):
    save(load(FIXTURE), tmp_path / "model.skfuse")
    assert_predictions_match_fixture(load(tmp_path / "model.skfuse"))


def test_refit_discards_the_stored_samples():
    X = np.random.default_rng(0).normal(size=(20, 3))
    model = load(FIXTURE).named_estimators_["kernel"].fit(X, X[:, 0] > 0)
    assert model._exact_kernel_heads == []
