"""A few near-duplicates of training images are excluded; a training file is always an error."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skfuse.datasets import make_lesions
from skfuse.evaluation import recalibrate, validate


@pytest.fixture
def model(cnn, lesions):
    return make_pipeline(cnn, LogisticRegression()).fit(lesions.images, lesions.target)


@pytest.fixture(scope="module")
def external():
    return make_lesions(120, image_size=(48, 64), random_state=5)


def replace_first_images(external, images):
    return [*images, *external.images[len(images) :]]


def test_validate_excludes_one_near_duplicate(model, lesions, external):
    X = replace_first_images(external, [np.fliplr(lesions.images[0])])
    with pytest.warns(UserWarning, match="1 of the 120 images.*excluded"):
        result = validate(model, X, external.target, groups="independent", n_resamples=2)
    assert len(result.predictions) == 119
    assert result.facts["Overlap"].startswith("Excluded: 1 image")


def test_recalibrate_excludes_one_near_duplicate(model, lesions, external):
    X = replace_first_images(external, [np.fliplr(lesions.images[0])])
    with pytest.warns(UserWarning, match="excluded"):
        actual = recalibrate(model, X, external.target, groups="independent")
    expected = recalibrate(model, X[1:], external.target[1:], groups="independent")
    np.testing.assert_allclose(actual.offsets_, expected.offsets_)


def test_validate_rejects_one_training_image(model, lesions, external):
    X = replace_first_images(external, lesions.images[:1])
    with pytest.raises(ValueError, match="training images"):
        validate(model, X, external.target, groups="independent")


def test_validate_rejects_near_duplicates_above_one_percent(model, lesions, external):
    X = replace_first_images(external, lesions.images[:3, :, ::-1])
    with pytest.raises(ValueError, match="training images"):
        validate(model, X, external.target, groups="independent")
