"""External validation: score a fitted model on new data."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from .._labels.key_class import ClassSelection, select_classes
from .._labels.mapping import LabelMap, LabelMapping, is_member, translate_labels
from .._utils.traversal import get_final_estimator
from .._utils.typing import Groups, Samples
from .._utils.validation import check_flag, check_labels
from ._check_confounding import check_confounding
from ._cross_validation.classification import make_predict_proba_error, predict_classes
from ._cross_validation.dataset import GroupedDataset
from ._cross_validation.leakage import (
    Overlap,
    check_incidental_overlap,
    check_no_overlap,
    is_fitted,
    mark_seen_groups,
)
from ._cross_validation.segmentation import (
    is_segmentation,
    make_segmentation_dataset,
    predict_masks,
    reject_class_options,
)
from ._internal_validation import check_internal, compute_internal_scores
from ._result.builder import (
    ClassifierEvaluationBuilder,
    SegmenterEvaluationBuilder,
)
from ._result.design import ExternalValidation, StudyDesign, count_column_images, make_source_design
from ._result.evaluation import Evaluation
from ._result.scored_labels import drop_coarse_labels, match_test_labels, select_scored_key_class
from ._result.subgroups import Subgroups, SubgroupVariables, split_subgroups
from ._statistics.predictions import Predictions

_FULL_OVERLAP_REMEDY = (
    "cross-validate it with evaluate(sklearn.base.clone(model), ...) "
    "('skfuse evaluate' on the command line)"
)
_PARTIAL_OVERLAP_REMEDY = (
    "exclude these with drop_seen=True (--drop-seen on the command line), or "
    f"{_FULL_OVERLAP_REMEDY}"
)
_FAMILIARITY_LEVELS = ["familiar", "doubtful", "unfamiliar"]


def validate(
    model: BaseEstimator,
    X: Samples,
    y: Samples,
    *,
    groups: Groups,
    sources: ArrayLike | None = None,
    label_map: LabelMap = None,
    classes: ClassSelection = None,
    subgroups: SubgroupVariables | None = None,
    positive_class: ClassSelection = None,
    unit: str = "lesion",
    internal: Evaluation | None = None,
    drop_seen: bool = False,
    find_copies: bool = True,
    n_resamples: int = 1000,
    random_state: int = 0,
) -> Evaluation:
    """Validate a fitted model externally: score it on new data, without refitting.

    The model's training images raise a ValueError. So do their duplicates: identical pixels in
    another file format, and images that were resized, recompressed, flipped, rotated by right
    angles or brightened. Crops and other images of a training lesion are not detected.

    Known diagnoses match under any of their names. If the data or the model has a coarser label,
    such as "nevus" for "atypical nevus", both are scored as the coarser class. A class that only
    the data or only the model has excludes no image and changes no prediction: such images and
    predictions count as errors. Means over classes include the classes that both have. A category
    beside its own subclasses, such as "benign" beside "nv", merges nothing: its images count only
    in the one-vs-rest scores that it decides.

    Parameters
    ----------
    model : fitted classifier or segmenter
        A classifier must have `predict_proba`.
    X, y, groups
        As for `evaluate`.
    sources : array-like of shape (n_samples,), optional
        The clinic or data set of each sample. `Evaluation.source_scores` scores each source.
    label_map : dict or "malignant", optional
        New names for both the labels of `y` and the model's classes. Classes with the same new
        name are merged: their probabilities are summed, and the predictions are renamed.
        "malignant" merges all classes into "malignant" and "benign".
    classes : list of labels or "shared", optional
        Score only the images of these classes, as named after `label_map`. "shared" selects the
        model's classes. The report counts the excluded images. The model still predicts among
        all its classes.
    subgroups, positive_class, unit
        As for `evaluate`.
    internal : Evaluation, optional
        The model's internal validation, to report next to the external scores. The default is
        the scores that a `CalibratedClassifier` or a search stored during its fit.
    drop_seen : bool, default=False
        Whether to exclude and count the model's training images, their duplicates and the other
        images of their lesions, instead of raising. Near-duplicates that are at most 1% of `X`
        are always excluded, with a warning.
    find_copies : bool, default=True
        Whether to search for near-duplicates, both within `X` and of the training images. If
        False, only images with identical pixels match.
    n_resamples, random_state
        As for `evaluate`.

    Returns
    -------
    Evaluation
        The scores, the predictions and their provenance, for `write_report`.

    Examples
    --------
    >>> result = validate(model, milk.images, milk.target, groups=milk.groups)  # doctest: +SKIP
    >>> write_report(result, "external.html")  # doctest: +SKIP
    """
    check_fitted_model(model)
    is_segmenter = _is_segmenter(model, y)
    check_internal(internal, is_segmenter)
    if is_segmenter:
        reject_class_options(label_map=label_map, classes=classes, positive_class=positive_class)
        key_class = None
        full_dataset = make_segmentation_dataset(model, X, y, groups, find_copies, sources)
        is_requested = np.ones(len(full_dataset), bool)
    else:
        y = check_labels(y)
        mapping = match_test_labels(y, model.classes_, label_map)
        scored_labels = translate_labels(y, mapping.data)
        is_requested = _mark_requested_samples(scored_labels, classes, mapping)
        key_class = select_scored_key_class(positive_class, mapping, model, unit)
        full_dataset = GroupedDataset(model, X, y, groups, find_copies=find_copies, sources=sources)

    overlap = full_dataset.find_overlap(model)
    drop_seen = check_flag("drop_seen", drop_seen)
    test_indices = _select_unseen_samples(overlap, full_dataset, is_requested, drop_seen)
    dataset = full_dataset
    if len(test_indices) < len(full_dataset):
        dataset = full_dataset.select_samples(test_indices)
    subgroup_indices = split_subgroups(subgroups, len(full_dataset), test_indices)
    design = StudyDesign(
        validation=ExternalValidation(
            checked_overlap=bool(overlap.masks),
            checked_near_duplicates=overlap.covers_near_duplicates,
            excluded_count=int(is_requested.sum()) - len(test_indices),
        ),
        is_independent=dataset.is_independent,
        key_class=key_class,
        unit=unit,
        n_resamples=n_resamples,
        random_state=random_state,
        sources=make_source_design(dataset),
        column_image_counts=count_column_images(dataset),
    )

    if is_segmenter:
        mask_results = predict_masks(model, dataset)
        mask_builder = SegmenterEvaluationBuilder(design, dataset, subgroup_indices, mask_results)
        internal_scores = compute_internal_scores(model, internal, mask_builder)
        return mask_builder.build(model, internal=internal_scores)

    predictions = predict_classes(model, dataset)
    subgroup_indices |= _split_by_familiarity(predictions)
    builder = ClassifierEvaluationBuilder(
        design,
        dataset,
        subgroup_indices,
        predictions,
        mapping,
        label_map,
        excluded_labels=scored_labels[~is_requested],
    )
    return builder.build(
        model,
        internal=compute_internal_scores(model, internal, builder),
        confounding=check_confounding(dataset, subgroup_indices, builder),
    )


def check_fitted_model(model: BaseEstimator) -> None:
    if not hasattr(model, "predict"):
        raise TypeError(
            f"model must be a fitted classifier or segmenter; got {model!r:.100}. Open a model "
            "file with skfuse.load."
        )
    if not is_fitted(get_final_estimator(model)):
        raise NotFittedError(
            f"This {type(model).__name__} is not fitted. Fit it first, or cross-validate it with "
            "skfuse.evaluation.evaluate."
        )


def _is_segmenter(model: BaseEstimator, y: Samples) -> bool:
    """Return True for a segmenter and False for a probabilistic classifier; else raise."""
    has_classes = hasattr(get_final_estimator(model), "classes_")
    if has_classes and hasattr(model, "predict_proba"):
        return False
    if not has_classes and is_segmentation(model, y):
        return True
    raise make_predict_proba_error(model)


def _mark_requested_samples(
    scored_labels: np.ndarray, classes: ClassSelection, mapping: LabelMapping
) -> np.ndarray:
    """Return a boolean mask of the samples whose scored label `classes` selects."""
    if classes is None:
        return np.ones(len(scored_labels), bool)
    if isinstance(classes, str) and classes == "shared":
        exact_names = drop_coarse_labels(mapping).data.values()
        coarse_names = [name for name in mapping.data.values() if name not in exact_names]
        requested_classes = mapping.classes + coarse_names
    else:
        requested_classes = select_classes("classes", classes, mapping.all_classes)
    is_requested = is_member(scored_labels, requested_classes)
    if not is_requested.any():
        raise ValueError(f"No image has a label among the requested classes {requested_classes}.")
    return is_requested


def _select_unseen_samples(
    overlap: Overlap, dataset: GroupedDataset, is_requested: np.ndarray, drop_seen: bool
) -> np.ndarray:
    """Return the indices of the requested samples whose group has no training image.

    Raise a ValueError if there are none, or if other requested samples may not be excluded.
    """
    is_seen = mark_seen_groups(overlap, dataset.groups)
    unseen_indices = np.flatnonzero(is_requested & ~is_seen)
    if not len(unseen_indices):
        check_no_overlap(overlap, _FULL_OVERLAP_REMEDY)
    if not drop_seen and (is_requested & is_seen).any():
        check_incidental_overlap(overlap, _PARTIAL_OVERLAP_REMEDY)
    return unseen_indices


def _split_by_familiarity(predictions: Predictions) -> Subgroups:
    """Return a subgroup for each output of the out-of-distribution detector, if they differ."""
    if predictions.familiarity is None or len(set(predictions.familiarity)) < 2:
        return {}
    familiarity = pd.Categorical(predictions.familiarity, _FAMILIARITY_LEVELS)
    return split_subgroups({"familiarity": familiarity}, len(predictions))
