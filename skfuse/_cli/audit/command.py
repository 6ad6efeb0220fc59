"""`skfuse audit`: run the checks on a new classifier's folds, or on a saved classifier."""

from argparse import Namespace
from dataclasses import replace

import pandas as pd
from sklearn.base import BaseEstimator

from ... import HybridSegmenter
from ..._utils.microaggregation import MIN_LESIONS
from ..._utils.validation import check_int
from ...datasets._text.normalization import find_column
from ...evaluation import Evaluation, evaluate, validate
from ...evaluation._cross_validation.classification import make_classification_dataset
from ...evaluation._cross_validation.folds import CrossValidator
from ...inspection import ShortcutAudit, detect_shortcuts, find_label_issues
from ...model_selection import LesionKFold
from ..data_loading import load_classification_data
from ..label_options import build_label_map
from ..model_input import build_prediction_input, get_model_columns
from ..model_options import NEW_CLASSIFIER_OPTIONS, build_classifier, load_model, reject_options
from ..training_data import get_target_source, load_training_data
from .report import summarize_label_issues, write_audit_page, write_audit_tables

# As in the calibration of `skfuse train`, so the two commands share their cached features.
_DEFAULT_FOLD_COUNT = 3


def run_audit(arguments: Namespace) -> int:
    """Find shortcuts, confounders and label issues, write them, and print a summary."""
    check_int("--max-samples", arguments.max_samples, MIN_LESIONS)
    data_name = arguments.directory.resolve().name
    if arguments.model:
        evaluation, audit = _audit_saved_model(arguments)
        title = f"Audit of {arguments.model.name} on {data_name}"
    else:
        evaluation, audit = _audit_dataset(arguments)
        title = f"Audit of {data_name}"
    # The evaluation's checks cover all samples, and not only those that were probed.
    audit = replace(audit, confounding=evaluation.confounding)
    label_issues = find_label_issues(evaluation)
    write_audit_tables(audit, label_issues, arguments.output)
    page_path = write_audit_page(
        evaluation, audit, label_issues, arguments.output, title, arguments.show_images
    )
    print(audit.summary)
    if audit.confounding and not audit.confounding.warnings:
        print("Neither the source, the image size nor the device clearly predicts the label.")
    print(*summarize_label_issues(label_issues), sep="\n")
    print(f"Wrote {page_path}, and CSV files in the same directory")
    return 0


def _audit_dataset(arguments: Namespace) -> tuple[Evaluation, ShortcutAudit]:
    """Cross-validate a new classifier, and probe that of the first fold on its test samples."""
    reject_options(arguments, ("drop_seen", "trust"), "an audit without a saved model")
    arguments.cache = True  # as in training
    target_source = get_target_source(arguments)
    model = build_classifier(arguments, target_source)
    data = load_training_data(arguments)
    fold_count = _DEFAULT_FOLD_COUNT if arguments.folds is None else arguments.folds
    cv_splitter = LesionKFold(fold_count, random_state=arguments.seed)
    evaluation = evaluate(
        model,
        data.X,
        data.y,
        groups=data.groups,
        sources=data.sources,
        test_source=target_source,
        cv=cv_splitter,
        subgroups=_select_device_column(data.frame),
        unit=arguments.unit,
        random_state=arguments.seed,
    )
    dataset = make_classification_dataset(
        model, data.X, data.y, data.groups, masks=None, find_copies=True, sources=data.sources
    )
    train_indices, test_indices = CrossValidator(dataset, cv_splitter, target_source).folds[0]
    held_out = dataset.select_samples(test_indices)
    audit = detect_shortcuts(
        dataset.fit(model, train_indices),
        held_out.X,
        held_out.y,
        groups=held_out.groups,
        max_samples=arguments.max_samples,
        segmenter=_build_segmenter(arguments),
        random_state=arguments.seed,
    )
    return evaluation, audit


def _audit_saved_model(arguments: Namespace) -> tuple[Evaluation, ShortcutAudit]:
    training_options = (*NEW_CLASSIFIER_OPTIONS, "fusion", "epochs", "folds")
    reject_options(arguments, training_options, "a saved model")
    model = load_model(arguments, "classifier")
    data = load_classification_data(arguments, get_model_columns(model).images)
    X = build_prediction_input(model, data, arguments.directory)
    label_map = build_label_map(arguments)
    evaluation = validate(
        model,
        X,
        data.target,
        groups=data.groups,
        label_map=label_map,
        subgroups=_select_device_column(data.frame),
        unit=arguments.unit,
        drop_seen=arguments.drop_seen,
        random_state=arguments.seed,
    )
    audit = detect_shortcuts(
        model,
        X,
        data.target,
        groups=data.groups,
        label_map=label_map,
        max_samples=arguments.max_samples,
        segmenter=_build_segmenter(arguments),
        random_state=arguments.seed,
    )
    return evaluation, audit


def _build_segmenter(arguments: Namespace) -> BaseEstimator:
    return HybridSegmenter.pretrained(device=arguments.device, cache=arguments.cache)


def _select_device_column(frame: pd.DataFrame) -> dict[str, pd.Series] | None:
    """Return the subgroup variable that replaces the EXIF data as the device, if there is one."""
    column = find_column(frame.columns, "device")
    return None if column is None else {"device": frame[column]}
