"""File references resolve to the correct image, and masks and splits are recognized."""

import pytest

from skfuse.datasets import load_image_folder

from .helpers import list_relative_paths, make_table


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ("p1/1.jpg p2/2.jpg", ["p2/2.jpg", "p2/1.jpg"]),
        ("p1/1.jpg p2/2.jpg", ["p2/2", "D:\\study\\p3\\1"]),
        ("1.jpg p2/2.jpg", ["2.jpg", "p2/1.jpg"]),
        ("1.jpg p2/2.jpg", ["p2/2.jpg", "p3/1.jpg"]),
        ("1.jpg p2/2.jpg", ["/study/p2/2.jpg", "/study/p3/1.jpg"]),
        ("p1/left/1.jpg p2/left/2.jpg", ["p2/left/2.jpg", "p2/left/1.jpg"]),
        ("1.png 2.jpg", ["2.jpg", "1.jpg"]),
    ],
)
def test_missing_file_does_not_resolve_to_a_similar_path(write_images, files, names):
    with pytest.raises(ValueError, match=r"1 images.*\(line 3\) is not under"):
        load_image_folder(write_images(files, make_table(*names)))


def test_file_outside_the_root_does_not_resolve_by_name(write_images):
    other_path = write_images("1.jpg", root_name="other") / "1.jpg"
    with pytest.raises(ValueError, match="is not under"):
        load_image_folder(write_images("1.jpg", make_table(other_path)))


@pytest.mark.parametrize("prefix", ["", "./", "photos/", "../old/", "D:\\study\\", "{root}/"])
def test_paths_with_a_different_root_prefix_resolve(write_images, prefix):
    root = write_images("1.jpg p1/2.jpg p2/2.jpg")
    names = ["p2/2.jpg", "p1/2.jpg", "1.jpg"]
    write_images("", make_table(*(prefix.format(root=root) + name for name in names)))
    assert list_relative_paths(root, load_image_folder(root).images) == names


def test_masks_thumbnails_and_system_files_are_excluded(write_images):
    image_names = "mel/a.jpg mel/a_lesion.jpg mel/left_thumb.jfif nv/IM0001 nv/b.jpg"
    ignored_names = "mel/@eaDir/a.jpg/SYNOPHOTO_THUMB_M.jpg #recycle/nv/z.jpg nv/thumbnails/b.jpg"
    masks = "mel/a_mask.png nv/b.png nv/lost_mask.png nv/b_attribute_globules.png"
    root = write_images(f"{image_names} {ignored_names} nv/b_thumb.jpg nv/b.NEF", masks=masks)
    data = load_image_folder(root)
    assert list_relative_paths(root, data.images) == image_names.split()
    assert list_relative_paths(root, data.masks) == ["mel/a_mask.png", None, None, None, "nv/b.png"]


def test_error_lists_all_unreadable_files(write_images):
    root = write_images("mel/a.jpg nv/b.jpg")
    (root / "nv/c.CR3").write_bytes(b"raw")
    (root / "nv/d.jpg").symlink_to("gone.jpg")
    with pytest.raises(ValueError, match=r"2 images.*c\.CR3.*d\.jpg"):
        load_image_folder(root)


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("I1/I1_Dermoscopic_Image/I1.bmp", "I1/I1_lesion/I1_lesion.bmp"),
        ("images/1.jpg images/2.jpg", "masks/1.png masks/2.png"),
        ("p1/1.jpg p2/1.jpg", "p1/1-mask.png p2/1_Segmentation.png"),
        ("images/p1/1.jpg images/p2/1.jpg", "ground_truth/p1/1.png ground_truth/p2/1.png"),
        ("a_images/1.jpg b_images/1.jpg", "a_masks/1.png b_masks/1.png"),
    ],
)
def test_masks_are_paired_with_their_images(write_images, images, masks):
    root = write_images(images, make_table(*images.split()), masks=masks)
    assert list_relative_paths(root, load_image_folder(root).masks) == masks.split()


@pytest.mark.parametrize(
    ("first_name", "second_name", "message"),
    [
        ("train_dir", "val_dir", "splits, not classes"),
        ("TrainSet", "external", "splits, not classes"),
        ("fold1", "fold2", "splits, not classes"),
        ("vienna", "sydney", "class_level .* to 1 or 2"),
        ("images", "images", "class_level .* to 1 or 2"),
    ],
)
def test_ambiguous_first_level_requires_class_level(write_images, first_name, second_name, message):
    write_images(f"{first_name}/mel/a.jpg {first_name}/nv/b.jpg")
    root = write_images(f"{second_name}/Mel/c.jpg {second_name}/nv/d.jpg")
    with pytest.raises(ValueError, match=message):
        load_image_folder(root)
    target = load_image_folder(root, class_level=2).target
    assert sorted(map(str.lower, set(target))) == ["mel", "nv"]


@pytest.mark.parametrize(("first_name", "second_name"), [("train", "test"), ("p1", "p2")])
def test_subdirectories_of_class_directories_are_ignored(write_images, first_name, second_name):
    root = write_images(f"mel/{first_name}/a.jpg nv/{first_name}/b.jpg nv/{second_name}/c.jpg")
    assert list(load_image_folder(root).target) == ["mel", "nv", "nv"]


@pytest.mark.parametrize("names", ["images/a.jpg", "HAM_part_1/a.jpg HAM_part_2/b.jpg"])
def test_generic_directory_names_are_not_classes(write_images, names):
    with pytest.raises(ValueError, match="Pass a table"):
        load_image_folder(write_images(names))


def test_bare_name_resolves_within_its_patient_directory(write_images):
    files = "p1/1.jpg p1/x/2.jpg p2/1.jpg"
    table = "file,label,patient\n1,nv,P2\n1.jpg,nv,P1\n"
    root = write_images(files, f"{table}2,nv,P1\n")
    assert list_relative_paths(root, load_image_folder(root).images) == [
        "p2/1.jpg",
        "p1/1.jpg",
        "p1/x/2.jpg",
    ]
    with pytest.raises(ValueError, match=r"\(line 4\) is not under"):
        load_image_folder(write_images(files, f"{table}2,nv,P2\n"))
