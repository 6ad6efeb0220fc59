"""Presets on frames with several image columns and tabular columns, with tiny networks."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import skfuse
from skfuse import CNNEmbedder, FeatureConcat, make_classifier
from skfuse.evaluation import audit_split, validate
from skfuse.model_selection import LesionKFold
from skfuse.plotting import BlockShareDisplay, HeatMapDisplay

COLUMNS = {"image_columns": ["dermoscopic", "clinical"], "tabular_columns": ["age", "site"]}


@pytest.fixture(scope="module")
def make_model(tiny_weights, tmp_path_factory):
    """Return a function that makes a frame preset with one tiny block for each image column."""
    cnn = CNNEmbedder(
        "test_resnet",
        weights=tiny_weights["test_resnet"],
        image_size=32,
        cache=tmp_path_factory.mktemp("cache"),
    )

    def make_tiny_model(preset="fast", **params):
        model = make_classifier(preset, **COLUMNS, **params)
        for estimator in model.get_params().values():
            if isinstance(estimator, FeatureConcat):
                estimator.set_params(transformer_list=[("cnn", clone(cnn))])
        if preset == "best":
            model.set_params(tuned__clf__features=clone(cnn), tuned__clf__n_epochs=1)
        return model

    return make_tiny_model


@pytest.fixture(scope="module")
def frame(lesions, tmp_path_factory):
    """30 rows, of which every fifth has no close-up. One patient has the site "Left Eyelid"."""
    directory = tmp_path_factory.mktemp("images")
    paths = [str(directory / f"{index}.png") for index in range(60)]
    for path, image in zip(paths, lesions.images, strict=True):
        Image.fromarray(image).save(path, compress_level=1)
    rows = np.arange(30)
    columns = {
        "notes": "unused",
        "dermoscopic": paths[:30],
        "clinical": np.where(rows % 5 == 0, None, paths[30:]),
        "age": np.where(rows % 7 == 0, np.nan, rows + 20),
        "site": ["Left Eyelid", *np.resize(["back", "face"], 29)],
        "label": np.resize(["a", "a", "b"], 30),
    }
    return pd.DataFrame(columns, index=100 - rows)


@pytest.fixture(scope="module")
def model(make_model, frame):
    return make_model().fit(frame, frame["label"], groups=frame.index)


def test_each_image_column_has_its_own_blocks(model):
    assert list(model[-1].block_weights_) == ["dermoscopic__cnn", "clinical__cnn", "patient"]


def test_column_order_extra_columns_and_polars_change_no_prediction(model, frame):
    expected = model.predict_proba(frame)
    reordered = frame[["site", "clinical", "age", "dermoscopic"]].assign(new=1)
    np.testing.assert_allclose(model.predict_proba(reordered), expected, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(pl.from_pandas(frame)), expected, atol=1e-5)


def test_fit_on_polars_equals_fit_on_pandas(make_model, model, frame):
    polars_model = make_model().fit(pl.from_pandas(frame), frame["label"], groups=frame.index)
    np.testing.assert_allclose(
        polars_model.predict_proba(frame), model.predict_proba(frame), atol=1e-4
    )


@pytest.mark.parametrize("missing_value", [None, np.nan, pd.NA, ""])
def test_batch_without_any_second_image_is_predicted(model, frame, missing_value):
    rows = frame.iloc[[0, 5]]
    probabilities = model.predict_proba(rows.assign(clinical=missing_value))
    np.testing.assert_allclose(probabilities, model.predict_proba(frame)[[0, 5]], atol=1e-5)


def test_saved_model_predicts_the_same_and_has_no_rare_category(model, frame, tmp_path):
    skfuse.save(model, tmp_path / "model")
    loaded_model = skfuse.load(tmp_path / "model")
    np.testing.assert_allclose(
        loaded_model.predict_proba(frame), model.predict_proba(frame), atol=1e-4
    )
    encoder = loaded_model["features"].named_transformers_["patient"]
    assert encoder.categories_["site"].tolist() == ["back", "face"]


def test_column_without_training_images_is_ignored(make_model, frame, tmp_path):
    model = make_model().fit(frame.assign(clinical=None), frame["label"])
    skfuse.save(model, tmp_path / "model")
    np.testing.assert_allclose(
        skfuse.load(tmp_path / "model").predict_proba(frame),
        model.predict_proba(frame.assign(clinical=None)),
        atol=1e-4,
    )


def test_labels_may_be_a_pandas_array(make_model, frame):
    model = make_model().set_params(views="passthrough").fit(frame, frame["label"].array)
    assert model.classes_.tolist() == ["a", "b"]


def test_missing_first_image_is_rejected(make_model, frame):
    with pytest.raises(ValueError, match=r"'dermoscopic' must have an image.*row 0"):
        make_model().fit(frame.assign(dermoscopic=frame["clinical"]), frame["label"])


@pytest.mark.parametrize("enable_routing", [False, True])
def test_search_takes_groups_and_sources(make_model, frame, enable_routing):
    search = GridSearchCV(
        make_model(target_source="clinic"),
        {"features__clinical__cnn__pooling": ["mean"]},
        cv=LesionKFold(2),
        error_score="raise",
        refit=False,
    )
    sources = np.repeat(["clinic", "public"], 15)
    with config_context(enable_metadata_routing=enable_routing):
        search.fit(frame, frame["label"], groups=frame.index, sources=sources)
    assert np.isfinite(search.best_score_)


def test_best_preset_takes_frame(make_model, frame, tmp_path):
    model = make_model("best").fit(frame, frame["label"], groups=frame.index)
    skfuse.save(model, tmp_path / "model")
    table = skfuse.screen(skfuse.load(tmp_path / "model"), frame.iloc[:3])
    np.testing.assert_allclose(table[["p_a", "p_b"]], model.predict_proba(frame[:3]), atol=1e-3)


def test_validate_rejects_training_images_in_second_column(model, frame, lesions):
    new_images = list(255 - lesions.images[:30])
    with pytest.raises(ValueError, match="24 of the 30"):
        validate(model, frame.assign(dermoscopic=new_images), frame["label"], groups=frame.index)


def test_overlap_error_names_the_matching_image(model, frame, lesions):
    new_frame = frame.assign(dermoscopic=list(255 - lesions.images[:30]))
    with pytest.raises(ValueError, match=r"such as '.*31\.png'"):
        validate(model, new_frame, frame["label"], groups=frame.index)


def test_audit_split_finds_duplicate_in_second_column(frame):
    test_frame = frame.iloc[10:13].assign(clinical=[None, frame["clinical"].iloc[2], None])
    leaks = audit_split(
        frame.iloc[:5], test_frame, groups_train="independent", groups_test="independent"
    )
    path = frame["clinical"].iloc[2]
    assert leaks.to_numpy().tolist() == [["identical", 1, path, 2, path]]


@pytest.mark.parametrize("column", COLUMNS["image_columns"])
def test_screen_rejects_noise_in_either_column(model, frame, column):
    noise = np.random.default_rng(0).integers(0, 2, (32, 32, 3), np.uint8) * 255
    rows = frame.iloc[:2].astype(object)
    rows.at[rows.index[1], column] = noise
    assert skfuse.screen(model, rows)["familiarity"].tolist() == ["familiar", "unfamiliar"]


def test_screen_reports_unreadable_rows_of_frame(model, frame):
    rows = frame.iloc[:5].astype(object)
    rows.at[rows.index[1], "clinical"] = b"not an image"
    rows.at[rows.index[2], "dermoscopic"] = None
    rows.at[rows.index[3], "clinical"] = io.FileIO(rows.at[rows.index[3], "clinical"])
    with rows.at[rows.index[3], "clinical"]:
        table = skfuse.screen(model, rows)
    assert table["error"].iloc[1].startswith("Column 'clinical': Cannot read")
    assert table["error"].iloc[2] == "Column 'dermoscopic': The image is missing."
    expected = skfuse.screen(model, frame.iloc[[0, 3, 4]])
    pd.testing.assert_frame_equal(table.iloc[[0, 3, 4]], expected, atol=1e-5)


def test_heat_map_occludes_the_selected_column(model, frame, lesions):
    display = HeatMapDisplay.from_estimator(model, frame.iloc[1:2], column="clinical", block="cnn")
    np.testing.assert_array_equal(display.image, lesions.images[31])
    assert display.heat.any()


def test_heat_map_rejects_missing_image(model, frame):
    with pytest.raises(ValueError, match="no image in the column 'clinical'"):
        HeatMapDisplay.from_estimator(model, frame.iloc[:1], column="clinical")


def test_block_shares_take_a_row_as_series(model, frame):
    expected = BlockShareDisplay.from_estimator(model, frame.iloc[:1]).shares
    assert BlockShareDisplay.from_estimator(model, frame.iloc[0]).shares == expected


def test_exportable_preset_has_no_asurf():
    names = [name for name, _ in make_classifier(exportable=True)["features"].transformer_list]
    assert names == ["cnn", "vit"]


def test_column_names_are_converted_to_valid_block_names():
    model = make_classifier(image_columns=["close__up", "patient"], tabular_columns="age")
    assert [item[0] for item in model["features"].transformers] == ["close_up", "image1", "patient"]


def test_repeated_column_is_rejected():
    with pytest.raises(ValueError, match="each column once"):
        make_classifier(image_columns=["a", "b"], tabular_columns=["b"])
