"""Effect sizes of the probes, with intervals by lesion, and the rule that flags a shortcut."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ...evaluation._confounding.auc import average_aucs, resample_class_aucs
from ...evaluation._statistics.predictions import Predictions
from ...evaluation._statistics.scores import SCORE_COLUMNS, resample_means
from .probes import CONTROL, ProbeKey

# An unfamiliar artifact also moves a model that has no shortcut, and more so if it covers more of
# the image. Each threshold is above the effects on such models in benchmarks/shortcuts.py.
_DEFAULT_THRESHOLD = 0.35
_THRESHOLD_BY_ARTIFACT = {"vignette": 0.45, "hair": 0.65}

_QUANTILES = (0.025, 0.975)
# Without this bound, a negligible gain of a nearly certain class would be a large effect.
_MIN_POSSIBLE_GAIN = 0.2


def compute_effects(
    original: Predictions, probed: Mapping[ProbeKey, Predictions], n_resamples: int, seed: int
) -> pd.DataFrame:
    """Return `ShortcutAudit.effects`."""
    rows = [_compute_effect(original, item, n_resamples, seed) for item in probed.values()]
    effects = pd.DataFrame(rows, pd.MultiIndex.from_tuples(probed, names=["artifact", "style"]))
    thresholds = [
        _THRESHOLD_BY_ARTIFACT.get(artifact, _DEFAULT_THRESHOLD) for artifact, _ in probed
    ]
    is_large = effects["estimate"] >= thresholds
    exceeds_control = effects["low"] > effects.loc[CONTROL, "high"].max()
    return effects.assign(flagged=is_large & exceeds_control)


def compute_masked_scores(
    original: Predictions, masked: Predictions, n_resamples: int, seed: int
) -> pd.DataFrame:
    """Return `ShortcutAudit.masked_scores`."""
    original_aucs = resample_class_aucs(original, n_resamples, seed)
    masked_aucs = resample_class_aucs(masked, n_resamples, seed)
    if masked_aucs:
        original_aucs = {"": average_aucs(original_aucs.values()), **original_aucs}
        masked_aucs = {"": average_aucs(masked_aucs.values()), **masked_aucs}
    rows = [
        (*masked_auc.compute_interval(), original_aucs[label].estimate)
        for label, masked_auc in masked_aucs.items()
    ]
    index = pd.Index(list(masked_aucs), name="class", dtype=object)
    return pd.DataFrame(rows, index, [*SCORE_COLUMNS, "unmasked"])


def _compute_effect(
    original: Predictions, probed: Predictions, n_resamples: int, seed: int
) -> dict[str, object]:
    """Return the row of the class whose effect has the highest lower bound."""
    original_probabilities = original.probabilities.to_numpy()
    gains = probed.probabilities.to_numpy() - original_probabilities
    values = np.hstack([gains, 1 - original_probabilities])
    means, bootstrap_means = resample_means(values, original.groups, n_resamples, seed)
    # Row 0 has the estimates.
    mean_gains, max_gains = np.hsplit(np.vstack([means, bootstrap_means]), 2)
    relative_gains = mean_gains / max_gains.clip(_MIN_POSSIBLE_GAIN)
    lows, highs = np.quantile(relative_gains, _QUANTILES, axis=0)
    class_index = lows.argmax()
    return {
        "class": original.classes[class_index],
        "estimate": relative_gains[0, class_index],
        "low": lows[class_index],
        "high": highs[class_index],
        "original_probability": original_probabilities[:, class_index].mean(),
        "probed_probability": probed.probabilities.iloc[:, class_index].mean(),
        "changed": np.mean(probed.predicted != original.predicted),
    }
