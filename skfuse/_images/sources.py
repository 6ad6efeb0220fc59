"""The types of image source, the size limit, and error messages that name the source."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image

EncodedSource = str | os.PathLike | bytes  # a file's path or its content
Source = EncodedSource | Image.Image | np.ndarray
Size = tuple[int, int]  # height, width

MAX_PIXELS = 80_000_000


def describe_source(source: object) -> str:
    """Return a short description of `source` for an error message."""
    if isinstance(source, str | os.PathLike):
        return f"'{os.fspath(source)}'"
    if isinstance(source, bytes):
        return f"<{len(source):,} bytes starting {source[:8]!r}>"
    if isinstance(source, np.ndarray):
        return f"<array of shape {source.shape}>"
    filename = getattr(source, "filename", "")
    return f"'{filename}'" if filename else f"<{type(source).__name__}>"


def check_pixel_count(height: int, width: int) -> None:
    """Raise ValueError if an image has no pixels, or more than `MAX_PIXELS`."""
    pixel_count = height * width
    if pixel_count > MAX_PIXELS:
        raise ValueError(f"{width}x{height} is too large, above the limit of {MAX_PIXELS:,} pixels")
    if pixel_count == 0:
        raise ValueError(f"it has no pixels: its size is {width}x{height}")


@contextmanager
def wrap_decode_errors(content_name: str, source: Source) -> Iterator[None]:
    """Re-raise errors as ``ValueError("Cannot read <content_name> <source>: <cause>.")``.

    Messages raised inside the block are therefore clauses, in which "it" is the source.
    """
    try:
        yield
    except FileNotFoundError, PermissionError, MemoryError:
        raise
    except Exception as error:  # each decoder has its own exception types for a corrupt file
        if isinstance(error, Image.DecompressionBombError):
            cause = f"it is too large, above the limit of {MAX_PIXELS:,} pixels"
        elif isinstance(error, Image.UnidentifiedImageError):
            cause = "it is empty, or not an image in a known format; save it as JPEG or PNG"
        else:
            cause = str(error).strip().rstrip(".")
        message = f"Cannot read {content_name} {describe_source(source)}: {cause}."
        raise ValueError(message) from error
