"""Recall, false matches and speed of duplicate detection, and the effect of groups on the head."""

import io
import time
import tracemalloc
from collections.abc import Callable, Iterable
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance

from skfuse import FusedClassifier
from skfuse._duplicates.fingerprint_recorder import compute_fingerprints
from skfuse._duplicates.fingerprints import make_fingerprint, match_fingerprints
from skfuse._duplicates.perceptual_hash import compute_sketch, group_similar_sketches
from skfuse._images.references import ImageRef, as_refs
from skfuse._utils.groups import factorize_ids
from skfuse.datasets import make_lesions
from skfuse.io import read_image

from .common import load_ham, print_table, run_parts

type Alteration = Callable[[Image.Image], Image.Image]

DUPLICATES_PER_ALTERATION = 250
FOLD_COUNT = 50  # each fold of HAM10000's lesions is matched with all the other lesions
PADDED_IMAGE_COUNT = 100_000
PADDING_DEGREES = range(9, 90, 9)
# Each alteration is followed by JPEG compression.
ALTERATIONS: dict[str, Alteration] = {
    "JPEG quality 75 only": lambda image: image,
    "Resized to 100x75": lambda image: image.resize((100, 75)),
    "Resized to 640x640": lambda image: image.resize((640, 640)),
    "Flipped": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "Rotated by 90 degrees": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "25% brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "25% darker": lambda image: ImageEnhance.Brightness(image).enhance(0.75),
    "Resized, transposed and 15% brighter": lambda image: ImageEnhance.Brightness(
        image.resize((200, 150)).transpose(Image.Transpose.TRANSVERSE)
    ).enhance(1.15),
}


def compute_file_sketches(paths: Iterable[Path | str]) -> np.ndarray:
    """Return the sketch (perceptual hash) of each file, as rows."""
    return np.stack([compute_sketch(ImageRef(path).load()) for path in paths])


def compute_altered_sketches(paths: Iterable[str], alteration: Alteration) -> np.ndarray:
    """Return the sketch of each file after `alteration` and JPEG compression, as rows."""
    sketches = []
    for path in paths:
        buffer = io.BytesIO()
        alteration(Image.fromarray(read_image(path))).save(buffer, "JPEG", quality=75)
        sketches.append(compute_sketch(np.asarray(Image.open(buffer))))
    return np.stack(sketches)


def make_blended_sketch(sketches: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the normalized sum of three random rows of `sketches`."""
    indices = rng.choice(len(sketches), 3, replace=False)
    sketch_sum = sketches[indices].sum(axis=0, dtype=np.float32)
    return (sketch_sum / np.linalg.norm(sketch_sum)).astype(np.float16)


def count_false_merges(duplicate_groups: np.ndarray, groups: np.ndarray) -> int:
    """Count the images whose duplicate group contains more than one lesion."""
    lesion_counts = pd.Series(groups).groupby(duplicate_groups).transform("nunique")
    return int((lesion_counts > 1).sum())


def measure_grouping(data_directory: Path) -> None:
    """Search for near-duplicates among HAM10000, and then among `PADDED_IMAGE_COUNT` images."""
    ham = load_ham(data_directory)
    rng = np.random.default_rng(0)
    ham_sketches = np.stack([compute_sketch(read_image(path)) for path in ham.images])
    ham_count = len(ham_sketches)
    index_shape = (len(ALTERATIONS), DUPLICATES_PER_ALTERATION)
    source_indices = rng.choice(ham_count, index_shape, replace=False)
    altered_sketches = [
        compute_altered_sketches(ham.images[indices], alteration)
        for alteration, indices in zip(ALTERATIONS.values(), source_indices, strict=True)
    ]
    real_sketches = np.concatenate([ham_sketches, *altered_sketches])
    # No real data set of that size is available, so the padding is synthetic.
    padding_count = PADDED_IMAGE_COUNT - len(real_sketches)
    padding = np.stack([make_blended_sketch(ham_sketches, rng) for _ in range(padding_count)])

    columns = {}
    for sketches in (real_sketches, np.concatenate([real_sketches, padding])):
        start_time = time.process_time()
        duplicate_groups = group_similar_sketches(sketches)
        cpu_seconds = time.process_time() - start_time
        altered_groups = duplicate_groups[ham_count : len(real_sketches)].reshape(index_shape)
        is_detected = altered_groups == duplicate_groups[source_indices]
        recalls = [*is_detected.mean(axis=1), is_detected.mean()]
        merge_count = count_false_merges(duplicate_groups[:ham_count], factorize_ids(ham.groups))
        columns[f"Among {len(sketches):,}"] = [*recalls, merge_count, cpu_seconds]
    row_names = [*ALTERATIONS, "All duplicates", "Images merged with another lesion", "CPU seconds"]
    rows = zip(row_names, *columns.values(), strict=True)
    print_table("Recall of near-duplicates", ["", *columns], rows)
    report_synthetic_merges()
    report_sketch_time(read_image(ham.images[0]))


def report_synthetic_merges() -> None:
    """Print the number of false merges among synthetic images."""
    synthetic_set = make_lesions(2000)
    sketches = np.stack([compute_sketch(image) for image in synthetic_set.images])
    merge_count = count_false_merges(group_similar_sketches(sketches), synthetic_set.groups)
    print(
        f"\nOf {len(sketches):,} synthetic images, {merge_count} were merged with another lesion."
    )


def report_sketch_time(image: np.ndarray) -> None:
    """Print the mean CPU time of `compute_sketch` on `image`."""
    repeat_count = 1000
    start_time = time.process_time()
    for _ in range(repeat_count):
        compute_sketch(image)
    milliseconds = 1000 * (time.process_time() - start_time) / repeat_count
    print(f"A sketch of {image.shape[:2]} pixels takes {milliseconds:.2f} ms.")


def compute_rotated_fingerprints(path: str) -> np.ndarray:
    """Return the fingerprints of an image and of its rotations, which simulate further images."""
    fingerprints = [compute_fingerprints(as_refs([path]), cache=False, n_jobs=1)]
    image = ImageRef(path).load((64, 64))
    for degrees in PADDING_DEGREES:
        matrix = cv2.getRotationMatrix2D((31.5, 31.5), degrees, 1)
        rotated_image = cv2.warpAffine(image, matrix, (64, 64), borderMode=cv2.BORDER_REFLECT)
        fingerprints.append(make_fingerprint("0", None, compute_sketch(rotated_image)))
    return np.concatenate(fingerprints)


def count_matches(fingerprints: np.ndarray, sketches: np.ndarray) -> int:
    """Count the `sketches` that are near-duplicates of any of `fingerprints`."""
    unmatched_digests = np.ones((len(sketches), 2), np.uint64)
    is_match = match_fingerprints(
        fingerprints.ravel(), unmatched_digests, sketches, find_copies=True
    )
    return int(is_match.sum())


def measure_fingerprints(data_directory: Path) -> None:
    """Match duplicates and other images with HAM10000's fingerprints, and ten times as many.

    The thresholds were selected on the even-numbered lesions and files, so this uses the odd ones.
    MILK10k contains a few HAM10000 images, so some of its matches are true.
    """
    ham = load_ham(data_directory)
    groups = factorize_ids(ham.groups)
    is_test = groups % 2 == 1
    test_indices = np.flatnonzero(is_test)
    rng = np.random.default_rng(0)
    query_sketches = {}
    for name, alteration in ALTERATIONS.items():
        source_indices = rng.choice(test_indices, DUPLICATES_PER_ALTERATION, replace=False)
        query_sketches[name] = compute_altered_sketches(ham.images[source_indices], alteration)
    for name, pattern in [("MILK10k", "images/**/*.jpg"), ("ISIC2017", "*_Data/*.jpg")]:
        paths = sorted((data_directory / name).glob(pattern))
        query_sketches[f"Other: {name}"] = compute_file_sketches(paths[1::2])
    ham_sketches = compute_file_sketches(ham.images[test_indices])

    # Shape (n_images, 1 + n_rotations); column 0 is the unrotated image.
    padded_fingerprints = np.stack([compute_rotated_fingerprints(path) for path in ham.images])
    folds = np.where(is_test, groups // 2 % FOLD_COUNT, -1)
    columns = {}
    for fingerprints in (padded_fingerprints[:, :1], padded_fingerprints):
        counts = [count_matches(fingerprints, sketches) for sketches in query_sketches.values()]
        ham_count = sum(
            count_matches(fingerprints[folds != fold], ham_sketches[folds[test_indices] == fold])
            for fold in range(FOLD_COUNT)
        )
        columns[f"Matches among {fingerprints.size:,}"] = [*counts, ham_count]
    query_sketches["Other: HAM10000 lesions"] = ham_sketches
    image_counts = [len(sketches) for sketches in query_sketches.values()]
    rows = zip(query_sketches, image_counts, *columns.values(), strict=True)
    print_table("Matches with training fingerprints", ["", "Images", *columns], rows)
    all_sketches = np.concatenate(list(query_sketches.values()))
    report_matching_cost(padded_fingerprints, all_sketches[-10_000:])


def report_matching_cost(fingerprints: np.ndarray, sketches: np.ndarray) -> None:
    """Print the CPU time and the peak memory of `count_matches`."""
    tracemalloc.start()
    start_time = time.process_time()
    count_matches(fingerprints, sketches)
    cpu_seconds = time.process_time() - start_time
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    print(
        f"\nMatching {len(sketches):,} images with {fingerprints.size:,} fingerprints takes "
        f"{cpu_seconds:.0f} CPU seconds and {peak_bytes / 1e6:.0f} MB."
    )


def make_repeated_samples(seed: int) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return X, y and groups for 300 lesions with four nearly equal samples each."""
    rng = np.random.default_rng(seed)
    lesion_count = 300
    groups = np.arange(lesion_count).repeat(4)
    lesion_labels = np.arange(lesion_count) % 3
    class_means = 0.4 * rng.normal(size=(3, 20))
    signal = pd.DataFrame(class_means[lesion_labels] + rng.normal(size=(lesion_count, 20)))
    noise = pd.DataFrame(rng.normal(size=(lesion_count, 200)))
    lesion_features = signal.add_prefix("signal__").join(noise.add_prefix("noise__"))
    X = lesion_features.iloc[groups]
    return X + 0.05 * rng.normal(size=X.shape), lesion_labels[groups], groups


def measure_block_weights(_data_directory: Path) -> None:
    """Compare the weight of a noise block with and without `groups`, when samples repeat."""
    noise_weights = []
    for seed in range(5):
        X, y, groups = make_repeated_samples(seed)
        heads = [FusedClassifier().fit(X, y), FusedClassifier().fit(X, y, groups=groups)]
        noise_weights.append([head.block_weights_["noise"] for head in heads])
    header = ["Without groups", "With groups"]
    print_table("Weight of the noise block", header, [np.mean(noise_weights, axis=0).tolist()])


PARTS = {
    "grouping": measure_grouping,
    "fingerprints": measure_fingerprints,
    "block_weights": measure_block_weights,
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
