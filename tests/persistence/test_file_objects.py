import io
from types import SimpleNamespace

import pytest
from sklearn.dummy import DummyClassifier

from skfuse import load, save


@pytest.fixture
def model_file():
    """An in-memory model file, positioned at its end."""
    file = io.BytesIO()
    save(DummyClassifier().fit([[0], [1]], ["mel", "nv"]), file)
    return file


def test_file_object_round_trip(model_file):
    assert list(load(model_file).classes_) == ["mel", "nv"]


def test_file_object_is_left_open(model_file):
    load(model_file)
    assert not model_file.closed


def test_load_reads_a_stream_that_cannot_seek(model_file):
    assert list(load(SimpleNamespace(read=model_file.getvalue)).classes_) == ["mel", "nv"]


def test_damaged_file_object_raises():
    with pytest.raises(ValueError, match="<BytesIO> is damaged"):
        load(io.BytesIO(b"not a model"))


@pytest.mark.parametrize("file", [io.StringIO(), b"content"])
def test_load_rejects_other_types(file):
    with pytest.raises(TypeError, match="binary file object"):
        load(file)
