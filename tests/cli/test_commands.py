import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skfuse import FusedClassifier, load, save
from skfuse._cli import model_options
from skfuse.io import read_mask

from .helpers import run_command


def test_help_does_not_import_numerical_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "skfuse", "evaluate", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--independent" in result.stdout
    assert not any(name in result.stderr for name in ("torch", "sklearn", "numpy"))


def test_evaluate_writes_the_report_and_predictions(image_directory, capsys):
    options = "--blocks asurf --folds 2 --subgroups Sex --verdict --predictions out/rows.csv"
    assert run_command(f"evaluate photos --group-column case {options}") == 0
    assert "balanced_accuracy" in capsys.readouterr().out
    assert all(text in Path("report.html").read_text() for text in ("sex: f", "late fusion"))
    assert len(pd.read_csv("out/rows.csv")) == 60


def test_predict_continues_after_unreadable_files(image_directory, lesions, capsys):
    label = lesions.target[0]
    assert (
        run_command(f"train photos --group-column case --blocks asurf --sensitivity {label}=0.9")
        == 0
    )
    assert run_command("predict model.skfuse photos -o all.csv") == 0
    (image_directory / "3.png").write_text("text")
    (image_directory / "4.png").write_bytes((image_directory / "4.png").read_bytes()[:500])
    assert run_command("predict model.skfuse photos gone.png") == 1
    error_lines = [line for line in capsys.readouterr().err.splitlines() if "error" in line]
    assert len(error_lines) == 3
    assert all(name in "".join(error_lines) for name in ("3.png", "4.png", "gone.png"))
    unreadable_paths = [str(image_directory / name) for name in ("3.png", "4.png")]
    expected_table = pd.read_csv("all.csv", index_col="image").drop(unreadable_paths)
    actual_table = pd.read_csv("predictions.csv", index_col="image")
    pd.testing.assert_frame_equal(actual_table, expected_table)
    expected_labels = load("model.skfuse").predict(actual_table.index)
    assert list(actual_table["predicted"]) == list(expected_labels)
    assert run_command("segment model.skfuse photos") == 1
    assert "does not contain a segmenter" in capsys.readouterr().err


def test_segmenter_trains_on_the_output_of_segment(
    image_directory, segmenter, make_segmenter, monkeypatch, capsys
):
    save(segmenter, "first.skfuse")
    assert run_command("segment first.skfuse photos -o photos") == 0
    assert (read_mask("photos/5_segmentation.png") == segmenter.predict(["photos/5.png"])[0]).all()
    assert run_command("segment first.skfuse photos -o photos --threshold 0.3") == 1
    assert "--overwrite" in capsys.readouterr().err
    assert run_command("segment first.skfuse photos --device cuda:99") == 1
    assert "not available" in capsys.readouterr().err
    monkeypatch.setattr(model_options, "HybridSegmenter", make_segmenter)
    assert run_command("train photos --segmenter --epochs 1") == 0
    assert len(load("model.skfuse").history_) == 1


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("evaluate photos", "--independent"),
        ("evaluate nowhere", "no directory 'nowhere'"),
        ("evaluate photos --independent --subgroups age", "--subgroups"),
        ("evaluate photos --predictions photos/metadata.csv", "already an input"),
        ("evaluate photos -o photos", "Cannot write"),
        ("train photos --independent --fusion sum", "--fusion"),
        ("train photos --segmenter", "no masks"),
        ("predict photos/0.png photos", "not a model"),
    ],
)
def test_error_is_printed_on_one_line(image_directory, command_line, message, capsys):
    assert run_command(command_line) == 1
    [error] = [line for line in capsys.readouterr().err.splitlines() if "image/s" not in line]
    assert message in error


def test_isic2017_is_detected_instead_of_class_directories(image_directory, capsys):
    root = Path("isic")
    root.mkdir()
    image_directory.rename(root / "ISIC-2017_Training_Data")
    table = pd.DataFrame(
        {"image_id": range(60), "melanoma": [0, 1] * 30, "seborrheic_keratosis": 0}
    )
    table.to_csv(root / "ISIC-2017_Training_Part3_GroundTruth.csv", index=False)
    assert run_command("train isic --blocks asurf") == 1
    assert "--independent" in capsys.readouterr().err
    assert run_command("train isic --blocks asurf --independent") == 0
    assert list(load("model.skfuse").classes_) == ["melanoma", "nevus"]


def test_segment_uses_the_bundled_model_and_keeps_existing_rows(image_directory):
    assert run_command("segment photos/1.png photos/2.png --overlays --mm-per-pixel 0.5") == 0
    assert run_command("segment photos/3.png --mm-per-pixel 0.5") == 0
    assert run_command("segment photos/3.png --mm-per-pixel 0.5 --overwrite --threshold 0.05") == 0
    table = pd.read_csv("masks/measurements.csv", index_col="image")
    assert list(table.index) == [str(image_directory / f"{index}.png") for index in (1, 2, 3)]
    areas = [read_mask(f"masks/{index}_segmentation.png").sum() / 4 for index in (1, 2, 3)]
    assert table["area_mm2"].tolist() == pytest.approx(areas)
    assert min(areas) > 0
    assert Image.open("masks/1_overlay.jpg").size == (64, 48)


def pass_through(X):
    return X


def test_third_party_function_requires_trust(image_directory, lesions, cnn, capsys):
    pipeline = make_pipeline(cnn, FunctionTransformer(pass_through), FusedClassifier())
    with pytest.warns(UserWarning, match="--trust"):
        save(pipeline.fit(lesions.images, lesions.target), "model")
    assert run_command("predict model photos/1.png") == 1
    assert "--trust" in capsys.readouterr().err
    assert run_command(f"predict model photos/1.png --trust {__name__}.pass_through") == 0


def test_evaluate_scores_the_bundled_segmenter(image_directory, lesions, capsys):
    for index, mask in enumerate(lesions.masks):
        Image.fromarray(mask).save(image_directory / f"{index}_mask.png")
    assert (
        run_command("evaluate photos --pretrained --epochs 0 --group-column case --subgroups sex")
        == 0
    )
    assert "thresholded_jaccard" in capsys.readouterr().out
    assert all(text in Path("report.html").read_text() for text in ("sex: f", "Worst masks"))
    (image_directory / "metadata.csv").unlink()
    assert run_command("evaluate photos --segmenter") == 1
    assert "--independent" in capsys.readouterr().err
    assert run_command("evaluate photos --pretrained --epochs 0 --independent") == 0
