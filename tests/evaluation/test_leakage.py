import pandas as pd
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from skfuse import FusedClassifier, LesionCropper
from skfuse.datasets import load_image_folder
from skfuse.evaluation import audit_split, evaluate
from skfuse.model_selection import lesion_train_test_split

GROUP_IDS = [f"P{index}" for index in range(20)]
LEAK_COLUMNS = ["kind", "test_row", "train_row"]


def run_evaluate(model, lesions, indices=slice(None)):
    options = {"groups": lesions.groups[indices], "cv": 2, "n_resamples": 2}
    return evaluate(model, lesions.images[indices], lesions.target[indices], **options)


def test_frozen_model_is_tested_only_on_unseen_images(cnn, lesions):
    model = make_pipeline(cnn, FusedClassifier()).fit(lesions.images[:30], lesions.target[:30])
    with pytest.raises(ValueError, match=r"30 of the 60 images.*training images"):
        run_evaluate(FrozenEstimator(model), lesions)
    assert "Frozen parts" in run_evaluate(FrozenEstimator(model), lesions, slice(30, None)).facts


def test_frozen_segmenter_step_rejects_its_training_images(cnn, segmenter, lesions):
    pipeline = make_pipeline(LesionCropper(FrozenEstimator(segmenter)), cnn, FusedClassifier())
    with pytest.raises(ValueError, match=r"48 of the 60 images.*HybridSegmenter"):
        run_evaluate(pipeline, lesions)


def test_frozen_pretrained_embedder_is_not_a_leak(cnn, lesions):
    frozen_cnn = FrozenEstimator(clone(cnn).fit(lesions.images))
    expected = run_evaluate(make_pipeline(cnn, FusedClassifier()), lesions)
    actual = run_evaluate(make_pipeline(frozen_cnn, FusedClassifier()), lesions)
    pd.testing.assert_frame_equal(actual.probabilities, expected.probabilities)


def test_evaluate_follows_the_cache_parameter_of_the_estimator(cnn, lesions, cache_dir, tmp_path):
    for cache in (False, tmp_path / "custom"):
        run_evaluate(make_pipeline(cnn.set_params(cache=cache), FusedClassifier()), lesions)
        assert not cache_dir.exists()
    assert any((tmp_path / "custom").iterdir())


@pytest.fixture
def duplicated_paths(lesions, tmp_path):
    """Return the files of ten images, followed by a resized and rotated duplicate of each."""
    paths = [tmp_path / f"{label}/{index}.png" for label in ("mel", "nv") for index in range(10)]
    for index, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        image = Image.fromarray(lesions.images[index % 10])
        if index >= 10:
            image = image.resize((96, 96)).rotate(90)
        image.save(path)
    return paths


def test_train_test_split_keeps_duplicates_together(duplicated_paths):
    table = pd.DataFrame({"age": 1, "file": duplicated_paths})
    with pytest.warns(UserWarning, match="10 of 20 lesions"):
        train, test = lesion_train_test_split(table, groups=GROUP_IDS)
    assert set(train.index % 10).isdisjoint(test.index % 10)


def test_evaluate_keeps_duplicates_in_one_fold_and_reports_the_group_ids(cnn, duplicated_paths):
    pipeline = make_pipeline(cnn, FusedClassifier())
    with pytest.warns(UserWarning, match="10 of 20 lesions"):
        result = evaluate(pipeline, duplicated_paths, [0, 1] * 10, groups=GROUP_IDS, cv=2)
    predictions = result.predictions
    assert list(predictions["fold"][:10]) == list(predictions["fold"][10:])
    assert list(predictions["lesion"]) == GROUP_IDS
    assert list(predictions["image"][[0, 10]]) == ["mel/0.png", "nv/0.png"]


def test_audit_finds_near_duplicates_and_ids_of_different_types(duplicated_paths):
    split = (duplicated_paths[:2], duplicated_paths[11:13])
    leaks = audit_split(*split, groups_train=[7, 8], groups_test=["9", "8.0"])
    assert leaks[LEAK_COLUMNS].to_numpy().tolist() == [["lesion", 1, 1], ["copy", 0, 1]]
    leaks = audit_split(*split, groups_train=[7, 8], groups_test="independent", find_copies=False)
    assert leaks.empty


def test_audit_finds_shared_lesions_and_identical_images(paths, tmp_path):
    duplicate_path = tmp_path / "duplicate.bmp"
    Image.open(paths[1]).save(duplicate_path)
    test_paths = [paths[2], duplicate_path]
    leaks = audit_split(paths[:2], test_paths, groups_train=[1, 2], groups_test=[1, 3])
    assert leaks[LEAK_COLUMNS].to_numpy().tolist() == [["lesion", 0, 0], ["identical", 1, 1]]
    assert audit_split(paths[:2], paths[2:4], groups_train=[1, 2], groups_test=[3, 4]).empty


def test_audit_matches_patient_ids_across_two_tables(paths, tmp_path):
    (tmp_path / "train.csv").write_text("file,label,patient\n0.png,nv,P2\n1.png,mel,P1\n")
    (tmp_path / "test.csv").write_text("file,label,patient\n2.png,nv,p2\n3.png,mel,P9\n")
    train = load_image_folder(tmp_path, tmp_path / "train.csv")
    test = load_image_folder(tmp_path, tmp_path / "test.csv")
    leaks = audit_split(
        train.images, test.images, groups_train=train.groups, groups_test=test.groups
    )
    assert leaks[["test_row", "train_row"]].to_numpy().tolist() == [[0, 0]]
