"""The Numba kernels, compared with reference implementations in NumPy, SciPy and OpenCV."""

import cv2
import numba
import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm

from skfuse._asurf import backend
from skfuse._asurf.encoding import _project_features
from skfuse._asurf.kernels import detection
from skfuse._asurf.kernels.jit import as_kernel_input, compile_kernel
from skfuse._asurf.kernels.moments import _accumulate_soft_moments
from skfuse._asurf.kernels.regions import REGION_DTYPE
from skfuse._asurf.kernels.scale_space import _fill_pyramid, build_scale_space
from skfuse._asurf.kernels.selection import select_strongest, suppress_duplicates
from skfuse._asurf.types import Settings, Vocabulary

SETTINGS = Settings(
    image_size=None, max_keypoints=50, affine=True, descriptor="surf", color="local"
)


def make_noise_image(height=70, width=90):
    noise = np.random.default_rng(0).integers(256, size=(30, 30, 3), dtype=np.uint8)
    return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)


def extract_features(settings=SETTINGS):
    return backend.extract_quantized_features(make_noise_image(), settings)


def fit_small_vocabulary(features, encoding):
    image_codes = np.zeros(len(features), int)
    return backend.fit_vocabulary(features, image_codes, 128, 4, encoding, seed=0)


def as_read_only(array):
    return np.broadcast_to(array, array.shape)


@numba.njit
def call_select_strongest(regions, heap, out):
    return len(select_strongest(regions, heap, out))


@numba.njit
def call_suppress_duplicates(regions, heap, out):
    return len(suppress_duplicates(regions, heap, out))


def run_selection(selection_kernel, regions, capacity):
    out = np.empty(capacity, REGION_DTYPE)
    n_selected = selection_kernel(regions, np.empty(len(regions), np.intp), out)
    return out[:n_selected]


@pytest.mark.parametrize("shape", [(8, 8), (9, 150), (67, 33)])
def test_pyramid_matches_opencv_gaussian_blur(shape):
    image = make_noise_image(*shape)
    scale_space = build_scale_space(as_kernel_input(image, np.uint8), (0.5, 0.25, 0.25))
    expected = [(image @ [0.5, 0.25, 0.25] / 255).astype(np.float32)]
    previous_sigma = 0.5
    for index, (*_, stride, sigma) in enumerate(scale_space.levels[1:]):
        if index > 0 and index % 5 == 0:
            expected.append(expected[-2][::2, ::2].copy())
        else:
            blur_sigma = np.sqrt(sigma**2 - previous_sigma**2) / stride
            kernel_size = 2 * int(np.ceil(3 * blur_sigma)) + 1
            expected.append(cv2.GaussianBlur(expected[-1], (kernel_size, kernel_size), blur_sigma))
        previous_sigma = sigma
    np.testing.assert_allclose(scale_space.pixels, np.concatenate(expected, axis=None), atol=1e-6)


def test_detection_retries_when_output_buffer_overflows(monkeypatch):
    expected = extract_features()
    monkeypatch.setattr(detection, "_PIXELS_PER_BLOB", 10_000)
    assert len(expected) == 50
    np.testing.assert_array_equal(extract_features(), expected)


def test_max_keypoints_beyond_int64_keeps_all_keypoints():
    expected = extract_features(SETTINGS._replace(max_keypoints=10_000))
    actual = extract_features(SETTINGS._replace(max_keypoints=10**30))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("n_regions", "capacity"), [(0, 3), (1, 1), (2, 5), (100, 7), (101, 101)])
def test_select_strongest_matches_sort(n_regions, capacity):
    regions = np.zeros(n_regions, REGION_DTYPE)
    regions["response"] = np.random.default_rng(0).integers(40, size=n_regions)
    selected_regions = run_selection(call_select_strongest, regions, capacity)
    expected = sorted(regions["response"], reverse=True)[:capacity]
    assert selected_regions["response"].tolist() == expected


def test_weaker_duplicate_is_suppressed_unless_scale_differs():
    # A chain of three duplicates, a larger blob that overlaps them, and a distant blob.
    circles = [(0, 2, 1), (1.5, 2, 2), (3, 2, 3), (1, 4, 0.5), (9, 2, 0.25)]
    records = [(x, 0, radius, 0, 0, radius, response) for x, radius, response in circles]
    selected_regions = run_selection(call_suppress_duplicates, np.array(records, REGION_DTYPE), 5)
    assert sorted(selected_regions["response"]) == [0.25, 0.5, 3]


@pytest.mark.parametrize("encoding", ["words", "vlad", "fisher"])
def test_encoding_matches_formula(encoding):
    quantized_features = extract_features()
    features = backend.dequantize_features(quantized_features)
    vocabulary = fit_small_vocabulary(features[:30], encoding)
    mean, projection, centers, variances, priors = (array.astype(float) for array in vocabulary)
    residuals = ((features - mean) @ projection)[:, None] - centers
    if encoding == "fisher":
        log_densities = norm.logpdf(residuals, scale=2 * np.sqrt(variances)).sum(axis=2)
        word_weights = softmax(log_densities + np.log(priors), axis=1) / np.sqrt(priors)
        terms = np.dstack([residuals / np.sqrt(variances), (residuals**2 / variances - 1) / 2**0.5])
    else:
        word_weights = np.eye(4)[(residuals**2).sum(axis=2).argmin(axis=1)]
        terms = residuals if encoding == "vlad" else np.ones((len(features), 4, 1))
    weighted_sums = (word_weights[..., None] * terms).sum(axis=0).ravel()
    expected = weighted_sums / np.abs(weighted_sums).sum()
    vector = backend.encode_features(quantized_features, vocabulary, encoding)
    np.testing.assert_allclose(vector * np.abs(vector), expected, atol=1e-6)


def test_read_only_and_strided_inputs_do_not_recompile():
    quantized_features = extract_features()
    vocabulary = fit_small_vocabulary(backend.dequantize_features(quantized_features), "fisher")
    expected = backend.encode_features(quantized_features, vocabulary, "fisher")
    for convert_array in (np.copy, np.asfortranarray, as_read_only):
        image = convert_array(make_noise_image())
        converted_features = convert_array(backend.extract_quantized_features(image, SETTINGS))
        converted_vocabulary = Vocabulary(*map(convert_array, vocabulary))
        actual = backend.encode_features(converted_features, converted_vocabulary, "fisher")
        np.testing.assert_array_equal(actual, expected)
    for kernel in (_fill_pyramid, _project_features, _accumulate_soft_moments):
        assert len(kernel.signatures) == 1


def test_kernel_compiles_without_cache_directory():
    namespace = {}
    exec("def double(x): return 2 * x", namespace)  # Without a source file, Numba cannot cache.
    assert compile_kernel(namespace["double"])(21) == 42
