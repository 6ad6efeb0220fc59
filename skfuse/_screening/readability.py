"""Read the file objects in a batch, and find the samples that have an unreadable image."""

import io

import numpy as np

from .._images.model_inputs import (
    as_pandas_frame,
    find_missing_images,
    list_image_columns,
    list_required_image_columns,
    takes_images,
)
from .._images.references import as_ref, to_object_array
from .._images.validation import list_items
from .._parallel.mapping import map_in_threads
from .._utils.typing import Samples
from .._utils.validation import get_table_columns

READ_ERRORS = (OSError, TypeError, ValueError)
_TRIAL_SIZE = (32, 32)  # lets a large JPEG be decoded at reduced size


def read_file_objects(model: object, X: Samples) -> Samples:
    """Return `X` with each file object's content, since a stream can be read only once.

    A file object that cannot be read is replaced by its exception, which no estimator accepts.
    """
    if get_table_columns(X) is None:
        images = _list_plain_images(model, X)
        return _read_streams(images) if any(map(_is_stream, images)) else X
    frame = as_pandas_frame(X).copy(deep=False)
    for column in list_image_columns(model, X):
        images = frame[column].tolist()
        if any(map(_is_stream, images)):
            frame[column] = _read_streams(images)
            X = frame
    return X


def find_read_errors(model: object, X: Samples) -> dict[int, str]:
    """Decode every image, and return an error message by the row of each unreadable sample.

    `X` is the result of `read_file_objects`.
    """
    if get_table_columns(X) is None:
        return _find_decode_errors(dict(enumerate(_list_plain_images(model, X))))
    required_columns = list_required_image_columns(model, X)
    frame = as_pandas_frame(X)
    errors: dict[int, str] = {}
    for column in list_image_columns(model, X):
        images = frame[column].tolist()
        for row, message in _find_column_errors(images, column in required_columns).items():
            errors[row] = f"{errors.get(row, '')} Column {column!r}: {message}".lstrip()
    return errors


def _list_plain_images(model: object, X: Samples) -> list[object]:
    """List the items of `X`, or none unless `model` takes a sequence of images."""
    if takes_images(model) and not list_image_columns(model):
        return list_items(X, "X", "image")
    return []


def _is_stream(image: object) -> bool:
    return hasattr(image, "read") and not isinstance(image, io.BytesIO)


def _read_streams(images: list) -> np.ndarray:
    return to_object_array(_read_stream(image) if _is_stream(image) else image for image in images)


def _read_stream(stream: io.BufferedIOBase) -> bytes | OSError:
    """Return the whole content, even if the caller has already read a part to inspect it."""
    try:
        if hasattr(stream, "seekable") and stream.seekable():
            stream.seek(0)
        return stream.read()
    except (OSError, ValueError) as error:
        return OSError(f"Cannot read the file object: {error}")


def _find_column_errors(images: list[object], is_required: bool) -> dict[int, str]:
    is_missing = find_missing_images(images)
    errors = _find_decode_errors({row: images[row] for row in np.flatnonzero(~is_missing).tolist()})
    if is_required:
        errors |= dict.fromkeys(np.flatnonzero(is_missing).tolist(), "The image is missing.")
    return errors


def _find_decode_errors(image_by_row: dict[int, object]) -> dict[int, str]:
    messages = map_in_threads(_get_decode_error, list(image_by_row.values()), n_jobs=None)
    return {row: message for row, message in zip(image_by_row, messages, strict=True) if message}


def _get_decode_error(image: object) -> str | None:
    if isinstance(image, OSError):  # from `_read_stream`
        return str(image)
    try:
        as_ref(image).load(_TRIAL_SIZE)
    except READ_ERRORS as error:
        return str(error)
    return None
