"""The containers and element types in which images and masks are accepted."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from skfuse._images.references import ImageRef, as_masks, as_refs
from skfuse.io import read_image, read_mask
from tests.images.helpers import GRAY_PIXELS, RGB_IMAGE, RGB_PIXELS, encode_image

TRIANGLE_PIXELS = np.tri(8, 12, dtype=np.uint8)[::-1, :, None].repeat(3, axis=2) * 255
TRIANGLE_IMAGE = Image.fromarray(TRIANGLE_PIXELS)
FILE_NAMES = ["a.png", "b.png"]


@pytest.mark.parametrize("container_type", [list, tuple, np.array, pd.Series, pd.DataFrame])
def test_paths_are_accepted_in_every_container(container_type):
    assert [ref.source for ref in as_refs(container_type(FILE_NAMES))] == FILE_NAMES


@pytest.mark.parametrize(
    "X", ["a.png", RGB_IMAGE, RGB_PIXELS, GRAY_PIXELS], ids=["path", "pil", "rgb", "gray"]
)
def test_single_image_is_rejected_as_a_collection(X):
    with pytest.raises((TypeError, ValueError), match="in a list"):
        as_refs(X)


def test_single_encoded_image_is_rejected_as_a_collection():
    with pytest.raises(TypeError, match="in a list"):
        as_refs(encode_image(TRIANGLE_IMAGE, "JPEG"))


@pytest.mark.parametrize(
    ("X", "message"),
    [([], "empty"), ([None], "NoneType"), (pd.DataFrame([FILE_NAMES]), "one column")],
)
def test_invalid_collection_is_rejected(X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        as_refs(X)


@pytest.mark.parametrize("file_format", ["PNG", "BMP"])  # this BMP file ends in null bytes
def test_encoded_bytes_are_accepted_in_every_buffer_type(file_format):
    content = encode_image(TRIANGLE_IMAGE, file_format)
    buffer_types = (bytes, bytearray, np.bytes_, np.void, np.array, io.BytesIO)
    buffers = [buffer_type(content) for buffer_type in buffer_types]
    buffers.append(np.frombuffer(content, np.uint8))
    bytes_array = np.array([content, encode_image(TRIANGLE_IMAGE, "TIFF")])
    for X in (buffers, bytes_array, pd.Series([content])):
        for ref, mask_source in zip(as_refs(X), as_masks(X, "y"), strict=True):
            np.testing.assert_array_equal(ref.load(), TRIANGLE_PIXELS)
            np.testing.assert_array_equal(read_mask(mask_source), TRIANGLE_PIXELS[..., 0] > 0)
            assert ref.shape == (8, 12)
            assert ref.path is None


def test_encoded_bytes_have_the_digest_of_their_file(tmp_path):
    content = encode_image(TRIANGLE_IMAGE, "JPEG")
    path = tmp_path / "a.jpg"
    path.write_bytes(content)
    [padded_ref, _] = as_refs(np.array([content, content * 2]))
    assert padded_ref.digest == ImageRef(path).digest


def test_error_describes_bytes_that_are_not_an_image():
    with pytest.raises(ValueError, match=r"6 bytes.*not an image"):
        read_image(b"<html>")


@pytest.mark.parametrize("channel_count", [3, 4])
def test_array_that_may_be_channels_first_is_rejected_as_a_stack_of_images(channel_count):
    stack = np.zeros((channel_count, 8, 12), np.uint8)
    with pytest.raises(ValueError, match="channels first"):
        as_refs(stack)
    assert len(as_refs(list(stack))) == channel_count
    assert len(as_masks(stack, "y")) == channel_count


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("container_type", [torch.stack, list])
def test_channels_first_tensors_are_read_as_channels_last(dtype, container_type):
    tensor = torch.tensor(TRIANGLE_PIXELS.transpose(2, 0, 1) / 255, dtype=dtype, requires_grad=True)
    refs = as_refs(container_type([tensor] * 3))
    assert len(refs) == 3
    np.testing.assert_array_equal(refs[0].load(), TRIANGLE_PIXELS)


def test_masks_with_a_leading_channel_axis_are_accepted():
    mask = TRIANGLE_PIXELS[..., 0] > 0
    sources = as_masks(torch.tensor(mask).expand(2, 1, 8, 12), "masks", 2)
    np.testing.assert_array_equal(read_mask(sources[1]), mask)


def test_array_whose_last_axis_may_be_channels_is_not_transposed():
    assert read_image(np.zeros((3, 8, 3), np.uint8)).shape == (3, 8, 3)
