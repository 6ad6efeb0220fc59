import pickle

import pytest

from skfuse.datasets import load_image_folder
from skfuse.datasets._metadata.groups import match_ids


def load_groups(write_images, header, cells, root_name="photos", **options):
    rows = "".join(f"{name},nv,{cell}\n" for name, cell in zip("abcd", cells.split(), strict=False))
    root = write_images(table=f"file,label,{header}\n{rows}", root_name=root_name)
    return list(load_image_folder(root, **options).groups)


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("lesion_id,PatientID", "L1,P1 L2,P1 L3,P2 L4,p2", "P1 P1 P2 P2"),
        ("Lesion No.,Subject-ID", "L1,P1 L1, L2, L3,P2", "P1 P1 L2 P2"),
        ("patient", "8.0 8 8.00 9", "8 8 8 9"),
        ("patient,lesion", "P1,1 P1,2 P2,1 P3,1", "P1 P1 P2 P3"),
        ("patient,lesion", "P1,back P2,arm P3,back P4,arm", "P1 P2 P3 P4"),
        ("patient,lesion", "P1,L1 P2,L1 P3,L2 P4,L3", "P1 P1 P3 P4"),
        ("patient,lesion", "P2,IL_0000001 P1,IL_0000001", "P1 P1"),
        ("patient", "12345678901234567890123456789012 12345678901234567890123456789013", None),
    ],
)
@pytest.mark.filterwarnings("ignore:.*several spellings")
def test_one_patient_is_one_group(write_images, header, cells, expected):
    assert load_groups(write_images, header, cells) == (expected or cells).split()


def test_equal_lesion_and_patient_ids_are_different_groups(write_images):
    assert load_groups(write_images, "patient,lesion", "7,1 ,7") == ["7", "lesion 7"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("P1,1 P2,1 ,1", "line 4.*independent"),
        ("P1,1 #REF!,2", "line 3.*formula"),
        ("P1,1 1.23457E+11,2", "line 3.*as text"),
    ],
)
def test_missing_or_corrupted_id_is_rejected(write_images, cells, message):
    with pytest.raises(ValueError, match=message):
        load_groups(write_images, "patient,lesion", cells)


def test_known_ham10000_duplicates_are_merged_in_any_table(write_images):
    table = "image,dx,lesion_id\nISIC_0033481,mel,HAM_1\nISIC_0033421,mel,HAM_2\n"
    root = write_images("ISIC_0033481.jpg ISIC_0033421.jpg", table)
    assert list(load_image_folder(root).groups) == ["HAM_1", "HAM_1"]


def test_match_ids_links_groups_across_data_sets(write_images):
    first_ids = load_groups(
        write_images, "patient,lesion", "P1,L1 P1,L2 P2,L3 ,", "first", independent=True
    )
    second_ids = load_groups(
        write_images, "patient,lesion", ",L2 p2,L9 P7,L3 ,", "second", independent=True
    )
    matched_ids = match_ids(pickle.loads(pickle.dumps(first_ids)), second_ids)
    assert matched_ids[:3] == ["P1", "P2", "P7"]
    assert matched_ids[3] not in first_ids
