"""Selection of the files that take the JPEG fast path."""

import pytest
from PIL import Image

from skfuse._images import decoded_image
from skfuse._images.decoded_image import parse_plain_jpeg
from tests.images.helpers import encode_image


def encode_gradient(mode="RGB", file_format="JPEG", **save_options):
    image = Image.radial_gradient("L").resize((60, 40)).convert(mode)
    return encode_image(image, file_format, **save_options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, True), ({"progressive": True}, False), ({"keep_rgb": True}, False)],
)
def test_only_sequential_ycbcr_files_are_baseline(options, expected):
    header = parse_plain_jpeg(encode_gradient(**options))
    assert header.shape == (40, 60)
    assert header.is_baseline == expected


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(encode_gradient("L"), id="grayscale"),
        pytest.param(encode_gradient(file_format="PNG"), id="png"),
        pytest.param(encode_gradient(xmp=b'<x tiff:Orientation="6"/>'), id="xmp_orientation"),
    ],
)
def test_fast_path_declines_files_that_need_conversion(content):
    assert parse_plain_jpeg(content) is None


def test_fast_path_declines_every_truncation_despite_end_marker_in_header():
    content = encode_gradient(comment=b"\xff\xd9")
    assert all(parse_plain_jpeg(content[:length]) is None for length in range(len(content)))


def test_fast_path_declines_oversized_images(monkeypatch):
    monkeypatch.setattr(decoded_image, "MAX_PIXELS", 40 * 60 - 1)
    assert parse_plain_jpeg(encode_gradient()) is None
