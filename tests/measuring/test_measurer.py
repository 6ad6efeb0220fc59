import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from skfuse import FeatureConcat, FusedClassifier, LesionMeasurer, load, save
from skfuse.model_selection import LesionKFold

from .helpers import ANGLES, DISK_MASK, X, Y, make_image, measure_mask

BLUE_COLOR = np.array([60, 70, 130], np.uint8)


def rotate_coordinates(degrees):
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    return cos * X + sin * Y, cos * Y - sin * X


def test_uniform_disk_has_analytic_measurements():
    measurements = measure_mask(DISK_MASK)
    size_columns = ["area", "diameter", "perimeter"]
    unit_columns = ["border_irregularity", "solidity", "color_variety", "texture_homogeneity"]
    zero_columns = ["asymmetry", "color_asymmetry", "color_spread", "texture_contrast"]
    color_columns = ["lightness", "redness", "yellowness"]
    expected_sizes = [np.pi * 80**2, 160, np.pi * 160]
    assert measurements[size_columns].tolist() == pytest.approx(expected_sizes, rel=0.01)
    assert measurements[unit_columns].tolist() == pytest.approx([1] * 4, abs=0.01)
    assert measurements[zero_columns].max() < 0.02
    assert measurements[color_columns].tolist() == pytest.approx([33.6, 13.7, 25.1], abs=1)
    assert measurements["border_sharpness"] > 0.85


@pytest.mark.parametrize("degrees", [0, 30, 100])
def test_ellipse_measurements_are_rotation_invariant(degrees):
    u, v = rotate_coordinates(degrees)
    measurements = measure_mask(np.hypot(u / 120, v / 60) < 1)
    perimeter = np.pi * (3 * 180 - np.sqrt(420 * 300))  # Ramanujan's approximation.
    expected = [240, perimeter, np.sqrt(0.75), perimeter**2 / (4 * np.pi**2 * 120 * 60)]
    actual = measurements[["diameter", "perimeter", "eccentricity", "border_irregularity"]]
    assert actual.tolist() == pytest.approx(expected, rel=0.015)
    assert measurements["asymmetry"] < 0.01


def test_triangle_is_symmetric_about_one_axis_only():
    """Flipped about its centroid along its height, a triangle overlaps two thirds of itself."""
    u, v = rotate_coordinates(20)
    triangle_mask = (u > -100) & (np.abs(v) < (140 - u) / 4)
    assert measure_mask(triangle_mask)["asymmetry"] == pytest.approx(1 / 6, abs=0.01)


def test_lobed_border_has_analytic_irregularity():
    angles = np.linspace(0, 2 * np.pi, 2000)
    border_points = (90 + 15 * np.cos(6 * angles)) * np.exp(1j * angles)
    perimeter = np.abs(np.diff(border_points)).sum()
    expected = perimeter**2 / (4 * np.pi**2 * (90**2 + 15**2 / 2))
    measurements = measure_mask(np.hypot(X, Y) < 90 + 15 * np.cos(6 * ANGLES))
    assert measurements["border_irregularity"] == pytest.approx(expected, rel=0.03)
    assert measurements["solidity"] < 0.9


def test_two_colored_halves_give_color_variety_and_asymmetry():
    mask = np.hypot(X / 100, Y / 70) < 1
    image = make_image(mask)
    image[mask & (X > 0)] = BLUE_COLOR
    measurements = measure_mask(mask, image)
    assert measurements["color_variety"] == pytest.approx(2, abs=0.2)
    # Both are half of the distance between the two colors.
    assert measurements["color_asymmetry"] == pytest.approx(measurements["color_spread"], rel=0.05)


def test_blur_lowers_border_sharpness():
    blurred_image = gaussian_filter(make_image(DISK_MASK), (15, 15, 0))
    assert measure_mask(DISK_MASK, blurred_image)["border_sharpness"] < 0.4


def test_stripes_raise_texture_contrast():
    striped_image = make_image(DISK_MASK & (X // 6 % 2 == 0))
    assert measure_mask(DISK_MASK, striped_image)["texture_contrast"] > 10


def test_measurements_in_millimeters_are_resolution_invariant():
    u, v = rotate_coordinates(20)
    mask = (np.hypot(u / 120, v / 60) < 1) & (u + v < 70)
    upscaled_mask = mask.repeat(5, axis=0).repeat(5, axis=1)
    expected = measure_mask(mask, mm_per_pixel=0.05)
    actual = measure_mask(upscaled_mask, mm_per_pixel=0.01)
    assert expected["area_mm2"] == pytest.approx(mask.sum() * 0.05**2)
    np.testing.assert_allclose(actual, expected, rtol=0.02, atol=0.01)


@pytest.mark.parametrize(
    "mask",
    [X > 999, X > -999, (X == 0.5) & (Y == 0.5), Y == 0.5, X == Y],
    ids=["empty", "full", "pixel", "row", "diagonal"],
)
def test_degenerate_masks_give_finite_measurements(mask):
    measurements = measure_mask(mask)
    assert np.isfinite(measurements).all()
    assert measurements.any() == mask.any()


def test_small_components_and_holes_are_ignored():
    noisy_mask = (DISK_MASK & (np.hypot(X, Y) > 9)) | (np.hypot(X - 150, Y) < 9)
    assert measure_mask(noisy_mask, make_image(DISK_MASK)).equals(measure_mask(DISK_MASK))


def test_predicted_and_passed_masks_give_equal_measurements(segmenter, lesions):
    images = lesions.images[:5]
    measurer = LesionMeasurer(FrozenEstimator(segmenter))
    expected = measurer.fit_transform(images, masks=segmenter.predict(images))
    pd.testing.assert_frame_equal(measurer.transform(images), expected)


def test_measurer_block_survives_save_and_load(cnn, paths, tmp_path):
    features = FeatureConcat([("cnn", cnn), ("size", LesionMeasurer(mm_per_pixel=0.1))])
    expected = features.fit_transform(paths[:4])
    assert "size__diameter_mm" in expected
    save(features, tmp_path / "model")
    loaded_features = load(tmp_path / "model").set_params(size__cache=False)
    np.testing.assert_allclose(loaded_features.transform(paths[:4]), expected, atol=1e-3)


def test_pipeline_accepts_table_with_mask_column(lesions, paths):
    table = pd.DataFrame({"image": paths, "mask": list(lesions.masks)})
    pipeline = make_pipeline(LesionMeasurer(), FusedClassifier())
    cv = LesionKFold(3)
    scores = cross_val_score(
        pipeline, table, lesions.target, groups=lesions.groups, cv=cv, error_score="raise"
    )
    assert scores.mean() > 0.6


def test_zero_mm_per_pixel_is_rejected():
    with pytest.raises(ValueError, match="mm_per_pixel"):
        measure_mask(DISK_MASK, mm_per_pixel=0)


def test_mask_with_wrong_shape_is_rejected():
    with pytest.raises(ValueError, match="does not fit"):
        measure_mask(DISK_MASK, make_image(DISK_MASK.T))
