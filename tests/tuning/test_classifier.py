from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skfuse import FeatureConcat, FineTunedClassifier, FusedClassifier, HessianASURFExtractor
from skfuse._fusion.training_labels import encode_training_labels
from skfuse._torch.device import CPU
from skfuse._torch.inference import apply_test_time_augmentation
from skfuse._training.data_loader import DeviceDataLoader
from skfuse._training.trainer import Trainer
from skfuse._tuning.training import FineTuningConfig, make_trainer
from skfuse.evaluation import validate
from skfuse.model_selection import LesionKFold


def get_embedder(model):
    return model.as_embedder().estimator


def make_color_dataset(lesions):
    """Return images that are tinted red for class 0 and green for class 1, and their labels."""
    y = np.arange(len(lesions.images)) % 2
    channel_divisors = np.array([[1, 3, 3], [3, 1, 3]], np.uint8)
    return lesions.images // channel_divisors[y, None, None], y


@pytest.fixture(params=["cnn", "vit"])
def classifier(request):
    return FineTunedClassifier(request.getfixturevalue(request.param), n_epochs=2)


@pytest.fixture
def epoch_counter(monkeypatch):
    """Counts the started epochs, and raises KeyboardInterrupt when `count` is `interrupt_at`."""
    counter = SimpleNamespace(count=0, interrupt_at=None)
    original_run_epoch = Trainer._run_epoch

    def count_epoch(trainer, *arguments):
        counter.count += 1
        if counter.count == counter.interrupt_at:
            raise KeyboardInterrupt
        original_run_epoch(trainer, *arguments)

    monkeypatch.setattr(Trainer, "_run_epoch", count_epoch)
    return counter


def test_fit_learns_without_modifying_pretrained_network(classifier, lesions):
    X, y = make_color_dataset(lesions)
    pretrained_embedder = clone(classifier.features).set_params(cache=False).fit(X)
    expected_features = pretrained_embedder.transform(X)
    classifier.set_params(n_epochs=6).fit(X[:40], y[:40])
    assert classifier.score(X[40:], y[40:]) > 0.9
    assert get_embedder(classifier).weights_digest_ != pretrained_embedder.weights_digest_
    assert not hasattr(classifier.features, "weights_digest_")
    np.testing.assert_array_equal(pretrained_embedder.transform(X), expected_features)


def test_all_transformer_blocks_are_trained(vit, lesions):
    model = FineTunedClassifier(vit, n_epochs=1).fit(lesions.images[:8], [0, 1] * 4)
    initial_weights = clone(vit).set_params(layers=-1).fit(lesions.images)._get_weights()
    tuned_weights = get_embedder(model).weights_
    assert tuned_weights.keys() == initial_weights.keys()
    for name in tuned_weights:
        if "qkv.weight" in name:
            assert not np.array_equal(initial_weights[name], tuned_weights[name])


def test_test_time_augmentation_flips_and_zooms():
    ramp = torch.arange(28.0).expand(1, 1, 28, 28)

    def average_augmentations(n_views):
        return apply_test_time_augmentation(lambda pixels: pixels, n_views)(ramp)

    assert average_augmentations(1) is ramp
    second_augmentation = 2 * average_augmentations(2) - ramp
    first_column = second_augmentation[0, 0, :, 0]
    assert [first_column[0], first_column[-1]] == pytest.approx([25, 2], abs=0.1)
    torch.testing.assert_close(average_augmentations(8), torch.full_like(ramp, 13.5))


def test_prior_shift_favors_rare_classes(cnn, lesions):
    X = lesions.images[:10]
    y = [0] * 8 + [1] * 2
    model = FineTunedClassifier(cnn, n_epochs=1, prior_shift=0).fit(X, y)
    unshifted_scores = model.decision_function(X)
    shifted_scores = model.set_params(prior_shift=0.5).decision_function(X)
    np.testing.assert_allclose(shifted_scores, unshifted_scores + np.log(2))


def test_search_over_prediction_parameters_trains_once_per_fold(cnn, lesions, epoch_counter):
    param_grid = {"n_views": [1, 2], "prior_shift": [0, 0.5]}
    model = FineTunedClassifier(cnn, n_epochs=1)
    search = GridSearchCV(model, param_grid, cv=LesionKFold(2), error_score="raise")
    search.fit(lesions.images, lesions.target, groups=lesions.groups)
    assert epoch_counter.count == 2 + 1  # the folds and the refit


def test_cache_key_includes_images_labels_and_seed(cnn, lesions):
    X = lesions.images[:20]
    y = lesions.target[:20]
    fit_inputs = [(X, y, 0), (X[1:], y[1:], 0), (X, np.roll(y, 7), 0), (X, y, 1)]
    weights_digests = set()
    for images, labels, seed in fit_inputs:
        model = FineTunedClassifier(cnn, n_epochs=1, random_state=seed).fit(images, labels)
        weights_digests.add(get_embedder(model).weights_digest_)
    assert len(weights_digests) == len(fit_inputs)


def test_interrupted_fit_resumes_to_equal_weights(classifier, lesions, epoch_counter):
    X = lesions.images[:20]
    y = lesions.target[:20]
    epoch_counter.interrupt_at = 2
    with pytest.raises(KeyboardInterrupt):
        classifier.fit(X, y)
    with pytest.raises(NotFittedError):
        classifier.predict(lesions.images)
    resumed_digest = get_embedder(classifier.fit(X, y)).weights_digest_
    assert epoch_counter.count == 3
    classifier.set_params(cache=False).fit(X, y)
    assert get_embedder(classifier).weights_digest_ == resumed_digest


@pytest.mark.parametrize("parameter_name", ["cache", "features__cache"])
def test_either_cache_parameter_disables_cache(cnn, lesions, cache_dir, parameter_name):
    model = FineTunedClassifier(cnn, n_epochs=2).set_params(**{parameter_name: False})
    model.fit(lesions.images[:4], [0, 1] * 2).predict(lesions.images[:2])
    assert not list(cache_dir.rglob("*.skf"))


@pytest.mark.parametrize("n_features", [500, 8000])
def test_logit_change_per_step_is_independent_of_head_width(cnn, lesions, n_features):
    cnn.fit(lesions.images)
    trainer = make_trainer(
        initial_backbones=[(cnn._get_fitted_config(), cnn._get_weights())],
        initial_head={"weight": np.zeros((2, n_features)), "bias": np.zeros(2)},
        data_loader=DeviceDataLoader(lesions.images.__getitem__, 2, CPU.device, 1),
        fixed_features=np.empty((2, 0)),
        labels=encode_training_labels(np.array([0, 1]), np.ones(2)),
        config=FineTuningConfig(n_epochs=1, learning_rate=None, batch_size=2, seed=0),
        device_config=CPU,
    )
    head = trainer.network.linear
    features = torch.tensor([[1.0], [-1.0]]).expand(2, n_features)
    torch.nn.functional.cross_entropy(head(features), torch.tensor([0, 1])).backward()
    trainer.optimizer_step.optimizer.step()
    assert 0.1 < (head(features) - head.bias).abs().max() < 1


@pytest.mark.parametrize(
    "params",
    [
        {"features__image_size": (128, 160), "precision": "bfloat16"},
        {"features__layers": "final", "batch_size": 1},
        {"features__pooling": "lesion"},
    ],
)
def test_non_default_parameters_give_finite_probabilities(classifier, lesions, params):
    X = lesions.images[:4]
    classifier.set_params(**params).fit(X, [0, 1] * 2)
    assert np.isfinite(classifier.predict_proba(X)).all()


def test_joint_training_updates_head_backbones_and_context_layers(cnn, vit, lesions):
    asurf = HessianASURFExtractor(image_size=48, max_keypoints=20, n_words=2)
    blocks = FeatureConcat([("asurf", asurf), ("cnn", cnn), ("vit", vit.set_params(image_size=32))])
    X = lesions.images[:16]
    y = lesions.target[:16]
    one_epoch_model = FineTunedClassifier(blocks, n_epochs=1, context_layers=True).fit(X, y)
    two_epoch_model = FineTunedClassifier(blocks, n_epochs=2, context_layers=True).fit(X, y)
    columns = two_epoch_model.as_embedder().transform(X).columns
    assert columns.str.startswith("cnn__context").sum() == 384
    asurf_weights = two_epoch_model.head_["weight"][:, columns.str.startswith("asurf")]
    assert np.abs(asurf_weights).max() > 0
    for block_name, tensor_name in [
        ("vit", "model.pos_embed"),
        ("cnn", "context.recurrent.weight_hh_l0"),
        ("cnn", "context.attention.weight"),
        ("cnn", "context.graph.weight"),
    ]:
        assert not np.array_equal(
            one_epoch_model.features_[block_name].weights_[tensor_name],
            two_epoch_model.features_[block_name].weights_[tensor_name],
        )


def test_start_from_initializes_backbone_and_shared_classes(cnn, lesions):
    X, y = make_color_dataset(lesions)
    source_labels = np.array(["red", "green"])[y[:40]]
    source_model = FineTunedClassifier(cnn, n_epochs=6).fit(X[:40], source_labels)
    source_probabilities = source_model.predict_proba(X[50:])
    model = FineTunedClassifier(
        start_from=FrozenEstimator(source_model), n_epochs=1, learning_rate=1e-9
    )
    model = clone(model).fit(X[40:46], ["red", "green", "red", "green", "a", "a"])
    np.testing.assert_allclose(model.head_["weight"][1:], source_model.head_["weight"], atol=0.003)
    np.testing.assert_allclose(
        get_embedder(model).weights_["model.conv1.0.weight"],
        get_embedder(source_model).weights_["model.conv1.0.weight"],
        atol=1e-6,
    )
    np.testing.assert_array_equal(source_model.predict_proba(X[50:]), source_probabilities)
    with pytest.raises(TypeError, match="FrozenEstimator"):
        clone(FineTunedClassifier(start_from=source_model)).fit(X, y)


def test_as_embedder_keeps_weights_and_training_fingerprints_after_clone(cnn, lesions):
    X = lesions.images
    y = lesions.target
    tuned_embedder = FineTunedClassifier(cnn, n_epochs=1).fit(X[:20], y[:20]).as_embedder()
    blocks = FeatureConcat([("tuned", tuned_embedder), ("frozen", cnn)])
    pipeline = clone(make_pipeline(blocks, FusedClassifier())).fit(X[20:], y[20:])
    features = pipeline[0].transform(X[:2]).to_numpy()
    tuned_features, pretrained_features = np.split(features, 2, axis=1)
    np.testing.assert_allclose(tuned_features, tuned_embedder.transform(X[:2]))
    assert not np.allclose(tuned_features, pretrained_features, atol=1e-4)
    with pytest.raises(ValueError, match="training images"):
        validate(pipeline, X[:20], y[:20], groups=lesions.groups[:20])


@pytest.mark.parametrize(
    ("params", "y", "message"),
    [
        ({}, None, "requires y"),
        ({}, [1] * 4, "two classes"),
        ({"n_epochs": 0}, [0, 1] * 2, "n_epochs"),
        ({"n_views": 9}, [0, 1] * 2, "at most 8"),
        ({"context_layers": True}, [0, 1] * 2, "needs a CNNEmbedder"),
        ({"features": "resnet18"}, [0, 1] * 2, "must be a CNNEmbedder"),
    ],
)
def test_fit_rejects_invalid_input(vit, lesions, params, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        FineTunedClassifier(vit).set_params(**params).fit(lesions.images[:4], y)
