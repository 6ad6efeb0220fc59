"""One synthetic lesion in several representations, and helpers for tests of image decoding."""

import io

import numpy as np
import pytest
from PIL import Image, ImageFilter

from skfuse.datasets import make_lesions

IMAGE_SHAPE = (150, 200)
_DATASET = make_lesions(1, image_size=IMAGE_SHAPE)

RGB_IMAGE = Image.fromarray(_DATASET.images[0]).filter(ImageFilter.GaussianBlur(2))
RGB_PIXELS = np.asarray(RGB_IMAGE)
GRAY_IMAGE = RGB_IMAGE.convert("L")
GRAY_PIXELS = np.asarray(GRAY_IMAGE)

BOOLEAN_MASK = _DATASET.masks[0]
ZERO_ONE_MASK = BOOLEAN_MASK.astype(np.uint8)
MASK_IMAGE = Image.fromarray(ZERO_ONE_MASK * 255)


def compute_mean_error(actual, expected):
    return np.abs(np.asarray(actual, float) - np.asarray(expected, float)).mean()


def encode_image(image, file_format, **save_options):
    stream = io.BytesIO()
    image.save(stream, file_format, **save_options)
    return stream.getvalue()


def write_heic(path, image, **save_options):
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.from_pillow(image).save(path, quality=95, **save_options)
    return path
