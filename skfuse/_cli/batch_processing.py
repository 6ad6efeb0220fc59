"""File discovery and batch processing for `skfuse predict` and `skfuse segment`."""

from collections.abc import Callable
from pathlib import Path

from .._cache.store import READ_ONLY
from .._duplicates.inspection import inspect_images
from .._images.references import as_refs
from .._parallel.mapping import iter_batches
from .._utils.progress import make_progress_bar, suppress_progress_bars
from ..datasets._discovery.files import list_files
from ..datasets._discovery.mask_pairing import index_images_and_masks, warn_about_derived_images
from .messages import print_diagnostic
from .segment.mask_metadata import MASK_SUFFIX, OVERLAY_SUFFIX, get_mask_path

type BatchFunction = Callable[[list[Path]], None]


def expand_paths(paths: list[Path]) -> list[Path]:
    """Replace each directory with the input images under it, and remove repeated paths."""
    warn_about_derived_images([path for path in paths if path.is_file()])
    image_paths = []
    for path in paths:
        if not path.is_dir():
            image_paths.append(path)
            continue
        directory_images = list_input_images(path)
        if not directory_images:
            raise FileNotFoundError(f"There are no images under '{path}'.")
        image_paths += directory_images
    return list(dict.fromkeys(image_paths))


def list_input_images(directory: Path) -> list[Path]:
    """List the images other than masks and overlays, as paths that start with `directory`."""
    files = [file for file in list_files(directory) if not _has_segment_output_name(file)]
    absolute_directory = directory.expanduser().absolute()
    absolute_paths = index_images_and_masks(files).image_paths
    return [directory / path.relative_to(absolute_directory) for path in absolute_paths]


def process_readable_images(
    process_batch: BatchFunction, image_paths: list[Path], batch_size: int
) -> list[str]:
    """Call `process_batch` on each batch, and return an error message for each unreadable image."""
    error_messages = []
    with (
        make_progress_bar(len(image_paths), "Predicting", True) as progress_bar,
        suppress_progress_bars(),
    ):
        for batch_paths in iter_batches(image_paths, batch_size):
            try:
                process_batch(batch_paths)
            except OSError, ValueError:
                error_messages += _retry_readable_images(process_batch, batch_paths)
            progress_bar.update(len(batch_paths))
    return error_messages


def report_results(
    output_path: Path, image_count: int, error_messages: list[str], unit: str = "images"
) -> int:
    """Print the errors and the number of images written, and return the exit status."""
    for message in error_messages:
        print_diagnostic("error", message)
    written_count = image_count - len(error_messages)
    if written_count:
        print(f"Wrote {written_count:,} of {image_count:,} {unit} to {output_path}")
    else:
        print("Wrote nothing")
    return 1 if error_messages else 0


def _retry_readable_images(process_batch: BatchFunction, batch_paths: list[Path]) -> list[str]:
    """Process a failed batch again without its unreadable images, and return their errors."""
    readable_paths = []
    error_messages = []
    inspection_results = inspect_images(as_refs(batch_paths), READ_ONLY)
    for path, inspection_result in zip(batch_paths, inspection_results, strict=True):
        if isinstance(inspection_result, Exception):
            error_messages.append(str(inspection_result))
        else:
            readable_paths.append(path)
    if readable_paths:
        process_batch(readable_paths)
    return error_messages


def _has_segment_output_name(file: Path) -> bool:
    if file.name.endswith(OVERLAY_SUFFIX):
        return get_mask_path(file).exists()
    return file.name.endswith(MASK_SUFFIX)
