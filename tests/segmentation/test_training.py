from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from skfuse._segmentation.dataset import MaskedImages
from skfuse._segmentation.recipes import PAPER_AUGMENTATION
from skfuse._segmentation.training import SegmentationTask
from skfuse._torch.device import CPU
from skfuse._torch.state_dict import to_arrays
from skfuse._training.augmentation import apply_random_affine
from skfuse._training.trainer import Trainer


@pytest.fixture
def images(lesions):
    return lesions.images[:12]


@pytest.fixture
def masks(lesions):
    return lesions.masks[:12]


@pytest.fixture
def epoch_spy(monkeypatch):
    """Records the epochs that start, and raises KeyboardInterrupt before `interrupt_at`."""
    spy = SimpleNamespace(started_epochs=[], interrupt_at=None)
    original_method = Trainer._run_epoch

    def run_epoch(self, *args):
        epoch = len(self.history)
        if epoch == spy.interrupt_at:
            raise KeyboardInterrupt
        spy.started_epochs.append(epoch)
        original_method(self, *args)

    monkeypatch.setattr(Trainer, "_run_epoch", run_epoch)
    return spy


@pytest.mark.parametrize(
    ("invalid_mask", "expected_message"),
    [
        (np.zeros((64, 48), bool), "does not fit"),
        (np.tile(np.arange(64, dtype=np.uint8) // 22, (48, 1)), "several classes"),
    ],
    ids=["transposed", "multiclass"],
)
def test_invalid_mask_error_names_file(
    make_segmenter, images, masks, tmp_path, invalid_mask, expected_message
):
    mask_path = tmp_path / "invalid.png"
    Image.fromarray(invalid_mask).save(mask_path)
    with pytest.raises(ValueError, match=rf"invalid\.png.*{expected_message}"):
        make_segmenter().fit(images, [*masks[1:], mask_path])


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_resumed_training_equals_uninterrupted_training(
    make_segmenter, images, masks, epoch_spy, recipe
):
    validation_data = {"X_val": images[:3], "y_val": masks[:3]}
    segmenter = make_segmenter(n_epochs=3, recipe=recipe)
    epoch_spy.interrupt_at = 1
    with pytest.raises(KeyboardInterrupt):
        segmenter.fit(images, masks, **validation_data)
    epoch_spy.interrupt_at = None
    segmenter.fit(images, masks, **validation_data)
    segmenter.fit(images, masks, **validation_data)  # A cache hit.
    assert epoch_spy.started_epochs == [0, 1, 2]
    expected = make_segmenter(n_epochs=3, recipe=recipe, cache=False)
    expected.fit(images, masks, **validation_data)
    assert segmenter.weights_digest_ == expected.weights_digest_
    assert segmenter.history_[-1]["loss"] == expected.history_[-1]["loss"]


def test_checkpoint_is_not_reused_for_other_inputs(make_segmenter, images, masks, epoch_spy):
    epoch_spy.interrupt_at = 1
    for params, X, y in [
        ({}, images, masks),
        ({}, images, np.roll(masks, 1, axis=2)),
        ({}, 255 - images, masks),
        ({"random_state": 1}, images, masks),
        ({"learning_rate": 0.01}, images, masks),
    ]:
        with pytest.raises(KeyboardInterrupt):
            make_segmenter(**params).fit(X, y)
    assert epoch_spy.started_epochs == [0] * 5


def test_weights_of_best_epoch_are_kept(make_segmenter, images, masks, monkeypatch):
    validation_scores = iter([0.1, 0.9, 0.5])
    weights_by_epoch = []

    def record_weights(self, network):
        weights_by_epoch.append(to_arrays(network))
        return next(validation_scores)

    monkeypatch.setattr(SegmentationTask, "compute_validation_score", record_weights)
    segmenter = make_segmenter(n_epochs=3).fit(images, masks)
    np.testing.assert_equal(segmenter.weights_, weights_by_epoch[1])
    assert [record["val_score"] for record in segmenter.history_] == [0.1, 0.9, 0.5]


def test_samples_are_drawn_in_proportion_to_sample_weight(images, masks):
    training_set = MaskedImages(images, masks, (48, 64), 1, sample_weight=[0, 3, *[1] * 10])
    task = SegmentationTask(training_set, None, PAPER_AUGMENTATION, CPU)
    sample_indices = task.sample_indices(np.random.default_rng(0), 26)
    assert np.bincount(sample_indices).tolist() == [0, 6, *[2] * 10]


@pytest.mark.parametrize(
    ("sample_weight", "expected_message"),
    [
        ([1, 2], r"sample_weight must have shape \(12,\); got \(2,\)"),
        ([-1, *[1] * 11], "sample_weight must be non-negative.*got minimum -1"),
        ([0] * 12, "sample_weight must be non-negative.*sum 0"),
    ],
)
def test_invalid_sample_weight_is_rejected(
    make_segmenter, images, masks, sample_weight, expected_message
):
    with pytest.raises(ValueError, match=expected_message):
        make_segmenter().fit(images, masks, sample_weight=sample_weight)


def test_nan_loss_stops_training(make_segmenter, images, masks):
    with pytest.raises(FloatingPointError, match=r"NaN.*learning_rate"):
        make_segmenter(learning_rate=1e30, n_epochs=5).fit(images, masks)


def test_mixed_precision_trains_on_single_image(make_segmenter, images, masks):
    segmenter = make_segmenter(precision="bfloat16").fit(images[:1], masks[:1])
    assert 0 <= segmenter.score(images, masks) <= 1


def test_rotation_preserves_aspect_ratio():
    y, x = np.indices((96, 160))
    disk_masks = torch.tensor(np.hypot(y - 47.5, x - 79.5) < 20).float().expand(16, 1, -1, -1)
    torch.manual_seed(0)
    for [augmented_mask] in apply_random_affine(disk_masks, PAPER_AUGMENTATION):
        coordinates = np.nonzero(augmented_mask.numpy() > 0.5)
        min_variance, max_variance = np.linalg.eigvalsh(np.cov(coordinates))
        assert max_variance / min_variance < 1.05
