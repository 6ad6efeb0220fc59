"""The directory layouts and file references of LabelMe, CVAT, Label Studio and PH2."""

import json

import numpy as np
import pytest
from PIL import Image

from skfuse.datasets import load_image_folder
from skfuse.datasets._discovery.files import list_files
from skfuse.datasets._discovery.mask_pairing import (
    index_images_and_masks,
    warn_about_derived_images,
)
from skfuse.io import read_mask

from .helpers import list_relative_paths, make_table

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def write_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))


def write_labelme(path, image_path, *labels):
    rectangle = {"shape_type": "rectangle", "points": [[0, 0], [3, 3]]}
    shapes = [{"label": label, **rectangle} for label in labels]
    write_json(
        path, {"shapes": shapes, "imagePath": image_path, "imageHeight": 16, "imageWidth": 16}
    )


def write_coco(path, areas):
    """Write an RLE of the given area for each file name; an area of 0 has no annotation."""
    images = []
    annotations = []
    for image_id, (name, area) in enumerate(areas.items()):
        images.append({"id": image_id, "file_name": name, "height": 16, "width": 16})
        encoding = {"size": [16, 16], "counts": [0, area, 256 - area]}
        if area:
            annotations.append({"image_id": image_id, "category_id": 1, "segmentation": encoding})
    categories = [{"id": 1, "name": "mole"}]
    write_json(path, {"images": images, "annotations": annotations, "categories": categories})


def measure_areas(masks):
    return [None if mask is None else read_mask(mask).sum() for mask in masks]


@pytest.mark.parametrize(
    ("image", "mask", "overlays", "other_masks"),
    [
        (
            "JPEGImages/a.jpg",
            "SegmentationClass/a.png",
            "SegmentationClassVisualization/a.jpg SegmentationObjectVisualization/a.jpg",
            "SegmentationObject/a.png",
        ),
        ("JPEGImages/a.png", "SegmentationClassPNG/a.png", "", "SegmentationObjectPNG/a.png"),
        ("JPEGImages/a.jpg", "SegmentationObject/a.png", "", ""),
        ("a_json/img.png", "a_json/label.png", "a_json/label_viz.png", ""),
        ("a/img.png", "a/label.png", "a/label_viz.png", ""),
        ("a.jpg", "a_json/label.png", "a_json/img.png a_json/label_viz.png", ""),
        ("a.jpg", "masks/a_segmentation.png", "masks/a_overlay.jpg", ""),
        ("images/a.jpg", "masks/a.png", "Visualization/a.jpg overlays/a.png", ""),
        ("images/a.png", "outlines/a.png", "", ""),
        ("images/a.jpg", "a_mask.png", "", "task-1-annotation-1-by-1-tag-Lesion-0.png"),
    ],
)
def test_export_has_one_image_and_its_mask(write_images, image, mask, overlays, other_masks):
    root = write_images(f"{image} {overlays}", masks=f"{mask} {other_masks}")
    data = load_image_folder(root)
    assert list_relative_paths(root, data.images) == [image]
    assert list_relative_paths(root, data.masks) == [mask]
    assert data.target is None


def test_voc_masks_are_paired_within_each_task(write_images):
    images = ["t1/JPEGImages/a.jpg", "t2/JPEGImages/a.jpg"]
    masks = ["t1/SegmentationClass/a.png", "t2/SegmentationClass/a.png"]
    root = write_images(" ".join(images), make_table(*images), masks=" ".join(masks))
    assert list_relative_paths(root, load_image_folder(root).masks) == masks


@pytest.mark.parametrize("color", [(128, 0, 0), (0, 0, 128), (18, 0, 8), (0, 0, 1)])
def test_dark_color_mask_is_read(write_images, color):
    root = write_images("JPEGImages/a.jpg", masks="SegmentationClass/a.png")
    pixels = np.tri(16, dtype=np.uint8)[..., None] * np.array(color, dtype=np.uint8)
    Image.fromarray(pixels).save(root / "SegmentationClass/a.png")
    np.testing.assert_array_equal(read_mask(load_image_folder(root).masks[0]), np.tri(16))


def test_overlay_directory_alone_has_no_input_images(write_images):
    root = write_images("a.jpg b.jpg", root_name="SegmentationClassVisualization")
    assert index_images_and_masks(list_files(root)).image_paths == []


@pytest.mark.parametrize(("images", "masks"), [("b_overlay.jpg", ""), ("", "outline.png")])
def test_unpaired_overlay_or_mask_is_reported(write_images, images, masks):
    with pytest.warns(UserWarning, match=f"1 images look like masks.*{images or masks}"):
        index_images_and_masks(list_files(write_images(f"a.jpg {images}", masks=masks)))


def test_explicitly_named_overlay_is_reported(write_images):
    root = write_images("JPEGImages/a.jpg SegmentationClassVisualization/a.jpg")
    with pytest.warns(UserWarning, match="SegmentationClassVisualization"):
        warn_about_derived_images(list_files(root))


def test_ph2_roi_masks_are_neither_input_images_nor_lesion_masks(write_images):
    image = "IMD1/IMD1_Dermoscopic_Image/IMD1.bmp"
    mask = "IMD1/IMD1_lesion/IMD1_lesion.bmp"
    names = ["R1_Label4", "R2_LabelStreaks", "R1_Blue-Gray"]
    roi_masks = [f"IMD1/IMD1_roi/IMD1_{name}.bmp" for name in names]
    root = write_images(image, masks=" ".join([mask, *roi_masks]))
    image_index = index_images_and_masks(list_files(root))
    assert image_index.image_paths == [root / image]
    assert image_index.masks == {root / image: root / mask}


@pytest.mark.parametrize("name", ["b", "b.jpg", "b_json", "b_json/img.png"])
def test_table_names_a_labelme_directory(write_images, name):
    masks = "a_json/label.png b_json/label.png"
    root = write_images("a_json/img.png b_json/img.png", make_table(name), masks=masks)
    assert list_relative_paths(root, load_image_folder(root).images) == ["b_json/img.png"]


@pytest.mark.parametrize(
    ("json_name", "image_path"),
    [
        ("images/b.json", "b.jpg"),
        ("images/b.json", "a.jpg"),
        ("annotations/other.json", "..\\images\\b.jpg"),
        ("annotations/b.json", "D:\\old\\photos\\b.jpg"),
    ],
)
def test_labelme_file_is_paired_with_its_image(write_images, json_name, image_path):
    root = write_images("images/a.jpg images/b.jpg")
    write_labelme(root / json_name, image_path, "nevus")
    masks = load_image_folder(root).masks
    assert list_relative_paths(root, masks) == [None, json_name]
    assert measure_areas(masks) == [None, 16]


def test_annotation_labels_are_the_target_without_a_table(write_images):
    root = write_images("a.jpg b.jpg")
    write_labelme(root / "a.json", "a.jpg", "mel")
    write_labelme(root / "b.json", "b.jpg", "nv", "nv")
    assert list(load_image_folder(root).target) == ["mel", "nv"]


def test_class_directories_precede_annotation_labels(write_images):
    root = write_images("mel/a.jpg nv/b.jpg")
    write_labelme(root / "mel/a.json", "a.jpg", "lesion")
    assert list(load_image_folder(root).target) == ["mel", "nv"]


def test_ruler_alone_is_not_a_lesion_mask(write_images):
    root = write_images("a.jpg b.jpg")
    write_labelme(root / "a.json", "a.jpg", "lesion", "ruler")
    write_labelme(root / "b.json", "b.jpg", "ruler")
    assert measure_areas(load_image_folder(root).masks) == [16, None]


@pytest.mark.parametrize(
    ("json_name", "image_pattern", "name_pattern"),
    [
        ("annotations/instances_default.json", "images/default/{}.jpg", "{}.jpg"),
        ("annotations.json", "JPEGImages/{}.jpg", "JPEGImages\\{}.jpg"),
        ("result.json", "images/90fbb0c7-{}.jpg", "images\\1/90fbb0c7-{}.jpg"),
        ("result.json", "images/90fbb0c7-{}.jpg", "..\\..\\media\\upload\\4\\90fbb0c7-{}.jpg"),
        ("result.json", "{}.jpg", "images/90fbb0c7-{}.jpg"),
        ("result.json", "images/90fbb0c7__{}.jpg", "/data/local-files/?d=study%2F{}.jpg"),
    ],
)
def test_coco_annotations_are_paired(write_images, json_name, image_pattern, name_pattern):
    root = write_images(" ".join(map(image_pattern.format, "abc")))
    areas = {"b": 20, "a": 10, "c": 0}
    write_coco(root / json_name, {name_pattern.format(stem): area for stem, area in areas.items()})
    assert measure_areas(load_image_folder(root).masks) == [10, 20, None]


def test_coco_subsets_may_share_file_names(write_images):
    root = write_images("images/Test/a.jpg images/Train/a.jpg")
    write_coco(root / "annotations/instances_Test.json", {"a.jpg": 10})
    write_coco(root / "annotations/instances_Train.json", {"a.jpg": 20})
    assert measure_areas(load_image_folder(root).masks) == [10, 20]


def test_image_with_two_annotations_has_no_mask(write_images):
    root = write_images("a.jpg b.jpg")
    write_coco(root / "first.json", {"a.jpg": 10, "b.jpg": 20})
    write_coco(root / "second.json", {"a.jpg": 30})
    assert measure_areas(load_image_folder(root).masks) == [None, 20]


def test_annotation_without_its_image_is_reported(write_images):
    root = write_images("a.jpg")
    write_coco(root / "coco.json", {"a.jpg": 10, "lost.jpg": 20})
    with pytest.warns(UserWarning, match="1 annotations match no image.*lost"):
        load_image_folder(root)


def test_truncated_annotation_file_is_reported(write_images):
    root = write_images("mel/a.jpg")
    (root / "mel/a.json").write_text('{"shapes": [')
    with pytest.warns(UserWarning, match=r"Cannot read annotations.*a\.json"):
        assert load_image_folder(root).masks is None


def test_other_json_files_are_ignored(write_images):
    root = write_images("mel/a.jpg")
    write_json(root / "mel/a.json", {"age": 50})
    assert load_image_folder(root).masks is None


@pytest.mark.parametrize(
    "reference",
    [
        "/data/upload/1/90fbb0c7-left_arm_2.jpg",
        "/data/upload/1/12345678-left_arm_2.jpg",
        "http://localhost:8080/data/upload/1/90fbb0c7-left_arm_2.jpg",
        "/storage-data/uploaded/?filepath=upload/1/90fbb0c7-left_arm_2.jpg",
        "/data/local-files/?d=study%5Cleft%20arm%20%282%29.jpg",
        "/data/local-files?d=home/study/left%20arm%20(2).jpg",
        "s3://bucket/study/left%20arm%20(2).jpg",
    ],
)
def test_label_studio_reference_finds_the_original(write_images, reference):
    root = write_images("a.jpg b.jpg", f"id,image,choice\n1,{reference},mel\n")
    (root / "a.jpg").rename(root / "left arm (2).jpg")
    assert list_relative_paths(root, load_image_folder(root).images) == ["left arm (2).jpg"]


def test_uploads_of_one_name_are_distinguished_by_their_prefix(write_images):
    names = ["ffffffff-a.jpg", "aaaaaaaa-a.jpg"]
    root = write_images(" ".join(names), make_table(*(f"/data/upload/1/{name}" for name in names)))
    assert list_relative_paths(root, load_image_folder(root).images) == names


def test_original_name_finds_the_exported_copy(write_images):
    root = write_images("images/90fbb0c7-a.jpg images/12345678-b.jpg", make_table("b.jpg"))
    assert list_relative_paths(root, load_image_folder(root).images) == ["images/12345678-b.jpg"]


@pytest.mark.parametrize(
    ("files", "reference", "message"),
    [
        ("20240101-a.jpg", "a.jpg", "is not under"),
        ("a.jpg", "20240101-a.jpg", "is not under"),
        ("aaaaaaaa-a.jpg", "/data/upload/1/ffffffff-a.jpg", "is not under"),
        ("p1/aaaaaaaa-a.jpg p2/aaaaaaaa-b.jpg", "p2/a.jpg", "is not under"),
        ("p1/a.jpg p2/b.jpg", "/data/local-files/?d=p2%2Fa.jpg", "is not under"),
        ("p1/a.jpg p2/a.jpg", "/data/upload/1/ffffffff-a.jpg", "the name of one file"),
    ],
)
def test_reference_never_resolves_to_another_file(write_images, files, reference, message):
    with pytest.raises(ValueError, match=message):
        load_image_folder(write_images(files, make_table(reference)))
