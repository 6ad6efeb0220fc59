"""The DICOM display pipeline: bit depths, lookup tables, windows and palettes."""

import numpy as np
import pytest
from PIL import Image

from skfuse.io import read_image

pydicom = pytest.importorskip("pydicom")

GRAY_LEVELS = np.arange(256).reshape(16, 16)
RGB_PIXELS = np.random.default_rng(0).integers(64, 192, size=(16, 16, 3), dtype=np.uint8)


@pytest.fixture
def read_dicom(tmp_path):
    def write_and_read(pixels, photometric_interpretation, bits_stored, **attributes):
        dataset = pydicom.Dataset()
        dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
        dataset.set_pixel_data(pixels, photometric_interpretation, bits_stored)
        dataset.update(attributes)
        dataset.save_as(tmp_path / "image.dcm", enforce_file_format=True)
        return read_image(tmp_path / "image.dcm").astype(int)

    return write_and_read


def make_lookup_table(entries, bit_depth):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(entries), 0, bit_depth])
    item.add_new("LUTData", "US", entries.tolist())
    return [item]


@pytest.mark.parametrize("bits_stored", [10, 12, 16])
@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
def test_stored_range_maps_to_8_bits(read_dicom, dtype, bits_stored):
    offset = 2 ** (bits_stored - 1) if dtype is np.int16 else 0
    pixels = np.rint(GRAY_LEVELS / 255 * (2**bits_stored - 1)) - offset
    image = read_dicom(pixels.astype(dtype), "MONOCHROME2", bits_stored)
    np.testing.assert_array_equal(image[..., 0], GRAY_LEVELS)


def test_dark_16_bit_image_is_read(read_dicom):
    pixels = RGB_PIXELS // 4 * np.uint16(257)
    np.testing.assert_array_equal(read_dicom(pixels, "RGB", 16), RGB_PIXELS // 4)


@pytest.mark.parametrize("slope", [2, -2])
@pytest.mark.parametrize("photometric_interpretation", ["MONOCHROME1", "MONOCHROME2"])
def test_window_applies_after_rescale(read_dicom, photometric_interpretation, slope):
    pixels = ((GRAY_LEVELS * 2 + 1000) // slope).astype(np.int16)  # rescaled: 0 to 510
    attributes = {"RescaleSlope": slope, "RescaleIntercept": -1000}
    attributes |= {"WindowCenter": [255.5, 40], "WindowWidth": [511, 80]}
    image = read_dicom(pixels, photometric_interpretation, 16, **attributes)
    expected = 255 - GRAY_LEVELS if photometric_interpretation == "MONOCHROME1" else GRAY_LEVELS
    np.testing.assert_array_equal(image[..., 0], expected)


@pytest.mark.parametrize("keyword", ["ModalityLUTSequence", "VOILUTSequence"])
def test_lookup_table_is_applied(read_dicom, keyword):
    attributes = {keyword: make_lookup_table(np.arange(255, -1, -1) * 257, 16)}
    image = read_dicom(GRAY_LEVELS.astype(np.uint16), "MONOCHROME2", 12, **attributes)
    np.testing.assert_array_equal(image[..., 0], 255 - GRAY_LEVELS)


def test_empty_attributes_are_ignored(read_dicom):
    attributes = dict.fromkeys(["RescaleSlope", "RescaleIntercept", "WindowCenter", "WindowWidth"])
    image = read_dicom(GRAY_LEVELS.astype(np.uint8), "MONOCHROME2", 8, **attributes)
    np.testing.assert_array_equal(image[..., 0], GRAY_LEVELS)


def test_16_bit_ycbcr_is_converted_to_rgb(read_dicom):
    pixels = np.asarray(Image.fromarray(RGB_PIXELS).convert("YCbCr")) * np.uint16(257)
    np.testing.assert_allclose(read_dicom(pixels, "YBR_FULL", 16), RGB_PIXELS, atol=3)


@pytest.mark.parametrize(("bit_depth", "dtype"), [(8, "u1"), (8, "<u2"), (16, "<u2")])
def test_dark_palette_is_scaled_by_its_bit_depth(read_dicom, bit_depth, dtype):
    palette = RGB_PIXELS.reshape(256, 3) // 4
    entries = palette.astype(dtype) * ((2**bit_depth - 1) // 255)
    attributes = {}
    for index, channel in enumerate(["Red", "Green", "Blue"]):
        attributes[f"{channel}PaletteColorLookupTableDescriptor"] = [256, 0, bit_depth]
        attributes[f"{channel}PaletteColorLookupTableData"] = entries[:, index].tobytes()
    image = read_dicom(GRAY_LEVELS.astype(np.uint8), "PALETTE COLOR", 8, **attributes)
    np.testing.assert_array_equal(image, palette[GRAY_LEVELS])
