"""Build the model that a command's options describe, or load it from a file."""

from argparse import Namespace
from collections.abc import Iterable
from typing import Literal

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .. import FeatureConcat, FineTunedClassifier, HybridSegmenter, load, make_classifier
from .._fusion.classifier import FUSIONS
from .._utils.introspection import is_skfuse_object
from .._utils.traversal import list_nested_estimators, unwrap_search
from .._utils.validation import check_choice, check_int
from ..evaluation import CalibratedClassifier
from .label_options import get_operating_point
from .model_input import get_requested_columns

# The options that describe a new, uncalibrated classifier and its added data
NEW_CLASSIFIER_OPTIONS = ("preset", "blocks", "features", "exportable", "add", "classes")
_CLASSIFIER_OPTIONS = (
    *NEW_CLASSIFIER_OPTIONS,
    "calibrate",
    "sensitivity",
    "coverage",
    "class_thresholds",
    "verdict",
    "map",
    "merge",
    "positive_class",
)

type ModelType = Literal["classifier", "segmenter"]


def build_classifier(arguments: Namespace, target_source: str | None = None) -> BaseEstimator:
    """Return the unfitted preset for the input columns, modified by the model options."""
    preset_name = arguments.preset or ("best" if arguments.epochs else "fast")
    if arguments.epochs and preset_name != "best":
        raise ValueError(
            f"--preset {preset_name} fine-tunes no network; omit --preset or --epochs."
        )
    if arguments.epochs and not arguments.preset:
        print("--epochs implies --preset best.", flush=True)
    columns = get_requested_columns(arguments)
    model = make_classifier(
        preset_name,
        image_columns=columns.images or None,
        tabular_columns=columns.tabular,
        target_source=target_source,
        exportable=arguments.exportable,
        device=arguments.device,
        random_state=arguments.seed,
    )
    if arguments.epochs is not None:
        for estimator in list_nested_estimators(model):
            if isinstance(estimator, FineTunedClassifier):
                estimator.set_params(n_epochs=check_int("--epochs", arguments.epochs))
    feature_pipeline = _find_feature_pipeline(model)
    if arguments.fusion:
        check_choice("--fusion", arguments.fusion, FUSIONS)
        feature_pipeline.set_params(clf__fusion=arguments.fusion)
    if arguments.blocks:
        for estimator in list_nested_estimators(feature_pipeline):
            if isinstance(estimator, FeatureConcat):  # one for each image column
                _select_blocks(estimator, arguments.blocks)
    return model


def add_calibration(
    model: BaseEstimator, labels: np.ndarray, arguments: Namespace
) -> BaseEstimator:
    """Wrap an unfitted classifier in a calibrator, unless --no-calibrate is given."""
    operating_point = get_operating_point(arguments, labels)
    if arguments.calibrate is not False:  # None by default, which a segmenter accepts
        return CalibratedClassifier(
            model, cv="auto", class_thresholds=arguments.class_thresholds, **operating_point
        )
    if operating_point or arguments.class_thresholds:
        raise ValueError(
            "--sensitivity, --coverage and --class-thresholds require calibration; remove "
            "--no-calibrate."
        )
    return model


def build_segmenter(arguments: Namespace) -> BaseEstimator:
    """Return the default segmenter, or with --pretrained one that has the bundled weights."""
    check_no_classifier_options(arguments)
    if arguments.pretrained and arguments.epochs == 0:
        return FrozenEstimator(HybridSegmenter.pretrained(device=arguments.device))
    segmenter_params = {"device": arguments.device, "random_state": arguments.seed}
    if arguments.fusion is not None:
        segmenter_params["fusion"] = arguments.fusion
    if arguments.epochs is not None:
        segmenter_params["n_epochs"] = arguments.epochs
    if arguments.pretrained:
        return HybridSegmenter.pretrained(**segmenter_params)
    return HybridSegmenter(**segmenter_params)


def check_no_classifier_options(arguments: Namespace) -> None:
    """Raise ValueError if an option is set that a segmenter would ignore."""
    reject_options(arguments, _CLASSIFIER_OPTIONS, "a segmenter")


def reject_options(arguments: Namespace, option_names: Iterable[str], subject: str) -> None:
    """Raise ValueError if one of the options, which do not apply to `subject`, is set."""
    for option_name in option_names:
        if getattr(arguments, option_name, None):
            raise ValueError(f"--{option_name.replace('_', '-')} does not apply to {subject}.")


def load_model(arguments: Namespace, *expected_types: ModelType) -> BaseEstimator:
    """Load `arguments.model`, and apply --cache and --device to its skfuse estimators."""
    model = load(arguments.model, trusted=arguments.trust, cache=arguments.cache)
    predictor = unwrap_search(model)
    model_type = _get_model_type(predictor)
    if model_type not in expected_types:
        raise ValueError(f"'{arguments.model}' does not contain a {' or a '.join(expected_types)}.")
    is_submission = bool(vars(arguments).get("submission"))
    accepts_labels = arguments.command in ("predict", "export") and not is_submission
    needs_probabilities = model_type == "classifier" and not accepts_labels
    if needs_probabilities and not hasattr(predictor, "predict_proba"):
        raise ValueError(f"The classifier in '{arguments.model}' has no predict_proba method.")
    for estimator in list_nested_estimators(model):
        # Another library's `device` attribute may have a different meaning.
        if is_skfuse_object(estimator) and "device" in vars(estimator):
            estimator.device = arguments.device
    # `skfuse test` reads the internal validation score from a search.
    return model if arguments.command == "test" else predictor


def _get_model_type(model: BaseEstimator) -> ModelType | None:
    if not hasattr(model, "predict"):
        return None
    return "classifier" if is_classifier(model) else "segmenter"


def _find_feature_pipeline(model: BaseEstimator) -> Pipeline:
    """Return the pipeline in a preset that has the step "features"."""
    return next(
        estimator
        for estimator in list_nested_estimators(model)
        if isinstance(estimator, Pipeline) and "features" in estimator.named_steps
    )


def _select_blocks(features: FeatureConcat, block_names: list[str]) -> None:
    block_by_name = dict(features.transformer_list)
    for block_name in block_names:
        check_choice("--blocks", block_name, block_by_name)
    selected_blocks = [
        (block_name, block)
        for block_name, block in block_by_name.items()
        if block_name in block_names
    ]
    features.set_params(transformer_list=selected_blocks)
