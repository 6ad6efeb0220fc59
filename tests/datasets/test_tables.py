import tracemalloc
from pathlib import Path

import openpyxl
import pytest

from skfuse.datasets import load_image_folder

FIRST_ROWS = [["file", "label"], ["a.jpg", "mel"], ["b.jpg", "nv"]]
SECOND_ROWS = [["File", "Label"], ["c.jpg", "bcc"]]


def load_labels(root, table_path=None, **options):
    data = load_image_folder(root, table_path, **options)
    return {Path(image).stem: label for image, label in zip(data.images, data.target, strict=True)}


def make_workbook(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return workbook


def test_hidden_sheets_and_note_sheets_are_skipped(write_images):
    workbook = make_workbook(
        old=SECOND_ROWS, notes=[["label", "meaning"], ["mel", "melanoma"]], new=FIRST_ROWS
    )
    workbook["old"].sheet_state = "hidden"
    workbook.active = 2
    root = write_images()
    table_path = root / "t.xlsx"
    workbook.save(table_path)
    assert load_labels(root, table_path) == {"a": "mel", "b": "nv"}
    assert load_labels(root, table_path, sheet="old") == {"c": "bcc"}
    with pytest.raises(ValueError, match="no sheet 'older'"):
        load_labels(root, table_path, sheet="older")


def test_several_table_sheets_require_the_sheet_parameter(write_images):
    root = write_images()
    table_path = root / "t.xlsx"
    for rows in (SECOND_ROWS[1:], SECOND_ROWS):
        make_workbook(one=FIRST_ROWS, two=rows).save(table_path)
        with pytest.raises(ValueError, match=r"t\.xlsx.*\['one', 'two'\].*Select one with sheet"):
            load_labels(root, table_path)
    assert load_labels(root, table_path, sheet=["one", "two"]) == {
        "a": "mel",
        "b": "nv",
        "c": "bcc",
    }


def test_distant_cell_does_not_increase_memory_use(write_images):
    workbook = make_workbook(one=FIRST_ROWS)
    workbook["one"]["XFD50000"] = "x"
    root = write_images()
    table_path = root / "t.xlsx"
    workbook.save(table_path)
    tracemalloc.start()
    try:
        assert load_labels(root, table_path) == {"a": "mel", "b": "nv"}
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_merged_cell_value_is_repeated_in_each_row(write_images):
    rows = [["Study"], ["patient", "file", "label"], [8, "a", "mel"], [None, "b"], [9, "c", "nv"]]
    workbook = make_workbook(one=rows)
    for cells in ("A1:C1", "A3:A4", "C3:C4"):
        workbook["one"].merge_cells(cells)
    root = write_images()
    table_path = root / "t.xlsx"
    workbook.save(table_path)
    data = load_image_folder(root, table_path, independent=True)
    assert list(data.groups) == ["8", "8", "9"]
    assert list(data.target) == ["mel", "mel", "nv"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('a,mel,"raised\nb,nv,\nc,nv,\n', "line 2: a quote"),
        ('a,mel,"raised\nb,nv,\nc,nv,5"\nd,nv,\n', "line 2: a quote"),
        ('a,mel,\nb,"nv\n', "line 3: a quote"),
        ("a,mel,\nb,#VALUE!,\n", "line 3.*formula"),
        ("a,mel,\nb,#¡REF!,\n", "line 3.*formula"),
        ("a,mel,\nb,Err:502,\n", "line 3.*formula"),
    ],
)
def test_unclosed_quote_or_formula_error_is_rejected(write_images, rows, message):
    with pytest.raises(ValueError, match=rf"metadata\.csv.*{message}"):
        load_labels(write_images(table=f"file,label,notes\n{rows}"), drop_unlabelled=True)


def test_multiline_cell_and_repeated_header_are_accepted(write_images):
    table = 'file,label,notes\na,mel,"raised\nred, dry, itchy"\nfile,label,notes\nb,nv,\n'
    assert load_labels(write_images(table=table)) == {"a": "mel", "b": "nv"}


def test_data_row_above_the_header_is_rejected(write_images):
    with pytest.raises(ValueError, match="line 1: move this row"):
        load_labels(write_images(table="c.jpg,nv,\nfile,label,notes\na,mel,\n"))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.0", "1", "1.00", "10"], ["1", "1", "1", "10"]),
        (["0.5", " 0.5", '"0,5"', "5"], ["0.5", "0.5", "0.5", "5"]),
        (["a b", "a\u00a0b", "A  B\u200b", "a_b."], ["a b"] * 4),
        (
            ["n\u00e6vus \u00e9", "N\u00c6VUS e\u0301", "A+", "A-"],
            ["n\u00e6vus \u00e9"] * 2 + ["A+", "A-"],
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*several spellings")
def test_equivalent_spellings_are_one_class(write_images, cells, expected):
    rows = "".join(f"{name},{cell}\n" for name, cell in zip("abcd", cells, strict=True))
    assert list(load_labels(write_images(table=f"file,label\n{rows}")).values()) == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_table_requires_the_encoding_parameter(write_images, encoding):
    root = write_images()
    (root / "metadata.csv").write_text("file\tlabel\na\tnævus\n", encoding=encoding)
    with pytest.raises(ValueError, match=r"metadata\.csv.*set encoding"):
        load_labels(root)
    assert load_labels(root, encoding=encoding) == {"a": "nævus"}


@pytest.mark.parametrize(
    "table",
    [
        "image,MEL,NV,UNK\na,1.0,0.0,0.0\nb,0.0,1.0,0.0\n",
        "image,age,mel,nv\na,50,True,False\nb,60,False,True\n",
        "image;mel;nv\na;X;\nb;;X\n",
        "a,mel\nb,nv\n",
        "mel;a.jpg\nnv;b.jpg\n",
        "file,label,male,female\na,mel,0,1\nb,nv,1,0\n",
    ],
)
def test_one_hot_and_headerless_tables_are_detected(write_images, table):
    assert load_labels(write_images(table=table)) == {"a": "mel", "b": "nv"}


@pytest.mark.parametrize(
    ("table", "message", "column"),
    [
        ("image,mel,nv,biopsy\na,1,0,1\nb,0,1,0\n", "number of true values", ["MEL", "NV"]),
        ("a,P1,mel\nb,P2,nv\n", "no label column.*column_3", "column_3"),
        (
            "isic_id,diagnosis_1,diagnosis_2\na,Malignant,mel\nb,Benign,nv\n",
            r"levels.*diagnosis_1 \(Malignant, Benign\)",
            "diagnosis_2",
        ),
    ],
)
def test_ambiguous_label_columns_require_label_column(write_images, table, message, column):
    root = write_images(table=table)
    with pytest.raises(ValueError, match=message):
        load_labels(root)
    assert load_labels(root, label_column=column) == {"a": "mel", "b": "nv"}


def test_labels_are_joined_on_the_lesion_id(write_images):
    root = write_images(
        table="isic_id,diagnosis_1,diagnosis_2,lesion_id\na,x,y,L1\nb,x,y,L2\nc,x,y,L1\n"
    )
    truth_path = root / "truth.csv"
    truth_path.write_text("Lesion ID,MEL,NV\nL2,0,1\nl1,1,0\n")
    for tables in (
        truth_path,
        [truth_path, root / "metadata.csv"],
        [root / "metadata.csv", truth_path],
    ):
        assert load_labels(root, tables) == {"a": "mel", "b": "nv", "c": "mel"}
    for rows, message in [("L1,1,0\n", "line 3.*a label"), ("L1,1,0\nL1,0,1\n", "no earlier row")]:
        truth_path.write_text(f"lesion_id,MEL,NV\n{rows}")
        with pytest.raises(ValueError, match=message):
            load_labels(root, truth_path)


def test_ids_are_joined_on_the_file_or_join_column(write_images):
    root = write_images(table="image,visit,mel,nv\na,V1,1,0\nb,V2,0,1\n")
    other_path = root / "other.csv"
    tables = [root / "metadata.csv", other_path]
    other_path.write_text("file,lesion_id\nb.jpg,L2\na.jpg,L1\n")
    assert list(load_image_folder(root, tables).groups) == ["L1", "L2"]
    other_path.write_text("visit,patient\nV2,P2\nV1,P1\n")
    with pytest.raises(ValueError, match="Set join_column"):
        load_image_folder(root, tables)
    assert list(load_image_folder(root, tables, join_column="visit").groups) == ["P1", "P2"]


def test_conflicting_labels_in_joined_tables_are_rejected(write_images):
    root = write_images(table="file,label\na,mel\nb,nv\n")
    other_path = root / "other.csv"
    other_path.write_text("file,label\na,MEL\nb,bcc\n")
    with pytest.raises(ValueError, match=r"line 3.*same as in.*other\.csv"):
        load_image_folder(root, [root / "metadata.csv", other_path])
