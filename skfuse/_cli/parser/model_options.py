"""The options that load a saved model, or describe a new one."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path

from .argument_types import parse_column_names, parse_fraction, parse_sensitivity


def add_model_argument(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a file from 'skfuse train' or skfuse.save")
    add_loading_options(parser)


def add_loading_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="NAME",
        help="allow the model to use this third-party class or function; may be repeated",
    )
    parser.add_argument(
        "--cache",
        action="store_const",
        const=True,
        default="read-only",
        help="write data derived from the images to the cache (default: only read the cache)",
    )


def add_training_options(parser: ArgumentParser) -> None:
    """Add the options that choose a calibrated classifier or a segmenter."""
    parser.set_defaults(cache=True)  # training always writes to the cache
    add_classifier_options(parser)
    add_calibration_options(parser, can_disable=True)
    option_group = parser.add_argument_group("segmenter")
    option_group.add_argument(
        "--segmenter", action="store_true", help="use a segmenter, with the masks as the target"
    )
    option_group.add_argument(
        "--pretrained",
        action="store_true",
        help="use a segmenter with the bundled weights; with --epochs 0, do not fine-tune it",
    )


def add_classifier_options(parser: ArgumentParser) -> None:
    """Add the options that choose an uncalibrated classifier."""
    option_group = parser.add_argument_group("model")
    option_group.add_argument(
        "--preset",
        choices=["fast", "accurate", "best"],
        help="fast (default), accurate (adds DINOv2) or best (fine-tunes "
        "networks, which takes hours)",
    )
    option_group.add_argument(
        "--blocks",
        nargs="+",
        metavar="BLOCK",
        help="use only these feature blocks, of cnn, vit, asurf and dino",
    )
    option_group.add_argument(
        "--features",
        type=parse_column_names,
        default=[],
        metavar="COLUMNS",
        help="also use these numeric or categorical columns, such as age,sex,site",
    )
    option_group.add_argument(
        "--exportable",
        action="store_true",
        help="omit the asurf block, so that 'skfuse export' accepts the model",
    )
    option_group.add_argument(
        "--fusion",
        help="a classifier's fusion method: kernel (default), concat, gated, bilinear, attention "
        "or late",
    )
    option_group.add_argument(
        "--epochs",
        type=int,
        help="the number of epochs for a segmenter or for --preset best, which it implies",
    )
    option_group.add_argument(
        "--seed",
        type=int,
        default=0,
        help="the random seed of the folds and the model (default: 0)",
    )


def add_calibration_options(parser: ArgumentParser, *, can_disable: bool) -> None:
    option_group = parser.add_argument_group("calibration")
    if can_disable:
        option_group.add_argument(
            "--calibrate",
            action=BooleanOptionalAction,
            help="calibrate the probabilities on out-of-sample predictions (default: yes)",
        )
        option_group.add_argument(
            "--class-thresholds",
            choices=["f1"],
            help="fit a threshold for each class that maximizes macro F1, the metric of MILK10k",
        )
    option_group.add_argument(
        "--sensitivity",
        type=parse_sensitivity,
        metavar="CLASS=FRACTION",
        help="set the threshold to detect this fraction of a class, such as mel=0.95, "
        "mel+bcc=0.95 or malignant=0.95",
    )
    option_group.add_argument(
        "--coverage",
        type=parse_fraction,
        metavar="FRACTION",
        help="output prediction sets that contain the true class for this fraction of each class",
    )
