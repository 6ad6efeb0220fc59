"""Compact storage of large float32 constants. A runtime expands them once, when it loads."""

import numpy as np

from .builder import TensorGraph
from .tensor import Tensor

_MIN_COMPACT_SIZE = 10_000  # elements
_INT8_MAX = 127
_RESIDUAL_STEP = 2.0**-18  # 128 steps span float16's largest relative rounding error, 2**-11


def add_weights(graph: TensorGraph, array: np.ndarray, is_lossless: bool = False) -> Tensor:
    """Return a tensor with the values of `array`, which is stored in as few bytes as possible.

    The encodings are int8 with a scale for each row, and float16, where they are exact.
    Otherwise, unless `is_lossless`, it is three bytes with an error of at most 2**-18 times the
    array's largest magnitude.
    """
    if array.dtype != np.float32 or array.ndim < 2 or array.size < _MIN_COMPACT_SIZE:
        return graph.add_constant(array)
    with np.errstate(all="ignore"):  # values beyond float16's range fail the comparisons
        integers, row_scales = _quantize_rows(array)
        if np.array_equal(integers * row_scales, array):
            return graph.add_constant(integers).astype(np.float32) * row_scales
        rounded = array.astype(np.float16)
        if np.array_equal(rounded, array):
            return graph.add_constant(rounded).astype(np.float32)
        residuals = _compute_residuals(array, rounded)
        errors = rounded * (residuals * np.float32(_RESIDUAL_STEP) + 1) - array
    if is_lossless or not np.abs(errors).max() <= _RESIDUAL_STEP * np.abs(array).max():
        return graph.add_constant(array)
    corrections = graph.add_constant(residuals).astype(np.float32) * _RESIDUAL_STEP + 1
    return graph.add_constant(rounded).astype(np.float32) * corrections


def _quantize_rows(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return int8 values and a scale for each row, as the bundled segmenter's file has them."""
    max_magnitudes = np.abs(array).max(axis=tuple(range(1, array.ndim)), keepdims=True)
    row_scales = max_magnitudes.clip(1e-12) / _INT8_MAX
    return np.rint(array / row_scales).astype(np.int8), row_scales


def _compute_residuals(array: np.ndarray, rounded: np.ndarray) -> np.ndarray:
    """Return the relative rounding errors, as int8 multiples of `_RESIDUAL_STEP`."""
    relative_errors = np.nan_to_num(array / rounded - 1)
    return np.rint(relative_errors / _RESIDUAL_STEP).clip(-_INT8_MAX - 1, _INT8_MAX).astype(np.int8)


def multiply_matrix(features: Tensor, matrix: np.ndarray) -> Tensor:
    """Return `features @ matrix` in float32, with `matrix` stored by `add_weights`."""
    return features @ add_weights(features.graph, np.ascontiguousarray(matrix, np.float32))
