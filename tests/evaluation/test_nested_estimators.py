import pickle
from typing import ClassVar

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from skfuse import FusedClassifier, ImageAugmenter, LesionCropper
from skfuse.evaluation import CalibratedClassifier, evaluate

GROUPS = np.tile(np.arange(36), 3)
Y = (GROUPS % 3 == 0).astype(int)
SHUFFLED_KFOLD = KFold(2, shuffle=True, random_state=0)


class GroupCheckingClassifier(ClassifierMixin, BaseEstimator):
    """Asserts that `groups` matches X, which is the group, and that test groups are unseen."""

    def __init__(self, option=0):
        self.option = option

    def fit(self, X, y, groups=None):
        assert len(set(zip(X[:, 0], groups, strict=True))) == len(set(groups)) == len(set(X[:, 0]))
        self.train_groups_, self.classes_ = set(X[:, 0]), np.unique(y)
        return self

    def predict_proba(self, X):
        assert self.train_groups_.isdisjoint(X[:, 0])
        return np.resize([[0.4, 0.6], [0.6, 0.4]], (len(X), 2))

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def make_search(model=None, grid=None, cv=2):
    return GridSearchCV(
        model or GroupCheckingClassifier(), grid or {"option": [0]}, cv=cv, error_score="raise"
    )


def run_evaluate(model, y=Y, **options):
    return evaluate(model, GROUPS[:, None] * 1.0, y, groups=GROUPS, cv=2, n_resamples=2, **options)


@pytest.mark.parametrize("enable_routing", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardScaler(), make_search()),
        make_search(cv=SHUFFLED_KFOLD),
        make_search(cv=ShuffleSplit(2, test_size=0.5, random_state=0)),
        StackingClassifier([("a", make_search())], cv=2),
        VotingClassifier(
            [("a", make_search()), ("b", AdaBoostClassifier(n_estimators=1))], voting="soft"
        ),
        CalibratedClassifierCV(make_pipeline(StandardScaler(), make_search()), cv=SHUFFLED_KFOLD),
        TunedThresholdClassifierCV(GroupCheckingClassifier(), cv=0.3),
        OneVsRestClassifier(make_search()),
        make_search(CalibratedClassifierCV(GroupCheckingClassifier()), {"cv": [2, SHUFFLED_KFOLD]}),
        make_search(
            Pipeline([("clf", SVC())]),
            {"clf": [make_search(), CalibratedClassifier(GroupCheckingClassifier())]},
        ),
        make_sampling_pipeline(RandomOverSampler(random_state=0), StandardScaler(), make_search()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_inner_splits_keep_groups_together(model, enable_routing):
    with config_context(enable_metadata_routing=enable_routing):
        assert len(run_evaluate(model).predictions) == len(GROUPS)


def test_groups_reach_worker_processes():
    model = make_search(make_pipeline(make_search()), {"gridsearchcv__cv": [2]}).set_params(
        n_jobs=2
    )
    assert run_evaluate(model).best_params == [{"gridsearchcv__cv": 2}] * 2


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_estimator_with_built_in_cross_validation_is_supported():
    assert run_evaluate(LogisticRegressionCV(Cs=2, cv=2)).probabilities.shape == (len(GROUPS), 2)


def test_early_stopping_validates_on_whole_lesions():
    class CheckingBoostingClassifier(HistGradientBoostingClassifier):
        def fit(self, X, y, X_val=None, y_val=None):
            assert set(X[:, 0]).isdisjoint(X_val[:, 0])
            return super().fit(X, y, X_val=X_val, y_val=y_val)

    assert len(
        run_evaluate(CheckingBoostingClassifier(early_stopping=True, max_iter=2)).predictions
    ) == len(GROUPS)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_pipeline(SVC(probability=True)), "CalibratedClassifierCV"),
        (GradientBoostingClassifier(n_iter_no_change=2), "n_iter_no_change"),
        (GridSearchCV(MLPClassifier(), {"early_stopping": [True, False]}), "early_stopping"),
        (make_sampling_pipeline(SMOTE(k_neighbors=2), make_search()), "SMOTE.*Move the sampler"),
        (
            BaggingClassifier(make_pipeline(make_search()), random_state=0),
            "inside BaggingClassifier",
        ),
        (make_search(cv=[(np.arange(20), np.arange(20, 50))]), "both sides"),
    ],
)
def test_splits_that_cannot_be_made_group_aware_raise(model, message):
    with pytest.raises(ValueError, match=message):
        run_evaluate(model)


def test_search_inside_a_subsampling_ensemble_raises():
    with pytest.raises(ValueError, match="inside OneVsOneClassifier"):
        run_evaluate(OneVsOneClassifier(make_search()), GROUPS % 3)


def test_fitted_model_stores_no_fold_indices():
    inner = make_pipeline(CalibratedClassifierCV(make_pipeline(FusedClassifier()), cv=2))
    model = CalibratedClassifier(inner, cv=2).fit(GROUPS[:, None], Y, groups=GROUPS)
    assert model.estimator_[0].cv == 2
    assert b"_routing" not in pickle.dumps(model)
    assert b"Folds" not in pickle.dumps(model)


class RecordingSegmenter(BaseEstimator):
    """Records the images and masks that it is trained on."""

    training_sets: ClassVar = []

    def fit(self, X, y):
        self.training_sets.append([(ref.load(), mask) for ref, mask in zip(X, y, strict=True)])
        self.fitted_ = True
        return self

    def predict(self, X):
        return [np.ones(image.shape[:2], bool) for image in X]


def test_segmenter_is_trained_in_each_fold_without_augmented_images(cnn, lesions):
    cropper = LesionCropper(RecordingSegmenter(), cache=False)
    model = make_sampling_pipeline(ImageAugmenter(), cropper, cnn, FusedClassifier())
    options = {"groups": lesions.groups, "masks": lesions.masks, "cv": 2, "n_resamples": 2}
    fold_indices = evaluate(model, lesions.images, lesions.target, **options).predictions["fold"]
    assert len(RecordingSegmenter.training_sets) == 2
    for fold_index, training_set in enumerate(RecordingSegmenter.training_sets):
        images, masks = zip(*training_set, strict=True)
        np.testing.assert_array_equal(images, lesions.images[fold_indices != fold_index])
        np.testing.assert_array_equal(masks, lesions.masks[fold_indices != fold_index])
