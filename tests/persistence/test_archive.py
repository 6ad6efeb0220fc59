"""Round trips through `save` and `load`, earlier formats, and invalid files."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from scipy.stats import loguniform
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from skfuse import (
    FeatureConcat,
    FineTunedClassifier,
    FusedClassifier,
    HessianASURFExtractor,
    ImageAugmenter,
    ImagePreprocessor,
    LesionCropper,
    load,
    save,
)
from skfuse._embedding import timm_backend
from skfuse._persistence import archive
from skfuse._utils.traversal import list_nested_estimators
from skfuse.evaluation import CalibratedClassifier
from skfuse.metrics import mask_scorer
from skfuse.model_selection import LesionKFold

FIXTURES = Path(__file__).parents[1] / "fixtures"


def read_searchable_bytes(model_path):
    """Return all members' bytes, also without the null bytes of NumPy's UTF-32 strings."""
    with zipfile.ZipFile(model_path) as zip_file:
        member_bytes = b"".join(map(zip_file.read, zip_file.namelist()))
    return member_bytes + member_bytes.replace(b"\0", b"")


@pytest.fixture
def round_trip(tmp_path, monkeypatch):
    """Save a model, and load it as on a machine with no weights, no cache and no pickle."""

    def save_and_load(model):
        model_path = tmp_path / "model.skfuse"
        save(model, model_path)
        assert tmp_path.parent.name.encode() not in read_searchable_bytes(model_path)
        monkeypatch.setenv("SKFUSE_CACHE_DIR", str(tmp_path / "another cache"))
        monkeypatch.setattr(timm_backend, "get_weights_file", None)
        with monkeypatch.context() as patch:
            for function_name in ("load", "loads"):
                patch.setattr(pickle, function_name, None)
            return load(model_path)

    return save_and_load


@pytest.fixture
def small_file(tmp_path):
    save(FusedClassifier().fit(np.eye(4), [0, 0, 1, 1]), tmp_path / "small.skfuse")
    return tmp_path / "small.skfuse"


def test_search_survives_save_and_load_without_its_paths(
    cnn, vit, paths, lesions, tmp_path, round_trip
):
    asurf = HessianASURFExtractor(image_size=64, n_words=4, cache=tmp_path / "own")
    features = FeatureConcat([("cnn", cnn), ("vit", vit), ("asurf", asurf)])
    pipeline = Pipeline([("features", features), ("clf", FusedClassifier())], memory=None)
    param_grid = {
        "clf__fusion": ["gated"],
        "features__asurf": [asurf, "drop"],
        "features__cnn__weights": [cnn.weights],
    }
    cv = LesionKFold(2, lesions=dict(zip(paths, lesions.groups, strict=True)))
    search = GridSearchCV(pipeline, param_grid, cv=cv, scoring="balanced_accuracy").fit(
        paths, lesions.target
    )
    expected = search.predict_proba(paths)
    loaded_model = round_trip(search)
    np.testing.assert_allclose(loaded_model.predict_proba(paths), expected, atol=1e-4)
    assert len(pd.DataFrame(loaded_model.cv_results_)) == 2
    assert len(search.cv.lesions) == len(paths)
    np.testing.assert_allclose(round_trip(loaded_model).predict_proba(paths), expected, atol=1e-4)


def assert_predictions_survive(round_trip, model, X, y):
    expected = model.fit(X, y).predict_proba(X)
    np.testing.assert_allclose(round_trip(model).predict_proba(X), expected, atol=1e-3)


def test_sampling_pipeline_survives_save_and_load(cnn, segmenter, paths, lesions, round_trip):
    model = make_sampling_pipeline(
        ImageAugmenter(min_views=1),
        ImagePreprocessor(color_constancy=True),
        LesionCropper(FrozenEstimator(segmenter)),
        cnn,
        SMOTE(k_neighbors=2),
        FusedClassifier(),
    )
    assert_predictions_survive(round_trip, model, paths, lesions.target)


def test_fine_tuned_classifier_survives_save_and_load(cnn, paths, lesions, round_trip):
    initial_model = FineTunedClassifier(cnn, n_epochs=1, random_state=np.random.RandomState(0))
    initial_model.fit(paths[:8], [0, 1] * 4)
    model = FineTunedClassifier(start_from=FrozenEstimator(initial_model), n_epochs=1)
    assert_predictions_survive(round_trip, model, paths, lesions.target)


@pytest.mark.parametrize(
    "wrapper_class", [CalibratedClassifier, CalibratedClassifierCV, RandomizedSearchCV]
)
def test_meta_estimator_survives_save_and_load(wrapper_class, cnn, paths, lesions, round_trip):
    params_by_class = {
        CalibratedClassifier: {"positive_class": lesions.target[0], "sensitivity": 0.8},
        CalibratedClassifierCV: {},
        RandomizedSearchCV: {
            "param_distributions": {"clf__alpha": loguniform(0.1, 1)},
            "n_iter": 2,
        },
    }
    cv = LesionKFold(2, lesions=dict(zip(paths, lesions.groups, strict=True)))
    pipeline = Pipeline([("cnn", cnn), ("clf", FusedClassifier())])
    model = wrapper_class(pipeline, cv=cv, **params_by_class[wrapper_class])
    assert_predictions_survive(round_trip, model, paths, lesions.target)


def test_column_transformer_survives_save_and_load(cnn, paths, lesions, round_trip):
    X = pd.DataFrame({"image": paths, "sex": ["f", "m"] * 30}, index=paths)
    blocks = [("cnn", cnn, "image"), ("patient", OneHotEncoder(sparse_output=False), ["sex"])]
    column_transformer = ColumnTransformer(blocks).set_output(transform="pandas")
    model = make_pipeline(column_transformer, FusedClassifier())
    assert_predictions_survive(round_trip, model, X, lesions.target)


def test_segmenter_search_survives_save_and_load(make_segmenter, lesions, round_trip):
    search_params = {"cv": LesionKFold(2), "scoring": mask_scorer("dice")}
    search = GridSearchCV(make_segmenter(), {"n_epochs": [1]}, **search_params)
    search.fit(lesions.images[:16], lesions.masks[:16], groups=lesions.groups[:16])
    [expected] = search.predict_proba(lesions.images[:1])
    np.testing.assert_allclose(round_trip(search).predict_proba(lesions.images[:1])[0], expected)


@pytest.mark.parametrize("fixture_name", ["format1", "format2", "format2_tuned"])
def test_earlier_formats_load_and_predict_the_same(fixture_name, round_trip):
    """The fixtures are never rewritten: a change that breaks this test needs a migration."""
    stored = np.load(FIXTURES / f"{fixture_name}.npz")
    model = load(FIXTURES / f"{fixture_name}.skfuse")
    for loaded_model in (model, round_trip(model)):
        actual = loaded_model.predict_proba(stored["images"])
        np.testing.assert_allclose(actual, stored["expected"], atol=0.01)
    for estimator in list_nested_estimators(model):
        assert set(estimator.get_params(deep=False)) <= set(dir(estimator))


def test_stored_nonlinear_heads_of_tuned_embedders_each_predict_the_same():
    stored = np.load(FIXTURES / "format2_tuned.npz")
    model = load(FIXTURES / "format2_tuned.skfuse")
    np.testing.assert_allclose(model.transform(stored["images"]), stored["by_head"], atol=1e-3)
    assert all(block._is_tuned for _, block in model[1].transformer_list)


def test_damaged_files_are_rejected(small_file):
    valid_bytes = small_file.read_bytes()
    truncated_bytes = valid_bytes[: len(valid_bytes) // 2]
    corrupted_bytes = valid_bytes.replace(b"NUMPY", b"NUMPy")
    for damaged_bytes in (b"", truncated_bytes, corrupted_bytes, pickle.dumps([1])):
        small_file.write_bytes(damaged_bytes)
        with pytest.raises(ValueError, match=r"small\.skfuse' is damaged"):
            load(small_file)


def test_newer_format_is_rejected(small_file, monkeypatch):
    assert json.loads(zipfile.ZipFile(small_file).read("skfuse.json"))["format"] == 2
    monkeypatch.setattr(archive, "FORMAT_VERSION", 1)
    with pytest.raises(ValueError, match="upgrade skfuse"):
        load(small_file)


def test_oversized_file_is_rejected(small_file, monkeypatch):
    monkeypatch.setattr(archive, "MAX_MODEL_BYTES", 100)
    with pytest.raises(ValueError, match="limit"):
        load(small_file)


def double_values(X):
    return 2 * X


def test_third_party_code_must_be_trusted(tmp_path):
    model_path = tmp_path / "model.skfuse"
    with pytest.warns(UserWarning, match="trusted=.*double_values"):
        save(FunctionTransformer(double_values).fit([[1]]), model_path)
    with pytest.raises(ValueError, match="double_values"):
        load(model_path)
    loaded_model = load(model_path, trusted=[f"{__name__}.double_values"])
    assert loaded_model.transform(np.ones((1, 1))) == 2


def test_failed_save_leaves_the_existing_file(small_file):
    with pytest.raises(NotFittedError):
        save(FusedClassifier(), small_file)
    with pytest.raises(ValueError, match="def"):
        save(FunctionTransformer(lambda X: X).fit([[1]]), small_file)
    assert load(small_file).n_features_in_ == 4


def test_onnx_export_matches_torch(segmenter, lesions, tmp_path):
    onnx_path = tmp_path / "segmenter.onnx"
    segmenter.to_onnx(onnx_path)
    images = np.stack(lesions.images[:3])
    [probability_maps] = onnxruntime.InferenceSession(onnx_path).run(
        ["probabilities"], {"images": images}
    )
    np.testing.assert_allclose(
        probability_maps, np.stack(segmenter.predict_proba(images)), atol=2e-3
    )
    assert b"site-packages" not in onnx_path.read_bytes()


def test_saved_embedder_has_only_used_layers_and_shares_the_cache(vit, paths, embedded, tmp_path):
    expected = vit.set_params(layers=1).fit_transform(paths[:5])
    save(vit, tmp_path / "model")
    loaded_model = load(tmp_path / "model")
    assert {name.split(".")[2] for name in loaded_model.weights_ if ".blocks." in name} == {
        "0",
        "1",
    }
    np.testing.assert_array_equal(loaded_model.transform(paths[:5]), expected)
    assert sum(embedded) == 5


def test_voting_members_are_saved_once_and_without_paths(cnn, lesions, round_trip):
    ensemble = VotingClassifier([("a", make_pipeline(cnn, FusedClassifier()))], voting="soft")
    expected = ensemble.fit(lesions.images, lesions.target).predict_proba(lesions.images)
    loaded_model = round_trip(ensemble)
    assert loaded_model.named_estimators_["a"] is loaded_model.estimators_[0]
    np.testing.assert_allclose(loaded_model.predict_proba(lesions.images), expected, atol=1e-4)
