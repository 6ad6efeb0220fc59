"""Shape features of a mask, and the normalized frame in which lesions are measured.

In its normalized frame, a lesion is centered, has a fixed area, and has a horizontal major axis.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.distance import pdist
from skimage.measure import find_contours, regionprops

from .feature_names import SHAPE_COLUMNS

# Lengths are in pixels of the normalized frame.
NORMALIZED_DIAMETER = 96  # Of the circle that has the lesion's area.
_FRAME_MARGIN = 0.2 * NORMALIZED_DIAMETER
_MAX_HALF_SIDE = 4 * NORMALIZED_DIAMETER
_BLUR_SIGMA = NORMALIZED_DIAMETER / 64  # Removes the pixel grid from the contour.
_N_CONTOUR_POINTS = 128
# Harmonics of a smaller amplitude depend more on the annotation method than on the lesion.
# A threshold on frequency instead would turn a border with many deep lobes into a circle.
_NOISE_AMPLITUDE = 0.005 * NORMALIZED_DIAMETER


class NormalizedFrame(NamedTuple):
    """The affine map from a lesion's normalized frame to its image."""

    matrix: np.ndarray  # Shape (2, 3).
    output_size: tuple[int, int]  # (width, height), as OpenCV expects.
    pixel_size: float  # Image columns per pixel of the frame.

    def warp_image(self, pixels: np.ndarray) -> np.ndarray:
        """Resample a float32 image into the frame, with zeros outside the image."""
        matrix = self.matrix
        reduction_factor = int(self.pixel_size)
        if reduction_factor > 1:  # `warpAffine` only interpolates, so it would alias.
            pixels = _downsample_image(pixels, reduction_factor)
            matrix = (matrix - [0, 0, (reduction_factor - 1) / 2]) / reduction_factor
        warp_flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(pixels, matrix, self.output_size, flags=warp_flags)


def _downsample_image(pixels: np.ndarray, factor: int) -> np.ndarray:
    """Average blocks of `factor` x `factor` pixels, after zero padding to a whole number."""
    bottom_padding = -pixels.shape[0] % factor
    right_padding = -pixels.shape[1] % factor
    pixels = cv2.copyMakeBorder(pixels, 0, bottom_padding, 0, right_padding, cv2.BORDER_CONSTANT)
    return cv2.resize(pixels, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)


def compute_normalized_frame(mask: np.ndarray, pixel_aspect: float) -> NormalizedFrame:
    """Return the frame of a nonempty mask; `pixel_aspect` is a pixel's height over its width."""
    moments = cv2.moments(mask.view(np.uint8), binaryImage=True)
    centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    # The orientation of the major axis, from the second central moments.
    variance_difference = moments["mu20"] - pixel_aspect**2 * moments["mu02"]
    angle = np.arctan2(2 * pixel_aspect * moments["mu11"], variance_difference) / 2
    equivalent_diameter = np.sqrt(4 * pixel_aspect * moments["m00"] / np.pi)
    pixel_size = equivalent_diameter / NORMALIZED_DIAMETER
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear_map = pixel_size * rotation / [[1], [pixel_aspect]]

    frame_points = np.linalg.solve(linear_map, (_find_boundary_points(mask) - centroid).T)
    half_extent = np.abs(frame_points).max(axis=1) + 1 / pixel_size + _FRAME_MARGIN
    half_size = np.ceil(np.minimum(half_extent, _MAX_HALF_SIDE)).astype(int)
    width, height = (2 * half_size + 1).tolist()
    translation = centroid - linear_map @ half_size
    matrix = np.column_stack([linear_map, translation])
    return NormalizedFrame(matrix, (width, height), float(pixel_size))


def find_contour(soft_mask: np.ndarray) -> np.ndarray:
    """Return the closed 0.5 contour of a resampled mask, as float32 (row, column) points."""
    blurred_mask = cv2.GaussianBlur(soft_mask, (0, 0), _BLUR_SIGMA)
    contours = find_contours(blurred_mask, 0.5)
    return max(contours, key=len).astype(np.float32)


def smooth_contour(contour: np.ndarray) -> np.ndarray:
    """Resample a closed contour at equal distances, and damp its weak Fourier harmonics."""
    complex_points = contour[:, 0] + 1j * contour[:, 1]
    segment_lengths = np.abs(np.diff(complex_points))
    arc_lengths = np.r_[0, np.cumsum(segment_lengths)]
    sample_positions = np.linspace(0, arc_lengths[-1], _N_CONTOUR_POINTS, endpoint=False)
    resampled_points = np.interp(sample_positions, arc_lengths, complex_points)
    spectrum = np.fft.fft(resampled_points, norm="forward")
    relative_amplitudes = np.abs(spectrum) / _NOISE_AMPLITUDE
    harmonic_gains = 1 - 1 / (1 + relative_amplitudes**4)
    smoothed_points = np.fft.ifft(harmonic_gains * spectrum, norm="forward")
    return np.column_stack([smoothed_points.real, smoothed_points.imag]).astype(np.float32)


def measure_shape(mask: np.ndarray, definition_version: int) -> np.ndarray:
    """Return `SHAPE_COLUMNS` of a connected mask, with the image width as the unit of length."""
    if not mask.any():
        return np.zeros(len(SHAPE_COLUMNS))
    frame = compute_normalized_frame(mask, pixel_aspect=1)
    soft_mask = frame.warp_image(mask.astype(np.float32))
    [region_properties] = regionprops(np.uint8(soft_mask > 0.5))
    contour = find_contour(soft_mask)
    border = contour if definition_version == 1 else smooth_contour(contour)
    border_length = cv2.arcLength(border, True)
    enclosed_area = cv2.contourArea(border) + 1e-9
    hull_area = cv2.contourArea(cv2.convexHull(border)) + 1e-9
    image_width = mask.shape[1]
    measurements = {
        "area": np.count_nonzero(mask) / image_width**2,
        "diameter": _compute_feret_diameter(mask) / image_width,
        "perimeter": cv2.arcLength(contour, True) * frame.pixel_size / image_width,
        "eccentricity": region_properties.eccentricity,
        "asymmetry": np.mean([_compute_asymmetry(soft_mask, axis) for axis in (0, 1)]),
        # The inverse isoperimetric quotient, which is 1 for a circle.
        "border_irregularity": border_length**2 / (4 * np.pi * enclosed_area),
        "solidity": enclosed_area / hull_area,
    }
    return np.array([measurements[name] for name in SHAPE_COLUMNS])


def _find_boundary_points(mask: np.ndarray) -> np.ndarray:
    """Return the (x, y) vertices of the outer contours of `mask`, shape (n_points, 2)."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return np.concatenate(contours)[:, 0]


def _compute_feret_diameter(mask: np.ndarray) -> float:
    """Return the largest distance between two pixel centers of `mask`, plus one pixel."""
    hull_points = cv2.convexHull(_find_boundary_points(mask)).reshape(-1, 2)
    return float(pdist(hull_points).max(initial=0)) + 1


def _compute_asymmetry(soft_mask: np.ndarray, axis: int) -> float:
    """Return the fraction of the lesion that does not overlap its flip along `axis`."""
    differences = np.abs(soft_mask - np.flip(soft_mask, axis))
    return float(differences.sum() / (2 * soft_mask.sum()))
