"""The design of an evaluation: what was tested, and how it is scored."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._labels.key_class import KeyClass
from ..._utils.sources import SourceName
from ..._utils.typing import RandomStateLike
from ..._utils.validation import check_choice, check_int
from .._cross_validation.dataset import GroupedDataset
from .._statistics.disclosure import select_suppressed_cells


class CrossValidationDesign(NamedTuple):
    """The design of `evaluate`: cross-validation."""

    splitter_repr: str
    fold_count: int
    has_frozen_estimators: bool
    holds_out_sources: bool = False  # whether each fold tests a whole source


class ExternalValidation(NamedTuple):
    """The design of `validate`: a fitted model is tested on new data."""

    checked_overlap: bool  # whether the images were compared with the model's training images
    checked_near_duplicates: bool
    excluded_count: int  # of images whose group overlaps the training images


class SourceDesign(NamedTuple):
    """The sources of the data, including those that are only trained on."""

    image_counts: dict[SourceName, int | None]  # None if the count may not be disclosed
    test_source: SourceName | None

    @property
    def added_sources(self) -> list[SourceName]:
        """The sources besides `test_source`."""
        return [name for name in self.image_counts if name != self.test_source]


def make_source_design(
    dataset: GroupedDataset, test_source: SourceName | None = None
) -> SourceDesign | None:
    """Return the design of the sources of `dataset`, or None if it has none."""
    if dataset.sources is None:
        return None
    source_names = np.unique(dataset.sources).tolist()
    cells = [dataset.groups[dataset.sources == name] for name in source_names]
    is_suppressed = select_suppressed_cells(cells)
    image_counts = {
        name: None if is_suppressed[index] else len(cells[index])
        for index, name in enumerate(source_names)
    }
    return SourceDesign(image_counts, test_source)


def count_column_images(dataset: GroupedDataset) -> dict[Hashable, int]:
    """Return the number of images in each image column, or nothing unless there are several."""
    if len(dataset.image_columns) < 2:
        return {}
    return {name: int(pd.notna(refs).sum()) for name, refs in dataset.image_columns.items()}


@dataclass(frozen=True, kw_only=True)
class StudyDesign:
    """The decisions that the methods text and the report describe.

    It is created before any model runs, so that invalid settings fail early.
    """

    validation: CrossValidationDesign | ExternalValidation
    is_independent: bool  # whether the user passed groups="independent"
    key_class: KeyClass | None
    unit: str
    n_resamples: int
    random_state: RandomStateLike
    sources: SourceDesign | None = None
    column_image_counts: dict[Hashable, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_choice("unit", self.unit, ("lesion", "patient"))
        check_int("n_resamples", self.n_resamples)

    @property
    def is_cross_validated(self) -> bool:
        """Whether the predictions are out-of-fold ones."""
        return isinstance(self.validation, CrossValidationDesign)

    @property
    def is_external(self) -> bool:
        """Whether no model was trained on the source of the images that it predicts."""
        return isinstance(self.validation, ExternalValidation) or self.validation.holds_out_sources
