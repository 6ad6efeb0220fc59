"""Vocabularies, encodings and caching of the ASURF transformer."""

import subprocess
import sys
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from skfuse import HessianASURFExtractor
from skfuse._asurf import backend
from skfuse._asurf import extractor as extractor_module
from skfuse._asurf.encoding import encode_points
from skfuse._asurf.types import Settings, Vocabulary
from skfuse._asurf.vocabulary_fitting import fit_vocabulary

ENCODINGS = ["words", "vlad", "fisher"]


def make_extractor(**params):
    default_params = {
        "image_size": 96,
        "max_keypoints": 60,
        "n_words": 6,
        "cache": False,
        "n_jobs": 1,
    }
    return HessianASURFExtractor(**{**default_params, **params})


def install_spy(monkeypatch, module, name):
    spy = Mock(wraps=getattr(module, name))
    monkeypatch.setattr(module, name, spy)
    return spy


@pytest.fixture(scope="module")
def images():
    """Fine reddish textures at even indices, and coarse bluish ones at odd indices."""
    rng = np.random.default_rng(0)
    textures = []
    for sigma, tint in [(1.5, [170, 110, 100]), (3, [110, 110, 160])] * 6:
        noise = gaussian_filter(rng.normal(size=(96, 96)), sigma)
        textures.append((tint + 18 * noise[..., None] / noise.std()).clip(0, 255).astype(np.uint8))
    return textures


@pytest.mark.parametrize("color", ["gray", "local", "opponent"])
@pytest.mark.parametrize(("encoding", "n_features"), [("words", 6), ("vlad", 120), ("fisher", 240)])
def test_vectors_have_feature_names_and_distinguish_textures(images, encoding, n_features, color):
    extractor = make_extractor(encoding=encoding, color=color).fit(images[:6])
    vectors = extractor.transform(images)
    assert vectors.shape == (12, n_features)
    assert vectors.dtype == np.float32
    assert len(set(extractor.get_feature_names_out())) == n_features
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)
    if encoding != "vlad":  # Residuals from words that fit one texture each are only noise.
        similarity = vectors[6:] @ vectors[:6].T
        assert (similarity.argmax(axis=1) % 2).tolist() == [0, 1] * 3


@pytest.mark.parametrize(
    ("encoding", "unnormalized_vector"),
    [("words", [2, 1]), ("vlad", [3, -2]), ("fisher", [3, 3 / 2**0.5, -2, 3 / 2**0.5])],
)
def test_encoding_matches_hand_computed_vector(encoding, unnormalized_vector):
    centers = np.array([[0.0], [100.0]])
    priors = np.full(2, 0.5)
    vocabulary = Vocabulary(np.zeros(1), np.eye(1), centers, np.ones((2, 1)), priors)
    expected = np.sign(unnormalized_vector) * np.sqrt(np.abs(unnormalized_vector))
    vector = encode_points(np.array([[1, 2, 98]], np.float32), vocabulary, encoding)
    np.testing.assert_allclose(vector, expected / np.linalg.norm(expected), rtol=1e-5)


@pytest.mark.parametrize("encoding", ["words", "fisher"])
def test_vocabulary_recovers_clusters(encoding):
    rng = np.random.default_rng(0)
    cluster_centers = np.repeat([[0, 0, 0], [0, 1, 0], [0, 0, 1]], [100, 300, 600], axis=0)
    features = (cluster_centers + rng.normal(size=cluster_centers.shape) * [1, 0.02, 0.02]).astype(
        np.float32
    )
    vocabulary = fit_vocabulary(features, np.arange(len(features)) % 20, 1, 3, encoding, seed=0)
    np.testing.assert_allclose(np.sort(vocabulary.priors), [0.1, 0.3, 0.6], atol=0.01)


def test_quantization_uses_one_byte_per_value_with_small_error(images):
    _, descriptors = make_extractor().detect_and_describe(images[0])
    quantized_features = backend.extract_quantized_features(
        images[0], Settings(None, 60, True, "surf", "local")
    )
    assert quantized_features.nbytes == 60 * (137 + 4)
    np.testing.assert_allclose(
        backend.dequantize_features(quantized_features)[:, :137], descriptors, atol=0.008
    )


def test_resized_and_rotated_copies_get_similar_vectors(images):
    extractor = make_extractor().fit(images)
    large_image = cv2.resize(images[0], (600, 450), interpolation=cv2.INTER_CUBIC)
    small_image = cv2.resize(large_image, (224, 224), interpolation=cv2.INTER_AREA)
    vectors = extractor.transform([large_image, small_image, np.rot90(large_image), images[2]])
    resized_similarity, rotated_similarity, other_image_similarity = vectors[1:] @ vectors[0]
    assert rotated_similarity > 0.9
    assert resized_similarity > 0.75  # Resampling twice blurs the finest texture.
    assert other_image_similarity < 0.5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("image_size", [96, None])
def test_images_without_keypoints_give_zeros(images, image_size, encoding):
    shapes = [(1, 1), (5000, 10), (10, 5000), (8, 8), (64, 64)]
    uniform_images = [np.full(shape, level, np.uint8) for shape in shapes for level in (0, 200)]
    extractor = make_extractor(image_size=image_size, encoding=encoding)
    assert not extractor.fit(images[:2]).transform(uniform_images).any()
    assert np.isfinite(extractor.fit(uniform_images).transform(images[:2])).all()


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (8, 8), (9, 17), (5000, 10), (10, 5000)])
def test_noise_of_any_shape_gives_a_finite_vector(shape):
    noise = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    assert np.isfinite(make_extractor(image_size=None).fit_transform([noise])).all()


@pytest.mark.parametrize(
    ("encoding", "n_features"), [("words", 512), ("vlad", 960), ("fisher", 960)]
)
def test_n_features_is_unchanged_with_fewer_keypoints_than_words(images, encoding, n_features):
    extractor = make_extractor(max_keypoints=3, n_words=None, encoding=encoding)
    vectors = extractor.fit(images[:1]).transform(images[:2])
    assert vectors.shape == (2, n_features)
    assert np.isfinite(vectors).all()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_result_depends_on_seed_but_not_on_threads_or_cache(images, encoding, tmp_path):
    expected = make_extractor(encoding=encoding).fit_transform(images)
    for params in ({"n_jobs": 2}, {"cache": tmp_path}, {"cache": tmp_path}):
        vectors = make_extractor(encoding=encoding, **params).fit_transform(images)
        np.testing.assert_array_equal(vectors, expected)
    reseeded_extractor = make_extractor(encoding=encoding, random_state=1, cache=tmp_path)
    assert not np.allclose(reseeded_extractor.fit_transform(images), expected)


def test_folds_share_descriptors_but_not_vocabularies(images, tmp_path, monkeypatch):
    folds = [images[:8], images[4:]]
    uncached_vectors = [make_extractor().fit(fold).transform(images) for fold in folds]
    assert not np.allclose(*uncached_vectors)
    extract_spy = install_spy(monkeypatch, backend, "extract_quantized_features")
    fit_spy = install_spy(monkeypatch, backend, "fit_vocabulary")
    encode_spy = install_spy(monkeypatch, backend, "encode_features")
    for _candidate in range(2):
        for fold, expected in zip(folds, uncached_vectors, strict=True):
            vectors = make_extractor(cache=tmp_path).fit(fold).transform(images)
            np.testing.assert_array_equal(vectors, expected)
    assert (extract_spy.call_count, fit_spy.call_count, encode_spy.call_count) == (12, 2, 24)


@pytest.mark.parametrize(
    "changed_params",
    [
        {"image_size": 80},
        {"max_keypoints": 30},
        {"affine": False},
        {"descriptor": "rootsift"},
        {"color": "gray"},
        {"encoding": "vlad"},
        {"n_words": 5},
    ],
    ids=str,
)
def test_changed_parameter_takes_effect_at_the_next_fit(images, changed_params, tmp_path):
    extractor = make_extractor(cache=tmp_path)
    initial_vectors = extractor.fit_transform(images[:3])
    np.testing.assert_array_equal(
        extractor.set_params(**changed_params).transform(images[:3]), initial_vectors
    )
    refitted_vectors = extractor.fit_transform(images[:3])
    np.testing.assert_array_equal(
        refitted_vectors, make_extractor(**changed_params).fit_transform(images[:3])
    )
    assert not np.array_equal(refitted_vectors, initial_vectors)


def test_vocabulary_sample_size_is_bounded(images, monkeypatch):
    monkeypatch.setattr(extractor_module, "_MAX_SAMPLE_IMAGES", 4)
    monkeypatch.setattr(extractor_module, "_MAX_SAMPLE_FEATURES", 100)
    extract_spy = install_spy(monkeypatch, backend, "extract_quantized_features")
    fit_spy = install_spy(monkeypatch, backend, "fit_vocabulary")
    make_extractor().fit(images)
    assert (extract_spy.call_count, len(fit_spy.call_args.args[0])) == (4, 100)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("image_size", 0),
        ("max_keypoints", 0),
        ("affine", "yes"),
        ("descriptor", "orb"),
        ("color", True),
        ("encoding", "bow"),
        ("n_words", 2.5),
        ("n_jobs", 0),
    ],
)
def test_invalid_parameter_error_gives_name_and_value(images, name, value):
    with pytest.raises(ValueError, match=f"{name} must be .*got {value!r}"):
        make_extractor(**{name: value}).fit(images)


def test_import_is_lazy_and_fit_preserves_global_state():
    program = """
import sys
from skfuse import HessianASURFExtractor
assert not {"numba", "cv2", "sklearn.cluster", "torch"} & set(sys.modules)
import cv2, numpy as np, threadpoolctl
def get_global_state():
    pools = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    return {"cv2": cv2.getNumThreads(), "seed": np.random.get_state()[1].tobytes(), **pools}
initial_state = get_global_state()
HessianASURFExtractor(cache=False, random_state=None).fit_transform([np.eye(40)])
assert initial_state.items() <= get_global_state().items()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
