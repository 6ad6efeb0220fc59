"""The quadratic head's arithmetic."""

import numpy as np
import pandas as pd
import pytest
import torch

from skfuse import FusedClassifier
from skfuse._fusion import backend
from skfuse._fusion.heads import quadratic_features
from skfuse._fusion.heads.quadratic_features import compute_quadratic_forms, get_pair_indices


def make_blocks(sample_count):
    values = np.random.default_rng(0).normal(size=(sample_count, 6))
    return pd.DataFrame(
        values, columns=[f"{block}__{index}" for block in "ab" for index in range(3)]
    )


@pytest.mark.parametrize("axis_count", [0, 1, 70])
def test_quadratic_forms_equal_explicit_products(axis_count, monkeypatch):
    monkeypatch.setattr(quadratic_features, "_SAMPLE_BATCH_SIZE", 8)
    rng = np.random.default_rng(0)
    first_axes, second_axes = get_pair_indices(axis_count, torch.device("cpu"))
    scores = torch.tensor(rng.normal(size=(20, axis_count)))
    coefficients = torch.tensor(rng.normal(size=(3, len(first_axes))))
    expected = coefficients @ (scores[:, first_axes] * scores[:, second_axes]).T
    torch.testing.assert_close(compute_quadratic_forms(coefficients, scores), expected)


@pytest.mark.parametrize(("fusion", "expected"), [("kernel", True), ("bilinear", False)])
def test_only_kernel_has_products_within_a_block(fusion, expected):
    X = make_blocks(1200)
    y = X["a__0"] * X["a__1"] > 0
    model = FusedClassifier(fusion=fusion, strength=1).fit(X[:600], y[:600])
    assert (model.score(X[600:], y[600:]) > 0.65) == expected


def test_candidates_share_the_decomposition(monkeypatch):
    X = make_blocks(100)
    y = X["a__0"] > 0
    expected = FusedClassifier().fit(X, y).predict_proba(X)
    monkeypatch.setattr(backend, "decompose_blocks", None)
    FusedClassifier(alpha=1).fit(X, y)
    np.testing.assert_array_equal(FusedClassifier().fit(X, y).predict_proba(X), expected)
