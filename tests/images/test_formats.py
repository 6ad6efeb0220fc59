"""Recognition of image files, optional formats, and files with several frames."""

import io
import sys

import cv2
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from skfuse._images.formats import is_image_file
from skfuse._images.references import ImageRef
from skfuse.io import read_image, read_mask
from tests.images.helpers import (
    BOOLEAN_MASK,
    GRAY_IMAGE,
    GRAY_PIXELS,
    IMAGE_SHAPE,
    RGB_IMAGE,
    RGB_PIXELS,
    ZERO_ONE_MASK,
    compute_mean_error,
    encode_image,
    write_heic,
)

BGR_PIXELS = RGB_PIXELS[..., ::-1]
THUMBNAIL_PIXELS = RGB_PIXELS[::5, ::5]
TWO_FRAME_OPTIONS = {"save_all": True, "append_images": [RGB_IMAGE.rotate(180)], "quality": 95}


def write_dicom(path, pixels, photometric_interpretation, bits_stored):
    pydicom = pytest.importorskip("pydicom")
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.VLPhotographicImageStorage
    dataset.set_pixel_data(pixels, photometric_interpretation, bits_stored)
    dataset.save_as(path, enforce_file_format=True)
    return path


@pytest.fixture(params=["png", "tif"])
def lossless_path(request, tmp_path):
    return tmp_path / f"a.{request.param}"


@pytest.mark.parametrize("suffix", [".jfif", ".avif", ".jp2", ".ppm", ".tga", ".gif"])
def test_pillow_formats_are_recognized_and_decoded(tmp_path, suffix):
    if suffix not in Image.registered_extensions():
        pytest.skip(f"This Pillow build does not support {suffix}")
    path = tmp_path / f"a{suffix}"
    RGB_IMAGE.save(path, quality=95)
    assert is_image_file(path)
    assert compute_mean_error(read_image(path), RGB_IMAGE) < 2
    np.testing.assert_array_equal(read_image(path.read_bytes()), read_image(path))


def test_image_files_are_recognized_by_suffix_or_magic_number(tmp_path):
    for file_name in ("IMG_1", "scan.1", "a.jpg.bak", "a.jpg_original"):
        RGB_IMAGE.save(tmp_path / file_name, "JPEG")
    RGB_IMAGE.save(tmp_path / "a.pdf")
    for file_name in ("notes.txt", "features.h5", "raw.CR3"):
        (tmp_path / file_name).write_text("BM")
    image_names = {path.name for path in tmp_path.iterdir() if is_image_file(path)}
    assert image_names == {"IMG_1", "scan.1", "raw.CR3"}


def test_heic_orientation_is_applied_once(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    stored_image = RGB_IMAGE.transpose(Image.Transpose.ROTATE_90)
    path = write_heic(tmp_path / "a.heic", stored_image, exif=exif.tobytes())
    assert compute_mean_error(read_image(path), RGB_IMAGE) < 2
    assert ImageRef(path).shape == IMAGE_SHAPE


@pytest.mark.parametrize(
    ("pixels", "photometric_interpretation", "bits_stored", "expected"),
    [
        (RGB_PIXELS, "RGB", 8, RGB_IMAGE),
        (RGB_PIXELS * np.uint16(16), "RGB", 12, RGB_IMAGE),
        (np.asarray(RGB_IMAGE.convert("YCbCr")), "YBR_FULL", 8, RGB_IMAGE),
        (GRAY_PIXELS * np.uint16(4), "MONOCHROME2", 10, GRAY_IMAGE),
        (255 - GRAY_PIXELS, "MONOCHROME1", 8, GRAY_IMAGE),
    ],
)
def test_dicom_without_suffix_is_recognized_and_decoded(
    tmp_path, pixels, photometric_interpretation, bits_stored, expected
):
    path = write_dicom(tmp_path / "IM0001", pixels, photometric_interpretation, bits_stored)
    assert is_image_file(path)
    assert compute_mean_error(read_image(path), expected.convert("RGB")) < 1.5


def test_error_names_the_missing_extra(tmp_path, monkeypatch):
    dicom_path = write_dicom(tmp_path / "a.dcm", RGB_PIXELS, "RGB", 8)
    heic_path = write_heic(tmp_path / "a.heic", RGB_IMAGE.resize((32, 32)))
    monkeypatch.setitem(sys.modules, "pydicom", None)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ValueError, match=r"a\.dcm.*skfuse\[dicom\]"):
        read_image(dicom_path)
    with pytest.raises(ValueError, match=r"a\.heic.*skfuse\[heic\]"):
        read_image(heic_path)


def test_full_range_16_bit_color_is_scaled(lossless_path):
    cv2.imwrite(lossless_path, BGR_PIXELS * np.uint16(257))
    np.testing.assert_array_equal(read_image(lossless_path), RGB_PIXELS)


@pytest.mark.parametrize("scale", [1, 4, 16, 64])
def test_partial_range_16_bit_color_is_rejected(lossless_path, scale):
    cv2.imwrite(lossless_path, RGB_PIXELS * np.uint16(scale))
    with Image.open(lossless_path) as image:
        for source in (lossless_path, lossless_path.read_bytes(), image):
            with pytest.raises(ValueError, match="ambiguous"):
                read_image(source)


def test_16_bit_color_mask_of_zeros_and_ones_is_read(lossless_path):
    cv2.imwrite(lossless_path, np.dstack([ZERO_ONE_MASK] * 3).astype(np.uint16))
    np.testing.assert_array_equal(read_mask(lossless_path), BOOLEAN_MASK)


def test_dark_8_bit_color_is_not_rescaled(lossless_path):
    cv2.imwrite(lossless_path, BGR_PIXELS // 8)
    np.testing.assert_array_equal(read_image(lossless_path), RGB_PIXELS // 8)


@pytest.mark.parametrize("thumbnail_subfile_type", [0, 1])
@pytest.mark.parametrize("page_step", [1, -1])
def test_tiff_thumbnail_is_skipped(tmp_path, thumbnail_subfile_type, page_step):
    path = tmp_path / "a.tif"
    pages = [(THUMBNAIL_PIXELS, thumbnail_subfile_type), (RGB_PIXELS, 0)]
    with tifffile.TiffWriter(path) as writer:
        for pixels, subfile_type in pages[::page_step]:
            writer.write(pixels, subfiletype=subfile_type)
    np.testing.assert_array_equal(read_image(path), RGB_PIXELS)
    assert ImageRef(path).shape == IMAGE_SHAPE


def test_thumbnail_of_a_raw_file_is_rejected(tmp_path):
    path = tmp_path / "a.dng"
    with tifffile.TiffWriter(path) as writer:
        writer.write(THUMBNAIL_PIXELS, subfiletype=1, subifds=1)
        writer.write(GRAY_PIXELS)
    with pytest.raises(ValueError, match=r"a\.dng.*thumbnail"):
        read_image(path)


def test_mpo_is_read_at_its_first_frame():
    stream = io.BytesIO(encode_image(RGB_IMAGE, "MPO", **TWO_FRAME_OPTIONS))
    assert compute_mean_error(read_image(stream), RGB_IMAGE) < 2


def test_animations_and_stacks_are_rejected(tmp_path):
    for file_name in ("a.gif", "a.webp"):
        RGB_IMAGE.save(tmp_path / file_name, **TWO_FRAME_OPTIONS)
    frames = np.stack([RGB_PIXELS] * 2)
    tifffile.imwrite(tmp_path / "a.tif", frames)
    write_dicom(tmp_path / "a.dcm", frames, "RGB", 8)
    for path in tmp_path.glob("a.*"):
        with pytest.raises(ValueError, match="several frames"):
            read_image(path)
