"""An opened image, which is read once and decoded once for any number of output sizes.

Complete, upright sRGB JPEGs take a fast path: OpenCV decodes them without holding the GIL.
`min_side` is the length that both sides must keep when a JPEG is decoded at reduced size; None
requests the full size.
"""

import io
import os
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, JpegImagePlugin

from .._utils.hashing import read_file
from .._utils.lazy import cv2
from .color_profiles import get_srgb_conversion
from .decoding import compute_bounded_size, decode_image, read_image_shape, resize_image
from .sources import MAX_PIXELS, Size, Source

_END_OF_IMAGE_MARKER = b"\xff\xd9"
_METADATA_KEYS = {"exif", "xmp", "icc_profile"}
_FLAG_BY_REDUCTION_FACTOR = {1: 0, 2: 16, 4: 32, 8: 64}  # OpenCV's IMREAD_REDUCED_*
# A large JPEG is decoded at reduced size, down to twice this length, even for a smaller output.
# An estimator's pixels therefore do not depend on the estimators that share the decoding.
_DEFAULT_SIDE_LENGTH = 256
MAX_CROP_SOURCE_SIDE = 1024  # bounds the memory of a batch that waits for its crop windows


class PlainJpeg(NamedTuple):
    """A JPEG file that needs no rotation or color conversion."""

    content: bytes
    shape: Size
    is_baseline: bool  # sequential and in YCbCr, as a GPU's decoder expects

    def get_reduction_factor(self, min_side: int | None) -> int:
        """Return the largest of 8, 4, 2 and 1 that leaves both sides at least `min_side` long."""
        if min_side is not None:
            for reduction_factor in (8, 4, 2):
                if min(self.shape) >= reduction_factor * min_side:
                    return reduction_factor
        return 1

    def decode(self, min_side: int | None) -> np.ndarray | None:
        """Return uint8 RGB pixels equal to Pillow's; None if the compressed data is corrupt."""
        reduction_flag = _FLAG_BY_REDUCTION_FACTOR[self.get_reduction_factor(min_side)]
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | reduction_flag
        return cv2.imdecode(np.frombuffer(self.content, np.uint8), flags)


class DecodedImage:
    """A file's content and its decoded pixels. `file_digest` is set only if `hashed` is true."""

    def __init__(
        self,
        source: Source,
        operations: Sequence[Callable[[np.ndarray], np.ndarray]],
        *,
        hashed: bool,
    ) -> None:
        self.source = source
        self.operations = operations
        self.content = source if isinstance(source, bytes) else None
        self.file_digest: str | None = None
        if isinstance(source, str | os.PathLike):
            self.content, self.file_digest = read_file(source, hashed=hashed)
        self.jpeg = parse_plain_jpeg(self.content) if self.content else None
        # The results of the three stages; the first two are keyed by `min_side`.
        self._source_pixels: dict[int | None, np.ndarray] = {}
        self._transformed_pixels: dict[int | None, np.ndarray] = {}
        self._resized_pixels: dict[tuple[Size, Size], np.ndarray] = {}

    def get_pixels(self, size: Size | None = None) -> np.ndarray:
        """Return (H, W, 3) uint8 pixels after the operations, resized to `size` unless None."""
        pixels = self._apply_operations(self.get_min_side(size))
        return pixels if size is None else self._resize(pixels, size)

    def get_crop_source(self, size: Size) -> np.ndarray:
        """Return pixels in the image's aspect ratio, from which to crop an output of `size`."""
        pixels = self._apply_operations(self.get_min_side(size))
        max_side = max(MAX_CROP_SOURCE_SIDE, *size)
        return self._resize(pixels, compute_bounded_size(pixels.shape, max_side))

    def get_shape(self, size: Size) -> Size:
        """Return the height and width before resizing, decoding no more than `size` requires."""
        if self.jpeg is not None and not self.operations:
            return self.jpeg.shape
        min_side = self.get_min_side(size)
        return self._get_full_shape(self._apply_operations(min_side), min_side)

    def get_min_side(self, size: Size | None) -> int | None:
        """Return `min_side` for an output `size`; None if the image is decoded at full size."""
        if size is None or self.operations:
            return None
        return self._get_source_min_side(size)

    def get_source_pixels(self) -> tuple[np.ndarray, bool]:
        """Return pixels before the operations, and whether they have the full size.

        Any earlier decoding is reused. A new one is at the size that most estimators request.
        """
        if self._source_pixels:
            min_side = next(iter(self._source_pixels))
        else:
            min_side = self._get_source_min_side((_DEFAULT_SIDE_LENGTH, _DEFAULT_SIDE_LENGTH))
        pixels = self.decode_source(min_side)
        is_full_size = pixels.shape[:2] == self._get_full_shape(pixels, min_side)
        return pixels, is_full_size

    def decode_source(self, min_side: int | None) -> np.ndarray:
        """Return pixels before the operations. A JPEG may be reduced, down to `min_side`."""
        if min_side not in self._source_pixels:
            self._source_pixels[min_side] = self._decode(min_side)
        return self._source_pixels[min_side]

    def _resize(self, pixels: np.ndarray, size: Size) -> np.ndarray:
        resize_key = (pixels.shape[:2], size)
        if resize_key not in self._resized_pixels:
            self._resized_pixels[resize_key] = resize_image(pixels, size)
        return self._resized_pixels[resize_key]

    def _apply_operations(self, min_side: int | None) -> np.ndarray:
        if min_side not in self._transformed_pixels:
            pixels = self.decode_source(min_side)
            for operation in self.operations:
                pixels = operation(pixels)
            self._transformed_pixels[min_side] = pixels
        return self._transformed_pixels[min_side]

    def _get_full_shape(self, pixels: np.ndarray, min_side: int | None) -> Size:
        height, width, _ = pixels.shape
        may_be_reduced = min_side is not None and min(height, width) >= min_side
        if not may_be_reduced:
            return height, width
        if self.jpeg is not None:
            return self.jpeg.shape
        return read_image_shape(self.content or self.source)

    def _get_source_min_side(self, size: Size) -> int | None:
        min_side = 2 * max(_DEFAULT_SIDE_LENGTH, *size)
        if self.jpeg is not None and self.jpeg.get_reduction_factor(min_side) == 1:
            return None
        return min_side

    def _decode(self, min_side: int | None) -> np.ndarray:
        if self.jpeg is not None:
            pixels = self.jpeg.decode(min_side)
            if pixels is not None:
                return pixels
        min_size = None if min_side is None else (min_side // 2, min_side // 2)
        if self.content is not None:
            # After a failure, decoding from `source` raises an error that names the file.
            with suppress(ValueError):
                return decode_image(self.content, min_size=min_size)
        return decode_image(self.source, min_size=min_size)


def parse_plain_jpeg(content: bytes) -> PlainJpeg | None:
    """Parse the header. Return None unless `content` is a JPEG that the fast path can decode."""
    stream = io.BytesIO(content)
    try:
        header = JpegImagePlugin.JpegImageFile(stream)
        scan_offset = stream.tell()
        if header.mode != "RGB" or _needs_conversion(header):
            return None
    except OSError, SyntaxError, ValueError, struct.error:
        return None  # `decode_image` reads other formats, and reports corrupt files
    # OpenCV would pad a truncated file with gray.
    is_truncated = content.rfind(_END_OF_IMAGE_MARKER, scan_offset) < 0
    if is_truncated or header.height * header.width > MAX_PIXELS:
        return None
    is_baseline = "progressive" not in header.info and "adobe" not in header.info
    return PlainJpeg(content, (header.height, header.width), is_baseline)


def _needs_conversion(header: JpegImagePlugin.JpegImageFile) -> bool:
    """Return whether the metadata specifies an orientation, or a color space other than sRGB."""
    if _METADATA_KEYS.isdisjoint(header.info):
        return False
    is_upright = header.getexif().get(ExifTags.Base.Orientation, 1) == 1
    return not is_upright or get_srgb_conversion(header) is not None
