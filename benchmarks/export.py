"""Exported presets: their agreement with skfuse, their size, and the latency of one image."""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import timm
import torch
from PIL import Image
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

from skfuse import export_onnx, make_classifier, screen
from skfuse._onnx.sessions import create_session
from skfuse.io import read_image

from .common import (
    TableRow,
    list_full_size_jpegs,
    load_ham,
    load_milk,
    print_table,
    run_parts,
    split_first_fold,
)

TEST_IMAGE_COUNT = 500
TRAINING_IMAGES_PER_CLASS = 50
TUNING_EPOCH_COUNT = 1  # the agreement does not depend on how long "best" is tuned
THREAD_COUNTS = (1, 2)
PEER_MODEL_NAMES = ("resnet34", "deit_small_patch16_224")
PEER_IMAGE_SIZE = (224, 224)


def fit_preset(preset: str, train_set: Bunch) -> BaseEstimator:
    """Fit the exportable version of `preset`, in float32 on the CPU."""
    model = make_classifier(preset, exportable=True, device="cpu")
    if preset == "best":
        model.set_params(tuned__n_epochs=TUNING_EPOCH_COUNT)
    return model.fit(train_set.images, train_set.target, groups=train_set.groups)


def load_train_set(data_directory: Path) -> Bunch:
    """Return a few hundred images of HAM10000."""
    return split_first_fold(load_ham(data_directory, TRAINING_IMAGES_PER_CLASS))[0]


def list_test_images(data_directory: Path, train_set: Bunch) -> list[str]:
    """List the 600x450 originals, and equally many other images of HAM10000 and MILK10k."""
    image_paths = [str(path) for path in list_full_size_jpegs(data_directory)]
    ham = load_ham(data_directory)
    other_ham_paths = ham.images[~np.isin(ham.groups, train_set.groups)]
    sample_count = (TEST_IMAGE_COUNT - len(image_paths)) // 2
    rng = np.random.default_rng(0)
    for candidate_paths in (other_ham_paths, load_milk(data_directory).images):
        image_paths += rng.choice(candidate_paths, sample_count, replace=False).tolist()
    return image_paths


def compare_outputs(model: BaseEstimator, onnx_path: Path, images: list) -> TableRow:
    """Run the file on one image at a time, and compare it with `model` on `images`."""
    session = create_session(onnx.load(onnx_path), 1)
    output_names = ["probabilities", "predicted", "distance"]
    outputs = [session.run(output_names, {"images": read_image(image)[None]}) for image in images]
    probabilities, class_indices, distances = map(np.concatenate, zip(*outputs, strict=True))
    differences = np.abs(probabilities - model.predict_proba(images)).max(axis=1)
    return [
        len(images),
        f"{differences.max():.1e}",
        f"{np.median(differences):.1e}",
        int((model.classes_[class_indices] != model.predict(images)).sum()),
        f"{np.abs(distances - screen(model, images)['distance']).max():.1e}",
    ]


def report_parity(preset: str, data_directory: Path) -> None:
    """Print the file's size, and its largest differences from skfuse."""
    train_set = load_train_set(data_directory)
    model = fit_preset(preset, train_set)
    large_paths = sorted((data_directory / "full_size/isic2017").glob("*.jpg"))
    images_by_name = {
        "HAM10000 and MILK10k": list_test_images(data_directory, train_set),
        "Large JPEGs, as arrays": [read_image(path) for path in large_paths],
        "Large JPEGs, as paths": large_paths,
    }
    with tempfile.TemporaryDirectory() as output_directory:
        onnx_path = Path(output_directory, "model.onnx")
        start_time = time.process_time()
        export_onnx(model, onnx_path)
        print_table(
            f"{preset}, fitted on {len(train_set.images)} images: "
            f"{onnx_path.stat().st_size / 1e6:.1f} MB, exported in "
            f"{time.process_time() - start_time:.1f} CPU seconds",
            ["Input", "Images", "Largest difference", "Median", "Other decisions", "Distance"],
            (
                [name, *compare_outputs(model, onnx_path, images)]
                for name, images in images_by_name.items()
            ),
        )


def run_peers(networks: list[torch.nn.Module], pixels: np.ndarray) -> None:
    """Resize one image, and run each of `networks` on it."""
    resized_pixels = np.array(Image.fromarray(pixels).resize(PEER_IMAGE_SIZE, Image.BILINEAR))
    batch = torch.from_numpy(resized_pixels).permute(2, 0, 1)[None] / 255
    with torch.inference_mode():
        for network in networks:
            network(batch)


def time_functions(functions: list[Callable], images: list[np.ndarray]) -> np.ndarray:
    """Return each function's median wall and CPU milliseconds. The functions alternate."""
    durations = np.zeros((len(images), len(functions), 2))
    for image_index, pixels in enumerate(images):
        for function_index, function in enumerate(functions):
            start_times = np.array([time.perf_counter(), time.process_time()])
            function(pixels)
            end_times = np.array([time.perf_counter(), time.process_time()])
            durations[image_index, function_index] = end_times - start_times
    return 1000 * np.median(durations, axis=0)


def run_session(session: object, pixels: np.ndarray) -> None:
    """Compute all outputs of an exported model for one image."""
    session.run(None, {"images": pixels[None]})


def measure_latencies(onnx_path: Path, images: list[np.ndarray]) -> Iterator[TableRow]:
    """Yield a row for each thread count and clock. The peers get their faster memory format."""
    peer_functions = []
    for memory_format in (torch.contiguous_format, torch.channels_last):
        networks = [timm.create_model(name).eval() for name in PEER_MODEL_NAMES]
        networks = [network.to(memory_format=memory_format) for network in networks]
        peer_functions.append(partial(run_peers, networks))
    for thread_count in THREAD_COUNTS:
        torch.set_num_threads(thread_count)
        session = create_session(onnx.load(onnx_path), thread_count)
        durations = time_functions([partial(run_session, session), *peer_functions], images)
        for clock_name, (exported_duration, *peer_durations) in zip(
            ("wall", "CPU"), durations.T, strict=True
        ):
            peer_duration = min(peer_durations)
            ratio = exported_duration / peer_duration
            yield thread_count, clock_name, round(exported_duration), round(peer_duration), ratio


def report_latency(data_directory: Path) -> None:
    """Print the time from one decoded 600x450 image to its prediction, in float32."""
    model = fit_preset("fast", load_train_set(data_directory))
    images = [read_image(path) for path in list_full_size_jpegs(data_directory)]
    with tempfile.TemporaryDirectory() as output_directory:
        onnx_path = Path(output_directory, "model.onnx")
        export_onnx(model, onnx_path)
        print_table(
            "Median milliseconds for one image",
            ["Threads", "Clock", "Exported fast", "ResNet-34 and DeiT-S in torch", "Ratio"],
            measure_latencies(onnx_path, images),
        )


if __name__ == "__main__":
    parts = {preset: partial(report_parity, preset) for preset in ("fast", "accurate", "best")}
    run_parts(__doc__, parts | {"latency": report_latency})
