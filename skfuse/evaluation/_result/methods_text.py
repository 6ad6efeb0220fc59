"""Generate `Evaluation.methods`, and the sentences that the report and `facts` share with it.

`labels` is `Evaluation.labels`. Text for output needs `suppress_label_counts` first, after which
a missing count is a suppressed one, and never zero.
"""

from collections.abc import Iterator
from importlib.metadata import version

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from ..._labels.taxonomy import get_display_name
from ..._utils.groups import has_repeated_groups
from .._statistics.disclosure import count_groups
from .._statistics.predictions import Predictions
from .design import ExternalValidation, StudyDesign
from .formatting import capitalize_first, format_count, format_list
from .model_description import describe_calibration, describe_decision_rule, describe_model
from .source_text import (
    describe_held_out_sources,
    describe_source_scoring,
    describe_training_sources,
)
from .suppression import SUPPRESSED


def describe_classifier_study(
    model: BaseEstimator, design: StudyDesign, predictions: Predictions, labels: pd.DataFrame
) -> str:
    """Return the methods text of a classifier."""
    image_counts = labels["n_images"][_is_nonzero(labels["n_images"])]
    class_counts = _format_class_counts(image_counts, "image")
    sentences = [f"{_describe_data(design, predictions.groups)}: {class_counts}."]
    sentences += describe_image_columns(design)
    sentences += _describe_validation(design)
    sentences += describe_model(model)
    sentences += describe_calibration(model)
    sentences.append(describe_decision_rule(model, predictions.thresholds))
    if predictions.familiarity is not None:
        sentences.append(describe_familiarity(predictions.familiarity))
    sentences += describe_label_mapping(labels)
    sentences += describe_source_scoring(design, predictions)
    sentences += _describe_class_scoring(design, predictions.groups)
    sentences += _describe_intervals_and_software(design)
    return " ".join(sentences)


def describe_segmenter_study(model: BaseEstimator, design: StudyDesign, groups: np.ndarray) -> str:
    """Return the methods text of a segmenter."""
    sentences = [
        f"{_describe_data(design, groups)}, with ground-truth masks.",
        *_describe_validation(design),
        *describe_model(model),
        f"Scores were averaged over images; scores by {design.unit} were first averaged within "
        f"each {design.unit}.",
        *_describe_intervals_and_software(design),
    ]
    return " ".join(sentences)


def summarize_design(design: StudyDesign) -> str:
    """State in one sentence whether the validation is internal or external."""
    validation = design.validation
    if isinstance(validation, ExternalValidation):
        return "External validation: a fitted model was tested on new data, without refitting."
    if validation.has_frozen_estimators:
        return "The model, or a component of it, was fitted in advance: see Methods."
    if validation.holds_out_sources:
        return (
            "External validation (leave-one-source-out): each image was predicted by a model that "
            "was trained without its source."
        )
    scope = "each image"
    if design.sources is not None and design.sources.test_source is not None:
        scope += f" of the source {design.sources.test_source}"
    return (
        f"Internal validation: {scope} was predicted by a model that was trained without its "
        f"{design.unit}."
    )


def describe_image_columns(design: StudyDesign) -> Iterator[str]:
    """Count the images of each column, if a sample can have several."""
    column_texts = [
        f"{name} ({format_count(image_count, 'image')})"
        for name, image_count in design.column_image_counts.items()
    ]
    if column_texts:
        yield (
            f"The image columns were {format_list(column_texts)}; the images of one row were "
            "predicted together, and count as one image elsewhere."
        )


def describe_overlap(validation: ExternalValidation) -> str:
    """State which images were excluded as training images, and what the check covered."""
    if not validation.checked_overlap:
        return "Overlap with the model's training images could not be checked."
    if validation.checked_near_duplicates:
        statement = (
            "No test image matches a training image of the model, or a resized, recompressed, "
            "flipped, right-angle rotated or brightened duplicate of one; crops and other images "
            "of its training lesions cannot be ruled out."
        )
    else:
        statement = (
            "No test image is a training file of the model; near-duplicates and other images of "
            "its training lesions cannot be ruled out."
        )
    if not validation.excluded_count:
        return statement
    excluded_images = format_count(validation.excluded_count, "image")
    return f"Excluded: {excluded_images} of lesions that the model was trained on. {statement}"


def describe_familiarity(familiarity: np.ndarray) -> str:
    """State how many images the out-of-distribution detector flagged."""
    doubtful_count = (familiarity == "doubtful").sum()
    unfamiliar_count = (familiarity == "unfamiliar").sum()
    statement = (
        f"Of the {format_count(len(familiarity), 'image')}, the out-of-distribution detector "
        f"rated {doubtful_count:,} doubtful (borderline) and {unfamiliar_count:,} unfamiliar "
        "(out-of-distribution). All are included in the scores"
    )
    if unfamiliar_count:
        statement += ", although screening gives no diagnosis for unfamiliar images"
    return f"{statement}."


def describe_label_mapping(labels: pd.DataFrame) -> Iterator[str]:
    """State which classes were merged or excluded, and which only the data or the model has."""
    if labels.empty:
        return
    for class_name, row in labels.iterrows():
        scored_name = get_display_name(class_name)
        source_names = map(get_display_name, [*row["model_classes"], *row["data_labels"]])
        merged_names = [name for name in dict.fromkeys(source_names) if name != scored_name]
        if merged_names:
            verb = "were" if len(merged_names) > 1 else "was"
            yield capitalize_first(f"{format_list(merged_names)} {verb} scored as {scored_name}.")
    model_class_counts = labels["model_classes"].map(len)
    if (model_class_counts > 1).any():
        yield "The probabilities of merged classes were summed, and the predictions were renamed."

    excluded_counts = labels["n_left_out"][_is_nonzero(labels["n_left_out"])]
    if len(excluded_counts):
        yield f"Excluded on request: {_format_class_counts(excluded_counts, 'image')}."
    is_in_model = model_class_counts > 0
    is_in_data = _is_nonzero(labels["n_images"])
    is_coarse = labels["subclasses"].map(len) > 0
    coarse_counts = labels["n_images"][is_in_data & is_coarse]
    if len(coarse_counts):
        coarse_text = _format_class_counts(coarse_counts, "image")
        yield (
            f"Some labels are coarser than the classes: {coarse_text}. These images count only in "
            "the one-vs-rest scores that their label decides, and not in accuracy or the overall "
            "calibration error."
        )
    is_in_data &= ~is_coarse
    data_only_counts = labels["n_images"][is_in_data & ~is_in_model]
    if len(data_only_counts):
        yield (
            f"The model has no class for {_format_class_counts(data_only_counts, 'image')}; these "
            "images were kept, and count as errors."
        )
    model_only_counts = labels["n_predicted"][is_in_model & ~is_in_data]
    if len(model_only_counts):
        yield (
            f"The test set has no {_format_class_counts(model_only_counts, 'prediction')}; the "
            "model could still predict these classes, and such predictions count as errors."
        )
    if len(data_only_counts) or len(model_only_counts):
        shared_count = (is_in_model & is_in_data).sum()
        yield (
            "Means over classes include only the classes that both the data and the model have: "
            f"{shared_count} here."
        )


def _is_nonzero(counts: pd.Series) -> pd.Series:
    return counts.ne(0).fillna(True).astype(bool)


def _format_class_counts(counts: pd.Series, noun: str) -> str:
    """Return, for example, "melanoma (20 images) and dermatofibroma (count suppressed)"."""
    items = []
    for class_name, count in counts.items():
        count_text = f"count {SUPPRESSED}" if pd.isna(count) else format_count(count, noun)
        items.append(f"{get_display_name(class_name)} ({count_text})")
    return format_list(items)


def _describe_data(design: StudyDesign, groups: np.ndarray) -> str:
    """Return the start of the first sentence, without final punctuation."""
    image_text = format_count(len(groups), "image")
    group_text = format_count(count_groups(groups), design.unit)
    text = f"The data were {image_text} of {group_text}"
    if design.is_independent:
        text += f", with each image assumed to show a different {design.unit}"
    return text


def _describe_validation(design: StudyDesign) -> Iterator[str]:
    validation = design.validation
    if isinstance(validation, ExternalValidation):
        yield "For external validation, the previously fitted model was applied to them unchanged."
        yield describe_overlap(validation)
        return
    if design.sources is not None and validation.holds_out_sources:
        yield from describe_held_out_sources(design, design.sources)
    else:
        yield (
            f"For internal validation, each image was predicted in {validation.fold_count}-fold "
            f"cross-validation, with all images of a {design.unit} in one fold."
        )
        if design.sources is not None:
            yield from describe_training_sources(design, design.sources)
    if validation.has_frozen_estimators:
        yield "Frozen components of the model had been fitted in advance, not in the folds."
    else:
        yield "All fitting and tuning was repeated on the training set of each fold."


def _describe_class_scoring(design: StudyDesign, groups: np.ndarray) -> Iterator[str]:
    key_class = design.key_class
    yield "Each class was scored one-vs-rest; partial AUCs are above 80% sensitivity."
    if key_class and len(key_class.members) > 1:
        member_names = format_list(map(get_display_name, key_class.members))
        yield f"The positive class was the union of {member_names}."
    if key_class and design.unit == "patient":
        yield (
            "Each patient was assigned the most severe true label, the most severe prediction, "
            "and the probabilities of the image with the highest probability of "
            f"{key_class.display_name}."
        )
    elif has_repeated_groups(groups):
        yield (
            "Each lesion was assigned the mean probabilities and the majority prediction of its "
            "images, with ties going to the more severe class."
        )


def _describe_intervals_and_software(design: StudyDesign) -> Iterator[str]:
    yield (
        f"95% confidence intervals are based on {design.n_resamples:,} bootstrap resamples of "
        f"whole {design.unit}s, and do not include the variation from retraining."
    )
    yield f"The software was skfuse {version('skfuse')} on scikit-learn {version('scikit-learn')}."
