"""Detection of near-duplicates by their sketches."""

import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from skfuse._duplicates import perceptual_hash
from skfuse._duplicates.perceptual_hash import compute_sketch, group_similar_sketches
from skfuse.datasets import make_lesions
from tests.images.helpers import encode_image


def group_images(images):
    sketches = np.stack([compute_sketch(np.asarray(image)) for image in images])
    return group_similar_sketches(sketches)


def make_near_duplicate(pixels, transposition):
    image = Image.fromarray(pixels).resize((160, 160)).transpose(transposition)
    brightened_image = ImageEnhance.Brightness(image).enhance(1.1)
    return Image.open(io.BytesIO(encode_image(brightened_image, "JPEG", quality=85)))


@pytest.mark.parametrize("max_search_size", [0, 10_000], ids=["indexed", "exhaustive"])
def test_near_duplicates_are_grouped_with_their_originals_only(max_search_size, monkeypatch):
    monkeypatch.setattr(perceptual_hash, "_MAX_EXHAUSTIVE_SEARCH_SIZE", max_search_size)
    originals = list(make_lesions(140).images)
    near_duplicates = [
        make_near_duplicate(pixels, Image.Transpose(index % 7))
        for index, pixels in enumerate(originals)
    ]
    assert group_images(originals + near_duplicates).tolist() == list(range(140)) * 2


def test_plain_and_tiny_images_are_not_grouped():
    gradient = np.linspace(0, 100, 64).astype(np.uint8)[:, None, None]
    constant_images = [np.full((64, 64, 3), level, np.uint8) for level in (0, 90)]
    gradient_images = [image + gradient for image in constant_images]
    tiny_images = np.random.default_rng(0).integers(256, size=(50, 2, 2, 3), dtype=np.uint8)
    assert len(set(group_images([*constant_images, *gradient_images, *tiny_images]))) == 54
