"""Validation of sources: the clinic or data set that each sample comes from."""

import warnings
from numbers import Integral

import numpy as np
import pandas as pd

from .validation import as_column

type SourceName = str | int


def check_sources(sources: object, n_samples: int) -> np.ndarray:
    """Validate a public `sources` parameter, and return the names, of shape (n_samples,)."""
    source_names = as_column(sources, "sources")
    if len(source_names) != n_samples:
        raise ValueError(
            f"sources has {len(source_names)} names, but there are {n_samples} samples."
        )
    is_missing = pd.isna(source_names)
    if is_missing.any():
        raise ValueError(f"sources has a missing name in row {is_missing.argmax()}.")
    distinct_names = pd.unique(source_names).tolist()
    string_count = sum(isinstance(name, str) for name in distinct_names)
    if 0 < string_count < len(distinct_names):
        raise ValueError(
            f"sources must be all strings or all integers; got {distinct_names!r:.200}."
        )
    return source_names


def find_target_samples(
    source_names: np.ndarray | None, target_source: object, consequence: str
) -> np.ndarray:
    """Return a mask of the samples of `target_source`. `source_names` is from `check_sources`.

    If there are none, warn with `consequence`. That is no error, because a splitter may hold out
    the whole source.
    """
    if not isinstance(target_source, str | Integral):
        raise ValueError(
            f"target_source must be a string, an integer or None; got {target_source!r}."
        )
    if source_names is None:
        raise ValueError(
            f"target_source={target_source!r} requires sources. Pass sources to fit, or set "
            "target_source=None."
        )
    is_target = source_names.astype(object) == target_source
    if not is_target.any():
        warnings.warn(
            f"target_source={target_source!r} is not one of the training sources "
            f"{np.unique(source_names).tolist()}, so {consequence}.",
            stacklevel=2,
        )
    return is_target
