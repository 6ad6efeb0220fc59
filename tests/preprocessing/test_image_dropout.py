"""Augmentation of several image columns, and missing images."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import FunctionTransformer

from skfuse import FeatureConcat, FusedClassifier, ImageAugmenter
from skfuse._images.references import as_ref
from skfuse.pipeline import Pipeline

COLUMNS = ["first", "second"]


def make_frame(labels, has_second, seed=0):
    """Return a frame of noisy 4x4 images, whose brightness depends on the boolean `labels`."""
    noise = np.random.default_rng(seed).normal(120, 20, (2, len(labels), 4, 4, 3))
    first_images, second_images = (noise + 5 * labels[:, None, None, None]).astype(np.uint8)
    frame = pd.DataFrame({"first": list(first_images), "second": list(second_images)})
    return frame.assign(second=frame["second"].where(has_second))


def flatten_pixels(images):
    return pd.DataFrame([as_ref(image).source.ravel() for image in images], dtype=float)


def make_model():
    transformers = [
        (
            name,
            FeatureConcat([("pixels", FunctionTransformer(flatten_pixels))], allow_missing=True),
            name,
        )
        for name in COLUMNS
    ]
    features = ColumnTransformer(transformers).set_output(transform="pandas")
    augmenter = ImageAugmenter(max_views=0, column=COLUMNS)
    return Pipeline([("views", augmenter), ("features", features), ("clf", FusedClassifier())])


def test_every_image_column_is_augmented():
    labels = np.arange(4) < 2
    augmenter = ImageAugmenter(min_views=1, max_views=1, column=COLUMNS, dropout=0)
    frame, _ = augmenter.fit_resample(make_frame(labels, np.arange(4) > 0), labels)
    assert frame["second"].isna().tolist() == [True, False, False, False] * 2
    assert all(ref.operations for ref in frame[5:].to_numpy().ravel())


def test_missing_fraction_is_equal_in_the_classes_of_each_source():
    rows = np.arange(120)
    labels = rows % 2 == 0
    sources = np.where(rows < 80, "paired", "single")
    has_second = (rows < 80) & ~(labels & (rows < 40))
    augmenter = ImageAugmenter(max_views=0, column=COLUMNS)
    frame, y = augmenter.fit_resample(make_frame(labels, has_second), labels, sources)
    fractions = frame["second"].isna().groupby([sources[augmenter.sample_indices_], y]).mean()
    assert fractions.tolist() == [0.5, 0.5, 1, 1]


def test_class_without_second_images_warns():
    labels = np.arange(40) < 20
    with pytest.warns(UserWarning, match="0% of the class False and 100% of the class True"):
        ImageAugmenter(column=COLUMNS).fit_resample(make_frame(labels, labels), labels)


def test_missing_image_does_not_become_a_shortcut():
    rows = np.arange(400)
    labels = rows % 2 == 0
    has_second = ~labels | (rows % 5 < 2)
    model = make_model().fit(make_frame(labels, has_second), labels, groups=rows)
    test_frame = make_frame(labels, np.zeros(400, bool), seed=1)
    assert model.predict(test_frame).mean() == pytest.approx(0.5, abs=0.1)
