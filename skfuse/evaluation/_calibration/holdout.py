"""Select the holdout set that calibrates a model which is trained only once."""

import numpy as np

from .._cross_validation.dataset import GroupedDataset
from .._statistics.disclosure import MIN_LESIONS, count_groups
from .thresholds import count_required_groups

_HOLDOUT_FRACTION = 0.2
_MAX_HOLDOUT_FRACTION = 0.5


def select_source_holdout(
    dataset: GroupedDataset,
    is_target: np.ndarray,
    is_positive: np.ndarray,
    sensitivity: float,
    coverage: float | None,
) -> np.ndarray:
    """Return the indices of the samples to hold out, among those that `is_target` marks."""
    labels = dataset.y[is_target]
    has_label = labels[:, None] == np.unique(labels)
    positive_indices = np.flatnonzero(has_label[is_positive[is_target]].any(axis=0))
    is_held_out = select_holdout(
        has_label,
        dataset.groups[is_target],
        positive_indices,
        sensitivity_count=count_required_groups(sensitivity) if len(positive_indices) else 0,
        coverage_count=count_required_groups(coverage) if coverage else 0,
    )
    return np.flatnonzero(is_target)[is_held_out]


def select_holdout(
    is_class: np.ndarray,
    groups: np.ndarray,
    positive_indices: np.ndarray,
    sensitivity_count: int,
    coverage_count: int,
) -> np.ndarray:
    """Return a mask of the samples to hold out: whole groups, and never all of a class.

    `is_class` has shape (n_samples, n_classes). A threshold needs `sensitivity_count` groups of
    the classes `positive_indices` together, and `coverage_count` groups of each class; a count
    is 0 if there is no such threshold.
    """
    groups_by_class = [np.unique(groups[is_member]) for is_member in is_class.T]
    group_counts = np.array([len(class_groups) for class_groups in groups_by_class])
    fractions = _compute_fractions(group_counts, coverage_count)
    if sensitivity_count:
        # One fraction for all positive classes keeps their proportions in the holdout set.
        positive_count = count_groups(groups[is_class[:, positive_indices].any(axis=1)])
        fraction = min(sensitivity_count / positive_count, _MAX_HOLDOUT_FRACTION)
        fractions[positive_indices] = max(fraction, fractions[positive_indices].max())
    elif not coverage_count and np.count_nonzero(fractions) < 2:
        fractions[:] = 0  # Calibration needs at least two classes.
    holdout_counts = np.ceil(np.round(fractions * group_counts, 6)).astype(int)
    holdout_counts = np.minimum(holdout_counts, group_counts - 1)

    rng = np.random.default_rng(0)
    is_held_out = np.zeros(groups.max() + 1, bool)
    is_assigned = np.zeros(groups.max() + 1, bool)
    # A patient may have several classes, so the rarest class assigns its groups first.
    for class_index in np.argsort(group_counts, kind="stable"):
        class_groups = groups_by_class[class_index]
        candidate_groups = rng.permutation(class_groups[~is_assigned[class_groups]])
        missing_count = max(holdout_counts[class_index] - is_held_out[class_groups].sum(), 0)
        is_held_out[candidate_groups[:missing_count]] = True
        is_assigned[class_groups] = True
        if is_held_out[class_groups].all():
            is_held_out[class_groups[0]] = False
    return is_held_out[groups]


def _compute_fractions(group_counts: np.ndarray, coverage_count: int) -> np.ndarray:
    """Return the fraction of each class to hold out; 0 where too few groups would result."""
    is_large = _HOLDOUT_FRACTION * group_counts >= MIN_LESIONS
    coverage_fractions = coverage_count / group_counts
    coverage_fractions[coverage_fractions > _MAX_HOLDOUT_FRACTION] = 0
    return np.maximum(_HOLDOUT_FRACTION * is_large, coverage_fractions)
