"""Redaction of model files, and the cache mode of loaded models."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skfuse import (
    FeatureConcat,
    FusedClassifier,
    HessianASURFExtractor,
    ImageAugmenter,
    LesionCropper,
    LesionMeasurer,
    load,
    save,
)

THIRD_PARTY_VALUES = {
    "device": "DermLite",
    "memory": "poor",
    "cache": "l2",
    "weights": "left/right",
    "table": Path("/data/sites.csv"),
}


class CameraCorrection(BaseEstimator):
    def __init__(self, device="DermLite", memory="poor"):
        self.device = device
        self.memory = memory

    def fit(self, X, y=None):
        self.is_fitted_ = True
        return self

    def transform(self, X):
        return X


@pytest.fixture
def round_trip(tmp_path):
    def save_and_load(model, **load_options):
        save(model, tmp_path / "model.skfuse")
        return load(tmp_path / "model.skfuse", **load_options)

    return save_and_load


def list_cache_files(cache_dir):
    return sorted(path for path in cache_dir.rglob("*") if path.is_file())


def test_dictionaries_of_other_estimators_are_unchanged(round_trip):
    assert round_trip(FunctionTransformer(kw_args=THIRD_PARTY_VALUES)).kw_args == THIRD_PARTY_VALUES


@pytest.mark.filterwarnings("ignore:The model uses code")
def test_search_redacts_only_parameters_of_known_meaning(round_trip, tmp_path):
    steps = [("camera", CameraCorrection()), ("clf", FusedClassifier())]
    grid = {"camera__device": ["Heine"], "memory": [str(tmp_path / "joblib")]}
    search = GridSearchCV(Pipeline(steps), grid, cv=2).fit(np.eye(8), [0, 1] * 4)
    loaded = round_trip(search, trusted=[f"{__name__}.CameraCorrection"])
    assert loaded.best_params_ == {"camera__device": "Heine", "memory": None}
    assert loaded.param_grid == {"camera__device": ["Heine"], "memory": [None]}
    assert list(loaded.cv_results_["param_memory"]) == [None]
    assert loaded.best_estimator_.memory is None
    assert loaded.best_estimator_["camera"].get_params() == {"device": "Heine", "memory": "poor"}


def test_augmenter_is_saved_without_per_sample_arrays(round_trip, lesions):
    augmenter = ImageAugmenter()
    augmenter.fit_resample(lesions.images, lesions.target)
    loaded = round_trip(augmenter)
    assert loaded.n_views_ == augmenter.n_views_
    assert not any(isinstance(value, np.ndarray) for value in vars(loaded).values())


def test_loaded_model_writes_nothing_to_the_cache(round_trip, cnn, paths, lesions, cache_dir):
    blocks = [
        ("cnn", cnn.set_params(pooling=("mean", "lesion"))),
        ("asurf", HessianASURFExtractor(image_size=64, n_words=4)),
        ("shape", LesionMeasurer()),
    ]
    model = make_pipeline(LesionCropper(), FeatureConcat(blocks), FusedClassifier())
    loaded = round_trip(model.fit(paths[:10], [0, 1] * 5))
    expected_files = list_cache_files(cache_dir)
    probabilities = loaded.predict_proba(paths[10:13])
    assert list_cache_files(cache_dir) == expected_files
    np.testing.assert_allclose(probabilities, model.predict_proba(paths[10:13]), atol=1e-5)


def test_load_with_cache_true_stores_new_features(round_trip, cnn, paths, embedded):
    loaded = round_trip(cnn.fit(paths[:1]), cache=True)
    embedded.clear()
    loaded.transform(paths[1:4])
    loaded.transform(paths[1:4])
    assert sum(embedded) == 3


def test_load_keeps_a_disabled_cache_disabled(round_trip, cnn, paths):
    assert round_trip(cnn.set_params(cache=False).fit(paths[:1]), cache=True).cache is False
