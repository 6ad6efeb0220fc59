"""`FeatureConcat` and `FusedClassifier` in scikit-learn pipelines."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from skfuse import FeatureConcat, FusedClassifier, HessianASURFExtractor, free_networks
from skfuse._cli.main import main
from skfuse.datasets import make_lesions
from skfuse.model_selection import LesionKFold

BLOCK_NAMES = ("cnn", "vit", "asurf")


@pytest.fixture
def pipeline(cnn, vit):
    blocks = [
        ("cnn", cnn),
        ("vit", vit),
        ("asurf", HessianASURFExtractor(image_size=96, n_words=4)),
    ]
    return Pipeline([("features", FeatureConcat(blocks)), ("clf", FusedClassifier())])


@pytest.fixture
def cv(paths, lesions):
    return LesionKFold(2, lesions=dict(zip(paths, lesions.groups, strict=True)))


def test_search_embeds_each_image_once(pipeline, paths, lesions, cv, embedded):
    param_grid = {
        "clf__fusion": ["concat", "gated", "late"],
        "features__asurf": [pipeline[0]["asurf"], "drop"],
    }
    GridSearchCV(pipeline, param_grid, cv=cv, error_score="raise").fit(paths, lesions.target)
    assert sum(embedded) == 2 * len(paths)


def test_pipeline_learns_labels_but_not_shuffled_labels(pipeline):
    dataset = make_lesions(240)
    cv_params = {"groups": dataset.groups, "cv": LesionKFold(4), "scoring": "balanced_accuracy"}
    assert (
        0.6 < cross_val_score(pipeline, dataset.images, dataset.target, **cv_params).mean() < 0.99
    )
    # Shuffled by lesion, so that any leak between folds would score well.
    group_labels = np.random.default_rng(0).permutation(dataset.groups.max() + 1) % 3
    shuffled_labels = group_labels[dataset.groups]
    shuffled_scores = cross_val_score(pipeline, dataset.images, shuffled_labels, **cv_params)
    assert shuffled_scores.mean() == pytest.approx(1 / 3, abs=0.1)


def test_same_seed_gives_the_same_model(pipeline, paths, lesions):
    pipeline.set_params(clf__fusion="gated")
    pipeline.set_params(**{f"features__{name}__cache": False for name in BLOCK_NAMES})
    expected = clone(pipeline).fit(paths, lesions.target).predict_proba(paths)
    actual = clone(pipeline).fit(paths, lesions.target).predict_proba(paths)
    np.testing.assert_array_equal(actual, expected)


def test_nested_parameters_determine_the_output_frame(pipeline, paths):
    pipeline.set_params(
        features__cnn__layers=[1], features__cnn__pooling="mean", features__vit="drop"
    )
    frame = clone(pipeline)[0].fit_transform(pd.Series(paths[:5], index=list("vwxyz")))
    assert list(frame.index) == list("vwxyz")
    assert frame.columns[0] == "cnn__layer1_mean_0"
    assert {name.split("__")[0] for name in frame} == {"cnn", "asurf"}
    assert set(frame.dtypes) == {np.dtype("float32")}


def test_blocks_without_feature_names_get_numbered_columns():
    concat = FeatureConcat([("a", FunctionTransformer(np.square)), ("b", "passthrough")])
    assert list(concat.fit(np.eye(2)).transform(np.eye(2))) == ["a__x0", "a__x1", "b__x0", "b__x1"]


def test_dropping_all_blocks_is_rejected():
    concat = FeatureConcat([("a", FunctionTransformer(np.square)), ("b", "passthrough")])
    with pytest.raises(ValueError, match="at least one block"):
        concat.set_params(a="drop", b="drop").fit_transform([[1]])


@pytest.mark.parametrize("enable_routing", [False, True])
def test_nested_search_and_calibration_look_up_groups(pipeline, paths, lesions, cv, enable_routing):
    pipeline.set_params(features__asurf="drop", features__vit="drop")
    with sklearn.config_context(enable_metadata_routing=enable_routing):
        for inner_estimator in (
            GridSearchCV(pipeline, {"clf__alpha": [0.1, 1]}, cv=cv),
            CalibratedClassifierCV(pipeline, cv=cv),
        ):
            scores = cross_val_score(
                inner_estimator, paths, lesions.target, cv=cv, error_score="raise"
            )
            assert np.isfinite(scores).all()


def test_patient_features_form_a_block(pipeline, paths, lesions):
    # With fewer folds, a site has under ten training samples, so the head would ignore it.
    cv = LesionKFold(4, lesions=dict(zip(paths, lesions.groups, strict=True)))
    frame = pd.DataFrame({"image": paths, "site": lesions.target})
    columns = [
        ("image", pipeline[0], "image"),
        ("patient", OneHotEncoder(sparse_output=False), ["site"]),
    ]
    model = Pipeline(
        [
            ("columns", ColumnTransformer(columns).set_output(transform="pandas")),
            ("clf", FusedClassifier()),
        ]
    )
    assert cross_val_score(model, frame, lesions.target, cv=cv, error_score="raise").mean() > 0.95
    block_weights = model.fit(frame, lesions.target)[-1].block_weights_
    assert list(block_weights) == ["image__cnn", "image__vit", "image__asurf", "patient"]


def test_import_does_not_load_heavy_dependencies():
    code = """if True:
        import sys, skfuse._cli.main
        assert "sklearn" not in sys.modules
        from skfuse import *
        assert not {"torch", "timm", "cv2", "numba", "imblearn"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_demo_prints_a_score_for_each_fusion(pretrained, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    output = capsys.readouterr().out
    assert "synthetic" in output
    rows = [line.split() for line in output.splitlines() if "cnn+vit" in line]
    assert len(rows) == 6
    assert all(0.5 < float(row[2]) < 1 for row in rows)


def test_demo_reports_an_invalid_directory_in_one_line(tmp_path, capsys):
    assert main(["demo", str(tmp_path)]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "HAM10000_metadata" in line


def test_single_image_matches_its_batch_row_and_preserves_torch_state(pipeline, paths):
    concat = pipeline[0].set_params(**{f"{name}__cache": False for name in BLOCK_NAMES})
    expected = concat.fit_transform(paths[:3])
    free_networks()
    thread_count = torch.get_num_threads()
    rng_state = torch.get_rng_state()
    actual = concat.transform(pd.Series(paths[2:3], index=[2]))
    pd.testing.assert_frame_equal(actual, expected[2:], atol=1e-4)
    assert torch.get_rng_state().equal(rng_state)
    assert torch.get_num_threads() == thread_count
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == thread_count
    with pytest.raises(FileNotFoundError, match="absent"):
        concat.transform(["absent.png"])
