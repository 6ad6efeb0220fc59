"""Cross-validate a classifier or a segmenter."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV

from .._labels.key_class import ClassSelection
from .._labels.mapping import LabelMap
from .._utils.sources import SourceName
from .._utils.typing import CrossValidation, Groups, Samples
from ..metrics import mask_scorer
from ._check_confounding import check_confounding
from ._cross_validation.classification import (
    make_classification_dataset,
    merge_fold_predictions,
    predict_classes,
)
from ._cross_validation.folds import CrossValidator, FoldResult
from ._cross_validation.leakage import check_not_fitted, list_frozen_estimators
from ._cross_validation.segmentation import (
    is_segmentation,
    make_segmentation_dataset,
    merge_fold_masks,
    predict_masks,
    reject_class_options,
)
from ._result.builder import (
    ClassifierEvaluationBuilder,
    SegmenterEvaluationBuilder,
)
from ._result.design import (
    CrossValidationDesign,
    StudyDesign,
    count_column_images,
    make_source_design,
)
from ._result.evaluation import Evaluation
from ._result.scored_labels import (
    match_expected_classes,
    match_test_labels,
    select_scored_key_class,
)
from ._result.subgroups import SubgroupVariables, split_subgroups

_INNER_FOLD_COUNT = 3

type ParameterGrid = Mapping[str, Sequence[object]] | Sequence[Mapping[str, Sequence[object]]]


def evaluate(
    estimator: BaseEstimator,
    X: Samples,
    y: Samples,
    *,
    groups: Groups,
    sources: ArrayLike | None = None,
    test_source: SourceName | None = None,
    cv: CrossValidation = 5,
    param_grid: ParameterGrid | None = None,
    subgroups: SubgroupVariables | None = None,
    label_map: LabelMap = None,
    positive_class: ClassSelection = None,
    unit: str = "lesion",
    masks: Samples | None = None,
    find_copies: bool = True,
    n_resamples: int = 1000,
    n_jobs: int | None = None,
    random_state: int = 0,
    verbose: bool = True,
) -> Evaluation:
    """Cross-validate an estimator by lesion, and score it with confidence intervals.

    This is internal validation, unless `cv` is a `LeaveOneSourceOut`. Unreadable images are
    reported before any fitting starts, and duplicate images are kept in one fold. Searches,
    stacking ensembles and calibrators inside the estimator also split by lesion. A frozen
    estimator that was trained on any of the scored images raises a ValueError.

    Parameters
    ----------
    estimator : classifier or segmenter
        A classifier must have `predict_proba`. A search is repeated inside each fold. A fitted
        model raises a ValueError; use `validate` for it. `HybridSegmenter.pretrained()` is
        fine-tuned in each fold.
    X : sequence of n_samples images, or any other input of `estimator`
        In a DataFrame, every image column is checked, and the first is shown in the report.
    y : array-like of shape (n_samples,)
        Class labels, or a segmenter's ground-truth masks. Synonyms are merged, with a warning.
        A coarse label, such as "benign" beside "nv", counts only in the scores that it decides.
    groups : array-like of shape (n_samples,) or "independent"
        Lesion or patient ids. "independent" asserts that no two images show the same lesion.
    sources : array-like of shape (n_samples,), optional
        The clinic or data set of each sample, which the estimator's `fit` also receives. The folds
        are stratified by source too, and `Evaluation.source_scores` scores each source.
    test_source : str or int, optional
        The only source to divide into folds and to score. The others are in every training set,
        except for samples that share a group with a test sample or duplicate its image. Classes
        are matched as in `validate`: means include those that the source has, and a prediction of
        any other class is an error.
    cv : int or splitter, default=5
        The number of `LesionKFold` folds, or a splitter. One that puts a lesion in both a
        training and a test set raises a ValueError. `LeaveOneSourceOut` tests each source, or only
        `test_source`, on a model that was trained on the others.
    param_grid : dict or list of dict, optional
        Hyperparameter candidates. Each fold selects among them on three inner folds, by balanced
        accuracy or a segmenter's Jaccard index.
    subgroups : DataFrame or dict of array-like, optional
        Variables such as sex or site, each of whose values is scored separately. A numeric
        variable with more than ten values is binned near its quartiles. A categorical column
        keeps its categories.
    label_map : dict or "malignant", optional
        Merges classes for scoring, as in `validate`. The model is still trained on `y`.
    positive_class : label, list of labels or "malignant", optional
        The positive class (`Evaluation.key_class`) for subgroups, curves and the worst errors.
        The default is the model's own, or else melanoma, the only malignant class, or the second
        of two classes.
    unit : {"lesion", "patient"}, default="lesion"
        What `groups` identifies, which determines how `group_scores` aggregates images. A lesion
        gets the mean probabilities and the majority prediction of its images. A patient gets the
        most severe label, the most severe prediction, and the probabilities of the image with the
        highest probability of the positive class.
    masks : sequence of n_samples masks, optional
        Ground-truth masks, to train any unfrozen segmenter inside `estimator` in each fold.
    find_copies : bool, default=True
        Whether near-duplicates (resized, recompressed, flipped, rotated or brightened images)
        count as one lesion. Images with identical pixels always do.
    n_resamples : int, default=1000
        The number of bootstrap resamples of the lesions.
    n_jobs : int or None, default=None
        The number of folds to run in parallel.
    random_state : int, default=0
        The seed of the bootstrap. The folds are seeded through `cv`.
    verbose : bool, default=True
        Whether to show a progress bar.

    Returns
    -------
    Evaluation
        The scores, the predictions and their provenance.

    Examples
    --------
    >>> result = evaluate(pipe, ham.images, ham.target, groups=ham.groups)  # doctest: +SKIP
    >>> result.scores.loc["sensitivity"]  # doctest: +SKIP
    """
    check_not_fitted(estimator)
    models = [estimator, param_grid]
    is_segmenter = is_segmentation(estimator, y)
    if is_segmenter:
        reject_class_options(label_map=label_map, positive_class=positive_class)
        dataset = make_segmentation_dataset(models, X, y, groups, find_copies, sources)
    else:
        dataset = make_classification_dataset(models, X, y, groups, masks, find_copies, sources)
    cross_validator = CrossValidator(dataset, cv, test_source)
    test_dataset = cross_validator.test_dataset
    subgroup_indices = split_subgroups(subgroups, len(dataset), cross_validator.tested_indices)
    if param_grid is not None:
        scorer = mask_scorer() if is_segmenter else get_scorer("balanced_accuracy")
        estimator = GridSearchCV(
            estimator, param_grid, cv=_INNER_FOLD_COUNT, scoring=scorer, error_score="raise"
        )
    design = StudyDesign(
        validation=CrossValidationDesign(
            splitter_repr=repr(cross_validator.splitter),
            fold_count=len(cross_validator.folds),
            has_frozen_estimators=bool(list_frozen_estimators(estimator)),
            holds_out_sources=cross_validator.holds_out_sources,
        ),
        is_independent=dataset.is_independent,
        key_class=None,
        unit=unit,
        n_resamples=n_resamples,
        random_state=random_state,
        sources=make_source_design(dataset, test_source),
        column_image_counts=count_column_images(test_dataset),
    )
    if not is_segmenter:  # An invalid label_map or positive_class fails before any fitting.
        expected_mapping = match_expected_classes(cross_validator, label_map)
        select_scored_key_class(positive_class, expected_mapping, estimator, unit)

    fold_results: list[FoldResult] = cross_validator.run_folds(
        estimator,
        predict_masks if is_segmenter else predict_classes,
        description="Evaluating",
        n_jobs=n_jobs,
        verbose=verbose,
    )
    fold_indices = cross_validator.get_fold_indices()
    best_params = [fold_result.best_params for fold_result in fold_results]
    if is_segmenter:
        mask_results = merge_fold_masks(fold_results, test_dataset)
        mask_builder = SegmenterEvaluationBuilder(
            design, test_dataset, subgroup_indices, mask_results
        )
        return mask_builder.build(estimator, fold_indices=fold_indices, best_params=best_params)

    predictions = merge_fold_predictions(fold_results, test_dataset)
    mapping = match_test_labels(predictions.true, predictions.classes, label_map)
    key_class = select_scored_key_class(positive_class, mapping, estimator, unit)
    fold_predictions = [fold_result.output for fold_result in fold_results]
    builder = ClassifierEvaluationBuilder(
        replace(design, key_class=key_class),
        test_dataset,
        subgroup_indices,
        predictions,
        mapping,
        label_map,
        fold_predictions=fold_predictions if design.is_external else (),
    )
    all_subgroups = split_subgroups(subgroups, len(dataset))
    confounding = check_confounding(dataset, all_subgroups, builder, cross_validator.tested_indices)
    return builder.build(
        estimator, fold_indices=fold_indices, best_params=best_params, confounding=confounding
    )
