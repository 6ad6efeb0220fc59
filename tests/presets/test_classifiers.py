"""The presets of `make_classifier`, with tiny networks."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV

import skfuse
from skfuse import FineTunedClassifier, make_classifier
from skfuse.evaluation import evaluate, validate
from skfuse.model_selection import LesionKFold


@pytest.fixture
def make_tiny_preset(tiny_weights):
    """Return a function that makes a preset with tiny networks."""

    def make_preset(preset):
        model = make_classifier(preset)
        if preset == "best":
            model.set_params(tuned__features=skfuse.CNNEmbedder(), tuned__n_epochs=1)
        for estimator in model.get_params().values():
            if isinstance(estimator, skfuse.CNNEmbedder | skfuse.ViTEmbedder):
                is_vit = isinstance(estimator, skfuse.ViTEmbedder)
                model_name = "test_vit" if is_vit else "test_resnet"
                estimator.set_params(
                    model_name=model_name,
                    weights=tiny_weights[model_name],
                    image_size=32,
                    layers="auto",
                )
            elif isinstance(estimator, skfuse.HessianASURFExtractor):
                estimator.set_params(image_size=48, max_keypoints=20, n_words=2)
        return model

    return make_preset


def make_paired_dataset(lesions, sample_count):
    """Return images, imbalanced binary labels, and groups of two consecutive samples."""
    indices = np.arange(sample_count)
    return lesions.images[:sample_count], indices % 6 // 4, indices // 2


def test_preset_can_be_grid_searched(make_tiny_preset, lesions):
    param_grid = {"clf__fusion": ["kernel", "concat"], "views": ["passthrough"]}
    search = GridSearchCV(
        make_tiny_preset("fast"), param_grid, cv=LesionKFold(2), error_score="raise"
    )
    y = lesions.groups % 2
    X = lesions.images // np.array([1, 3], np.uint8)[y, None, None, None]
    assert search.fit(X, y, groups=lesions.groups).best_score_ > 0.9


def test_best_preset_supports_evaluate_save_screen_and_start_from(
    make_tiny_preset, lesions, tmp_path
):
    X = lesions.images[:24]
    y = lesions.target[:24]
    result = evaluate(make_tiny_preset("best"), X, y, groups=lesions.groups[:24], cv=LesionKFold(2))
    assert len(result.predictions) == 24
    model = make_tiny_preset("best").fit(X, y)
    skfuse.save(model, tmp_path / "model")
    loaded_model = skfuse.load(tmp_path / "model")
    np.testing.assert_allclose(
        loaded_model.predict_proba(X[:3]), model.predict_proba(X[:3]), atol=1e-4
    )
    assert skfuse.screen(loaded_model, [X[0], 0 * X[0]])["distance"].is_monotonic_increasing
    adapted_model = FineTunedClassifier(start_from=FrozenEstimator(loaded_model))
    assert list(adapted_model._get_source_model().classes_) == sorted(set(y))
    images = lesions.images[24:]
    labels = lesions.target[24:]
    groups = lesions.groups[24:]
    for _ in range(2):  # start from the ensemble, and then from the adapted model
        adapted_model.set_params(n_epochs=1).fit(images[:12], labels[:12])
        evaluation = validate(
            adapted_model, images[12:], labels[12:], groups=groups[12:], n_resamples=20
        )
        assert "A linear head on test_resnet (32 pixels)" in evaluation.methods
        adapted_model = FineTunedClassifier(start_from=FrozenEstimator(adapted_model))


def test_device_and_seed_are_set_on_every_nested_estimator():
    params = make_classifier("best", device="cpu", random_state=7).get_params()
    assert {value for name, value in params.items() if name.endswith("__device")} == {"cpu"}
    assert {value for name, value in params.items() if name.endswith("__random_state")} == {7}


def test_unknown_preset_is_rejected():
    with pytest.raises(ValueError, match=r"fast.*accurate.*best"):
        make_classifier("quick")


@pytest.mark.parametrize("preset", ["fast", "accurate", "best"])
def test_fit_with_groups_equals_the_model_that_evaluate_scores(make_tiny_preset, lesions, preset):
    X, y, groups = make_paired_dataset(lesions, 24)
    result = evaluate(make_tiny_preset(preset), X, y, groups=groups, cv=2, n_resamples=2)
    is_test = result.predictions["fold"].to_numpy() == 0
    model = make_tiny_preset(preset).fit(X[~is_test], y[~is_test], groups=groups[~is_test])
    np.testing.assert_allclose(
        model.predict_proba(X[is_test]), result.probabilities[is_test], atol=1e-5
    )


@pytest.mark.parametrize("preset", ["fast", "accurate", "best"])
def test_sample_weight_changes_the_model(make_tiny_preset, lesions, preset):
    X, y, groups = make_paired_dataset(lesions, 12)
    unweighted = make_tiny_preset(preset).fit(X, y, groups=groups)
    weighted = make_tiny_preset(preset).fit(X, y, groups=groups, sample_weight=1 + np.arange(12))
    assert not np.allclose(weighted.predict_proba(X), unweighted.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("enable_routing", [False, True])
@pytest.mark.parametrize("preset", ["fast", "best"])
def test_search_over_a_preset_takes_groups(make_tiny_preset, lesions, preset, enable_routing):
    X, y, groups = make_paired_dataset(lesions, 24)
    search = GridSearchCV(
        make_tiny_preset(preset), {}, cv=LesionKFold(2), error_score="raise", refit=False
    )
    with config_context(enable_metadata_routing=enable_routing):
        assert np.isfinite(search.fit(X, y, groups=groups).best_score_)
