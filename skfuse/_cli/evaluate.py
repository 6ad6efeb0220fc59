"""`skfuse evaluate` (cross-validation) and `skfuse test` (external validation)."""

from argparse import Namespace

import pandas as pd
from sklearn.base import is_classifier

from .. import evaluation
from .._labels.key_class import KeyClass
from .._utils.validation import check_choice
from ..datasets._text.normalization import find_column
from ..evaluation import Evaluation
from ..model_selection import LeaveOneSourceOut, LesionKFold
from .data_loading import load_classification_data, load_segmentation_data
from .label_options import build_label_map, parse_classes
from .messages import print_diagnostic
from .model_input import build_prediction_input, get_model_columns
from .model_options import build_segmenter, check_no_classifier_options, load_model
from .train import prepare_classifier
from .training_data import TrainingData, get_target_source


def run_evaluate(arguments: Namespace) -> int:
    """Cross-validate a new model, and write the report."""
    _check_source_options(arguments)
    if arguments.segmenter or arguments.pretrained:
        model = build_segmenter(arguments)
        mask_data = load_segmentation_data(arguments)
        data = TrainingData(mask_data.images, mask_data.target, mask_data.groups, mask_data.frame)
        positive_class = None
    else:
        model, data = prepare_classifier(arguments)
        positive_class = parse_classes(arguments.positive_class, data.y, arguments)
    split_options = {
        "groups": data.groups,
        "sources": data.sources,
        "test_source": get_target_source(arguments),
        "cv": LesionKFold(arguments.folds, random_state=arguments.seed),
        "random_state": arguments.seed,
    }
    if arguments.leave_source_out:
        split_options |= {"test_source": None, "cv": LeaveOneSourceOut()}
    result = evaluation.evaluate(
        model,
        data.X,
        data.y,
        positive_class=positive_class,
        subgroups=_select_subgroups(arguments.subgroups, data.frame),
        unit=arguments.unit,
        **split_options,
    )
    _report_scores(result, arguments)  # before the comparison, which takes long
    comparison_table = None
    if arguments.verdict or arguments.compare_sources:
        compare = evaluation.fusion_verdict if arguments.verdict else evaluation.compare_sources
        comparison_table = compare(model, data.X, data.y, **split_options)
        print(comparison_table.to_string(float_format="%.3f", index_names=False))
    report_title = f"Evaluation of {arguments.directory.resolve().name}"
    _write_reports(result, report_title, arguments, comparison_table)
    return 0


def run_test(arguments: Namespace) -> int:
    """Score a saved model without refitting it, and write the report."""
    model = load_model(arguments, "classifier", "segmenter")
    if is_classifier(model):
        data = load_classification_data(arguments, get_model_columns(model).images)
        X = build_prediction_input(model, data, arguments.directory)
        known_classes = [*model.classes_, *data.target]
        label_map = build_label_map(arguments)
        selected_classes = parse_classes(arguments.classes, known_classes, arguments)
        positive_class = parse_classes(arguments.positive_class, known_classes, arguments)
    else:
        check_no_classifier_options(arguments)
        data = load_segmentation_data(arguments)
        X = data.images
        label_map = None
        selected_classes = None
        positive_class = None
    result = evaluation.validate(
        model,
        X,
        data.target,
        groups=data.groups,
        label_map=label_map,
        classes=selected_classes,
        positive_class=positive_class,
        subgroups=_select_subgroups(arguments.subgroups, data.frame),
        unit=arguments.unit,
        drop_seen=arguments.drop_seen,
        random_state=arguments.seed,
    )
    _report_scores(result, arguments)
    report_title = f"Test of {arguments.model.name} on {arguments.directory.resolve().name}"
    if "split" in data:
        report_title += f", {data.split} split"
    _write_reports(result, report_title, arguments)
    return 0


def _check_source_options(arguments: Namespace) -> None:
    if (arguments.compare_sources or arguments.leave_source_out) and not arguments.add:
        raise ValueError("--compare-sources and --leave-source-out require --add.")
    if arguments.compare_sources and arguments.leave_source_out:
        raise ValueError(
            "--compare-sources also trains on the first data set; omit --leave-source-out."
        )


def _select_subgroups(names: list[str], frame: pd.DataFrame) -> dict[str, pd.Series] | None:
    subgroup_columns = {}
    for name in names:
        column = find_column(frame.columns, name) or name
        check_choice("--subgroups", column, list(frame.columns))
        subgroup_columns[column] = frame[column]
    return subgroup_columns or None


def _report_scores(result: Evaluation, arguments: Namespace) -> None:
    """Print the main scores, and write the predictions if they are requested."""
    if result.source_scores is None:
        print(_format_scores(result.scores, result.key_class))
    else:  # the pooled scores would mix several models
        for source_name in result.source_scores.index.unique("source"):
            scores = result.source_scores.loc[source_name].drop(columns="n_images")
            print(f"{source_name}\n{_format_scores(scores, result.key_class)}")
    for message in result.confounding.warnings if result.confounding else []:
        print_diagnostic("warning", message)
    _print_unknown_classes(result.labels)
    if arguments.predictions:
        result.to_csv(arguments.predictions)


def _format_scores(scores: pd.DataFrame, key_class: KeyClass | None) -> str:
    """Format the overall scores, followed by those of the positive class."""
    score_table = scores.xs("", level="class")
    if key_class and key_class.name in scores.index.unique("class"):
        class_name = key_class.name
        class_scores = scores.xs(class_name, level="class")
        class_scores = class_scores.filter(["sensitivity", "specificity", "auc"], axis=0)
        score_table = pd.concat([score_table, class_scores.add_prefix(f"{class_name}: ", axis=0)])
    return score_table.to_string(float_format="%.3f", index_names=False)


def _print_unknown_classes(label_table: pd.DataFrame) -> None:
    """Print the classes in the data that match no class of the model, if there are any."""
    if label_table.empty:
        return
    is_unmatched = label_table["model_classes"].map(len) == 0
    image_counts = label_table["n_images"][is_unmatched & (label_table["n_images"] > 0)]
    if not image_counts.empty:
        print(
            f"{image_counts.sum():,} images count as errors, since the model does not have their "
            f"classes {image_counts.index.tolist()}; see --map and --classes shared."
        )


def _write_reports(
    result: Evaluation,
    report_title: str,
    arguments: Namespace,
    comparison_table: pd.DataFrame | None = None,
) -> None:
    evaluation.write_report(
        result,
        arguments.output,
        verdict=comparison_table,
        title=report_title,
        show_images=arguments.show_images,
    )
    print(f"Wrote {arguments.output}")
    if arguments.export:
        exported_files = evaluation.export_report(
            result, arguments.export, verdict=comparison_table
        )
        print(f"Wrote {len(exported_files)} files to {arguments.export}")
