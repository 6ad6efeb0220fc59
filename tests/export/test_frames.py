"""Exported models that read several columns of a frame predict as the originals do."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import skfuse
from skfuse import TabularEncoder

from .helpers import assert_same_predictions, export_model


@pytest.fixture(scope="module")
def patients(labels):
    rng = np.random.default_rng(0)
    row_count = len(labels)
    columns = {
        "age": rng.choice([30, 50, 70, np.nan], row_count),
        "site": rng.choice(["lower extremity", "head/neck", "é (1)", None], row_count),
        "stage": pd.Categorical(rng.choice([1, 2.5, 10], row_count)),
        "is_new": rng.random(row_count) > 0.5,
        "empty": np.nan,
    }
    return pd.DataFrame(columns)


def make_inputs(frame, numeric_names, text_names):
    numbers = {name: frame[name].to_numpy(np.float32) for name in numeric_names}
    return numbers | {name: frame[name].fillna("").to_numpy(object) for name in text_names}


def test_tabular_encoder_matches_on_missing_unseen_and_respelled_values(patients, labels):
    model = make_pipeline(TabularEncoder(), LogisticRegression(max_iter=500)).fit(patients, labels)
    sites = [" Lower_Extremity.", "lower  extremity", "HEAD/NECK", "É (1)", "lower", "NA", None]
    stages = ["1.0", "2,50", "10", "01", "100", "2", None]
    ages = [0, 30, 45.5, np.nan, 70, 99, np.nan]
    X = pd.DataFrame({"age": ages, "site": sites, "stage": stages, "is_new": True, "empty": 1})
    assert_same_predictions(model, X, **make_inputs(X, ["age", "is_new"], ["site", "stage"]))


def test_scikit_learn_encoders_match(patients, labels):
    encoders = [
        ("numbers", SimpleImputer(add_indicator=True), ["age"]),
        ("categories", OneHotEncoder(handle_unknown="ignore"), ["site", "age"]),
        ("flag", "passthrough", ["is_new"]),
    ]
    model = make_pipeline(ColumnTransformer(encoders), LogisticRegression(max_iter=500))
    model.fit(patients, labels)
    X = patients.replace({"site": {"head/neck": "unseen"}, "age": {70: 71}})
    assert_same_predictions(model, X, **make_inputs(X, ["age", "is_new"], ["site"]))


def test_encoder_that_raises_on_unknown_values_is_rejected(patients, labels):
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(patients[["site"]], labels)
    with pytest.raises(ValueError, match="handle_unknown='ignore'"):
        export_model(model)


def test_column_with_the_name_of_an_output_is_rejected(patients, labels, tmp_path):
    X = patients[["age"]].set_axis(["predicted"], axis=1)
    model = make_pipeline(TabularEncoder(), LogisticRegression()).fit(X, labels)
    with pytest.raises(ValueError, match="'predicted' has the name of an output"):
        skfuse.export_onnx(model, tmp_path / "model.onnx")
