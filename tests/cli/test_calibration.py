"""`train` and `evaluate` calibrate by default, and fine-tune each network only once."""

import zipfile

import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator

from skfuse import FineTunedClassifier, evaluation, load
from skfuse.evaluation import CalibratedClassifier

from .helpers import run_command

TRAIN_COMMAND = "train photos --group-column case"


pytestmark = pytest.mark.usefixtures("image_directory", "tiny_presets")


@pytest.fixture
def label_table(image_directory):
    """Two classes of 30 lesions, one image each."""
    table = pd.read_csv(image_directory / "metadata.csv").assign(
        label=["mel", "nv"] * 30, case=range(60)
    )
    table.to_csv(image_directory / "metadata.csv", index=False)
    return table


@pytest.mark.parametrize(
    ("flag", "expected"), [("", True), ("--calibrate", True), ("--no-calibrate", False)]
)
def test_train_calibrates_unless_disabled(flag, expected):
    assert run_command(f"{TRAIN_COMMAND} {flag}") == 0
    assert isinstance(load("model.skfuse"), CalibratedClassifier) == expected


def test_evaluate_scores_the_calibrated_model(monkeypatch):
    results = []
    monkeypatch.setattr(evaluation, "write_report", lambda result, *_, **__: results.append(result))
    assert run_command("evaluate photos --group-column case --folds 2") == 0
    assert "Probabilities were calibrated" in results[0].methods


def test_no_calibrate_conflicts_with_coverage(capsys):
    assert run_command(f"{TRAIN_COMMAND} --no-calibrate --coverage 0.9") == 1
    assert "remove --no-calibrate" in capsys.readouterr().err


@pytest.mark.parametrize("options", ["", "--sensitivity mel=0.95 --coverage 0.9"])
def test_network_is_tuned_once(label_table, options, monkeypatch):
    sample_counts = []
    original_fit = FineTunedClassifier.fit

    def record_fit(self, X, y):
        sample_counts.append(len(y))
        return original_fit(self, X, y)

    monkeypatch.setattr(FineTunedClassifier, "fit", record_fit)
    assert run_command(f"{TRAIN_COMMAND} --epochs 1 {options}") == 0
    assert sample_counts == [36 if options else 48]


def test_holdout_images_count_as_training_images(label_table):
    assert run_command(f"{TRAIN_COMMAND} --epochs 1") == 0
    model = load("model.skfuse")
    paths = [f"photos/{index}.png" for index in range(60)]
    with pytest.raises(ValueError, match="training images"):
        evaluation.validate(model, paths, label_table["label"], groups=range(60), drop_seen=True)


@pytest.mark.parametrize("options", ["", "--epochs 1"])
def test_classes_of_one_and_two_lesions_train(label_table, options):
    label_table.loc[:2, "label"] = ["df", "vasc", "vasc"]
    label_table.to_csv("photos/metadata.csv", index=False)
    assert run_command(f"{TRAIN_COMMAND} {options}") == 0
    assert list(load("model.skfuse").classes_) == ["df", "mel", "nv", "vasc"]


def test_model_file_omits_a_rare_category(label_table):
    sites = ["eyelid"] * 6 + ["back"] * 54
    label_table.assign(site=sites, case=[0, 1] * 3 + [*range(6, 60)]).to_csv("photos/metadata.csv")
    assert run_command(f"{TRAIN_COMMAND} --features sex,site") == 0
    with zipfile.ZipFile("model.skfuse") as archive:
        content = b"".join(archive.read(name) for name in archive.namelist())
    assert b"female" in content
    assert b"eyelid" not in content
    assert "eyelid".encode("utf-32-le") not in content


def test_train_succeeds_if_every_patient_value_is_rare(label_table):
    sites = [f"site{index}" for index in range(60)]
    label_table.assign(site=sites, age=[71] + [None] * 59).to_csv("photos/metadata.csv")
    assert run_command(f"{TRAIN_COMMAND} --features age,site") == 0
    assert run_command("predict model.skfuse photos --table photos/metadata.csv --answer-all") == 0


def test_tuning_starts_from_a_calibrated_model(label_table):
    assert run_command(f"{TRAIN_COMMAND} --epochs 1") == 0
    model = FineTunedClassifier(start_from=FrozenEstimator(load("model.skfuse")), n_epochs=1)
    model.fit([f"photos/{index}.png" for index in range(8)], label_table["label"][:8])
    assert list(model.classes_) == ["mel", "nv"]
