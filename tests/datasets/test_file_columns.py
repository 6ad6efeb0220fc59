"""Tables with several file columns, the ISIC Archive's sites, and synonymous labels."""

from pathlib import Path

import pandas as pd
import pytest

from skfuse.datasets import load_image_folder
from skfuse.datasets._metadata.patient_features import read_patient_features

from .helpers import list_relative_paths

FILE_COLUMNS = ["Dermoscopy", "Close-up"]
TABLE = "case,Dermoscopy,Close-up,label\n1,a,b,mel\n2,c,,nv\n3,NA,d,nv\n"


def test_each_image_is_a_sample_with_its_row_label_and_group(write_images):
    root = write_images(table=TABLE)
    data = load_image_folder(root, file_column=FILE_COLUMNS, group_column="case")
    assert list_relative_paths(root, data.images) == ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]
    assert list(data.target) == ["mel", "mel", "nv", "nv"]
    assert list(data.groups) == ["1", "1", "2", "3"]
    assert list(data.frame["file_column"]) == FILE_COLUMNS * 2


def test_images_of_one_independent_row_share_a_group(write_images):
    data = load_image_folder(write_images(table=TABLE), file_column=FILE_COLUMNS, independent=True)
    assert pd.factorize(data.groups)[0].tolist() == [0, 0, 1, 2]


def test_paired_rows_have_missing_values_for_empty_cells(write_images):
    root = write_images(table=TABLE)
    data = load_image_folder(root, file_column=FILE_COLUMNS, group_column="case", paired=True)
    stems = data.images.map(lambda path: Path(path).stem, na_action="ignore").fillna("")
    assert stems.to_dict("list") == {"Dermoscopy": ["a", "c", ""], "Close-up": ["b", "", "d"]}
    assert list(data.groups) == ["1", "2", "3"]
    pd.testing.assert_frame_equal(data.frame[FILE_COLUMNS], data.images)


@pytest.mark.parametrize(
    ("last_row", "message"),
    [
        ("2,,,nv", "line 3: dermoscopy is '', but must be a file name"),
        ("2,c,x,nv", r"'x' \(line 3\) is not under"),
        ("2,b,c,nv", "line 3: the file .*b.jpg' is also in an earlier row"),
    ],
)
def test_invalid_row_is_rejected_with_its_line(write_images, last_row, message):
    root = write_images(table=f"case,Dermoscopy,Close-up,label\n1,a,b,mel\n{last_row}\n")
    with pytest.raises(ValueError, match=message):
        load_image_folder(root, file_column=FILE_COLUMNS)


def test_paired_requires_several_file_columns(write_images):
    with pytest.raises(ValueError, match="several file columns"):
        load_image_folder(write_images(table=TABLE), file_column="Dermoscopy", paired=True)


def test_synonyms_get_the_most_frequent_name(write_images):
    root = write_images(table="file,label\na,mel\nb,Melanoma\nc,Melanoma\nd,melanoma in situ\n")
    assert list(load_image_folder(root).target) == ["Melanoma"] * 3 + ["melanoma in situ"]


def test_site_is_read_from_the_levels_of_the_isic_archive():
    table = pd.DataFrame(
        {
            "anatom_site_1": ["Head and neck", "Lower extremity", "Lower extremity", ""],
            "anatom_site_2": ["Neck", "Foot", "Knee", ""],
        }
    )
    sites = read_patient_features(Path("metadata.csv"), table, ["site"])["site"]
    assert list(sites) == ["head neck face", "foot", "lower extremity", "unknown"]
