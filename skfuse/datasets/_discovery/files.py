"""Find the files of a data set in any directory layout, and look images up by id."""

import os
import re
from collections.abc import Collection, Iterable
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd

from ..._duplicates.inspection import format_truncated_list
from ..._images.formats import list_image_suffixes
from ..._utils.typing import FilePath
from .._text.normalization import check_cells

MASK_ID_SUFFIX = "_segmentation"
# Hidden files, and the thumbnails, trash and snapshots of operating systems and file servers.
_IGNORED_FILE_PATTERN = re.compile(
    r"\.|~\$|__MACOSX|@(eaDir|__thumb|Recycle|Recently-Snapshot|tmp|Transcode)$|SYNO\w+_THUMB"
    r"|[#~](recycle|snapshot)$|\$RECYCLE\.BIN$|RECYCLER$|System Volume Information$|lost\+found$",
    re.IGNORECASE,
)
_ISIC_ID_PATTERN = re.compile(r"ISIC_\d{7}")


def list_files(root: FilePath) -> list[Path]:
    """List the files under `root` in breadth-first order, without hidden and system files."""
    root_directory = Path(root).expanduser().absolute()
    if not root_directory.is_dir():
        raise FileNotFoundError(f"There is no directory '{root}'.")
    files = []
    visited_directories: set[Path] = set()  # symbolic links may form a cycle
    directories = [root_directory]
    while directories:
        visited_directories.update(directory.resolve() for directory in directories)
        entries = [entry for directory in directories for entry in _scan_directory(directory)]
        directories = []
        for entry in entries:
            path = Path(entry.path)
            # A broken link is listed, so that it is reported as unreadable.
            if entry.is_file() or not path.exists():
                files.append(path)
            elif entry.is_dir() and path.resolve() not in visited_directories:
                directories.append(path)
    return files


def find_file(files: list[Path], names: Iterable[str]) -> Path | None:
    """Return the first file with the first of `names` that occurs, ignoring letter case."""
    file_by_name = {file.name.lower(): file for file in reversed(files)}
    for name in names:
        if name.lower() in file_by_name:
            return file_by_name[name.lower()]
    return None


def require_file(files: list[Path], names: Collection[str], root: FilePath) -> Path:
    """Like `find_file`, but raise FileNotFoundError if no name occurs."""
    file = find_file(files, names)
    if file is None:
        raise FileNotFoundError(f"There is no {' or '.join(names)} under '{root}'.")
    return file


def normalize_image_id(name: str) -> str:
    """Convert an id or a file name to upper case, and remove any image suffix."""
    stem, dot, extension = name.rpartition(".")
    has_image_suffix = (dot + extension).lower() in list_image_suffixes()
    return stem.upper() if has_image_suffix else name.upper()


def read_unique_ids(table_path: Path, cells: pd.Series) -> pd.Series:
    """Return the normalized ids in a column, or raise if one is empty or repeated."""
    ids = cells.map(normalize_image_id)
    is_valid = (ids != "") & ~ids.duplicated()
    check_cells(table_path, ids, is_valid, "an id that no earlier row has")
    return ids


def is_image_name(cell: str) -> bool:
    """Return whether a cell is the name of an image file, or an ISIC Archive id."""
    has_image_suffix = normalize_image_id(cell) != cell.upper()
    return has_image_suffix or _ISIC_ID_PATTERN.fullmatch(cell) is not None


def index_images(files: list[Path]) -> dict[str, str]:
    """Map normalized image ids to paths. If several files have one id, the first is used."""
    image_files = (file for file in reversed(files) if file.suffix.lower() in list_image_suffixes())
    return {normalize_image_id(file.name): str(file) for file in image_files}


def find_images(
    image_ids: Collection[str], path_by_id: dict[str, str], root: FilePath
) -> np.ndarray:
    """Return the path of each image, or raise FileNotFoundError with the missing ids."""
    image_ids = [normalize_image_id(image_id) for image_id in image_ids]
    missing_ids = [image_id for image_id in image_ids if image_id not in path_by_id]
    if missing_ids:
        raise FileNotFoundError(
            f"{len(missing_ids)} listed images are not under '{root}': "
            f"{format_truncated_list(missing_ids)}. Extract all image archives into that directory."
        )
    return np.array([path_by_id[image_id] for image_id in image_ids], dtype=object)


def find_masks(
    image_ids: Iterable[str], path_by_id: dict[str, str], id_suffix: str = MASK_ID_SUFFIX
) -> np.ndarray | None:
    """Return each image's mask path, with None for a missing mask; None if all are missing."""
    mask_paths = [
        path_by_id.get(normalize_image_id(image_id) + id_suffix.upper()) for image_id in image_ids
    ]
    return np.array(mask_paths, dtype=object) if any(mask_paths) else None


def _scan_directory(directory: Path) -> list[os.DirEntry[str]]:
    entries = sorted(os.scandir(directory), key=attrgetter("name"))
    return [entry for entry in entries if not _IGNORED_FILE_PATTERN.match(entry.name)]
