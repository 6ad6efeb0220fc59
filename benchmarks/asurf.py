"""Speed, matching and repeatability of ASURF, OpenCV's SIFT and kornia's Hessian-affine.

Run it on an idle machine. DATA must contain

- full_size/ham10000/*.jpg: HAM10000 images at their original size of 600x450;
- full_size/isic2017/*.jpg: larger dermoscopic images;
- graf/: the Oxford graffiti sequence, img1.png to img6.png and H1to2p to H1to6p.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from skfuse import HessianASURFExtractor
from skfuse.io import read_image

from .common import make_parser, print_table


class LocalFeatures(NamedTuple):
    """The affine regions of one image, and their descriptors."""

    xy: np.ndarray  # (n_keypoints, 2) centers
    frames: np.ndarray  # (n_keypoints, 2, 2) maps from the unit circle to each region
    descriptors: np.ndarray  # (n_keypoints, n_dimensions)


class Viewpoint(NamedTuple):
    """The parameters of an affine warp about the image center."""

    degrees: float
    zoom: float
    tilt: float  # the factor by which the x axis is compressed after the rotation


# Takes a uint8 RGB image, the maximum number of keypoints and an optional boolean mask.
type Extractor = Callable[[np.ndarray, int, np.ndarray | None], LocalFeatures]

SKIN_KEYPOINT_COUNT = 300
GRAFFITI_KEYPOINT_COUNT = 1000
MATCH_TOLERANCE_PIXELS = 4
REPEAT_TOLERANCE_PIXELS = 2.5
MAX_SCALE_RATIO = 1.5
MIN_REGION_OVERLAP = 0.6
VIEWPOINTS = [
    Viewpoint(degrees=30, zoom=1, tilt=1),
    Viewpoint(degrees=75, zoom=0.7, tilt=1),
    Viewpoint(degrees=0, zoom=0.5, tilt=1),
    Viewpoint(degrees=20, zoom=1, tilt=1.5),
    Viewpoint(degrees=50, zoom=1, tilt=2),
    Viewpoint(degrees=110, zoom=1, tilt=3),
]


def extract_asurf(
    image: np.ndarray, max_keypoints: int, mask: np.ndarray | None, **params: Any
) -> LocalFeatures:
    """Run ASURF with `params`, without resizing the image."""
    extractor = HessianASURFExtractor(image_size=None, max_keypoints=max_keypoints, **params)
    keypoints, descriptors = extractor.detect_and_describe(image, mask)
    return LocalFeatures(keypoints.xy, keypoints.frames, descriptors)


def extract_sift(
    image: np.ndarray, max_keypoints: int, mask: np.ndarray | None, contrast_threshold: float = 0.04
) -> LocalFeatures:
    """Run OpenCV's SIFT. The default `contrast_threshold` is OpenCV's."""
    gray_image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    if mask is None:
        detector = cv2.SIFT.create(max_keypoints, contrastThreshold=contrast_threshold)
        keypoints, descriptors = detector.detectAndCompute(gray_image, None)
    else:
        # SIFT applies its limit before the mask, which would leave fewer than `max_keypoints`.
        detector = cv2.SIFT.create(contrastThreshold=contrast_threshold)
        candidates = detector.detect(gray_image, mask.astype(np.uint8))
        candidates = sorted(candidates, key=lambda keypoint: -keypoint.response)
        keypoints, descriptors = detector.compute(gray_image, candidates[:max_keypoints])
    sigmas = np.array([keypoint.size / 2 for keypoint in keypoints])
    centers = np.array([keypoint.pt for keypoint in keypoints])
    return LocalFeatures(centers, sigmas[:, None, None] * np.eye(2), descriptors)


def extract_kornia(
    image: np.ndarray, max_keypoints: int, _mask: np.ndarray | None
) -> LocalFeatures:
    """Run kornia's Hessian-affine detector and RootSIFT on the whole image."""
    import torch
    from kornia import feature

    torch.set_num_threads(1)
    detector = feature.ScaleSpaceDetector(
        max_keypoints,
        resp_module=feature.BlobHessian(),
        aff_module=feature.LAFAffineShapeEstimator(19),
        ori_module=feature.LAFOrienter(19),
    )
    describer = feature.LAFDescriptor(feature.SIFTDescriptor(32, rootsift=True), patch_size=32)
    gray_batch = torch.from_numpy(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))[None, None] / 255
    with torch.inference_mode():
        affine_frames, _ = detector(gray_batch)
        descriptors = describer(gray_batch, affine_frames)[0].numpy()
    regions = affine_frames[0].numpy()  # (n_keypoints, 2, 3); the last column is the center
    return LocalFeatures(regions[:, :, 2], regions[:, :, :2], descriptors)


def time_extractor(extractor: Extractor, images: Sequence[np.ndarray], n_threads: int = 1) -> float:
    """Return the wall time per image in milliseconds, as the best of three passes."""
    durations = []
    with ThreadPoolExecutor(n_threads) as pool:
        for _ in range(3):
            start_time = time.perf_counter()
            list(pool.map(lambda image: extractor(image, SKIN_KEYPOINT_COUNT, None), images))
            durations.append(time.perf_counter() - start_time)
    return 1000 * min(durations) / len(images)


def count_correct_matches(
    source: LocalFeatures, target: LocalFeatures, homography: np.ndarray
) -> int:
    """Count the mutual nearest neighbors whose positions agree with `homography`."""
    matcher = cv2.BFMatcher(cv2.NORM_L2, crossCheck=True)
    matches = matcher.match(source.descriptors, target.descriptors)
    source_indices = [match.queryIdx for match in matches]
    target_indices = [match.trainIdx for match in matches]
    expected_xy = cv2.perspectiveTransform(source.xy[None, source_indices], homography)[0]
    errors = np.linalg.norm(expected_xy - target.xy[target_indices], axis=1)
    return int((errors <= MATCH_TOLERANCE_PIXELS).sum())


def compute_repeatability(
    source: LocalFeatures, target: LocalFeatures, warp: np.ndarray
) -> tuple[float, float]:
    """Return the fractions of regions that are detected again: by position, and by shape too.

    Both require centers within `REPEAT_TOLERANCE_PIXELS` in the target image. The first also
    requires scales within `MAX_SCALE_RATIO`, and the second an intersection over union of
    `MIN_REGION_OVERLAP` once the centers coincide.
    """
    linear_map = warp[:2, :2]
    distances = cdist(source.xy @ linear_map.T + warp[:2, 2], target.xy)
    is_near = distances <= REPEAT_TOLERANCE_PIXELS
    source_indices, target_indices = np.nonzero(is_near)

    # The target ellipse, in coordinates where the warped source region is the unit circle.
    warped_frames = linear_map @ source.frames[source_indices]
    semi_axes = np.linalg.svdvals(np.linalg.solve(warped_frames, target.frames[target_indices]))
    log_scale_ratios = np.log(semi_axes).mean(axis=1)

    # In polar coordinates an ellipse has 1 / r**2 = (cos / a)**2 + (sin / b)**2, and an area is
    # the integral of r**2 / 2 over the angle.
    angles = np.linspace(0, np.pi / 2, 45)
    directions = np.array([np.cos(angles), np.sin(angles)])
    squared_radii = 1 / (semi_axes**-2 @ directions**2)
    intersections = np.minimum(squared_radii, 1).sum(axis=1)
    unions = np.maximum(squared_radii, 1).sum(axis=1)

    has_same_scale = is_near.copy()
    has_same_scale[is_near] = np.abs(log_scale_ratios) <= np.log(MAX_SCALE_RATIO)
    has_same_shape = is_near.copy()
    has_same_shape[is_near] = intersections / unions >= MIN_REGION_OVERLAP
    return compute_matched_fraction(has_same_scale), compute_matched_fraction(has_same_shape)


def compute_matched_fraction(is_candidate: np.ndarray) -> float:
    """Return the size of a maximum one-to-one matching, divided by the smaller dimension."""
    assignment = linear_sum_assignment(is_candidate, maximize=True)
    return float(is_candidate[assignment].sum() / min(is_candidate.shape))


def make_warp(image_shape: tuple[int, ...], viewpoint: Viewpoint) -> np.ndarray:
    """Return the 3x3 matrix of `viewpoint`, whose fixed point is the image center."""
    center = np.array([image_shape[1], image_shape[0]]) / 2
    similarity = cv2.getRotationMatrix2D((0, 0), viewpoint.degrees, viewpoint.zoom)[:, :2]
    linear_map = np.diag([1 / viewpoint.tilt, 1]) @ similarity
    translation = center - linear_map @ center
    return np.vstack([np.column_stack([linear_map, translation]), [0, 0, 1]])


def apply_warp(image: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """Warp `image` with 3x supersampling, to avoid aliasing."""
    height, width = image.shape[:2]
    supersampled_warp = np.array([[3, 0, 1], [0, 3, 1]]) @ warp
    supersampled_image = cv2.warpAffine(
        image, supersampled_warp, (3 * width, 3 * height), borderMode=cv2.BORDER_REFLECT
    )
    return cv2.resize(supersampled_image, (width, height), interpolation=cv2.INTER_AREA)


def report_speed(extractors: dict[str, Extractor], images: list[np.ndarray]) -> None:
    """Time every extractor on one thread, and ASURF on two."""
    keypoint_counts = {}
    milliseconds = {}
    for name, extractor in extractors.items():
        subset = images[:4] if extractor is extract_kornia else images
        counts = [len(extractor(image, SKIN_KEYPOINT_COUNT, None).xy) for image in subset]
        keypoint_counts[name] = np.mean(counts)
        milliseconds[name] = time_extractor(extractor, subset)
    keypoint_counts["ASURF, 2 threads"] = keypoint_counts["ASURF"]
    milliseconds["ASURF, 2 threads"] = time_extractor(extractors["ASURF"], images, n_threads=2)
    rows = []
    for name, duration in milliseconds.items():
        time_ratio = duration / milliseconds["ASURF"]
        rows.append((name, f"{keypoint_counts[name]:.0f}", f"{duration:.1f}", f"{time_ratio:.2f}"))
    print_table(
        f"Up to {SKIN_KEYPOINT_COUNT} keypoints with descriptors on 600x450, one thread",
        ["Method", "Keypoints", "ms per image", "Time / ASURF's"],
        rows,
    )


def report_speed_by_size(extractors: dict[str, Extractor], images: list[np.ndarray]) -> None:
    """Time ASURF and SIFT on images of increasing size."""
    rows = []
    for image in sorted(images, key=np.size):
        megapixels = image.shape[0] * image.shape[1] / 1e6
        asurf_time = time_extractor(extractors["ASURF"], [image])
        sift_time = time_extractor(extractors["SIFT"], [image])
        values = (
            megapixels,
            asurf_time,
            asurf_time / megapixels,
            sift_time,
            sift_time / asurf_time,
        )
        rows.append([f"{value:.1f}" for value in values])
    header = ["Megapixels", "ASURF, ms", "ASURF, ms per megapixel", "SIFT, ms", "SIFT / ASURF"]
    print_table("Time by image size, one thread", header, rows)


def report_graffiti_matches(extractors: dict[str, Extractor], directory: Path) -> None:
    """Match the first graffiti image with the five other viewpoints."""
    images = [read_image(directory / f"img{number}.png") for number in range(1, 7)]
    homographies = [np.loadtxt(directory / f"H1to{number}p") for number in range(2, 7)]
    match_counts = {}
    for name, extractor in extractors.items():
        source, *targets = [extractor(image, GRAFFITI_KEYPOINT_COUNT, None) for image in images]
        match_counts[name] = [
            count_correct_matches(source, target, homography)
            for target, homography in zip(targets, homographies, strict=True)
        ]
    baseline_counts = [counts for name, counts in match_counts.items() if "ASURF" not in name]
    ratios = match_counts["ASURF"] / np.max(baseline_counts, axis=0)
    rows = [[name, *counts] for name, counts in match_counts.items()]
    rows.append(["ASURF / best baseline", *(f"{ratio:.2f}" for ratio in ratios)])
    print_table(
        f"Correct matches on graffiti: {GRAFFITI_KEYPOINT_COUNT} keypoints, "
        f"mutual nearest neighbors, within {MATCH_TOLERANCE_PIXELS} px",
        ["Method", *(f"{degrees}°" for degrees in range(20, 70, 10))],
        rows,
    )


def score_viewpoints(extractor: Extractor, image: np.ndarray) -> np.ndarray:
    """Return both repeatabilities and the number of correct matches, of shape (n_viewpoints, 3).

    Keypoints are restricted to a central disk, which is inside the image for every viewpoint.
    """
    height, width = image.shape[:2]
    y_grid, x_grid = np.ogrid[:height, :width]
    disk_mask = np.hypot(x_grid - width / 2, y_grid - height / 2) < 0.45 * min(height, width)
    source = extractor(image, SKIN_KEYPOINT_COUNT, disk_mask)
    scores = []
    for viewpoint in VIEWPOINTS:
        warp = make_warp(image.shape, viewpoint)
        warped_mask = cv2.warpAffine(disk_mask.astype(np.uint8), warp[:2], (width, height)) > 0
        target = extractor(apply_warp(image, warp), SKIN_KEYPOINT_COUNT, warped_mask)
        match_count = count_correct_matches(source, target, warp)
        scores.append((*compute_repeatability(source, target, warp), match_count))
    return np.array(scores)


def format_score_pair(asurf_score: float, sift_score: float, decimals: int) -> str:
    """Return both scores, and their ratio unless `sift_score` is close to 0."""
    text = f"{asurf_score:.{decimals}f} / {sift_score:.{decimals}f}"
    if sift_score >= 0.005:
        text += f" ({asurf_score / sift_score:.2f}x)"
    return text


def report_repeatability(extractors: dict[str, Extractor], images: list[np.ndarray]) -> None:
    """Compare ASURF with SIFT under each of `VIEWPOINTS`."""
    asurf = extractors["ASURF"]
    sift = extractors["SIFT, no contrast threshold"]
    asurf_scores = np.mean([score_viewpoints(asurf, image) for image in images], axis=0)
    sift_scores = np.mean([score_viewpoints(sift, image) for image in images], axis=0)
    rows = []
    for index, viewpoint in enumerate(VIEWPOINTS):
        cells = map(format_score_pair, asurf_scores[index], sift_scores[index], (2, 2, 0))
        rows.append([*viewpoint, *cells])
    print_table(
        f"Repeatability on {len(images)} dermoscopic images: ASURF / SIFT without a threshold",
        ["Rotation, °", "Zoom", "Tilt", "By position", "By position and shape", "Correct matches"],
        rows,
    )


def main() -> None:
    """Print the four tables."""
    parser = make_parser(__doc__, part_names=())
    data_directory = parser.parse_args().data_directory
    images = {}
    for dataset_name in ("ham10000", "isic2017"):
        image_directory = data_directory / "full_size" / dataset_name
        images[dataset_name] = [read_image(path) for path in sorted(image_directory.glob("*.jpg"))]
        if not images[dataset_name]:
            parser.error(f"no .jpg files in {image_directory}")
    extractors: dict[str, Extractor] = {
        "ASURF": extract_asurf,
        "ASURF, RootSIFT": partial(extract_asurf, descriptor="rootsift"),
        "ASURF, affine=False": partial(extract_asurf, affine=False),
        "SIFT": extract_sift,
        "SIFT, no contrast threshold": partial(extract_sift, contrast_threshold=0),
    }
    if find_spec("kornia"):
        extractors["kornia Hessian-affine + RootSIFT"] = extract_kornia
    else:
        print("kornia is not installed, so its rows are omitted.")
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        report_speed(extractors, images["ham10000"][::2])
        report_speed_by_size(extractors, [images["ham10000"][0], *images["isic2017"]])
        report_graffiti_matches(extractors, data_directory / "graf")
        report_repeatability(extractors, images["ham10000"][::2])


if __name__ == "__main__":
    main()
