"""`TabularEncoder`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from skfuse import TabularEncoder


def fit_column(values, groups="independent"):
    return TabularEncoder().fit(pd.DataFrame({"x": values}), groups=groups)


def encode(encoder, values):
    return encoder.transform(pd.DataFrame({"x": values})).tolist()


@pytest.mark.parametrize("dtype", ["float64", "Int64", "object", "string"])
def test_missing_number_is_the_mean(dtype):
    values = pd.Series([10, 30, None] * 5, dtype="Int64").astype(dtype)
    assert encode(fit_column(values), values[:3]) == [[10], [30], [20]]


@pytest.mark.parametrize("dtype", ["boolean", "object"])
def test_boolean_column_is_numeric(dtype):
    values = pd.Series([True, False, None] * 5, dtype=dtype)
    assert encode(fit_column(values), values[:3]) == [[1], [0], [0.5]]


def test_missing_and_unseen_categories_are_the_frequencies():
    encoder = fit_column(["back"] * 15 + ["face"] * 5 + ["unknown"] * 5)
    assert encode(encoder, [None, "foot", "Unknown", "N/A"]) == [[0.75, 0.25]] * 4


def test_letter_case_and_whitespace_are_ignored():
    assert encode(fit_column(["Back", "face"] * 5), [" BACK "]) == [[1, 0]]


def test_integer_categories_match_in_any_dtype():
    encoder = fit_column(pd.Categorical([1, 2] * 5))
    assert encode(encoder, [2.0, np.nan]) == [[0, 1], [0.5, 0.5]]


def test_category_of_few_lesions_is_not_stored():
    encoder = fit_column(["back"] * 5 + ["eyelid"] * 20, groups=[0, 1, 2, 3, 4] + [5, 6, 7, 8] * 5)
    assert encoder.get_feature_names_out().tolist() == ["x=back"]


@pytest.mark.parametrize("values", [[1.0] * 4 + [None] * 6, list("abcdefghij"), [None] * 10])
def test_column_with_values_for_few_lesions_is_ignored(values):
    assert encode(fit_column(values), [1]) == [[]]


@pytest.mark.parametrize("invalid_value", ["85+", np.inf])
def test_invalid_number_is_rejected(invalid_value):
    with pytest.raises(ValueError, match=r"'x' is numeric.* in row 5"):
        fit_column([40] * 5 + [invalid_value])


def test_dates_are_rejected():
    with pytest.raises(ValueError, match="Convert it to a number"):
        fit_column(pd.date_range("2020", periods=5))


def test_polars_frame_gives_the_same_features():
    frame = pd.DataFrame({"a": [1, None, 3] * 5, "b": ["x", "y", None] * 5})
    encoder = TabularEncoder().fit(pl.from_pandas(frame), groups="independent")
    np.testing.assert_array_equal(
        encoder.transform(pl.from_pandas(frame)), encoder.transform(frame)
    )


def test_feature_names_contain_no_block_separator():
    encoder = TabularEncoder().fit(pd.DataFrame({"_a__b": [1] * 5}), groups="independent")
    assert encoder.get_feature_names_out().tolist() == ["a_b"]
