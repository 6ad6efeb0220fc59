"""CPU work per 600x450 JPEG with a cold cache, which limits the throughput on a fast GPU."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import psutil
import torch

from skfuse import CNNEmbedder, HessianASURFExtractor, ModuleEmbedder
from skfuse._embedding.module_backend import ModuleAdapter
from skfuse._images.decoded_image import DecodedImage
from skfuse._parallel.mapping import map_in_threads

from .common import (
    list_full_size_jpegs,
    make_default_features,
    print_table,
    run_parts,
    time_call,
    time_cold_call,
    use_cold_cache,
    write_distinct_jpegs,
)

IMAGE_COUNT = 1024
NOOP_FEATURE_COUNT = 944
PROFILE_SECONDS = 20
PROFILE_SAMPLES_PER_SECOND = 200


@contextmanager
def create_temporary_jpegs(data_directory: Path, file_count: int) -> Iterator[list[str]]:
    """Yield the paths of `file_count` distinct JPEG files of 600x450."""
    with tempfile.TemporaryDirectory() as directory:
        yield write_distinct_jpegs(list_full_size_jpegs(data_directory), file_count, directory)


@contextmanager
def create_noop_embedder() -> Iterator[ModuleEmbedder]:
    """Yield an embedder with the batch size of a GPU, whose network returns zeros."""
    with patch.object(
        ModuleAdapter, "forward", lambda _, pixels: torch.zeros(len(pixels), NOOP_FEATURE_COUNT)
    ):
        yield ModuleEmbedder(torch.nn.Identity(), batch_size=128, device="cpu", verbose=False)


def count_decodes(data_directory: Path) -> None:
    """Count the files and the decodes in one `fit_transform` of the default blocks."""
    spy = patch.object(DecodedImage, "_decode", autospec=True, side_effect=DecodedImage._decode)
    with create_temporary_jpegs(data_directory, 64) as paths, use_cold_cache(), spy as decode_mock:
        make_default_features().fit_transform(paths)
    decoded_sources = [call.args[0].source for call in decode_mock.call_args_list]
    row = (len(set(decoded_sources)), len(decoded_sources))
    print_table("Three blocks", ["Files", "Decodes"], [row])


def decode_and_resize(encoded_image: np.ndarray) -> None:
    """Do the minimum CPU work for one image, with OpenCV."""
    image = cv2.imdecode(encoded_image, cv2.IMREAD_COLOR)
    cv2.resize(image, (224, 224), interpolation=cv2.INTER_AREA)


def measure_overhead(data_directory: Path) -> None:
    """Time all CPU work against decoding and resizing only, on all cores: the best of five runs."""
    skfuse_durations = []
    opencv_durations = []
    with (
        create_temporary_jpegs(data_directory, IMAGE_COUNT) as paths,
        create_noop_embedder() as embedder,
    ):
        encoded_images = [np.fromfile(path, np.uint8) for path in paths]
        embedder.fit(paths[:1])
        for _ in range(5):
            skfuse_durations.append(time_cold_call(embedder.transform, paths))
            lazy_results = map_in_threads(decode_and_resize, encoded_images, None)
            opencv_durations.append(time_call(list, lazy_results))
    skfuse_milliseconds = 1000 * min(skfuse_durations) / IMAGE_COUNT
    opencv_milliseconds = 1000 * min(opencv_durations) / IMAGE_COUNT
    row = (skfuse_milliseconds, opencv_milliseconds, skfuse_milliseconds / opencv_milliseconds)
    print_table("ms per image", ["skfuse", "OpenCV only", "Ratio"], [row])


def run_workload(workload_name: str, data_directory: str) -> None:
    """Warm up, print a line, and then transform with a cold cache until the profile has ended."""
    with (
        create_temporary_jpegs(Path(data_directory), IMAGE_COUNT) as paths,
        create_noop_embedder() as noop_embedder,
    ):
        workloads = {
            "No-op network": (noop_embedder, paths),
            "CNNEmbedder": (CNNEmbedder(verbose=False), paths[:256]),
            "ASURF": (HessianASURFExtractor(verbose=False), paths),
        }
        transformer, workload_paths = workloads[workload_name]
        transformer.set_params(cache=False).fit_transform(paths[:16])
        transformer.set_params(cache=True)
        print(flush=True)
        deadline = time.monotonic() + PROFILE_SECONDS + 5
        while time.monotonic() < deadline:
            with use_cold_cache():
                transformer.transform(workload_paths)


def get_cpu_seconds(process: psutil.Process) -> float:
    """Return the user and system CPU time of `process`."""
    cpu_times = process.cpu_times()
    return cpu_times.user + cpu_times.system


def record_gil_seconds(pid: int) -> float:
    """Profile a process with py-spy, and return the time for which it held the GIL."""
    with tempfile.NamedTemporaryFile("r") as profile_file:
        command = ["py-spy", "record", "--gil", "--nonblocking", "--format=raw", f"--pid={pid}"]
        command += [f"--duration={PROFILE_SECONDS}", f"--rate={PROFILE_SAMPLES_PER_SECOND}"]
        subprocess.run([*command, f"--output={profile_file.name}"], capture_output=True, check=True)
        sample_count = sum(int(line.split()[-1]) for line in profile_file)
    return sample_count / PROFILE_SAMPLES_PER_SECOND


def measure_gil_fraction(workload_name: str, data_directory: Path) -> float:
    """Run a workload in a child process, and return its GIL time divided by its CPU time."""
    source = (
        "from benchmarks.cpu_overhead import run_workload; "
        f"run_workload({workload_name!r}, {str(data_directory)!r})"
    )
    with subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE) as child:
        assert child.stdout is not None
        child.stdout.readline()  # waits for the warm-up
        process = psutil.Process(child.pid)
        initial_cpu_seconds = get_cpu_seconds(process)
        gil_seconds = record_gil_seconds(child.pid)
        return gil_seconds / (get_cpu_seconds(process) - initial_cpu_seconds)


def measure_gil(data_directory: Path) -> None:
    """Report the fraction of the CPU time for which each workload holds the GIL."""
    rows = (
        (workload_name, f"{measure_gil_fraction(workload_name, data_directory):.1%}")
        for workload_name in ("No-op network", "CNNEmbedder", "ASURF")
    )
    print_table("GIL", ["Workload", "Fraction of the CPU time"], rows)


PARTS = {"decode_count": count_decodes, "overhead": measure_overhead, "gil": measure_gil}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
