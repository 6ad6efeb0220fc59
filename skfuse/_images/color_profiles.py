"""Convert the color space that a file declares to sRGB, on which the networks were trained."""

import io
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms

type ColorConversion = Callable[[np.ndarray], np.ndarray]
type Primaries = tuple[float, ...]  # the chromaticities (x, y) of red, green and blue

_ICC_COLOR_SPACE_FIELD = slice(16, 20)  # in the profile's header
_MODE_BY_ICC_COLOR_SPACE = {b"GRAY": "L", b"RGB ": "RGB", b"CMYK": "CMYK"}
_SRGB_PRIMARIES = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
_ADOBE_RGB_PRIMARIES = (0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
_D65_WHITE_XYZ = (0.9505, 1, 1.0891)
# HEIC files use the code points of ITU-T H.273.
_PRIMARIES_BY_CODE = {
    9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046),  # BT.2020
    12: (0.680, 0.320, 0.265, 0.690, 0.150, 0.060),  # Display P3
}
_HDR_TRANSFER_CODES = (16, 18)  # PQ and HLG
_EXIF_SRGB_CODE = 1
_EXIF_ADOBE_RGB_INDEX = "R03"
_ROWS_PER_BLOCK = 256


class _ColorSpace(NamedTuple):
    primaries: Primaries
    gamma: float | None  # None for sRGB's transfer function


def get_srgb_conversion(image: Image.Image) -> ColorConversion | None:
    """Return a function that converts the image's uint8 pixels to sRGB; None if they are sRGB.

    Only the header is read. The function takes one channel for grayscale, four for CMYK and
    otherwise three, without alpha, and returns three.
    """
    color_mode = _get_color_mode(image)
    icc_profile = image.info.get("icc_profile")
    if icc_profile:
        return _build_icc_conversion(bytes(icc_profile), color_mode)
    color_space = _read_color_space(image) if color_mode == "RGB" else None
    return None if color_space is None else partial(_convert_color_space, color_space)


def _get_color_mode(image: Image.Image) -> str:
    if image.mode.startswith(("1", "I", "F")) or image.mode in ("L", "LA"):
        return "L"
    return "CMYK" if image.mode == "CMYK" else "RGB"


@lru_cache(maxsize=32)
def _build_icc_conversion(icc_profile: bytes, color_mode: str) -> ColorConversion | None:
    try:
        source_profile = ImageCms.ImageCmsProfile(io.BytesIO(icc_profile))
        profile_mode = _MODE_BY_ICC_COLOR_SPACE.get(icc_profile[_ICC_COLOR_SPACE_FIELD])
        if profile_mode != color_mode:  # a stale profile, from before a mode conversion
            return None
        srgb_profile = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(source_profile, srgb_profile, color_mode, "RGB")
    except (OSError, ImageCms.PyCMSError) as error:
        raise ValueError("its ICC color profile is corrupt; save it again in sRGB") from error
    color_conversion = partial(_apply_icc_transform, transform, color_mode)
    if color_mode == "RGB" and _is_identity(color_conversion):  # one of the many sRGB profiles
        return None
    return color_conversion


def _apply_icc_transform(
    transform: ImageCms.ImageCmsTransform, color_mode: str, pixels: np.ndarray
) -> np.ndarray:
    height, width = pixels.shape[:2]
    image = Image.frombytes(color_mode, (width, height), pixels.tobytes())
    return np.asarray(transform.apply(image))


def _is_identity(color_conversion: ColorConversion) -> bool:
    """Return whether a grid of RGB colors is unchanged, apart from rounding."""
    grid_colors = np.array([list(product(range(0, 256, 15), repeat=3))], np.uint8)
    absolute_errors = np.abs(color_conversion(grid_colors).astype(int) - grid_colors)
    return bool(absolute_errors.mean() < 0.25)


def _read_color_space(image: Image.Image) -> _ColorSpace | None:
    """Return the color space that a file declares without an ICC profile; None for sRGB."""
    nclx_profile = image.info.get("nclx_profile")  # HEIC
    if nclx_profile:
        if nclx_profile["transfer_characteristics"] in _HDR_TRANSFER_CODES:
            raise ValueError("it has a high dynamic range; save it in sRGB")
        primaries = _PRIMARIES_BY_CODE.get(nclx_profile["color_primaries"])
        return None if primaries is None else _ColorSpace(primaries, gamma=None)

    if "chromaticity" in image.info and "srgb" not in image.info:  # PNG
        png_primaries = image.info["chromaticity"][2:]  # after the white point
        if not np.allclose(png_primaries, _SRGB_PRIMARIES, atol=0.005):
            encoding_gamma = image.info.get("gamma")
            return _ColorSpace(png_primaries, 1 / encoding_gamma if encoding_gamma else None)

    return _ColorSpace(_ADOBE_RGB_PRIMARIES, gamma=2.2) if _has_adobe_rgb_tag(image) else None


def _has_adobe_rgb_tag(image: Image.Image) -> bool:
    """Return whether EXIF declares Adobe RGB, for which cameras embed no profile."""
    exif = image.getexif()
    exif_tags = exif.get_ifd(ExifTags.IFD.Exif)
    is_srgb = exif_tags.get(ExifTags.Base.ColorSpace) == _EXIF_SRGB_CODE
    if is_srgb or ExifTags.IFD.Interop not in exif_tags:
        return False
    interop_tags = exif.get_ifd(ExifTags.IFD.Interop)
    return interop_tags.get(ExifTags.Interop.InteropIndex) == _EXIF_ADOBE_RGB_INDEX


def _compute_rgb_to_xyz_matrix(primaries: Primaries) -> np.ndarray:
    """Return the (3, 3) matrix that maps linear RGB (1, 1, 1) to D65 white (SMPTE RP 177)."""
    x, y = np.reshape(primaries, (3, 2)).T
    chromaticities = np.array([x, y, 1 - x - y])
    return chromaticities * np.linalg.solve(chromaticities, _D65_WHITE_XYZ)


def _convert_color_space(color_space: _ColorSpace, pixels: np.ndarray) -> np.ndarray:
    """Convert (H, W, 3) uint8 pixels to sRGB, in linear light."""
    levels = np.arange(256, dtype=np.float32) / 255
    # The sRGB transfer function of IEC 61966-2-1.
    srgb_table = np.where(levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92)
    decoding_table = srgb_table if color_space.gamma is None else levels**color_space.gamma
    # From linear light in 16 bits to the nearest sRGB level.
    level_boundaries = (srgb_table[:-1] + srgb_table[1:]) / 2
    encoding_table = np.searchsorted(level_boundaries, np.linspace(0, 1, 2**16)).astype(np.uint8)

    srgb_to_xyz = _compute_rgb_to_xyz_matrix(_SRGB_PRIMARIES)
    source_to_xyz = _compute_rgb_to_xyz_matrix(color_space.primaries)
    source_to_srgb = np.linalg.solve(srgb_to_xyz, source_to_xyz).T.astype(np.float32)

    srgb_pixels = np.empty_like(pixels)
    for start in range(0, len(pixels), _ROWS_PER_BLOCK):
        row_slice = slice(start, start + _ROWS_PER_BLOCK)
        linear_srgb = (decoding_table[pixels[row_slice]] @ source_to_srgb).clip(0, 1)
        table_indices = (linear_srgb * 65535 + 0.5).astype(np.uint16)
        srgb_pixels[row_slice] = encoding_table[table_indices]
    return srgb_pixels
