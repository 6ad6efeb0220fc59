"""No command overwrites an input, another output or an unrelated file."""

import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from sklearn.pipeline import make_pipeline

from skfuse import FusedClassifier, save
from skfuse.datasets import make_lesions

from .helpers import run_command

TEST_COMMAND = "test model.skfuse photos --group-column case"


@pytest.fixture(autouse=True)
def saved_model(image_directory, cnn):
    data = make_lesions(60, image_size=(48, 64), random_state=5)
    save(make_pipeline(cnn, FusedClassifier()).fit(data.images, data.target), "model.skfuse")


def read_all_files():
    paths = [path for path in Path().rglob("*") if path.is_file() and path.parts[0] != "cache"]
    return {path: path.read_bytes() for path in paths}


@pytest.fixture
def assert_rejected(capsys):
    def check_command(command_line, expected_message):
        expected_files = read_all_files()
        assert run_command(command_line) == 1
        assert expected_message in capsys.readouterr().err
        assert read_all_files() == expected_files

    return check_command


def test_export_does_not_overwrite_the_input_table(assert_rejected):
    shutil.copy("photos/metadata.csv", "labels.csv")
    assert_rejected(f"{TEST_COMMAND} --table labels.csv --export .", "already an input")


@pytest.mark.parametrize("make_link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize("input_name", ["photos/metadata.csv", "model.skfuse"])
def test_link_to_an_input_is_rejected(assert_rejected, make_link, input_name):
    make_link(Path("link.csv"), input_name)
    assert_rejected(f"{TEST_COMMAND} --predictions link.csv", "already an input")


@pytest.mark.parametrize("command", ["evaluate photos", "train photos --overwrite", "demo photos"])
def test_discovered_table_is_not_overwritten(assert_rejected, command):
    table = pd.DataFrame({"lesion_id": range(60), "image_id": range(60), "dx": ["mel", "nv"] * 30})
    table.to_csv("photos/HAM10000_metadata.csv", index=False)
    assert_rejected(f"{command} -o photos/HAM10000_metadata.csv", "already an input")


@pytest.mark.parametrize(
    "command", ["predict model.skfuse photos", "train photos --overwrite", TEST_COMMAND]
)
def test_discovered_image_is_not_overwritten(assert_rejected, command):
    assert_rejected(f"{command} -o photos/7.png", "would overwrite an image")


def test_weights_file_is_not_overwritten(assert_rejected, tiny_weights):
    shutil.copy(tiny_weights["test_resnet"], "cnn.safetensors")
    assert_rejected("predict model.skfuse photos -o cnn.safetensors", "weights file")


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("-o a.html --predictions out/../a.html", "same file"),
        ("-o a.html --predictions A.HTML", "same file"),
        ("--predictions out/overall.csv --export out", "same file"),
        ("-o out --export out", "directory of another output"),
    ],
)
def test_colliding_outputs_are_rejected(assert_rejected, options, expected_message):
    assert_rejected(f"{TEST_COMMAND} {options}", expected_message)


def test_export_does_not_overwrite_an_unrelated_file(assert_rejected):
    Path("cohort.csv").write_text("patient,age\n1,50\n")
    assert_rejected(f"{TEST_COMMAND} --export .", "not from an earlier export")


def test_outputs_in_the_data_directory_can_be_replaced():
    options = "-o photos/report.html --predictions photos/rows.csv --export photos/export"
    assert run_command(f"{TEST_COMMAND} {options}") == 0
    assert run_command(f"{TEST_COMMAND} {options}") == 0


def test_predictions_on_stdout_are_not_mixed_with_messages(capfd):
    assert run_command("predict model.skfuse photos/1.png photos/2.png -o /dev/fd/1") == 0
    table = pd.read_csv(io.StringIO(capfd.readouterr().out))
    assert table["image"].tolist() == ["photos/1.png", "photos/2.png"]


def test_missing_familiarity_check_is_reported_once(capsys, recwarn):
    assert run_command("predict model.skfuse photos/1.png") == 0
    assert capsys.readouterr().err.count("skfuse: warning") == 1
    assert not [warning for warning in recwarn if "FamiliarityCheck" in str(warning.message)]


@pytest.fixture
def annotation_export():
    Path("export").mkdir()
    shutil.copy("photos/0.png", "export/a.png")
    shape = {"label": "lesion", "shape_type": "polygon", "points": [[5, 5], [40, 5], [20, 40]]}
    annotation = {"imagePath": "a.png", "imageHeight": 48, "imageWidth": 64, "shapes": [shape]}
    Path("export/a.json").write_text(json.dumps(annotation))


@pytest.mark.parametrize("options", ["--pretrained", "--independent"])
def test_annotation_file_is_not_overwritten(annotation_export, assert_rejected, options):
    assert_rejected(f"train export {options} -o export/a.json --overwrite", "already an input")


def test_export_without_class_labels_is_rejected(lesions, assert_rejected):
    Path("export").mkdir()
    shutil.copy("photos/0.png", "export/a.png")
    Image.fromarray(lesions.masks[0]).save("export/a_mask.png")
    assert_rejected("evaluate export --independent", "no class labels")
