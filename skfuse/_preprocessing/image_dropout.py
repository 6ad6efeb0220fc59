"""Modality dropout: select samples to copy without one of their images."""

import warnings
from collections.abc import Hashable

import numpy as np
import pandas as pd

_MIN_PRESENT_FRACTION = 0.2  # limits the copies to four for each sample
_MIN_CLASS_SIZE = 10  # the fraction of a smaller class is too noisy to set the target


def select_dropout_copies(
    column: Hashable,
    is_present: np.ndarray,
    labels: np.ndarray,
    sources: np.ndarray,
    dropout: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the indices, with repeats, of the samples to copy without their image in `column`.

    With the copies, the fraction of the samples that lack the image is at least `dropout`, and
    is equal in all classes of a source, so that a missing image does not predict the label.
    """
    copy_indices = [np.empty(0, int)]
    samples = pd.DataFrame({"is_present": is_present, "label": labels})
    for _, source_samples in samples.groupby(sources):
        if not source_samples["is_present"].any():
            continue
        target_fraction = _choose_present_fraction(column, source_samples, dropout)
        for _, class_samples in source_samples.groupby("label"):
            present_indices = class_samples.index[class_samples["is_present"]].to_numpy(copy=True)
            copy_count = round(len(present_indices) / target_fraction) - len(class_samples)
            copy_indices.append(np.resize(rng.permutation(present_indices), max(copy_count, 0)))
    return np.concatenate(copy_indices)


def _choose_present_fraction(column: Hashable, samples: pd.DataFrame, dropout: float) -> float:
    """Return the fraction of each class that is to have the image: that of the lowest class."""
    statistics = samples.groupby("label")["is_present"].agg(["mean", "size"])
    fractions = statistics.loc[statistics["size"] >= _MIN_CLASS_SIZE, "mean"]
    target_fraction = max(min([1 - dropout, *fractions]), _MIN_PRESENT_FRACTION)
    if 2 * fractions.min() < min(target_fraction, fractions.max()):
        warnings.warn(
            f"The column {column!r} has an image for {fractions.min():.0%} of the class "
            f"{fractions.idxmin()} and {fractions.max():.0%} of the class {fractions.idxmax()}, "
            "so its presence predicts the label. If the samples come from several data sets, pass "
            "sources to fit; otherwise add the missing images, or omit the column.",
            stacklevel=2,
        )
    return float(target_fraction)
