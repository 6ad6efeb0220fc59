"""Train on one public data set, then test, calibrate and predict on others."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import skfuse
from skfuse import FineTunedClassifier, load, save
from skfuse._cli import demo, model_options
from skfuse._cli.label_options import build_label_map
from skfuse._utils.traversal import list_nested_estimators
from skfuse.datasets import make_lesions
from skfuse.datasets._milk10k import CLASSES

from .helpers import parse_command, run_command, write_image

pytestmark = pytest.mark.usefixtures("tiny_presets", "reports")


def make_image_ids(count):
    return [f"ISIC_{index:07d}" for index in range(count)]


def write_ham10000(data):
    image_ids = make_image_ids(60)
    for image_id, image in zip(image_ids, data.images, strict=True):
        write_image(image, f"ham/{image_id}.png")
    _, class_indices = np.unique(data.target, return_inverse=True)
    columns = {
        "lesion_id": data.groups,
        "image_id": image_ids,
        "dx": np.array(["bcc", "mel", "nv"])[class_indices],
        "age": range(20, 80),
        "sex": ["male", "female"] * 30,
        "localization": ["back", "face"] * 30,
    }
    pd.DataFrame(columns).to_csv("ham/HAM10000_metadata.csv")


def write_milk10k(data):
    image_ids = make_image_ids(24)
    for image_id, image in zip(image_ids, data.images, strict=True):
        write_image(image, f"milk/{image_id}.png")
    ground_truth = pd.get_dummies(pd.Categorical(["mel", "nv", "bcc", "sccka"] * 6, CLASSES))
    ground_truth.assign(lesion_id=image_ids).to_csv("milk/MILK10k_Training_GroundTruth.csv")
    columns = {
        "lesion_id": image_ids,
        "isic_id": image_ids,
        "skin_tone_class": [2, 2, 5] * 8,
        "image_type": "dermoscopic",
        "age_approx": 50,
        "sex": "male",
        "site": "head_neck_face",
    }
    pd.DataFrame(columns).to_csv("milk/MILK10k_Training_Metadata.csv")


def write_isic2017(data):
    image_ids = make_image_ids(24)
    for image_id, image, mask in zip(image_ids, data.images, data.masks, strict=True):
        write_image(image, f"isic/ISIC-2017_Test_v2_Data/{image_id}.png")
        write_image(mask, f"isic/ISIC-2017_Test_v2_Part1_GroundTruth/{image_id}_segmentation.png")
    columns = {
        "image_id": image_ids,
        "melanoma": [1, 0, 0] * 8,
        "seborrheic_keratosis": [0, 1, 0] * 8,
    }
    pd.DataFrame(columns).to_csv("isic/ISIC-2017_Test_v2_Part3_GroundTruth.csv")


def write_ph2(data):
    table = "|| Name || Clinical Diagnosis ||\n"
    for index, image in enumerate(data.images[:3]):
        write_image(image, f"ph2/IMD{index}.bmp")
        table += f"|| IMD{index} || {index} ||\n"
    Path("ph2/PH2_dataset.txt").write_text(table)


@pytest.fixture(scope="module")
def external_lesions():
    return make_lesions(24, image_size=(48, 64), random_state=1)


@pytest.fixture(autouse=True)
def public_datasets(lesions, external_lesions, tmp_path, monkeypatch):
    """A working directory with the data sets `ham`, `milk`, `isic` and `ph2`."""
    monkeypatch.chdir(tmp_path)
    write_ham10000(lesions)
    write_milk10k(external_lesions)
    write_isic2017(external_lesions)
    write_ph2(external_lesions)


def test_model_is_validated_on_external_data_sets(reports, capsys):
    assert run_command("train ham") == 0
    options = "--subgroups skin_tone --predictions milk.csv --export paper"
    assert run_command(f"test model.skfuse milk {options}") == 0
    assert "6 images count as errors" in capsys.readouterr().out
    assert reports["report.html"] is reports["paper"]
    assert list(reports["paper"].subgroup_scores.loc["skin_tone"].index.unique(0)) == ["2", "5"]
    predictions = pd.read_csv("milk.csv")
    assert list(predictions["predicted"]) == list(
        load("model.skfuse").predict("milk/" + predictions["image"])
    )

    assert run_command("test model.skfuse isic --merge malignant --predictions isic.csv") == 0
    assert "--split test" in capsys.readouterr().out
    assert list(pd.read_csv("isic.csv")["true"]) == ["malignant", "benign", "benign"] * 8
    assert run_command("test model.skfuse ph2 --predictions ph2.csv") == 0
    assert list(pd.read_csv("ph2.csv")["true"]) == ["nv", "nv", "mel"]
    assert run_command("test model.skfuse ham") == 1
    assert "training images" in capsys.readouterr().err


def test_segmenter_is_validated_on_masks(segmenter, capsys):
    save(segmenter, "segmenter.skfuse")
    assert run_command("test segmenter.skfuse isic --predictions rows.csv") == 0
    assert len(pd.read_csv("rows.csv")["jaccard"]) == 24
    assert run_command("test segmenter.skfuse isic --merge malignant") == 1
    assert "--merge does not apply" in capsys.readouterr().err


def test_recalibrated_model_outputs_reasons_and_prediction_sets():
    assert run_command("train ham") == 0
    with pytest.warns(UserWarning, match="no class for ..sccka"):
        assert (
            run_command("calibrate model.skfuse milk --sensitivity mel+bcc=0.9 --coverage 0.8") == 0
        )
    calibrated_model = load("calibrated.skfuse")
    assert calibrated_model.positive_class == ["mel", "bcc"]
    assert calibrated_model.sensitivity == 0.9
    assert calibrated_model.coverage == 0.8
    assert run_command("predict calibrated.skfuse ph2 milk --answer-all") == 0
    predictions = pd.read_csv("predictions.csv")
    is_most_probable = (
        predictions.filter(regex="^p_").idxmax(axis=1) == "p_" + predictions["predicted"]
    )
    assert ((predictions["reason"] == "most probable class") == is_most_probable).all()
    assert (
        predictions["reason"].str.contains("p_bcc + p_mel reaches the threshold", regex=False).any()
    )
    predictions = predictions[predictions["familiarity"] != "unfamiliar"]
    expected_sets = [
        set(calibrated_model.classes_[row])
        for row in calibrated_model.predict_set(predictions["image"])
    ]
    assert [set(cell.split("; ")) for cell in predictions["plausible"]] == expected_sets


def test_out_of_distribution_image_has_no_prediction(embedded, capsys):
    assert run_command("train ham") == 0
    write_image(np.full((48, 64, 3), [0, 0, 255], np.uint8), "blue.png")
    embedded.clear()
    assert run_command("predict model.skfuse blue.png ham/ISIC_0000001.png") == 1
    assert sum(embedded) == 1
    assert "Unfamiliar: 1." in capsys.readouterr().out
    predictions = pd.read_csv("predictions.csv")
    assert list(predictions["familiarity"]) == ["unfamiliar", "familiar"]
    assert predictions.filter(regex="^p").isna().to_numpy().tolist() == [[True] * 4, [False] * 4]
    assert run_command("predict model.skfuse blue.png --answer-all") == 0
    [row] = pd.read_csv("predictions.csv").itertuples()
    assert row.predicted == load("model.skfuse").predict(["blue.png"])[0]
    assert row.familiarity == "unfamiliar"


@pytest.mark.parametrize("options", ["--calibrate", "--epochs 1"])
def test_patient_features_survive_save_and_load(options, capsys):
    assert run_command(f"train ham --features age,sex,site {options}") == 0
    assert run_command("test model.skfuse milk") == 0
    assert run_command("test model.skfuse ph2") == 1
    assert run_command("predict model.skfuse ph2") == 1
    stderr = capsys.readouterr().err
    assert "has no age column" in stderr
    assert "Pass --table" in stderr
    Path("t.csv").write_text("Gender;File;Age;Site\nF;IMD2;30,5;Scalp\nM;IMD0.bmp;;wing\n")
    with pytest.warns(UserWarning, match="ignores the site of 1 images.*wing"):
        assert run_command("predict model.skfuse ph2 --table t.csv --answer-all") == 1
    assert "IMD1.bmp' has no row" in capsys.readouterr().err
    predictions = pd.read_csv("predictions.csv")
    X = predictions[["image"]].assign(age=[np.nan, 30.5], sex=["male", "female"])
    expected = load("model.skfuse").predict_proba(X.assign(site=["wing", "head neck face"]))
    np.testing.assert_allclose(predictions.filter(regex="^p_"), expected, atol=1e-5)


def test_classes_are_merged_before_training():
    assert run_command("train ham --map nv=mole --merge mel+bcc --sensitivity mel+bcc=0.8") == 0
    model = load("model.skfuse")
    assert list(model.classes_) == ["mel+bcc", "mole"]
    assert model.positive_class == "mel+bcc"


def test_renamed_class_is_merged_under_its_new_name():
    label_map = build_label_map(parse_command("train photos --merge malignant --map odd=bcc"))
    assert label_map == {"malignant": "malignant", "benign": "benign", "odd": "malignant"}


def test_options_modify_the_preset():
    arguments = parse_command("train photos --epochs 3 --blocks cnn --fusion late")
    model = model_options.build_classifier(arguments)
    epoch_counts = [
        estimator.n_epochs
        for estimator in list_nested_estimators(model)
        if isinstance(estimator, FineTunedClassifier)
    ]
    assert epoch_counts == [3]
    frozen_pipeline = dict(model.estimators)["frozen"]
    assert list(frozen_pipeline["features"].named_transformers) == ["cnn"]
    assert frozen_pipeline["clf"].fusion == "late"


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("train ham --split test", "--split is for"),
        ("train ham --image-type all", "--image-type is for"),
        ("train isic", "pass --split test"),
        ("train ham --preset fast --epochs 2", "tunes no network"),
        ("train ham --merge mel", "--merge takes"),
        ("train ham --map mel=a --map mel=b", "two new names"),
        ("train ham --map typo=mel", "['typo']"),
        ("calibrate m milk -o m", "already an input"),
        ("test m milk --export ph2/IMD0.bmp", "Cannot write"),
    ],
)
def test_invalid_options_exit_with_an_error(command_line, message, capsys):
    assert run_command(command_line) == 1
    assert message in capsys.readouterr().err


def test_demo_writes_a_report_and_prints_next_steps(reports, monkeypatch, capsys):
    monkeypatch.setattr(demo, "N_FOLDS", 2)
    assert run_command("demo ham") == 0
    assert "skfuse test" in capsys.readouterr().out
    assert len(reports["demo.html"].predictions) == 60


def test_version_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "skfuse", "--version"]
    root = Path(skfuse.__file__).parents[1]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=root)
    assert result.stdout == f"skfuse {skfuse.__version__}\n"
    assert "numpy" not in result.stderr
