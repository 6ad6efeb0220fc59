"""Where `FusedClassifier` computes: it fits on the features' device, and predicts in NumPy."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from skfuse import FusedClassifier, save
from skfuse._fusion import backend, decomposition
from skfuse._fusion.training_labels import encode_training_labels
from skfuse.pipeline import VotingClassifier

from .datasets import join_sources, make_source

CONVEX_FUSIONS = ["kernel", "concat", "bilinear", "late"]
X, Y, SOURCES = join_sources(
    archive=make_source([40, 40, 80]), clinic=make_source([0, 30, 30], camera=3, seed=1)
)
METADATA = {"groups": np.arange(len(Y)) // 2, "sources": SOURCES}
PREDICTION_SCRIPT = """
import sys
import pandas as pd
import skfuse

model = skfuse.load(sys.argv[1])
model.predict_proba(pd.DataFrame(0.0, index=[0], columns=model.feature_names_in_))
assert "torch" not in sys.modules
"""

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture(autouse=True)
def decomposition_cache(monkeypatch):
    cache = {}
    monkeypatch.setattr(decomposition, "_decomposition_cache", cache)
    return cache


def fit_head(**params):
    return FusedClassifier(**params).fit(X, Y, **METADATA)


def test_loading_and_predicting_do_not_import_torch(tmp_path):
    members = [(fusion, FusedClassifier(fusion=fusion)) for fusion in CONVEX_FUSIONS]
    model_path = tmp_path / "model.skfuse"
    save(VotingClassifier(members, voting="soft").fit(X, Y), model_path)
    subprocess.run([sys.executable, "-c", PREDICTION_SCRIPT, model_path], check=True)


@pytest.mark.parametrize("fusion", CONVEX_FUSIONS)
def test_fit_creates_no_tensor_on_the_default_device(fusion):
    with torch.device("meta"):
        model = fit_head(fusion=fusion, device="cpu")
    assert model.score(X, Y) > 0.8


def test_decomposition_copies_only_its_cache_key_to_the_host(monkeypatch):
    copied_shapes = []

    def record_copy(tensor):
        copied_shapes.append(tuple(tensor.shape))
        return tensor

    monkeypatch.setattr(torch.Tensor, "cpu", record_copy)
    counts = np.ones(len(Y))
    labels = encode_training_labels(Y, counts, SOURCES)
    features = torch.tensor(X.to_numpy())
    decomposition.get_block_decomposition(features, [3, 3], labels, counts, METADATA["groups"])
    assert copied_shapes == [(len(Y), 2)]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_cuda)])
def test_candidates_share_one_decomposition_on_their_device(
    device, decomposition_cache, monkeypatch
):
    fit_head(device=device)
    monkeypatch.setattr(backend, "decompose_blocks", None)
    fit_head(device=device, alpha=1, target_source="clinic")
    fit_head(device=device, fusion="concat")
    [shared] = decomposition_cache.values()
    tensors = [*shared.block_axes, *shared.priors, *shared.quadratic_decompositions["all"]]
    assert {tensor.device.type for tensor in tensors} == {device}


def test_other_features_or_sources_get_another_decomposition(decomposition_cache):
    fit_head()
    FusedClassifier().fit(X, Y, groups=METADATA["groups"])
    X_changed = X.copy()
    X_changed.iloc[7, 2] += 1e-3
    FusedClassifier().fit(X_changed, Y, **METADATA)
    assert len(decomposition_cache) == 3


@requires_cuda
@pytest.mark.parametrize("fusion", CONVEX_FUSIONS)
def test_gpu_fit_matches_cpu_fit(fusion):
    expected = fit_head(fusion=fusion, device="cpu").predict_proba(X)
    actual = fit_head(fusion=fusion, device="cuda").predict_proba(X)
    np.testing.assert_allclose(actual, expected, atol=0.01)
