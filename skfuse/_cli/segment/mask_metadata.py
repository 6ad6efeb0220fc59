"""The provenance that `skfuse segment` stores in each mask's PNG file.

Because it is written atomically with the mask, a later run can determine which image a mask
belongs to and whether it is up to date, even after the process was killed. It has no file names.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ..._utils.files import write_mask
from ..._utils.hashing import compute_digest
from ..._utils.overwrite_guard import ignore_reads

MASK_SUFFIX = "_segmentation.png"
OVERLAY_SUFFIX = "_overlay.jpg"
_PNG_KEYWORD = "skfuse"


@dataclass(frozen=True)
class MaskMetadata:
    """What a mask was computed from, and the other results of that computation."""

    path_digest: str  # of the image's absolute path
    row_digest: str  # of the `image` cell in measurements.csv
    image_digest: str
    settings_digest: str
    mask_digest: str
    overlay_digest: str | None
    measurements: dict[str, str]


def get_overlay_path(mask_path: Path) -> Path:
    """Return the path of the overlay that belongs to a mask."""
    return mask_path.with_name(mask_path.name.removesuffix(MASK_SUFFIX) + OVERLAY_SUFFIX)


def get_mask_path(overlay_path: Path) -> Path:
    """Return the path of the mask that an overlay belongs to."""
    return overlay_path.with_name(overlay_path.name.removesuffix(OVERLAY_SUFFIX) + MASK_SUFFIX)


def hash_mask(mask: np.ndarray) -> str:
    """Return the digest of a mask's pixels."""
    return compute_digest(mask > 0)


def write_mask_with_metadata(mask: np.ndarray, metadata: MaskMetadata, path: Path) -> None:
    """Write a mask with `metadata` in a text chunk."""
    write_mask(mask, path, {_PNG_KEYWORD: json.dumps(asdict(metadata))})


def read_mask_metadata(path: Path) -> MaskMetadata | None:
    """Return a mask's metadata; None if the file is missing or has no valid metadata."""
    if not path.is_file():
        return None
    try:
        with ignore_reads(), Image.open(path) as image:
            return MaskMetadata(**json.loads(image.info[_PNG_KEYWORD]))
    except KeyError, OSError, TypeError, ValueError:
        return None


def is_mask_unmodified(path: Path, metadata: MaskMetadata) -> bool:
    """Return whether the file still has the pixels that were written with `metadata`."""
    try:
        with ignore_reads(), Image.open(path) as image:
            return hash_mask(np.asarray(image)) == metadata.mask_digest
    except OSError:  # truncated
        return False


def is_segment_output(path: Path) -> bool:
    """Return whether `skfuse segment` wrote this mask or overlay."""
    if path.name.endswith(OVERLAY_SUFFIX):
        metadata = read_mask_metadata(get_mask_path(path))
        return metadata is not None and metadata.overlay_digest is not None
    return path.name.endswith(MASK_SUFFIX) and read_mask_metadata(path) is not None
