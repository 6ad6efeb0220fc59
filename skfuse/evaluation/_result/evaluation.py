"""The result of `evaluate` and `validate`."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..._images.references import ImageRef
from ..._labels.key_class import ClassSelection, KeyClass
from ..._utils.files import write_csv
from ..._utils.lazy import LazyModule
from ..._utils.typing import FilePath
from .._confounding.result import Confounding
from .._cross_validation.segmentation import MaskPair
from .._statistics.predictions import Predictions
from .design import StudyDesign
from .subgroups import Subgroups

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .._report import interactive, notebook
else:
    # Deferred, because they import this module, and matplotlib.
    interactive = LazyModule(".._report.interactive", __package__)
    notebook = LazyModule(".._report.notebook", __package__)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation:
    """The scores, predictions and provenance that `evaluate` or `validate` returns.

    Its tables are complete. `write_report` and `export_report` suppress values that are based on
    fewer than five lesions, as do `methods`, `facts`, the `plot_*` methods and the HTML
    representation in a notebook.

    Attributes
    ----------
    scores : DataFrame
        The table of `score_predictions`, over all images. A key class of several members has its
        own rows. For a segmenter, the mean of each mask metric, under the class "".
    group_scores : DataFrame
        The same, with each lesion or patient counted once.
    subgroup_scores : DataFrame or None
        The same as `scores` for each subgroup, with its "n_images", under the index levels
        "variable" and "value".
    internal : DataFrame or None
        After `validate`, the internal validation scores: those rows of `scores` that are known
        for the model's development data.
    cohort : DataFrame
        "n_images" and "n_lesions" in total, for each class and for each subgroup. With a key
        class, also its "n_key_images" and "n_key_lesions".
    labels : DataFrame
        For each scored class, the "data_labels" and "model_classes" that map to it, and its
        "n_images", "n_predicted" and "n_left_out". Empty for a segmenter.
    confusion : DataFrame
        The confusion matrix: image counts, with true classes as rows. Empty for a segmenter.
    predictions : DataFrame
        For each sample, the "image" (its path relative to the images' common directory, or its
        index), the "lesion" (your id) and, after `evaluate`, the "fold". A segmenter's mask
        metrics follow. A classifier has "true", "predicted", the "reason" for the prediction
        and, with an out-of-distribution detector, "familiarity". If labels were mapped,
        "own_label" and "own_answer" are the true and the predicted label before the mapping.
    probabilities : DataFrame
        A row for each sample and a column for each class. A segmenter has no columns.
    key_class : named tuple or None
        The positive class: its "name" in the scores, and its "members".
    best_params : list of dict
        The hyperparameters that a search selected in each fold.
    methods : str
        A description of the data, the model and the statistics, for a methods section.
    facts : dict
        The provenance: counts, folds, parameters, seeds, weights and versions.
    unit : str
        "lesion" or "patient".
    lesions : ndarray of shape (n_samples,)
        The integer group code of each sample, after groups with duplicate images were merged.
    images : list
        The images, for the report.
    outlines : dict
        For a segmenter, thumbnails of the predicted and the ground-truth mask of the six worst
        and the six best samples, by sample index.
    sources : ndarray of shape (n_samples,) or None
        The name of each sample's source.
    source_scores : DataFrame or None
        The same as `scores` for each source, with its "n_images", under the index level "source".
        Each source is scored on its own classes. None with fewer than two scored sources.
    confounding : object or None
        How well the source, the image size or the device alone predicts the label, in the table
        "label_scores"; the model's AUC within each of their values, in "stratum_scores"; and the
        resulting "warnings". None for a segmenter.
    """

    scores: pd.DataFrame
    group_scores: pd.DataFrame
    subgroup_scores: pd.DataFrame | None
    internal: pd.DataFrame | None
    cohort: pd.DataFrame
    labels: pd.DataFrame
    confusion: pd.DataFrame
    predictions: pd.DataFrame
    probabilities: pd.DataFrame
    key_class: KeyClass | None
    best_params: list[dict[str, object]]
    methods: str
    facts: dict[str, str]
    unit: str
    lesions: np.ndarray
    images: list[ImageRef]
    outlines: dict[int, MaskPair]
    sources: np.ndarray | None = None
    source_scores: pd.DataFrame | None = None
    confounding: Confounding | None = None
    _design: StudyDesign
    _class_predictions: Predictions | None  # None for a segmenter
    _subgroups: Subgroups
    _source_predictions: dict[Hashable, Predictions] = field(default_factory=dict)
    _duplicate_groups: np.ndarray  # equal for samples that have a duplicate image

    def __repr__(self) -> str:
        overall_scores = self.scores.xs("", level="class")
        if self.internal is not None:
            internal_estimates = self.internal["estimate"].xs("", level="class")
            overall_scores = overall_scores.assign(internal=internal_estimates)
        tables = [overall_scores]
        class_estimates = self.scores["estimate"].drop("", level="class")
        if len(class_estimates):
            tables.append(class_estimates.unstack("metric", sort=False))
        if self.source_scores is not None:
            source_estimates = self.source_scores["estimate"].xs("", level="class")
            tables.append(source_estimates.unstack("metric", sort=False))
        sections = [table.to_string(float_format="%.3f", na_rep="") for table in tables]
        if self.confounding is not None:
            sections += [f"Warning: {warning}" for warning in self.confounding.warnings]
        return "\n\n".join(sections)

    def _repr_html_(self) -> str:
        return notebook.render_evaluation_html(self)

    def plot_roc(self, positive_class: ClassSelection = None, *, ax: Axes | None = None) -> Axes:
        """Plot the one-vs-rest ROC curve of each class, or of one class with its confidence band.

        Parameters
        ----------
        positive_class : label, list of labels or "malignant", optional
            The class to plot against the rest, with a pointwise 95% confidence band and the model's
            operating point. The default is `key_class` for two classes, and otherwise all classes.
        ax : matplotlib Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib Axes
            The axes.
        """
        return interactive.plot_roc(self, positive_class, ax)

    def plot_confusion_matrix(self, *, ax: Axes | None = None) -> Axes:
        """Plot the image counts of `confusion`, shaded by their fraction of the true class.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib Axes
            The axes.
        """
        return interactive.plot_confusion_matrix(self, ax)

    def plot_calibration(
        self, positive_class: ClassSelection = None, *, ax: Axes | None = None
    ) -> Axes:
        """Plot the observed frequency against the predicted probability, with 95% intervals.

        Parameters
        ----------
        positive_class : label, list of labels or "malignant", optional
            The class to plot against the rest. The default is `key_class` for two classes, and
            otherwise each image's most probable class.
        ax : matplotlib Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib Axes
            The axes.
        """
        return interactive.plot_calibration(self, positive_class, ax)

    def to_csv(self, path: FilePath) -> None:
        """Write the predictions, with each class's probability as ``p_<class>``.

        Parameters
        ----------
        path : path
            The file to write.
        """
        write_csv(self.predictions.join(self.probabilities.add_prefix("p_")), path)

    @property
    def _is_segmentation(self) -> bool:
        return self._class_predictions is None
