"""Validation of a set of ground-truth masks."""

import numpy as np
import pytest

from skfuse.metrics import mask_scores


@pytest.mark.parametrize(
    ("corrupt_masks", "message"),
    [
        (lambda masks: masks / 255, "All 6 true masks read as empty"),
        (np.invert, "6 of 6 masks look inverted"),
        (np.ones_like, "6 of 6 masks look inverted"),
        (lambda masks: [*masks[:5], ~masks[5]], "1 of 6 masks look inverted.*row 5"),
    ],
    ids=["all_empty", "all_inverted", "all_full", "one_inverted"],
)
def test_fit_rejects_implausible_masks(make_segmenter, lesions, corrupt_masks, message):
    y = corrupt_masks(np.stack(lesions.masks[:6]))
    with pytest.raises(ValueError, match=message):
        make_segmenter().fit(lesions.images[:6], y)


def test_fit_accepts_one_empty_and_one_full_mask(make_segmenter, lesions):
    masks = np.stack(lesions.masks[:4])
    masks[0] = False
    masks[1] = True
    segmenter = make_segmenter(n_epochs=1).fit(lesions.images[:4], masks)
    assert len(segmenter.history_) == 1


def test_mask_scores_rejects_all_empty_true_masks(lesions):
    masks = np.stack(lesions.masks[:3])
    with pytest.raises(ValueError, match="read as empty"):
        mask_scores(masks / 255, np.zeros_like(masks))


def test_mask_scores_accepts_all_empty_predicted_masks(lesions):
    masks = np.stack(lesions.masks[:3])
    assert mask_scores(masks, np.zeros_like(masks))["jaccard"] == 0
