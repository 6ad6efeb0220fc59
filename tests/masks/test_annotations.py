"""Rasterization of LabelMe and COCO annotations."""

import base64
import json
import pickle

import numpy as np
import pytest
from PIL import ExifTags, Image
from skimage.measure import points_in_poly

from skfuse._images.references import as_ref
from skfuse._masks import annotations
from skfuse._masks.loading import read_matching_mask
from skfuse.io import read_mask
from tests.images.helpers import encode_image

HEIGHT = 20
WIDTH = 30
CORNERS = [[5, 2], [14, 2], [14, 8], [5, 8]]


def make_box(top, bottom, left, right):
    mask = np.zeros((HEIGHT, WIDTH), dtype=bool)
    mask[top:bottom, left:right] = True
    return mask


def make_shape(shape_type="polygon", points=CORNERS, label="nevus", **fields):
    return {"label": label, "shape_type": shape_type, "points": points, **fields}


def encode_base64_png(mask):
    content = encode_image(Image.fromarray(mask.astype(np.uint8)), "PNG")
    return base64.b64encode(content).decode()


@pytest.fixture
def write_labelme(tmp_path):
    def write_document(*shapes, height=HEIGHT, width=WIDTH):
        document = {"shapes": shapes, "imageHeight": height, "imageWidth": width}
        (tmp_path / "a.json").write_text(json.dumps(document))
        return tmp_path / "a.json"

    return write_document


@pytest.fixture
def write_coco(tmp_path):
    def write_document(*segmentations):
        document = {
            "images": [{"id": 1, "file_name": "a.jpg", "height": HEIGHT, "width": WIDTH}],
            "annotations": [
                {"image_id": 1, "segmentation": segmentation} for segmentation in segmentations
            ],
        }
        (tmp_path / "coco.json").write_text(json.dumps(document))
        return tmp_path / "coco.json"

    return write_document


@pytest.mark.parametrize(
    "shape",
    [
        make_shape(),
        make_shape(None),
        make_shape("oriented_rectangle"),
        make_shape("rectangle", [[14, 2], [5, 8]]),
        make_shape("mask", [[5, 2], [14, 8]], mask=encode_base64_png(np.ones((7, 10)))),
    ],
)
def test_labelme_region_includes_its_boundary(write_labelme, shape):
    np.testing.assert_array_equal(read_mask(write_labelme(shape)), make_box(2, 9, 5, 15))


def test_labelme_circle_is_defined_by_center_and_boundary_point(write_labelme):
    mask = read_mask(write_labelme(make_shape("circle", [[15, 10], [18, 14]])))
    rows, columns = np.indices(mask.shape)
    distances = np.hypot(rows - 10, columns - 15)
    assert mask[distances <= 5].all()
    assert not mask[distances >= 6].any()


def test_labelme_mask_shape_keeps_its_pixels(write_labelme):
    shape = make_shape("mask", [[5, 2], [14, 8]], mask=encode_base64_png(np.tri(7, 10)))
    np.testing.assert_array_equal(read_mask(write_labelme(shape))[2:9, 5:15], np.tri(7, 10))


@pytest.mark.parametrize("shape_type", ["point", "line", "linestrip"])
def test_labelme_strokes_are_not_part_of_the_lesion(write_labelme, shape_type):
    stroke = make_shape(shape_type, [[20, 15], [28, 18]], label="diameter")
    mask = read_mask(write_labelme(make_shape(), stroke))
    np.testing.assert_array_equal(mask, make_box(2, 9, 5, 15))


def test_background_shape_is_subtracted(write_labelme):
    hole = make_shape("rectangle", [[10, 0], [20, 10]], label="_background_")
    mask = read_mask(write_labelme(make_shape(), hole))
    np.testing.assert_array_equal(mask, make_box(2, 9, 5, 10))


def test_lesion_label_is_selected_among_several(write_labelme):
    ruler = make_shape("rectangle", [[0, 15], [29, 19]], label="ruler")
    mask = read_mask(write_labelme(make_shape(label="Lesion"), ruler))
    np.testing.assert_array_equal(mask, make_box(2, 9, 5, 15))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([make_shape(), make_shape(label="ruler")], r"labeled \['nevus', 'ruler'\]"),
        ([make_shape("line", CORNERS[:2])], "no polygon"),
        ([make_shape("cuboid")], "shape_type is 'cuboid'"),
        ([make_shape(points=CORNERS[:2])], "2 points, expected at least 3"),
        ([make_shape("circle", [[0, 0], [1e12, 0]])], "far outside"),
        ([make_shape(points=[[0, 0], [1, 1], [None, 3]])], "null or NaN"),
        ([make_shape("rectangle", [[40, 0], [50, 5]])], "cover no pixel"),
        ([{"label": "nevus"}], "lacks the key 'points'"),
    ],
)
def test_invalid_labelme_shapes_are_rejected(write_labelme, shapes, message):
    with pytest.raises(ValueError, match=rf"a\.json.*{message}"):
        read_mask(write_labelme(*shapes))


def test_oversized_canvas_is_rejected(write_labelme):
    with pytest.raises(ValueError, match="too large"):
        read_mask(write_labelme(make_shape(), height=10**6, width=10**6))


def test_oversized_file_is_rejected(write_labelme, monkeypatch):
    monkeypatch.setattr(annotations, "MAX_ANNOTATION_BYTES", 10)
    with pytest.raises(ValueError, match="above the limit of 10"):
        read_mask(write_labelme(make_shape()))


@pytest.mark.parametrize(
    "segmentations",
    [
        [[[5, 2, 8, 2, 8, 9, 5, 9]]],
        [[[5, 2, 6, 2, 6, 9, 5, 9]], [[6, 2, 8, 2, 8, 9, 6, 9], [6, 3, 8, 3, 8, 5]], []],
        [{"size": [HEIGHT, WIDTH], "counts": [102, 7, 13, 7, 13, 7, 451]}],
        [{"size": [HEIGHT, WIDTH], "counts": [102.0, 7.0, 13.0, 7.0, 13.0, 7.0, 451.0]}],
        [{"size": [HEIGHT, WIDTH], "counts": "V37=000f="}],
    ],
)
def test_coco_encodings_give_the_same_mask(write_coco, segmentations):
    np.testing.assert_array_equal(read_mask(write_coco(*segmentations)), make_box(2, 9, 5, 8))


def test_compressed_counts_may_decrease(write_coco):
    mask = read_mask(write_coco({"size": [HEIGHT, WIDTH], "counts": "V37=K_>"}))
    np.testing.assert_array_equal(mask, make_box(2, 9, 5, 6) | make_box(2, 4, 6, 7))


def test_coco_polygon_covers_the_pixel_centers_inside_it(write_coco):
    vertices = np.random.default_rng(0).uniform(-5, 35, size=(15, 2))
    centers = np.indices((WIDTH, HEIGHT)).reshape(2, -1).T + 0.5
    expected = points_in_poly(centers, vertices).reshape(WIDTH, HEIGHT).T
    np.testing.assert_array_equal(read_mask(write_coco([vertices.ravel().tolist()])), expected)


@pytest.mark.parametrize(
    ("segmentation", "message"),
    [
        ({"size": [WIDTH, HEIGHT], "counts": [0, 600]}, r"size \[30, 20\], expected \[20, 30\]"),
        ({"size": [HEIGHT, WIDTH], "counts": [0, 10**12]}, "sum to 600"),
        ({"size": [HEIGHT, WIDTH], "counts": [-1, 601]}, "non-negative"),
        ({"size": [HEIGHT, WIDTH], "counts": "o" * 100}, "unexpected character"),
        ([[1, 2, 3, 4, 5]], "x, y pairs"),
    ],
)
def test_invalid_coco_segmentation_is_rejected(write_coco, segmentation, message):
    with pytest.raises(ValueError, match=rf"'a\.jpg' in .*coco\.json.*{message}"):
        read_mask(write_coco(segmentation))


def test_annotation_survives_pickling(write_labelme):
    [mask] = annotations.read_annotations(write_labelme(make_shape()))
    assert read_mask(pickle.loads(pickle.dumps(mask))).sum() == 70


@pytest.fixture
def rotated_image(tmp_path):
    """A JPEG that is stored in portrait, and is HEIGHT by WIDTH when upright."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (HEIGHT, WIDTH)).save(tmp_path / "a.jpg", exif=exif)
    return as_ref(tmp_path / "a.jpg")


@pytest.mark.parametrize(
    "size", [{}, {"height": None, "width": None}], ids=["specified", "missing"]
)
def test_coordinates_refer_to_the_upright_image(write_labelme, rotated_image, size):
    mask = read_matching_mask(rotated_image, write_labelme(make_shape(), **size))
    np.testing.assert_array_equal(mask, make_box(2, 9, 5, 15))


@pytest.mark.parametrize(
    ("height", "width", "message"), [(WIDTH, HEIGHT, "EXIF orientation"), (40, 60, "60x40.*30x20")]
)
def test_annotation_of_another_size_is_rejected(
    write_labelme, rotated_image, height, width, message
):
    with pytest.raises(ValueError, match=message):
        read_matching_mask(rotated_image, write_labelme(make_shape(), height=height, width=width))
