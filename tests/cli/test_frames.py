"""Models of several images and tabular columns, and challenge submissions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skfuse import FusedClassifier, load, save
from skfuse._cli.model_options import build_classifier
from skfuse._cli.training_data import load_training_data
from skfuse._labels.taxonomy import MILK10K_CLASSES
from skfuse.datasets import load_milk10k
from skfuse.evaluation import CalibratedClassifier

from .helpers import parse_command, run_command, write_dataset, write_image

PAIR_OPTIONS = "--file-column Scope --file-column Closeup"

pytestmark = pytest.mark.usefixtures("tiny_presets")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_pairs(directory, images):
    """Write a row for every two images. The first row has no close-up."""
    for index, image in enumerate(images):
        write_image(image, f"{directory}/{index}.png")
    row_count = len(images) // 2
    columns = {
        "Scope": [f"{2 * row}.png" for row in range(row_count)],
        "Closeup": ["", *(f"{2 * row + 1}.png" for row in range(1, row_count))],
        "lesion_id": range(row_count),
        "dx": ["mel", "nv"] * (row_count // 2),
        "Size mm": [f"{row},5" for row in range(row_count)],
    }
    pd.DataFrame(columns).to_csv(f"{directory}/metadata.csv", index=False)
    Path(directory, "1.png").unlink()


def write_milk10k(directory, images, split):
    lesion_ids = [f"IL_{index // 2:07d}" for index in range(len(images))]
    image_ids = [f"ISIC_{index:07d}" for index in range(len(images))]
    for lesion_id, image_id, image in zip(lesion_ids, image_ids, images, strict=True):
        write_image(image, f"{directory}/{lesion_id}/{image_id}.png")
    image_types = ["clinical: close-up", "dermoscopic"] * (len(images) // 2)
    metadata = pd.DataFrame({"lesion_id": lesion_ids, "isic_id": image_ids})
    metadata = metadata.assign(image_type=image_types, skin_tone_class=3, age_approx=50)
    metadata.to_csv(f"{directory}/MILK10k_{split}_Metadata.csv")
    if split == "Training":
        labels = pd.Categorical(["mel", "nv"] * (len(images) // 4), MILK10K_CLASSES)
        ground_truth = pd.get_dummies(labels).assign(lesion_id=lesion_ids[::2])
        ground_truth.to_csv(f"{directory}/MILK10k_Training_GroundTruth.csv")


@pytest.fixture
def paired_model(lesions):
    """A saved model of two images and a number, and four other rows in the directory `new`."""
    write_pairs("pairs", lesions.images[:24])
    write_pairs("new", lesions.images[40:48])
    assert run_command(f"train pairs {PAIR_OPTIONS} --features size_mm --no-calibrate") == 0
    return load("model.skfuse")


def test_predict_passes_every_column_to_the_model(paired_model):
    assert run_command("predict model.skfuse new --table new/metadata.csv --answer-all") == 0
    predictions = pd.read_csv("predictions.csv")
    assert predictions["Closeup"].fillna("").tolist() == ["", "new/3.png", "new/5.png", "new/7.png"]
    expected = paired_model.predict_proba(predictions.assign(size_mm=[0.5, 1.5, 2.5, 3.5]))
    np.testing.assert_allclose(predictions.filter(regex="^p_"), expected, atol=1e-5)


def test_predict_reports_rows_with_an_absent_or_unreadable_image(paired_model, capsys):
    Path("new/3.png").unlink()
    Path("new/5.png").write_text("text")
    assert run_command("predict model.skfuse new --table new/metadata.csv --answer-all") == 1
    stdout, stderr = capsys.readouterr()
    assert "Wrote 2 of 4 samples" in stdout
    assert "line 3: '3.png' is not among the images" in stderr
    assert "new/5.png" in stderr
    assert pd.read_csv("predictions.csv")["Scope"].tolist() == ["new/0.png", "new/6.png"]


def test_predict_names_the_columns_that_the_model_needs(paired_model, capsys):
    assert run_command("predict model.skfuse new") == 1
    assert "['Scope', 'Closeup'], and the columns ['size_mm']" in capsys.readouterr().err


def test_saved_model_supplies_the_file_columns(paired_model, reports):
    assert run_command("test model.skfuse new") == 0
    assert len(reports["report.html"].predictions) == 4


def test_file_columns_match_the_model_by_name_before_position(paired_model, reports):
    assert run_command("test model.skfuse new --file-column closeup --file-column scope") == 0
    assert reports["report.html"].predictions["image"].tolist()[1] == "2.png"


def test_predict_accepts_the_patient_block_of_earlier_releases(cnn, lesions):
    write_dataset("photos", lesions.images[:8], "nv", Gender=["F", "M"] * 4, age=range(8))
    X = pd.DataFrame({"image": [f"photos/{index}.png" for index in range(8)], "age": range(8)})
    X = X.assign(sex=["female", "male"] * 4, site="trunk")
    encoders = [
        ("age", SimpleImputer(strategy="median"), ["age"]),
        ("sex", OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["sex"]),
        ("site", "drop", ["site"]),
    ]
    patient_block = ("patient", ColumnTransformer(encoders), ["age", "sex", "site"])
    features = ColumnTransformer([("image", cnn, "image"), patient_block])
    model = make_pipeline(features, FusedClassifier()).fit(X, [0, 1] * 4)
    save(model, "model.skfuse")
    assert run_command("predict model.skfuse photos --table photos/metadata.csv") == 0
    actual = pd.read_csv("predictions.csv").filter(regex="^p_")
    np.testing.assert_allclose(actual, model.predict_proba(X), atol=1e-5)


def test_image_type_all_makes_each_image_a_sample(lesions):
    write_pairs("pairs", lesions.images[:8])
    data = load_training_data(parse_command(f"train pairs {PAIR_OPTIONS} --image-type all"))
    assert data.X.shape == (7,)


def test_added_single_images_fill_the_first_column(lesions):
    write_milk10k("milk", lesions.images[:8], "Training")
    write_dataset("archive", lesions.images[8:10], ["mel", "nv"])
    X = load_training_data(parse_command("train milk --image-type paired --add archive")).X
    assert X.count().to_dict() == {"dermoscopic": 6, "clinical": 4}


def test_added_milk10k_is_paired_if_the_target_has_its_columns(lesions):
    write_pairs("pairs", lesions.images[:8])
    table = pd.read_csv("pairs/metadata.csv")
    table.rename(columns={"Scope": "dermoscopic", "Closeup": "clinical"}).to_csv(
        "pairs/metadata.csv"
    )
    write_milk10k("milk", lesions.images[8:16], "Training")
    options = "--file-column dermoscopic --file-column clinical --add milk"
    X = load_training_data(parse_command(f"train pairs {options}")).X
    assert X.count().to_dict() == {"dermoscopic": 8, "clinical": 7}


def test_blocks_option_applies_to_every_image_column():
    model = build_classifier(parse_command("train milk --image-type paired --blocks cnn"))
    block_names = [list(block.named_transformers) for _, block, _ in model["features"].transformers]
    assert block_names == [["cnn"], ["cnn"]]


@pytest.mark.parametrize("options", ["dx", "lesion_id", "finding --label-column Finding"])
def test_label_or_id_column_is_no_feature(options, capsys):
    assert run_command(f"train pairs --features {options}") == 1
    assert "must not name a column of labels" in capsys.readouterr().err


def test_milk10k_submission_has_the_thresholded_scores_of_the_test_split(lesions):
    write_milk10k("milk", lesions.images[:24], "Training")
    write_milk10k("milk_test", lesions.images[40:46], "Test")
    assert run_command("train milk --image-type paired --features age --class-thresholds f1") == 0
    assert run_command("predict model.skfuse milk_test --submission milk10k") == 0
    submission = pd.read_csv("predictions.csv", index_col="lesion_id")
    test_split = load_milk10k("milk_test", "paired")
    assert submission.index.tolist() == test_split.groups.tolist()
    expected = load("model.skfuse").predict_scores(test_split.frame)
    np.testing.assert_allclose(submission[["MEL", "NV"]], expected, atol=1e-5)


def test_unlabeled_milk10k_split_cannot_be_trained_on(lesions, capsys):
    write_milk10k("milk_test", lesions.images[:2], "Test")
    assert run_command("train milk_test") == 1
    assert "no class labels" in capsys.readouterr().err


@pytest.fixture
def calibrated_model(cnn, lesions):
    """A saved model with unequal class frequencies, and ten other images in `new`."""
    model = CalibratedClassifier(make_pipeline(cnn, FusedClassifier()), cv=2)
    model.fit(lesions.images[:30], ["akiec"] * 6 + ["nv"] * 24, groups="independent")
    save(model, "model.skfuse")
    write_dataset("new", lesions.images[50:], "nv")
    return model


def test_highest_score_of_a_submission_is_the_prediction(calibrated_model):
    assert run_command("predict model.skfuse new --submission isic2019 --map akiec=AK") == 0
    submission = pd.read_csv("predictions.csv", index_col="image")
    expected = calibrated_model.predict([f"new/{image_id}.png" for image_id in submission.index])
    assert "akiec" in expected
    assert submission.idxmax(axis=1).map({"AK": "akiec", "NV": "nv"}).tolist() == expected.tolist()


def test_unreadable_image_prevents_a_submission(calibrated_model, capsys):
    Path("new/3.png").write_text("text")
    assert run_command("predict model.skfuse new --submission isic2018") == 1
    assert "3.png" in capsys.readouterr().err
    assert not Path("predictions.csv").exists()
