"""Bootstrap one-vs-rest AUCs, on resamples that are equal for every subset of the samples."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._utils.typing import Label
from .._statistics.bootstrap import (
    PRIOR_VARIANCE_RATIOS,
    compute_wilson_interval,
    estimate_variance,
    run_bootstrap,
    shrink_variance,
)
from .._statistics.disclosure import MIN_LESIONS, count_groups
from .._statistics.predictions import Predictions
from .._statistics.scores import Interval
from .._statistics.weighted_metrics import WeightedRoc


class ResampledAuc(NamedTuple):
    """An AUC with its bootstrap samples."""

    estimate: float
    samples: np.ndarray  # (n_resamples,)
    support: int  # the group count of the smaller side

    def compute_interval(self) -> Interval:
        """Return the estimate with its 95% interval, as in the score tables."""
        prior_ratio = PRIOR_VARIANCE_RATIOS["auc"]
        variance = estimate_variance(self.samples, self.support)
        variance = shrink_variance(self.estimate, variance, self.support, prior_ratio)
        low, high = compute_wilson_interval(self.estimate, variance, self.support, prior_ratio)
        return self.estimate, low, high


def resample_class_aucs(
    predictions: Predictions,
    n_resamples: int,
    seed: int,
    selection: np.ndarray | slice = slice(None),
) -> dict[Label, ResampledAuc]:
    """Return the AUC on the samples in `selection` of each class with enough groups among them."""
    group_count = count_groups(predictions.groups)
    group_codes, groups = np.unique(predictions.groups[selection], return_inverse=True)
    aucs = {}
    for label in predictions.classes:
        target = predictions.to_one_vs_rest([label])
        is_positive = target.is_positive[selection]
        support = min(count_groups(groups[is_positive]), count_groups(groups[~is_positive]))
        if support >= MIN_LESIONS:
            roc = WeightedRoc(is_positive, target.probabilities[selection], groups)
            statistic = partial(_compute_auc, roc, group_codes)
            [estimate], samples = run_bootstrap(statistic, group_count, n_resamples, seed)
            aucs[label] = ResampledAuc(estimate, samples[:, 0], support)
    return aucs


def average_aucs(aucs: Collection[ResampledAuc]) -> ResampledAuc:
    """Return the unweighted mean of AUCs that have the same resamples."""
    return ResampledAuc(
        estimate=float(np.mean([auc.estimate for auc in aucs])),
        samples=np.mean([auc.samples for auc in aucs], axis=0),
        support=min(auc.support for auc in aucs),
    )


def _compute_auc(
    roc: WeightedRoc, group_codes: np.ndarray, group_weights: np.ndarray
) -> np.ndarray:
    auc, _, _ = roc.compute_areas(group_weights[:, group_codes])
    return auc[:, None]
