"""Compare a model's AUC within each value of a confounder with its AUC on all samples."""

import numpy as np
import pandas as pd

from .._statistics.predictions import Predictions
from .auc import average_aucs, resample_class_aucs

STRATUM_SCORE_COLUMNS = ["estimate", "low", "high", "change", "change_low", "change_high"]

_MAX_STRATUM_COUNT = 10


def score_strata(
    predictions: Predictions, values: np.ndarray, n_resamples: int, seed: int
) -> dict[str, tuple[float, ...]]:
    """Return `STRATUM_SCORE_COLUMNS` for the most frequent `values`.

    The estimate is the mean one-vs-rest AUC of the classes that have enough groups within the
    stratum, and the change is its paired difference from those classes' mean AUC on all samples.
    A stratum without such a class is omitted.
    """
    pooled_aucs = resample_class_aucs(predictions, n_resamples, seed)
    rows: dict[str, tuple[float, ...]] = {}
    for value in pd.Series(values).value_counts().index[:_MAX_STRATUM_COUNT]:
        class_aucs = resample_class_aucs(predictions, n_resamples, seed, values == value)
        if not class_aucs:
            continue
        stratum_auc = average_aucs(class_aucs.values())
        pooled_auc = average_aucs([pooled_aucs[label] for label in class_aucs])
        change = stratum_auc.estimate - pooled_auc.estimate
        change_bounds = np.nanquantile(stratum_auc.samples - pooled_auc.samples, [0.025, 0.975])
        rows[value] = (*stratum_auc.compute_interval(), change, *change_bounds)
    return rows
