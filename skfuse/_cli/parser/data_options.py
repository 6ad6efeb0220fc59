"""The options that describe the data."""

from argparse import ArgumentParser, _ActionsContainer
from pathlib import Path

from .argument_types import parse_label_pair


def add_data_options(parser: ArgumentParser, default_split: str) -> None:
    parser.add_argument(
        "directory",
        type=Path,
        help="HAM10000, MILK10k, PH2, ISIC 2017 or 2018, one subdirectory per class, or images "
        "that a table lists",
    )
    parser.set_defaults(default_split=default_split)
    option_group = parser.add_argument_group("data")
    option_group.add_argument(
        "--split",
        choices=["train", "val", "test"],
        help=f"the split of ISIC 2017 or 2018 (default: {default_split})",
    )
    option_group.add_argument(
        "--image-type",
        choices=["dermoscopic", "clinical", "all", "paired"],
        help="the images of MILK10k (default: dermoscopic, or what a saved model takes). 'paired' "
        "makes each lesion a sample, and 'all' each image, also with several --file-column",
    )
    option_group.add_argument(
        "--group-column", metavar="NAME", help="the column of lesion or patient ids"
    )
    option_group.add_argument(
        "--label-column",
        metavar="NAME",
        action="append",
        help="the column of labels; repeat it for one-hot columns",
    )
    option_group.add_argument(
        "--class-level",
        type=int,
        metavar="N",
        help="without a table, the depth of the class directories: 2 for train/mel/a.jpg",
    )
    option_group.add_argument(
        "--independent",
        action="store_true",
        help="treat each image without an id as a different lesion",
    )
    option_group.add_argument(
        "--drop-unlabelled", action="store_true", help="drop rows without a label"
    )
    option_group.add_argument(
        "--map",
        type=parse_label_pair,
        action="append",
        default=[],
        metavar="FROM=TO",
        help="rename a class, such as scc=akiec; may be repeated",
    )
    option_group.add_argument(
        "--merge",
        action="append",
        default=[],
        metavar="CLASSES",
        help="merge classes, such as mel+bcc; 'malignant' merges all into malignant and benign",
    )
    add_table_options(parser, "labels (default: DIRECTORY/metadata.csv)")


def add_table_options(parser: ArgumentParser, table_content: str) -> None:
    option_group = parser.add_argument_group("tables")
    option_group.add_argument(
        "--table",
        type=Path,
        action="append",
        help=f"a CSV or xlsx file of {table_content}; repeat it to join tables",
    )
    option_group.add_argument(
        "--file-column",
        metavar="NAME",
        action="append",
        help="the column of file names; repeat it if each row has several images",
    )
    option_group.add_argument(
        "--join-column", metavar="NAME", help="the column to join the tables on"
    )
    option_group.add_argument(
        "--sheet", metavar="NAME", action="append", help="a workbook sheet to read; may be repeated"
    )
    option_group.add_argument(
        "--encoding",
        default="utf-8",
        help="the encoding of text tables: utf-8 (default), cp1252, utf-16, ...",
    )


def add_source_options(parser: ArgumentParser) -> None:
    option_group = parser.add_argument_group("added data sets")
    option_group.add_argument(
        "--add",
        type=Path,
        action="append",
        default=[],
        metavar="DIRECTORY",
        help="also train on this data set, such as HAM10000; may be repeated. The model is "
        "weighted and calibrated for the first data set",
    )
    option_group.add_argument(
        "--classes",
        help="with --add, the model's classes: 'first' for those of the first data set, 'all', or "
        "a list such as mel+nv (default: 'first', and rare classes that it may lack by chance)",
    )


def add_drop_seen_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--drop-seen", action="store_true", help="exclude the lesions of the model's training set"
    )


def add_unit_option(container: _ActionsContainer) -> None:
    container.add_argument(
        "--unit",
        choices=["lesion", "patient"],
        default="lesion",
        help="what the group ids identify, for the per-group scores (default: lesion)",
    )
