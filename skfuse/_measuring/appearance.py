"""Color, texture and border features, computed in CIELAB in the lesion's normalized frame."""

import cv2
import numpy as np
from scipy.ndimage import map_coordinates
from scipy.stats import entropy
from skimage.color import rgb2lab
from skimage.feature import graycomatrix, graycoprops

from .feature_names import APPEARANCE_COLUMNS
from .geometry import NORMALIZED_DIAMETER, compute_normalized_frame, find_contour, smooth_contour

# Lengths are in pixels of the normalized frame.
_NARROW_BAND_WIDTH = 0.04 * NORMALIZED_DIAMETER
_WIDE_BAND_WIDTH = 0.18 * NORMALIZED_DIAMETER
_PROFILE_HALF_LENGTH = round(0.3 * NORMALIZED_DIAMETER)
_EDGE_WINDOW_LENGTH = round(0.08 * NORMALIZED_DIAMETER)
_MIN_COLOR_RANGE = 0.1  # In CIELAB units; a uniform image has sharpness 0.
_COLOR_BIN_WIDTH = 10  # In CIELAB units.
_N_GRAY_LEVELS = 32


def measure_appearance(
    pixels: np.ndarray, mask: np.ndarray, pixel_aspect: float, definition_version: int
) -> np.ndarray:
    """Return `APPEARANCE_COLUMNS`; `pixel_aspect` is a pixel's height over its width."""
    if not mask.any():
        return np.zeros(len(APPEARANCE_COLUMNS))
    frame = compute_normalized_frame(mask, pixel_aspect)
    soft_mask = frame.warp_image(mask.astype(np.float32))
    # Erosion excludes the border pixels, whose color is mixed with the skin's.
    lesion_mask = soft_mask > 0.5
    interior_mask = cv2.erode(lesion_mask.view(np.uint8), np.ones((5, 5), np.uint8)) > 0
    if not interior_mask.any():
        return np.zeros(len(APPEARANCE_COLUMNS))

    # The alpha channel marks the image's extent, and dividing by it undoes the zero padding.
    rgba_pixels = np.dstack([pixels / np.float32(255), np.ones(mask.shape, np.float32)])
    rgba_pixels = frame.warp_image(rgba_pixels)
    in_image = rgba_pixels[..., 3] > 0.5
    lab_pixels = rgb2lab(rgba_pixels[..., :3] / np.maximum(rgba_pixels[..., 3:], 1e-3))
    measurements = {
        **_measure_color(lab_pixels, interior_mask),
        **_measure_texture(lab_pixels, interior_mask),
        **_measure_border(lab_pixels, soft_mask, in_image, definition_version),
    }
    return np.array([measurements[name] for name in APPEARANCE_COLUMNS])


def _measure_color(lab_pixels: np.ndarray, mask: np.ndarray) -> dict[str, float]:
    lesion_colors = lab_pixels[mask]
    mean_color = lesion_colors.mean(axis=0)
    asymmetries = [_compute_color_asymmetry(lab_pixels, mask, axis) for axis in (0, 1)]
    centered_colors = lesion_colors - np.median(lesion_colors, axis=0)
    bin_codes = np.rint(centered_colors / _COLOR_BIN_WIDTH) @ [1e4, 1e2, 1]
    _, bin_counts = np.unique(bin_codes, return_counts=True)
    return {
        "lightness": mean_color[0],
        "redness": mean_color[1],
        "yellowness": mean_color[2],
        "color_asymmetry": float(np.mean(asymmetries)),
        "color_spread": float(np.sqrt(lesion_colors.var(axis=0).sum())),
        "color_variety": float(np.exp(entropy(bin_counts))),  # The histogram's perplexity.
    }


def _compute_color_asymmetry(lab_pixels: np.ndarray, mask: np.ndarray, axis: int) -> float:
    """Return the mean color distance between the lesion and its flip, where they overlap."""
    overlap_mask = mask & np.flip(mask, axis)
    if not overlap_mask.any():
        return 0
    color_differences = lab_pixels[overlap_mask] - np.flip(lab_pixels, axis)[overlap_mask]
    return np.linalg.norm(color_differences, axis=1).mean()


def _measure_texture(lab_pixels: np.ndarray, mask: np.ndarray) -> dict[str, float]:
    """Return Haralick features of the lightness co-occurrence matrix, over four directions."""
    scaled_lightness = (lab_pixels[..., 0] / 100 * _N_GRAY_LEVELS).clip(0, _N_GRAY_LEVELS - 1)
    gray_levels = np.uint8(1 + scaled_lightness) * mask  # Level 0 is the skin.
    angles = np.arange(4) * np.pi / 4
    pair_counts = graycomatrix(gray_levels, [2], angles, _N_GRAY_LEVELS + 1, symmetric=True)
    lesion_pair_counts = pair_counts[1:, 1:].sum(axis=3, keepdims=True)
    return {
        f"texture_{name}": float(graycoprops(lesion_pair_counts, name)[0, 0])
        for name in ("contrast", "homogeneity", "entropy")
    }


def _measure_border(
    lab_pixels: np.ndarray, soft_mask: np.ndarray, in_image: np.ndarray, definition_version: int
) -> dict[str, float]:
    mask = soft_mask > 0.5
    color_step = _compute_color_step(lab_pixels, mask, in_image, _WIDE_BAND_WIDTH)
    contrast = float(np.linalg.norm(color_step))
    if definition_version == 1:
        narrow_step = _compute_color_step(lab_pixels, mask, in_image, _NARROW_BAND_WIDTH)
        sharpness = min(float(np.linalg.norm(narrow_step)) / (contrast + 0.1), 1)
    else:
        contour = smooth_contour(find_contour(soft_mask))
        sharpness = _measure_sharpness(lab_pixels, in_image, contour, color_step)
    return {"border_contrast": contrast, "border_sharpness": sharpness}


def _compute_color_step(
    lab_pixels: np.ndarray, mask: np.ndarray, in_image: np.ndarray, band_width: float
) -> np.ndarray:
    """Return the mean color of the band inside the border minus that of the band outside it."""
    inner_distances = cv2.distanceTransform((mask | ~in_image).view(np.uint8), cv2.DIST_L2, 5)
    outer_distances = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5)
    inner_band = mask & (inner_distances <= band_width)
    outer_band = ~mask & in_image & (outer_distances <= band_width)
    if not (inner_band.any() and outer_band.any()):  # The lesion fills the image.
        return np.zeros(3)
    return lab_pixels[inner_band].mean(axis=0) - lab_pixels[outer_band].mean(axis=0)


def _measure_sharpness(
    lab_pixels: np.ndarray, in_image: np.ndarray, contour: np.ndarray, color_step: np.ndarray
) -> float:
    """Return the fraction of the border profiles' color range that their steepest windows span.

    Each profile is searched for its own edge, so an offset of `contour` has little effect.
    Colors are projected on `color_step`, the lesion's color minus the skin's.
    """
    projected_colors = lab_pixels @ color_step / (np.linalg.norm(color_step) + 1e-9)
    profiles = _sample_profiles(np.where(in_image, projected_colors, np.nan), contour)
    window_steps = profiles[:, _EDGE_WINDOW_LENGTH:] - profiles[:, :-_EDGE_WINDOW_LENGTH]
    # `fmax` and `fmin` skip the samples outside the image, which are NaN.
    max_steps = np.fmax.reduce(window_steps, axis=1)
    color_ranges = np.fmax.reduce(profiles, axis=1) - np.fmin.reduce(profiles, axis=1)
    is_valid = np.isfinite(max_steps)
    if not is_valid.any():
        return 0.0
    mean_step = max_steps[is_valid].clip(min=0).mean()
    return float(mean_step / (color_ranges[is_valid].mean() + _MIN_COLOR_RANGE))


def _sample_profiles(values: np.ndarray, contour: np.ndarray) -> np.ndarray:
    """Sample `values` along the contour's inward normals; shape (n_points, profile_length)."""
    tangents = np.roll(contour, -1, axis=0) - np.roll(contour, 1, axis=0)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True) + 1e-9
    # `find_contours` keeps the lower values, the skin, on the left of the tangent.
    inward_normals = np.stack([tangents[:, 1], -tangents[:, 0]])
    offsets = np.arange(-_PROFILE_HALF_LENGTH, _PROFILE_HALF_LENGTH + 1)
    coordinates = contour.T[..., None] + inward_normals[..., None] * offsets
    return map_coordinates(values, coordinates, order=1, cval=np.nan)
