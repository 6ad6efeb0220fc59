"""Collect the potential confounders of each sample: its source, image size and device."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from PIL import ExifTags
from sklearn.preprocessing import OneHotEncoder

from ..._images.decoding import read_image_shape
from ..._images.formats import open_image
from ..._images.references import ImageRef
from ..._images.sources import wrap_decode_errors
from ..._utils.validation import as_column

SOURCE = "source"
IMAGE_SIZE = "image size"
DEVICE = "device"

_UNKNOWN = "unknown"
_MAX_CATEGORIES = 64  # The least frequent categories beyond these share one feature.
_DEVICE_TAGS = (ExifTags.Base.Make, ExifTags.Base.Model)

# The images of one column of `X`. None is a missing image.
type ImageColumn = Sequence[ImageRef | None]


class Confounder(NamedTuple):
    """A property of the acquisition, from which the label should not be predictable."""

    values: np.ndarray  # (n_samples,), strings
    features: np.ndarray  # (n_samples, n_features), the input of a classifier


class _ImageHeader(NamedTuple):
    width: int
    height: int
    device: str


def collect_confounders(
    image_columns: Iterable[ImageColumn],
    sample_count: int,
    sources: ArrayLike | None = None,
    devices: ArrayLike | None = None,
) -> dict[str, Confounder]:
    """Return the confounders that have more than one value, by name.

    `devices` defaults to the make and model in each file's EXIF data.
    """
    confounders = {}
    if sources is not None:
        confounders[SOURCE] = _encode_categories(sources, "sources", sample_count)
    header_tables = [pd.DataFrame(map(_read_header, column)) for column in image_columns if column]
    if header_tables:
        confounders[IMAGE_SIZE] = _encode_sizes(header_tables)
    if header_tables and devices is None:
        devices = _join_columns(table["device"] for table in header_tables)
    if devices is not None:
        confounders[DEVICE] = _encode_categories(devices, "devices", sample_count)
    return {
        name: confounder
        for name, confounder in confounders.items()
        if len(set(confounder.values)) > 1
    }


def _read_header(ref: ImageRef | None) -> _ImageHeader:
    """Read the stored size and the device of the source of `ref`."""
    if ref is None:
        return _ImageHeader(0, 0, _UNKNOWN)
    if isinstance(ref.source, np.ndarray):
        height, width = read_image_shape(ref.source)
        return _ImageHeader(width, height, _UNKNOWN)
    with wrap_decode_errors("image", ref.source), open_image(ref.source) as image:
        # `getexif` decodes a whole PNG that has no EXIF data in its header.
        exif = image.getexif() if "exif" in image.info or image.format == "TIFF" else {}
        device = " ".join(str(exif.get(tag, "")).strip("\0 ") for tag in _DEVICE_TAGS)
        return _ImageHeader(image.width, image.height, device.strip() or _UNKNOWN)


def _encode_sizes(header_tables: list[pd.DataFrame]) -> Confounder:
    size_names = []
    features = []
    for table in header_tables:
        size_names.append(table["width"].astype(str) + "x" + table["height"].astype(str))
        aspect_ratios = table["width"] / table["height"].clip(lower=1)
        features += [table["width"], table["height"], aspect_ratios]
    return Confounder(_join_columns(size_names), np.column_stack(features))


def _encode_categories(categories: ArrayLike, name: str, sample_count: int) -> Confounder:
    column = pd.Series(as_column(categories, name), dtype=object)
    if len(column) != sample_count:
        raise ValueError(f"{name} has {len(column)} values, but there are {sample_count} samples.")
    values = column.where(column.notna(), _UNKNOWN).map(str).to_numpy(object)
    encoder = OneHotEncoder(max_categories=_MAX_CATEGORIES, sparse_output=False, dtype=np.float32)
    return Confounder(values, np.asarray(encoder.fit_transform(values[:, None])))


def _join_columns(columns: Iterable[pd.Series]) -> np.ndarray:
    """Join the strings of each row with " and "."""
    return np.array([" and ".join(row) for row in zip(*columns, strict=True)], dtype=object)
