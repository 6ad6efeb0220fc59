"""scikit-learn's estimator checks, and the checks that are common to all image transformers."""

import pickle
import random

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.validation import check_is_fitted, validate_data

from skfuse import (
    CNNEmbedder,
    FeatureConcat,
    FusedClassifier,
    HessianASURFExtractor,
    ImageAugmenter,
    ImagePreprocessor,
    LesionCropper,
    ViTEmbedder,
)
from skfuse.io import read_image
from skfuse.pipeline import Pipeline, VotingClassifier

DATA_FREE_CHECKS = [
    estimator_checks.check_estimator_cloneable,
    estimator_checks.check_estimator_repr,
    estimator_checks.check_no_attributes_set_in_init,
    estimator_checks.check_get_params_invariance,
    estimator_checks.check_set_params,
    estimator_checks.check_mixin_order,
    estimator_checks.check_valid_tag_types,
]


class MatrixInputMixin:
    """Renders each row of a matrix as an image, because scikit-learn's checks pass matrices."""

    def fit(self, X, y=None):
        return super().fit(self._render_images(validate_data(self, X)), y)

    def transform(self, X):
        check_is_fitted(self)
        return super().transform(self._render_images(validate_data(self, X, reset=False)))

    def _render_images(self, X):
        projection = np.random.default_rng(0).normal(size=(X.shape[1], 8, 8, 3))
        small_images = 0.5 + 0.5 * np.sin(np.tensordot(X.astype(float), projection, axes=1))
        return small_images.repeat(4, axis=1).repeat(4, axis=2)

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags = BaseEstimator().__sklearn_tags__().input_tags
        return tags


class MatrixCNNEmbedder(MatrixInputMixin, CNNEmbedder):
    pass


class MatrixViTEmbedder(MatrixInputMixin, ViTEmbedder):
    pass


class MatrixASURFExtractor(MatrixInputMixin, HessianASURFExtractor):
    pass


@pytest.fixture
def asurf():
    return HessianASURFExtractor(image_size=48, max_keypoints=20, n_words=2)


@pytest.fixture
def concat(cnn, asurf):
    return FeatureConcat([("cnn", cnn), ("asurf", asurf)])


@pytest.fixture
def preprocessor():
    return ImagePreprocessor(remove_hair=True, color_constancy=True, enhance_contrast=True)


@pytest.fixture
def cropper(segmenter):
    return LesionCropper(FrozenEstimator(segmenter))


@pytest.fixture(params=["cnn", "vit", "asurf", "concat", "preprocessor", "cropper"])
def transformer(request):
    return request.getfixturevalue(request.param)


def to_numeric_array(output):
    """Return a transformer's features, or the concatenated pixels of its lazy images."""
    output = np.asarray(output)
    if output.dtype == object:
        return np.concatenate([read_image(image).ravel() for image in output])
    return output


def assert_output_close(output, expected):
    np.testing.assert_allclose(to_numeric_array(output), expected, atol=1e-5)


def get_global_state():
    return {
        "torch_rng": torch.get_rng_state().tolist(),
        "numpy_rng": np.random.get_state()[1].tolist(),  # noqa: NPY002
        "python_rng": random.getstate(),
        "torch_threads": torch.get_num_threads(),
    }


@estimator_checks.parametrize_with_checks(
    [FusedClassifier(), FusedClassifier(hidden_layer_sizes=8)]
)
def test_classifier_passes_sklearn_checks(estimator, check):
    if estimator.hidden_layer_sizes and "sample_weight_equivalence" in repr(check):
        pytest.skip("rounding errors change the local minimum of a non-convex fit")
    check(estimator)


def get_expected_failures(estimator):
    """Return the checks that scikit-learn's own Pipeline fails too."""
    if not isinstance(estimator, Pipeline):
        return {}
    check_names = ["check_dont_overwrite_parameters", "check_estimators_overwrite_params"]
    return dict.fromkeys(check_names, "Pipeline.fit stores the fitted steps in `steps`")


@estimator_checks.parametrize_with_checks(
    [
        Pipeline([("scaler", StandardScaler()), ("clf", LogisticRegression())]),
        VotingClassifier(
            [("linear", LogisticRegression()), ("bayes", GaussianNB())], voting="soft"
        ),
    ],
    expected_failed_checks=get_expected_failures,
    xfail_strict=True,
)
def test_meta_estimator_passes_sklearn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("fixture_name", "matrix_class", "extra_params"),
    [
        # The checks require outputs that are bitwise independent of the rest of the batch.
        ("cnn", MatrixCNNEmbedder, {"batch_size": 1}),
        ("vit", MatrixViTEmbedder, {"batch_size": 1}),
        ("asurf", MatrixASURFExtractor, {}),
    ],
)
def test_extractor_passes_sklearn_checks(request, fixture_name, matrix_class, extra_params):
    params = request.getfixturevalue(fixture_name).get_params() | extra_params
    results = estimator_checks.check_estimator(matrix_class(**params), on_skip=None)
    statuses = [result["status"] for result in results]
    assert statuses.count("passed") > 35


@pytest.mark.parametrize("check", DATA_FREE_CHECKS)
def test_image_estimators_pass_data_free_checks(
    check, cnn, vit, asurf, preprocessor, make_segmenter
):
    estimators = [
        cnn,
        vit,
        asurf,
        preprocessor,
        ImageAugmenter(),
        make_segmenter(),
        LesionCropper(make_segmenter()),
    ]
    for estimator in estimators:
        check(type(estimator).__name__, estimator)


def test_output_is_independent_of_input_type(transformer, lesions, paths):
    arrays = lesions.images[:5]
    image_paths = paths[:5]
    expected = to_numeric_array(transformer.fit_transform(image_paths))
    inputs = [
        arrays,
        list(arrays),
        [Image.fromarray(array) for array in arrays],
        pd.Series(image_paths),
        pd.DataFrame({"file": image_paths}),
    ]
    for X in inputs:
        assert_output_close(transformer.transform(X), expected)


def test_unpickled_and_cloned_transformers_give_equal_output(
    transformer, lesions, monkeypatch, tmp_path
):
    images = lesions.images[:5]
    expected = to_numeric_array(transformer.fit_transform(images))
    pickled = pickle.dumps(transformer)
    assert b"torch" not in pickled
    monkeypatch.setenv("SKFUSE_CACHE_DIR", str(tmp_path / "empty_cache"))
    for transformer_copy in (pickle.loads(pickled), clone(transformer).fit(images)):
        assert_output_close(transformer_copy.transform(images), expected)


def test_overwritten_file_invalidates_cached_output(transformer, paths, lesions):
    transformer.fit_transform(paths[:5])
    Image.fromarray(lesions.images[9]).save(paths[0])
    expected = to_numeric_array(transformer.transform(lesions.images[9:10]))
    assert_output_close(transformer.transform(paths[:1]), expected)


def test_degenerate_images_give_finite_output(transformer, lesions):
    shapes = [(1, 1, 3), (10, 5000, 3), (40, 40)]
    degenerate_images = [np.zeros(shape, np.uint8) for shape in shapes]
    output = transformer.fit(lesions.images[:5]).transform(degenerate_images)
    assert np.isfinite(to_numeric_array(output)).all()


def test_transform_rejects_single_image(transformer, paths, lesions):
    transformer.fit(paths[:5])
    for single_image in (paths[0], lesions.images[0]):
        with pytest.raises((TypeError, ValueError), match="in a list"):
            transformer.transform(single_image)


def test_fit_and_predict_preserve_global_state(concat, make_segmenter, lesions):
    initial_state = get_global_state()
    features = concat.fit_transform(lesions.images)
    classifier = FusedClassifier(fusion="gated", random_state=None)
    classifier.fit(features, lesions.target).predict(features)
    make_segmenter().fit(lesions.images[:4], lesions.masks[:4]).predict(lesions.images[:2])
    assert get_global_state() == initial_state
