import numpy as np

from skfuse.datasets import make_lesions


def test_default_seed_gives_identical_images(lesions):
    np.testing.assert_array_equal(make_lesions(60, image_size=(48, 64)).images, lesions.images)


def test_each_lesion_has_one_class(lesions):
    assert lesions.frame.groupby("lesion_id")["dx"].nunique().max() == 1


def test_some_lesions_have_several_images(lesions):
    assert 30 < len(set(lesions.groups)) < 55


def test_small_data_set_has_every_class():
    assert len(set(make_lesions(30, n_classes=7, image_size=16).target)) == 7


def test_masked_region_is_darker_than_the_skin(lesions):
    for image, mask in zip(lesions.images, lesions.masks, strict=True):
        assert image[mask].mean() < image[~mask].mean() - 20
