"""`FusedClassifier` on synthetic feature blocks."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import scale

from skfuse import FusedClassifier
from skfuse._fusion.fusions import FUSIONS


def make_block_frame(**blocks):
    frames = [pd.DataFrame(values).add_prefix(f"{name}__") for name, values in blocks.items()]
    return pd.concat(frames, axis=1)


def make_dataset(sample_count, width=20, separation=0.4, class_priors=(0.7, 0.2, 0.1)):
    """Return a frame of two informative blocks, and the labels."""
    rng = np.random.default_rng(0)
    y = rng.choice(len(class_priors), sample_count, p=class_priors)
    blocks = {}
    for block_name in ("a", "b"):
        class_means = separation * rng.normal(size=(len(class_priors), width))
        blocks[block_name] = class_means[y] + rng.normal(size=(sample_count, width))
    return make_block_frame(**blocks), y


def add_noise_block(X, width):
    return X.join(make_block_frame(noise=np.random.default_rng(1).normal(size=(len(X), width))))


def score_holdout(model, X, y):
    """Fit on the first half of the samples, and return the balanced accuracy on the second."""
    train_count = len(y) // 2
    model.fit(X[:train_count], y[:train_count])
    return balanced_accuracy_score(y[train_count:], model.predict(X[train_count:]))


def test_concat_of_one_block_equals_logistic_regression():
    X, y = make_dataset(300)
    model = FusedClassifier(fusion="concat", alpha=0.1, debias=False, tol=1e-12)
    reference = LogisticRegression(C=1 / (0.1 * 300), class_weight="balanced", tol=1e-10)
    actual = model.fit(X.to_numpy(), y).predict_proba(X.to_numpy())
    expected = reference.fit(scale(X), y).predict_proba(scale(X))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("fusion", FUSIONS)
def test_each_fusion_learns_and_survives_pickling(fusion):
    X, y = make_dataset(600)
    model = FusedClassifier(fusion=fusion)
    assert score_holdout(model, X, y) > 0.85
    pickled_model = pickle.dumps(model)
    assert b"torch" not in pickled_model
    restored_model = pickle.loads(pickled_model)
    np.testing.assert_array_equal(restored_model.predict_proba(X), model.predict_proba(X))


def test_fusions_give_different_probabilities():
    X, y = make_dataset(200)
    outputs = [FusedClassifier(fusion=fusion).fit(X, y).predict_proba(X) for fusion in FUSIONS]
    for first_output, second_output in combinations(outputs, 2):
        assert np.abs(first_output - second_output).max() > 1e-3


@pytest.mark.parametrize(
    "params",
    [
        {"fusion": "kernel"},
        {"fusion": "gated"},
        {"fusion": "bilinear"},
        {"fusion": "attention"},
        {"fusion": "concat", "hidden_layer_sizes": (64,)},
    ],
)
def test_nonlinear_heads_learn_an_interaction(params):
    first_block, second_block = np.random.default_rng(0).normal(size=(2, 1200, 3))
    X = make_block_frame(a=first_block, b=second_block)
    y = first_block[:, 0] * second_block[:, 0] > 0
    assert score_holdout(FusedClassifier(fusion="concat"), X, y) < 0.6
    assert score_holdout(FusedClassifier(**params), X, y) > 0.8


@pytest.mark.parametrize("fusion", ["kernel", "bilinear", "gated", "attention"])
def test_strength_interpolates_between_linear_and_nonlinear_logits(fusion):
    X, y = make_dataset(100)
    linear_logits, mixed_logits, nonlinear_logits = (
        FusedClassifier(fusion=fusion, strength=strength).fit(X, y).decision_function(X)
        for strength in (0, 0.25, 1)
    )
    concat_logits = FusedClassifier(fusion="concat").fit(X, y).decision_function(X)
    np.testing.assert_allclose(linear_logits, concat_logits)
    expected_logits = 0.75 * linear_logits + 0.25 * nonlinear_logits
    np.testing.assert_allclose(mixed_logits, expected_logits, atol=1e-6)
    assert np.abs(nonlinear_logits - linear_logits).max() > 0.1


def test_alpha_sets_the_kernel_penalty():
    X, y = make_dataset(100)
    weakly_penalized = FusedClassifier(alpha=0.01).fit(X, y).decision_function(X)
    strongly_penalized = FusedClassifier(alpha=100).fit(X, y).decision_function(X)
    assert weakly_penalized.std() > 3 * strongly_penalized.std()


def test_noise_block_is_downweighted():
    X, y = make_dataset(1600, separation=0.25)
    model = FusedClassifier()
    noisy_score = score_holdout(model, add_noise_block(X, 1000), y)
    assert noisy_score > score_holdout(FusedClassifier(), X, y) - 0.02
    assert model.block_weights_["noise"] < 0.05
    assert sum(model.block_weights_.values()) == pytest.approx(1)


def test_debias_improves_balanced_accuracy_with_many_features():
    X, y = make_dataset(800, width=500, separation=0.08, class_priors=(0.85, 0.1, 0.05))
    biased_score = score_holdout(FusedClassifier(debias=False), X, y)
    assert score_holdout(FusedClassifier(), X, y) > biased_score + 0.1


def test_predictions_are_invariant_to_column_scale_and_order():
    X, y = make_dataset(200)
    expected = FusedClassifier(tol=1e-10).fit(X, y).predict_proba(X)
    X_changed = (X * np.geomspace(1e-6, 1e6, 40) + 5).sample(frac=1, axis=1, random_state=0)
    actual = FusedClassifier(tol=1e-10).fit(X_changed, y).predict_proba(X_changed)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_constant_column_is_ignored():
    X, y = make_dataset(200)
    expected = FusedClassifier(tol=1e-10).fit(X, y).predict_proba(X)
    model = FusedClassifier().fit(X.assign(c__x=0.1), y)
    np.testing.assert_allclose(model.predict_proba(X.assign(c__x=9.0)), expected, atol=0.02)


def test_balanced_sample_weights_are_not_corrected_twice():
    X, y = make_dataset(300)
    sample_weight = 100 / np.bincount(y)[y]
    expected = FusedClassifier(class_weight=None).fit(X, y, sample_weight).predict_proba(X)
    actual = FusedClassifier(class_weight="balanced").fit(X, y, sample_weight).predict_proba(X)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(
    "labels", [np.array(["x", "y", "z"]), np.array([-5, 0, 70]), pd.Categorical(list("abc"))]
)
def test_predictions_do_not_depend_on_the_label_type(labels):
    X, y = make_dataset(200)
    expected_indices = FusedClassifier().fit(X, y).predict(X)
    assert list(FusedClassifier().fit(X, labels[y]).predict(X)) == list(labels[expected_indices])


def test_late_fusion_rejects_unnamed_columns():
    X, y = make_dataset(50)
    with pytest.raises(ValueError, match=r"needs blocks.*FeatureConcat"):
        FusedClassifier(fusion="late").fit(X.to_numpy(), y)


def test_unknown_fusion_is_rejected():
    with pytest.raises(ValueError, match="fusion must be one of"):
        FusedClassifier(fusion="sum").fit(*make_dataset(50))


def test_single_class_is_rejected():
    X, y = make_dataset(50)
    with pytest.raises(ValueError, match="one class"):
        FusedClassifier().fit(X, np.zeros_like(y))


def test_unavailable_device_is_rejected():
    with pytest.raises(RuntimeError, match="not available"):
        FusedClassifier(device="cuda:99").fit(*make_dataset(50))


def test_duplicates_within_a_group_count_as_one_sample():
    X, y = make_dataset(200)
    X = add_noise_block(X, 150)
    indices = np.arange(200).repeat(4)
    grouped_model = FusedClassifier().fit(X.iloc[indices], y[indices], groups=indices)
    ungrouped_model = FusedClassifier().fit(X.iloc[indices], y[indices])
    assert grouped_model.block_weights_["noise"] < 0.03 < ungrouped_model.block_weights_["noise"]
    expected = FusedClassifier().fit(X, y).predict_proba(X)
    np.testing.assert_allclose(grouped_model.predict_proba(X), expected, atol=1e-3)


def test_uncorrelated_samples_of_a_group_are_not_downweighted():
    X, y = make_dataset(600)
    grouped_model = FusedClassifier().fit(X, y, groups=np.arange(600) // 20)
    assert grouped_model.alpha_ == pytest.approx(FusedClassifier().fit(X, y).alpha_, rel=0.2)


def test_sample_weights_that_sum_to_one_are_rescaled():
    X, y = make_dataset(90)
    actual = FusedClassifier().fit(X, y, np.full(90, 1 / 90)).predict_proba(X)
    np.testing.assert_allclose(actual, FusedClassifier().fit(X, y).predict_proba(X), atol=1e-6)


def test_reaching_max_iter_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        FusedClassifier(max_iter=2).fit(*make_dataset(90))
