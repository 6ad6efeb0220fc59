"""Labels, ids and features in every supported container."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from skfuse import FusedClassifier
from skfuse._utils.validation import check_labels
from skfuse.evaluation import evaluate
from skfuse.model_selection import LesionKFold, lesion_train_test_split

COLUMN_CONVERTERS = {
    "list": lambda array: array.tolist(),
    "nested_list": lambda array: array[:, None].tolist(),
    "column_vector": lambda array: array[:, None],
    "object_array": lambda array: array.astype(object),
    "tensor": torch.tensor,
    "tensor_list": lambda array: list(torch.tensor(array)),
    "pandas_series": lambda array: pd.Series(array, np.arange(len(array))[::-1], dtype="Int64"),
    "pandas_frame": pd.DataFrame,
    "polars_series": pl.Series,
    "polars_frame": lambda array: pl.DataFrame({"a": array}),
    "arrow_array": pa.array,
    "arrow_table": lambda array: pa.table({"a": array}),
}
GROUPS = np.arange(48) // 2
LABELS = GROUPS % 2
FEATURES = np.random.default_rng(0).normal(size=(48, 2))
EVALUATE_OPTIONS = {"cv": 2, "n_resamples": 2}


def split_and_evaluate(y, groups):
    splits = LesionKFold(2).split(FEATURES, y, groups)
    _, test_groups = lesion_train_test_split(groups, groups=groups, stratify=y)
    evaluation = evaluate(
        FusedClassifier(), FEATURES, y, groups=groups, subgroups={"a": y}, **EVALUATE_OPTIONS
    )
    return {
        "test_folds": [test_indices.tolist() for _, test_indices in splits],
        "test_groups": check_labels(test_groups).tolist(),
        "predictions": evaluation.predictions.to_dict(),
    }


@pytest.mark.parametrize("convert_column", COLUMN_CONVERTERS.values(), ids=COLUMN_CONVERTERS)
def test_results_do_not_depend_on_the_column_type(convert_column):
    actual = split_and_evaluate(convert_column(LABELS), convert_column(GROUPS))
    assert actual == split_and_evaluate(LABELS, GROUPS)


@pytest.mark.parametrize("make_table", [pl.DataFrame, pa.table])
def test_feature_table_gives_the_results_of_an_array(make_table):
    X = make_table({"a": FEATURES[:, 0], "b": FEATURES[:, 1]})
    subgroups = make_table({"y": LABELS})
    actual = evaluate(
        FusedClassifier(), X, LABELS, groups=GROUPS, subgroups=subgroups, **EVALUATE_OPTIONS
    )
    expected = evaluate(FusedClassifier(), FEATURES, LABELS, groups=GROUPS, **EVALUATE_OPTIONS)
    np.testing.assert_allclose(actual.probabilities, expected.probabilities)


def test_labels_of_mixed_types_are_rejected():
    with pytest.raises(ValueError, match="mixes strings"):
        check_labels([1, "1"])


def test_missing_label_is_rejected():
    with pytest.raises(ValueError, match="missing label in row 1"):
        check_labels(pl.Series(["a", None]))
