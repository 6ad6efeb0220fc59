"""Property-based tests: invariants for any input, each checked on seeded random cases."""

import numpy as np
import pytest
from PIL import Image

from skfuse._images.references import as_refs
from skfuse.io import read_image
from skfuse.metrics import mask_scores
from skfuse.model_selection import LesionKFold, lesion_train_test_split


@pytest.fixture(params=range(12))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def image(rng):
    """A random uint8 RGB image with 1 to 39 pixels on each side."""
    height, width = rng.integers(1, 40, 2)
    pixels = rng.integers(256, size=(height, width, 3), dtype=np.uint8)
    pixels[0, 0, 0] = 255  # makes the bit depth of the uint16 version unambiguous
    return pixels


def test_pixels_and_digest_are_independent_of_representation(image, rng, tmp_path):
    image_path = tmp_path / f"image.{rng.choice(['png', 'bmp', 'tif'])}"
    Image.fromarray(image).save(image_path)
    opaque_alpha = np.full_like(image[..., 0], 255)
    representations = [
        image / 255,
        image.astype(np.uint16) * 257,
        image.astype(int),
        np.dstack([image, opaque_alpha]),
        np.asfortranarray(image),
        Image.fromarray(image),
    ]
    for source in [*representations, image_path, str(image_path)]:
        np.testing.assert_array_equal(read_image(source), image)
    digests = {reference.digest for reference in as_refs([image, *representations])}
    assert len(digests) == 1


def test_single_bit_flip_changes_digest(image, rng):
    modified_image = image.copy()
    modified_image.flat[rng.integers(image.size)] ^= 1
    original_reference, modified_reference = as_refs([image, modified_image])
    assert original_reference.digest != modified_reference.digest


def test_load_resizes_to_any_size_without_modifying_source(image, rng):
    size = tuple(rng.integers(1, 60, 2).tolist())
    original_image = image.copy()
    [reference] = as_refs([image])
    resized_image = reference.load(size)
    assert resized_image.shape == (*size, 3)
    assert resized_image.dtype == np.uint8
    assert reference.shape == image.shape[:2]
    assert image.min() <= resized_image.min() <= resized_image.max() <= image.max()
    np.testing.assert_array_equal(image, original_image)


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_splits_partition_samples_by_group(rng):
    n_splits = int(rng.integers(2, 7))
    group_count = rng.integers(n_splits, 40)
    group_sizes = rng.geometric(0.4, group_count)
    groups = rng.permutation(np.arange(group_count).repeat(group_sizes))
    y = rng.geometric(0.6, group_count)[groups]
    indices = np.arange(len(groups))

    folds = list(LesionKFold(n_splits).split(indices, y, groups))
    test_folds = [list(test_indices) for _, test_indices in folds]
    assert sorted(np.concatenate(test_folds)) == list(indices)
    for train_indices, test_indices in [*folds, lesion_train_test_split(indices, groups=groups)]:
        assert sorted([*train_indices, *test_indices]) == list(indices)
        assert 0 < len(test_indices) < len(indices)
        assert set(groups[train_indices]).isdisjoint(groups[test_indices])

    renamed_ids = [f"lesion {-group}" for group in groups]
    renamed_folds = LesionKFold(n_splits).split(indices, y, renamed_ids)
    assert [list(test_indices) for _, test_indices in renamed_folds] == test_folds


def test_mask_scores_satisfy_identities(rng):
    height, width = rng.integers(1, 20, 2)
    uniform_values = rng.random((2, height, width))
    foreground_fractions = rng.choice([0, 0.1, 0.5, 1], (2, 1, 1))
    true_mask, predicted_mask = uniform_values < foreground_fractions

    scores = mask_scores([true_mask], [predicted_mask])
    for metric, value in scores.items():
        lower_bound = -1 if metric == "matthews" else 0
        assert lower_bound <= value <= 1
    assert scores["dice"] == pytest.approx(2 * scores["jaccard"] / (1 + scores["jaccard"]))

    swapped_scores = mask_scores([predicted_mask], [true_mask])
    assert scores["precision"] == swapped_scores["sensitivity"]
    assert scores["matthews"] == pytest.approx(swapped_scores["matthews"])

    inverted_scores = mask_scores([~true_mask], [~predicted_mask])
    assert scores["specificity"] == inverted_scores["sensitivity"]

    stretched_scores = mask_scores([true_mask.T.repeat(2, 0)], [predicted_mask.T.repeat(2, 0)])
    assert stretched_scores == pytest.approx(scores)
    assert mask_scores([true_mask], [true_mask]) == pytest.approx(dict.fromkeys(scores, 1))
