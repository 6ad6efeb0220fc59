"""`skfuse segment`: write masks, their measurements and, optionally, overlays."""

import hashlib
import zipfile
from argparse import Namespace
from importlib.metadata import version
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator

from ... import HybridSegmenter
from ..._images.references import ImageRef
from ..._masks.overlay import PREDICTED_COLOR, render_overlay
from ..._parallel.mapping import map_in_threads
from ..._utils.files import write_atomically
from ..._utils.hashing import compute_digest, compute_file_digest
from ..._utils.overwrite_guard import ignore_reads, register_inputs, register_outputs
from ..._utils.traversal import get_final_estimator
from ..batch_processing import (
    expand_paths,
    list_input_images,
    process_readable_images,
    report_results,
)
from ..model_options import load_model
from ..outputs import check_output_file
from .mask_metadata import MaskMetadata, hash_mask, is_segment_output, write_mask_with_metadata
from .measurement_table import MeasurementTable, Row, make_measurer
from .plan import SegmentationPlanner, SegmentationTask, hash_path

_BATCH_SIZE = 64
_OVERLAY_SIDE_LENGTH = 1024


def run_segment(arguments: Namespace) -> int:
    """Write a mask and a row of measurements for each readable image that lacks them."""
    model, model_digest = _load_segmenter(arguments)
    settings = (model_digest, arguments.threshold, arguments.mm_per_pixel, version("skfuse"))
    settings_digest = compute_digest(settings)
    measurement_table = MeasurementTable(arguments.output / "measurements.csv")
    image_paths = _find_images(arguments, measurement_table.path)
    register_inputs(image_paths)
    register_outputs([measurement_table.path])
    check_output_file(measurement_table.path)
    planner = SegmentationPlanner(arguments, settings_digest, measurement_table.read_rows())
    tasks = planner.prepare_tasks(image_paths)

    pending_paths = [task.image_path for task in tasks if task.measurements is None]
    skipped_count = len(tasks) - len(pending_paths)
    if skipped_count:
        print(f"{skipped_count:,} images already have up-to-date masks.", flush=True)
    runner = _TaskRunner(model, tasks, arguments.mm_per_pixel, settings_digest)
    try:
        error_messages = process_readable_images(runner.run_batch, pending_paths, _BATCH_SIZE)
    finally:  # an interrupted run keeps the rows of the masks that it wrote
        measurements = {task.image_cell: task.measurements for task in tasks if task.measurements}
        if measurements:
            measurement_table.update_rows(measurements)
    return report_results(arguments.output, len(tasks), error_messages)


class _TaskRunner:
    """Segments and measures images, and writes their masks and overlays."""

    def __init__(
        self,
        model: BaseEstimator,
        tasks: list[SegmentationTask],
        mm_per_pixel: float | None,
        settings_digest: str,
    ) -> None:
        self._model = model
        self._tasks = {task.image_path: task for task in tasks}
        self._measurer = make_measurer(mm_per_pixel)
        self._settings_digest = settings_digest

    def run_batch(self, image_paths: list[Path]) -> None:
        masks = self._model.predict(image_paths)
        measurements = self._measurer.transform(image_paths, masks)
        text_table = measurements.astype(str).where(measurements.notna(), "")
        measurement_rows = text_table.to_dict("records")
        image_results = zip(image_paths, masks, measurement_rows, strict=True)
        list(map_in_threads(lambda result: self._write_outputs(*result), image_results, None))

    def _write_outputs(self, image_path: Path, mask: np.ndarray, row: Row) -> None:
        task = self._tasks[image_path]
        overlay_content = b""
        if task.overlay_path:
            overlay_content = render_overlay(
                ImageRef(image_path), [(mask, PREDICTED_COLOR)], _OVERLAY_SIDE_LENGTH
            )
        metadata = MaskMetadata(
            path_digest=hash_path(image_path),
            row_digest=compute_digest(task.image_cell),
            image_digest=compute_file_digest(image_path),
            settings_digest=self._settings_digest,
            mask_digest=hash_mask(mask),
            overlay_digest=hashlib.sha256(overlay_content).hexdigest() if overlay_content else None,
            measurements=row,
        )
        # The mask comes first, so that a later run recognizes the overlay as an output.
        write_mask_with_metadata(mask, metadata, task.mask_path)
        task.measurements = row
        if task.overlay_path:
            with write_atomically(task.overlay_path) as file:
                file.write(overlay_content)


def _load_segmenter(arguments: Namespace) -> tuple[BaseEstimator, str]:
    """Return the model that the first path names, or else the bundled one, and its digest."""
    first_path, *other_paths = arguments.images
    if first_path.suffix == ".skfuse" or _is_archive(first_path):
        if not other_paths:
            raise ValueError(f"Expected image paths after the model file '{first_path}'.")
        arguments.model = first_path
        arguments.images = other_paths
        model = load_model(arguments, "segmenter")
        model_digest = compute_file_digest(first_path)
    else:
        model = HybridSegmenter.pretrained(device=arguments.device, cache=arguments.cache)
        model_digest = model.weights_digest_
    if arguments.threshold is not None:
        get_final_estimator(model).set_params(threshold=arguments.threshold)
    return model, model_digest


def _is_archive(path: Path) -> bool:
    with ignore_reads():  # a shell wildcard may have put an earlier output first
        return zipfile.is_zipfile(path)


def _find_images(arguments: Namespace, table_path: Path) -> list[Path]:
    """List the input images, without the earlier outputs that a shell wildcard includes."""
    input_paths = []
    for path in arguments.images:
        if path.resolve() == arguments.output.resolve() and path.is_dir():
            is_output = not list_input_images(path)
        else:
            is_output = path.absolute() == table_path.absolute() or is_segment_output(path)
        if not is_output:
            input_paths.append(path)
    if not input_paths:
        raise FileNotFoundError(f"There are no images to segment in '{arguments.images[0]}'.")
    return expand_paths(input_paths)
