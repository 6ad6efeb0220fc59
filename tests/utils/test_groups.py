"""Encoding of lesion and patient ids."""

import numpy as np
import pandas as pd
import pytest

from skfuse._utils.groups import factorize_ids, take_rows


def test_equal_ids_of_different_types_share_a_group():
    assert factorize_ids([8, 8.0, "8", " 8.0", "8.", 1.5, "1.5"]).tolist() == [0] * 5 + [1] * 2


def test_different_strings_of_equal_numeric_value_stay_distinct():
    assert factorize_ids(["7", "007", "1.1", "1.10", "1e3", "1000"]).tolist() == list(range(6))


def test_string_id_with_trailing_zero_differs_from_the_number():
    assert factorize_ids([1.1, "1.10", "1.1"]).tolist() == [0, 1, 0]


def test_zero_padded_id_together_with_its_number_is_rejected():
    with pytest.raises(ValueError, match="'008' and the number 8"):
        factorize_ids([8, "008"])


def test_large_integer_ids_are_not_merged_by_rounding():
    assert factorize_ids([2**53, 2**53 + 1, 1.0]).tolist() == [0, 1, 2]


def test_take_rows_accepts_the_values_of_a_string_column():
    labels = pd.Series(["mel", "nv", "bkl"]).values
    assert list(take_rows(labels, np.array([2, 0]))) == ["bkl", "mel"]
