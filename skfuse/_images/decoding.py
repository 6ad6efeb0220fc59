"""Decode a path, bytes, a PIL image or an array to upright uint8 sRGB pixels or a boolean mask."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from .._utils.lazy import cv2
from .color_profiles import ColorConversion, get_srgb_conversion
from .formats import open_image, open_stream
from .sources import EncodedSource, Size, Source, check_pixel_count, wrap_decode_errors

LUMA_WEIGHTS = np.array([0.3, 0.59, 0.11], dtype=np.float32)  # ITU-R BT.601, rounded

_HIGH_BIT_DEPTH_MODE_PREFIXES = ("I", "F")  # Pillow's 16-bit, 32-bit and float modes
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)  # EXIF orientations that swap height and width
# A uint16 image whose maximum is below this may contain data of 8, 10, 12 or 14 bits.
_MIN_FULL_RANGE_MAXIMUM = 2**14
_MAX_CLASS_INDEX_RANGE = 32  # mask values within this range are class indices, not gray levels
_MAX_DISCRETE_LEVELS = 16


def decode_image(source: Source, *, min_size: Size | None = None) -> np.ndarray:
    """Return (H, W, 3) uint8 pixels. A JPEG may be reduced, down to twice the size `min_size`."""
    with wrap_decode_errors("image", source):
        if isinstance(source, np.ndarray):
            return _convert_to_rgb(_check_pixel_array(source), None)
        with open_image(source) as image:
            if min_size is not None and image is not source:  # `draft` modifies the image
                min_side = 2 * max(min_size)
                image.draft(None, (min_side, min_side))
            color_conversion = get_srgb_conversion(image)
            if color_conversion is not None and image.mode == "CMYK":
                return color_conversion(np.asarray(ImageOps.exif_transpose(image)))
            return _convert_to_rgb(_read_upright_pixels(image, source), color_conversion)


def decode_mask(source: Source) -> np.ndarray:
    """Return a boolean mask of shape (H, W), which is True at the brighter of two levels."""
    with wrap_decode_errors("mask", source):
        if isinstance(source, np.ndarray):
            return _binarize_mask(_check_pixel_array(source))
        with open_image(source) as image:
            pixels = _read_upright_pixels(image, source)
        return _binarize_mask(pixels)


def read_image_shape(source: Source) -> Size:
    """Return the upright height and width. Of a file, only the header is read if possible."""
    with wrap_decode_errors("image", source):
        if isinstance(source, np.ndarray):
            height, width, _ = _check_pixel_array(source).shape
            return height, width
        with open_image(source) as image:
            if image.format != "TIFF":  # Pillow's TIFF reader already reports the upright size
                orientation = image.getexif().get(ExifTags.Base.Orientation)
                if orientation in _TRANSPOSED_ORIENTATIONS:
                    return image.width, image.height
            return image.height, image.width


def resize_image(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Resize to `size` (height, width): by area averaging to shrink, and bilinearly to enlarge."""
    height, width = pixels.shape[:2]
    if (height, width) == size:
        return pixels
    output_height, output_width = size
    is_shrinking = output_height < height or output_width < width
    is_enlarging = output_height > height or output_width > width
    if is_shrinking and is_enlarging:  # OpenCV averages areas only if neither side grows
        intermediate_size = (min(height, output_height), min(width, output_width))
        return resize_image(resize_image(pixels, intermediate_size), size)
    interpolation = cv2.INTER_AREA if is_shrinking else cv2.INTER_LINEAR
    return cv2.resize(pixels, (output_width, output_height), interpolation=interpolation)


def compute_bounded_size(shape: tuple[int, ...], max_side: int) -> Size:
    """Shrink (height, width) to at most `max_side` on each side, keeping the aspect ratio."""
    height, width = shape[:2]
    scale = min(1, max_side / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def _check_pixel_array(pixels: np.ndarray) -> np.ndarray:
    """Validate an array, and return it with shape (H, W, n_channels), for 1 to 4 channels."""
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.dtype.kind not in "buif":
        raise ValueError(f"expected a numeric array; got dtype {pixels.dtype}")
    if pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4:
        raise ValueError(
            "expected the shape (H, W), or (H, W, C) or (C, H, W) with 1, 3 or 4 channels; got "
            f"shape {pixels.shape}"
        )
    check_pixel_count(*pixels.shape[:2])
    return pixels


def _read_upright_pixels(image: Image.Image, source: EncodedSource | Image.Image) -> np.ndarray:
    """Return pixels of shape (H, W, n_channels) at the file's bit depth."""
    upright_image = ImageOps.exif_transpose(image)
    if not upright_image.mode.startswith(_HIGH_BIT_DEPTH_MODE_PREFIXES):
        target_mode = "L" if upright_image.mode in ("1", "L", "LA") else "RGB"
        if upright_image.has_transparency_data:
            target_mode += "A"
        if upright_image.mode != target_mode:
            upright_image = upright_image.convert(target_mode)
    pixels = _check_pixel_array(np.asarray(upright_image))

    tiff_tags = getattr(image, "tag_v2", {})
    if tiff_tags.get(ExifTags.Base.BitsPerSample) == (12,):
        return pixels / np.float32(2**12 - 1)

    # Pillow keeps only the high bytes of 16-bit color, which lose the data if all are small.
    may_be_truncated = image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA")
    if may_be_truncated and pixels[..., :3].max() < _MIN_FULL_RANGE_MAXIMUM >> 8:
        uint16_pixels = _read_uint16_color(source, page_index=image.tell())
        if uint16_pixels is not None:
            return uint16_pixels
    return pixels


def _read_uint16_color(source: EncodedSource | Image.Image, page_index: int) -> np.ndarray | None:
    """Return uint16 RGB pixels; None if the file has 8 bits or is not available."""
    encoded_source = getattr(source, "filename", "") if isinstance(source, Image.Image) else source
    if not isinstance(encoded_source, bytes) and not Path(encoded_source).is_file():
        return None
    with open_stream(encoded_source) as stream:
        content = np.frombuffer(stream.read(), np.uint8)
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
    _, bgr_pages = cv2.imdecodemulti(content, flags, range=(page_index, page_index + 1))
    if not bgr_pages or bgr_pages[0].dtype != np.uint16:
        return None
    return bgr_pages[0][..., ::-1]


def _convert_to_rgb(pixels: np.ndarray, color_conversion: ColorConversion | None) -> np.ndarray:
    """Return contiguous (H, W, 3) uint8 sRGB pixels, composited over black."""
    color, alpha = _split_alpha(pixels)
    color = _convert_to_uint8(color)
    if color_conversion is not None:
        color = color_conversion(color)
    if alpha is not None:
        color = (color.astype(np.uint16) * _convert_to_uint8(alpha) // 255).astype(np.uint8)
    if color.shape[2] == 1:
        color = color.repeat(3, axis=2)
    return np.ascontiguousarray(color)


def _convert_to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Scale to uint8. Raise ValueError if the value range does not determine the scale."""
    if pixels.dtype == np.uint8:
        return pixels
    min_value = pixels.min()
    max_value = pixels.max()
    if pixels.dtype.kind in "bf":
        if min_value >= 0 and max_value <= 1:
            return np.rint(pixels * np.float32(255)).astype(np.uint8)
    elif pixels.dtype.kind == "u" and pixels.itemsize == 2:
        if max_value == 0 or max_value >= _MIN_FULL_RANGE_MAXIMUM:
            return (pixels >> 8).astype(np.uint8)
    elif min_value >= 0 and max_value <= 255:
        return pixels.astype(np.uint8)
    raise ValueError(
        f"the range of its {pixels.dtype.name} values ({min_value} to {max_value}) is ambiguous; "
        "expected uint8, full-range uint16, or floats in [0, 1], without normalization"
    )


def _split_alpha(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the color channels, and the alpha channel if there is one."""
    if pixels.shape[2] in (2, 4):
        return pixels[..., :-1], pixels[..., -1:]
    return pixels, None


def _binarize_mask(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == bool:
        return pixels[..., 0]
    levels = _compute_gray_levels(pixels)
    min_level = float(levels.min())
    max_level = float(levels.max())
    if not np.isfinite(max_level - min_level):
        raise ValueError("it contains NaN or infinite values")
    is_probability_map = pixels.dtype.kind == "f" and min_level >= 0 and max_level <= 1
    if is_probability_map:
        return levels > 0.5
    if min_level == max_level:
        return levels > 0
    if _has_third_class(levels, min_level, max_level):
        raise ValueError(
            "it contains several classes or gray levels, expected one foreground and one "
            "background level; save it with two values"
        )
    return levels > (min_level + max_level) / 2


def _compute_gray_levels(pixels: np.ndarray) -> np.ndarray:
    """Reduce a mask's channels to gray levels of shape (H, W)."""
    color, alpha = _split_alpha(pixels)
    levels = color[..., 0] if color.shape[2] == 1 else color @ LUMA_WEIGHTS
    if alpha is None or np.ptp(alpha) == 0:
        return levels
    visible_levels = levels * alpha[..., 0].astype(np.float32)
    # A black foreground on a transparent background shows only in the alpha channel.
    return visible_levels if visible_levels.any() else alpha[..., 0]


def _has_third_class(levels: np.ndarray, min_level: float, max_level: float) -> bool:
    """Return whether intermediate levels form a region, unlike soft edges and JPEG ringing."""
    is_intermediate = (levels > min_level) & (levels < max_level)
    if not is_intermediate.any():
        return False
    level_range = max_level - min_level
    if level_range <= _MAX_CLASS_INDEX_RANGE:
        return True
    margin = 0.1 * level_range
    is_mid_gray = (levels > min_level + margin) & (levels < max_level - margin)
    if is_mid_gray.mean() > 0.5:
        return True
    kernel = np.ones((5, 5), np.uint8)
    is_constant = cv2.morphologyEx(levels.astype(np.float32), cv2.MORPH_GRADIENT, kernel) == 0
    has_discrete_levels = len(np.unique(levels)) <= _MAX_DISCRETE_LEVELS
    is_candidate = is_intermediate if has_discrete_levels else is_mid_gray
    return bool((is_constant & is_candidate).any())
