"""The checks for confounding by source, image size and device."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

from skfuse._images.references import as_refs
from skfuse.evaluation._confounding.confounders import collect_confounders
from skfuse.evaluation._confounding.result import measure_confounding
from skfuse.evaluation._statistics.predictions import Predictions

LABELS = np.array(["mel", "nv"] * 60)


def measure(labels=LABELS, *, images=(), sources=None, groups=None, melanoma_scores=None):
    groups = np.arange(len(labels)) if groups is None else groups
    if melanoma_scores is None:
        melanoma_scores = (labels == "mel").astype(float)
    probabilities = pd.DataFrame({"mel": melanoma_scores, "nv": 1 - melanoma_scores})
    predicted = probabilities.idxmax(axis=1).to_numpy()
    predictions = Predictions(labels, predicted, probabilities, groups)
    confounders = collect_confounders(images, len(labels), sources)
    return measure_confounding(confounders, labels, groups, predictions, n_resamples=100, seed=0)


def make_images(widths):
    return as_refs([np.zeros((8, width, 3), np.uint8) for width in widths])


def encode_jpeg(camera_model):
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = camera_model
    stream = io.BytesIO()
    Image.new("RGB", (8, 8)).save(stream, "JPEG", exif=exif)
    return stream.getvalue()


def test_size_that_predicts_label_gives_warning():
    is_wide = (LABELS == "mel") & (np.arange(120) < 72)
    confounding = measure(images=[make_images(np.where(is_wide, 12, 8))])
    assert confounding.label_scores.loc[("image size", "mel"), "estimate"] == pytest.approx(
        0.8, abs=0.07
    )
    [warning] = confounding.warnings
    assert warning.startswith("The image size alone predicts")


def test_size_of_second_image_column_is_checked():
    columns = [make_images([8] * 120), make_images(np.where(LABELS == "mel", 12, 8))]
    assert measure(images=columns).warnings


def test_device_is_read_from_exif():
    images = as_refs([encode_jpeg("A" if label == "mel" else "B") for label in LABELS])
    assert measure(images=[images]).label_scores.loc[("device", "mel"), "estimate"] == 1


def test_constant_variables_give_empty_tables():
    confounding = measure(images=[make_images([8] * 120)], sources=["clinic"] * 120)
    assert confounding.label_scores.empty
    assert confounding.stratum_scores.empty
    assert confounding.warnings == []


@pytest.mark.parametrize("seed", range(5))
def test_independent_variables_give_no_warning(seed):
    rng = np.random.default_rng(seed)
    images = make_images(rng.integers(8, 60, 120))
    assert measure(images=[images], sources=rng.integers(3, size=120)).warnings == []


def test_size_that_identifies_only_the_lesion_gives_no_warning():
    groups = np.repeat(np.arange(30), 8)
    widths = 8 + np.random.default_rng(0).permutation(30)[groups]
    assert measure(LABELS[groups], images=[make_images(widths)], groups=groups).warnings == []


def test_coarse_labels_in_one_source_give_no_warning():
    sources = np.repeat(["a", "b"], 60)
    labels = np.where((sources == "b") & (LABELS == "nv"), "benign", LABELS)
    assert measure(labels, sources=sources).warnings == []


def test_model_that_recognizes_source_scores_at_chance_within_it():
    sources = np.where((LABELS == "mel") ^ (np.arange(120) < 20), "a", "b")
    scores = measure(sources=sources, melanoma_scores=(sources == "a") * 1.0).stratum_scores
    assert scores["estimate"].tolist() == [0.5, 0.5]
    assert scores["change"].to_numpy() == pytest.approx(0.5 - 5 / 6)
    assert (scores["change_high"] < 0).all()


def test_class_with_fewer_than_five_lesions_is_omitted():
    labels = np.where(np.arange(120) < 4, "df", LABELS)
    scores = measure(labels, sources=np.arange(120) // 60).label_scores
    assert scores.index.get_level_values("class").tolist() == ["mel", "nv"]


def test_sources_of_wrong_length_are_rejected():
    with pytest.raises(ValueError, match="sources has 2 values, but there are 120 samples"):
        measure(sources=["a", "b"])
