from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from skfuse import FeatureConcat, FusedClassifier, ImageAugmenter
from skfuse._preprocessing.augmentations import DomainShift, JpegCompression
from skfuse.io import read_image
from skfuse.model_selection import LesionKFold

imblearn = pytest.importorskip("imblearn")
LABELS = np.repeat(["a", "b", "c"], [12, 6, 2])


def has_operation(image_refs, operation_class):
    """Return, for each image, whether it has an operation of exactly this class."""
    return np.array([operation_class in map(type, ref.operations) for ref in image_refs])


def compute_view_digests(paths, indices, **params):
    """Resample the images at `indices`, and return the digests of the outputs for image 19."""
    image_refs, _ = ImageAugmenter(**params).fit_resample(np.array(paths)[indices], LABELS[indices])
    return [image_ref.digest for image_ref in image_refs if image_ref.source == paths[19]]


def test_minority_classes_get_more_augmentations(paths):
    image_refs, labels = ImageAugmenter().fit_resample(paths[:20], LABELS)
    source_indices = [paths.index(image_ref.source) for image_ref in image_refs]
    distinct_images = {read_image(image_ref).tobytes() for image_ref in image_refs}
    assert Counter(labels) == {"a": 12, "b": 12, "c": 8}
    assert list(LABELS[source_indices]) == list(labels)
    assert len(distinct_images) == len(image_refs)


def test_min_views_applies_to_majority_class(paths):
    augmenter = ImageAugmenter(min_views=1).fit(paths[:20], LABELS)
    assert augmenter.n_views_ == {"a": 1, "b": 3, "c": 3}


def test_augmentation_depends_only_on_seed_image_and_view_index(paths):
    expected = compute_view_digests(paths, np.arange(20))
    assert compute_view_digests(paths, [19, 1, 0]) == expected[:2]
    assert compute_view_digests(paths, np.arange(20), random_state=1)[1:] != expected[1:]


def test_zero_strength_augmentation_is_identity(lesions):
    augmenter = ImageAugmenter(min_views=1, rotation=0, scale=0, flip=False)
    image_refs, _ = augmenter.fit_resample(lesions.images[:2], [0, 1])
    augmented_images = [read_image(image_ref) for image_ref in image_refs[2:]]
    np.testing.assert_array_equal(augmented_images, lesions.images[:2])


def test_other_columns_stay_aligned_with_images(paths):
    table = pd.DataFrame({"file": paths[:20], "age": range(20)})
    resampled_table, _ = ImageAugmenter(column="file").fit_resample(table, LABELS)
    source_indices = [paths.index(image_ref.source) for image_ref in resampled_table["file"]]
    assert source_indices == list(resampled_table["age"])


def test_augmentations_are_embedded_once_and_only_in_fit(cnn, paths, lesions, embedded):
    augmenter = ImageAugmenter(min_views=1, max_views=1)
    pipeline = imblearn.pipeline.make_pipeline(augmenter, cnn, FusedClassifier())
    cv = LesionKFold(3)
    cross_val_score(
        pipeline, paths, lesions.target, groups=lesions.groups, cv=cv, error_score="raise"
    )
    assert sum(embedded) == 2 * len(paths)
    assert len(pipeline.fit(paths, lesions.target).predict(paths[:3])) == 3


def test_smote_preserves_blocks_and_cancels_class_weight(cnn, vit, paths, lesions):
    features = FeatureConcat([("cnn", cnn), ("vit", vit)])
    sampler = imblearn.over_sampling.SMOTE(random_state=0)
    pipeline = imblearn.pipeline.make_pipeline(features, sampler, FusedClassifier(fusion="late"))
    unweighted_pipeline = clone(pipeline).set_params(fusedclassifier__class_weight=None)
    actual = pipeline.fit(paths, lesions.target).predict_proba(paths)
    expected = unweighted_pipeline.fit(paths, lesions.target).predict_proba(paths)
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert list(pipeline[-1].block_weights_) == ["cnn", "vit"]


def test_recaptured_fraction_is_equal_in_all_classes():
    images = np.random.default_rng(0).integers(256, size=(450, 2, 2, 3), dtype=np.uint8)
    augmenter = ImageAugmenter(max_views=1, recapture=0.5)
    image_refs, labels = augmenter.fit_resample(images, [0] * 400 + [1] * 50)
    has_domain_shift = has_operation(image_refs, DomainShift)
    is_recaptured = has_domain_shift | has_operation(image_refs, JpegCompression)
    for label in (0, 1):
        shifted_fraction = has_domain_shift[is_recaptured & (labels == label)].mean()
        assert shifted_fraction == pytest.approx(0.3, abs=0.12)
    assert is_recaptured[labels == 0].mean() == pytest.approx(0.5, abs=0.06)
    assert list(is_recaptured[labels == 1]) == [False] * 50 + [True] * 50
    assert list(augmenter.altered_) == list(is_recaptured)


@pytest.mark.parametrize("shape", [(48, 64), (1, 1), (3, 2000), (700, 1000)])
def test_recapture_preserves_size_and_channel_order(shape):
    images = [np.full((*shape, 3), (200 + index, 110, 40), np.uint8) for index in range(24)]
    image_refs, _ = ImageAugmenter(recapture=1).fit_resample(images, [0, 1] * 12)
    output_images = [read_image(image_ref) for image_ref in image_refs]
    assert {image.shape for image in output_images} == {(*shape, 3)}
    channel_means = np.mean(output_images, axis=(0, 1, 2))
    assert (np.diff(channel_means) < -30).all()
    compressed_images = [
        image_ref.operations[-1](image) for image_ref, image in zip(image_refs, images, strict=True)
    ]
    mean_changes = np.abs(np.subtract(compressed_images, images, dtype=float)).mean(axis=(1, 2, 3))
    has_domain_shift = has_operation(image_refs, DomainShift)
    assert mean_changes[~has_domain_shift].max() < 3 < mean_changes[has_domain_shift].mean()
    np.testing.assert_array_equal(read_image(image_refs[0]), output_images[0])
