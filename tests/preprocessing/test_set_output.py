import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator

from skfuse import ImageAugmenter, ImagePreprocessor, LesionCropper
from skfuse.pipeline import Pipeline


@pytest.mark.parametrize("step_class", [ImageAugmenter, ImagePreprocessor, LesionCropper])
def test_pandas_output_skips_image_steps(step_class, cnn, segmenter, lesions):
    step = step_class(FrozenEstimator(segmenter)) if step_class is LesionCropper else step_class()
    assert step.set_output(transform="pandas") is step
    pipeline = Pipeline([("images", step), ("cnn", cnn)]).set_output(transform="pandas")
    features = pipeline.fit_transform(lesions.images[:4], np.arange(4) % 2)
    assert isinstance(features, pd.DataFrame)
    assert len(features) == 4
