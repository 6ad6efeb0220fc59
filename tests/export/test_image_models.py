"""Exported models that read images predict as the originals do.

Tracing a network is slow, so all tests share one tiny architecture and the bundled segmenter.
"""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.base import clone
from sklearn.compose import ColumnTransformer

import skfuse
from skfuse import (
    CNNEmbedder,
    FamiliarityCheck,
    FeatureConcat,
    FineTunedClassifier,
    FusedClassifier,
    HybridSegmenter,
    ImagePreprocessor,
    LesionCropper,
    ModuleEmbedder,
)
from skfuse.datasets import make_lesions
from skfuse.pipeline import Pipeline

from .helpers import TOLERANCE, Runner, assert_same_predictions, export_model

EXAMPLE_PATH = Path(__file__).parents[2] / "examples/deployment/predict_onnx.py"
LABELS = ["mel", "nv"] * 6


@pytest.fixture(scope="module")
def images():
    return np.stack(make_lesions(len(LABELS), image_size=(75, 100)).images)


@pytest.fixture(scope="module")
def embedder(tiny_weights, tmp_path_factory):
    return CNNEmbedder(
        "test_resnet",
        weights=tiny_weights["test_resnet"],
        layers=1,
        pooling=("center", "lesion"),
        crop=True,
        image_size=64,
        precision="float32",
        cache=tmp_path_factory.mktemp("cache"),
    )


@pytest.fixture(scope="module")
def model(embedder, images):
    blocks = [("window", clone(embedder)), ("whole", clone(embedder).set_params(crop=False))]
    steps = [
        ("features", FeatureConcat(blocks)),
        ("familiarity", FamiliarityCheck()),
        ("clf", FusedClassifier(alpha=1)),
    ]
    return Pipeline(steps).fit(images, LABELS)


@pytest.fixture(scope="module")
def onnx_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    skfuse.export_onnx(model, path)
    return path


@pytest.fixture(scope="module")
def runner(onnx_path):
    return Runner(onnx.load(onnx_path))


@pytest.fixture
def module_embedder():
    torch.manual_seed(0)
    return ModuleEmbedder(torch.nn.Conv2d(3, 4, 8, stride=8), image_size=16, precision="float32")


@pytest.mark.parametrize("size", [(75, 100), (40, 30), (700, 1100)])
def test_cropping_and_mask_pooling_match_at_any_size(size, model, runner):
    new_images = np.stack(make_lesions(2, image_size=size, random_state=1).images)
    outputs = runner(images=new_images)
    expected = model.predict_proba(new_images)
    np.testing.assert_allclose(outputs["probabilities"], expected, atol=TOLERANCE)
    expected_distances = skfuse.screen(model, new_images)["distance"]
    np.testing.assert_allclose(outputs["distance"], expected_distances, rtol=1e-3)


@pytest.mark.parametrize("size", [(60, 80), (1, 1)])
def test_blank_image_matches(size, model, runner):
    blank_images = np.full((1, *size, 3), 200, np.uint8)
    probabilities = runner(images=blank_images)["probabilities"]
    np.testing.assert_allclose(probabilities, model.predict_proba(blank_images), atol=TOLERANCE)


def test_blocks_share_one_segmenter_and_their_weights(model, onnx_path):
    graph = onnx.load(onnx_path).graph
    embedding_job = model["features"]["window"]._make_job()
    network_graphs = [
        job.make_onnx_model().graph for job in (embedding_job.dependency, embedding_job)
    ]
    segmenter_count, embedder_count = map(count_convolutions, network_graphs)
    assert count_convolutions(graph) == segmenter_count + 2 * embedder_count
    weight_names = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    assert len(weight_names) <= segmenter_count + embedder_count


def count_convolutions(graph):
    return sum(node.op_type == "Conv" for node in graph.node)


def test_metadata_describes_the_interface(onnx_path):
    metadata = {item.key: json.loads(item.value) for item in onnx.load(onnx_path).metadata_props}
    assert metadata["classes"] == ["mel", "nv"]
    assert metadata["inputs"] == {"images": {"kind": "image"}}
    assert "EXIF" in metadata["preprocessing"]


def test_file_has_no_local_path_or_fingerprint(model, onnx_path, tmp_path_factory):
    content = onnx_path.read_bytes()
    for directory in (tmp_path_factory.getbasetemp(), Path(skfuse.__file__).parent, sys.prefix):
        assert str(directory).encode() not in content
    assert model["features"]["window"]._training_fingerprints[0].tobytes()[:8] not in content


def test_loaded_model_gives_the_same_file(model, onnx_path, tmp_path):
    skfuse.save(model, tmp_path / "model.skfuse")
    skfuse.export_onnx(skfuse.load(tmp_path / "model.skfuse"), tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").read_bytes() == onnx_path.read_bytes()


def test_example_applies_the_exif_orientation(
    model, onnx_path, images, tmp_path, monkeypatch, capsys
):
    exif = Image.Exif()
    exif[0x0112] = 6
    image_path = str(tmp_path / "lesion.png")
    Image.fromarray(np.rot90(images[0])).save(image_path, exif=exif)
    monkeypatch.setattr(sys, "argv", ["predict_onnx.py", str(onnx_path), image_path])
    runpy.run_path(str(EXAMPLE_PATH))
    [label] = model.predict(images[:1])
    probability = model.predict_proba(images[:1]).max()
    assert f"{label}, probability {probability:.3f}" in capsys.readouterr().out


def test_tuned_network_matches(embedder, images):
    model = FineTunedClassifier(embedder, n_epochs=1, n_views=2, precision="float32")
    model.fit(images, ["mel"] * 4 + ["nv"] * 8)
    assert_same_predictions(model, images[:2], images=images[:2])


@pytest.mark.parametrize("mode", ["crop", "blank"])
def test_preprocessor_and_cropper_match(mode, module_embedder, images):
    steps = [
        ("preprocessor", ImagePreprocessor(max_side=80, color_constancy=True)),
        ("cropper", LesionCropper(mode=mode)),
        ("features", module_embedder),
        ("clf", FusedClassifier(fusion="concat")),
    ]
    model = Pipeline(steps).fit(images[:4], LABELS[:4])
    assert_same_predictions(model, images[:2], images=images[:2])


def test_segmenter_matches(images):
    segmenter = HybridSegmenter.pretrained(precision="float32")
    outputs = export_model(segmenter)(images=images[:2])
    expected = np.stack(segmenter.predict_proba(images[:2]))
    np.testing.assert_allclose(outputs["probabilities"], expected, atol=TOLERANCE)
    np.testing.assert_array_equal(outputs["masks"], np.stack(segmenter.predict(images[:2])))


def fit_paired_model(embedder, frame):
    columns = [
        ("near", FeatureConcat([("cnn", embedder)]), "near"),
        ("far", FeatureConcat([("cnn", embedder)], allow_missing=True), "far"),
        ("patient", skfuse.TabularEncoder(), ["age"]),
    ]
    steps = [
        ("features", ColumnTransformer(columns).set_output(transform="pandas")),
        ("familiarity", FamiliarityCheck()),
        ("clf", FusedClassifier()),
    ]
    return Pipeline(steps).fit(frame, LABELS, groups=np.arange(len(frame)))


def test_second_image_column_matches_with_a_missing_image(module_embedder, images):
    far_images = images[:, ::2, ::3]
    frame = pd.DataFrame({"near": list(images), "far": [None, *far_images[1:]], "age": range(12)})
    model = fit_paired_model(module_embedder, frame)
    inputs = {"near": images, "far": far_images, "age": np.arange(12, dtype=np.float32)}
    outputs = assert_same_predictions(model, frame, far_present=np.arange(12) > 0, **inputs)
    expected_distances = skfuse.screen(model, frame)["distance"]
    np.testing.assert_allclose(outputs["distance"], expected_distances, rtol=1e-3)


def test_columns_that_the_model_ignores_are_not_inputs(module_embedder, images):
    frame = pd.DataFrame({"near": list(images), "far": None, "age": np.nan})
    assert_same_predictions(fit_paired_model(module_embedder, frame), frame, near=images)
