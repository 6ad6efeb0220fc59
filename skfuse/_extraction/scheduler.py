"""Run any number of jobs in one pass over the files, computing only the cache misses."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from .._duplicates.fingerprint_recorder import FingerprintRecorder
from .._images.references import ImageRef
from .._parallel.mapping import iter_batches, map_in_threads, resolve_thread_count
from .._parallel.thread_limits import make_thread_initializer
from .._utils.progress import make_progress_bar
from .batch_executor import BatchExecutor, JobGraph, OutputsByJob
from .job import Job
from .shard_locks import ShardLocks

ImageOutputs = tuple[int, list[np.ndarray]]  # an image's index, and its output from each job

_DEFAULT_BATCH_SIZE = 8  # if no job has a `batch_size`
_LOOKUP_WINDOW_SIZE = 512  # images whose cached outputs are loaded at once


class ExtractionScheduler:
    """Schedules jobs on the images of one call, and hashes each file at most once.

    Parameters
    ----------
    refs : sequence of ImageRef
        The images.
    label : str
        The label of the progress bar.
    verbose : bool
        Whether to show the progress bar.
    recorder : FingerprintRecorder, optional
        Receives each image that is opened.
    """

    def __init__(
        self,
        refs: Sequence[ImageRef],
        label: str,
        verbose: bool,
        *,
        recorder: FingerprintRecorder | None = None,
    ) -> None:
        self.refs = [ref.pin_digest() for ref in refs]
        self.label = label
        self.verbose = verbose
        self.recorder = recorder
        self._upcoming_jobs: list[Job] = []
        self._retained_outputs: OutputsByJob = defaultdict(dict)

    def add_upcoming_job(self, job: Job) -> None:
        """Run `job` in `sample_outputs` too, so that it need not decode those images again."""
        self._upcoming_jobs.append(job)

    def sample_outputs(self, job: Job, indices: list[int]) -> list[np.ndarray]:
        """Return the outputs of `job` for a few images, and retain them for later passes."""
        all_jobs = [job, *self._upcoming_jobs]
        sampled_outputs = self._retained_outputs[job.key]
        missing_indices = [index for index in indices if index not in sampled_outputs]
        for index, outputs in self.iter_outputs(all_jobs, missing_indices):
            for source_job, output in zip(all_jobs, outputs, strict=True):
                self._retained_outputs[source_job.key][index] = output
        return [sampled_outputs[index] for index in indices]

    def compute_matrices(self, jobs: list[Job]) -> list[np.ndarray]:
        """Return an array of shape (n_images, *output_shape) for each job."""
        image_count = len(self.refs)
        matrices: list[np.ndarray] = []
        # The matrices contain every output anyway, so a larger window costs little memory.
        for index, outputs in self.iter_outputs(jobs, window_size=16 * _LOOKUP_WINDOW_SIZE):
            if not matrices:
                matrices = [
                    np.empty((image_count, *output.shape), output.dtype) for output in outputs
                ]
            for matrix, output in zip(matrices, outputs, strict=True):
                matrix[index] = output
        return matrices

    def iter_outputs(
        self,
        jobs: list[Job],
        indices: Sequence[int] | None = None,
        window_size: int = _LOOKUP_WINDOW_SIZE,
    ) -> Iterator[ImageOutputs]:
        """Yield the outputs for `indices`, by default of all images, in arbitrary order."""
        if indices is None:
            indices = range(len(self.refs))
        job_graph = JobGraph(jobs)
        with make_progress_bar(len(indices), self.label, self.verbose) as progress_bar:
            missing_indices = []
            for window_indices in iter_batches(indices, window_size):
                cached_outputs = self._load_cached_outputs(job_graph, window_indices)
                complete, incomplete_indices = _split_complete(jobs, cached_outputs, window_indices)
                missing_indices += incomplete_indices
                yield from complete
                progress_bar.update(len(complete))

            # The first round defers the duplicates of an image. The second finds them cached.
            defer_duplicates = bool(job_graph.array_stores)
            while missing_indices:
                round_indices = missing_indices
                missing_indices = []
                for batch_indices, outputs in self._run_batches(
                    job_graph, round_indices, defer_duplicates
                ):
                    complete, incomplete_indices = _split_complete(jobs, outputs, batch_indices)
                    missing_indices += incomplete_indices
                    yield from complete
                    progress_bar.update(len(complete))
                defer_duplicates = False

    def _load_cached_outputs(self, job_graph: JobGraph, indices: list[int]) -> OutputsByJob:
        """Return the retained and cached outputs that are available without reading an image."""
        digest_by_index = {}
        if job_graph.array_stores:
            for index in indices:
                image_digest = self.refs[index].known_digest
                if image_digest:
                    digest_by_index[index] = image_digest

        outputs_by_job: OutputsByJob = {}
        for job in job_graph.requested_jobs:
            retained_outputs = self._retained_outputs[job.key]
            job_outputs = {
                index: retained_outputs[index] for index in indices if index in retained_outputs
            }
            array_store = job_graph.array_stores.get(job.key)
            if array_store is not None:
                output_by_digest = array_store.get(
                    digest for index, digest in digest_by_index.items() if index not in job_outputs
                )
                for index, image_digest in digest_by_index.items():
                    if image_digest in output_by_digest:
                        job_outputs.setdefault(index, output_by_digest[image_digest])
            outputs_by_job[job.key] = job_outputs
        return outputs_by_job

    def _run_batches(
        self, job_graph: JobGraph, indices: list[int], defer_duplicates: bool
    ) -> Iterator[tuple[list[int], OutputsByJob]]:
        """Run the jobs on a pool of threads, and yield the indices and outputs of each batch."""
        thread_count, batch_size = _choose_parallelism(job_graph.all_jobs, len(indices))
        for job in job_graph.all_jobs:
            job.pending_image_count = len(indices)
        run_batch = partial(
            self._run_batch,
            job_graph,
            first_index_by_digest={} if defer_duplicates else None,
            run_jobs_concurrently=len(indices) == 1,
        )
        refs_by_index = {index: self.refs[index] for index in indices}
        shard_locks = ShardLocks(refs_by_index, list(job_graph.array_stores.values()))
        with closing(shard_locks):
            while shard_locks.has_pending_shards():
                batches = iter_batches(shard_locks.iter_locked_indices(), batch_size)
                for batch_indices, outputs in map_in_threads(
                    run_batch,
                    batches,
                    thread_count,
                    initializer=make_thread_initializer(thread_count),
                ):
                    shard_locks.mark_finished(batch_indices)
                    yield batch_indices, outputs

    def _run_batch(
        self,
        job_graph: JobGraph,
        indices: list[int],
        *,
        first_index_by_digest: dict[str, int] | None,
        run_jobs_concurrently: bool,
    ) -> tuple[list[int], OutputsByJob]:
        refs_by_index = {index: self.refs[index] for index in indices}
        executor = BatchExecutor(job_graph, refs_by_index, self._retained_outputs, self.recorder)
        return indices, executor.run_jobs(first_index_by_digest, run_jobs_concurrently)


def _choose_parallelism(jobs: list[Job], image_count: int) -> tuple[int, int]:
    """Return a thread count and a batch size that every job allows, and that idle no thread."""
    max_thread_count = min(resolve_thread_count(job.n_jobs) for job in jobs)
    thread_count = min(max_thread_count, image_count)
    batch_sizes = [job.batch_size for job in jobs if job.batch_size]
    max_batch_size = min(batch_sizes, default=_DEFAULT_BATCH_SIZE)
    return thread_count, min(max_batch_size, math.ceil(image_count / thread_count))


def _split_complete(
    jobs: list[Job], outputs_by_job: OutputsByJob, indices: list[int]
) -> tuple[list[ImageOutputs], list[int]]:
    """Return the images that have an output from every job, and the indices of the others."""
    job_outputs = [outputs_by_job[job.key] for job in jobs]
    complete_outputs = []
    incomplete_indices = []
    for index in indices:
        if all(index in outputs for outputs in job_outputs):
            complete_outputs.append((index, [outputs[index] for outputs in job_outputs]))
        else:
            incomplete_indices.append(index)
    return complete_outputs, incomplete_indices
