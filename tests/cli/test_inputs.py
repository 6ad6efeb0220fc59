"""The commands find their images, tables and saved models."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import make_pipeline
from sklearn.utils import Bunch

from skfuse import FusedClassifier, save
from skfuse._cli import data_loading
from skfuse._cli.data_loading import load_classification_data, load_segmenter_training_data
from skfuse._cli.model_options import load_model

from .helpers import parse_command, run_command, write_image


@pytest.fixture(autouse=True)
def class_directories(lesions, tmp_path, monkeypatch):
    """`photos/mel` and `photos/nv`, each with the files 0.jpg to 3.jpg."""
    monkeypatch.chdir(tmp_path)
    for index, image in enumerate(lesions.images[:8]):
        directory = Path("photos", ["mel", "nv"][index % 2])
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / f"{index // 2}.jpg")


class ThirdPartyTransformer(TransformerMixin, BaseEstimator):
    def __init__(self, device="dermatoscope"):
        self.device = device

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X


def load_training_data(options):
    return load_classification_data(parse_command(f"train {options}"))


def test_table_options_are_passed_to_the_loader():
    Path("a.csv").write_text("file;visit\nmel/0.jpg;é\nnv/0.jpg;è\n", encoding="cp1252")
    Path("b.csv").write_text("visit;m;n;o;patient\né;1;0;1;P1\nè;0;1;1;P2\n", encoding="cp1252")
    table_options = "--table a.csv --table b.csv --join-column visit --encoding cp1252"
    data = load_training_data(f"photos {table_options} --label-column m --label-column n")
    assert list(data.target) == ["m", "n"]
    assert list(data.groups) == ["P1", "P2"]


def test_class_level_is_passed_to_the_loader():
    assert set(load_training_data(". --class-level 2 --independent").target) == {"mel", "nv"}


def test_data_set_added_to_the_registry_is_detected(monkeypatch):
    expected_data = Bunch(images=["a.jpg"], target=["nv"], groups=["L1"])
    dataset = data_loading.PublicDataset(
        "Example",
        detect=lambda request: any(file.name == "example.csv" for file in request.files),
        load=lambda request: expected_data,
    )
    monkeypatch.setattr(data_loading, "PUBLIC_DATASETS", (*data_loading.PUBLIC_DATASETS, dataset))
    Path("photos/example.csv").touch()
    assert load_training_data("photos") is expected_data


def write_isic_split(prefix, lesions, index):
    write_image(lesions.images[index], f"isic/{prefix}_Data/ISIC_{index}.png")
    mask_path = f"isic/{prefix}_Part1_GroundTruth/ISIC_{index}_segmentation.png"
    write_image(lesions.masks[index], mask_path)


def test_segmenter_validates_on_the_validation_split(lesions):
    for index, name in enumerate(["Training", "Validation", "Test_v2"]):
        write_isic_split(f"ISIC-2017_{name}", lesions, index)
    splits = load_segmenter_training_data(parse_command("train isic --segmenter"))
    assert [[Path(path).stem for path in data.images] for data in splits] == [
        ["ISIC_0"],
        ["ISIC_1"],
    ]


def test_segmenter_trains_on_a_data_set_added_to_the_registry(monkeypatch):
    expected_data = Bunch(images=np.array(["a.jpg"]), masks=np.array(["a_outline.png"]))
    dataset = data_loading.PublicDataset("Example", lambda _: True, lambda _: expected_data)
    monkeypatch.setattr(data_loading, "PUBLIC_DATASETS", (dataset,))
    data, _ = load_segmenter_training_data(parse_command("train photos --segmenter"))
    assert data is expected_data


def test_device_option_applies_only_to_skfuse_estimators(cnn, lesions):
    pipeline = make_pipeline(cnn, ThirdPartyTransformer(), FusedClassifier())
    with pytest.warns(UserWarning, match="--trust"):
        save(pipeline.fit(lesions.images[:8], [0, 1] * 4), "model.skfuse")
    options = f"--device cuda:7 --trust {__name__}.ThirdPartyTransformer"
    model = load_model(parse_command(f"predict model.skfuse photos {options}"), "classifier")
    assert [estimator.device for estimator in model] == ["cuda:7", "dermatoscope", "cuda:7"]


def test_predict_reports_a_result_or_an_error_for_every_image(cnn, lesions, capsys):
    save(make_pipeline(cnn, FusedClassifier()).fit(lesions.images[:8], [0, 1] * 4), "model.skfuse")
    shutil.copy("photos/mel/0.jpg", "photos/mel/4.jfif")
    unreadable_names = ["5.heic", "6.dcm", "7.cr3"]
    for name in unreadable_names:
        Path("photos/nv", name).write_bytes(b"truncated")
    assert run_command("predict model.skfuse photos") == 1
    stdout, stderr = capsys.readouterr()
    assert "Wrote 9 of 12" in stdout
    assert all(name in stderr for name in unreadable_names)
    written_paths = set(map(Path, pd.read_csv("predictions.csv")["image"]))
    expected_paths = {Path("photos", name) for name in ("mel/0.jpg", "nv/0.jpg", "mel/4.jfif")}
    assert expected_paths < written_paths


def test_segment_keeps_the_directories_of_images_with_equal_stems(make_segmenter, lesions):
    save(make_segmenter(n_epochs=1).fit(lesions.images[:2], lesions.masks[:2]), "model.skfuse")
    assert run_command("segment model.skfuse photos -o photos") == 0
    data, _ = load_segmenter_training_data(parse_command("train photos"))
    assert len(data.images) == 8
    assert data.masks == [path.with_name(f"{path.stem}_segmentation.png") for path in data.images]
