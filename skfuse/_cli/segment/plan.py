"""Decide where `skfuse segment` writes each mask, and which masks are already up to date."""

import os
from argparse import Namespace
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ..._utils.hashing import compute_digest, compute_file_digest
from ..._utils.overwrite_guard import ignore_reads, register_outputs
from ..outputs import check_output_file
from .mask_metadata import (
    MASK_SUFFIX,
    MaskMetadata,
    get_overlay_path,
    is_mask_unmodified,
    read_mask_metadata,
)
from .measurement_table import Row, format_image_cell


@dataclass
class SegmentationTask:
    """The outputs of one image. `measurements` is None until they are all written."""

    image_path: Path
    image_cell: str
    mask_path: Path
    overlay_path: Path | None = None
    measurements: Row | None = None


def hash_path(image_path: Path) -> str:
    """Return a digest of an image's location that does not depend on the working directory."""
    return compute_digest(str(_resolve_directory(image_path)))


class SegmentationPlanner:
    """Assign output paths that belong to no other image, and check that they may be written."""

    def __init__(self, arguments: Namespace, settings_digest: str, rows: list[Row]) -> None:
        self._arguments = arguments
        self._settings_digest = settings_digest
        self._input_directories = [path.resolve() for path in arguments.images if path.is_dir()]
        self._assigned_paths: set[str] = set()
        self._cells_by_digest = {compute_digest(row["image"]): row["image"] for row in rows}
        self._cells_by_stem: dict[str, dict[Path, str]] = defaultdict(dict)
        for row in rows:
            image_path = _resolve_directory(Path(row["image"].removeprefix("'")))
            self._cells_by_stem[image_path.stem.casefold()][image_path] = row["image"]

    def prepare_tasks(self, image_paths: list[Path]) -> list[SegmentationTask]:
        """Return a task for each image, or raise before anything is written."""
        tasks = []
        for image_path, directory_depth in _choose_directory_depths(image_paths).items():
            candidate_paths = self._list_mask_paths(image_path)
            existing_masks = {path: read_mask_metadata(path) for path in candidate_paths}
            task = self._resume_task(image_path, existing_masks)
            if task is None:
                task = self._create_task(
                    image_path, candidate_paths[directory_depth:], existing_masks
                )
            self._assigned_paths.add(str(task.mask_path).casefold())
            if task.measurements is None:
                _register_task_outputs(task)
            tasks.append(task)
        return tasks

    def _list_mask_paths(self, image_path: Path) -> list[Path]:
        """List the possible mask paths: under 0, 1, 2, ... of the image's parent directories."""
        directory_names = _get_directory(image_path).parts[1:]
        file_name = image_path.stem + MASK_SUFFIX
        return [
            self._arguments.output.joinpath(*directory_names[start_index:], file_name)
            for start_index in range(len(directory_names), -1, -1)
        ]

    def _resume_task(
        self, image_path: Path, existing_masks: dict[Path, MaskMetadata | None]
    ) -> SegmentationTask | None:
        """Return the task of an image that has a mask from an earlier run; otherwise None."""
        for mask_path, metadata in existing_masks.items():
            if metadata is None or not _is_mask_of(image_path, metadata):
                continue
            image_cell = self._cells_by_digest.get(metadata.row_digest)
            if not image_cell:
                image_cell = _choose_image_cell(image_path, existing_masks)
            task = SegmentationTask(image_path, image_cell, mask_path)
            self._check_earlier_outputs(task, metadata)
            return task
        return None

    def _check_earlier_outputs(self, task: SegmentationTask, metadata: MaskMetadata) -> None:
        """Mark the task as done if its outputs are up to date, or else check them as outputs."""
        overlay_path = get_overlay_path(task.mask_path)
        has_earlier_overlay = metadata.overlay_digest is not None and overlay_path.exists()
        if (
            self._arguments.overlays or has_earlier_overlay
        ):  # an earlier overlay must stay up to date
            task.overlay_path = overlay_path
        image_digest = _hash_file(task.image_path)
        if image_digest is None:  # reported later, with the other unreadable images
            return
        is_mask_current = (
            metadata.image_digest == image_digest
            and metadata.settings_digest == self._settings_digest
            and is_mask_unmodified(task.mask_path, metadata)
        )
        if not is_mask_current:
            self._check_overwrite(task.mask_path, "was edited, or its image or options changed")
        is_overlay_current = (
            has_earlier_overlay and _hash_file(overlay_path) == metadata.overlay_digest
        )
        if is_mask_current and (is_overlay_current or not self._arguments.overlays):
            task.measurements = metadata.measurements
        elif has_earlier_overlay:
            self._check_overwrite(overlay_path, "differs from the overlay that was written")
        elif task.overlay_path:
            self._check_unknown_file(overlay_path)

    def _create_task(
        self,
        image_path: Path,
        candidate_paths: list[Path],
        existing_masks: dict[Path, MaskMetadata | None],
    ) -> SegmentationTask:
        same_stem_cells = self._cells_by_stem[image_path.stem.casefold()]
        resolved_path = _resolve_directory(image_path)
        existing_cell = same_stem_cells.get(resolved_path)
        has_same_stem_row = any(path != resolved_path for path in same_stem_cells)
        for mask_path in candidate_paths:
            if str(mask_path).casefold() in self._assigned_paths or existing_masks[mask_path]:
                continue
            if has_same_stem_row and mask_path.exists():  # may be that image's edited mask
                continue
            image_cell = _choose_image_cell(image_path, existing_masks, existing_cell)
            task = SegmentationTask(image_path, image_cell, mask_path)
            is_earlier_output = existing_cell is not None and mask_path.exists()
            self._check_unknown_file(mask_path, is_earlier_output)
            if self._arguments.overlays:
                task.overlay_path = get_overlay_path(mask_path)
                self._check_unknown_file(task.overlay_path, is_earlier_output)
            return task
        raise FileExistsError(
            f"Cannot write the mask of '{image_path}': '{candidate_paths[0]}' belongs to another "
            "image. Choose another output directory."
        )

    def _check_unknown_file(self, path: Path, is_earlier_output: bool = False) -> None:
        """Check an output path for a file without metadata, such as a manual annotation."""
        if not path.is_file():
            return
        is_input = any(map(path.resolve().is_relative_to, self._input_directories))
        if is_input and not is_earlier_output:
            raise FileExistsError(
                f"'{path}' is in an input directory, and 'skfuse segment' did not write it; move "
                "it, or choose another output directory."
            )
        self._check_overwrite(path, "already exists")

    def _check_overwrite(self, path: Path, reason: str) -> None:
        if not self._arguments.overwrite:
            raise FileExistsError(
                f"'{path}' {reason}; choose another output directory, or pass --overwrite."
            )


def _register_task_outputs(task: SegmentationTask) -> None:
    output_paths = [path for path in (task.mask_path, task.overlay_path) if path]
    register_outputs(output_paths)
    for path in output_paths:
        check_output_file(path)


def _choose_directory_depths(image_paths: list[Path]) -> dict[Path, int]:
    """Return how many parent directories each mask keeps: none, unless two images share a stem."""
    if len({path.stem.casefold() for path in image_paths}) == len(image_paths):
        return dict.fromkeys(image_paths, 0)
    directories = {path: _get_directory(path) for path in image_paths}
    paths_by_name: dict[str, Path] = {}
    for path, directory in directories.items():
        other_path = paths_by_name.setdefault(str(directory / path.stem).casefold(), path)
        if other_path != path:
            raise ValueError(f"'{other_path}' and '{path}' have the same mask path; rename one.")
    common_depth = len(Path(os.path.commonpath(list(directories.values()))).parts)
    return {path: len(directory.parts) - common_depth for path, directory in directories.items()}


def _choose_image_cell(
    image_path: Path, existing_masks: dict[Path, MaskMetadata | None], image_cell: str | None = None
) -> str:
    """Return `image_cell` or the given path, or the absolute path if another image has that row.

    Two images have the same relative path when commands run in different working directories.
    """
    image_cell = image_cell or format_image_cell(image_path)
    for metadata in filter(None, existing_masks.values()):
        if metadata.row_digest == compute_digest(image_cell) and not _is_mask_of(
            image_path, metadata
        ):
            return format_image_cell(_resolve_directory(image_path))
    return image_cell


def _is_mask_of(image_path: Path, metadata: MaskMetadata) -> bool:
    if metadata.path_digest == hash_path(image_path):
        return True
    # The images may have been moved together with the working directory.
    has_same_cell = metadata.row_digest == compute_digest(format_image_cell(image_path))
    return has_same_cell and metadata.image_digest == _hash_file(image_path)


def _hash_file(path: Path) -> str | None:
    try:
        with ignore_reads():
            return compute_file_digest(path)
    except OSError, ValueError:
        return None


def _get_directory(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute().parent))


def _resolve_directory(path: Path) -> Path:
    return path.parent.resolve() / path.name
