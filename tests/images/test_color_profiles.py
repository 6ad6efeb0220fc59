"""Conversion of declared color spaces to sRGB."""

import io
import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from skfuse._images.color_profiles import get_srgb_conversion
from skfuse.io import read_image, read_mask
from tests.images.helpers import (
    BOOLEAN_MASK,
    GRAY_IMAGE,
    MASK_IMAGE,
    RGB_IMAGE,
    RGB_PIXELS,
    compute_mean_error,
    write_heic,
)

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
BEST_JPEG_OPTIONS = {"quality": 100, "subsampling": 0}


def make_display_p3_profile():
    """Replace the primaries in the sRGB profile, which has the same transfer function."""
    profile = bytearray(SRGB_PROFILE.tobytes())
    xyz_by_tag = {
        b"rXYZ": (0.5151, 0.2412, -0.001),
        b"gXYZ": (0.292, 0.6922, 0.0419),
        b"bXYZ": (0.1571, 0.0666, 0.7841),
    }
    for tag, xyz in xyz_by_tag.items():
        [tag_offset] = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        fixed_point_xyz = [round(value * 65536) for value in xyz]
        struct.pack_into(">3i", profile, tag_offset + 8, *fixed_point_xyz)
    return bytes(profile)


def make_adobe_rgb_image():
    levels = RGB_PIXELS / 255
    linear_srgb = np.where(levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92)
    srgb_to_adobe_rgb = np.array([[0.7152, 0.2848, 0], [0, 1, 0], [0, 0.0412, 0.9588]])
    linear_adobe_rgb = linear_srgb @ srgb_to_adobe_rgb.T
    return Image.fromarray(np.rint(255 * linear_adobe_rgb ** (1 / 2.2)).astype(np.uint8))


P3_PROFILE = make_display_p3_profile()
P3_IMAGE = ImageCms.profileToProfile(RGB_IMAGE, SRGB_PROFILE, io.BytesIO(P3_PROFILE))


@pytest.mark.parametrize(
    ("file_name", "mode", "save_options"),
    [
        ("a.png", "RGB", {}),
        ("a.png", "RGBA", {}),
        ("a.tif", "RGB", {}),
        ("a.jpg", "RGB", BEST_JPEG_OPTIONS),
    ],
)
def test_embedded_profile_is_applied(tmp_path, file_name, mode, save_options):
    path = tmp_path / file_name
    P3_IMAGE.convert(mode).save(path, icc_profile=P3_PROFILE, **save_options)
    assert compute_mean_error(P3_IMAGE, RGB_IMAGE) > 2.5
    with Image.open(path) as image:
        for source in (path, path.read_bytes(), image):
            assert compute_mean_error(read_image(source), RGB_IMAGE) < 1


def test_adobe_rgb_declared_only_in_exif_is_converted(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {
        ExifTags.Base.ColorSpace: 0xFFFF,  # uncalibrated
        ExifTags.IFD.Interop: {ExifTags.Interop.InteropIndex: "R03"},
    }
    adobe_image = make_adobe_rgb_image()
    adobe_image.save(tmp_path / "a.jpg", exif=exif, **BEST_JPEG_OPTIONS)
    assert compute_mean_error(adobe_image, RGB_IMAGE) > 3
    assert compute_mean_error(read_image(tmp_path / "a.jpg"), RGB_IMAGE) < 1


@pytest.mark.parametrize(
    "save_options",
    [{"icc_profile": P3_PROFILE}, {"color_primaries": 12, "transfer_characteristics": 13}],
    ids=["icc", "nclx"],
)
def test_display_p3_heic_is_converted(tmp_path, save_options):
    untagged_image = Image.fromarray(np.asarray(P3_IMAGE))
    path = write_heic(tmp_path / "a.heic", untagged_image, **save_options)
    assert compute_mean_error(read_image(path), RGB_IMAGE) < 2


def test_srgb_profile_needs_no_conversion(tmp_path):
    RGB_IMAGE.save(tmp_path / "a.png", icc_profile=SRGB_PROFILE.tobytes())
    with Image.open(tmp_path / "a.png") as image:
        assert get_srgb_conversion(image) is None


def test_rgb_profile_of_a_grayscale_image_is_ignored(tmp_path):
    GRAY_IMAGE.save(tmp_path / "a.png", icc_profile=P3_PROFILE)
    assert compute_mean_error(read_image(tmp_path / "a.png"), GRAY_IMAGE.convert("RGB")) == 0


def test_profile_of_a_mask_is_ignored(tmp_path):
    MASK_IMAGE.convert("RGB").save(tmp_path / "a.png", icc_profile=b"corrupt")
    np.testing.assert_array_equal(read_mask(tmp_path / "a.png"), BOOLEAN_MASK)


def test_corrupt_profile_is_rejected(tmp_path):
    P3_IMAGE.save(tmp_path / "a.png", icc_profile=P3_PROFILE[:100])
    with pytest.raises(ValueError, match=r"a\.png.*color profile"):
        read_image(tmp_path / "a.png")
