"""CPU time of the presets' networks in each engine, and the latency of a long-running server.

Run with OMP_NUM_THREADS=1.
"""

import gc
import io
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from sklearn.pipeline import make_pipeline

from skfuse import CNNEmbedder, FusedClassifier, HybridSegmenter, load, save
from skfuse._embedding.base import BaseEmbedder
from skfuse._extraction.job import Batch
from skfuse._images.references import as_refs
from skfuse._presets.blocks import make_image_blocks
from skfuse._segmentation.jobs import LogitsJob
from skfuse._torch.jobs import NetworkJob

from .common import list_full_size_jpegs, print_table, run_parts

BATCH_SIZE = 8
RUN_COUNT = 4
REQUEST_COUNT = 3000
WINDOW_SIZE = 500  # requests


def make_network_jobs(paths: list[Path]) -> dict[str, NetworkJob]:
    """Return the jobs of the bundled segmenter and of the networks of "accurate"."""
    jobs: dict[str, NetworkJob] = {"segmenter": LogitsJob(HybridSegmenter.pretrained(device="cpu"))}
    for name, block in make_image_blocks("accurate", "cpu", 0):
        if isinstance(block, BaseEmbedder):
            jobs[name] = block.fit(paths)._make_job()
    return jobs


def make_batch(job: NetworkJob, paths: list[Path]) -> Batch:
    """Return the input of `job`, with the outputs of its dependency."""
    pixels = np.stack([ref.load(job.image_size) for ref in as_refs(paths)])
    dependency_outputs = []
    if isinstance(job.dependency, NetworkJob):
        job.dependency.setup()
        dependency_outputs = list(job.dependency.compute(make_batch(job.dependency, paths)))
    return Batch(pixels, [job.image_size] * len(paths), dependency_outputs)


def time_engine(job: NetworkJob, batch: Batch, uses_runtime: bool) -> tuple[float, np.ndarray]:
    """Return the best CPU milliseconds for each image, and the outputs."""
    job.allows_onnx_runtime = uses_runtime
    job.setup()
    durations = []
    for _ in range(RUN_COUNT):
        start_time = time.process_time()
        outputs = np.array(list(job.compute(batch)))
        durations.append(time.process_time() - start_time)
    return 1000 * min(durations) / len(outputs), outputs


def measure_engines(data_directory: Path) -> None:
    """Time each network in torch and in ONNX Runtime, on one batch of real images."""
    paths = list_full_size_jpegs(data_directory)[:BATCH_SIZE]
    rows = []
    for name, job in make_network_jobs(paths).items():
        batch = make_batch(job, paths)
        torch_milliseconds, expected = time_engine(job, batch, uses_runtime=False)
        runtime_milliseconds, actual = time_engine(job, batch, uses_runtime=True)
        difference = np.abs(actual - expected).max() / expected.std()
        rows.append((name, torch_milliseconds, runtime_milliseconds, f"{difference:.0e}"))
    header = ["Network", "torch", "ONNX Runtime", "Largest difference / standard deviation"]
    print_table("CPU ms for each image", header, rows)


def serve_requests(model_file: io.BytesIO, cache: bool | str) -> tuple[float, float, float]:
    """Return the mean CPU ms of the first and the last window, and the MB that memory grew."""
    model = load(model_file, cache=cache)
    rng = np.random.default_rng(0)
    window_milliseconds = []
    resident_megabytes = []
    for _ in range(REQUEST_COUNT // WINDOW_SIZE):
        start_time = time.process_time()
        for _ in range(WINDOW_SIZE):
            model.predict_proba([rng.integers(256, size=(32, 32, 3), dtype=np.uint8)])
        window_milliseconds.append(1000 * (time.process_time() - start_time) / WINDOW_SIZE)
        gc.collect()
        resident_megabytes.append(psutil.Process().memory_info().rss / 1e6)
    growth = resident_megabytes[-1] - resident_megabytes[0]
    return window_milliseconds[0], window_milliseconds[-1], growth


def measure_serving(data_directory: Path) -> None:
    """Send distinct one-image requests to a tiny model, so that the overhead dominates."""
    paths = list_full_size_jpegs(data_directory)[:BATCH_SIZE]
    embedder = CNNEmbedder(image_size=32, layers=0, device="cpu")
    model = make_pipeline(embedder, FusedClassifier(fusion="concat"))
    model_file = io.BytesIO()
    save(model.fit(paths, np.arange(len(paths)) % 2), model_file)
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        caches = {"False": False, "read-only": "read-only", "A directory": directory}
        for name, cache in caches.items():
            measurements = serve_requests(model_file, cache)
            rows.append((name, *measurements, len(list(Path(directory).rglob("*.skf")))))
    header = ["cache", "First 500, ms", "Last 500, ms", "Memory growth, MB", "Cache files"]
    print_table(f"{REQUEST_COUNT} requests", header, rows)


PARTS = {"engines": measure_engines, "serving": measure_serving}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
