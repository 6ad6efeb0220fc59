"""Listing a model's image columns and tabular columns."""

from operator import itemgetter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skfuse import CNNEmbedder, FeatureConcat, FineTunedClassifier, FusedClassifier
from skfuse._images.model_inputs import (
    list_image_columns,
    list_image_inputs,
    list_tabular_columns,
    replace_images,
)
from skfuse.evaluation import CalibratedClassifier
from skfuse.pipeline import VotingClassifier


@pytest.fixture
def frame(paths):
    return pd.DataFrame(
        {
            "unused": paths[:4],
            "first": paths[4:8],
            "second": [paths[8], None, " ", paths[9]],
            "age": [30.0, 40.0, 50.0, 60.0],
            "site": ["back", "face", "back", "foot"],
        }
    )


def make_model(*transformers, **params):
    return make_pipeline(ColumnTransformer(list(transformers), **params), FusedClassifier())


def make_paired_model():
    return make_model(
        ("a", FeatureConcat([("cnn", CNNEmbedder())]), "first"),
        ("b", CNNEmbedder(), ["second"]),
        ("c", "drop", "unused"),
        ("patient", "passthrough", ["age", "site"]),
    )


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: GridSearchCV(model, {}),
        CalibratedClassifier,
        CalibratedClassifierCV,
        FrozenEstimator,
        lambda model: VotingClassifier([("member", model), ("other", "drop")]),
        lambda model: {"name": model},
    ],
)
def test_columns_are_found_at_any_depth(wrap):
    model = wrap(make_paired_model())
    assert list_image_columns(model) == ["first", "second"]
    assert list_tabular_columns(model) == ["age", "site"]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_missing_images_and_unused_columns_are_omitted(frame, convert):
    image_inputs = list_image_inputs(make_paired_model(), convert(frame))
    rows_by_column = {item.column: item.rows.tolist() for item in image_inputs}
    assert rows_by_column == {"first": [0, 1, 2, 3], "second": [0, 3]}


def test_itemgetter_selects_column():
    model = make_pipeline(FunctionTransformer(itemgetter("first")), FineTunedClassifier())
    assert list_image_columns(model) == ["first"]


def test_indices_callables_and_remainder_are_resolved(frame):
    model = make_model(
        ("a", CNNEmbedder(), 1),
        ("b", "drop", slice(0, 1)),
        ("c", "drop", make_column_selector(dtype_include="number")),
        remainder="passthrough",
    )
    assert list_image_columns(model, frame) == ["first", "second"]
    assert list_tabular_columns(model, frame) == ["site"]


def test_function_is_assumed_to_read_every_image_column(frame):
    model = make_pipeline(FunctionTransformer(lambda X: X["first"]), FineTunedClassifier())
    assert list_image_columns(model, frame) == ["unused", "first", "second"]


def test_masks_are_not_images_without_model(frame):
    assert list_image_columns(None, frame.rename(columns={"unused": "mask"})) == ["first", "second"]


def test_plain_images_are_one_input(paths):
    (image_input,) = list_image_inputs(FineTunedClassifier(), paths)
    assert image_input.column is None
    assert [ref.path for ref in image_input.refs] == paths


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_feature_matrix_has_no_image_input(convert):
    assert list_image_inputs(FusedClassifier(), convert(np.eye(5))) == []


def test_absent_column_is_named(frame):
    with pytest.raises(ValueError, match=r"frame with the columns \['second'\]"):
        list_image_inputs(make_paired_model(), frame.drop(columns="second"))


def test_replace_images_keeps_missing_rows_and_input(frame):
    _, image_input = list_image_inputs(make_paired_model(), frame)
    replaced = replace_images(frame, image_input, image_input.refs[::-1])
    assert replaced["second"].tolist() == [image_input.refs[1], None, None, image_input.refs[0]]
    assert isinstance(frame.at[0, "second"], str)
