"""Build an `Evaluation` from a model's out-of-fold or external predictions."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from ..._labels.mapping import LabelMap, LabelMapping, is_member
from .._confounding.result import Confounding
from .._cross_validation.dataset import GroupedDataset
from .._cross_validation.segmentation import MaskPair, SegmentationResults
from .._statistics.disclosure import count_groups
from .._statistics.predictions import Predictions
from .._statistics.scores import compute_class_scores, compute_mean_scores
from .design import CrossValidationDesign, StudyDesign
from .evaluation import Evaluation
from .frames import (
    list_image_names,
    make_cohort_table,
    make_confusion_matrix,
    make_label_table,
    make_prediction_columns,
)
from .methods_text import (
    describe_classifier_study,
    describe_familiarity,
    describe_image_columns,
    describe_overlap,
    describe_segmenter_study,
)
from .model_description import describe_decision_rule
from .provenance import collect_model_facts
from .scored_labels import map_subset_labels
from .source_text import format_sources
from .subgroups import Subgroups
from .suppression import SUPPRESSED, suppress_label_counts


class InternalScores(NamedTuple):
    """A model's internal validation scores, for comparison with the external ones."""

    scores: pd.DataFrame | None = None
    description: str = ""  # of their source


class EvaluationBuilder(ABC):
    """The steps that classifiers and segmenters share.

    A subclass's constructor computes the scores. `build` adds the provenance and the methods text.
    """

    scores: pd.DataFrame
    subgroup_scores: pd.DataFrame | None
    source_scores: pd.DataFrame | None
    group_scores: pd.DataFrame
    cohort: pd.DataFrame
    prediction_columns: dict[str, np.ndarray]  # those that follow the ids and the fold

    def __init__(self, design: StudyDesign, dataset: GroupedDataset, subgroups: Subgroups) -> None:
        self.design = design
        self.dataset = dataset
        self.subgroups = subgroups
        self.labels = pd.DataFrame()
        self.confusion = pd.DataFrame()
        self.probabilities = pd.DataFrame(index=range(len(dataset)))
        self.class_predictions: Predictions | None = None
        self.source_predictions: dict[Hashable, Predictions] = {}
        self.mask_examples: dict[int, MaskPair] = {}
        self.indices_by_source: dict[Hashable, np.ndarray] = {}
        if dataset.sources is not None and dataset.source_count > 1:
            for name in np.unique(dataset.sources).tolist():
                self.indices_by_source[name] = np.flatnonzero(dataset.sources == name)

    def build(
        self,
        model: BaseEstimator,
        *,
        fold_indices: np.ndarray | None = None,
        best_params: Sequence[dict[str, object]] = (),
        internal: InternalScores | None = None,
        confounding: Confounding | None = None,
    ) -> Evaluation:
        """Return the `Evaluation` of `model`, which is the unfitted estimator if it had folds."""
        prediction_table = pd.DataFrame(
            {
                "image": list_image_names(self.dataset),
                "lesion": self.dataset.group_ids,
                **self.prediction_columns,
            }
        )
        if fold_indices is not None:
            prediction_table.insert(2, "fold", fold_indices)
        if self.dataset.sources is not None:
            prediction_table.insert(2, "source", self.dataset.sources)
        # The folds trained clones, which matters for `HybridSegmenter.pretrained()`.
        tested_model = clone(model) if self.design.is_cross_validated else model
        facts = self._collect_study_facts() | collect_model_facts(model, list(best_params))
        if internal is not None and internal.description:
            facts["Internal figures"] = internal.description
        predictions = self.class_predictions
        if predictions is not None and predictions.thresholds:
            facts["Threshold"] = describe_decision_rule(tested_model, predictions.thresholds)
        return Evaluation(
            scores=self.scores,
            group_scores=self.group_scores,
            subgroup_scores=self.subgroup_scores,
            internal=None if internal is None else internal.scores,
            cohort=self.cohort,
            labels=self.labels,
            confusion=self.confusion,
            predictions=prediction_table,
            probabilities=self.probabilities,
            key_class=self.design.key_class,
            best_params=list(best_params),
            methods=self._describe_study(tested_model),
            facts=facts,
            unit=self.design.unit,
            lesions=self.dataset.groups,
            images=self.dataset.images,
            outlines=self.mask_examples,
            sources=self.dataset.sources,
            source_scores=self.source_scores,
            confounding=confounding,
            _design=self.design,
            _class_predictions=predictions,
            _subgroups=self.subgroups,
            _source_predictions=self.source_predictions,
            _duplicate_groups=self.dataset.duplicate_groups,
        )

    @abstractmethod
    def _score_samples(self, indices: np.ndarray) -> pd.DataFrame:
        """Return the score table of the samples at `indices`."""

    @abstractmethod
    def _describe_study(self, model: BaseEstimator) -> str:
        """Return the methods text."""

    def _format_image_counts(self) -> str:
        return f"{len(self.dataset):,}"

    def _score_subgroups(self) -> pd.DataFrame | None:
        if not self.subgroups:
            return None
        score_tables = {
            subgroup: self._score_samples(indices).assign(n_images=len(indices))
            for subgroup, indices in self.subgroups.items()
        }
        return pd.concat(score_tables, names=["variable", "value"])

    def _score_source(self, name: Hashable) -> pd.DataFrame:
        return self._score_samples(self.indices_by_source[name])

    def _score_sources(self) -> pd.DataFrame | None:
        if not self.indices_by_source:
            return None
        score_tables = {
            name: self._score_source(name).assign(n_images=len(indices))
            for name, indices in self.indices_by_source.items()
        }
        return pd.concat(score_tables, names=["source"])

    def _collect_study_facts(self) -> dict[str, str]:
        design = self.design
        group_text = f"{count_groups(self.dataset.groups):,}"
        if design.is_independent:
            group_text += ", stated to be independent"
        facts = {
            "Images": self._format_image_counts(),
            f"{design.unit.title()}s": group_text,
            "Copies": (
                f"{self.dataset.merged_group_count:,} {design.unit}s were merged with others "
                "because of duplicate images"
            ),
        }
        if design.column_image_counts:
            facts["Image columns"] = " ".join(describe_image_columns(design))
        if design.sources is not None:
            facts["Sources"] = format_sources(design.sources)
        if isinstance(design.validation, CrossValidationDesign):
            facts["Folds"] = design.validation.splitter_repr
        else:
            facts["Overlap"] = describe_overlap(design.validation)
        facts["Intervals"] = (
            f"95%, from {design.n_resamples:,} resamples of the {design.unit}s, seed "
            f"{design.random_state}"
        )
        if self.class_predictions is not None and self.class_predictions.familiarity is not None:
            facts["Familiarity"] = describe_familiarity(self.class_predictions.familiarity)
        return facts


class ClassifierEvaluationBuilder(EvaluationBuilder):
    """Score a classifier's `raw_predictions`, after `mapping` has renamed their labels.

    `excluded_labels` are the scored classes of the samples that `validate`'s `classes` excluded.
    `fold_predictions` are those of each held-out source, which have their own model's classes.
    """

    class_predictions: Predictions

    def __init__(
        self,
        design: StudyDesign,
        dataset: GroupedDataset,
        subgroups: Subgroups,
        raw_predictions: Predictions,
        mapping: LabelMapping,
        label_map: LabelMap,
        *,
        excluded_labels: np.ndarray | tuple[()] = (),
        fold_predictions: Sequence[Predictions] = (),
    ) -> None:
        super().__init__(design, dataset, subgroups)
        predictions = raw_predictions.map_labels(mapping)
        if self.indices_by_source:
            subsets = fold_predictions or list(
                map(raw_predictions.select_samples, self.indices_by_source.values())
            )
            subsets_by_source = dict(zip(self.indices_by_source, subsets, strict=True))
            self.source_predictions = map_subset_labels(subsets_by_source, label_map)
        if fold_predictions:
            predictions = predictions.omit_single_source_classes(dataset.sources)
        self.mapping = mapping
        self.class_predictions = predictions
        self.probabilities = predictions.probabilities
        self.prediction_columns = make_prediction_columns(raw_predictions, predictions, mapping)
        self.labels = make_label_table(predictions, mapping, excluded_labels)
        self._disclosed_labels = suppress_label_counts(self.labels, predictions, design.key_class)
        true_classes = self.labels.index[self.labels["n_images"] > 0]
        self.confusion = make_confusion_matrix(predictions, true_classes)

        self.scores = self.compute_scores(predictions)
        self.subgroup_scores = self._score_subgroups()
        self.source_scores = self._score_sources()
        group_predictions = predictions.aggregate_groups(design.key_class, design.unit)
        if len(group_predictions) == len(predictions):
            self.group_scores = self.scores
        else:
            self.group_scores = self.compute_scores(group_predictions)

        class_subsets: Subgroups = {
            ("class", class_name): np.flatnonzero(is_member(predictions.true, [class_name]))
            for class_name in true_classes
        }
        is_key_class = None
        if design.key_class:
            is_key_class = predictions.mark_positive(design.key_class.members)
        self.cohort = make_cohort_table(dataset.groups, [class_subsets, subgroups], is_key_class)

    def compute_scores(self, predictions: Predictions) -> pd.DataFrame:
        """Return the score table of `predictions`, with the settings of the design."""
        design = self.design
        return compute_class_scores(
            predictions, design.key_class, design.n_resamples, design.random_state
        )

    def _score_samples(self, indices: np.ndarray) -> pd.DataFrame:
        return self.compute_scores(self.class_predictions.select_samples(indices))

    def _score_source(self, name: Hashable) -> pd.DataFrame:
        design = self.design
        predictions = self.source_predictions[name]
        key_class = predictions.restrict_key_class(design.key_class)
        return compute_class_scores(predictions, key_class, design.n_resamples, design.random_state)

    def _describe_study(self, model: BaseEstimator) -> str:
        return describe_classifier_study(
            model, self.design, self.class_predictions, self._disclosed_labels
        )

    def _format_image_counts(self) -> str:
        image_counts = self._disclosed_labels["n_images"].loc[self.confusion.index]
        class_counts = [
            f"{class_name}: {SUPPRESSED}" if pd.isna(count) else f"{class_name}: {count:,}"
            for class_name, count in image_counts.items()
        ]
        return f"{len(self.dataset):,} ({', '.join(class_counts)})"


class SegmenterEvaluationBuilder(EvaluationBuilder):
    """Score a segmenter's masks."""

    def __init__(
        self,
        design: StudyDesign,
        dataset: GroupedDataset,
        subgroups: Subgroups,
        results: SegmentationResults,
    ) -> None:
        super().__init__(design, dataset, subgroups)
        self._image_scores = results.compute_image_scores()
        self.mask_examples = results.examples
        self.prediction_columns = dict(self._image_scores.items())
        self.subgroup_scores = self._score_subgroups()
        self.source_scores = self._score_sources()
        self.scores = self._average_scores(self._image_scores, dataset.groups)
        group_means = self._image_scores.groupby(dataset.groups).mean()
        self.group_scores = self._average_scores(group_means, group_means.index.to_numpy())
        self.cohort = make_cohort_table(dataset.groups, [subgroups], None)

    def _average_scores(self, scores: pd.DataFrame, groups: np.ndarray) -> pd.DataFrame:
        design = self.design
        return compute_mean_scores(scores, groups, design.n_resamples, design.random_state)

    def _score_samples(self, indices: np.ndarray) -> pd.DataFrame:
        return self._average_scores(self._image_scores.iloc[indices], self.dataset.groups[indices])

    def _describe_study(self, model: BaseEstimator) -> str:
        return describe_segmenter_study(model, self.design, self.dataset.groups)
