"""The options that choose what a command writes."""

from argparse import ArgumentParser
from pathlib import Path

from .argument_types import parse_label_pair
from .data_options import add_unit_option


def add_overwrite_option(parser: ArgumentParser, output_description: str) -> None:
    parser.add_argument("--overwrite", action="store_true", help=f"replace {output_description}")


def add_report_options(parser: ArgumentParser) -> None:
    option_group = parser.add_argument_group("report")
    option_group.add_argument(
        "--subgroups",
        nargs="+",
        default=[],
        metavar="COLUMN",
        help="also report scores for each value of these columns",
    )
    option_group.add_argument(
        "--positive-class",
        metavar="CLASS",
        help="the class to detect, such as mel, mel+bcc or malignant (default: the model's)",
    )
    add_unit_option(option_group)
    option_group.add_argument(
        "--predictions", type=Path, metavar="CSV", help="also write each image's prediction"
    )
    option_group.add_argument(
        "--export", type=Path, metavar="DIRECTORY", help="also write CSV, LaTeX and PDF files"
    )
    option_group.add_argument(
        "--show-images",
        action="store_true",
        help="include the images and file names of the worst errors",
    )


def add_submission_options(parser: ArgumentParser) -> None:
    option_group = parser.add_argument_group("challenges")
    option_group.add_argument(
        "--submission",
        choices=["isic2018", "isic2019", "milk10k"],
        help="write the output in this challenge's format, with a row for every sample",
    )
    option_group.add_argument(
        "--map",
        type=parse_label_pair,
        action="append",
        default=[],
        metavar="FROM=TO",
        help="write a class of the model to this column of the submission, such as akiec=AK",
    )
    option_group.add_argument(
        "--split",
        choices=["train", "test"],
        help="the split of a MILK10k directory (default: test, if the directory has it)",
    )
    option_group.add_argument(
        "--image-type",
        choices=["dermoscopic", "clinical", "paired"],
        help="the images of a MILK10k directory (default: what the model takes)",
    )
