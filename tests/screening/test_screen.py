"""`screen` finds the detectors in a model, and abstains on out-of-distribution samples."""

import numpy as np
import pandas as pd
import pytest
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

from skfuse import FamiliarityCheck, FeatureConcat, ImageAugmenter, load, save, screen
from skfuse.evaluation import CalibratedClassifier, evaluate

Y = np.arange(120) % 3
X = np.random.default_rng(0).normal(size=(120, 40)) + Y[:, None]
X_TEST = np.r_[X[:5] + 0.1, X[:2] * 30]
EXPECTED_FAMILIARITY = ["familiar"] * 5 + ["unfamiliar"] * 2


def make_screened_pipeline(classifier=None):
    return make_pipeline(StandardScaler(), FamiliarityCheck(), classifier or LogisticRegression())


class LabelReversingPipeline(Pipeline):
    def predict(self, X):
        return 2 - super().predict(X)


@pytest.mark.parametrize(
    "model",
    [
        make_screened_pipeline(),
        LabelReversingPipeline(make_screened_pipeline().steps),
        make_screened_pipeline(RidgeClassifier()),
        make_pipeline("passthrough", make_screened_pipeline()[:2], LogisticRegression()),
        make_pipeline(
            make_union(make_screened_pipeline()[:2], StandardScaler()), LogisticRegression()
        ),
        make_pipeline(
            ColumnTransformer([("a", make_screened_pipeline()[:2], slice(30))]),
            LogisticRegression(),
        ),
        GridSearchCV(make_screened_pipeline(), {"logisticregression__C": [1, 2]}, cv=2),
        CalibratedClassifierCV(make_screened_pipeline(), cv=2),
        VotingClassifier(
            [("a", LogisticRegression()), ("b", make_screened_pipeline())], voting="soft"
        ),
        StackingClassifier(
            [("a", make_screened_pipeline()), ("b", make_screened_pipeline())], cv=2
        ),
        BaggingClassifier(
            make_screened_pipeline(), n_estimators=2, max_features=30, random_state=0
        ),
        FrozenEstimator(make_screened_pipeline().fit(X, Y)),
        CalibratedClassifier(
            GridSearchCV(make_screened_pipeline(), {}, cv=2), positive_class=1, cv=2
        ),
    ],
)
def test_detector_is_found_at_any_depth(model):
    fit_params = {"groups": "independent"} if type(model) is CalibratedClassifier else {}
    model.fit(X, Y, **fit_params)
    table = screen(model, X_TEST)
    assert table["familiarity"].tolist() == EXPECTED_FAMILIARITY
    assert table["predicted"][:5].tolist() == model.predict(X_TEST)[:5].tolist()
    assert table.drop(columns=["familiarity", "distance"])[5:].isna().all(axis=None)
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(
            table[["p_0", "p_1", "p_2"]][:5], model.predict_proba(X_TEST)[:5]
        )


def test_borderline_sample_keeps_its_prediction_and_index():
    model = make_screened_pipeline().fit(pd.DataFrame(X), Y)
    X_drifting = pd.DataFrame(X[0] + np.linspace(0, 3, 200)[:, None] * (-1) ** np.arange(40))
    table = screen(model, X_drifting.set_axis([7] * 200))
    assert table["familiarity"].unique().tolist() == ["familiar", "doubtful", "unfamiliar"]
    assert table["predicted"].isna().equals(table["familiarity"] == "unfamiliar")
    assert set(table.index) == {7}


def test_model_without_detector_warns():
    with pytest.warns(UserWarning, match="no FamiliarityCheck"):
        table = screen(LogisticRegression().fit(X, Y), X_TEST)
    assert set(table["familiarity"]) == {"unchecked"}
    assert table["predicted"].notna().all()


def test_unfitted_model_is_rejected():
    with pytest.raises(NotFittedError):
        screen(make_screened_pipeline(), X_TEST)


def test_non_classifier_is_rejected():
    with pytest.raises(TypeError, match="fitted classifier"):
        screen("model.skfuse", X_TEST)


def test_detector_in_a_final_stacking_estimator_is_rejected():
    stacking = StackingClassifier(
        [("a", LogisticRegression())], final_estimator=make_screened_pipeline(), cv=2
    )
    with pytest.raises(ValueError, match="cannot compute the input"):
        screen(stacking.fit(X, Y), X_TEST)


def test_evaluate_passes_groups_to_the_detector(monkeypatch):
    group_counts = []
    original_fit = FamiliarityCheck.fit

    def record_groups(self, X, y=None, groups=None):
        group_counts.append(len(set(groups)))
        return original_fit(self, X, y, groups)

    monkeypatch.setattr(FamiliarityCheck, "fit", record_groups)
    evaluate(make_screened_pipeline(), X, Y, groups=np.arange(120) % 60, cv=2, n_resamples=2)
    assert group_counts == [30, 30]


def test_screen_embeds_each_image_once_and_survives_save_and_load(cnn, lesions, embedded, tmp_path):
    features = FeatureConcat([("cnn", cnn.set_params(cache=False))])
    steps = ImageAugmenter(min_views=1), features, FamiliarityCheck(), LogisticRegression()
    model = make_sampling_pipeline(*steps).fit(lesions.images[:54], lesions.target[:54])
    noise_image = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    images = [*lesions.images[54:], noise_image, 0 * noise_image]
    embedded.clear()
    table = screen(model, images)
    assert sum(embedded) == 8
    assert table["predicted"].isna().tolist() == [False] * 6 + [True] * 2
    save(model, tmp_path / "model.skfuse")
    pd.testing.assert_frame_equal(screen(load(tmp_path / "model.skfuse"), images), table)
