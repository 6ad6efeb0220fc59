"""`FusedClassifier` with labels that name a set of classes."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.preprocessing import scale

from skfuse import FusedClassifier, load, save
from skfuse._fusion.fusions import FUSIONS
from skfuse.pipeline import VotingClassifier

from .datasets import CLASSES, join_sources, make_source

X, SPECIFIC_LABELS = make_source([150, 150, 600])
IS_COARSE = (SPECIFIC_LABELS != "mel") & (np.arange(len(X)) % 4 > 0)
Y = np.where(IS_COARSE, "benign", SPECIFIC_LABELS)
X_TEST, Y_TEST = make_source([300, 300, 300], seed=1)


@pytest.mark.parametrize("fusion", FUSIONS)
def test_each_fusion_recalls_every_subclass(fusion):
    model = FusedClassifier(fusion=fusion).fit(X, Y)
    assert model.classes_.tolist() == CLASSES
    assert recall_score(Y_TEST, model.predict(X_TEST), average=None).min() > 0.75


def test_fit_minimizes_negative_log_of_summed_probability():
    model = FusedClassifier(fusion="concat", alpha=0.1, class_weight=None, debias=False, tol=1e-12)
    model.fit(X.to_numpy(), Y)
    logits = model.decision_function(X.to_numpy())
    is_allowed = np.where(IS_COARSE[:, None], [True, False, True], Y[:, None] == CLASSES)
    residuals = softmax(logits, axis=1) - softmax(np.where(is_allowed, logits, -np.inf), axis=1)
    gradient = residuals.T @ scale(X) / len(X) + 0.1 * model.heads_[0]["coef"]
    np.testing.assert_allclose(gradient, 0, atol=1e-5)


def test_balanced_classes_are_equally_probable_without_information():
    model = FusedClassifier(debias=False).fit(np.zeros((len(Y), 1)), Y)
    np.testing.assert_allclose(model.predict_proba([[0]]), 1 / 3, atol=0.01)


def test_source_with_only_coarse_labels_improves_the_model():
    X_coarse, specific_labels = make_source([300, 300, 300], seed=2)
    coarse_labels = np.where(specific_labels == "mel", "malignant", "benign")
    X_specific, y_specific = make_source([8, 2, 8], seed=3)
    X_joined, y_joined, sources = join_sources(
        clinic=(X_specific, y_specific), archive=(X_coarse, coarse_labels)
    )
    joined_model = FusedClassifier().fit(X_joined, y_joined, sources=sources)
    clinic_model = FusedClassifier().fit(X_specific, y_specific)
    assert joined_model.score(X_TEST, Y_TEST) > clinic_model.score(X_TEST, Y_TEST) + 0.03


def test_score_accepts_any_subclass_of_a_coarse_label():
    model = FusedClassifier().fit(X, Y)
    expected = np.mean(model.predict(X) != "mel")
    assert model.score(X, ["benign"] * len(X)) == pytest.approx(expected)


def test_synonyms_are_rejected():
    with pytest.raises(ValueError, match="Melanoma"):
        FusedClassifier().fit(X, np.where(IS_COARSE, "Melanoma", Y))


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_saved_vote_predicts_the_subclasses(voting, tmp_path):
    members = [(fusion, FusedClassifier(fusion=fusion)) for fusion in ("kernel", "concat", "late")]
    model = VotingClassifier(members, voting=voting).fit(X, Y, groups="independent")
    save(model, tmp_path / "vote.skfuse")
    loaded_model = load(tmp_path / "vote.skfuse")
    assert loaded_model.classes_.tolist() == CLASSES
    assert loaded_model.score(X_TEST, Y_TEST) > 0.8


def test_vote_rejects_member_that_treats_a_coarse_label_as_a_class():
    model = VotingClassifier([("fused", FusedClassifier()), ("linear", LogisticRegression())])
    with pytest.raises(ValueError, match="members' classes differ"):
        model.fit(X, Y)
