"""Validate a command's output paths before it starts its work."""

import os
from argparse import Namespace
from pathlib import Path

from .._images.formats import is_image_file
from .._utils.files import find_descriptor, is_stream
from .._utils.overwrite_guard import register_inputs, register_outputs

_STDOUT_DESCRIPTOR = 1
_COMMON_EXPORT_FILE_NAMES = ("all_scores.csv", "captions.txt", "methods.txt")
AUDIT_FILE_NAMES = {
    "page": "audit.html",
    "label_issues": "label_issues.csv",
    "shortcuts": "shortcuts.csv",
    "masked_scores": "masked_scores.csv",
    "confounders": "confounders.csv",
    "stratum_scores": "stratum_scores.csv",
}


def check_outputs(arguments: Namespace) -> None:
    """Register the paths in `arguments` with the overwrite guard, and reject unusable outputs."""
    register_inputs(_list_input_arguments(arguments))
    if arguments.command == "segment":  # its output files depend on the images that it finds
        _check_writable_directory(arguments.output, arguments.output)
        return
    argument_paths = _list_output_arguments(arguments)
    export_paths = _list_export_paths(arguments)
    output_paths = [*argument_paths, *export_paths]
    register_outputs(output_paths)
    _check_not_nested(output_paths)
    for path in output_paths:
        check_output_file(path)
        _check_file_type(path)
    for path in export_paths:
        if path.exists() and not _is_from_earlier_export(path):
            raise FileExistsError(
                f"--export may write '{path}', which exists and is not from an earlier export; "
                "move it, or choose another directory."
            )
    requires_overwrite = not vars(arguments).get("overwrite", True)
    for path in argument_paths:
        if requires_overwrite and _is_regular_file(path):
            raise FileExistsError(
                f"'{path}' already exists; choose another path, or pass --overwrite."
            )


def check_output_file(path: Path) -> None:
    """Raise unless `write_atomically` can create or replace `path`."""
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write to '{path}': it is a directory.")
    if not is_stream(path):
        _check_writable_directory(path.resolve().parent, path)


def is_stdout_an_output(arguments: Namespace) -> bool:
    """Return whether an output is the standard output."""
    stream_paths = filter(is_stream, _list_output_arguments(arguments))
    return _STDOUT_DESCRIPTOR in map(find_descriptor, stream_paths)


def _list_input_arguments(arguments: Namespace) -> list[Path]:
    option_values = vars(arguments)
    paths = [option_values.get("model"), *(option_values.get("table") or [])]
    if option_values.get("directory"):
        paths.append(arguments.directory / "metadata.csv")
    paths += [directory / "metadata.csv" for directory in option_values.get("add", [])]
    if arguments.command == "predict":
        paths += arguments.images
    return [path for path in paths if path]


def _list_output_arguments(arguments: Namespace) -> list[Path]:
    if arguments.command == "audit":
        return [arguments.output / file_name for file_name in AUDIT_FILE_NAMES.values()]
    return [path for path in (arguments.output, vars(arguments).get("predictions")) if path]


def _list_export_paths(arguments: Namespace) -> list[Path]:
    if not vars(arguments).get("export"):
        return []
    from ..evaluation._report.export import list_export_paths  # imports scikit-learn

    return list_export_paths(arguments.export)


def _check_not_nested(paths: list[Path]) -> None:
    parent_directories = {
        str(parent).casefold() for path in paths for parent in path.resolve().parents
    }
    for path in paths:
        if str(path.resolve()).casefold() in parent_directories:
            raise ValueError(
                f"The output '{path}' is also the directory of another output; choose another path."
            )


def _check_writable_directory(directory: Path, output_path: Path) -> None:
    directory = directory.resolve()
    existing_ancestor = next(path for path in (directory, *directory.parents) if path.exists())
    if not (existing_ancestor.is_dir() and os.access(existing_ancestor, os.W_OK)):
        raise OSError(
            f"Cannot write to '{output_path}': '{existing_ancestor}' is not a writable directory."
        )


def _check_file_type(path: Path) -> None:
    """Protect images and weights, which a run may read late, or only through native code."""
    if not _is_regular_file(path):
        return
    resolved_path = path.resolve()
    if is_image_file(resolved_path) or ".safetensors" in (path.suffix, resolved_path.suffix):
        raise FileExistsError(
            f"The output '{path}' would overwrite an image or a weights file; choose another path."
        )


def _is_regular_file(path: Path) -> bool:
    return path.is_file() and not is_stream(path)


def _is_from_earlier_export(path: Path) -> bool:
    """Return whether the files that an export writes together with `path` exist too."""
    sibling_names = list(_COMMON_EXPORT_FILE_NAMES)
    if path.suffix in (".csv", ".tex") and path.name not in sibling_names:
        sibling_names += [f"{path.stem}.csv", f"{path.stem}.tex"]
    return all(path.with_name(file_name).exists() for file_name in sibling_names)
