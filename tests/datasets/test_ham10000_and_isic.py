import numpy as np
import pytest

from skfuse.datasets import load_ham10000, load_isic2017, load_isic2018

from .helpers import create_empty_files

IMAGE_IDS = ["ISIC_0033481", "ISIC_0033421", "ISIC_0000003"]  # the first two show one lesion
TABLE = f"""lesion_id,image_id,dx,dx_type,age,sex,localization
HAM_1,{IMAGE_IDS[0]},mel,histo,80.0,male,back
HAM_2,{IMAGE_IDS[1]},mel,histo,,unknown,back
HAM_3,{IMAGE_IDS[2]},nv,follow_up,45.0,female,face
"""


@pytest.fixture
def root(tmp_path):
    for part_number, image_id in zip([1, 2, 1], IMAGE_IDS, strict=True):
        create_empty_files(tmp_path, f"HAM10000_images_part_{part_number}/{image_id}.jpg")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("HAM10000_metadata", TABLE),
        (
            "HAM10000_metadata.tab",
            "".join('"' + line.replace(",", '"\t"') + '"\n' for line in TABLE.split()),
        ),
        ("HAM10000_metadata.csv", TABLE.replace(",", ";").replace(".0", ",0")),
        (
            "HAM10000_metadata.csv",
            "\ufeffMy study, 2020\n\n" + TABLE.replace("\n", "\r\n,,,,,,\r\n"),
        ),
        (
            "ham10000_metadata.csv",
            TABLE.upper().replace(",", " , ").replace("IMAGE_ID", "Image ID"),
        ),
        ("HAM10000_metadata.csv", TABLE.replace(",mel", ".jpg,mel")),
    ],
)
def test_ham10000_table_format_variants_load_identically(root, name, text):
    (root / name).write_text(text, encoding="utf-8", newline="")
    data = load_ham10000(root)
    assert [path[-16:-4] for path in data.images] == IMAGE_IDS
    assert list(data.target) == ["mel", "mel", "nv"]
    assert list(data.groups) == ["HAM_1", "HAM_1", "HAM_3"]
    np.testing.assert_array_equal(data.frame["age"], [80, np.nan, 45])
    assert list(data.frame["site"]) == ["trunk", "trunk", "head neck face"]
    assert data.masks is None


def test_ham10000_finds_masks_and_ignores_duplicate_directories(root):
    (root / "HAM10000_metadata.csv").write_text(TABLE)
    create_empty_files(
        root,
        f"ham10000_images_part_1/{IMAGE_IDS[0]}.jpg",
        f"__MACOSX/{IMAGE_IDS[0]}_segmentation.png",
    )
    create_empty_files(root, *(f"seg/seg/{name}_segmentation.png" for name in IMAGE_IDS))
    data = load_ham10000(root)
    assert len(data.images) == 3
    assert list(data.masks) == [
        str(root / f"seg/seg/{name}_segmentation.png") for name in IMAGE_IDS
    ]


def test_ham10000_without_lesion_ids_warns(root, tmp_path_factory):
    rows = [f"{IMAGE_IDS[0]},1.0,0,0,0,0,0,0", f"{IMAGE_IDS[2]},0,0,0,1.0,0,0,0"]
    (root / "GroundTruth.csv").write_text("\n".join(["image,MEL,NV,BCC,AKIEC,BKL,DF,VASC", *rows]))
    with pytest.warns(UserWarning, match="no lesion ids"):
        data = load_ham10000(root)
    assert data.groups is None
    assert list(data.target) == ["mel", "akiec"]
    table_path = tmp_path_factory.mktemp("tables") / "t.csv"
    table_path.write_text(TABLE)
    assert len(set(load_ham10000(root, metadata=table_path).groups)) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("nv", "mole"), "line 4: dx is 'mole'"),
        (TABLE.replace("HAM_3", ""), "line 4: lesion_id"),
        (TABLE.replace("45.0", "old"), "line 4: age"),
        (TABLE.replace(IMAGE_IDS[2], IMAGE_IDS[0]), "line 4: image_id"),
        (TABLE.replace("45.0", "45,0"), "line 4: there are more cells"),
        (TABLE.replace("lesion_id", "lesion"), "no header line"),
        (TABLE.replace(IMAGE_IDS[2], "ISIC_9"), "1 listed images.*ISIC_9"),
    ],
)
def test_ham10000_rejects_invalid_tables(root, text, message):
    (root / "HAM10000_metadata.csv").write_text(text)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        load_ham10000(root)


def test_isic2017_loads_the_requested_split(tmp_path):
    for name in IMAGE_IDS:
        create_empty_files(
            tmp_path,
            f"ISIC-2017_Validation_Data/{name}.jpg",
            f"ISIC-2017_Validation_Data/{name}_superpixels.png",
            f"ISIC-2017_Validation_Part1_GroundTruth/{name}_segmentation.png",
        )
    create_empty_files(tmp_path, "ISIC-2017_Training_Data/ISIC_0000009.jpg")
    unlabeled_data = load_isic2017(tmp_path, "val")
    assert len(unlabeled_data.images) == 3
    assert unlabeled_data.target is None
    rows = [
        f"{name},{flags}" for name, flags in zip(IMAGE_IDS, ["1.0,0.0", "0,0", "0,1"], strict=True)
    ]
    table = "\n".join(["image_id,melanoma,seborrheic_keratosis", *rows])
    (tmp_path / "ISIC-2017_Validation_Part3_GroundTruth.csv").write_text(table)
    patient_table = (
        f"image_id,age_approximate,sex\n{IMAGE_IDS[1]},unknown,male\n{IMAGE_IDS[0]},55,female"
    )
    (tmp_path / "ISIC-2017_Validation_Data_metadata.csv").write_text(patient_table)
    data = load_isic2017(tmp_path, split="val")
    np.testing.assert_array_equal(data.frame["age"], [55, np.nan, np.nan])
    assert list(data.target) == ["melanoma", "nevus", "seborrheic_keratosis"]
    assert all(name in mask for name, mask in zip(IMAGE_IDS, data.masks, strict=True))
    with pytest.raises(FileNotFoundError, match="Test_v2_Data"):
        load_isic2017(tmp_path, "test")


def test_isic2018_loads_labels_groupings_and_masks(tmp_path):
    for image_id in ("ISIC_1", "ISIC_2"):
        create_empty_files(
            tmp_path,
            f"ISIC2018_Task1-2_Training_Input/{image_id}.jpg",
            f"ISIC2018_Task3_Training_Input/{image_id}.jpg",
            f"ISIC2018_Task1_Training_GroundTruth/{image_id}_segmentation.png",
        )
    (tmp_path / "ISIC2018_Task3_Training_GroundTruth.csv").write_text(
        "image,MEL,NV,BCC,AKIEC,BKL,DF,VASC\nISIC_1,1,0,0,0,0,0,0\nISIC_2,0,0,0,1,0,0,0\n"
    )
    assert load_isic2018(tmp_path).groups is None
    (tmp_path / "ISIC2018_Task3_Training_LesionGroupings.csv").write_text(
        "image,lesion_id\nISIC_2,B\nISIC_1,A\n"
    )
    data = load_isic2018(tmp_path)
    assert list(data.target) == ["mel", "akiec"]
    assert list(data.groups) == ["A", "B"]
    assert load_isic2018(tmp_path, task=1).masks[1].endswith("ISIC_2_segmentation.png")
