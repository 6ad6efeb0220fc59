import copy
import pickle

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import binary_dilation, binary_erosion
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score

from skfuse._masks import spilling
from skfuse._segmentation.layers import FUSIONS
from skfuse.metrics import mask_score, mask_scorer
from skfuse.model_selection import LesionKFold


def test_fitted_segmenter_generalizes_to_test_images(segmenter, lesions):
    X = lesions.images[48:]
    y = lesions.masks[48:]
    assert segmenter.score(X, y) > 0.8
    assert segmenter.score(X, y) == pytest.approx(mask_score(y, segmenter.predict(X)))
    assert segmenter.history_[-1]["loss"] < segmenter.history_[0]["loss"]


def test_predictions_have_size_of_each_image(segmenter, lesions):
    X = [lesions.images[0], Image.fromarray(lesions.images[1]).resize((201, 77)), np.zeros((1, 1))]
    segmenter = copy.copy(segmenter).set_params(threshold=0.5, connected=False)
    masks = segmenter.predict(X)
    probability_maps = segmenter.predict_proba(X)
    assert [mask.shape for mask in masks] == [(48, 64), (77, 201), (1, 1)]
    for mask, probabilities in zip(masks, probability_maps, strict=True):
        assert mask.dtype == bool
        np.testing.assert_array_equal(mask, probabilities > 0.5)
    assert segmenter.predict(lesions.images[:2]).shape == (2,)


@pytest.mark.parametrize("method_name", ["predict", "predict_proba"])
def test_outputs_over_memory_limit_are_memory_mapped(segmenter, lesions, monkeypatch, method_name):
    predict_method = getattr(segmenter, method_name)
    expected = predict_method(lesions.images[:6])
    monkeypatch.setattr(spilling, "_MEMORY_BYTES", 2 * expected[0].nbytes)
    actual = predict_method(lesions.images[:6])
    np.testing.assert_equal(list(actual), list(expected))
    assert sum(isinstance(output.base, np.memmap) for output in actual) == 4
    for output in actual:
        output[:] = 0  # Memory-mapped outputs are writable too.


def test_unpickled_segmenter_needs_no_weights_files_and_is_flip_equivariant(segmenter, lesions):
    unpickled_segmenter = pickle.loads(pickle.dumps(segmenter))
    unpickled_segmenter.set_params(cnn_weights="missing", vit_weights="missing", average_flips=True)
    image = lesions.images[0]
    original_map, flipped_map = unpickled_segmenter.predict_proba([image, image[:, ::-1]])
    np.testing.assert_allclose(original_map, flipped_map[:, ::-1], atol=1e-4)


def test_segmenter_supports_sklearn_model_selection(make_segmenter, lesions, paths, tmp_path):
    X = paths[:12]
    masks = lesions.masks[:12]
    mask_paths = [str(tmp_path / f"mask{index}.png") for index in range(12)]
    for mask, mask_path in zip(masks, mask_paths, strict=True):
        Image.fromarray(mask).save(mask_path)
    segmenter = make_segmenter(threshold=0.5)
    cv = LesionKFold(2, lesions=zip(paths, lesions.groups, strict=True))

    fold_scores = cross_val_score(segmenter, X, mask_paths, cv=cv, error_score="raise")
    predicted_masks = cross_val_predict(segmenter, X, masks, cv=cv)
    for fold_score, (_, test_indices) in zip(fold_scores, cv.split(X), strict=True):
        expected = mask_score(masks[test_indices], predicted_masks[test_indices])
        assert fold_score == pytest.approx(expected)

    search = GridSearchCV(
        segmenter, {"fusion": FUSIONS}, cv=cv, scoring=mask_scorer("dice"), error_score="raise"
    )
    search.fit(X, mask_paths)
    assert len(set(search.cv_results_["mean_test_score"])) > 1


@pytest.mark.parametrize("morphology", [binary_dilation, binary_erosion])
def test_adapt_matches_annotation_style(segmenter, lesions, morphology):
    X = lesions.images
    y = np.array([morphology(mask, iterations=2) for mask in lesions.masks])
    adapted_segmenter = copy.copy(segmenter).adapt(X[48:54], y[48:54])
    assert (adapted_segmenter.threshold < 0.5) == (morphology is binary_dilation)
    assert adapted_segmenter.score(X[54:], y[54:]) > segmenter.score(X[54:], y[54:]) + 0.03
    assert adapted_segmenter.weights_digest_ == segmenter.weights_digest_
