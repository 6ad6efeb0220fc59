"""The graph version of `resize_image`, with the arithmetic and the rounding of OpenCV.

ONNX's own Resize has no area filter and rounds differently. A difference of one gray level can
move a mask's border, and thereby the crop window, by a pixel.
"""

from functools import partial

import numpy as np

from ..graph.tensor import Operand, Tensor, arange, concatenate, stack, where

_MIN_OVERLAP = 1e-3  # OpenCV ignores a source pixel that overlaps an output pixel by less
_FIXED_POINT_SCALE = 2048  # of OpenCV's bilinear weights


def get_image_size(image: Tensor) -> Tensor:
    """Return the height and the width, as an int64 vector."""
    return image.shape.take([0, 1])


def compute_bounded_size(size: Tensor, max_side: int) -> Tensor:
    """Shrink (height, width) to at most `max_side` on each side, keeping the aspect ratio."""
    side_lengths = size.astype(np.float64)
    scale = (max_side / side_lengths.max()).minimum(1)
    return (side_lengths * scale).apply("Round").maximum(1).astype(np.int64)


def resize_image(image: Tensor, size: Operand) -> Tensor:
    """Resize a uint8 or float32 image of shape (H, W, n_channels) to `size` (height, width)."""
    source_size = get_image_size(image)
    size = source_size.convert_operand(size)
    shrink_image = partial(_shrink_image, image, source_size.minimum(size))
    image = image.graph.branch((source_size > size).any(), shrink_image, image)
    enlarge = _enlarge_uint8_image if image.dtype == np.uint8 else _enlarge_float_image
    return image.graph.branch((source_size < size).any(), partial(enlarge, image, size), image)


def resize_plane(plane: Tensor, size: Operand) -> Tensor:
    """Resize an image of shape (H, W)."""
    return resize_image(plane.unsqueeze(2), size).squeeze(2)


def _compute_scales(image: Tensor, size: Tensor) -> Tensor:
    """Return the source pixels per output pixel on both axes, rounded twice as in OpenCV."""
    return 1 / (size.astype(np.float64) / get_image_size(image).astype(np.float64))


def _to_column_matrix(image: Tensor) -> Tensor:
    """Return shape (W, n_channels * H). ONNX Runtime broadcasts slowly over a short last axis."""
    return image.transpose(1, 2, 0).reshape([0, -1])


def _to_row_matrix(columns: Tensor, image: Tensor) -> Tensor:
    """Rearrange the resized column matrix of `image` to shape (H, new_width * n_channels)."""
    matrix_shape = stack([image.shape.convert_operand(-1), image.get_length()])
    return columns.reshape(matrix_shape).transpose(1, 0)


def _to_image(rows: Tensor, size: Tensor) -> Tensor:
    return rows.reshape(concatenate([size, size.convert_operand([-1])]))


def _shrink_image(image: Tensor, size: Tensor) -> Tensor:
    """Average over areas: first horizontally, and then vertically."""
    scales = _compute_scales(image, size)
    # If both factors are integers, OpenCV adds whole pixels and divides once.
    is_integer = ~(scales > scales.apply("Floor")).any()
    columns = _average_rows(_to_column_matrix(image), size.take(1), scales.take(1), is_integer)
    rows = _average_rows(_to_row_matrix(columns, image), size.take(0), scales.take(0), is_integer)
    pixel_area = (scales.take(0) * scales.take(1)).astype(np.float32)
    means = rows * where(is_integer, 1 / pixel_area, 1)
    if image.dtype == np.uint8:
        # OpenCV rounds ties to even, except that it rounds them up at exactly half the size.
        is_halved = scales.equals(2).take(0) & scales.equals(2).take(1)
        means = (means + is_halved.astype(np.float32) / 8).apply("Round")
    return _to_image(means.astype(image.dtype), size)


def _average_rows(matrix: Tensor, row_count: Tensor, scale: Tensor, is_sum: Tensor) -> Tensor:
    """Shrink a matrix to `row_count` float32 rows; with `is_sum`, without dividing."""
    source_length = matrix.get_length().astype(np.float64)
    starts = arange(row_count).astype(np.float64) * scale
    stops = (starts + scale).minimum(source_length)
    # A tap is one of the source rows of each output row. `positions` is (n_taps, row_count).
    tap_count = (stops.apply("Ceil") - starts.apply("Floor")).max().astype(np.int64)
    positions = starts.apply("Floor") + arange(tap_count).astype(np.float64).unsqueeze(1)
    overlaps = stops.minimum(positions + 1) - starts.maximum(positions)
    overlaps = where(overlaps > _MIN_OVERLAP, overlaps, 0)
    divisors = where(~is_sum, (source_length - starts).minimum(scale), 1)
    weights = (overlaps / divisors).astype(np.float32).unsqueeze(2)
    indices = positions.minimum(source_length - 1).astype(np.int64)
    # A loop fixes the order of the additions, on which the rounding depends.
    zeros = weights.convert_operand([[0]])
    return matrix.graph.iterate(partial(_add_tap, matrix, indices, weights), zeros)


def _add_tap(
    matrix: Tensor, indices: Tensor, weights: Tensor, tap_index: Tensor, sums: Tensor
) -> tuple[Tensor, Tensor]:
    source_rows = matrix.take(indices.take(tap_index)).astype(np.float32)
    has_more_taps = tap_index + 1 < indices.get_length()
    return sums + source_rows * weights.take(tap_index), has_more_taps


def _enlarge_float_image(image: Tensor, size: Tensor) -> Tensor:
    batch = image.transpose(2, 0, 1).unsqueeze(0)
    output_shape = concatenate([batch.shape.slice(0, 2), size])
    resized = image.graph.add_node(
        "Resize", [batch, None, None, output_shape], image.dtype, mode="linear"
    )
    return resized.squeeze(0).transpose(1, 2, 0)


def _enlarge_uint8_image(image: Tensor, size: Tensor) -> Tensor:
    """Interpolate bilinearly, in OpenCV's fixed-point arithmetic."""
    scales = _compute_scales(image, size)
    last_position = (image.get_length(1) - 1).astype(np.float32)
    column_positions = _compute_positions(size.take(1), scales.take(1)).clip(0, last_position)
    left, right = _weight_neighbors(_to_column_matrix(image), column_positions)
    rows = _to_row_matrix((left + right) >> 4, image)
    upper, lower = _weight_neighbors(rows, _compute_positions(size.take(0), scales.take(0)))
    rounded_rows = ((upper >> 16) + (lower >> 16) + 2) >> 2
    return _to_image(rounded_rows.astype(np.uint8), size)


def _compute_positions(output_length: Tensor, scale: Tensor) -> Tensor:
    """Return the source coordinate of each output pixel's center."""
    return ((arange(output_length).astype(np.float64) + 0.5) * scale - 0.5).astype(np.float32)


def _weight_neighbors(matrix: Tensor, positions: Tensor) -> list[Tensor]:
    """Return the rows before and after `positions`, times their fixed-point weights, as uint32."""
    previous_positions = positions.apply("Floor")
    fractions = positions - previous_positions
    weighted_rows = []
    for offset, weights in enumerate([1 - fractions, fractions]):
        indices = (previous_positions.astype(np.int64) + offset).clip(0, matrix.get_length() - 1)
        integer_weights = (weights * _FIXED_POINT_SCALE).apply("Round").astype(np.uint32)
        weighted_rows.append(matrix.take(indices).astype(np.uint32) * integer_weights.unsqueeze(1))
    return weighted_rows
