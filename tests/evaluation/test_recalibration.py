import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

from skfuse import load, save
from skfuse.evaluation import recalibrate, validate

from .helpers import CLASSES, fit_calibrator, make_imbalanced_samples

LOCAL_DISTRIBUTION = {"frequencies": (0.3, 0.1, 0.3, 0.3), "shift": np.array([0, 0, -1.5, 0.5])}
X_LOCAL, Y_LOCAL = make_imbalanced_samples(1000, 1, **LOCAL_DISTRIBUTION)
X_TEST, Y_TEST = make_imbalanced_samples(8000, 2, **LOCAL_DISTRIBUTION)


@pytest.fixture(scope="module")
def source_model():
    return fit_calibrator(
        *make_imbalanced_samples(2000, 0), positive_class="mel", sensitivity=0.9, coverage=0.9
    )


def recalibrate_locally(model, X=X_LOCAL, y=Y_LOCAL, **options):
    return recalibrate(model, X, y, groups="independent", **options)


def compute_sensitivity(model, labels=("mel",)):
    return np.isin(model.predict(X_TEST), labels)[np.isin(Y_TEST, labels)].mean()


@pytest.mark.parametrize("wrap", [lambda model: model, FrozenEstimator, make_pipeline])
def test_recalibration_restores_sensitivity_and_coverage_after_a_shift(source_model, wrap):
    model = recalibrate_locally(wrap(source_model))
    assert compute_sensitivity(source_model) < 0.6
    assert compute_sensitivity(model) == pytest.approx(0.9, abs=0.04)
    assert model.predict_set(X_TEST)[Y_TEST[:, None] == CLASSES].mean() == pytest.approx(
        0.9, abs=0.03
    )
    np.testing.assert_allclose(
        model.predict_proba(X_TEST).mean(axis=0), LOCAL_DISTRIBUTION["frequencies"], atol=0.03
    )
    np.testing.assert_allclose(model.class_prior_, (Y_LOCAL[:, None] == CLASSES).mean(axis=0))


def test_uncalibrated_model_is_copied_and_not_refitted():
    base_model = LogisticRegression().fit(*make_imbalanced_samples(2000, 0))
    model = recalibrate_locally(base_model, positive_class="mel")
    assert compute_sensitivity(model) == pytest.approx(0.95, abs=0.03)
    np.testing.assert_array_equal(model.estimator_.coef_, base_model.coef_)
    probabilities = model.predict_proba(X_TEST)
    assert (
        log_loss(Y_TEST, probabilities) < log_loss(Y_TEST, base_model.predict_proba(X_TEST)) - 0.2
    )
    base_model.fit(X_LOCAL, Y_LOCAL)
    np.testing.assert_array_equal(model.predict_proba(X_TEST), probabilities)


def test_absent_classes_can_still_be_predicted(source_model):
    is_selected = np.isin(Y_LOCAL, ["mel", "nv"])
    with pytest.warns(UserWarning, match=r"every set will contain \['bcc', 'bkl'\]"):
        model = recalibrate_locally(
            source_model,
            X_LOCAL[is_selected],
            np.where(Y_LOCAL[is_selected] == "mel", "Melanoma", "nevus"),
        )
    assert compute_sensitivity(model) == pytest.approx(0.9, abs=0.04)
    assert compute_sensitivity(model, ["bcc"]) > 0.5
    np.testing.assert_array_equal(model.offsets_[:2], source_model.offsets_[:2])


@pytest.mark.parametrize(
    ("coarse_labels", "options"),
    [
        (("malignant", "benign"), {"positive_class": "malignant"}),
        ((1, 0), {"positive_class": 1, "label_map": {"bcc": 1, "mel": 1, "bkl": 0, "nv": 0}}),
    ],
)
def test_recalibration_accepts_two_coarse_labels(source_model, coarse_labels, options):
    model = recalibrate_locally(
        source_model.estimator_,
        y=np.where(np.isin(Y_LOCAL, ["bcc", "mel"]), *coarse_labels),
        **options,
    )
    assert compute_sensitivity(model, ["bcc", "mel"]) == pytest.approx(0.95, abs=0.03)
    assert model.predict_proba(X_TEST)[:, [0, 2]].sum(axis=1).mean() == pytest.approx(0.6, abs=0.03)
    assert model.offsets_[0] == model.offsets_[2]


def test_positive_samples_alone_set_only_the_threshold(source_model):
    with pytest.warns(UserWarning, match="all of one class"):
        model = recalibrate_locally(
            source_model.estimator_,
            X_LOCAL[Y_LOCAL == "mel"],
            Y_LOCAL[Y_LOCAL == "mel"],
            positive_class="mel",
        )
    assert compute_sensitivity(model) == pytest.approx(0.95, abs=0.03)
    np.testing.assert_allclose(
        model.predict_proba(X_LOCAL), source_model.estimator_.predict_proba(X_LOCAL)
    )


def test_unknown_labels_are_excluded_unless_they_are_positive(source_model):
    y = np.select([Y_LOCAL == "mel", Y_LOCAL == "bkl"], ["scc", "scar"], Y_LOCAL)
    with pytest.warns(UserWarning, match=r"excluded.*\['scar'\]"):
        model = recalibrate_locally(source_model.estimator_, y=y, positive_class="malignant")
    assert compute_sensitivity(model, ["bcc", "mel"]) == pytest.approx(0.95, abs=0.03)


def test_recalibrate_requires_enough_positive_lesions(source_model):
    with pytest.raises(ValueError, match=r"at least 9 lesions.*there are 3"):
        recalibrate(source_model, X_LOCAL, Y_LOCAL, groups=np.arange(1000) % 3)
    with pytest.raises(ValueError, match="there are 0"):
        recalibrate_locally(source_model, label_map="malignant")


def test_recalibrate_rejects_invalid_parameters(source_model):
    with pytest.raises(ValueError, match="needs a positive_class"):
        recalibrate_locally(source_model.estimator_, sensitivity=0.9)
    with pytest.raises(ValueError, match="sensitivity must be"):
        recalibrate_locally(source_model, sensitivity=95)
    with pytest.raises(ValueError, match="independent"):
        recalibrate(source_model, X_LOCAL, Y_LOCAL, groups=None)


def test_recalibrate_requires_a_fitted_probabilistic_classifier():
    with pytest.raises(NotFittedError):
        recalibrate_locally(LogisticRegression())
    with pytest.raises(TypeError, match="predict_proba"):
        recalibrate_locally(RidgeClassifier().fit(X_LOCAL, Y_LOCAL))


def test_saved_model_rejects_its_training_and_local_images(cnn, paths, lesions, tmp_path):
    y = lesions.target
    base_model = make_pipeline(cnn, LogisticRegression()).fit(paths[:20], y[:20])
    with pytest.raises(ValueError, match="training images"):
        recalibrate_locally(base_model, paths[10:30], y[10:30])
    first_model = recalibrate_locally(base_model, paths[20:35], y[20:35])
    second_model = recalibrate_locally(
        first_model, paths[30:50], y[30:50], positive_class=y[30], sensitivity=0.6
    )
    save(second_model, tmp_path / "local.skfuse")
    model = load(tmp_path / "local.skfuse")
    np.testing.assert_array_equal(model.predict(paths), second_model.predict(paths))
    for indices in (slice(10), slice(20, 30), slice(40, 50)):
        with pytest.raises(ValueError, match="10 of the 10 images"):
            validate(model, paths[indices], y[indices], groups="independent")
    result = validate(model, paths[50:], y[50:], groups="independent", n_resamples=2)
    assert len(result.predictions) == 10
