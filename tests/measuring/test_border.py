"""Robustness of the border columns to the mask, and their definitions in saved models."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.frozen import FrozenEstimator

from skfuse import LesionMeasurer, load, save

from .helpers import ANGLES, DISK_MASK, X, Y, make_image, measure_mask

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def saved_measurer():
    return load(FIXTURE_DIRECTORY / "state3_measurer.skfuse")


@pytest.fixture
def saved_arrays():
    with np.load(FIXTURE_DIRECTORY / "state3_measurer.npz") as arrays:
        return dict(arrays)


def test_mask_jitter_is_not_border_irregularity():
    rng = np.random.default_rng(0)
    jitter = sum(np.cos(order * ANGLES + rng.uniform(0, 2 * np.pi)) for order in range(10, 30))
    measurements = measure_mask(np.hypot(X, Y) < 80 + 0.6 * jitter)
    assert measurements["border_irregularity"] < 1.01
    assert measurements["solidity"] > 0.995


@pytest.mark.parametrize("n_lobes", [8, 12, 20])
def test_many_deep_lobes_are_border_irregularity(n_lobes):
    measurements = measure_mask(np.hypot(X, Y) < 90 + 12 * np.cos(n_lobes * ANGLES))
    assert measurements["border_irregularity"] > 1.4
    assert measurements["solidity"] < 0.9


@pytest.mark.parametrize("mask_radius", [68, 95])
def test_border_sharpness_ignores_mask_offset(mask_radius):
    image = gaussian_filter(make_image(DISK_MASK), (4, 4, 0))
    expected = measure_mask(DISK_MASK, image)["border_sharpness"]
    actual = measure_mask(np.hypot(X, Y) < mask_radius, image)["border_sharpness"]
    assert actual == pytest.approx(expected, abs=0.08)


def test_uniform_image_has_no_border_sharpness():
    uniform_image = make_image(np.zeros_like(DISK_MASK))
    assert measure_mask(DISK_MASK, uniform_image)["border_sharpness"] < 0.01


def test_state_version_3_keeps_its_measurements(saved_measurer, saved_arrays, tmp_path):
    save(saved_measurer, tmp_path / "resaved.skfuse")
    for measurer in (saved_measurer, load(tmp_path / "resaved.skfuse")):
        actual = measurer.transform(saved_arrays["images"], saved_arrays["masks"])
        np.testing.assert_allclose(actual, saved_arrays["measurements"], rtol=1e-3, atol=1e-4)


def test_refit_uses_current_definitions(saved_measurer, saved_arrays):
    images = saved_arrays["images"]
    masks = saved_arrays["masks"]
    expected = LesionMeasurer().fit_transform(images, masks=masks)
    pd.testing.assert_frame_equal(saved_measurer.fit_transform(images, masks=masks), expected)


def test_definition_versions_share_no_cache_entries(saved_measurer, segmenter, lesions):
    images = lesions.images[:3]
    current_measurements = LesionMeasurer(FrozenEstimator(segmenter)).fit_transform(images)
    saved_measurer.set_params(cache=True).segmenter_ = segmenter
    expected = saved_measurer.transform(images, segmenter.predict(images))
    pd.testing.assert_frame_equal(saved_measurer.transform(images), expected)
    assert not current_measurements.equals(expected)
