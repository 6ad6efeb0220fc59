"""`skfuse segment` in an output directory that earlier runs have used."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from skfuse import HybridSegmenter
from skfuse._cli.main import main
from skfuse._cli.segment import command as segment_command
from skfuse._cli.segment.measurement_table import MeasurementTable
from skfuse._utils.files import write_csv

TABLE_PATH = Path("masks/measurements.csv")


@pytest.fixture(autouse=True)
def image_directories(lesions, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["first/a.png", "first/b.png", "second/a.png", "second/c.png"]
    for name, image in zip(names, lesions.images, strict=False):
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(image).save(name)


@pytest.fixture
def segmented_paths(monkeypatch):
    """The paths of the images that are passed to the segmenter."""
    names = []
    original_predict = HybridSegmenter.predict

    def record_predict(self, image_paths):
        names.extend(map(str, image_paths))
        return original_predict(self, image_paths)

    monkeypatch.setattr(HybridSegmenter, "predict", record_predict)
    return names


def run_segment(options):
    return main(["segment", *options.split()])


def read_table(path=TABLE_PATH):
    return pd.read_csv(path, index_col="image")


def interrupt_second_image(options, monkeypatch, *, is_killed=False):
    original_predict = HybridSegmenter.predict

    def predict_first_image(self, image_paths):
        if image_paths[0].stem != "a":
            raise KeyboardInterrupt
        return original_predict(self, image_paths)

    with monkeypatch.context() as patch:
        patch.setattr(segment_command, "_BATCH_SIZE", 1)
        patch.setattr(HybridSegmenter, "predict", predict_first_image)
        if is_killed:  # a killed process runs no `finally` block
            patch.setattr(MeasurementTable, "update_rows", lambda *_: None)
        assert run_segment(options) == 130


@pytest.mark.parametrize("is_killed", [False, True])
def test_interrupted_run_resumes(monkeypatch, segmented_paths, is_killed):
    interrupt_second_image("first --overlays", monkeypatch, is_killed=is_killed)
    assert run_segment("first --overlays") == 0
    assert segmented_paths == ["first/a.png", "first/b.png"]
    assert run_segment("first -o expected") == 0
    expected_table = read_table("expected/measurements.csv")
    pd.testing.assert_frame_equal(read_table(), expected_table, rtol=0.01)


def test_killed_overwrite_resumes_without_stale_rows(monkeypatch, segmented_paths):
    assert run_segment("first") == 0
    segmented_paths.clear()
    interrupt_second_image("first --overwrite --mm-per-pixel 2", monkeypatch, is_killed=True)
    assert run_segment("first --overwrite --mm-per-pixel 2") == 0
    assert segmented_paths == ["first/a.png", "first/b.png"]
    assert read_table()["area_mm2"].notna().all()
    assert "area" not in read_table()


def test_missing_overlay_is_written_without_overwrite():
    assert run_segment("first/a.png") == 0
    assert run_segment("first/a.png --overlays") == 0
    assert Path("masks/a_overlay.jpg").is_file()


def test_rows_in_other_units_are_kept():
    assert run_segment("first/b.png --mm-per-pixel 0.02") == 0
    expected_table = read_table()
    assert run_segment("second/c.png --overwrite") == 0
    table = read_table()
    pd.testing.assert_frame_equal(table.iloc[:1][expected_table.columns], expected_table)
    assert table["area"].notna().tolist() == [False, True]


def test_added_column_is_kept():
    assert run_segment("first/a.png") == 0
    read_table().assign(patient="007").to_csv(TABLE_PATH)
    assert run_segment("first/a.png --overwrite --threshold 0.2") == 0
    assert pd.read_csv(TABLE_PATH, dtype=str)["patient"].tolist() == ["007"]


def test_number_in_scientific_notation_is_not_escaped():
    write_csv(pd.DataFrame({"redness": ["-1e-05"]}), "table.csv")
    assert pd.read_csv("table.csv")["redness"].tolist() == [-1e-05]


@pytest.mark.parametrize("has_metadata", [True, False])
def test_mask_of_another_image_with_the_same_stem_is_kept(has_metadata):
    assert run_segment("first/a.png") == 0
    mask_path = Path("masks/a_segmentation.png")
    if not has_metadata:
        Image.new("L", (64, 48)).save(mask_path)
    expected_content = mask_path.read_bytes()
    assert run_segment("second/a.png --overwrite") == 0
    assert mask_path.read_bytes() == expected_content
    assert Path("masks/second/a_segmentation.png").is_file()
    assert read_table().index.tolist() == ["first/a.png", "second/a.png"]


def test_same_relative_path_in_two_working_directories_gives_two_rows(tmp_path, monkeypatch):
    for directory in ("first", "second", "first", "second"):
        monkeypatch.chdir(tmp_path / directory)
        assert run_segment("a.png -o ../masks --overwrite") == 0
    table = read_table(tmp_path / TABLE_PATH)
    assert table.index.tolist() == ["a.png", str(tmp_path / "second/a.png")]


def test_another_spelling_of_a_path_updates_its_row(tmp_path):
    assert run_segment("first/a.png") == 0
    assert run_segment(f"{tmp_path}/first/a.png --overwrite --threshold 0.2") == 0
    assert read_table().index.tolist() == ["first/a.png"]


def test_changed_image_requires_overwrite(capsys):
    assert run_segment("first/a.png") == 0
    shutil.copy("second/c.png", "first/a.png")
    assert run_segment("first/a.png") == 1
    assert "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize("output_directory", ["first", "first/results"])
@pytest.mark.parametrize("pattern", ["first", "first/*"])
def test_own_outputs_are_not_inputs(output_directory, pattern):
    for threshold in (0.5, 0.2):
        inputs = " ".join(map(str, sorted(Path().glob(pattern))))
        options = f"-o {output_directory} --overlays --overwrite --threshold {threshold}"
        assert run_segment(f"{inputs} {options}") == 0
    table = read_table(f"{output_directory}/measurements.csv")
    assert table.index.tolist() == ["first/a.png", "first/b.png"]


@pytest.mark.parametrize("name", ["a_segmentation.png", "a_overlay.jpg", "measurements.csv"])
def test_user_file_in_the_input_directory_is_not_overwritten(name):
    shutil.copy("second/c.png", f"first/{name}")
    assert run_segment("first -o first --overlays --overwrite") == 1
    assert Path("first", name).read_bytes() == Path("second/c.png").read_bytes()


def test_symlink_from_a_mask_to_an_input_image_is_rejected(capsys):
    Path("masks").mkdir()
    Path("masks/a_segmentation.png").symlink_to("../first/b.png")
    assert run_segment("first/a.png first/b.png --overwrite") == 1
    assert "already an input" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a_segmentation.png", "a_overlay.jpg"])
def test_unknown_file_in_the_output_directory_requires_overwrite(name):
    Path("masks").mkdir()
    Path("masks", name).write_text("unrelated")
    assert run_segment("first/a.png --overlays") == 1
    assert run_segment("first/a.png --overlays --overwrite") == 0


def test_no_cache_entry_is_written(cache_dir):
    Path("first/damaged.png").write_text("text")
    assert run_segment("first") == 1
    assert not [path for path in cache_dir.rglob("*") if path.is_file()]


def test_named_mask_gives_a_warning(lesions):
    Image.fromarray(lesions.masks[0]).save("first/a_mask.png")
    with pytest.warns(UserWarning, match="look like masks"):
        assert run_segment("first/a.png first/a_mask.png") == 0
