"""`detect_shortcuts`: validate the input, select held-out samples, and run each check."""

import warnings

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import _num_samples

from ..._images.model_inputs import list_image_inputs
from ..._labels.mapping import LabelMap, match_labels, translate_labels
from ..._segmentation.mask_jobs import resolve_segmenter
from ..._utils.typing import Groups, RandomStateLike, Samples
from ..._utils.validation import check_int, check_labels, draw_seed
from ...evaluation._confounding.confounders import collect_confounders
from ...evaluation._confounding.result import measure_confounding
from ...evaluation._cross_validation.classification import make_predict_proba_error, predict_classes
from ...evaluation._cross_validation.dataset import GroupedDataset
from ...evaluation._cross_validation.leakage import check_no_overlap, mark_seen_groups
from ...evaluation._statistics.disclosure import MIN_LESIONS, count_groups
from ...evaluation._validate import check_fitted_model
from .audit import ShortcutAudit
from .effects import compute_effects, compute_masked_scores
from .runner import ProbeRunner

_OVERLAP_REMEDY = "fit a clone of it on a part of these images, and pass the other part"


def detect_shortcuts(
    model: BaseEstimator,
    images: Samples,
    y: ArrayLike | None = None,
    *,
    groups: Groups = "independent",
    sources: ArrayLike | None = None,
    devices: ArrayLike | None = None,
    label_map: LabelMap = None,
    max_samples: int = 150,
    segmenter: BaseEstimator | None = None,
    n_resamples: int = 1000,
    random_state: RandomStateLike = 0,
) -> ShortcutAudit:
    """Test whether a fitted classifier relies on artifacts or confounders instead of the lesion.

    A ruler, ink, a vignette, hair and a color cast are added to held-out images, each in several
    styles, and the change of the predictions is compared with that under a control. With `y`, the
    model is also scored with the lesion masked out and within each source, and the label is
    predicted from the source, the image size and the device alone.

    Parameters
    ----------
    model : classifier
        A fitted classifier of images, with `predict_proba`.
    images : sequence of n_samples images, or DataFrame
        Held-out input of `model`. In a frame, an artifact is added to all images of a sample at
        once. The model's training images, their duplicates and the other images of their lesions
        are excluded, with a warning.
    y : array-like of shape (n_samples,), optional
        Class labels.
    groups : array-like of shape (n_samples,) or "independent", default="independent"
        Lesion or patient ids, which the intervals resample. Duplicate images share one group.
    sources : array-like of shape (n_samples,), optional
        The clinic or data set of each sample. Requires `y`.
    devices : array-like of shape (n_samples,), optional
        The camera or dermatoscope of each sample. Requires `y`. The default is the make and model
        in each file's EXIF data.
    label_map : dict or "malignant", optional
        Matches `y` to the model's classes, as in `skfuse.evaluation.validate`. Requires `y`.
    max_samples : int, default=150
        The maximum number of samples that the model predicts, 13 times each. They are drawn from
        as many lesions as possible, and evenly from the classes and sources.
    segmenter : estimator, optional
        A fitted segmenter, which locates the lesion for the ink and for masking it out. The
        default is `HybridSegmenter.pretrained()`.
    n_resamples : int, default=1000
        The number of bootstrap resamples of the lesions.
    random_state : int, RandomState or None, default=0
        The seed of the sample, the artifacts and the bootstrap.

    Returns
    -------
    ShortcutAudit
        The effect sizes and the findings.

    Examples
    --------
    >>> audit = detect_shortcuts(model, new_images)  # doctest: +SKIP
    >>> audit.shortcuts  # doctest: +SKIP
    ['ruler']
    """
    _check_input(model, images)
    max_samples = check_int("max_samples", max_samples, MIN_LESIONS)
    n_resamples = check_int("n_resamples", n_resamples)
    seed = draw_seed(random_state)
    if y is None:
        _reject_label_options(sources=sources, devices=devices, label_map=label_map)
        labels = np.full(_num_samples(images), model.classes_[0])  # a placeholder
    else:
        labels = check_labels(y)
        mapping = match_labels(labels, model.classes_, label_map)
    dataset = GroupedDataset(model, images, labels, groups, sources=sources)
    confounders = {}
    if y is not None:
        image_columns = [column.tolist() for column in dataset.image_columns.values()]
        confounders = collect_confounders(image_columns, len(dataset), dataset.sources, devices)
    held_out = _exclude_training_lesions(model, dataset)
    sample = held_out.select_samples(_draw_sample(held_out, max_samples, seed))

    original = predict_classes(model, sample)
    runner = ProbeRunner(model, sample, resolve_segmenter(segmenter), seed)
    masked_scores = None
    confounding = None
    if y is not None:
        mapped_original = original.map_labels(mapping)
        confounding = measure_confounding(
            confounders,
            translate_labels(labels, mapping.data),
            dataset.groups,
            mapped_original,
            prediction_indices=sample.input_indices,
            n_resamples=n_resamples,
            seed=seed,
        )
        masked = runner.predict_without_lesion().map_labels(mapping)
        masked_scores = compute_masked_scores(mapped_original, masked, n_resamples, seed)
    return ShortcutAudit(
        effects=compute_effects(original, runner.predict_with_artifacts(), n_resamples, seed),
        masked_scores=masked_scores,
        confounding=confounding,
        n_samples=len(sample),
        n_lesions=count_groups(sample.groups),
        n_excluded=len(dataset) - len(held_out),
    )


def _check_input(model: BaseEstimator, images: Samples) -> None:
    check_fitted_model(model)
    if not hasattr(model, "predict_proba") or not hasattr(model, "classes_"):
        raise make_predict_proba_error(model)
    if not list_image_inputs(model, images):
        raise ValueError(
            "images must be a sequence of images, or a frame with an image column that model "
            f"reads; got {images!r:.100}. Artifacts cannot be added to extracted features."
        )


def _reject_label_options(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name} requires y, the class labels; got y=None.")


def _exclude_training_lesions(model: BaseEstimator, dataset: GroupedDataset) -> GroupedDataset:
    """Drop the groups that `model` was trained on, since it may have memorized their labels."""
    overlap = dataset.find_overlap(model)
    is_seen = mark_seen_groups(overlap, dataset.groups)
    lesion_count = count_groups(dataset.groups[~is_seen])
    if lesion_count < MIN_LESIONS:
        check_no_overlap(overlap, _OVERLAP_REMEDY)
        raise ValueError(f"images must show at least {MIN_LESIONS} lesions; got {lesion_count}.")
    if is_seen.any():
        warnings.warn(
            f"{is_seen.sum():,} of the {len(dataset):,} samples are excluded, because the model "
            "was trained on their lesions.",
            stacklevel=3,
        )
    return dataset.select_samples(np.flatnonzero(~is_seen))


def _draw_sample(dataset: GroupedDataset, max_samples: int, seed: int) -> np.ndarray:
    """Return ascending indices that cover as many groups, and then strata, as possible."""
    sources = 0 if dataset.sources is None else dataset.sources
    table = pd.DataFrame({"group": dataset.groups, "label": dataset.y, "source": sources})
    table = table.sample(frac=1, random_state=seed)
    table["group_rank"] = table.groupby("group").cumcount()
    table["stratum_rank"] = table.groupby(["group_rank", "label", "source"]).cumcount()
    table = table.sort_values(["group_rank", "stratum_rank"])
    return np.sort(table.index[:max_samples])
