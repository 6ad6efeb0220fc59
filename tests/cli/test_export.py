"""`skfuse export` and `--exportable`."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from sklearn.pipeline import make_pipeline

from skfuse import FusedClassifier, HessianASURFExtractor, save
from skfuse._cli.model_options import build_classifier

from .helpers import parse_command, run_command


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_exportable_option_omits_asurf():
    model = build_classifier(parse_command("evaluate photos --exportable"))
    assert list(model["features"].named_transformers) == ["cnn", "vit"]


def test_exported_file_gives_the_probabilities_of_the_model():
    X = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)
    model = FusedClassifier().fit(X, [0, 1] * 10)
    save(model, "model.skfuse")
    assert run_command("export model.skfuse") == 0
    [actual] = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], {"features": X})
    np.testing.assert_allclose(actual, model.predict_proba(X), atol=1e-3)


def test_export_error_names_the_exportable_option(lesions, capsys):
    model = make_pipeline(HessianASURFExtractor(), FusedClassifier())
    save(model.fit(lesions.images[:10], [0, 1] * 5), "model.skfuse")
    assert run_command("export model.skfuse") == 1
    assert "--exportable" in capsys.readouterr().err
    assert not Path("model.onnx").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [("-o model.skfuse --overwrite", "already an input"), ("-o other.skfuse", "--overwrite")],
)
def test_export_keeps_existing_models(options, message, capsys):
    paths = [Path("model.skfuse"), Path("other.skfuse")]
    for path in paths:
        path.write_text("existing")
    assert run_command(f"export model.skfuse {options}") == 1
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in paths] == ["existing", "existing"]
