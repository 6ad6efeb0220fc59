"""The time of every public operation with a cold and a warm cache, against a baseline."""

import io
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import Pipeline

import skfuse
from skfuse._extraction.scheduler import ExtractionScheduler
from skfuse._fusion.fusions import FUSIONS
from skfuse._images.references import ImageRef, as_refs
from skfuse._parallel.mapping import map_in_threads
from skfuse._segmentation.jobs import LogitsJob
from skfuse.datasets import load_ham10000, load_image_folder, make_lesions
from skfuse.evaluation import evaluate, write_report
from skfuse.io import read_image
from skfuse.model_selection import LesionKFold

from .baselines import (
    CNN_LAYERS,
    VIT_LAYERS,
    TimmFeatures,
    extract_sift_descriptors,
    make_logistic_head,
)
from .common import (
    TableRow,
    list_full_size_jpegs,
    load_ham,
    make_linear_pipeline,
    make_parser,
    print_table,
    time_call,
    use_cold_cache,
    write_distinct_jpegs,
)

WORKLOAD_SIZES = ["1", "100", "10000", "24mp"]  # image counts, and two images of 24 megapixels
MIN_FIT_IMAGE_COUNT = 30
HEADER = ["Operation", "Cold, s", "Warm, s", "Baseline", "Baseline, s", "Cold / baseline"]


class Operation(NamedTuple):
    """A call to time, and the baseline to compare it with."""

    name: str
    run: Callable[[], object]
    baseline_name: str
    run_baseline: Callable[[], object]


class Workload:
    """A directory of JPEG files with a metadata table, and models to apply to them."""

    def __init__(self, data_directory: Path, size: str, directory: Path) -> None:
        self.directory = directory
        self.image_directory = directory / "images"
        self.image_directory.mkdir()
        self.paths = self._write_images(data_directory, size)
        self.groups = np.arange(len(self.paths))
        self.y = np.array(["nv", "mel", "bkl"])[self.groups % 3]
        self.can_fit = len(self.paths) >= MIN_FIT_IMAGE_COUNT
        self.table_path = self.image_directory / "HAM10000_metadata.csv"
        image_ids = [Path(path).stem for path in self.paths]
        table = pd.DataFrame({"image_id": image_ids, "lesion_id": self.groups, "dx": self.y})
        table.to_csv(self.table_path, index=False)

    def _write_images(self, data_directory: Path, size: str) -> list[str]:
        source_paths = list_full_size_jpegs(data_directory)
        if size == "24mp":
            large_path = self.directory / "large.jpg"
            Image.open(source_paths[0]).resize((6000, 4000)).save(large_path, quality=92)
            return write_distinct_jpegs([large_path], 2, self.image_directory)
        image_count = int(size)
        if image_count > len(source_paths):  # `evaluate` would merge repeated files into one group
            ham_paths = load_ham(data_directory).images
            source_paths = np.random.default_rng(0).permutation(ham_paths).tolist()
        return write_distinct_jpegs(source_paths, image_count, self.image_directory)

    @cached_property
    def classifier(self) -> Pipeline:
        """The linear pipeline. Its speed does not depend on its few synthetic training images."""
        lesions = make_lesions(12)
        return make_linear_pipeline().fit(lesions.images, lesions.target)

    @cached_property
    def segmenter(self) -> skfuse.HybridSegmenter:
        """The default segmenter, also fitted on a few synthetic images."""
        lesions = make_lesions(4)
        return skfuse.HybridSegmenter(n_epochs=1).fit(lesions.images, lesions.masks)

    def decode_images(self) -> int:
        """Decode every file with Pillow on all cores, and return the number of values."""
        return sum(map_in_threads(lambda path: np.asarray(Image.open(path)).size, self.paths, None))

    def preprocess_images(self) -> int:
        """Apply all filters of `ImagePreprocessor` to every image."""
        preprocessor = skfuse.ImagePreprocessor(
            remove_hair=True, color_constancy=True, enhance_contrast=True
        )
        return load_lazy_images(preprocessor.fit_transform(self.paths))

    def augment_images(self) -> int:
        """Compute one augmented image for every image."""
        augmenter = skfuse.ImageAugmenter(min_views=1, max_views=1)
        resampled_images, _ = augmenter.fit_resample(self.paths, self.y)
        return load_lazy_images(resampled_images[len(self.paths) :])

    def compute_logits(self) -> list[np.ndarray]:
        """Run the segmenter's network without the cache or any postprocessing."""
        job = LogitsJob(self.segmenter)
        job.cache = False
        return ExtractionScheduler(as_refs(self.paths), "", False).compute_matrices([job])

    def read_manifest(self) -> tuple[pd.DataFrame, list[Path]]:
        """Read the metadata table and list the files: the minimum work of a loader."""
        return pd.read_csv(self.table_path), sorted(self.image_directory.iterdir())

    def run_python(self, *arguments: str | Path) -> None:
        """Run a new interpreter in the workload's directory."""
        command = [sys.executable, *map(str, arguments)]
        subprocess.run(command, cwd=self.directory, check=True, capture_output=True)


def load_lazy_images(images: Iterable[ImageRef]) -> int:
    """Compute the pixels of lazy images on all cores, and return the number of values."""
    return sum(map_in_threads(lambda image: read_image(image).size, images, None))


def run_warmup(*functions: Callable[[list[Path]], object]) -> None:
    """Call each function on one image, to load networks and compile kernels before the timing."""
    with use_cold_cache(), tempfile.TemporaryDirectory() as directory:
        image_path = Path(directory, "lesion.jpg")
        Image.fromarray(make_lesions(1).images[0]).save(image_path)
        for function in functions:
            function([image_path])


def render_empty_figures() -> None:
    """Render four empty plots as SVG: the minimum work of a report."""
    for _ in range(4):
        figure = Figure()
        figure.subplots()
        figure.savefig(io.BytesIO(), format="svg")


def iter_transformer_operations(workload: Workload) -> Iterator[Operation]:
    """Yield the operations of the feature extractors, the preprocessor and the augmenter."""
    paths = workload.paths
    embedders = [(skfuse.CNNEmbedder(), CNN_LAYERS), (skfuse.ViTEmbedder(), VIT_LAYERS)]
    for embedder, layers in embedders:
        baseline = TimmFeatures([embedder.model_name], [layers], batch_size=4, channels_last=True)
        run_warmup(embedder.fit_transform, baseline.transform)
        yield Operation(
            type(embedder).__name__,
            partial(embedder.fit_transform, paths),
            "timm, same layers",
            partial(baseline.transform, paths),
        )
    asurf = dict(workload.classifier["features"].transformer_list)["asurf"]
    run_warmup(asurf.transform, extract_sift_descriptors)
    run_sift = partial(extract_sift_descriptors, paths)
    yield Operation("HessianASURFExtractor", partial(asurf.transform, paths), "SIFT", run_sift)
    decode_images = workload.decode_images
    yield Operation("ImagePreprocessor", workload.preprocess_images, "decoding", decode_images)
    yield Operation("ImageAugmenter", workload.augment_images, "decoding", decode_images)


def iter_segmentation_operations(workload: Workload) -> Iterator[Operation]:
    """Yield the operations of the segmenter and the cropper."""
    segmenter = workload.segmenter
    cropper = skfuse.LesionCropper(FrozenEstimator(segmenter))
    run_warmup(segmenter.predict)
    predict_masks = partial(segmenter.predict, workload.paths)
    yield Operation("HybridSegmenter", predict_masks, "network only", workload.compute_logits)
    crop_images = partial(cropper.fit_transform, workload.paths)
    yield Operation("LesionCropper", crop_images, "network only", workload.compute_logits)


def iter_head_operations(workload: Workload) -> Iterator[Operation]:
    """Yield the fit of each head, `evaluate` and `write_report`, on the default features."""
    if not workload.can_fit:
        return
    X = workload.classifier["features"].transform(workload.paths)
    y = workload.y
    for fusion in FUSIONS:
        fit_head = partial(skfuse.FusedClassifier(fusion=fusion).fit, X, y)
        fit_baseline = partial(make_logistic_head(C=0.001).fit, X, y)
        yield Operation(f"{fusion} head", fit_head, "logistic regression", fit_baseline)
    head = skfuse.FusedClassifier()
    run_evaluate = partial(evaluate, head, X, y, groups=workload.groups, cv=LesionKFold())
    run_baseline = partial(cross_val_predict, head, X, y, groups=workload.groups, cv=LesionKFold())
    yield Operation("evaluate", run_evaluate, "cross_val_predict", run_baseline)
    run_report = partial(write_report, run_evaluate(), workload.directory / "report.html")
    yield Operation("write_report", run_report, "4 empty figures", render_empty_figures)


def iter_io_operations(workload: Workload) -> Iterator[Operation]:
    """Yield the operations of the loaders, `save` and `load`."""
    load_dataset = partial(load_ham10000, workload.image_directory)
    yield Operation("load_ham10000", load_dataset, "table and listing", workload.read_manifest)
    load_directory = partial(load_image_folder, workload.image_directory, workload.table_path)
    yield Operation("load_image_folder", load_directory, "decoding", workload.decode_images)

    model_path = workload.directory / "model.skfuse"
    pickle_path = workload.directory / "model.pickle"
    skfuse.save(workload.classifier, model_path)
    model = skfuse.load(model_path)  # includes the network weights, so both files do
    dump_pickle = partial(joblib.dump, model, pickle_path)
    load_pickle = partial(joblib.load, pickle_path)
    dump_pickle()
    yield Operation("save", partial(skfuse.save, model, model_path), "joblib.dump", dump_pickle)
    yield Operation("load", partial(skfuse.load, model_path), "joblib.load", load_pickle)


def iter_cli_operations(workload: Workload) -> Iterator[Operation]:
    """Yield the commands. Their baseline is an interpreter that imports timm and scikit-learn."""
    skfuse.save(workload.classifier, workload.directory / "classifier")
    skfuse.save(workload.segmenter, workload.directory / "segmenter")
    commands = [["predict", "classifier"], ["segment", "--overwrite", "segmenter"]]
    if workload.can_fit:
        commands += [["train"], ["evaluate"], ["demo"]]
    run_imports = partial(workload.run_python, "-c", "import sklearn, timm")
    for command in commands:
        run_command = partial(
            workload.run_python, "-m", "skfuse", *command, workload.image_directory
        )
        yield Operation(f"skfuse {command[0]}", run_command, "imports", run_imports)


def measure_operation(operation: Operation) -> TableRow:
    """Time an operation with an empty cache, then a second time, and then its baseline."""
    with use_cold_cache():
        cold_seconds = time_call(operation.run)
        warm_seconds = time_call(operation.run)
    baseline_seconds = time_call(operation.run_baseline)
    ratio = f"{cold_seconds / baseline_seconds:.2f}"
    return (
        operation.name,
        cold_seconds,
        warm_seconds,
        operation.baseline_name,
        baseline_seconds,
        ratio,
    )


PARTS = {
    "transformers": iter_transformer_operations,
    "segmentation": iter_segmentation_operations,
    "heads": iter_head_operations,
    "io": iter_io_operations,
    "cli": iter_cli_operations,
}


def main() -> None:
    """Print one table for each workload size."""
    parser = make_parser(__doc__, PARTS)
    parser.add_argument(
        "--images",
        nargs="+",
        choices=WORKLOAD_SIZES,
        default=WORKLOAD_SIZES,
        help="image counts; 24mp is two images of 24 megapixels (default: all)",
    )
    arguments = parser.parse_args()
    for size in arguments.images:
        with tempfile.TemporaryDirectory() as directory:
            workload = Workload(arguments.data_directory, size, Path(directory))
            rows = (
                measure_operation(operation)
                for part_name in arguments.only
                for operation in PARTS[part_name](workload)
            )
            print_table(f"Images: {size}", HEADER, rows)


if __name__ == "__main__":
    main()
