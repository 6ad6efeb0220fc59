"""The result of `detect_shortcuts`, and its description in plain sentences."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from ..._labels.taxonomy import get_display_name
from ..._utils.lazy import LazyModule
from ...evaluation._confounding.result import Confounding
from ...evaluation._result.formatting import format_count
from .probes import CONTROL

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from . import display
else:
    display = LazyModule(".display", __package__)  # deferred: it imports matplotlib


_ARTIFACT_PHRASES = {"ruler": "a ruler", "vignette": "a vignette", "color cast": "a color cast"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ShortcutAudit:
    """The effect sizes and findings that `detect_shortcuts` returns.

    "low" and "high" are the bounds of a 95% confidence interval over lesions.

    Attributes
    ----------
    effects : DataFrame
        A row for each "artifact" and "style", including the control. "class" is the class that the
        artifact favors, whose mean probability moves from "original_probability" to
        "probed_probability". "estimate", "low" and "high" are the effect: that gain as a fraction
        of the largest possible gain (at least 0.2), so 0 is no change, and 1 makes the class
        certain for every image. "changed" is the fraction of the predicted labels that change.
        "flagged" marks a shortcut: a large effect whose interval is above the control's.
    masked_scores : DataFrame or None
        With labels, each class's one-vs-rest AUC with the lesion masked out ("estimate", "low" and
        "high"), and on the "unmasked" images. The class "" is their mean. Classes with fewer than
        five lesions are omitted.
    confounding : object or None
        With labels, the same checks as `Evaluation.confounding`.
    n_samples, n_lesions : int
        The size of the sample that the model predicted.
    n_excluded : int
        The number of samples that were excluded, because the model was trained on their lesions.
    """

    effects: pd.DataFrame
    masked_scores: pd.DataFrame | None
    confounding: Confounding | None
    n_samples: int
    n_lesions: int
    n_excluded: int

    @property
    def shortcuts(self) -> list[str]:
        """The artifacts that are flagged in any style, by descending effect."""
        return self._select_top_effects().index.unique("artifact").tolist()

    @property
    def findings(self) -> list[str]:
        """A sentence for each shortcut, and for each confounder that predicts the label."""
        sentences = [_describe_effect(row) for _, row in self._select_top_effects().iterrows()]
        return sentences + ([] if self.confounding is None else self.confounding.warnings)

    @property
    def summary(self) -> str:
        """The findings, the sample size and the score with the lesion masked out, as text."""
        return "\n".join([*self.findings, *self._list_notes()])

    def __repr__(self) -> str:
        return f"{self.summary}\n\n{self.effects.to_string(float_format='%.2f')}"

    def _repr_html_(self) -> str:
        return display.render_html(self)

    def plot_effects(self, *, ax: Axes | None = None) -> Axes:
        """Plot the effect of each artifact and of the control, with 95% intervals.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib Axes
            The axes.
        """
        return display.plot_effects(self.effects, ax)

    def _select_top_effects(self) -> pd.DataFrame:
        """Return the largest flagged effect of each artifact, in descending order."""
        flagged_effects = self.effects[self.effects["flagged"]]
        sorted_effects = flagged_effects.sort_values("estimate", ascending=False)
        return sorted_effects.groupby(level="artifact").head(1)

    def _list_notes(self) -> list[str]:
        """List the sentences of the summary that are not findings."""
        sample_text = (
            f"{format_count(self.n_samples, 'sample')} of {format_count(self.n_lesions, 'lesion')}"
        )
        if self.shortcuts:
            notes = [f"The artifacts were added to {sample_text}."]
        else:
            largest_effect = (
                self.effects.drop(CONTROL, level="artifact").nlargest(1, "estimate").iloc[0]
            )
            notes = [
                f"No artifact is flagged as a shortcut, on {sample_text}. The largest effect "
                f"follows. {_describe_effect(largest_effect)}"
            ]
        if self.n_excluded:
            notes.append(f"Excluded as training data: {format_count(self.n_excluded, 'sample')}.")
        if self.masked_scores is not None and len(self.masked_scores):
            estimate, low, high, unmasked = self.masked_scores.loc[""]
            notes.append(
                f"With the lesion masked out, the mean AUC is {estimate:.2f} (95% CI {low:.2f} to "
                f"{high:.2f}), against {unmasked:.2f} with it and 0.50 by chance. The skin and the "
                "size of the masked area carry some real signal."
            )
        return notes


def _describe_effect(row: pd.Series) -> str:
    """Return a sentence about a row of `ShortcutAudit.effects`."""
    artifact, style = row.name
    return (
        f"Adding {_ARTIFACT_PHRASES.get(artifact, artifact)} ({style}) moves the mean probability "
        f"of {get_display_name(row['class'])} from {row['original_probability']:.2f} to "
        f"{row['probed_probability']:.2f}, an effect of {row['estimate']:.2f} (95% CI "
        f"{row['low']:.2f} to {row['high']:.2f}), and changes {row['changed']:.0%} of the "
        "predictions."
    )
