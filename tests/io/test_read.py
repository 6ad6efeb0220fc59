"""`read_image` and `read_mask` on file formats, value ranges and invalid input."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFilter

from skfuse._images.references import ImageRef
from skfuse.io import read_image, read_mask
from tests.images.helpers import (
    BOOLEAN_MASK,
    GRAY_IMAGE,
    GRAY_PIXELS,
    IMAGE_SHAPE,
    MASK_IMAGE,
    RGB_IMAGE,
    RGB_PIXELS,
    ZERO_ONE_MASK,
    compute_mean_error,
    encode_image,
)

PALETTE_IMAGE = RGB_IMAGE.quantize(200)
GRAY_16_BIT_IMAGE = Image.fromarray(GRAY_PIXELS * np.uint16(257))
LOSSY_OPTIONS = {"quality": 95}
BLACK = (0, 0, 0)
WHITE = (255, 255, 255)
INVERTED_GRAY_PALETTE = [(255 - index,) * 3 for index in range(256)]
FLIP_AXES_BY_ORIENTATION = {1: (), 2: 1, 3: (0, 1), 4: 0, 5: (), 6: 0, 7: (0, 1), 8: 1}


def make_palette_image(color_indices, palette):
    image = Image.fromarray(color_indices)
    image.putpalette(np.array(palette, np.uint8).tobytes())
    return image


def make_alpha_only_mask():
    pixels = np.zeros((*IMAGE_SHAPE, 4), np.uint8)
    pixels[..., 3] = 255 * ZERO_ONE_MASK
    return Image.fromarray(pixels)


@pytest.mark.parametrize(
    ("file_name", "image", "save_options", "expected"),
    [
        ("a.png", RGB_IMAGE, {}, RGB_IMAGE),
        ("a.bmp", RGB_IMAGE, {}, RGB_IMAGE),
        ("a.tif", RGB_IMAGE, {"compression": "tiff_lzw"}, RGB_IMAGE),
        ("png_content.jpg", RGB_IMAGE, {"format": "PNG"}, RGB_IMAGE),
        ("rgba.png", RGB_IMAGE.convert("RGBA"), {}, RGB_IMAGE),
        ("épaule (2ème).png", RGB_IMAGE, {}, RGB_IMAGE),
        ("palette.png", PALETTE_IMAGE, {}, PALETTE_IMAGE),
        ("gray.png", GRAY_IMAGE, {}, GRAY_IMAGE),
        ("gray16.png", GRAY_16_BIT_IMAGE, {}, GRAY_IMAGE),
        ("gray16.tif", GRAY_16_BIT_IMAGE, {}, GRAY_IMAGE),
        ("a.webp", RGB_IMAGE, LOSSY_OPTIONS, RGB_IMAGE),
        ("progressive.jpg", RGB_IMAGE, {**LOSSY_OPTIONS, "progressive": True}, RGB_IMAGE),
        ("A.JPG", RGB_IMAGE, LOSSY_OPTIONS, RGB_IMAGE),
        ("cmyk.jpg", RGB_IMAGE.convert("CMYK"), LOSSY_OPTIONS, RGB_IMAGE),
    ],
)
def test_image_formats_decode_to_uint8_rgb(tmp_path, file_name, image, save_options, expected):
    image.save(tmp_path / file_name, **save_options)
    pixels = read_image(tmp_path / file_name)
    tolerance = 2 if "quality" in save_options else 0
    assert pixels.dtype == np.uint8
    assert compute_mean_error(pixels, expected.convert("RGB")) <= tolerance


@pytest.mark.parametrize(("suffix", "save_options"), [("jpg", LOSSY_OPTIONS), ("tif", {})])
@pytest.mark.parametrize("orientation", FLIP_AXES_BY_ORIENTATION)
def test_exif_orientation_is_applied(tmp_path, orientation, suffix, save_options):
    stored_pixels = RGB_PIXELS.swapaxes(0, 1) if orientation > 4 else RGB_PIXELS
    stored_pixels = np.flip(stored_pixels, FLIP_AXES_BY_ORIENTATION[orientation])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(stored_pixels).save(path, exif=exif, **save_options)
    assert compute_mean_error(read_image(path), RGB_IMAGE) < 2
    with Image.open(path) as image:
        assert compute_mean_error(read_image(image), RGB_IMAGE) < 2
    assert ImageRef(path).shape == IMAGE_SHAPE


def test_24_megapixel_jpeg_decodes_at_full_and_reduced_size(tmp_path):
    path = tmp_path / "a.jpg"
    large_image = RGB_IMAGE.resize((5656, 4242), Image.Resampling.NEAREST)
    large_image.save(path, **LOSSY_OPTIONS)
    assert compute_mean_error(read_image(path)[::9, ::9], np.asarray(large_image)[::9, ::9]) < 2
    assert compute_mean_error(ImageRef(path).load(IMAGE_SHAPE), RGB_IMAGE) < 2


@pytest.mark.parametrize(
    "pixels",
    [RGB_PIXELS / 255, RGB_PIXELS.astype(int), RGB_PIXELS * np.uint16(257)],
    ids=["float", "int", "uint16"],
)
def test_array_is_scaled_to_uint8(pixels):
    np.testing.assert_array_equal(read_image(pixels), RGB_PIXELS)


@pytest.mark.parametrize(
    "pixels",
    [RGB_PIXELS * 1.0, RGB_PIXELS / 127.5 - 1, RGB_PIXELS * np.nan, RGB_PIXELS.astype(np.uint16)],
    ids=["float_to_255", "negative", "nan", "uint16_to_255"],
)
def test_array_with_ambiguous_range_is_rejected(pixels):
    with pytest.raises(ValueError, match="ambiguous"):
        read_image(pixels)


def test_channels_first_array_is_transposed():
    np.testing.assert_array_equal(read_image(RGB_PIXELS.transpose(2, 0, 1)), RGB_PIXELS)


def test_error_for_a_one_hot_mask_names_the_shape_and_not_the_dtype():
    with pytest.raises(ValueError, match=r"1, 3 or 4 channels; got shape \(2, 8, 12\)\.$"):
        read_mask(np.zeros((2, 8, 12), np.float32))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (encode_image(RGB_IMAGE, "JPEG")[:1500], "truncated"),
        (b"", "empty"),
        (b"<html></html>", "not an image"),
    ],
    ids=["prefix", "no_bytes", "html"],
)
def test_error_names_the_corrupt_file(tmp_path, content, message):
    (tmp_path / "corrupt.jpg").write_bytes(content)
    with pytest.raises(ValueError, match=rf"corrupt\.jpg.*{message}"):
        read_image(tmp_path / "corrupt.jpg")


def test_error_names_the_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing\.jpg"):
        read_image(tmp_path / "missing.jpg")


@pytest.mark.parametrize("side_length", [9_000, 60_000])
def test_oversized_image_is_rejected_from_its_header(tmp_path, side_length):
    content = encode_image(GRAY_IMAGE, "PNG")
    header_chunk = b"IHDR" + struct.pack(">II", side_length, side_length) + content[24:29]
    checksum = zlib.crc32(header_chunk).to_bytes(4)
    (tmp_path / "big.png").write_bytes(content[:12] + header_chunk + checksum + content[33:])
    with pytest.raises(ValueError, match=r"big\.png.*too large.*80,000,000"):
        read_image(tmp_path / "big.png")


@pytest.mark.parametrize(
    ("file_name", "mask_image"),
    [
        ("uint8.png", MASK_IMAGE),
        ("zero_one.png", Image.fromarray(ZERO_ONE_MASK)),
        ("1_bit.png", Image.fromarray(BOOLEAN_MASK)),
        ("rgb.png", MASK_IMAGE.convert("RGB")),
        ("rgba.png", MASK_IMAGE.convert("RGBA")),
        ("palette.png", make_palette_image(ZERO_ONE_MASK, [BLACK, WHITE])),
        ("red.png", make_palette_image(ZERO_ONE_MASK, [BLACK, (128, 0, 0)])),
        ("white_first.png", make_palette_image(1 - ZERO_ONE_MASK, [WHITE, BLACK])),
        ("inverted.png", make_palette_image((1 - ZERO_ONE_MASK) * 255, INVERTED_GRAY_PALETTE)),
        ("uint16.png", Image.fromarray(ZERO_ONE_MASK * np.uint16(65535))),
        ("uint16_zero_one.png", Image.fromarray(ZERO_ONE_MASK.astype(np.uint16))),
        ("alpha_only.png", make_alpha_only_mask()),
        ("lossy_ringing.jpg", MASK_IMAGE),
        ("lossy_soft.png", MASK_IMAGE.filter(ImageFilter.GaussianBlur(1))),
    ],
)
def test_mask_formats_decode_to_booleans(tmp_path, file_name, mask_image):
    mask_image.save(tmp_path / file_name)
    mask = read_mask(tmp_path / file_name)
    tolerance = 0.001 if file_name.startswith("lossy") else 0
    assert mask.dtype == bool
    assert compute_mean_error(mask, BOOLEAN_MASK) <= tolerance


@pytest.mark.parametrize("levels", [(0, 1, 2), (0, 128, 255), (0, 10, 255)])
def test_multiclass_mask_is_rejected(tmp_path, levels):
    stripes = np.tile(np.repeat(np.uint8(levels), 10), (20, 1))
    Image.fromarray(stripes).save(tmp_path / "mask.png")
    with pytest.raises(ValueError, match=r"mask\.png.*several classes"):
        read_mask(tmp_path / "mask.png")


def test_constant_mask_is_foreground_unless_zero():
    assert not read_mask(np.zeros((4, 4), np.uint8)).any()
    assert read_mask(np.full((4, 4), 255, np.uint8)).all()


def test_probability_map_is_thresholded_at_one_half():
    assert read_mask(np.array([[0.1, 0.4, 0.6]])).tolist() == [[False, False, True]]
