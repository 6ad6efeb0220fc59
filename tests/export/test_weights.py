"""Compact storage of constants."""

import numpy as np
import pytest

from skfuse._export.graph.builder import TensorGraph
from skfuse._export.graph.weights import add_weights
from skfuse._segmentation.pretrained import load_bundled_state

from .helpers import Runner

WEIGHTS = np.random.default_rng(0).normal(0, 0.02, (200, 300)).astype(np.float32)


def store_weights(array, **options):
    """Return the restored array, and the stored bytes per element."""
    graph = TensorGraph()
    graph.add_output("weights", add_weights(graph, array, **options), array.shape)
    onnx_model = graph.make_model()
    return Runner(onnx_model)()["weights"], onnx_model.ByteSize() / array.size


def test_weights_take_three_bytes():
    restored, byte_count = store_weights(WEIGHTS)
    assert byte_count < 3.1
    np.testing.assert_allclose(restored, WEIGHTS, rtol=2**-18, atol=1e-7)


def test_bundled_segmenter_weights_take_one_byte_and_are_exact():
    array = max(load_bundled_state()["weights"].values(), key=np.size)
    restored, byte_count = store_weights(array, is_lossless=True)
    assert byte_count < 1.1
    np.testing.assert_array_equal(restored, array)


def test_float16_values_take_two_bytes_and_are_exact():
    array = WEIGHTS.astype(np.float16).astype(np.float32)
    restored, byte_count = store_weights(array)
    assert byte_count < 2.1
    np.testing.assert_array_equal(restored, array)


@pytest.mark.parametrize("scale", [1e-7, 1e8])
def test_values_outside_the_range_of_float16_are_exact(scale):
    restored, _ = store_weights(WEIGHTS * scale)
    np.testing.assert_array_equal(restored, WEIGHTS * scale)


def test_lossless_weights_are_exact():
    restored, _ = store_weights(WEIGHTS, is_lossless=True)
    np.testing.assert_array_equal(restored, WEIGHTS)
