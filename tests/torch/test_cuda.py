import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

from skfuse import (
    FeatureConcat,
    FineTunedClassifier,
    FusedClassifier,
    HessianASURFExtractor,
    ModuleEmbedder,
    free_networks,
)
from skfuse._embedding.network import PooledBackbone
from skfuse._fusion.classifier import FUSIONS
from skfuse._torch.cuda_decoding import CudaImageDecoder
from skfuse._training import trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def assert_relative_error_below(actual, expected, tolerance):
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


def copy_by_pickling(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("precision", ["auto", "float32", "float16"])
def test_gpu_embeddings_match_cpu_embeddings(cnn, vit, lesions, precision):
    for embedder in (cnn, vit):
        expected = embedder.set_params(device="cpu", cache=False).fit_transform(lesions.images)
        actual = embedder.set_params(device="cuda", precision=precision).transform(lesions.images)
        assert_relative_error_below(actual, expected, 0.03)


@pytest.mark.parametrize("fusion", FUSIONS)
def test_classifier_fitted_on_gpu_runs_on_cpu(cnn, vit, lesions, fusion):
    features = FeatureConcat([("cnn", cnn), ("vit", vit)]).fit_transform(lesions.images)
    gpu_model = FusedClassifier(fusion=fusion, device="cuda").fit(features, lesions.target)
    cpu_model = copy_by_pickling(gpu_model).set_params(device="cpu")
    expected = gpu_model.predict_proba(features)
    np.testing.assert_allclose(cpu_model.predict_proba(features), expected, atol=1e-3)


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_segmenter_fitted_on_gpu_runs_on_cpu(make_segmenter, lesions, precision):
    gpu_model = make_segmenter(device="cuda", precision=precision, n_epochs=12, learning_rate=5e-3)
    gpu_model.fit(lesions.images, lesions.masks)
    cpu_model = copy_by_pickling(gpu_model).set_params(device="cpu", precision="float32")
    gpu_score = gpu_model.score(lesions.images, lesions.masks)
    assert gpu_score > 0.8
    assert cpu_model.score(lesions.images, lesions.masks) == pytest.approx(gpu_score, abs=0.01)


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_networks_tuned_on_gpu_run_on_cpu(cnn, vit, lesions, precision):
    blocks = FeatureConcat([("cnn", cnn), ("vit", vit)])
    blocks.set_params(cnn__precision=precision, vit__precision=precision)
    gpu_model = FineTunedClassifier(blocks, n_epochs=3, context_layers=True, device="cuda")
    expected = gpu_model.fit(lesions.images, lesions.target).predict_proba(lesions.images)
    cpu_model = copy_by_pickling(gpu_model).set_params(device="cpu", precision="float32")
    np.testing.assert_allclose(cpu_model.predict_proba(lesions.images), expected, atol=0.05)
    gpu_features = gpu_model.as_embedder().transform(lesions.images)
    cpu_features = cpu_model.as_embedder().transform(lesions.images)
    for prefix in ("cnn__", "vit__"):
        assert_relative_error_below(
            cpu_features.filter(like=prefix), gpu_features.filter(like=prefix), 0.03
        )


def test_cache_hits_do_not_initialize_cuda(cnn, paths):
    cnn.set_params(device="cuda").fit_transform(paths)
    script = (
        "import pickle, sys, torch; model, paths = pickle.load(sys.stdin.buffer); "
        "model.fit_transform(paths); sys.exit(torch.cuda.is_initialized())"
    )
    process = subprocess.run([sys.executable, "-c", script], input=pickle.dumps((cnn, paths)))
    assert process.returncode == 0


def test_gpu_jpeg_decoding_matches_cpu_decoding(cnn, lesions, tmp_path):
    jpeg_paths = [tmp_path / f"{index}.jpg" for index in range(20)]
    for index, jpeg_path in enumerate(jpeg_paths):
        image = Image.fromarray(lesions.images[index]).resize((600, 450 + index % 2))
        image.save(jpeg_path, progressive=index == 0)
    decoder = CudaImageDecoder(torch.device("cuda"), decodes=True)
    assert decoder.decode([jpeg_paths[1].read_bytes()], {(64, 64)})
    expected = cnn.set_params(device="cpu", cache=False).fit_transform(jpeg_paths)
    actual = cnn.set_params(device="cuda", precision="auto").transform(jpeg_paths)
    assert_relative_error_below(actual, expected, 0.03)


def test_cuda_graph_training_matches_eager_training(make_segmenter, lesions, monkeypatch):
    model = make_segmenter(device="cuda", cache=False, n_epochs=3)
    graph_losses = [record["loss"] for record in model.fit(lesions.images, lesions.masks).history_]
    monkeypatch.setattr(trainer, "CudaGraphStep", lambda step, generator: step)
    eager_losses = [record["loss"] for record in model.fit(lesions.images, lesions.masks).history_]
    assert graph_losses == pytest.approx(eager_losses, rel=0.05)


@pytest.mark.filterwarnings("error::UserWarning")
def test_training_captures_a_graph_for_each_input_size(cnn, lesions, monkeypatch):
    monkeypatch.setattr(trainer, "_MIN_LOW_RESOLUTION_IMAGES_PER_MULTIPROCESSOR", 0)
    model = FineTunedClassifier(cnn.set_params(image_size=128), n_epochs=10, device="cuda")
    model.fit(lesions.images, lesions.target)
    assert model.history_[-1]["loss"] < model.history_[0]["loss"]


def test_free_networks_releases_gpu_memory(cnn, lesions):
    cnn.set_params(device="cuda").fit_transform(lesions.images)
    allocated_bytes = torch.cuda.memory_allocated()
    free_networks()
    assert torch.cuda.memory_allocated() < allocated_bytes


def test_network_is_called_from_one_thread(cnn, lesions, monkeypatch):
    threads = set()
    original_forward = PooledBackbone.forward

    def record_thread(network, pixels):
        threads.add(threading.current_thread())
        return original_forward(network, pixels)

    cnn.set_params(device="cuda", cache=False, n_jobs=4).fit(lesions.images)
    monkeypatch.setattr(PooledBackbone, "forward", record_thread)
    cnn.transform(lesions.images)
    cnn.transform(lesions.images[:1])
    assert len(threads) == 1


@pytest.mark.parametrize("matmul_precision", ["highest", "high"])
def test_float32_does_not_use_tf32(cnn, vit, lesions, matmul_precision):
    for embedder in (cnn, vit):
        expected = embedder.set_params(device="cpu", cache=False).fit_transform(lesions.images)
        torch.set_float32_matmul_precision(matmul_precision)
        try:
            actual = embedder.set_params(device="cuda").transform(lesions.images)
            assert torch.get_float32_matmul_precision() == matmul_precision
            assert torch.backends.cudnn.allow_tf32
        finally:
            torch.set_float32_matmul_precision("highest")
        assert_relative_error_below(actual, expected, 1e-5)


def test_auto_precision_recovers_from_overflow(lesions):
    convolution = torch.nn.Conv2d(3, 4, 1)
    torch.nn.init.constant_(convolution.weight, 6e4)
    embedder = ModuleEmbedder(convolution, image_size=32, device="cpu", cache=False)
    expected = embedder.fit_transform(lesions.images)
    actual = embedder.set_params(device="cuda").transform(lesions.images)
    assert_relative_error_below(actual, expected, 1e-3)


@pytest.mark.filterwarnings("error::UserWarning")
def test_concurrent_fits_equal_a_serial_fit(cnn, lesions):
    def fit_model(seed):
        model = FineTunedClassifier(cnn, n_epochs=3, device="cuda", cache=False, random_state=seed)
        return model.fit(lesions.images, lesions.target).as_embedder().weights_digest_

    expected = fit_model(0)
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(fit_model, [0, 0, 0])) == {expected}


def test_uncapturable_network_trains_eagerly(cnn, lesions, monkeypatch):
    model = FineTunedClassifier(cnn, n_epochs=3, device="cuda", cache=False)
    expected = model.fit(lesions.images, lesions.target).history_[-1]["loss"]
    original_forward = PooledBackbone.forward

    def synchronize_and_forward(network, pixels):
        pixels.sum().item()
        return original_forward(network, pixels)

    monkeypatch.setattr(PooledBackbone, "forward", synchronize_and_forward)
    with pytest.warns(UserWarning, match="runs eagerly"):
        model.fit(lesions.images, lesions.target)
    assert model.history_[-1]["loss"] == pytest.approx(expected, rel=0.05)
    assert torch.rand(2, device="cuda").isfinite().all()


@pytest.mark.parametrize(("precision", "tolerance"), [("auto", 0.05), ("float32", 0.01)])
def test_cropped_blocks_match_cpu(cnn, vit, lesions, precision, tolerance):
    blocks = [("cnn", cnn), ("vit", vit)]
    for _, embedder in blocks:
        embedder.set_params(crop=True, pooling=("center", "lesion"), device="cpu", cache=False)
    features = FeatureConcat(blocks)
    expected = features.fit_transform(lesions.images[:8]).to_numpy()
    for _, embedder in features.transformer_list:
        embedder.set_params(device="cuda", precision=precision)
    actual = features.transform(lesions.images[:8]).to_numpy()
    assert_relative_error_below(actual, expected, tolerance)


def test_cropped_asurf_matches_cpu(lesions):
    extractor = HessianASURFExtractor(crop=True, n_words=2, device="cpu", cache=False)
    expected = extractor.fit_transform(lesions.images[:12])
    actual = extractor.set_params(device="cuda").transform(lesions.images[:12])
    # A mask's rounding can move the window by a pixel, which changes that image's keypoints.
    assert np.median(np.sum(actual * expected, axis=1)) > 0.9


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("crop", [False, True])
def test_tuning_with_sources_is_captured_as_a_graph(cnn, lesions, crop):
    sources = np.resize(["archive", "clinic"], len(lesions.target))
    model = FineTunedClassifier(
        cnn.set_params(crop=crop), n_epochs=10, target_source="clinic", device="cuda"
    )
    model.fit(lesions.images, lesions.target, sources=sources)
    assert model.history_[-1]["loss"] < model.history_[0]["loss"]
