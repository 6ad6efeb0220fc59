"""Run the confounding checks, and describe their results."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..._labels.label_sets import list_subclasses
from ..._labels.mapping import LabelMapping, translate_labels
from ..._labels.taxonomy import get_display_name
from ..._utils.typing import Label
from .._statistics.predictions import Predictions
from .confounders import SOURCE, Confounder
from .label_prediction import LABEL_SCORE_COLUMNS, score_label_prediction
from .strata import STRATUM_SCORE_COLUMNS, score_strata


@dataclass(frozen=True, eq=False)
class Confounding:
    """How well the source, the image size and the device predict the label.

    Every value is based on at least five lesions. The tables are empty if no variable varies.

    Attributes
    ----------
    label_scores : DataFrame
        By "variable" and "class", the cross-validated one-vs-rest AUC of that variable alone:
        "estimate", "low" and "high", and whether it is "flagged" as both large and significant.
    stratum_scores : DataFrame
        By "variable" and "value", the model's mean AUC on the samples with that value: "estimate",
        "low" and "high". "change", "change_low" and "change_high" are its difference from the AUC
        of the same classes on all samples. It covers the sources and each flagged variable.
    """

    label_scores: pd.DataFrame
    stratum_scores: pd.DataFrame

    @property
    def warnings(self) -> list[str]:
        """One sentence for each variable that predicts the label, about its most affected class."""
        flagged_scores = self.label_scores[self.label_scores["flagged"]]
        sentences = []
        for variable, scores in flagged_scores.groupby(level="variable", sort=False):
            top_score = scores.iloc[scores["estimate"].argmax()]
            _, class_name = top_score.name
            sentences.append(
                f"The {variable} alone predicts the class {get_display_name(class_name)} with an "
                f"AUC of {top_score['estimate']:.2f} (95% CI {top_score['low']:.2f} to "
                f"{top_score['high']:.2f}), so a model can score well by recognizing the "
                f"{variable} instead of the lesion."
            )
        return sentences


def measure_confounding(
    confounders: Mapping[str, Confounder],
    labels: np.ndarray,
    groups: np.ndarray,
    predictions: Predictions,
    *,
    prediction_indices: np.ndarray | slice = slice(None),
    n_resamples: int,
    seed: int,
) -> Confounding:
    """Score the result of `collect_confounders` against `labels`, and `predictions` within them.

    `groups` has consecutive codes. `predictions` are those of the samples at `prediction_indices`.
    """
    coarse_names = _map_to_coarsest(pd.unique(labels).tolist(), predictions.classes)
    labels = translate_labels(labels, coarse_names)
    predictions = predictions.map_labels(LabelMapping(coarse_names, coarse_names))
    label_rows: dict[tuple[str, Label], tuple[float, ...]] = {}
    stratum_rows: dict[tuple[str, str], tuple[float, ...]] = {}
    for variable, confounder in confounders.items():
        class_rows = score_label_prediction(confounder.features, labels, groups, n_resamples, seed)
        label_rows |= {(variable, label): row for label, row in class_rows.items()}
        if variable == SOURCE or any(is_flagged for *_, is_flagged in class_rows.values()):
            values = confounder.values[prediction_indices]
            value_rows = score_strata(predictions, values, n_resamples, seed)
            stratum_rows |= {(variable, value): row for value, row in value_rows.items()}
    label_scores = _make_table(label_rows, ["variable", "class"], LABEL_SCORE_COLUMNS)
    return Confounding(
        label_scores=label_scores.astype({"flagged": bool}),
        stratum_scores=_make_table(stratum_rows, ["variable", "value"], STRATUM_SCORE_COLUMNS),
    )


def _map_to_coarsest(labels: list[Label], classes: list[Label]) -> dict[Label, Label]:
    """Map `labels` and `classes` to the broadest coarse label in `labels` that contains them.

    A source that says "benign" where another says "nv" differs in vocabulary, not in prevalence.
    """
    subclasses_by_label = {label: list_subclasses(label, [*labels, *classes]) for label in labels}
    coarse_names: dict[Label, Label] = {}
    for label in sorted(labels, key=lambda label: len(subclasses_by_label[label])):
        coarse_names |= dict.fromkeys(subclasses_by_label[label], label)
    return coarse_names


def _make_table[Key: tuple, Row: tuple](
    rows: Mapping[Key, Row], index_names: list[str], columns: list[str]
) -> pd.DataFrame:
    index = pd.MultiIndex.from_tuples(list(rows), names=index_names)
    return pd.DataFrame(list(rows.values()), index, columns, dtype=float)
