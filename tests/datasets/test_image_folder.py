from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from skfuse.datasets import load_image_folder

TABLE = "file,label,lesion_id\na.png,mel,1\nb.png,mel,1\nc.png,nv,2\n"


def write_uniform_images(root, *names):
    for red_level, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (red_level, 0, 0)).save(root / name)


@pytest.fixture
def root(tmp_path):
    write_uniform_images(tmp_path / "photos", "a.png", "b.png", "deeper/c.png")
    return tmp_path / "photos"


def load_with_table(root, text, **options):
    (root / "metadata.csv").write_text(text, encoding="utf-8")
    return load_image_folder(root, **options)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeffMy study\n\n" + TABLE.replace(",", ";").replace("\n", "\n;;\n"),
        TABLE.replace("file,label,lesion_id", "File Name, Diagnosis ,Patient ID"),
        TABLE.replace(".png", ""),
        TABLE.replace("c.png", "C:\\study\\deeper\\C.PNG"),
        TABLE.replace("b.png,mel", "b.png,MEL").replace("a.png,mel", "a.png,MEL"),
    ],
)
def test_table_format_variants_load_identically(root, text):
    data = load_with_table(root, text)
    assert [Path(image).name for image in data.images] == ["a.png", "b.png", "c.png"]
    assert [label.lower() for label in data.target] == ["mel", "mel", "nv"]
    assert list(data.groups) == ["1", "1", "2"]


def test_workbook_with_custom_column_names_is_loaded(root):
    rows = [["Study", "", ""], ["Foto", "Befund", "Fall"], ["a", 1, 7], ["b", 1, 7], ["c", 2, 8]]
    pd.DataFrame(rows).to_excel(root / "t.xlsx", header=False, index=False)
    columns = {"file_column": "Foto", "label_column": "Befund", "group_column": "Fall"}
    data = load_image_folder(root, root / "t.xlsx", **columns)
    assert list(data.target) == ["1", "1", "2"]
    assert list(data.groups) == ["7", "7", "8"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("label", "remark"), "label column"),
        (TABLE.replace("lesion_id", "dx"), "Select one with label_column"),
        (TABLE.replace("nv", ""), "line 4.*label"),
        (TABLE.replace(",2", ","), "line 4.*independent"),
        (TABLE + "a.png,nv,3\n", "line 5.*no earlier row"),
    ],
)
def test_ambiguous_table_is_rejected(root, text, message):
    with pytest.raises(ValueError, match=rf"metadata\.csv.*{message}"):
        load_with_table(root, text)


def test_drop_unlabelled_drops_rows_with_a_warning(root):
    with pytest.warns(UserWarning, match="dropped 1 rows"):
        data = load_with_table(root, TABLE.replace("nv", "NA"), drop_unlabelled=True)
    assert len(data.images) == 2


def test_independent_uses_paths_for_missing_ids(root):
    data = load_with_table(root, TABLE.replace(",1", ","), independent=True)
    assert list(data.groups) == [*data.images[:2], "2"]


def test_missing_and_unreadable_files_are_listed_together(root):
    (root / "a.png").unlink()
    (root / "b.png").write_bytes(b"")
    with pytest.raises(ValueError, match=r"2 images.*a\.png.*b\.png"):
        load_with_table(root, TABLE)


def test_class_directories_give_the_labels(tmp_path):
    write_uniform_images(
        tmp_path, "all/mel/a.jpg", "all/mel/a_segmentation.png", "all/nv/b.jpg", "all/nv/.c.jpg"
    )
    data = load_image_folder(tmp_path / "all")
    assert list(data.target) == ["mel", "nv"]
    assert data.groups is None
    assert data.masks[1] is None
    assert list(load_image_folder(tmp_path / "all", independent=True).groups) == list(data.images)


def test_split_directories_are_rejected_as_classes(tmp_path):
    write_uniform_images(tmp_path, "train/mel/a.jpg", "test/mel/b.jpg")
    with pytest.raises(ValueError, match="splits, not classes"):
        load_image_folder(tmp_path)


@pytest.mark.parametrize(
    ("cache", "expected"), [(True, True), (False, False), ("read-only", False)]
)
def test_cache_parameter_controls_cache_writes(root, cache_dir, cache, expected):
    load_with_table(root, TABLE, cache=cache)
    assert any(path.is_file() for path in cache_dir.rglob("*")) == expected
