"""Run all jobs on one batch of images: read, look up, decode, compute and store."""

import threading
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._cache.array_store import ArrayStore
from .._cache.store import open_store
from .._duplicates.fingerprint_recorder import THUMBNAIL_SIZE, FingerprintRecorder
from .._images.decoded_image import DecodedImage, PlainJpeg
from .._images.decoding import resize_image
from .._images.references import ImageRef
from .._images.sources import Size
from .._parallel.thread_limits import run_concurrently
from .job import Accelerator, Batch, Job

if TYPE_CHECKING:
    from torch import Tensor

OutputsByJob = dict[str, dict[int, np.ndarray]]  # by job key, and then by image index


class JobGraph:
    """The requested jobs and their dependencies, deduplicated by key, with their array stores."""

    def __init__(self, requested_jobs: list[Job]) -> None:
        self.requested_jobs = requested_jobs
        self.levels: list[dict[str, Job]] = []  # a job depends only on jobs in earlier levels
        self.array_stores: dict[str, ArrayStore] = {}  # by job key, for jobs that have a cache
        for job in requested_jobs:
            self._add_job(job)
        self.all_jobs = [job for level in self.levels for job in level.values()]
        self._ready_jobs: dict[str, Job] = {}
        self._setup_lock = threading.Lock()

    def get_ready_job(self, job: Job) -> Job:
        """Return the job with the key of `job`, calling its `setup` once for all threads."""
        if job.key not in self._ready_jobs:
            with self._setup_lock:
                if job.key not in self._ready_jobs:
                    job.setup()
                    self._ready_jobs[job.key] = job
        return self._ready_jobs[job.key]

    def get_accelerator(self, job: Job) -> Accelerator | None:
        """Return the accelerator of `job`, which is known only after its `setup`."""
        return self.get_ready_job(job).accelerator

    def _add_job(self, job: Job) -> int:
        """Add `job` after its dependencies, and return the index of its level."""
        level_index = 0 if job.dependency is None else self._add_job(job.dependency) + 1
        if level_index == len(self.levels):
            self.levels.append({})
        self.levels[level_index].setdefault(job.key, job)
        if job.key not in self.array_stores:
            store = open_store(job.cache)
            if store is not None:
                self.array_stores[job.key] = ArrayStore(store, job.key, job.dtype)
        return level_index


@dataclass
class _PendingInputs:
    """The images that one job must compute, all decoded on the same device."""

    indices: list[int] = field(default_factory=list)
    pixels: Any = field(default_factory=list)  # as `Batch.pixels`, possibly with unused rows
    shapes: list[Size] = field(default_factory=list)


class _DeviceImage(NamedTuple):
    """A JPEG image that is to be decoded on `accelerator`."""

    image_index: int
    image: DecodedImage
    missing_jobs: list[Job]
    accelerator: Accelerator

    @property
    def jpeg(self) -> PlainJpeg:
        assert self.image.jpeg is not None  # checked by `BatchExecutor._find_decoder`
        return self.image.jpeg


class BatchExecutor:
    """Processes one batch of images on the calling thread."""

    def __init__(
        self,
        job_graph: JobGraph,
        refs_by_index: dict[int, ImageRef],
        retained_outputs: OutputsByJob,
        recorder: FingerprintRecorder | None,
    ) -> None:
        self._job_graph = job_graph
        self._refs_by_index = refs_by_index
        self._retained_outputs = retained_outputs
        self._recorder = recorder
        self._outputs: OutputsByJob = defaultdict(dict)
        self._digest_by_index: dict[int, str] = {}
        # Both are keyed by job key.
        self._host_inputs: dict[str, _PendingInputs] = defaultdict(_PendingInputs)
        self._device_inputs: dict[str, _PendingInputs] = defaultdict(_PendingInputs)
        self._cropped_batches: dict[Hashable, np.ndarray | list[np.ndarray]] = {}

    def run_jobs(
        self, first_index_by_digest: dict[str, int] | None, use_threads: bool
    ) -> OutputsByJob:
        """Return the outputs of all jobs, computing and storing the missing ones.

        Parameters
        ----------
        first_index_by_digest : dict or None
            Shared by all batches. An image whose digest is registered under another index is a
            duplicate, and is not computed. None computes duplicates too.
        use_threads : bool
            Whether independent jobs run on separate threads, for a pass over a single image.
        """
        device_images = []
        for index in self._refs_by_index:
            image, missing_jobs = self._look_up_image(index)
            if missing_jobs and first_index_by_digest is not None:
                first_index = first_index_by_digest.setdefault(self._digest_by_index[index], index)
                if first_index != index:
                    continue
            accelerator = None if image is None else self._find_decoder(image, missing_jobs)
            if image is None or accelerator is None:
                self._decode_on_host(index, image, missing_jobs)
            else:
                device_images.append(_DeviceImage(index, image, missing_jobs, accelerator))
        thumbnails = self._decode_on_device(device_images) if device_images else None

        for level in self._job_graph.levels:
            self._compute_level(level.values(), use_threads)

        if self._recorder is not None and thumbnails is not None:
            # Copying to the host waits for the device, so it follows the jobs.
            host_thumbnails = thumbnails.cpu().numpy()
            for device_image, thumbnail in zip(device_images, host_thumbnails, strict=True):
                ref = self._refs_by_index[device_image.image_index]
                self._recorder.add_thumbnail(ref, device_image.image, thumbnail)
        return self._outputs

    def _look_up_image(self, index: int) -> tuple[DecodedImage | None, list[Job]]:
        """Load the image's cached outputs, and return the image and the jobs that have none.

        The image is None unless its file had to be read, for its digest or for its pixels.
        """
        ref = self._refs_by_index[index]
        has_cache = bool(self._job_graph.array_stores)
        image = None
        if has_cache and ref.known_digest is None:
            image = ref.open(hashed=True)
        missing_jobs = self._load_cached_outputs(index)
        if image is None and any(job.pixels for job in missing_jobs):
            image = ref.open(hashed=has_cache or self._recorder is not None)
            was_overwritten = has_cache and ref.digest != self._digest_by_index[index]
            if was_overwritten:
                missing_jobs = self._load_cached_outputs(index)
        return image, missing_jobs

    def _load_cached_outputs(self, index: int) -> list[Job]:
        """Load the image's retained and cached outputs, and return the jobs that must run."""
        array_stores = self._job_graph.array_stores
        image_digest = self._refs_by_index[index].digest if array_stores else ""
        self._digest_by_index[index] = image_digest
        for job_outputs in self._outputs.values():
            job_outputs.pop(index, None)  # loaded before the file was overwritten

        missing_jobs = {}
        job_queue = list(self._job_graph.requested_jobs)
        for job in job_queue:
            output = self._retained_outputs.get(job.key, {}).get(index)
            array_store = array_stores.get(job.key)
            if output is None and array_store is not None and image_digest in array_store:
                output = array_store.get([image_digest]).get(image_digest)
            if output is not None:
                self._outputs[job.key][index] = output
                continue
            missing_jobs[job.key] = job
            if job.dependency is not None:
                job_queue.append(job.dependency)
        return list(missing_jobs.values())

    def _find_decoder(self, image: DecodedImage, missing_jobs: list[Job]) -> Accelerator | None:
        """Return the accelerator that can decode `image` for all jobs, or None for the host."""
        pixel_jobs = [job for job in missing_jobs if job.pixels]
        if not pixel_jobs:
            return None
        accelerator = self._job_graph.get_accelerator(pixel_jobs[0])
        if accelerator is None or not accelerator.decodes:
            return None
        if not image.jpeg or not image.jpeg.is_baseline or image.operations:
            return None
        for job in pixel_jobs:
            if not isinstance(job.pixels, tuple) or image.get_min_side(job.pixels) is not None:
                return None  # the job needs the original size, or a reduced-size decoding
            if job.crop is not None or self._job_graph.get_accelerator(job) != accelerator:
                return None
        return accelerator

    def _decode_on_host(
        self, index: int, image: DecodedImage | None, missing_jobs: list[Job]
    ) -> None:
        """Add the image to the inputs of each missing job, in that job's pixel format."""
        for job in missing_jobs:
            inputs = self._host_inputs[job.key]
            if image is not None and isinstance(job.pixels, tuple) and job.crop is not None:
                inputs.pixels.append(image.get_crop_source(job.pixels))
                inputs.shapes.append(image.get_shape(job.pixels))
            elif image is not None and isinstance(job.pixels, tuple):
                if not inputs.indices:
                    inputs.pixels = self._allocate_buffer(job, job.pixels)
                inputs.pixels[len(inputs.indices)] = image.get_pixels(job.pixels)
                inputs.shapes.append(image.get_shape(job.pixels))
            elif image is not None and job.pixels:
                original_pixels = image.get_pixels()
                inputs.pixels.append(original_pixels)
                inputs.shapes.append(original_pixels.shape[:2])
            inputs.indices.append(index)
        if self._recorder is not None and image is not None:
            self._recorder.add_image(self._refs_by_index[index], image)

    def _allocate_buffer(self, job: Job, image_size: Size) -> np.ndarray:
        buffer_shape = (len(self._refs_by_index), *image_size, 3)
        accelerator = self._job_graph.get_accelerator(job)
        if accelerator is None:
            return np.empty(buffer_shape, np.uint8)
        return accelerator.allocate_buffer(buffer_shape)

    def _decode_on_device(self, device_images: list[_DeviceImage]) -> Tensor | None:
        """Add the images to their jobs' inputs, and return thumbnails if the recorder needs any."""
        jobs_by_key = {job.key: job for item in device_images for job in item.missing_jobs}
        size_by_job_key = {
            job_key: job.pixels
            for job_key, job in jobs_by_key.items()
            if isinstance(job.pixels, tuple)
        }
        image_sizes = set(size_by_job_key.values())
        needs_thumbnails = self._needs_thumbnails(device_images)
        if needs_thumbnails:
            image_sizes.add(THUMBNAIL_SIZE)

        pixels_by_size = None
        accelerators = {item.accelerator for item in device_images}
        if len(accelerators) == 1:
            jpeg_contents = [item.jpeg.content for item in device_images]
            pixels_by_size = accelerators.pop().decode(jpeg_contents, image_sizes)
        if pixels_by_size is None:
            for item in device_images:
                self._decode_on_host(item.image_index, item.image, item.missing_jobs)
            return None

        batch_indices_by_job_key = defaultdict(list)
        for batch_index, item in enumerate(device_images):
            for job in item.missing_jobs:
                inputs = self._device_inputs[job.key]
                inputs.indices.append(item.image_index)
                inputs.shapes.append(item.jpeg.shape)
                batch_indices_by_job_key[job.key].append(batch_index)
        for job_key, image_size in size_by_job_key.items():
            pixels = pixels_by_size[image_size]
            batch_indices = batch_indices_by_job_key[job_key]
            if len(batch_indices) < len(pixels):
                pixels = pixels[batch_indices]
            self._device_inputs[job_key].pixels = pixels
        return pixels_by_size[THUMBNAIL_SIZE] if needs_thumbnails else None

    def _needs_thumbnails(self, device_images: list[_DeviceImage]) -> bool:
        """Return whether the recorder lacks the fingerprint of any of the images."""
        if self._recorder is None:
            return False
        refs = [self._refs_by_index[item.image_index] for item in device_images]
        return any(ref.source_digest not in self._recorder for ref in refs)

    def _compute_level(self, jobs: Iterable[Job], use_threads: bool) -> None:
        """Run jobs that are independent of each other on their pending inputs."""
        tasks = []
        for job in jobs:
            for inputs_by_job_key in (self._device_inputs, self._host_inputs):
                if job.key in inputs_by_job_key:
                    tasks.append((job, inputs_by_job_key[job.key]))
        if use_threads and len(tasks) > 1:
            run_concurrently([partial(self._run_tasks, [task]) for task in tasks])
        else:
            self._run_tasks(tasks)

    def _run_tasks(self, tasks: list[tuple[Job, _PendingInputs]]) -> None:
        """Start the accelerator's jobs first and collect them last, to overlap with the host's."""
        accelerator_first = sorted(
            tasks, key=lambda task: self._job_graph.get_accelerator(task[0]) is None
        )
        started_tasks = []
        for job, inputs in accelerator_first:
            batch = self._make_batch(job, inputs)
            lazy_outputs = self._job_graph.get_ready_job(job).compute(batch)
            started_tasks.append((job, inputs.indices, lazy_outputs))
        for job, indices, lazy_outputs in reversed(started_tasks):
            self._store_outputs(job, dict(zip(indices, lazy_outputs, strict=True)))

    def _make_batch(self, job: Job, inputs: _PendingInputs) -> Batch:
        dependency_outputs = []
        pixels = inputs.pixels
        if job.dependency is not None:
            output_by_index = self._outputs[job.dependency.key]
            dependency_outputs = [output_by_index[index] for index in inputs.indices]
            if job.crop is not None:
                # Jobs with equal windows and sizes share one resized batch.
                crop_key = (job.dependency.key, job.crop, job.pixels, *inputs.indices)
                if crop_key not in self._cropped_batches:
                    windows = list(map(job.crop.apply, pixels, dependency_outputs))
                    self._cropped_batches[crop_key] = self._convert_to_job_format(job, windows)
                pixels = self._cropped_batches[crop_key]
        return Batch(pixels[: len(inputs.indices)], inputs.shapes, dependency_outputs)

    def _convert_to_job_format(
        self, job: Job, images: list[np.ndarray]
    ) -> np.ndarray | list[np.ndarray]:
        if not isinstance(job.pixels, tuple):
            return [np.ascontiguousarray(pixels) for pixels in images]
        batch_buffer = self._allocate_buffer(job, job.pixels)
        for batch_index, pixels in enumerate(images):
            batch_buffer[batch_index] = resize_image(pixels, job.pixels)
        return batch_buffer

    def _store_outputs(self, job: Job, output_by_index: dict[int, np.ndarray]) -> None:
        self._outputs[job.key].update(output_by_index)
        array_store = self._job_graph.array_stores.get(job.key)
        if array_store is not None:
            array_store.put(
                {self._digest_by_index[index]: output for index, output in output_by_index.items()}
            )
