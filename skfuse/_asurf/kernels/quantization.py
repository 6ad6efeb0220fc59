"""The format in which local features are cached: one row of int8 for each region."""

import numpy as np

from ..types import N_GEOMETRY_COLUMNS
from .jit import compile_kernel, compile_subroutine
from .regions import compute_scale, compute_semi_axes

_MAX_CODE = np.float32(127)


def quantize_features(
    regions: np.ndarray, descriptors: np.ndarray, image_shape: tuple[int, ...]
) -> np.ndarray:
    """Concatenate the descriptors and the regions' geometry, and quantize them to int8.

    Codes are signed square roots, which resolves small color differences.
    """
    n_columns = descriptors.shape[1] + N_GEOMETRY_COLUMNS
    quantized_features = np.empty((len(regions), n_columns), np.int8)
    _write_codes(regions, descriptors, image_shape[0], image_shape[1], quantized_features)
    return quantized_features


def dequantize_features(quantized_features: np.ndarray) -> np.ndarray:
    """Invert `quantize_features`, and return float32 values from -1 to 1."""
    signed_roots = quantized_features / _MAX_CODE
    return signed_roots * np.abs(signed_roots)


# The value of each code, indexed by the code cast to uint8.
DEQUANTIZATION_TABLE = dequantize_features(np.arange(256).astype(np.int8))


@compile_kernel
def _write_codes(
    regions: np.ndarray, descriptors: np.ndarray, height: int, width: int, out: np.ndarray
) -> None:
    for region_index in range(len(regions)):
        region = regions[region_index]
        codes = out[region_index]
        for column in range(descriptors.shape[1]):
            codes[column] = _quantize_value(descriptors[region_index, column])
        # Append what descriptors are invariant to: scale, contrast, elongation and the distance
        # from the image center. The constants only map each to the range from -1 to 1.
        semi_major_axis, semi_minor_axis = compute_semi_axes(region)
        x = (2 * region.x + 1) / width - 1
        y = (2 * region.y + 1) / height - 1
        codes[-4] = _quantize_value(np.float32(np.log(compute_scale(region)) / 7))
        codes[-3] = _quantize_value(np.float32((np.log10(region.response) + 4) / 5))
        codes[-2] = _quantize_value(np.float32(np.log(semi_major_axis / semi_minor_axis) / 3))
        codes[-1] = _quantize_value(np.float32(np.sqrt((x * x + y * y) / 2)))


@compile_subroutine
def _quantize_value(value: np.float32) -> np.float32:
    clipped_magnitude = min(abs(value), np.float32(1))
    return np.rint(np.copysign(_MAX_CODE * np.sqrt(clipped_magnitude), value))
