"""Draw mask contours over an image."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from .._images.decoding import compute_bounded_size, resize_image
from .._images.references import ImageRef
from .._utils.lazy import cv2

# RGB colors that do not occur in skin.
PREDICTED_COLOR = (0, 255, 255)  # cyan
GROUND_TRUTH_COLOR = (255, 230, 0)  # yellow


def render_overlay(
    ref: ImageRef, colored_masks: Sequence[tuple[np.ndarray, tuple[int, ...]]], max_side: int
) -> bytes:
    """Return a JPEG of at most `max_side` pixels a side, with the contour of each (mask, color)."""
    first_mask, _ = colored_masks[0]
    output_size = compute_bounded_size(first_mask.shape, max_side)
    line_thickness = 1 + max(output_size) // 500
    pixels = ref.load(output_size).copy()
    for mask, color in colored_masks:
        resized_levels = resize_image(mask * np.uint8(255), output_size)
        resized_mask = (resized_levels > 127).astype(np.uint8)
        contours, _ = cv2.findContours(resized_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(pixels, contours, -1, color, line_thickness, cv2.LINE_AA)
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=90, subsampling=0)
    return stream.getvalue()
