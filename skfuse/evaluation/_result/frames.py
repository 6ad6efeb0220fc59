"""The tables of an `Evaluation` that list or count its samples."""

from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from ..._labels.mapping import LabelMapping, is_member
from .._cross_validation.classification import MOST_PROBABLE_REASON
from .._cross_validation.dataset import GroupedDataset
from .._statistics.disclosure import count_groups
from .._statistics.predictions import Predictions
from .subgroups import Subgroups


def make_prediction_columns(
    raw_predictions: Predictions, predictions: Predictions, mapping: LabelMapping
) -> dict[str, np.ndarray]:
    """Return a classifier's columns of `Evaluation.predictions`."""
    was_most_probable = raw_predictions.most_probable == raw_predictions.predicted
    is_most_probable = predictions.most_probable == predictions.predicted
    reasons = np.array(predictions.reasons, dtype=object)
    reasons[was_most_probable & ~is_most_probable] = (
        f"{MOST_PROBABLE_REASON} before classes were merged"
    )
    columns = {"true": predictions.true, "predicted": predictions.predicted, "reason": reasons}
    if predictions.familiarity is not None:
        columns["familiarity"] = predictions.familiarity
    if not mapping.is_identity:
        columns["own_label"] = raw_predictions.true
        columns["own_answer"] = raw_predictions.predicted
    return columns


def make_label_table(
    predictions: Predictions, mapping: LabelMapping, excluded_labels: np.ndarray | tuple[()]
) -> pd.DataFrame:
    """Return `Evaluation.labels`."""
    records = [
        {
            "data_labels": [
                label for label, scored_name in mapping.data.items() if scored_name == class_name
            ],
            "model_classes": [
                label for label, scored_name in mapping.model.items() if scored_name == class_name
            ],
            "subclasses": predictions.coarse_labels.get(class_name, []),
            "n_images": is_member(predictions.true, [class_name]).sum(),
            "n_predicted": is_member(predictions.predicted, [class_name]).sum(),
            "n_left_out": is_member(excluded_labels, [class_name]).sum(),
        }
        for class_name in mapping.all_classes
    ]
    return pd.DataFrame(records, index=mapping.all_classes)


def make_confusion_matrix(predictions: Predictions, true_classes: pd.Index) -> pd.DataFrame:
    predicted_classes = predictions.probabilities.columns
    row_indices = true_classes.get_indexer(predictions.true)
    column_indices = predicted_classes.get_indexer(predictions.predicted)
    image_counts = np.zeros((len(true_classes), len(predicted_classes)), int)
    np.add.at(image_counts, (row_indices, column_indices), 1)
    return pd.DataFrame(image_counts, true_classes, predicted_classes)


def make_cohort_table(
    groups: np.ndarray, partitions: list[Subgroups], is_key_class: np.ndarray | None
) -> pd.DataFrame:
    """Return `Evaluation.cohort`: a row for all samples, and one for each subset."""
    subsets: list[tuple[tuple[object, str], np.ndarray]] = [(("all", ""), np.arange(len(groups)))]
    for partition in partitions:
        subsets += partition.items()
    records = []
    for _, indices in subsets:
        record = {"n_images": len(indices), "n_lesions": count_groups(groups[indices])}
        if is_key_class is not None:
            key_indices = indices[is_key_class[indices]]
            record["n_key_images"] = len(key_indices)
            record["n_key_lesions"] = count_groups(groups[key_indices])
        records.append(record)
    index = pd.MultiIndex.from_tuples([name for name, _ in subsets], names=["variable", "value"])
    return pd.DataFrame(records, index)


def list_image_names(dataset: GroupedDataset) -> list[str | int]:
    """Name each file by its path below the common directory, and other images by input index."""
    paths = {
        index: Path(ref.path).absolute() for index, ref in enumerate(dataset.images) if ref.path
    }
    names_by_depth = zip(*{path.parent.parts for path in paths.values()}, strict=False)
    common_depth = len(list(takewhile(lambda names: len(set(names)) == 1, names_by_depth)))
    image_names: list[str | int] = [int(index) for index in dataset.input_indices]
    for index, path in paths.items():
        image_names[index] = Path(*path.parts[common_depth:]).as_posix()
    return image_names
