"""`screen` on batches with unreadable images."""

import io
import tempfile
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from PIL import Image

from skfuse import CNNEmbedder, FamiliarityCheck, FusedClassifier, screen
from skfuse._images import references
from skfuse._images.decoded_image import DecodedImage
from skfuse.evaluation import CalibratedClassifier
from skfuse.pipeline import Pipeline


@pytest.fixture(scope="module")
def model(tiny_weights, lesions):
    cnn = CNNEmbedder(
        "test_resnet", weights=tiny_weights["test_resnet"], image_size=32, cache=False
    )
    steps = [("cnn", cnn), ("familiarity", FamiliarityCheck()), ("clf", FusedClassifier())]
    calibrator = CalibratedClassifier(Pipeline(steps), cv=2, coverage=0.8)
    return calibrator.fit(lesions.images, lesions.target, groups=lesions.groups)


@pytest.fixture(scope="module")
def content(lesions):
    """The content of a JPEG file."""
    stream = io.BytesIO()
    Image.fromarray(lesions.images[0]).save(stream, "JPEG", quality=95)
    return stream.getvalue()


def test_unreadable_images_get_their_own_rows(model, content, tmp_path):
    invalid_images = [
        b"",
        content[:-400],
        io.BytesIO(b"text"),
        tmp_path / "absent.jpg",
        Path(),
        None,
    ]
    table = screen(model, pd.Series([*invalid_images, content], index=list("abcdefg")))
    assert (table["familiarity"][:-1] == "unreadable").all()
    assert table["predicted"][:-1].isna().all()
    assert table["error"][:-1].notna().all()
    assert "absent.jpg" in table.at["d", "error"]
    pd.testing.assert_frame_equal(table[-1:], screen(model, pd.Series([content], index=["g"])))


def test_batch_without_readable_image_has_the_usual_columns(model, content):
    pd.testing.assert_series_equal(screen(model, [b""]).dtypes, screen(model, [content]).dtypes)


def test_readable_batch_is_opened_as_often_as_in_predict(model, content):
    with mock.patch.object(references, "DecodedImage", wraps=DecodedImage) as open_image:
        model.predict([content])
        expected_count = open_image.call_count
        open_image.reset_mock()
        screen(model, [content])
    assert open_image.call_count == expected_count > 0


def test_open_file_is_read_from_its_start(model, content):
    with tempfile.SpooledTemporaryFile() as upload:
        upload.write(content)
        pd.testing.assert_frame_equal(screen(model, [upload]), screen(model, [content]))


def test_closed_file_is_unreadable(model):
    with tempfile.TemporaryFile() as upload:
        pass
    assert "closed file" in screen(model, [upload]).at[0, "error"]


def test_single_image_is_rejected(model, content):
    with pytest.raises(TypeError, match="in a list"):
        screen(model, content)
