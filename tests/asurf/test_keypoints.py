"""Detection, shape, orientation and description, on images with known keypoints."""

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from skfuse import HessianASURFExtractor
from skfuse._asurf.types import Keypoints


def detect_keypoints(image, mask=None, **params):
    extractor = HessianASURFExtractor(**{"image_size": None, **params})
    return extractor.detect_and_describe(image, mask)


def make_blob(x, y, major_sigma, minor_sigma, angle=0.0, shape=(160, 200)):
    rows, columns = np.indices(shape)
    u = (columns - x) * np.cos(angle) + (rows - y) * np.sin(angle)
    v = (rows - y) * np.cos(angle) - (columns - x) * np.sin(angle)
    return np.exp(-((u / major_sigma) ** 2 + (v / minor_sigma) ** 2) / 2)


def make_texture(contrast=35):
    noise = gaussian_filter(np.random.default_rng(0).normal(size=(256, 256)), 3)
    return np.rint(128 + contrast * noise / noise.std()).clip(0, 255).astype(np.uint8)


def count_correct_matches(image, degrees, zoom=1.0, tilt=1.0, **params):
    """Match `image` with an affine warp of it, and count the matches that are within 2 pixels."""
    linear_map = np.diag([1 / tilt, 1]) @ cv2.getRotationMatrix2D((0, 0), degrees, zoom)[:, :2]
    translation = 128 - linear_map @ [128, 128]
    matrix = np.column_stack([linear_map, translation])
    warped_image = cv2.warpAffine(image, matrix, (256, 256), borderValue=128)
    keypoints, descriptors = detect_keypoints(image, max_keypoints=200, **params)
    warped_keypoints, warped_descriptors = detect_keypoints(
        warped_image, max_keypoints=200, **params
    )
    matches = cv2.BFMatcher(crossCheck=True).match(descriptors, warped_descriptors)
    source_indices = [match.queryIdx for match in matches]
    target_indices = [match.trainIdx for match in matches]
    expected_xy = keypoints.xy[source_indices] @ linear_map.T + translation
    position_errors = np.linalg.norm(expected_xy - warped_keypoints.xy[target_indices], axis=1)
    return (position_errors < 2).sum()


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("sigma", [2.5, 4, 7, 13])
def test_circular_blob_has_correct_position_and_scale(sigma, sign, affine):
    keypoints, _ = detect_keypoints(
        0.5 + sign * 0.4 * make_blob(110.3, 70.6, sigma, sigma), affine=affine
    )
    np.testing.assert_allclose(keypoints.xy[0], [110.3, 70.6], atol=0.05 * sigma)
    np.testing.assert_allclose(keypoints.ellipses[0, :2], sigma, rtol=0.1)
    # At its own scale, a Gaussian blob of height h has the response (h / 4) ** 2.
    assert keypoints.response[0] == pytest.approx(0.01, rel=0.2)


def test_blob_centered_between_pixels_is_detected_once():
    keypoints, _ = detect_keypoints(make_blob(100.5, 80.5, 2, 2), affine=False)
    assert (np.linalg.norm(keypoints.xy - [100.5, 80.5], axis=1) < 1).sum() == 1


@pytest.mark.parametrize("angle", [0.2, 0.8, np.pi / 2, 2.5])
@pytest.mark.parametrize(("major_sigma", "minor_sigma"), [(7.5, 5), (10, 5), (12, 4)])
def test_elongated_blob_has_correct_ellipse(major_sigma, minor_sigma, angle):
    keypoints, _ = detect_keypoints(make_blob(100, 80, major_sigma, minor_sigma, angle))
    np.testing.assert_allclose(keypoints.xy[0], [100, 80], atol=0.5)
    np.testing.assert_allclose(keypoints.ellipses[0, :2], [major_sigma, minor_sigma], rtol=0.12)
    assert keypoints.ellipses[0, 2] == pytest.approx(angle, abs=0.05)


@pytest.mark.parametrize("angle", [-2.5, -1.0, 0.0, 0.7, 2.0])
def test_orientation_equals_gradient_direction(angle):
    rows, columns = np.indices((81, 81)) - 40
    ramp = (columns * np.cos(angle) + rows * np.sin(angle)) / 130
    image = 0.45 + ramp + 0.08 * make_blob(40, 40, 4, 4, shape=(81, 81))
    keypoints, _ = detect_keypoints(image, affine=False)
    assert keypoints.orientation[0] == pytest.approx(angle, abs=0.1)


def test_keypoints_use_coordinates_of_original_image():
    keypoints, _ = detect_keypoints(make_blob(420, 130, 16, 16, shape=(300, 600)), image_size=229)
    np.testing.assert_allclose(keypoints.xy[0], [420, 130], atol=0.7)
    np.testing.assert_allclose(keypoints.ellipses[0, :2], 16, rtol=0.12)


@pytest.mark.parametrize("descriptor", ["surf", "rootsift"])
@pytest.mark.parametrize(("degrees", "zoom"), [(90, 1), (37, 1), (200, 0.7)])
def test_matching_is_invariant_to_rotation_and_zoom(degrees, zoom, descriptor):
    assert count_correct_matches(make_texture(), degrees, zoom, descriptor=descriptor) > 90


def test_affine_adaptation_improves_matching_under_tilt():
    n_affine_matches = count_correct_matches(make_texture(), 30, tilt=2.5)
    assert n_affine_matches > 40
    assert n_affine_matches > 2 * count_correct_matches(make_texture(), 30, tilt=2.5, affine=False)


@pytest.mark.parametrize("affine", [True, False])
def test_low_contrast_image_gives_max_keypoints_sorted_by_response(affine):
    keypoints, descriptors = detect_keypoints(
        make_texture(contrast=1), max_keypoints=200, affine=affine
    )
    assert len(keypoints) == len(descriptors) == 200
    assert (np.diff(keypoints.response) <= 0).all()
    assert ((keypoints.xy >= -0.5) & (keypoints.xy < 255.5)).all()


@pytest.mark.parametrize("image_size", [None, (200, 150)])
def test_max_keypoints_are_selected_within_mask(image_size):
    mask = np.zeros((256, 256), bool)
    mask[30:150, 101:240] = True
    keypoints, _ = detect_keypoints(make_texture(), mask, max_keypoints=40, image_size=image_size)
    columns, rows = np.rint(keypoints.xy).astype(int).T
    assert len(keypoints) == 40
    assert mask[rows, columns].all()


@pytest.mark.parametrize("image_size", [None, (200, 150)])
def test_empty_mask_gives_no_keypoints(image_size):
    keypoints, _ = detect_keypoints(
        make_texture(), np.zeros((256, 256), bool), image_size=image_size
    )
    assert len(keypoints) == 0


def test_mask_with_wrong_shape_is_rejected():
    with pytest.raises(ValueError, match=r"\(256, 256\); got \(4, 5\)"):
        detect_keypoints(make_texture(), np.ones((4, 5), bool))


@pytest.mark.parametrize(("color", "n_columns"), [("gray", 128), ("local", 137), ("opponent", 393)])
def test_only_color_descriptors_distinguish_hue(color, n_columns):
    blob_image = make_blob(100, 80, 5, 5)[..., None]
    # A red and a green blob of the same luminance.
    _, red_descriptors = detect_keypoints(blob_image * [1, 0, 0], color=color, affine=False)
    _, green_descriptors = detect_keypoints(blob_image * [0, 0.51, 0], color=color, affine=False)
    assert red_descriptors.shape[1] == n_columns
    assert red_descriptors.dtype == np.float32
    assert np.linalg.norm(red_descriptors[0, :128]) == pytest.approx(1, abs=1e-5)
    distance = np.linalg.norm(red_descriptors[0] - green_descriptors[0])
    assert (distance > 0.3) == (color != "gray")
    assert detect_keypoints(np.zeros((30, 30)), color=color)[1].shape == (0, n_columns)


def test_path_pil_grayscale_and_strided_inputs_give_equal_descriptors(tmp_path):
    gray_image = make_texture()
    Image.fromarray(gray_image).save(tmp_path / "texture.png")
    strided_image = np.asfortranarray(np.dstack([gray_image] * 3))
    expected = detect_keypoints(gray_image)[1]
    for image in (tmp_path / "texture.png", Image.fromarray(gray_image), strided_image):
        np.testing.assert_array_equal(detect_keypoints(image)[1], expected)


def test_keypoint_geometry_and_opencv_conversion():
    frames = np.array([[[0.0, -2], [8, 0]], [[0, 3], [-3, 0]]])
    keypoints = Keypoints(np.array([[5.0, 7], [1, 2]]), frames, np.array([0.5, 0.25]))
    np.testing.assert_allclose(keypoints.ellipses[0], [8, 2, np.pi / 2])
    opencv_fields = [
        (*point.pt, point.size, point.angle, point.response) for point in keypoints.to_opencv()
    ]
    assert opencv_fields == [(5, 7, 8, 90, 0.5), (1, 2, 6, 270, 0.25)]
    assert keypoints[keypoints.scale < 4].xy.tolist() == keypoints[1].xy.tolist() == [[1, 2]]
