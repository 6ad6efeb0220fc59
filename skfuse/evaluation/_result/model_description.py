"""Describe a model in sentences that state its effective parameters, including defaults."""

from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline

from ..._asurf.extractor import HessianASURFExtractor
from ..._embedding.base import BaseEmbedder
from ..._embedding.timm_embedders import CNNEmbedder, ViTEmbedder
from ..._fusion.classifier import FusedClassifier
from ..._fusion.concat import FeatureConcat
from ..._labels.taxonomy import get_display_name
from ..._measuring.measurer import LesionMeasurer
from ..._persistence.redaction import redact_parameters
from ..._preprocessing.augmenter import ImageAugmenter
from ..._preprocessing.preprocessor import ImagePreprocessor
from ..._preprocessing.tabular import TabularEncoder
from ..._screening.detector import FamiliarityCheck
from ..._segmentation.cropper import LesionCropper
from ..._segmentation.segmenter import HybridSegmenter
from ..._tuning.classifier import FineTunedClassifier
from ..._utils.traversal import (
    get_delegate,
    get_final_estimator,
    iter_estimators,
    list_nested_estimators,
    unwrap_frozen,
)
from .._calibration.classifier import CalibratedClassifier
from .._calibration.out_of_sample import fill_target_source, find_nested_target_source
from .formatting import format_list

_EMBEDDER_TEMPLATE = (
    "{model_name} extracted features from images of {image_size} pixels (layers: {layers}; "
    "pooling: {pooling})."
)
# The fields are the estimator's parameters. A subclass does not inherit its parent's template.
_SENTENCE_TEMPLATES: dict[type, str] = {
    CNNEmbedder: f"The pretrained convolutional network {_EMBEDDER_TEMPLATE}",
    FineTunedClassifier: (
        "A linear head on {networks} was trained for {n_epochs} epochs, together with the network "
        "weights, and predicted with test-time augmentation (views per image: {n_views})."
    ),
    FusedClassifier: (
        "A regularized head classified the standardized features with {fusion} fusion (penalty: "
        "{alpha}; class weights: {class_weight})."
    ),
    HessianASURFExtractor: (
        "Up to {max_keypoints} Hessian keypoints per image were described (descriptor: "
        "{descriptor}; affine: {affine}) and pooled (encoding: {encoding})."
    ),
    HybridSegmenter: (
        "The segmenter combined the convolutional network {cnn_name} and the vision transformer "
        "{vit_name} on images of {image_size} pixels (fusion: {fusion}; threshold: {threshold})."
    ),
    ImageAugmenter: (
        "Each training image was augmented {min_views} to {max_views} times, most often in rare "
        "classes (rotation: {rotation} degrees; zoom: {scale}; flip: {flip}). A simulated domain "
        "shift, as between clinics, was applied to a fraction of {recapture} of the training "
        "samples."
    ),
    ImagePreprocessor: (
        "Images were preprocessed (hair removal: {remove_hair}; color constancy: "
        "{color_constancy}; contrast enhancement: {enhance_contrast}; color space: {color_space})."
    ),
    LesionCropper: "Each lesion was segmented and isolated (mode: {mode}; margin: {margin}).",
    LesionMeasurer: "Shape and color features were computed from each lesion's mask.",
    TabularEncoder: "Missing numbers were imputed by their mean, and categories one-hot encoded.",
    VotingClassifier: "These classifiers were combined by {voting} voting.",
    ViTEmbedder: f"The pretrained vision transformer {_EMBEDDER_TEMPLATE}",
}
# These only contain other estimators, or are described elsewhere in the methods text.
_UNDESCRIBED_TYPES = (CalibratedClassifier, FamiliarityCheck, FeatureConcat, Pipeline)
_BUNDLED_SEGMENTER = (
    "skfuse's bundled segmenter, which was trained on ISIC 2017's masks and on no diagnosis"
)
_MIN_IMAGE_SIDE_LENGTH = 33  # A pair of smaller integers is formatted as a list, not as a size.


def describe_model(model: BaseEstimator) -> list[str]:
    """Return sentences on each known estimator in `model`, and one that names the others."""
    sentences: list[str] = []
    other_names = []
    for estimator in _iter_postorder(model):
        if type(estimator) in _SENTENCE_TEMPLATES:
            sentences.append(_fill_template(estimator))
            sentences.extend(_describe_options(estimator))
        elif isinstance(estimator, ColumnTransformer):
            sentences.extend(_describe_columns(estimator))
        elif {"refit", "scoring"} <= estimator.get_params(deep=False).keys():
            sentences.append(_describe_search(estimator))
        elif isinstance(estimator, FeatureConcat) and estimator.allow_missing:
            sentences.append("The features of a missing image were imputed by their mean.")
        elif not isinstance(estimator, _UNDESCRIBED_TYPES):
            other_names.append(type(estimator).__name__)
    if other_names:
        verb = "also used" if sentences else "used"
        sentences.append(f"The model {verb} {format_list(dict.fromkeys(other_names))}.")
    return list(dict.fromkeys(sentences))


def describe_calibration(model: BaseEstimator) -> Iterator[str]:
    """Yield a sentence on the calibration of `model`, if it has a `CalibratedClassifier`."""
    calibrator = _find_calibrator(model)
    if calibrator is None:
        return
    sentence = "Probabilities were calibrated by temperature scaling with an offset for each class"
    is_recalibrated = isinstance(calibrator.estimator, FrozenEstimator)
    if is_recalibrated and hasattr(calibrator, "_training_fingerprints"):
        sentence += f", on {len(calibrator._training_fingerprints):,} local images"
    target_source = calibrator.target_source
    if target_source is None:
        target_source = find_nested_target_source(calibrator.estimator)
    if target_source is not None:
        sentence += f", on the source {target_source} wherever it was in the training set"
    yield f"{sentence}."


def describe_decision_rule(model: BaseEstimator, thresholds: Sequence[float]) -> str:
    """Describe how probabilities became labels. `thresholds` are the model's, or each fold's."""
    calibrator = _find_calibrator(model)
    if calibrator is None:
        return (
            "No threshold was set for a target sensitivity; the model's own decision rule was used."
        )
    default_rule = "the most probable class"
    if calibrator.class_thresholds is not None:
        default_rule = "the class with the highest probability relative to its threshold for F1"
    elif calibrator.balanced:
        default_rule += " under equal class priors"
    if not thresholds:
        return f"The prediction was {default_rule}; no threshold was set for a target sensitivity."

    positive_names = np.atleast_1d(np.asarray(calibrator.positive_class)).tolist()
    if positive_names == ["malignant"]:
        positive_text = "a malignancy"
    else:
        positive_text = " or ".join(map(get_display_name, positive_names))
    threshold_text = f"{min(thresholds):.3g}"
    if len(thresholds) > 1:
        threshold_text += f" to {max(thresholds):.3g}, depending on the fold"
    return (
        f"The prediction was {positive_text} whenever its probability reached a threshold "
        f"({threshold_text}) that had been set on other images for a target sensitivity of "
        f"{100 * calibrator.sensitivity:g}%; otherwise it was {default_rule}."
    )


def _find_calibrator(model: BaseEstimator) -> CalibratedClassifier | None:
    """Return the `CalibratedClassifier` that makes the predictions of `model`, if any."""
    final_estimator = get_final_estimator(model)
    candidates = [final_estimator]
    if not hasattr(final_estimator, "classes_"):  # An unfitted search has no delegate yet.
        candidates = list_nested_estimators(final_estimator)
    for candidate in candidates:
        if isinstance(candidate, CalibratedClassifier):
            return candidate
    return None


def _iter_postorder(value: object) -> Iterator[BaseEstimator]:
    """Yield each estimator after those it contains. A fitted search contains its best estimator."""
    for estimator in map(unwrap_frozen, iter_estimators(value)):
        parameters = estimator.get_params(deep=False)
        delegate = get_delegate(estimator)
        if delegate is not None:
            yield from _iter_postorder(delegate)
        elif isinstance(estimator, CalibratedClassifier) and estimator.target_source is not None:
            yield from _iter_postorder(
                fill_target_source(estimator.estimator, estimator.target_source)
            )
        elif "refit" in parameters:  # An unfitted search, whose grid is skipped.
            yield from _iter_postorder(parameters.get("estimator"))
        elif not isinstance(estimator, FineTunedClassifier):  # Its template names its networks.
            yield from _iter_postorder(parameters)
        yield estimator


def _fill_template(estimator: BaseEstimator) -> str:
    parameters = redact_parameters(estimator.get_params(deep=False))
    if isinstance(estimator, BaseEmbedder):
        parameters["image_size"] = _get_image_size(estimator)
    if isinstance(estimator, FineTunedClassifier):
        parameters["networks"] = _describe_networks(estimator)
    template_fields = {name: _format_value(value) for name, value in parameters.items()}
    return _SENTENCE_TEMPLATES[type(estimator)].format_map(template_fields)


def _describe_options(estimator: BaseEstimator) -> Iterator[str]:
    """Yield sentences on the settings that only some estimators of a class use."""
    parameters = estimator.get_params(deep=False)
    if isinstance(estimator, HybridSegmenter):
        yield _describe_segmenter_training(estimator)
    if isinstance(estimator, ImageAugmenter) and np.size(parameters["column"]) > 1:
        yield (
            f"A fraction of at least {estimator.dropout} of the training samples lacked each "
            "additional image (modality dropout)."
        )
    if parameters.get("crop"):
        segmenter_text = _BUNDLED_SEGMENTER if parameters["segmenter"] is None else "a segmenter"
        subject = "keypoint detection"
        if isinstance(estimator, BaseEmbedder):
            subject = redact_parameters(estimator.model_name)
        yield f"For {subject}, each image was cropped to the lesion mask of {segmenter_text}."
    if parameters.get("target_source") is not None:
        yield (
            f"The source {parameters['target_source']} was weighted up wherever it was in the "
            f"training set (weight: {_format_value(parameters['target_weight'])})."
        )


def _describe_networks(classifier: FineTunedClassifier) -> str:
    """Name the networks of `classifier`, following `start_from` to the first classifier."""
    predecessor = classifier._get_source_model()
    if predecessor is not None:
        return _describe_networks(predecessor)
    network_names = []
    for block in _iter_postorder(classifier._resolve_features()):
        if isinstance(block, BaseEmbedder):
            image_size = _format_value(_get_image_size(block))
            network_names.append(f"{redact_parameters(block.model_name)} ({image_size} pixels)")
        elif not isinstance(block, FeatureUnion):
            network_names.append(type(block).__name__)
    return format_list(network_names)


def _get_image_size(embedder: BaseEmbedder) -> object:
    return embedder._check_size()[0] if embedder.image_size == "auto" else embedder.image_size


def _describe_search(search: BaseEstimator) -> str:
    parameter_grids = getattr(search, "param_grid", getattr(search, "param_distributions", {}))
    if isinstance(parameter_grids, dict):
        parameter_grids = [parameter_grids]
    parameter_names = dict.fromkeys(
        name.replace("__", " ") for grid in parameter_grids for name in grid
    )
    parameter_text = format_list(parameter_names) or "some hyperparameters"
    if hasattr(search, "best_params_"):
        return f"A cross-validated search had selected {parameter_text}."
    return (
        f"A nested cross-validated search selected {parameter_text} in each fold, overriding any "
        "value above."
    )


def _describe_segmenter_training(segmenter: HybridSegmenter) -> str:
    if segmenter.start_from != "pretrained":
        return f"It was trained for {segmenter.n_epochs} epochs."
    bundled_model = "skfuse's bundled model, trained on ISIC 2017"
    if vars(segmenter).get("history_") == []:
        return f"It was {bundled_model}."
    return f"It was fine-tuned for {segmenter.n_epochs} epochs from {bundled_model}."


def _describe_columns(column_transformer: ColumnTransformer) -> Iterator[str]:
    column_names: list[str] = []
    for _, transformer, columns in column_transformer.transformers:
        if transformer != "drop" and isinstance(columns, list):
            column_names += map(str, columns)
    if column_names:
        yield f"The inputs included {format_list(column_names)}."


def _format_value(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, tuple | list):
        is_image_size = len(value) == 2 and all(
            isinstance(item, int) and item >= _MIN_IMAGE_SIDE_LENGTH for item in value
        )
        return " by ".join(map(str, value)) if is_image_size else format_list(map(str, value))
    return {"auto": "automatic", "None": "none"}.get(str(value), str(value))
