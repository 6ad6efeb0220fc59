"""Tests of evaluate on frames with several image columns, and of the text on crops."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skfuse import FeatureConcat, HessianASURFExtractor
from skfuse.evaluation import evaluate
from skfuse.evaluation._result.model_description import describe_model

from .helpers import FAST_OPTIONS


@pytest.fixture
def paired_result(cnn, paths):
    """Evaluate 12 rows. Rows 0 and 1 share their second image, and the last row has none."""
    frame = pd.DataFrame({"first": paths[:12], "second": [paths[12], *paths[12:22], None]})
    transformers = [
        (name, FeatureConcat([("cnn", clone(cnn))], allow_missing=True), name) for name in frame
    ]
    model = make_pipeline(ColumnTransformer(transformers), LogisticRegression())
    with pytest.warns(UserWarning, match="duplicates"):
        return evaluate(model, frame, np.arange(12) // 6, cv=2, verbose=False, **FAST_OPTIONS)


def test_duplicate_in_second_column_joins_lesions(paired_result):
    assert paired_result.lesions[0] == paired_result.lesions[1]


def test_methods_count_images_of_each_column(paired_result):
    assert "first (12 images) and second (11 images)" in paired_result.methods


def test_description_names_crop_and_its_segmenter(cnn):
    blocks = [("cnn", cnn.set_params(crop=True)), ("asurf", HessianASURFExtractor(crop=True))]
    sentences = describe_model(FeatureConcat(blocks))
    assert sum("cropped" in text and "ISIC 2017" in text for text in sentences) == 2
