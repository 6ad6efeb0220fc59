"""The commands, and the options that belong to only one of them."""

from argparse import ArgumentParser, _SubParsersAction
from importlib.metadata import version
from pathlib import Path

from .data_options import (
    add_data_options,
    add_drop_seen_option,
    add_source_options,
    add_table_options,
    add_unit_option,
)
from .model_options import (
    add_calibration_options,
    add_classifier_options,
    add_loading_options,
    add_model_argument,
    add_training_options,
)
from .output_options import add_overwrite_option, add_report_options, add_submission_options


def make_parser() -> ArgumentParser:
    """Return the parser. The parsed `handler` names a "module:function" in this package."""
    parser = ArgumentParser(
        prog="skfuse",
        description="Fused image features for skin-lesion research. Not a medical device.",
        epilog="Exit status: 0 success, 1 error or an image without a result, 2 usage error, "
        "130 interrupted.",
    )
    parser.add_argument("--version", action="version", version=f"skfuse {version('skfuse')}")
    subparsers = parser.add_subparsers(metavar="COMMAND", dest="command", required=True)
    _add_demo_command(subparsers)
    _add_evaluate_command(subparsers)
    _add_train_command(subparsers)
    _add_test_command(subparsers)
    _add_audit_command(subparsers)
    _add_calibrate_command(subparsers)
    _add_predict_command(subparsers)
    _add_export_command(subparsers)
    _add_segment_command(subparsers)
    return parser


def _add_command(
    subparsers: _SubParsersAction,
    name: str,
    *,
    handler: str,
    summary: str,
    output_type: str,
    default_output: str,
    has_device: bool = True,
) -> ArgumentParser:
    """Add a command with the options --output and --device."""
    description = f"{summary[0].upper()}{summary[1:]}."
    parser = subparsers.add_parser(name, help=summary, description=description)
    parser.set_defaults(handler=handler)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=default_output,
        help=f"the {output_type} to write (default: {default_output})",
    )
    if has_device:
        parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda[:N] or mps")
    return parser


def _add_demo_command(subparsers: _SubParsersAction) -> None:
    parser = _add_command(
        subparsers,
        "demo",
        handler="demo:run_demo",
        summary="run a small grid search, with folds grouped by lesion, and write a report",
        output_type="report",
        default_output="demo.html",
    )
    parser.add_argument(
        "directory", nargs="?", type=Path, help="a HAM10000 directory (default: synthetic images)"
    )


def _add_evaluate_command(subparsers: _SubParsersAction) -> None:
    parser = _add_command(
        subparsers,
        "evaluate",
        handler="evaluate:run_evaluate",
        summary="cross-validate a classifier or a segmenter by lesion, and write an HTML report",
        output_type="report",
        default_output="report.html",
    )
    parser.add_argument("--folds", type=int, default=5, help="the number of folds (default: 5)")
    comparison_options = parser.add_mutually_exclusive_group()
    comparison_options.add_argument(
        "--verdict",
        action="store_true",
        help="also run an ablation: omit each feature block, and compare the fusion methods",
    )
    comparison_options.add_argument(
        "--compare-sources",
        action="store_true",
        help="also measure the gain from each data set of --add",
    )
    parser.add_argument(
        "--leave-source-out",
        action="store_true",
        help="with --add, score each data set with a model that is trained on the others",
    )
    add_report_options(parser)
    add_data_options(parser, default_split="train")
    add_source_options(parser)
    add_training_options(parser)


def _add_train_command(subparsers: _SubParsersAction) -> None:
    parser = _add_command(
        subparsers,
        "train",
        handler="train:run_train",
        summary="fit a classifier or a segmenter on all images, and save it",
        output_type="model file",
        default_output="model.skfuse",
    )
    add_overwrite_option(parser, "an existing model file")
    add_data_options(parser, default_split="train")
    add_source_options(parser)
    add_training_options(parser)


def _add_test_command(subparsers: _SubParsersAction) -> None:
    parser = _add_command(
        subparsers,
        "test",
        handler="evaluate:run_test",
        summary="score a saved classifier or segmenter on external data, and write an HTML report",
        output_type="report",
        default_output="report.html",
    )
    add_model_argument(parser)
    parser.add_argument(
        "--classes",
        help="score only the images of these classes, such as mel+nv; 'shared' selects the classes "
        "that the model has",
    )
    add_drop_seen_option(parser)
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        help="the random seed of the confidence intervals (default: 0)",
    )
    add_report_options(parser)
    add_data_options(parser, default_split="test")


def _add_audit_command(subparsers: _SubParsersAction) -> None:
    parser = _add_command(
        subparsers,
        "audit",
        handler="audit.command:run_audit",
        summary="find shortcuts, confounders and label errors, and write a report and CSV files",
        output_type="directory",
        default_output="audit",
    )
    parser.add_argument(
        "model",
        nargs="?",
        type=Path,
        help="a saved classifier that was not trained on the data (default: cross-validate a new "
        "one)",
    )
    add_loading_options(parser)
    add_drop_seen_option(parser)
    add_overwrite_option(parser, "the files of an earlier audit")
    parser.add_argument(
        "--folds", type=int, help="without a saved classifier, the number of folds (default: 3)"
    )
    parser.add_argument(
        "--max-samples",
        type=int,
        default=150,
        metavar="N",
        help="the number of held-out samples that artifacts are added to (default: 150)",
    )
    add_unit_option(parser)
    parser.add_argument(
        "--show-images",
        action="store_true",
        help="include the images and file names of the most probable label errors in the report",
    )
    add_data_options(parser, default_split="train")
    add_source_options(parser)
    add_classifier_options(parser)


def _add_calibrate_command(subparsers: _SubParsersAction) -> None:
    parser = _add_command(
        subparsers,
        "calibrate",
        handler="train:run_calibrate",
        summary="recalibrate a saved classifier's probabilities and threshold on local data",
        output_type="model file",
        default_output="calibrated.skfuse",
    )
    add_model_argument(parser)
    add_overwrite_option(parser, "an existing model file")
    add_calibration_options(parser, can_disable=False)
    add_data_options(parser, default_split="val")


def _add_predict_command(subparsers: _SubParsersAction) -> None:
    parser = _add_command(
        subparsers,
        "predict",
        handler="predict.command:run_predict",
        summary="classify images with a saved model, except out-of-distribution images",
        output_type="CSV file",
        default_output="predictions.csv",
    )
    add_model_argument(parser)
    parser.add_argument("images", nargs="+", type=Path, help="image files or directories")
    parser.add_argument(
        "--answer-all",
        action="store_true",
        help="also write predictions for out-of-distribution (unfamiliar) images",
    )
    add_table_options(parser, "each sample's files and columns, for a model that reads a table")
    add_submission_options(parser)


def _add_export_command(subparsers: _SubParsersAction) -> None:
    parser = _add_command(
        subparsers,
        "export",
        handler="export:run_export",
        summary="convert a saved classifier or segmenter to ONNX, which runs without skfuse",
        output_type="ONNX file",
        default_output="model.onnx",
        has_device=False,
    )
    parser.set_defaults(device="cpu")
    add_model_argument(parser)
    add_overwrite_option(parser, "an existing ONNX file")


def _add_segment_command(subparsers: _SubParsersAction) -> None:
    parser = _add_command(
        subparsers,
        "segment",
        handler="segment.command:run_segment",
        summary="predict a lesion mask for each image, and measure the lesion",
        output_type="directory",
        default_output="masks",
    )
    parser.add_argument(
        "--overlays", action="store_true", help="also draw each mask's contour on its image"
    )
    parser.add_argument(
        "--mm-per-pixel",
        type=float,
        metavar="MM",
        help="the image scale, for measurements in millimeters",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        help="the probability threshold; a lower value gives larger masks",
    )
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace masks that were edited, or computed from other images or options",
    )
    parser.add_argument(
        "images",
        nargs="+",
        type=Path,
        help="image files or directories, optionally preceded by a saved segmenter (default: the "
        "bundled segmenter)",
    )
    add_loading_options(parser)
