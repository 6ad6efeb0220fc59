"""When a network without a shipped template is traced, and what follows from the result."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from skfuse import free_networks
from skfuse._onnx import network_cache, template_store, tracing
from skfuse._onnx.description import OnnxExportError
from skfuse._onnx.graph import GraphBuilder


class MockTracer:
    """Counts its calls, and returns a template of each channel's mean unless it `fails`."""

    call_count = 0
    fails = False

    def __call__(self, network, input_shape):
        self.call_count += 1
        if self.fails:
            raise OnnxExportError
        builder = GraphBuilder()
        pixels = builder.add_input("pixels", np.float32, ["n", *input_shape])
        means = builder.add_node("ReduceMean", pixels, [2, 3], keepdims=0)
        builder.add_output("means", means, np.float32, ["n", 3])
        return builder.get_model().SerializeToString()


@pytest.fixture
def tracer(monkeypatch):
    """A mock that runs in this process. A job of four images is large enough to trace."""
    mock_tracer = MockTracer()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(tracing, "trace_template", mock_tracer)
    monkeypatch.setattr(template_store, "ProcessPoolExecutor", ThreadPoolExecutor)
    monkeypatch.setattr(network_cache, "_MIN_IMAGES_PER_CORE_TO_TRACE", 4)
    yield mock_tracer
    free_networks()


@pytest.fixture
def embedder(cnn, lesions):
    return cnn.set_params(device="cpu").fit(lesions.images[:1])


def test_small_job_is_not_traced(tracer, embedder, lesions):
    embedder.transform(lesions.images[:3])
    assert tracer.call_count == 0


def test_large_job_runs_in_onnx_runtime(tracer, embedder, embedded, lesions):
    embedder.transform(lesions.images[:4])
    assert embedded == []


def test_reduced_precision_runs_in_torch(tracer, embedder, lesions):
    embedder.set_params(precision="bfloat16").transform(lesions.images[:4])
    assert tracer.call_count == 0


def test_small_job_in_a_later_process_uses_the_cached_template(tracer, embedder, embedded, lesions):
    embedder.transform(lesions.images[:4])
    free_networks()
    embedder.transform(lesions.images[4:5])
    assert (tracer.call_count, embedded) == (1, [])


def test_unexportable_network_gives_the_result_of_torch(tracer, embedder, lesions):
    embedder.set_params(cache=False)
    expected = embedder.transform(lesions.images[:2])
    tracer.fails = True
    np.testing.assert_allclose(embedder.transform(lesions.images[:4])[:2], expected, atol=1e-5)


def test_failed_export_is_not_retried_in_the_same_process(tracer, embedder, lesions):
    tracer.fails = True
    for _ in range(2):
        embedder.set_params(cache=False).transform(lesions.images[:4])
    assert tracer.call_count == 1


def test_failed_export_is_not_retried_in_a_later_process(tracer, embedder, lesions):
    tracer.fails = True
    embedder.transform(lesions.images[:4])
    free_networks()
    embedder.transform(lesions.images[4:8])
    assert tracer.call_count == 1


def test_torch_runs_without_onnx_runtime(tracer, embedder, embedded, lesions, monkeypatch):
    monkeypatch.setattr(network_cache, "_is_runtime_installed", lambda: False)
    embedder.transform(lesions.images[:4])
    assert embedded == [4]
