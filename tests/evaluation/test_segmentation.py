import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator

from skfuse.evaluation import evaluate, write_report
from skfuse.evaluation._statistics.scores import compute_mean_scores
from skfuse.io import read_image
from skfuse.metrics import mask_scores


class ThresholdSegmenter(BaseEstimator):
    """Segments the pixels that are darker than `fraction` of the image's mean."""

    def __init__(self, fraction=0.9):
        self.fraction = fraction

    def fit(self, X, y):
        self.fitted_ = True
        return self

    def predict(self, X):
        gray_images = [read_image(image).mean(axis=2) for image in X]
        return [gray < self.fraction * gray.mean() for gray in gray_images]


def test_segmenter_scores_and_report_match_the_mask_metrics(lesions, paths, tmp_path):
    options = {"groups": lesions.groups, "subgroups": {"dx": lesions.target}, "cv": 3}
    result = evaluate(
        ThresholdSegmenter(), paths, lesions.masks, param_grid={"fraction": [0.2, 0.9]}, **options
    )
    assert result.best_params == [{"fraction": 0.9}] * 3
    expected = pd.DataFrame(
        mask_scores(lesions.masks, ThresholdSegmenter().predict(paths), average=False)
    )
    pd.testing.assert_frame_equal(result.predictions[expected.columns], expected)
    np.testing.assert_allclose(result.scores["estimate"], expected.mean())
    subgroup_dice = result.subgroup_scores.loc[("dx", "even", "dice", ""), "estimate"]
    assert subgroup_dice == pytest.approx(expected["dice"][lesions.target == "even"].mean())
    sorted_indices = expected["jaccard"].sort_values().index
    assert list(result.outlines) == [*sorted_indices[:6], *sorted_indices[-6:]]
    for show_images in (False, True):
        write_report(result, tmp_path / "report.html", show_images=show_images)
        page = (tmp_path / "report.html").read_text()
        assert page.count("data:image/jpeg") == 12
        assert (f"{sorted_indices[0]}.png" in page) == show_images
    result.to_csv(tmp_path / "rows.csv")
    assert pd.read_csv(tmp_path / "rows.csv").shape == (60, 11)


def test_segmenter_is_cross_validated_on_mask_files(make_segmenter, lesions, tmp_path):
    files = [str(tmp_path / f"{index}.png") for index in range(12)]
    for mask, file in zip(lesions.masks, files, strict=False):
        Image.fromarray(mask).save(file)
    result = evaluate(
        make_segmenter(), lesions.images[:12], files, groups=lesions.groups[:12], cv=2
    )
    assert (result.predictions.groupby("lesion")["fold"].nunique() == 1).all()
    assert 0 < result.scores.loc[("jaccard", ""), "estimate"] < 1


def test_frozen_segmenter_is_tested_only_on_unseen_images(segmenter, lesions):
    X = lesions.images
    y = lesions.masks
    options = {"groups": "independent", "cv": 2}
    result = evaluate(FrozenEstimator(segmenter), X[48:], y[48:], **options)
    assert result.scores.loc[("jaccard", ""), "estimate"] == pytest.approx(
        segmenter.score(X[48:], y[48:])
    )
    with pytest.raises(ValueError, match="training images"):
        evaluate(FrozenEstimator(segmenter), X[40:], y[40:], **options)


def test_evaluate_rejects_a_missing_mask(segmenter, lesions):
    masks = np.array(["a.png", None, "b.png"])
    with pytest.raises(ValueError, match="none for 1 rows"):
        evaluate(clone(segmenter), lesions.images[:3], masks, groups="independent", cv=2)


def test_intervals_cover_the_mean_with_repeated_groups():
    rng = np.random.default_rng(0)
    covered_count = 0
    for _ in range(200):
        groups = np.arange(60).repeat(rng.integers(1, 4, 60))
        image_scores = pd.DataFrame({"jaccard": rng.beta(8, 2, 60)[groups]})
        [(_, low, high)] = compute_mean_scores(image_scores, groups, 200, 0).to_numpy()
        if low < 0.8 < high:
            covered_count += 1
    assert 0.9 <= covered_count / 200 <= 0.98
