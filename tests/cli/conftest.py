from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from sklearn.base import clone

from skfuse import FeatureConcat, FineTunedClassifier, evaluation, make_classifier
from skfuse._cli import demo, model_options
from skfuse._utils.traversal import list_nested_estimators


@pytest.fixture
def image_directory(lesions, tmp_path, monkeypatch):
    """The directory `photos`, with 60 images and metadata.csv, in a new working directory."""
    monkeypatch.chdir(tmp_path)
    directory = Path("photos")
    directory.mkdir()
    for index, image in enumerate(lesions.images):
        Image.fromarray(image).save(directory / f"{index}.png")
    columns = {
        "file": range(60),
        "label": lesions.target,
        "case": lesions.groups,
        "Sex": ["f", "m"] * 30,
    }
    pd.DataFrame(columns).to_csv(directory / "metadata.csv", index=False)
    return directory


@pytest.fixture
def tiny_presets(cnn, monkeypatch):
    """Make the commands' presets use one tiny CNN in place of their blocks."""

    def make_tiny_classifier(*args, **kwargs):
        model = make_classifier(*args, **kwargs)
        for estimator in list_nested_estimators(model):
            if isinstance(estimator, FineTunedClassifier):
                estimator.set_params(features=clone(cnn), n_views=1)
            elif isinstance(estimator, FeatureConcat):
                other_blocks = list(estimator.named_transformers)[1:]
                estimator.set_params(cnn=clone(cnn), **dict.fromkeys(other_blocks, "drop"))
        return model

    for module in (model_options, demo):
        monkeypatch.setattr(module, "make_classifier", make_tiny_classifier)


@pytest.fixture
def reports(monkeypatch):
    """The result passed to each report and export, by path. Rendering is slow, and is skipped."""
    result_by_path = {}

    def record_result(result, path, **options):
        result_by_path[str(path)] = result
        return []

    for name in ("write_report", "export_report"):
        monkeypatch.setattr(evaluation, name, record_result)
    monkeypatch.setattr(demo, "write_report", record_result)
    return result_by_path
