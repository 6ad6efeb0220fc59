"""Feature matrices for the tests of the converters."""

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="package")
def labels():
    return np.array(["bcc", "mel", "nv", "nv"] * 30)


@pytest.fixture(scope="package")
def features(labels):
    """Two interleaved blocks of overlapping classes, with one constant column."""
    rng = np.random.default_rng(0)
    class_indices = np.unique(labels, return_inverse=True)[1]
    values = rng.normal(size=(len(labels), 12)) + 0.6 * rng.normal(size=(3, 12))[class_indices]
    values[:, 5] = 1
    column_names = [f"{'ab'[index % 2]}__x{index}" for index in range(12)]
    return pd.DataFrame(values.astype(np.float32), columns=column_names)
