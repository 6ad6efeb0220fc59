"""Decode the image in a DICOM file, following the display pipeline of PS3.3 C.11."""

from types import ModuleType
from typing import IO, TYPE_CHECKING

import numpy as np
from PIL import Image

from .sources import check_pixel_count

if TYPE_CHECKING:
    from pydicom import Dataset

type ValueRange = tuple[float, float]  # the values that are displayed as 0 and as 255


def decode_dicom(pydicom: ModuleType, stream: IO[bytes]) -> Image.Image:
    """Decode a single-frame file to 8 bits, scaled by the bit depth that it declares."""
    dataset = pydicom.dcmread(stream)
    if "PixelData" not in dataset:
        raise ValueError("this DICOM file has no PixelData element")
    frame_count = int(dataset.get("NumberOfFrames") or 1)
    if frame_count > 1:
        raise ValueError(
            f"it contains several frames ({frame_count}), expected 1; save each in a separate file"
        )
    check_pixel_count(dataset.Rows, dataset.Columns)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        pixels = _decode_palette(dataset)
    elif dataset.SamplesPerPixel == 1:
        pixels = _decode_grayscale(dataset)
    else:
        pixels = _decode_color(dataset)
    image = Image.fromarray(pixels)
    image.info["icc_profile"] = dataset.get("ICCProfile")
    return image


def _decode_palette(dataset: Dataset) -> np.ndarray:
    from pydicom.pixels import apply_color_lut

    pixels = apply_color_lut(dataset.pixel_array, dataset)
    # Some writers store 8-bit entries in 16-bit words.
    is_8_bit = dataset.RedPaletteColorLookupTableDescriptor[2] == 8 and pixels.max() <= 255
    bit_depth = 8 if is_8_bit else 8 * pixels.itemsize
    return _scale_to_uint8(pixels, _get_unsigned_range(bit_depth))


def _decode_color(dataset: Dataset) -> np.ndarray:
    from pydicom.pixels import convert_color_space, pixel_array

    # pydicom converts YCbCr to RGB while decoding, but only at 8 bits.
    is_ycbcr = dataset.PhotometricInterpretation.startswith("YBR_FULL")
    defer_conversion = is_ycbcr and dataset.BitsAllocated > 8
    stored_values = pixel_array(dataset, raw=defer_conversion)
    pixels = _scale_to_uint8(stored_values, _get_stored_range(dataset))
    return convert_color_space(pixels, "YBR_FULL", "RGB") if defer_conversion else pixels


def _decode_grayscale(dataset: Dataset) -> np.ndarray:
    from pydicom.pixels import apply_modality_lut, apply_voi, apply_windowing

    for keyword in ("RescaleSlope", "RescaleIntercept"):
        if keyword in dataset and dataset[keyword].is_empty:
            del dataset[keyword]
    values = apply_modality_lut(dataset.pixel_array, dataset)
    if dataset.get("ModalityLUTSequence"):
        modality_range = _get_unsigned_range(dataset.ModalityLUTSequence[0].LUTDescriptor[2])
    else:
        stored_range = np.array(_get_stored_range(dataset))
        modality_range = tuple(apply_modality_lut(stored_range, dataset))

    if dataset.get("VOILUTSequence"):
        values = apply_voi(np.rint(values).astype(np.int64), dataset)
        value_range = _get_unsigned_range(dataset.VOILUTSequence[0].LUTDescriptor[2])
    elif dataset.get("WindowCenter") is not None and dataset.get("WindowWidth"):
        values = apply_windowing(values, dataset)
        value_range = modality_range  # the window's output range, also when the slope is negative
    else:
        value_range = (min(modality_range), max(modality_range))
    pixels = _scale_to_uint8(values, value_range)
    return 255 - pixels if dataset.PhotometricInterpretation == "MONOCHROME1" else pixels


def _get_stored_range(dataset: Dataset) -> ValueRange:
    if dataset.PixelRepresentation == 0:
        return _get_unsigned_range(dataset.BitsStored)
    half_range = 2 ** (dataset.BitsStored - 1)
    return -half_range, half_range - 1


def _get_unsigned_range(bit_depth: int) -> ValueRange:
    return 0, 2**bit_depth - 1


def _scale_to_uint8(values: np.ndarray, value_range: ValueRange) -> np.ndarray:
    min_value, max_value = value_range
    if min_value == max_value:
        raise ValueError(f"its rescale attributes map every pixel to {min_value}")
    scale = np.float32(255 / (max_value - min_value))
    scaled_values = (values.astype(np.float32) - np.float32(min_value)) * scale
    return np.rint(scaled_values.clip(0, 255)).astype(np.uint8)
