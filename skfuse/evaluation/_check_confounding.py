"""Run the checks for confounding by source, image size and device on an evaluation's data."""

import numpy as np

from .._labels.mapping import translate_labels
from .._utils.validation import draw_seed
from ._confounding.confounders import DEVICE, collect_confounders
from ._confounding.result import Confounding, measure_confounding
from ._cross_validation.dataset import GroupedDataset
from ._result.builder import ClassifierEvaluationBuilder
from ._result.subgroups import Subgroups


def check_confounding(
    dataset: GroupedDataset,
    subgroups: Subgroups,
    builder: ClassifierEvaluationBuilder,
    scored_indices: np.ndarray | slice = slice(None),
) -> Confounding:
    """Measure how well the confounders predict the labels of `dataset`.

    `builder` has the predictions of the samples at `scored_indices`. `subgroups` partition all of
    `dataset`; a variable named "device" replaces the files' EXIF data.
    """
    image_columns = [column.tolist() for column in dataset.image_columns.values()]
    devices = _get_devices(subgroups, len(dataset))
    confounders = collect_confounders(image_columns, len(dataset), dataset.sources, devices)
    labels = translate_labels(dataset.y, builder.mapping.model | builder.mapping.data)
    return measure_confounding(
        confounders,
        labels,
        dataset.groups,
        builder.class_predictions,
        prediction_indices=scored_indices,
        n_resamples=builder.design.n_resamples,
        seed=draw_seed(builder.design.random_state),
    )


def _get_devices(subgroups: Subgroups, sample_count: int) -> np.ndarray | None:
    devices = np.full(sample_count, None)
    for (variable, value), indices in subgroups.items():
        if variable == DEVICE:
            devices[indices] = value
    return devices if devices.any() else None
