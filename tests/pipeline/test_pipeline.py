import numpy as np
import pytest
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.under_sampling import RandomUnderSampler
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from skfuse import (
    FeatureConcat,
    FineTunedClassifier,
    FusedClassifier,
    ImageAugmenter,
    LesionCropper,
)
from skfuse._utils.traversal import list_nested_estimators
from skfuse.pipeline import Pipeline, VotingClassifier

from .estimators import GROUPS, WEIGHTS, Recorder, X, Y, make_search

METADATA = {"groups": GROUPS, "sample_weight": WEIGHTS}


@pytest.fixture(params=[False, True], ids=["routing_off", "routing_on"])
def routing(request):
    with config_context(enable_metadata_routing=request.param):
        yield request.param


def make_resampling_pipeline(final_step=None, **options):
    steps = [
        ("over", RandomOverSampler(random_state=0)),
        ("skipped", "passthrough"),
        ("under", RandomUnderSampler(sampling_strategy={0: 30, 1: 30}, random_state=0)),
        ("clf", Recorder() if final_step is None else final_step),
    ]
    return Pipeline(steps, **options)


@pytest.mark.parametrize("prefix", ["", "clf__"])
def test_metadata_follows_samplers(routing, prefix):
    params = {prefix + name: values for name, values in METADATA.items()}
    assert make_resampling_pipeline().fit(X, Y, **params)[-1].received_ == set(METADATA)


def test_cached_sampler_still_resamples_metadata(tmp_path):
    for _ in range(2):
        pipeline = make_resampling_pipeline(memory=str(tmp_path)).fit(X, Y, **METADATA)
        assert pipeline[-1].received_ == set(METADATA)


def test_aliased_metadata_follows_samplers():
    with config_context(enable_metadata_routing=True):
        recorder = Recorder().set_fit_request(sample_weight="own_weight")
        pipeline = make_resampling_pipeline(recorder).fit(X, Y, own_weight=WEIGHTS)
    assert pipeline[-1].received_ == {"sample_weight"}


def test_step_can_decline_weights():
    with config_context(enable_metadata_routing=True):
        recorder = Recorder().set_fit_request(sample_weight=False)
    assert make_resampling_pipeline(recorder).fit(X, Y, **METADATA)[-1].received_ == {"groups"}


def test_transform_receives_the_metadata_that_it_requests():
    class Weighting(TransformerMixin, BaseEstimator):
        def fit(self, X, y=None):
            return self

        def transform(self, X, sample_weight=None):
            return X * sample_weight[:, None]

        def fit_transform(self, X, y=None, sample_weight=None):
            return self.transform(X, sample_weight)

    with config_context(enable_metadata_routing=True):
        pipeline = Pipeline([("weighting", Weighting().set_transform_request(sample_weight=True))])
        output = pipeline.fit_transform(X, sample_weight=WEIGHTS)
    np.testing.assert_array_equal(output, X * WEIGHTS[:, None])


def test_transform_input_is_applied_to_validation_data():
    class ValidationRecorder(HistGradientBoostingClassifier):
        def fit(self, X, y, X_val=None):
            self.validation_mean_ = X_val.mean()
            return self

    with config_context(enable_metadata_routing=True):
        recorder = ValidationRecorder().set_fit_request(X_val=True)
        steps = [("scale", StandardScaler()), ("clf", recorder)]
        Pipeline(steps, transform_input=["X_val"]).fit(X, Y, X_val=X)
    assert recorder.validation_mean_ == pytest.approx(0)


def test_fit_predict_passes_weights():
    clusters = KMeans(1)
    Pipeline([("clusters", clusters)]).fit_predict(X, sample_weight=WEIGHTS)
    np.testing.assert_allclose(clusters.cluster_centers_[0], np.average(X, 0, WEIGHTS))


def test_fit_resample_returns_the_last_samplers_output():
    _, y_resampled = make_resampling_pipeline()[:-1].fit_resample(X, Y, groups=GROUPS)
    assert np.bincount(y_resampled).tolist() == [30, 30]


def test_search_step_receives_groups_and_weights(routing):
    pipeline = make_resampling_pipeline(make_search()).fit(X, Y, **METADATA)
    assert pipeline[-1].best_estimator_.received_ == set(METADATA)


@pytest.mark.parametrize("is_vote", [False, True])
def test_cross_validate_routes_groups(routing, is_vote):
    model = Pipeline([("over", RandomOverSampler()), ("clf", Recorder())])
    if is_vote:
        model = VotingClassifier([("member", model)], voting="soft")
    options = {"params": {"groups": GROUPS}} | ({} if routing else {"groups": GROUPS})
    result = cross_validate(
        model, X, Y, cv=GroupKFold(2), return_estimator=True, error_score="raise", **options
    )
    for fitted in result["estimator"]:
        pipeline = fitted.estimators_[0] if is_vote else fitted
        assert pipeline[-1].received_ == {"groups"}


def test_voting_classifier_passes_metadata_to_each_member(routing):
    members = [("a", make_resampling_pipeline()), ("b", Recorder()), ("c", "drop")]
    vote = VotingClassifier(members, voting="soft").fit(X, Y, **METADATA)
    assert vote.named_estimators_["a"][-1].received_ == set(METADATA)
    assert vote.named_estimators_["b"].received_ == set(METADATA)
    assert vote.estimators is members


def test_groups_are_not_passed_after_smote():
    pipeline = Pipeline([("smote", SMOTE()), ("clf", Recorder())]).fit(X, Y, groups=GROUPS)
    assert pipeline[-1].received_ == set()


@pytest.mark.parametrize(
    ("steps", "params", "message"),
    [
        ([SMOTE(), Recorder()], {"sample_weight": WEIGHTS}, "sample_weight to Recorder.*SMOTE"),
        ([KNeighborsClassifier()], {"sample_weight": WEIGHTS}, "KNeighborsClassifier.fit"),
        ([Recorder()], {"sample_weight": WEIGHTS[:5]}, r"shape \(72,\); got \(5,\)"),
        ([Recorder()], {"groups": GROUPS[:5]}, "5 ids"),
        ([Recorder()], {"typo__groups": GROUPS}, "none of the steps"),
    ],
)
def test_undeliverable_metadata_is_rejected(steps, params, message):
    pipeline = Pipeline([(f"step{index}", step) for index, step in enumerate(steps)])
    with pytest.raises(ValueError, match=message):
        pipeline.fit(X, Y, **params)


def test_custom_sampler_without_indices_is_rejected_before_a_search():
    class Reverser(BaseEstimator):
        def fit_resample(self, X, y):
            return X[::-1], y[::-1]

    with pytest.raises(ValueError, match="Reverser has no sample_indices_"):
        Pipeline([("reverse", Reverser()), ("clf", make_search())]).fit(X, Y, groups=GROUPS)


class MaskCounter(BaseEstimator):
    def fit(self, X, y):
        self.n_masks_ = len(y)
        return self

    def predict(self, X):
        return [np.ones(image.shape[:2], bool) for image in X]


@pytest.mark.parametrize("parameter", ["masks", "crop__masks"])
def test_segmenter_is_not_trained_on_augmented_images(cnn, lesions, parameter):
    steps = [
        ("views", ImageAugmenter(min_views=1, max_views=1)),
        ("crop", LesionCropper(MaskCounter(), cache=False)),
        ("cnn", cnn),
        ("clf", FusedClassifier()),
    ]
    pipeline = Pipeline(steps)
    pipeline.fit(lesions.images[:12], np.arange(12) % 2, **{parameter: lesions.masks[:12]})
    assert pipeline["crop"].segmenter_.n_masks_ == 12
    assert isinstance(pipeline["crop"].segmenter, MaskCounter)


@pytest.mark.parametrize("is_tuned", [False, True])
def test_embedders_segmenter_is_trained_on_the_masks(cnn, lesions, is_tuned):
    embedder = cnn.set_params(pooling=("mean", "lesion"), segmenter=MaskCounter())
    steps = [("features", FeatureConcat([("cnn", embedder)])), ("clf", FusedClassifier())]
    if is_tuned:
        steps = [("clf", FineTunedClassifier(embedder, n_epochs=1))]
    pipeline = Pipeline(steps).fit(lesions.images[:8], np.arange(8) % 2, masks=lesions.masks[:8])
    assert 8 in [vars(estimator).get("n_masks_") for estimator in list_nested_estimators(pipeline)]
    assert isinstance(embedder.segmenter, MaskCounter)
