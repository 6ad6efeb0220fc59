"""By default, commands keep existing models, and store no data derived from new images."""

from pathlib import Path

import pytest
from sklearn.pipeline import make_pipeline

from skfuse import FusedClassifier, evaluation, save
from skfuse.datasets import make_lesions

from .helpers import parse_command, run_command


def test_train_does_not_replace_an_existing_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("model.skfuse").write_text("existing")
    assert run_command("train photos") == 1
    assert "--overwrite" in capsys.readouterr().err
    assert run_command("train photos --overwrite") == 1
    assert "no directory" in capsys.readouterr().err
    assert Path("model.skfuse").read_text() == "existing"


@pytest.mark.parametrize(("flag", "expected"), [("", False), ("--show-images", True)])
def test_report_includes_images_only_on_request(flag, expected):
    assert parse_command(f"evaluate photos {flag}").show_images == expected


@pytest.mark.parametrize(
    "command_line",
    [
        "predict model.skfuse photos/0.png",
        "test model.skfuse photos --group-column case",
        "calibrate model.skfuse photos --group-column case",
        "segment photos/0.png",
    ],
)
def test_cache_is_written_only_with_the_cache_flag(
    image_directory, cnn, command_line, tmp_path, monkeypatch
):
    data = make_lesions(12, image_size=(48, 64), random_state=5)
    save(make_pipeline(cnn, FusedClassifier()).fit(data.images, data.target), "model.skfuse")
    cache_directory = tmp_path / "empty_cache"
    monkeypatch.setenv("SKFUSE_CACHE_DIR", str(cache_directory))
    monkeypatch.setattr(evaluation, "write_report", lambda *_, **__: None)

    assert run_command(f"{command_line} -o first_output") == 0
    assert not [path for path in cache_directory.rglob("*") if path.is_file()]
    assert run_command(f"{command_line} -o second_output --cache") == 0
    assert list(cache_directory.rglob("*.skf"))
