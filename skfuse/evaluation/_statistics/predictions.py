"""A classifier's predictions, and their aggregation by lesion or patient."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._labels.key_class import KeyClass, rank_severity
from ..._labels.label_sets import list_subclasses
from ..._labels.mapping import LabelMapping, is_member, translate_labels
from ..._utils.groups import factorize_ids
from ..._utils.typing import Label


class OneVsRestPredictions(NamedTuple):
    """Binary predictions of some classes against the rest. Each array has shape (n_scored,)."""

    is_positive: np.ndarray
    is_predicted_positive: np.ndarray
    probabilities: np.ndarray
    groups: np.ndarray


@dataclass(frozen=True, eq=False)
class Predictions:
    """A classifier's output on some samples, with their true labels and groups.

    Attributes
    ----------
    true, predicted : ndarray of shape (n_samples,)
        The labels. A true label need not be a column of `probabilities`.
    probabilities : DataFrame of shape (n_samples, n_classes)
        The columns are the classes.
    groups : ndarray of shape (n_samples,)
        Lesion or patient codes: consecutive integers from 0.
    reasons : ndarray of shape (n_samples,) or None
        The explanation of each predicted label.
    familiarity : ndarray of shape (n_samples,) or None
        The output of the model's out-of-distribution detector, if it has one.
    thresholds : tuple of float
        The decision threshold of the model, or of each fold's model, if there is one.
    unaveraged_classes : tuple
        Classes that means over classes omit, because their samples' model could not learn them.
    """

    true: np.ndarray
    predicted: np.ndarray
    probabilities: pd.DataFrame
    groups: np.ndarray
    reasons: np.ndarray | None = None
    familiarity: np.ndarray | None = None
    thresholds: tuple[float, ...] = ()
    unaveraged_classes: tuple[Label, ...] = ()

    def __len__(self) -> int:
        return len(self.true)

    @property
    def classes(self) -> list[Label]:
        """The classes that the model can predict."""
        return self.probabilities.columns.tolist()

    @property
    def most_probable(self) -> np.ndarray:
        """The most probable class of each sample, as an object array."""
        class_indices = self.probabilities.to_numpy().argmax(axis=1)
        return np.array(self.classes, dtype=object)[class_indices]

    @property
    def averaged_classes(self) -> list[Label]:
        """The classes of means over classes: those that both the model and the labels have."""
        true_labels = pd.unique(self.true).tolist()
        return [
            label
            for label in self.classes
            if label in true_labels and label not in self.unaveraged_classes
        ]

    @cached_property
    def coarse_labels(self) -> dict[Label, list[Label]]:
        """The classes under each true label that is a category, such as "benign", but no class."""
        classes = self.classes
        other_labels = [label for label in pd.unique(self.true).tolist() if label not in classes]
        subclasses_by_label = {label: list_subclasses(label, classes) for label in other_labels}
        return {label: members for label, members in subclasses_by_label.items() if members}

    @property
    def has_exact_label(self) -> np.ndarray:
        """A mask of the samples whose true label is not among `coarse_labels`."""
        return ~is_member(self.true, self.coarse_labels)

    @property
    def is_error(self) -> np.ndarray:
        """A mask of the samples whose true label rules out the predicted class."""
        is_error = self.true.astype(object) != self.predicted
        for label, subclasses in self.coarse_labels.items():
            is_error[is_member(self.true, [label]) & is_member(self.predicted, subclasses)] = False
        return is_error

    def list_targets(self, key_class: KeyClass | None) -> dict[Label, list[Label]]:
        """Return the member classes of each one-vs-rest target: every class, and `key_class`."""
        targets = {label: [label] for label in self.classes}
        if key_class:
            targets[key_class.name] = key_class.members
        return targets

    def restrict_key_class(self, key_class: KeyClass | None) -> KeyClass | None:
        """Return `key_class`, or None if it is a class or its members were merged into one."""
        if key_class is None or key_class.name in self.classes:
            return None
        return None if set(key_class.members).isdisjoint(self.classes) else key_class

    def select_samples(self, indices: np.ndarray) -> Predictions:
        """Return the samples at `indices`, with their groups renumbered."""
        return replace(
            self,
            true=self.true[indices],
            predicted=self.predicted[indices],
            probabilities=self.probabilities.iloc[indices].reset_index(drop=True),
            groups=factorize_ids(self.groups[indices]),
            reasons=None if self.reasons is None else self.reasons[indices],
            familiarity=None if self.familiarity is None else self.familiarity[indices],
        )

    def select_classes(self, classes: Iterable[Label]) -> Predictions:
        """Return the samples whose true label is in `classes`."""
        return self.select_samples(np.flatnonzero(is_member(self.true, classes)))

    def select_exact_labels(self) -> Predictions:
        """Return the samples whose true label is not among `coarse_labels`."""
        return self.select_samples(np.flatnonzero(self.has_exact_label))

    def omit_single_source_classes(self, sources: np.ndarray | None) -> Predictions:
        """Omit from the means each class that only one of several held-out `sources` has."""
        source_names = pd.Series(sources)
        if source_names.nunique() < 2:
            return self
        source_counts = source_names.groupby(self.true).nunique()
        classes = tuple(label for label in self.averaged_classes if source_counts[label] == 1)
        return replace(self, unaveraged_classes=classes)

    def map_labels(self, mapping: LabelMapping) -> Predictions:
        """Rename the labels and the classes, and sum the probabilities of merged classes."""
        column_names = translate_labels(self.probabilities.columns, mapping.model)
        merged_probabilities = self.probabilities.T.groupby(column_names, sort=False).sum().T
        return replace(
            self,
            true=translate_labels(self.true, mapping.data),
            predicted=translate_labels(self.predicted, mapping.model),
            probabilities=merged_probabilities.clip(upper=1),
        )

    def sum_probabilities(self, members: list[Label]) -> np.ndarray:
        """Return each sample's probability of the union of `members`."""
        is_member_column = is_member(self.probabilities.columns, members)
        return self.probabilities.to_numpy()[:, is_member_column].sum(axis=1)

    def mark_positive(self, members: list[Label]) -> np.ndarray:
        """Return a mask of the samples whose true label is certainly among `members`.

        A category does not prove one class, even if the model has no other class in it.
        """
        positive_labels = [
            label
            for label, subclasses in self.coarse_labels.items()
            if len(subclasses) > 1 and set(subclasses) <= set(members)
        ]
        return is_member(self.true, [*members, *positive_labels])

    def to_one_vs_rest(self, members: list[Label]) -> OneVsRestPredictions:
        """Binarize the predictions, with the union of `members` as the positive class.

        Samples are dropped if their coarse label allows both outcomes. Group codes are kept.
        """
        is_positive = self.mark_positive(members)
        overlapping_labels = [
            label for label in self.coarse_labels if list_subclasses(label, members)
        ]
        is_decided = is_positive | ~is_member(self.true, overlapping_labels)
        return OneVsRestPredictions(
            is_positive=is_positive[is_decided],
            is_predicted_positive=is_member(self.predicted, members)[is_decided],
            probabilities=self.sum_probabilities(members)[is_decided],
            groups=self.groups[is_decided],
        )

    def aggregate_groups(self, key_class: KeyClass | None, unit: str) -> Predictions:
        """Return one prediction for each `unit`, which is "lesion" or "patient"."""
        if key_class and unit == "patient":
            return self._aggregate_patients(key_class)
        return self._aggregate_lesions(key_class)

    def _aggregate_lesions(self, key_class: KeyClass | None) -> Predictions:
        """Average each lesion's probabilities, and predict by majority vote.

        Ties go to the more severe class, and then to the more probable one. A group with several
        true labels gives one sample for each.
        """
        label_codes, _ = pd.factorize(self.true)
        strata = factorize_ids(self.groups * len(self) + label_codes)
        mean_probabilities = self.probabilities.groupby(strata).mean()
        predicted_columns = mean_probabilities.columns.get_indexer(self.predicted)
        indices = _find_group_argmax(
            strata,
            _count_votes(strata, predicted_columns),
            rank_severity(self.predicted, key_class),
            mean_probabilities.to_numpy()[strata, predicted_columns],
        )
        return Predictions(
            self.true[indices],
            self.predicted[indices],
            mean_probabilities,
            self.groups[indices],
            unaveraged_classes=self.unaveraged_classes,
        )

    def _aggregate_patients(self, key_class: KeyClass) -> Predictions:
        """Give each patient the most severe true label and the most severe predicted label.

        The probabilities are those of the image with the highest probability of `key_class`.
        """
        key_probabilities = self.sum_probabilities(key_class.members)
        label_codes, _ = pd.factorize(self.true)
        true_indices = _find_group_argmax(
            self.groups, rank_severity(self.true, key_class), _count_votes(self.groups, label_codes)
        )
        predicted_indices = _find_group_argmax(
            self.groups, rank_severity(self.predicted, key_class), key_probabilities
        )
        top_samples = self.select_samples(_find_group_argmax(self.groups, key_probabilities))
        return Predictions(
            self.true[true_indices],
            self.predicted[predicted_indices],
            top_samples.probabilities,
            top_samples.groups,
            unaveraged_classes=self.unaveraged_classes,
        )


def _count_votes(groups: np.ndarray, label_codes: np.ndarray) -> np.ndarray:
    """Count, for each sample, the samples that have the same group and the same label."""
    return pd.Series(label_codes).groupby([groups, label_codes]).transform("size").to_numpy()


def _find_group_argmax(groups: np.ndarray, *sort_keys: np.ndarray) -> np.ndarray:
    """Return the index of each group's sample with the highest key. Later keys break ties."""
    sorted_indices = np.lexsort([*reversed(sort_keys), groups])
    group_ends = np.bincount(groups).cumsum()
    return sorted_indices[group_ends - 1]
