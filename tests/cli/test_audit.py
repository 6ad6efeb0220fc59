"""`skfuse audit`, on a data set and on a saved model."""

from pathlib import Path

import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from skfuse import CNNEmbedder, FusedClassifier, save

from .helpers import run_command, write_dataset

MARKUP_LABEL = "=<b>odd</b>"
SAMPLE_OPTION = "--max-samples 5"


@pytest.fixture(scope="module")
def pipeline(tiny_weights):
    cnn = CNNEmbedder("test_resnet", weights=tiny_weights["test_resnet"], image_size=64)
    return make_pipeline(cnn, FusedClassifier()).set_params(cnnembedder__precision="float32")


@pytest.fixture(scope="module")
def audit_directory(pipeline, lesions, tmp_path_factory):
    """The audit of 30 images. The first and the last are equal, but their labels differ."""
    directory = tmp_path_factory.mktemp("audit")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        monkeypatch.setenv("SKFUSE_CACHE_DIR", str(directory / "cache"))
        monkeypatch.setattr("skfuse._cli.audit.command.build_classifier", lambda *_: pipeline)
        images = [*lesions.images[:29], lesions.images[0]]
        write_dataset("photos", images, ["nv", MARKUP_LABEL] * 15, device=["A", "B"] * 15)
        assert run_command(f"audit photos --folds 2 {SAMPLE_OPTION}") == 0
    return directory / "audit"


@pytest.fixture
def saved_model(pipeline, lesions, tmp_path, monkeypatch):
    """A saved model, and `photos`, whose first two images it was trained on."""
    monkeypatch.chdir(tmp_path)
    save(clone(pipeline).fit(lesions.images[:12], ["mel", "nv"] * 6), "model.skfuse")
    write_dataset("photos", lesions.images[10:18], ["Melanoma", "Nevus"] * 4)


def test_conflicting_duplicates_are_the_first_label_issues(audit_directory):
    issues = pd.read_csv(audit_directory / "label_issues.csv")
    assert set(issues["image"].head(2)) == {"0.png", "29.png"}


def test_every_artifact_is_measured(audit_directory):
    artifacts = set(pd.read_csv(audit_directory / "shortcuts.csv")["artifact"])
    assert artifacts >= {"control", "ruler", "ink", "vignette", "hair", "color cast"}


def test_device_column_is_checked_as_a_confounder(audit_directory):
    assert "The device alone predicts" in (audit_directory / "audit.html").read_text()


def test_labels_stay_text(audit_directory):
    page = (audit_directory / "audit.html").read_text()
    assert "&lt;b&gt;odd" in page
    assert "<b>odd" not in page
    assert f"'{MARKUP_LABEL}" in set(
        pd.read_csv(audit_directory / "label_issues.csv")["given_label"]
    )


def test_page_omits_images_and_file_names_by_default(audit_directory):
    page = (audit_directory / "audit.html").read_text()
    assert "29.png" not in page
    assert "image/jpeg" not in page


def test_saved_model_is_audited_on_unseen_images_without_caching(
    saved_model, tmp_path, monkeypatch
):
    monkeypatch.setenv("SKFUSE_CACHE_DIR", str(tmp_path / "empty_cache"))
    with pytest.warns(UserWarning, match="2 of the 8 samples are excluded"):
        assert run_command(f"audit model.skfuse photos --drop-seen {SAMPLE_OPTION}") == 0
    assert len(pd.read_csv("audit/label_issues.csv")) == 6
    assert not [path for path in Path("empty_cache").rglob("*") if path.is_file()]


def test_training_images_of_a_saved_model_are_rejected(saved_model, capsys):
    assert run_command("audit model.skfuse photos") == 1
    assert "--drop-seen" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("audit photos", "--overwrite"),
        ("audit photos --table audit/label_issues.csv --overwrite", "already an input"),
        ("audit model.skfuse photos --preset fast -o new", "--preset does not apply"),
        ("audit photos --drop-seen -o new", "--drop-seen does not apply"),
        ("audit photos --max-samples 1 -o new", "--max-samples"),
    ],
)
def test_rejected_audit_keeps_existing_files(command_line, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    reviewed_path = Path("audit/label_issues.csv")
    reviewed_path.parent.mkdir()
    reviewed_path.write_text("reviewed")
    assert run_command(command_line) == 1
    assert message in capsys.readouterr().err
    assert reviewed_path.read_text() == "reviewed"
