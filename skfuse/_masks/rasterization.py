"""Rasterize the geometry of LabelMe shapes and COCO segmentations to boolean masks."""

import base64
import math
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from .._images.decoding import decode_mask
from .._images.sources import Size

type JsonObject = dict[str, Any]

# LabelMe's shape types that enclose no region, such as a marker or a measured diameter.
STROKE_TYPES = ("point", "points", "line", "linestrip")
_POLYGON_TYPES = ("polygon", "oriented_rectangle")
_TWO_POINT_TYPES = ("rectangle", "circle", "mask")
_MAX_RUN_BITS = 35  # seven characters, which can encode the signed length of any run


def rasterize_labelme_shape(shape: JsonObject, size: Size) -> np.ndarray:
    """Rasterize one shape as LabelMe's exporter does, with its boundary pixels included."""
    shape_type = shape.get("shape_type") or "polygon"
    if shape_type not in _POLYGON_TYPES + _TWO_POINT_TYPES:
        expected_types = [*_POLYGON_TYPES, *_TWO_POINT_TYPES, *STROKE_TYPES]
        raise ValueError(f"shape_type is {shape_type!r}, expected one of {expected_types}")
    points = _parse_points(shape["points"], size)
    is_polygon = shape_type in _POLYGON_TYPES
    if is_polygon and len(points) < 3:
        raise ValueError(f"a {shape_type} has {len(points)} points, expected at least 3")
    if not is_polygon and len(points) != 2:
        raise ValueError(f"a {shape_type} has {len(points)} points, expected 2")

    canvas = Image.new("1", size[::-1])
    drawing = ImageDraw.Draw(canvas)
    if is_polygon:
        drawing.polygon(points.ravel().tolist(), fill=1, outline=1)
    elif shape_type == "rectangle":
        drawing.rectangle(np.sort(points, axis=0).ravel().tolist(), fill=1)
    elif shape_type == "circle":
        drawing.circle(points[0].tolist(), math.dist(*points), fill=1, outline=1)
    else:  # a base64 PNG of the bounding box
        patch = decode_mask(base64.b64decode(shape["mask"]))
        left, top = points.min(axis=0).astype(int).tolist()
        canvas.paste(Image.fromarray(patch), (left, top))
    return np.asarray(canvas) != 0


def rasterize_coco_segmentation(annotation: JsonObject, size: Size) -> np.ndarray:
    """Rasterize a list of polygons, or a compressed or uncompressed run-length encoding."""
    segmentation = annotation["segmentation"]
    if isinstance(segmentation, dict):
        return _decode_run_lengths(segmentation, size)
    mask = np.zeros(size, dtype=bool)
    for coordinates in segmentation:
        points = _parse_points(coordinates, size)
        if len(points) < 3:
            raise ValueError(f"a polygon has {len(points)} points, expected at least 3")
        _fill_polygon(mask, points)
    return mask


def _parse_points(coordinates: list, size: Size) -> np.ndarray:
    """Return (n_points, 2) x and y, none of them further than one image size from the image."""
    values = np.array(coordinates, dtype=float)
    if values.size % 2 or values.shape[1:] not in ((), (2,)):
        raise ValueError(f"a shape has coordinates of shape {values.shape}, expected x, y pairs")
    if np.isnan(values).any():
        raise ValueError("a shape has a coordinate that is null or NaN")
    points = values.reshape(-1, 2)
    image_extent = np.array(size[::-1])
    is_in_bounds = ((points >= -image_extent) & (points <= 2 * image_extent)).all(axis=1)
    if not is_in_bounds.all():
        invalid_point = points[is_in_bounds.argmin()].tolist()
        raise ValueError(
            f"the point {invalid_point} lies far outside the {size[1]}x{size[0]} image"
        )
    return points


def _fill_polygon(mask: np.ndarray, points: np.ndarray) -> None:
    """Set the pixels whose centers lie inside the polygon, which is COCO's convention.

    Pillow and OpenCV also set the boundary pixels, which enlarges the region.
    """
    height, width = mask.shape
    vertices = points - 0.5
    vertex_rows = np.ceil(vertices[:, 1]).clip(0, height).astype(int)
    top_row = vertex_rows.min()
    bottom_row = vertex_rows.max()
    # Even-odd rule: each edge toggles the first pixel to its right, in every row that it crosses.
    crossings = np.zeros((bottom_row - top_row, width + 1), dtype=bool)
    for index in np.flatnonzero(vertex_rows != np.roll(vertex_rows, 1)):
        start_x, start_y = vertices[index - 1]
        end_x, end_y = vertices[index]
        rows = np.arange(*sorted(vertex_rows[[index - 1, index]]))
        crossing_x = start_x + (rows - start_y) * (end_x - start_x) / (end_y - start_y)
        crossing_columns = np.ceil(crossing_x).clip(0, width).astype(int)
        crossings[rows - top_row, crossing_columns] ^= True
    mask[top_row:bottom_row] |= np.logical_xor.accumulate(crossings, axis=1)[:, :width]


def _decode_run_lengths(encoding: JsonObject, size: Size) -> np.ndarray:
    """Expand runs that alternate from background, in column-major order."""
    if tuple(map(int, encoding["size"])) != size:
        raise ValueError(f"an RLE has size {encoding['size']}, expected {list(size)}")
    counts = encoding["counts"]
    run_lengths = _decompress_counts(counts) if isinstance(counts, str) else list(map(int, counts))
    pixel_count = size[0] * size[1]
    if sum(run_lengths) != pixel_count or min(run_lengths) < 0:
        raise ValueError(
            f"an RLE's counts sum to {sum(run_lengths)}, expected non-negative counts that sum to "
            f"{pixel_count}"
        )
    is_foreground = np.arange(len(run_lengths)) % 2 == 1
    return np.repeat(is_foreground, run_lengths).reshape(size, order="F")


def _decompress_counts(text: str) -> list[int]:
    """Decode COCO's string of counts.

    Each character, minus 48, encodes five bits of a two's complement number, least significant
    first, and a continuation bit. From the fourth count on, the number is the difference from
    the count two before it.
    """
    counts: list[int] = []
    value = 0
    bit_count = 0
    for character in text:
        code = ord(character) - 48
        if not 0 <= code < 64 or bit_count >= _MAX_RUN_BITS:
            raise ValueError(f"an RLE's counts have the unexpected character {character!r}")
        has_continuation, bits = divmod(code, 32)
        value += bits << bit_count
        bit_count += 5
        if has_continuation:
            continue
        if bits >= 16:  # the sign bit
            value -= 1 << bit_count
        if len(counts) >= 3:
            value += counts[-2]
        counts.append(value)
        value = 0
        bit_count = 0
    return counts
