"""Validation of the containers and element types in which images and masks may be passed.

`name` is the parameter's name and `item_name` is "image" or "mask", for error messages.
"""

import io
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from PIL import Image

from .sources import EncodedSource, Source, describe_source

type ItemName = Literal["image", "mask"]

_BUFFER_TYPES = bytes | bytearray | memoryview
_FILE_TRAILERS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # of JPEG and PNG
_MAX_CHANNELS = 4
_LEADING_CHANNEL_COUNTS = (1, 3, 4)  # two channels are usually a one-hot mask, not gray and alpha


def as_source(item: object, item_name: ItemName) -> Source:
    """Return one image or mask as a path, encoded bytes, a PIL image or an array of pixels."""
    if isinstance(item, str | os.PathLike | Image.Image):
        return item
    if isinstance(item, io.BytesIO):
        return item.getvalue()
    if isinstance(item, _BUFFER_TYPES):
        return item if type(item) is bytes else memoryview(item).tobytes()
    if hasattr(item, "__array__"):
        array = _convert_to_array(item)
        # HDF5 stores an encoded file in either of these forms.
        is_bytes_scalar = array.dtype.kind in "SV" and array.size == 1
        is_byte_vector = array.dtype == np.uint8 and array.ndim == 1
        if is_bytes_scalar or is_byte_vector:
            return array.tobytes()
        if array.ndim > 0:
            return _move_channels_last(array)
    raise TypeError(
        f"Each {item_name} must be a path, encoded bytes, a PIL image or an array; got "
        f"{type(item).__name__} {item!r:.60}."
    )


def list_items(collection: object, name: str, item_name: ItemName) -> list[object]:
    """List the images or masks in a sequence, a stacked array or a one-column table."""
    if isinstance(collection, EncodedSource | _BUFFER_TYPES | Image.Image):
        raise TypeError(
            f"{name} must be a sequence of {item_name}s, not the single {item_name} or directory "
            f"{describe_source(collection)}; wrap one {item_name} in a list."
        )
    if hasattr(collection, "__array__"):
        array = _convert_to_array(collection)
        is_numeric = array.dtype.kind not in "OUTSV"
        list_array_items = _list_stacked_items if is_numeric else _list_column_items
        items = list_array_items(array, name, item_name)
    elif isinstance(collection, Sequence) and not isinstance(collection, Mapping):
        items = list(collection)
    else:
        raise TypeError(
            f"{name} must be a list or array of {item_name}s; got {type(collection).__name__}. "
            f"Wrap a single {item_name} in a list."
        )
    if not items:
        raise ValueError(f"{name} is empty: at least one {item_name} is required.")
    return items


def _convert_to_array(values: Any) -> np.ndarray:
    """Convert an array-like object, or a torch tensor of any device and dtype."""
    if not hasattr(values, "detach"):
        return np.asarray(values)
    if str(values.dtype) == "torch.bfloat16":  # NumPy has no such dtype
        values = values.float()
    return np.asarray(values.detach().cpu())


def _move_channels_last(array: np.ndarray) -> np.ndarray:
    """Transpose (C, H, W) pixels, unless the last axis is short enough to be the channels."""
    is_channels_first = (
        array.ndim == 3 and len(array) in _LEADING_CHANNEL_COUNTS and array.shape[2] > _MAX_CHANNELS
    )
    return np.moveaxis(array, 0, -1) if is_channels_first else array


def _list_column_items(array: np.ndarray, name: str, item_name: ItemName) -> list[object]:
    """List the elements of an array of objects, strings or bytes."""
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)) or array.dtype.names:
        raise ValueError(f"{name} must have one column of {item_name}s; got shape {array.shape}.")
    if array.dtype.kind != "S":
        return list(array.ravel())
    # NumPy strips trailing null bytes, which may be part of the file.
    return [
        content if content.endswith(_FILE_TRAILERS) else content.ljust(array.itemsize, b"\0")
        for content in array.ravel().tolist()
    ]


def _list_stacked_items(array: np.ndarray, name: str, item_name: ItemName) -> list[object]:
    """Split a numeric array along its first axis, unless it could be a single image."""
    is_stack = array.ndim == 4 or (array.ndim == 3 and array.shape[2] > _MAX_CHANNELS)
    if array.size > 0 and not is_stack:
        raise ValueError(
            f"{name} must contain one {item_name} for each sample, with shape (n, H, W, 3), "
            f"(n, 3, H, W) or (n, H, W); got shape {array.shape}. Wrap a single {item_name} in a "
            "list."
        )
    if item_name == "image" and array.ndim == 3 and len(array) in (3, 4):
        raise ValueError(
            f"{name} of shape {array.shape} is ambiguous: it may be one image with channels first, "
            f"or {len(array)} grayscale images. Pass [{name}] for one, or list({name}) for "
            f"{len(array)}."
        )
    return list(array)
