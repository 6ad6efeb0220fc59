"""Transforms and searches on a local Dask cluster."""

import os
import signal
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from skfuse import FeatureConcat, FusedClassifier
from skfuse.model_selection import LesionKFold

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def dask_client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        cluster.get_client() as client,
    ):
        yield client


def make_crashing_scorer(marker_path):
    """Return a scorer that kills the first process to call it; a closure is pickled by value."""

    def score_or_crash(model, X, y):
        try:
            Path(marker_path).touch(exist_ok=False)
        except FileExistsError:
            return model.score(X, y)
        os.kill(os.getpid(), signal.SIGKILL)

    return score_or_crash


def make_search(embedders, cache_directory, scorer):
    blocks = [
        (name, embedder.set_params(cache=cache_directory)) for name, embedder in embedders.items()
    ]
    pipeline = Pipeline([("features", FeatureConcat(blocks)), ("classifier", FusedClassifier())])
    param_grid = {"classifier__fusion": ["concat", "late"]}
    return GridSearchCV(
        pipeline, param_grid, cv=LesionKFold(3), scoring=scorer, error_score="raise"
    )


def get_worker_pids(client):
    return set(client.run(os.getpid).values())


@pytest.mark.usefixtures("dask_client")
def test_large_transform_runs_on_the_workers(cnn, paths, embedded):
    cnn.set_params(cache=False).fit(paths)
    with joblib.parallel_config(backend="dask"):
        cluster_features = cnn.transform(paths)
    assert not embedded
    np.testing.assert_allclose(cluster_features, cnn.transform(paths), atol=1e-5)


def test_search_survives_a_killed_worker(dask_client, cnn, vit, paths, lesions, tmp_path):
    embedders = {"cnn": cnn, "vit": vit}
    scorer = make_crashing_scorer(str(tmp_path / "killed"))
    initial_pids = get_worker_pids(dask_client)

    cluster_search = make_search(embedders, tmp_path / "cluster", scorer)
    with joblib.parallel_config(backend="dask", n_jobs=-1):
        cluster_search.fit(paths, lesions.target, groups=lesions.groups)
    assert initial_pids - get_worker_pids(dask_client)

    serial_search = make_search(embedders, tmp_path / "serial", scorer)
    serial_search.fit(paths, lesions.target, groups=lesions.groups)
    np.testing.assert_array_equal(
        cluster_search.cv_results_["mean_test_score"], serial_search.cv_results_["mean_test_score"]
    )
