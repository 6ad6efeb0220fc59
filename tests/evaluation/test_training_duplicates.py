"""A fitted model detects duplicates of its training images."""

import io
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image, ImageEnhance
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skfuse import FeatureConcat, FineTunedClassifier, HybridSegmenter, LesionCropper, load, save
from skfuse._duplicates.fingerprints import FINGERPRINT_DTYPE, is_complete
from skfuse._images.references import as_refs
from skfuse._persistence import encoder
from skfuse.evaluation import evaluate, recalibrate, validate
from skfuse.evaluation._cross_validation.leakage import Overlap, check_no_overlap, find_overlap

OPTIONS = {"groups": "independent", "n_resamples": 2}
TRAIN_COUNT = 30


def encode_image(image, image_format, **options):
    stream = io.BytesIO()
    image.save(stream, image_format, **options)
    return stream.getvalue()


ALTERATIONS = {
    "reformatted": lambda image: encode_image(image, "BMP"),
    "recompressed": lambda image: encode_image(image, "JPEG", quality=90),
    "resized": lambda image: image.resize((150, 100)),
    "flipped": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "rotated": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.1),
}


def flip_images(images):
    return [image[:, ::-1] for image in images]


def match_images(model, images, **options):
    overlap = find_overlap(model, as_refs(images), **options)
    return np.any(list(overlap.masks.values()), axis=0).tolist()


@pytest.fixture
def unfitted_model(cnn):
    return make_pipeline(cnn, LogisticRegression())


@pytest.fixture
def model(unfitted_model, paths, lesions):
    return unfitted_model.fit(paths[:TRAIN_COUNT], lesions.target[:TRAIN_COUNT])


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_duplicates_match_and_other_images_do_not(model, lesions, alteration):
    images = [ALTERATIONS[alteration](Image.fromarray(image)) for image in lesions.images]
    assert match_images(model, images) == [True] * 30 + [False] * 30


def test_validate_rejects_one_duplicate_among_new_images(model, lesions):
    with pytest.raises(ValueError, match=r"1 of the 31 images.*duplicates"):
        validate(model, flip_images(lesions.images[29:]), lesions.target[29:], **OPTIONS)


def test_drop_seen_excludes_duplicates(model, lesions):
    images = flip_images(lesions.images[27:])
    result = validate(model, images, lesions.target[27:], drop_seen=True, **OPTIONS)
    assert list(result.predictions["image"]) == list(range(3, 33))
    assert result.facts["Overlap"].startswith("Excluded: 3 images")
    assert "or brightened duplicate" in result.facts["Overlap"]


def test_find_copies_false_accepts_near_duplicates_and_reports_that(model, lesions):
    images = flip_images(lesions.images)
    result = validate(model, images, lesions.target, find_copies=False, **OPTIONS)
    assert "near-duplicates and other images" in result.facts["Overlap"]


def test_find_copies_false_rejects_equal_pixels(model, lesions):
    with pytest.raises(ValueError, match="30 of the 60 images"):
        validate(model, lesions.images, lesions.target, find_copies=False, **OPTIONS)


@pytest.mark.parametrize("shape", [(5, 7), (64, 64), (1100, 1200)], ids=str)
def test_uniform_images_match_only_by_equal_pixels(unfitted_model, shape):
    files = [encode_image(Image.new("RGB", shape, (red, 0, 0)), "JPEG") for red in (0, 90, 200)]
    model = unfitted_model.fit(files[:2], [0, 1])
    images = [np.asarray(Image.open(io.BytesIO(file))) for file in files]
    assert match_images(model, images) == [True, True, False]


def test_large_jpeg_matches_its_pixels_but_not_its_flip_without_find_copies(
    unfitted_model, lesions
):
    images = [Image.fromarray(image).resize((1400, 1100)) for image in lesions.images[:2]]
    files = [encode_image(image, "JPEG") for image in images]
    model = unfitted_model.fit(files, [0, 1])
    pixels = np.asarray(Image.open(io.BytesIO(files[0])))
    assert match_images(model, [pixels, pixels[:, ::-1]], find_copies=False) == [True, False]


def test_cropped_training_images_are_detected_by_their_sources(cnn, segmenter, lesions):
    cropper = LesionCropper(FrozenEstimator(segmenter), margin=0)
    crops = cropper.fit_transform(lesions.images[48:54])
    model = make_pipeline(cnn, LogisticRegression()).fit(crops, [0, 1] * 3)
    assert match_images(model, flip_images(lesions.images[48:])) == [True] * 6 + [False] * 6


def test_segmenter_detects_duplicates(segmenter, lesions):
    assert match_images(segmenter, flip_images(lesions.images)) == [True] * 48 + [False] * 12


def test_bundled_segmenter_has_complete_fingerprints_and_adds_adapted_ones(lesions):
    segmenter = HybridSegmenter.pretrained().adapt(lesions.images[:2], lesions.masks[:2])
    assert len(segmenter._training_fingerprints) == 2002
    assert is_complete(segmenter._training_fingerprints)
    assert match_images(segmenter, flip_images(lesions.images[:3])) == [True, True, False]


def test_fine_tuned_networks_detect_duplicates_from_both_trainings(cnn, lesions):
    labels = [0, 1] * 3
    first_model = FineTunedClassifier(cnn, n_epochs=1).fit(lesions.images[:6], labels)
    second_model = FineTunedClassifier(start_from=FrozenEstimator(first_model), n_epochs=1)
    embedder = second_model.fit(lesions.images[6:12], labels).as_embedder()
    assert match_images(embedder, flip_images(lesions.images[:14])) == [True] * 12 + [False] * 2


def test_recalibrate_rejects_duplicates_of_training_images(model, lesions):
    with pytest.raises(ValueError, match="30 of the 60 images"):
        recalibrate(model, flip_images(lesions.images), lesions.target, groups="independent")


def test_recalibrated_model_detects_duplicates_of_local_images(model, lesions):
    local_model = recalibrate(
        model, lesions.images[30:55], lesions.target[30:55], groups="independent"
    )
    assert match_images(local_model, flip_images(lesions.images)) == [True] * 55 + [False] * 5


def test_evaluate_rejects_duplicates_of_a_frozen_steps_training_images(
    unfitted_model, segmenter, lesions
):
    pipeline = make_pipeline(LesionCropper(FrozenEstimator(segmenter)), unfitted_model)
    with pytest.raises(ValueError, match="48 of the 60 images"):
        evaluate(pipeline, flip_images(lesions.images), lesions.target, cv=2, **OPTIONS)


def test_evaluate_accepts_near_duplicates_without_find_copies(unfitted_model, segmenter, lesions):
    pipeline = make_pipeline(LesionCropper(FrozenEstimator(segmenter)), unfitted_model)
    images = flip_images(lesions.images)
    result = evaluate(pipeline, images, lesions.target, cv=2, find_copies=False, **OPTIONS)
    assert len(result.predictions) == 60


def test_model_file_stores_fingerprints_once(cnn, vit, lesions, tmp_path):
    features = FeatureConcat([("cnn", cnn), ("vit", vit)]).fit(lesions.images[:5])
    # A fit in another process gives each block its own array.
    vit_block = features["vit"]
    vit_block._training_fingerprints = vit_block._training_fingerprints.copy()
    save(features, tmp_path / "model.skfuse")
    with ZipFile(tmp_path / "model.skfuse") as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        dtypes = [np.load(io.BytesIO(archive.read(name))).dtype for name in names]
    assert dtypes.count(FINGERPRINT_DTYPE) == 1


def test_loaded_model_detects_duplicates_without_writing_to_the_cache(
    model, lesions, tmp_path, cache_dir
):
    save(model, tmp_path / "model.skfuse")
    expected_files = set(cache_dir.rglob("*"))
    is_match = match_images(load(tmp_path / "model.skfuse"), flip_images(lesions.images))
    assert is_match == [True] * 30 + [False] * 30
    assert set(cache_dir.rglob("*")) == expected_files


@pytest.fixture
def version_3_model(model, tmp_path, monkeypatch):
    """Return `model` after a round trip through a file that has only file digests."""
    model[0]._seen = vars(model[0]).pop("_training_fingerprints")["file_digest"].copy()
    with monkeypatch.context() as patch:
        patch.setattr(encoder, "STATE_VERSION", 3)
        save(model, tmp_path / "model.skfuse")
    return load(tmp_path / "model.skfuse")


def test_version_3_model_matches_its_training_files(version_3_model, paths):
    assert match_images(version_3_model, paths) == [True] * 30 + [False] * 30


def test_version_3_model_reports_that_duplicates_were_not_checked(version_3_model, lesions):
    result = validate(version_3_model, lesions.images[30:], lesions.target[30:], **OPTIONS)
    assert "near-duplicates and other images" in result.facts["Overlap"]


def test_overlap_error_reports_the_estimator_with_the_most_matches():
    masks = {"CalibratedClassifier": np.array([False, True]), "CNNEmbedder": np.ones(2, bool)}
    examples = dict(zip(masks, as_refs(["holdout.jpg", "training.jpg"]), strict=True))
    overlap = Overlap(masks, examples, covers_near_duplicates=True)
    with pytest.raises(ValueError, match=r"2 of the 2 images, such as 'training\.jpg'"):
        check_no_overlap(overlap, "exclude them")
