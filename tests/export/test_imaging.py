"""The graph versions of the image operations equal the originals."""

from functools import cache

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from skfuse._export.graph.builder import TensorGraph
from skfuse._export.imaging import batches, masks, resizing
from skfuse._images.decoding import compute_bounded_size, resize_image
from skfuse._preprocessing import filters
from skfuse._segmentation.crop_window import crop_to_region
from skfuse._segmentation.mask_jobs import _make_region_record, unpack_mask
from skfuse._segmentation.postprocessing import BinarizationConfig, binarize_logits

from .helpers import Runner

IMAGE_SHAPE = ["height", "width", 3]


@cache
def make_resizer():
    graph = TensorGraph()
    image = graph.add_input("image", np.uint8, IMAGE_SHAPE)
    size = graph.add_input("size", np.int64, [2])
    graph.add_output("resized", resizing.resize_image(image, size), ["rows", "columns", 3])
    graph.add_output("bounded", resizing.compute_bounded_size(size, 100), [2])
    return Runner(graph.make_model())


@cache
def make_binarizer(config):
    graph = TensorGraph()
    logits = graph.add_input("logits", np.float32, ["height", "width"])
    mask = masks.binarize_logits(logits, config, graph.add_input("size", np.int64, [2]))
    box, square_mask = masks.compute_region(mask, config.connected)
    graph.add_output("mask", mask, ["rows", "columns"])
    graph.add_output("box", box, [2, 2])
    graph.add_output("square_mask", square_mask, [256, 256])
    return Runner(graph.make_model())


def make_image(size):
    return np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)


def make_logits(smoothing, offset):
    noise = gaussian_filter(np.random.default_rng(0).normal(size=(48, 64)), smoothing)
    return (4 * (noise - noise.mean()) / noise.std() + offset).astype(np.float32)


@pytest.mark.parametrize(
    ("source_size", "size"),
    [
        ((450, 600), (192, 256)),
        ((310, 360), (160, 160)),
        ((64, 64), (32, 32)),
        ((128, 64), (32, 32)),
        ((32, 64), (32, 32)),
        ((224, 224), (192, 256)),
        ((100, 131), (224, 224)),
        ((32, 32), (32, 32)),
        ((1, 1), (8, 8)),
        ((1, 50), (8, 8)),
    ],
)
def test_resizing_matches_opencv(source_size, size):
    image = make_image(source_size)
    resized = make_resizer()(image=image, size=np.array(size))["resized"]
    # OpenCV's builds for other processors fuse multiplications and additions.
    differences = np.abs(resized.astype(int) - resize_image(image, size))
    assert differences.max() <= 1
    assert differences.mean() < 1e-3


@pytest.mark.parametrize("size", [(450, 600), (30, 40), (1, 500), (125, 200)])
def test_bounded_size_matches(size):
    outputs = make_resizer()(image=make_image((4, 4)), size=np.array(size))
    assert tuple(outputs["bounded"]) == compute_bounded_size(size, 100)


@pytest.mark.parametrize("config", [("auto", True), (0.6, False)])
@pytest.mark.parametrize("size", [(48, 64), (110, 150), (40, 70), (1, 1)])
@pytest.mark.parametrize(
    ("smoothing", "offset"),
    [(8, 0), (2, 0), (2, -5), (0.5, 1), (4, -40), (4, 40)],
    ids=["smooth", "holes", "islands", "noise", "empty", "full"],
)
def test_mask_and_region_match(config, size, smoothing, offset):
    config = BinarizationConfig(*config)
    logits = make_logits(smoothing, offset)
    outputs = make_binarizer(config)(logits=logits, size=np.array(size))
    expected_mask = binarize_logits(logits, config, size)
    [expected_region] = _make_region_record(expected_mask)
    np.testing.assert_array_equal(outputs["mask"], expected_mask)
    np.testing.assert_array_equal(outputs["box"].T.ravel(), expected_region["box"])
    np.testing.assert_array_equal(outputs["square_mask"], unpack_mask(expected_region["mask"]))


@pytest.mark.parametrize("size", [(45, 60), (1, 2)])
@pytest.mark.parametrize("box", [(0, 1, 0, 1), (0.1, 0.2, 0.8, 1), (0.3, 0.7, 0.2, 0.5)])
def test_crop_window_matches(size, box):
    graph = TensorGraph()
    crop = batches.CropToWindow(graph.add_constant(np.array(box, float).reshape(1, 2, 2).mT))
    window = crop(graph.add_input("image", np.uint8, IMAGE_SHAPE), graph.add_constant(np.array(0)))
    graph.add_output("window", window, ["rows", "columns", 3])
    image = make_image(size)
    expected = crop_to_region(image, {"box": np.array([box], float)})
    np.testing.assert_array_equal(Runner(graph.make_model())(image=image)["window"], expected)


def test_color_constancy_matches():
    graph = TensorGraph()
    corrected = batches.ShadesOfGray()(graph.add_input("image", np.uint8, IMAGE_SHAPE), None)
    graph.add_output("corrected", corrected, IMAGE_SHAPE)
    image = make_image((20, 30)) // np.array([1, 2, 3], np.uint8)
    outputs = Runner(graph.make_model())(image=image)
    np.testing.assert_array_equal(outputs["corrected"], filters.ShadesOfGray()(image))
