"""Image file formats: recognize an image file, and open it at its primary frame."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import IO

from PIL import Image, ImageSequence

from .._utils.overwrite_guard import ignore_reads
from .dicom import decode_dicom
from .sources import EncodedSource, check_pixel_count

# Camera raw files cannot be decoded. They count as images, to be reported instead of skipped.
RAW_SUFFIXES = frozenset({
    ".arw", ".cr2", ".cr3", ".crw", ".dng", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw",
    ".rw2", ".srw",
})  # fmt: skip
_EXTRA_SUFFIXES = {".avif", ".dcm", ".dicom", ".heic", ".heif", ".hif", ".jif", ".jxl", ".mpo"}
# Pillow's formats for documents, icons, videos and scientific data.
_NON_IMAGE_FORMATS = {"BUFR", "CUR", "EPS", "GRIB", "HDF5", "ICNS", "ICO", "MPEG", "WMF"}
_BACKUP_NAME_PATTERN = re.compile(r"(?P<original_name>.*\.[a-z]+)[._~]")  # such as a.jpg.bak

_HEADER_BYTES = 132
_DICOM_MAGIC = re.compile(rb".{128}DICM", re.DOTALL)
_HEIC_MAGIC = re.compile(rb".{4}ftyp(hei[cxms]|hev[cxms]|m[is]f1(?!.{0,24}avi[fs]))", re.DOTALL)
_PILLOW_MAGIC = re.compile(rb"\xff\xd8\xff|\x89PNG|II\*\0|MM\0\*|GIF8|.{8}(WEBP|avif)", re.DOTALL)
_TIFF_SUBFILE_TYPE_TAG = 254  # its lowest bit marks a reduced-resolution page


@cache
def list_image_suffixes() -> frozenset[str]:
    """Return the suffixes of image files, whether or not their decoder is installed."""
    format_by_suffix = Image.registered_extensions()  # also loads the plugins into Image.OPEN
    readable_formats = Image.OPEN.keys() - _NON_IMAGE_FORMATS
    pillow_suffixes = {
        suffix
        for suffix, file_format in format_by_suffix.items()
        if file_format in readable_formats
    }
    return frozenset(pillow_suffixes | _EXTRA_SUFFIXES | RAW_SUFFIXES)


def is_image_file(path: Path) -> bool:
    """Return whether `path` has an image's suffix or magic number; DICOM often has no suffix."""
    if path.suffix.lower() in list_image_suffixes():
        return True
    if path.name.upper() == "DICOMDIR" or _is_image_backup(path):
        return False
    try:
        with ignore_reads(), path.open("rb") as stream:
            header = stream.read(_HEADER_BYTES)
    except OSError:  # such as a workbook that a spreadsheet application has locked
        return False
    return any(magic.match(header) for magic in (_DICOM_MAGIC, _HEIC_MAGIC, _PILLOW_MAGIC))


@contextmanager
def open_image(source: EncodedSource | Image.Image) -> Iterator[Image.Image]:
    """Open a file at its primary frame. A PIL image stays open, at its current frame."""
    if isinstance(source, Image.Image):
        _check_image(source)
        yield source
        return
    with open_stream(source) as stream:
        header = stream.read(_HEADER_BYTES)
        stream.seek(0)
        if _DICOM_MAGIC.match(header):
            image = decode_dicom(_import_optional_module("pydicom", "dicom"), stream)
        elif _HEIC_MAGIC.match(header):
            image = _import_optional_module("pillow_heif", "heic").HeifImageFile(stream)
        else:
            image = Image.open(stream)
            _seek_primary_frame(image)
        _check_image(image)
        yield image


def open_stream(source: EncodedSource) -> IO[bytes]:
    """Open a path or a file's content as a binary stream."""
    return io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")


def _is_image_backup(path: Path) -> bool:
    backup_match = _BACKUP_NAME_PATTERN.match(path.name.lower())
    if backup_match is None:
        return False
    return Path(backup_match["original_name"]).suffix in list_image_suffixes()


def _import_optional_module(module_name: str, extra_name: str) -> ModuleType:
    try:
        return import_module(module_name)
    except ImportError as error:
        raise ValueError(
            f"{extra_name.upper()} requires {module_name}: pip install 'skfuse[{extra_name}]'"
        ) from error


def _check_image(image: Image.Image) -> None:
    check_pixel_count(image.height, image.width)
    if _is_thumbnail(image):
        raise ValueError(
            "only its thumbnail can be decoded, as in a camera raw file; save the image as JPEG "
            "or PNG"
        )


def _is_thumbnail(image: Image.Image) -> bool:
    if image.format != "TIFF":
        return False
    tiff_tags = getattr(image, "tag_v2", {})
    return bool(tiff_tags.get(_TIFF_SUBFILE_TYPE_TAG, 0) & 1)


def _seek_primary_frame(image: Image.Image) -> None:
    """Skip thumbnails and pyramid levels. Raise ValueError for an animation or an image stack."""
    if image.format in _NON_IMAGE_FORMATS:
        raise Image.UnidentifiedImageError
    # In MPO and PSD files the first frame is the whole image; the others are previews or layers.
    if image.format in ("MPO", "PSD") or not getattr(image, "is_animated", False):
        return
    if image.format == "TIFF":
        pages = ImageSequence.Iterator(image)
        page_areas = [0 if _is_thumbnail(page) else page.width * page.height for page in pages]
        max_area = max(page_areas)
        # The next level of a pyramid has a quarter of the area.
        large_page_count = sum(area > max_area / 3 for area in page_areas)
        if large_page_count <= 1:
            image.seek(page_areas.index(max_area))
            return
    raise ValueError("it contains several frames, expected 1; save each in a separate file")
