"""Distinct labels and ids are preserved or rejected, and never merged or dropped silently."""

import csv

import openpyxl
import pytest

from skfuse._labels.taxonomy import list_ancestors
from skfuse.datasets import load_image_folder

DISTINCT_VALUES = [
    ["1.1", "1.10", "1.2"],
    ["1e3", "1000", "1e2"],
    ["+1", "1", "-1"],
    ["+", "-", "+/-"],
    ["2+", "--", "-", "?"],
    ["A+", "A-", "A"],
    ["None", "mild", "severe"],
    ["mel", "mel?", "mel-"],
    ["(+)", "(-)", "[1]"],
]
AMBIGUOUS_VALUES = [["01", "1"], ["1,000", "1"], ["10\u00b2", "102"]]


@pytest.fixture(params=["csv", "xlsx"])
def load_columns(request, write_images):
    """Return a function that writes columns of text to a table, and loads it."""

    def load_table(**columns):
        root = write_images()
        rows = [["file", *columns], *zip("abcd", *columns.values(), strict=False)]
        path = root / f"table.{request.param}"
        if request.param == "csv":
            with path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows(rows)
        else:
            workbook = openpyxl.Workbook()
            for row in rows:
                workbook.active.append(row)
            workbook.save(path)
        return load_image_folder(root, path, drop_unlabelled=True)

    return load_table


@pytest.mark.parametrize("labels", DISTINCT_VALUES, ids=str)
def test_distinct_labels_are_preserved(load_columns, labels):
    assert list(load_columns(label=labels).target) == labels


@pytest.mark.parametrize("ids", DISTINCT_VALUES[:3], ids=str)
def test_distinct_ids_are_preserved(load_columns, ids):
    assert list(load_columns(label=["nv"] * 3, patient=ids).groups) == ids


@pytest.mark.parametrize("labels", [*AMBIGUOUS_VALUES, ["A", "a"], ["B.", "B"]], ids=str)
def test_ambiguous_labels_are_rejected(load_columns, labels):
    with pytest.raises(ValueError, match=r"label has the values .* one value or several"):
        load_columns(label=labels)


@pytest.mark.parametrize("ids", AMBIGUOUS_VALUES, ids=str)
def test_ambiguous_ids_are_rejected(load_columns, ids):
    with pytest.raises(ValueError, match="patient has the values"):
        load_columns(label=["nv"] * 2, patient=ids)


def test_merged_spellings_are_reported(load_columns):
    with pytest.warns(UserWarning, match=r"\['type-x', 'Type X'\]"):
        assert set(load_columns(label=["type-x", "Type X"]).target) == {"type-x"}


@pytest.mark.filterwarnings("error")
def test_spellings_of_a_known_diagnosis_merge_without_warning(load_columns):
    assert set(load_columns(label=["nv", "NV"]).target) == {"nv"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("container", ["{}", "[]", "[ ]", "()", "['']", "set()"])
def test_empty_container_is_a_missing_label(load_columns, container):
    assert list(load_columns(label=["['Eczema']", container]).target) == ["['Eczema']"]


def test_dropped_markers_are_reported(load_columns):
    with pytest.warns(UserWarning, match=r"dropped 2 rows .*\['NA', '-'\]"):
        assert list(load_columns(label=["NV", "NA", "-"]).target) == ["NV"]


def test_na_among_two_letter_codes_is_rejected(load_columns):
    with pytest.raises(ValueError, match="'NA' may be a class"):
        load_columns(label=["EU", "NA", "AS"])


def test_class_columns_keep_their_signs(load_columns):
    data = load_columns(**{"A+": ["1", "0"], "A-": ["0", "1"]})
    assert list(data.target) == ["a+", "a-"]


def test_zeros_of_a_number_format_are_kept(write_images):
    root = write_images()
    workbook = openpyxl.Workbook()
    for row in [["file", "label"], ["a", 1.1], ["b", 1.1], ["c", 7], ["d", 1.234]]:
        workbook.active.append(row)
    for address, number_format in {"B3": "0.00", "B4": "000", "B5": "0.00"}.items():
        workbook.active[address].number_format = number_format
    workbook.save(root / "table.xlsx")
    data = load_image_folder(root, root / "table.xlsx")
    assert list(data.target) == ["1.1", "1.10", "007", "1.234"]


@pytest.mark.parametrize("names", [["1.1", "1.10"], ["+", "-", "NA", "null"]], ids=str)
def test_each_class_directory_is_a_class(write_images, names):
    root = write_images(" ".join(f"{name}/{index}.jpg" for index, name in enumerate(names)))
    assert list(load_image_folder(root).target) == names


def test_ambiguous_class_directories_are_rejected(write_images):
    with pytest.raises(ValueError, match=r"\['01', '1'\]"):
        load_image_folder(write_images("01/a.jpg 1/b.jpg"))


def load_joined_tables(write_images, first_table, second_table):
    root = write_images(table=first_table)
    (root / "second.csv").write_text(second_table)
    return load_image_folder(root, [root / "metadata.csv", root / "second.csv"])


def test_join_distinguishes_ids_with_trailing_zeros(write_images):
    data = load_joined_tables(
        write_images, "file,lesion\na,1.1\nb,1.10\n", "lesion,label\n1.10,nv\n1.1,mel\n"
    )
    assert list(data.target) == ["mel", "nv"]


def test_join_matches_ids_that_lost_their_leading_zeros(write_images):
    data = load_joined_tables(
        write_images, "file,lesion\na,007\nb,008\n", "lesion,label\n8,nv\n7,mel\n"
    )
    assert list(data.target) == ["mel", "nv"]


def test_join_rejects_minus_against_plus(write_images):
    with pytest.raises(ValueError, match="the same as in"):
        load_joined_tables(write_images, "file,label\na,-\nb,+\n", "file,label\na,+\nb,+\n")


@pytest.mark.parametrize("label", ["mel-", "mel -", "mel (-)", "mel+", "melanoma?"])
def test_label_with_a_sign_is_not_a_known_diagnosis(label):
    assert list_ancestors(label) == []


@pytest.mark.parametrize("label", ["Melanoma-in-situ", "melanoma - in situ", "Melanoma, in situ"])
def test_separators_within_a_diagnosis_are_ignored(label):
    assert list_ancestors(label)[0] == "melanoma in situ"
