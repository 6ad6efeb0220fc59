"""The converter of `TabularEncoder`."""

import re

import numpy as np

from ..._preprocessing.tabular import TabularEncoder
from ...datasets._text.normalization import NUMBER_PATTERN
from ..context import NO_COLUMNS, Data, ExportContext
from ..graph.tensor import Tensor, concatenate, stack, where

_WORD_SEPARATOR_PATTERN = re.compile(r"(?<=[^\W\d]) (?=[^\W\d])")


def convert_tabular_encoder(context: ExportContext, encoder: TabularEncoder, X: Data) -> Data:
    """Encode each column that the encoder does not ignore, and fill its missing values."""
    context.list_column_names(encoder, X)  # rejects an input that an earlier step has changed
    encoded_columns = []
    for name in encoder.feature_names_in_:
        fill_values = encoder.fill_values_[name]
        if not fill_values.size:
            continue
        if name in encoder.categories_:
            is_match = _match_categories(context, name, encoder.categories_[name].tolist())
            encoded = is_match.astype(np.float32)
            is_known = is_match.any(axis=1).unsqueeze(1)
        else:
            encoded = context.read_numbers(name).unsqueeze(1)
            is_known = ~encoded.is_nan()
        encoded_columns.append(where(is_known, encoded, fill_values))
    return concatenate(encoded_columns, axis=1) if encoded_columns else NO_COLUMNS


def _match_categories(context: ExportContext, column_name: str, categories: list[str]) -> Tensor:
    """Return a boolean matrix of shape (n, n_categories)."""
    values = context.read_categories(column_name, categories)
    matches = [
        context.graph.add_node("RegexFullMatch", [values], bool, pattern=_make_pattern(category))
        for category in categories
    ]
    return stack(matches, axis=1)


def _make_pattern(category: str) -> str:
    """Return an RE2 pattern of the spellings that `normalize_cell` converts to `category`.

    It covers letter case, whitespace, punctuation and trailing zeros, but not Unicode forms.
    """
    if NUMBER_PATTERN.fullmatch(category):
        integer_part, _, fraction = category.partition(".")
        fraction_pattern = f"[.,]{fraction}0*" if fraction else "(?:[.,]0+)?"
        return rf"\s*0*{re.escape(integer_part)}{fraction_pattern}\s*"
    word_patterns = [
        r"\s+".join(map(re.escape, phrase.split(" ")))
        for phrase in _WORD_SEPARATOR_PATTERN.split(category)
    ]
    words_pattern = r"(?:\s+|[_-])".join(word_patterns)
    return rf"(?i)\s*{words_pattern}[.,;\s]*"
