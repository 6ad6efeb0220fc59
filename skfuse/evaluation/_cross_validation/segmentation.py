"""Score a segmenter's masks, with only one batch of full-size masks in memory."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier

from ..._images.decoding import compute_bounded_size, resize_image
from ..._images.references import as_refs
from ..._masks.loading import check_not_all_empty, read_matching_mask
from ..._parallel.mapping import iter_batches
from ..._segmentation.segmenter import HybridSegmenter
from ..._utils.groups import take_rows
from ..._utils.progress import suppress_progress_bars
from ..._utils.traversal import list_nested_estimators
from ..._utils.typing import Groups, Samples
from ...metrics._counts import compute_all_scores, count_confusion
from ...pipeline._metadata import make_mask_column
from .dataset import GroupedDataset
from .folds import FoldResult

_BATCH_SIZE = 16
_EXAMPLE_COUNT = 6  # of the best masks, and of the worst
_THUMBNAIL_SIDE_LENGTH = 256

type MaskPair = tuple[np.ndarray, np.ndarray]  # the predicted mask and the ground truth


class SegmentationResults(NamedTuple):
    """A segmenter's output on some samples, reduced to what scores and reports need."""

    pixel_counts: np.ndarray  # (n_samples, 4), from `count_confusion`
    examples: dict[int, MaskPair]  # thumbnails by sample index, in order of Jaccard index

    def compute_image_scores(self) -> pd.DataFrame:
        """Return a row for each sample and a column for each mask metric."""
        true_areas = self.pixel_counts[:, 0] + self.pixel_counts[:, 2]
        check_not_all_empty(true_areas)
        return pd.DataFrame(compute_all_scores(self.pixel_counts))


def is_segmentation(estimator: BaseEstimator, y: object) -> bool:
    """Return whether `estimator` and `y` form a segmentation task, not a classification task."""
    if is_classifier(estimator):
        return False
    if any(
        isinstance(nested_estimator, HybridSegmenter)
        for nested_estimator in list_nested_estimators(estimator)
    ):
        return True
    first_target = next(iter(y), None) if isinstance(y, Iterable) else None
    if isinstance(first_target, str | os.PathLike):
        return os.path.isfile(first_target)  # noqa: PTH113 (Path.is_file can raise)
    return np.asarray(first_target).ndim > 1


def reject_class_options(**options: object) -> None:
    """Raise a ValueError for any of `options` that is not None: a segmenter has no classes."""
    passed_names = [name for name, value in options.items() if value is not None]
    if passed_names:
        raise ValueError(f"A segmenter has no classes; do not pass {' and '.join(passed_names)}.")


def make_segmentation_dataset(
    models: object,
    X: Samples,
    y: Samples,
    groups: Groups,
    find_copies: bool,
    sources: ArrayLike | None = None,
) -> GroupedDataset:
    """Return the data set of the images `X` and their ground-truth masks `y`."""
    masks = make_mask_column(y, len(X))
    if masks is None:
        raise ValueError("y must contain each image's mask, but has none for any row.")
    missing_indices = [sample_index for sample_index, mask in enumerate(masks) if mask is None]
    if missing_indices:
        raise ValueError(
            f"y must contain each image's mask, but has none for {len(missing_indices)} rows, "
            f"such as row {missing_indices[0]}."
        )
    return GroupedDataset(
        models, X, masks, groups, find_copies=find_copies, sources=sources, has_class_labels=False
    )


def predict_masks(model: BaseEstimator, dataset: GroupedDataset) -> SegmentationResults:
    """Segment the images of `dataset`, and compare the masks with the ground truth."""
    pixel_counts = np.empty((len(dataset), 4))
    jaccard_scores = np.empty(len(dataset))
    examples: dict[int, MaskPair] = {}
    for batch_indices in iter_batches(range(len(dataset)), _BATCH_SIZE):
        images = take_rows(dataset.X, np.array(batch_indices))
        with suppress_progress_bars():
            outputs = model.predict(images)
        for sample_index, ref, output in zip(batch_indices, as_refs(images), outputs, strict=True):
            predicted_mask = read_matching_mask(ref, output)
            true_mask = read_matching_mask(ref, dataset.y[sample_index])
            pixel_counts[sample_index] = count_confusion(true_mask, predicted_mask)
            jaccard_scores[sample_index] = compute_all_scores(pixel_counts[[sample_index]])[
                "jaccard"
            ][0]
            examples[sample_index] = (_make_thumbnail(predicted_mask), _make_thumbnail(true_mask))
            examples = _select_extremes(examples, jaccard_scores)
    return SegmentationResults(pixel_counts, examples)


def merge_fold_masks(
    fold_results: Sequence[FoldResult[SegmentationResults]], dataset: GroupedDataset
) -> SegmentationResults:
    """Return the out-of-fold results, in the order of `dataset`."""
    pixel_counts = np.empty((len(dataset), 4))
    examples = {}
    for fold_result in fold_results:
        pixel_counts[fold_result.test_indices] = fold_result.output.pixel_counts
        for sample_index, mask_pair in fold_result.output.examples.items():
            examples[int(fold_result.test_indices[sample_index])] = mask_pair
    jaccard_scores = compute_all_scores(pixel_counts)["jaccard"]
    return SegmentationResults(pixel_counts, _select_extremes(examples, jaccard_scores))


def _select_extremes(
    examples: dict[int, MaskPair], jaccard_scores: np.ndarray
) -> dict[int, MaskPair]:
    """Keep the examples with the lowest and the highest Jaccard index, in ascending order."""
    sorted_indices = sorted(examples, key=lambda index: jaccard_scores[index])
    selected_indices = [*sorted_indices[:_EXAMPLE_COUNT], *sorted_indices[-_EXAMPLE_COUNT:]]
    return {index: examples[index] for index in selected_indices}


def _make_thumbnail(mask: np.ndarray) -> np.ndarray:
    thumbnail_size = compute_bounded_size(mask.shape, _THUMBNAIL_SIDE_LENGTH)
    return resize_image(mask * np.uint8(255), thumbnail_size) > 127
