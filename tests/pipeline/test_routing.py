"""Metadata inside scikit-learn's meta-estimators."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from sklearn import get_config
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import RFECV, SelectFromModel, SequentialFeatureSelector
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LassoCV, LogisticRegression
from sklearn.model_selection import (
    HalvingGridSearchCV,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import skfuse
from skfuse import FamiliarityCheck, FeatureConcat, FusedClassifier
from skfuse._extraction.scheduler import ExtractionScheduler
from skfuse._utils.traversal import list_nested_estimators
from skfuse.pipeline import Pipeline
from skfuse.pipeline._routing import fit_clone

from .estimators import GROUPS, WEIGHTS, Recorder, X, Y, make_search

NOISE = np.random.default_rng(0).normal(size=(len(Y), 6)) + Y[:, None]


def list_fitted_recorders(model):
    return [
        estimator for estimator in list_nested_estimators(model) if "received_" in vars(estimator)
    ]


def make_inner_search():
    return make_search(LogisticRegression(), {"C": [1, 2]})


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(Recorder()),
        make_sampling_pipeline(RandomOverSampler(), Recorder()),
        make_search(make_pipeline(SVC()), {"svc": [Recorder()]}),
        CalibratedClassifierCV(Recorder(), cv=2),
        TunedThresholdClassifierCV(Recorder(), cv=2),
        OneVsRestClassifier(Recorder()),
        StackingClassifier([("a", Recorder())], cv=2),
        VotingClassifier([("a", Recorder()), ("b", AdaBoostClassifier(n_estimators=1))]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_nested_estimator_receives_groups_and_weights(model):
    fitted = fit_clone(model, X, Y, groups=GROUPS, sample_weight=WEIGHTS)
    recorders = list_fitted_recorders(fitted)
    assert recorders
    assert all(recorder.received_ == {"groups", "sample_weight"} for recorder in recorders)


class GroupCounter(LogisticRegression):
    def fit(self, X, y, sample_weight=None, groups=None):
        self.n_groups_ = len(set(groups))
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize(
    "model",
    [
        AdaBoostClassifier(GroupCounter(), n_estimators=2),
        BaggingClassifier(GroupCounter(), n_estimators=2),
        StackingClassifier([("a", LogisticRegression())], GroupCounter(), cv=2),
        StackingClassifier(
            [("a", FrozenEstimator(LogisticRegression().fit(NOISE, Y)))],
            GroupCounter(),
            cv="prefit",
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_child_fitted_on_all_samples_receives_all_groups(model):
    fitted = fit_clone(model, NOISE, Y, groups=GROUPS)
    assert {vars(estimator).get("n_groups_") for estimator in list_nested_estimators(fitted)} == {
        None,
        24,
    }


@pytest.mark.parametrize(
    "model",
    [
        make_search(make_pipeline(make_inner_search())),
        RandomizedSearchCV(FusedClassifier(), {"alpha": [0.1, 1]}, n_iter=1, cv=2),
        HalvingGridSearchCV(make_pipeline(SVC()), {"svc__C": [1, 2]}, cv=2, min_resources=40),
        CalibratedClassifierCV(make_inner_search(), cv=2),
        TunedThresholdClassifierCV(make_inner_search(), cv=2),
        StackingClassifier([("a", make_inner_search())], cv=2),
        OneVsRestClassifier(make_inner_search()),
        BaggingClassifier(FusedClassifier(), n_estimators=1),
        RFECV(LogisticRegression(), cv=2, step=3),
        make_pipeline(
            SequentialFeatureSelector(make_inner_search(), n_features_to_select=1, cv=2), SVC()
        ),
        make_pipeline(SelectFromModel(LassoCV(cv=2)), SVC()),
        make_pipeline(make_union(FamiliarityCheck(), StandardScaler()), SVC()),
        make_pipeline(
            make_column_transformer((FamiliarityCheck(), [0, 1, 2]), remainder=StandardScaler()),
            SVC(),
        ).set_output(transform="pandas"),
        skfuse.pipeline.VotingClassifier([("a", Pipeline([("clf", make_inner_search())]))]),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.filterwarnings("error:The model uses code")
def test_fitted_model_contains_no_adapters(model, tmp_path):
    fitted = fit_clone(model, NOISE, Y, groups=GROUPS)
    for private_module in (b"pipeline._routing", b"_inner_splits", b"_CVIterableWrapper"):
        assert private_module not in pickle.dumps(fitted)
    assert repr(fitted) == repr(model)
    skfuse.save(fitted, tmp_path / "model")
    loaded = skfuse.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(NOISE), fitted.predict(NOISE))


@pytest.mark.parametrize(
    ("model", "grid", "message"),
    [
        (make_pipeline(SVC()), {"svc__probability": [False, True]}, "probability=True"),
        (make_pipeline(SVC()), {"svc": [SVC(), SVC(probability=True)]}, "probability=True"),
        (
            Pipeline([("sampler", "passthrough"), ("clf", make_search())]),
            {"sampler": ["passthrough", SMOTE()]},
            "SMOTE has no sample_indices_",
        ),
        (make_search(), {"cv": [2, [(np.arange(10), np.arange(10, 30))]]}, "both sides"),
    ],
)
def test_unsafe_candidate_is_rejected_before_any_fit(model, grid, message):
    search = make_search(model, grid, error_score=np.nan)
    unusable_X = [object()] * len(Y)
    with pytest.raises(ValueError, match=message):
        fit_clone(search, unusable_X, Y, groups=GROUPS)


def test_random_holdout_is_allowed_for_independent_samples():
    model = SVC(probability=True)
    with pytest.warns(FutureWarning):
        assert fit_clone(model, NOISE, Y, groups="independent").predict_proba(NOISE).shape == (
            72,
            2,
        )


def test_concurrent_fits_change_neither_estimator_nor_configuration():
    model = VotingClassifier([("a", make_search(make_pipeline(Recorder())))], n_jobs=2)
    digest = joblib.hash(model)

    def fit_model(_):
        with joblib.parallel_config(backend="threading"):
            fitted = fit_clone(model, X, Y, groups=GROUPS)
        return list_fitted_recorders(fitted)[0].received_, get_config()["enable_metadata_routing"]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(fit_model, range(3))) == [({"groups"}, False)] * 3
    assert joblib.hash(model) == digest


def test_failed_fit_leaves_parameters_and_configuration_unchanged():
    search = make_search(Recorder())
    with pytest.raises(AssertionError):
        Pipeline([("clf", search)]).fit(X, Y, groups=GROUPS, sample_weight=WEIGHTS[::-1])
    assert (search.cv, type(search.estimator)) == (2, Recorder)
    assert not get_config()["enable_metadata_routing"]


def test_blocks_share_one_pass_beside_a_block_that_takes_groups(cnn, vit, lesions, monkeypatch):
    readings = []
    original_init = ExtractionScheduler.__init__

    def record_reading(self, *args, **kwargs):
        readings.append(self)
        original_init(self, *args, **kwargs)

    monkeypatch.setattr(ExtractionScheduler, "__init__", record_reading)
    checked = make_pipeline(clone(cnn), FamiliarityCheck())
    features = FeatureConcat([("cnn", cnn), ("vit", vit), ("checked", checked)])
    clone(features).fit_transform(lesions.images[:8])
    expected_count = len(readings)
    readings.clear()
    Pipeline([("features", features)]).fit_transform(lesions.images[:8], groups=np.arange(8))
    assert len(readings) == expected_count
