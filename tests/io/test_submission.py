"""Submission files for the ISIC challenge."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from skfuse.io import write_isic_classification, write_isic_segmentation

CLASSES = ["akiec", "bcc", "bkl", "df", "mel", "nv", "vasc"]
MILK10K_CLASSES = sorted([*CLASSES, "ben_oth", "inf", "mal_oth", "sccka"])
LESION_IDS = ["IL_0000001", "IL_0000002"]


def write_and_read(directory, images, probabilities, classes, **options):
    write_isic_classification(directory / "out.csv", images, probabilities, classes, **options)
    return pd.read_csv(directory / "out.csv", index_col=0)


@pytest.fixture
def submission(tmp_path):
    images = ["a/ISIC_0035067.jpg", "ISIC_0035069"]
    probabilities = [np.eye(7)[4], [0.5, 0.5, 0, 0, 0, 0, 0]]
    write_isic_classification(tmp_path / "task3.csv", images, probabilities, CLASSES)
    return pd.read_csv(tmp_path / "task3.csv", index_col="image")


def test_classification_has_the_columns_and_rows_that_the_scorer_requires(submission):
    assert list(submission.columns) == ["MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC"]
    assert list(submission.index) == ["ISIC_0035067", "ISIC_0035069", "ISIC_0035068"]


def test_classification_resolves_ties_to_the_first_class(submission):
    assert list(submission.idxmax(axis=1))[:2] == ["MEL", "AKIEC"]
    is_row_maximum = submission.eq(submission.max(axis=1), axis=0)
    assert (is_row_maximum.sum(axis=1) == 1).all()


def test_classification_rejects_repeated_image_ids(tmp_path):
    images = ["a/x.jpg", "b/X.png"]
    with pytest.raises(ValueError, match="2 images are named"):
        write_isic_classification(tmp_path / "task3.csv", images, np.eye(7)[:2], CLASSES)


@pytest.mark.parametrize(
    "images",
    [
        LESION_IDS,
        ["input/IL_0000001/ISIC_0000009.jpg", "input/IL_0000002/ISIC_0000008.jpg"],
        pd.DataFrame({"dermoscopic": ["a.jpg", "b.jpg"], "lesion_id": LESION_IDS}),
    ],
    ids=["ids", "paths", "frame"],
)
def test_milk10k_submission_has_a_row_for_each_lesion(tmp_path, images):
    submission = write_and_read(tmp_path, images, np.eye(11)[:2], MILK10K_CLASSES)
    assert submission.index.name == "lesion_id"
    assert list(submission.columns) == [name.upper() for name in MILK10K_CLASSES]
    assert submission.idxmax(axis=1).to_dict() == {"IL_0000001": "AKIEC", "IL_0000002": "BCC"}


@pytest.mark.parametrize(
    ("images", "message"),
    [(["a/ISIC_1.jpg", "a/ISIC_2.jpg"], "must be lesion ids"), (["IL_1", "IL_1"], "2 rows")],
)
def test_milk10k_submission_requires_distinct_lesion_ids(tmp_path, images, message):
    with pytest.raises(ValueError, match=message):
        write_and_read(tmp_path, images, np.eye(11)[:2], MILK10K_CLASSES)


def test_milk10k_submission_keeps_scores_that_do_not_sum_to_one(tmp_path):
    scores = np.random.default_rng(0).random((2, 11))
    submission = write_and_read(tmp_path, LESION_IDS, scores, MILK10K_CLASSES)
    np.testing.assert_allclose(submission, scores)


def test_milk10k_submission_warns_about_lesions_without_a_prediction(tmp_path):
    probabilities = [np.eye(11)[0], np.full(11, 1 / 11)]
    with pytest.warns(UserWarning, match="1 of 2 lesions"):
        write_and_read(tmp_path, LESION_IDS, probabilities, MILK10K_CLASSES)


def test_isic2019_submission_matches_synonyms_and_adds_the_unknown_class(tmp_path):
    classes = ["ACK", "bcc", "bkl", "df", "Melanoma", "nevus", "scc", "vasc"]
    submission = write_and_read(tmp_path, ["a", "b"], np.eye(8)[[0, 4]], classes)
    assert ",".join(submission.columns) == "MEL,NV,BCC,AK,BKL,DF,VASC,SCC,UNK"
    assert list(submission.idxmax(axis=1)) == ["AK", "MEL"]
    assert list(submission["UNK"]) == [0, 0]


def test_named_challenge_sums_subtypes_and_fills_other_classes(tmp_path):
    classes = ["mel", "sk", "solar lentigo"]
    submission = write_and_read(tmp_path, ["a"], [[0.25, 0.25, 0.5]], classes, challenge="isic2018")
    assert list(submission.loc["a"]) == [0.25, 0, 0, 0, 0.75, 0, 0]


@pytest.mark.parametrize(
    ("challenge", "message"), [(None, "those of a challenge"), ("isic2018", "'benign' belongs")]
)
def test_classes_outside_the_challenge_are_rejected(tmp_path, challenge, message):
    with pytest.raises(ValueError, match=message):
        write_and_read(tmp_path, ["a"], [[1, 0]], ["benign", "mel"], challenge=challenge)


def test_segmentation_writes_grayscale_masks(paths, lesions, tmp_path):
    write_isic_segmentation(tmp_path / "output", paths[:1], [lesions.masks[0].astype(np.uint8)])
    pixels = np.asarray(Image.open(tmp_path / "output/0_segmentation.png"))
    np.testing.assert_array_equal(pixels, 255 * lesions.masks[0])


def test_segmentation_rejects_a_mask_of_another_shape(paths, tmp_path):
    with pytest.raises(ValueError, match=r"0\.png"):
        write_isic_segmentation(tmp_path / "output", paths[:1], [np.ones((5, 7), bool)])


def test_segmentation_does_not_overwrite_an_input_mask(tmp_path):
    write_isic_segmentation(tmp_path, ["a"], [np.eye(4, dtype=bool)])
    with pytest.raises(ValueError, match="already an input"):
        write_isic_segmentation(tmp_path, ["a"], [tmp_path / "a_segmentation.png"])
