import numpy as np
import pandas as pd
import pytest

from skfuse.datasets import load_milk10k, load_ph2

from .helpers import create_empty_files

METADATA = """lesion_id,image_type,isic_id,age_approx,sex,skin_tone_class,site,MONET_hair
IL_1,clinical: close-up,ISIC_0000001,45,male,0,head_neck_face,0.5
IL_1,dermoscopic,ISIC_0000002,45,male,0,head_neck_face,0.25
IL_2,dermoscopic,ISIC_0000003,,female,5,,0.125
IL_2,clinical: close-up,ISIC_0000004,,female,5,,0.75
"""
GROUND_TRUTH = """lesion_id,AKIEC,BCC,BEN_OTH,BKL,DF,INF,MAL_OTH,MEL,NV,SCCKA,VASC
IL_2,0.0,0.0,1.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0
IL_1,0.0,0.0,0.0,0.0,0.0,1.0,0.0,0.0,0.0,0.0,0.0
"""
PH2_TABLE = """\
||   Name || Histological Diagnosis || Clinical Diagnosis || Asymmetry | Dots/Globules || Colors ||
|| IMD003 ||                        ||                  0 ||         0 |             A ||      4 ||
|| IMD002 ||                        ||                  1 ||         1 |             T ||   3  4 ||
|| IMD435 ||        Lentigo Maligna ||                  2 ||         2 |            AT ||   1  6 ||


Legends for Clinical Diagnosis of PH²:
   0 - Common Nevus;
   1 - Atypical Nevus;
   2 - Melanoma.

Legends for Pigment Network, Dots/Globules, Streaks, and Blue-Whitish Veil:
   A  - Absent;
"""
CASE_IDS = ["IMD003", "IMD002", "IMD435"]


def write_milk10k(root, metadata=METADATA, ground_truth=GROUND_TRUTH):
    (root / "MILK10k_Training_Metadata.csv").write_text(metadata)
    (root / "MILK10k_Training_GroundTruth.csv").write_text(ground_truth)
    names = ["IL_1/ISIC_0000001.jpg", "IL_1/ISIC_0000002.jpg", "IL_2/ISIC_0000003.jpg"]
    create_empty_files(root / "MILK10k_Training_Input", *names)
    return root


def write_ph2(root, table=PH2_TABLE):
    for case_id in CASE_IDS:
        names = [
            f"Dermoscopic_Image/{case_id}",
            f"lesion/{case_id}_lesion",
            f"roi/{case_id}_R1_Label4",
        ]
        create_empty_files(
            root / "PH2 Dataset images" / case_id, *(f"{case_id}_{name}.bmp" for name in names)
        )
    (root / "PH2_dataset.txt").write_text(table, encoding="latin-1", newline="\r\n")
    return root


def test_milk10k_loads_dermoscopic_images_by_default(tmp_path):
    data = load_milk10k(write_milk10k(tmp_path))
    assert [path[-5] for path in data.images] == ["2", "3"]
    assert list(data.target) == ["inf", "ben_oth"]
    assert list(data.groups) == ["IL_1", "IL_2"]
    assert list(data.frame["skin_tone"]) == [0, 5]
    assert list(data.frame["localization"]) == ["head neck face", "unknown"]
    np.testing.assert_array_equal(data.frame[["age", "monet_hair"]], [[45, 0.25], [np.nan, 0.125]])


def test_paired_milk10k_has_a_row_for_each_lesion(tmp_path):
    metadata = METADATA[: METADATA.rindex("IL_2")]  # without the second lesion's close-up
    data = load_milk10k(write_milk10k(tmp_path, metadata), "paired")
    file_numbers = data.images.apply(lambda paths: paths.str[-5]).fillna("")
    assert file_numbers.to_dict("list") == {"dermoscopic": ["2", "3"], "clinical": ["1", ""]}
    assert list(data.target) == ["inf", "ben_oth"]
    assert list(data.groups) == ["IL_1", "IL_2"]
    pd.testing.assert_frame_equal(data.frame[["dermoscopic", "clinical"]], data.images)
    assert data.frame.loc[0, ["age", "sex", "site"]].tolist() == [45, "male", "head neck face"]
    assert data.frame.loc[0, "clinical_monet_hair"] == 0.5


def test_paired_milk10k_rejects_two_images_of_one_type(tmp_path):
    metadata = METADATA[: METADATA.rindex("IL_2")].replace("clinical: close-up", "dermoscopic")
    with pytest.raises(ValueError, match=r"line 3.*one image of each type"):
        load_milk10k(write_milk10k(tmp_path, metadata), "paired")


def test_milk10k_test_split_has_no_target(tmp_path):
    (tmp_path / "MILK10k_Test_Metadata.csv").write_text(METADATA)
    create_empty_files(tmp_path, "IL_1/ISIC_0000002.jpg", "IL_2/ISIC_0000003.jpg")
    data = load_milk10k(tmp_path)
    assert data.target is None
    assert list(data.groups) == ["IL_1", "IL_2"]


@pytest.mark.parametrize(("split", "has_target"), [(None, True), ("train", True), ("test", False)])
def test_milk10k_split_selects_the_metadata(tmp_path, split, has_target):
    (write_milk10k(tmp_path) / "MILK10k_Test_Metadata.csv").write_text(METADATA)
    assert (load_milk10k(tmp_path, split=split).target is not None) == has_target


def test_milk10k_accepts_the_isic_archive_table_names(tmp_path):
    expected = load_milk10k(write_milk10k(tmp_path)).frame
    for challenge_name, archive_name in [("Metadata", "input"), ("GroundTruth", "gt")]:
        (tmp_path / f"MILK10k_Training_{challenge_name}.csv").rename(
            tmp_path / f"training_{archive_name}.csv"
        )
    pd.testing.assert_frame_equal(load_milk10k(tmp_path).frame, expected)


def test_milk10k_requires_only_the_requested_image_type(tmp_path):
    with pytest.raises(FileNotFoundError, match="ISIC_0000004"):
        load_milk10k(write_milk10k(tmp_path), "clinical")
    create_empty_files(tmp_path, "ISIC_0000004.jpg")
    assert set(load_milk10k(tmp_path, "clinical").frame["image_type"]) == {"clinical"}
    assert list(load_milk10k(tmp_path, "all").groups) == ["IL_1", "IL_1", "IL_2", "IL_2"]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"ground_truth": GROUND_TRUTH.replace("IL_2", "IL_3")}, "line 4: lesion_id is 'IL_2'"),
        ({"ground_truth": GROUND_TRUTH.replace("IL_2", "IL_1")}, "line 3: lesion_id"),
        ({"ground_truth": GROUND_TRUTH.replace("1.0", "0.0")}, "line 2: the one-hot class"),
        ({"metadata": METADATA.replace(",5,", ",6,")}, "line 4: skin_tone_class"),
        ({"metadata": METADATA.replace("dermoscopic", "confocal")}, "line 3: image_type"),
    ],
)
def test_milk10k_rejects_invalid_cells(tmp_path, tables, message):
    with pytest.raises(ValueError, match=message):
        load_milk10k(write_milk10k(tmp_path, **tables))


def test_ph2_text_table_is_loaded(tmp_path):
    data = load_ph2(write_ph2(tmp_path))
    assert list(data.target) == ["common nevus", "atypical nevus", "melanoma"]
    assert list(data.groups) == CASE_IDS
    assert [path[-10:] for path in data.images] == [f"{case_id}.bmp" for case_id in CASE_IDS]
    assert [path[-17:] for path in data.masks] == [f"{case_id}_lesion.bmp" for case_id in CASE_IDS]
    assert data.frame["skin_tone"].isna().all()


def test_ph2_workbook_gives_the_same_frame_as_the_text_table(tmp_path):
    expected_frame = load_ph2(write_ph2(tmp_path)).frame
    header = ["Image Name", "Histological Diagnosis", "Common Nevus", "Atypical Nevus", "Melanoma"]
    header += ["Asymmetry\n(0/1/2)", "Dots/Globules\n(A/AT/T)"]
    rows = [
        ["Legends:", "A", "Absent"],
        [None, None, "Clinical Diagnosis"],
        [*header, "White", "Red", "Light-Brown", "Dark-Brown", "Blue-Gray", "Black"],
        ["IMD003", None, "X", None, None, 0, "A", None, None, None, "X"],
        ["IMD002", None, None, "X", None, 1, "T", None, None, "X", "X"],
        ["IMD435", "Lentigo Maligna", None, None, "X", 2, "AT", "X", None, None, None, None, "X"],
    ]
    pd.DataFrame(map(pd.Series, rows)).to_excel(
        tmp_path / "PH2_dataset.xlsx", header=False, index=False
    )
    (tmp_path / "PH2_dataset.txt").unlink()
    pd.testing.assert_frame_equal(load_ph2(tmp_path).frame, expected_frame)


@pytest.mark.parametrize(("extension", "delimiter"), [("txt", "\t"), ("csv", ","), ("csv", ";")])
def test_ph2_legend_in_the_first_column_is_skipped(tmp_path, extension, delimiter):
    (write_ph2(tmp_path) / "PH2_dataset.txt").unlink()
    rows = ["Name|Clinical Diagnosis", "IMD003|0", "IMD435|2", "|", "Legend|", "Melanoma|2"]
    text = "\n".join([*rows, "Dots, Streaks, Veil:"]).replace("|", delimiter)
    (tmp_path / f"PH2_dataset.{extension}").write_text(text)
    assert list(load_ph2(tmp_path).target) == ["common nevus", "melanoma"]


def test_ph2_workbook_legend_in_the_first_column_is_skipped(tmp_path):
    (write_ph2(tmp_path) / "PH2_dataset.txt").unlink()
    header = ["Image Name", "Common Nevus", "Atypical Nevus", "Melanoma"]
    rows = [["IMD435", "", "", "X"], ["Legend", "", "", ""], ["A", "Absent", "", ""]]
    pd.DataFrame(rows, columns=header).to_excel(tmp_path / "PH2_dataset.xlsx", index=False)
    assert list(load_ph2(tmp_path).target) == ["melanoma"]


def test_ph2_case_with_a_mistyped_id_is_not_skipped(tmp_path):
    with pytest.raises(FileNotFoundError, match="IMB002"):
        load_ph2(write_ph2(tmp_path, PH2_TABLE.replace("IMD002", "IMB002")))


def test_ph2_rejects_an_unknown_class_code(tmp_path):
    with pytest.raises(ValueError, match="line 4: clinical_diagnosis is '3'"):
        load_ph2(write_ph2(tmp_path, PH2_TABLE.replace("   2 ||", "   3 ||")))
