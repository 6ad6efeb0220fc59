"""Download the public data sets from their publishers."""

import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_data_dir
from sklearn.utils import Bunch

from .._utils.files import replace_with_retries
from .._utils.typing import FilePath
from .._utils.validation import check_choice
from ._download import compute_md5, download_file, is_label_table
from ._ham10000 import load_ham10000
from ._isic import PREFIXES, load_isic2017


class RemoteFile(NamedTuple):
    """A file of a data set on its publisher's server."""

    url_path: str  # relative to the data set's base URL
    md5: str  # "" for a label table whose checksum is unknown


HAM10000_URL = "https://dataverse.harvard.edu/api/access/datafile"
HAM10000_FILES = {
    "HAM10000_metadata": RemoteFile("4338392?format=original", "8f85fb1aa29d80a2797247e434deb79d"),
    "HAM10000_images_part_1.zip": RemoteFile("3172585", "4639bfa73ab251610530a97c898e6e46"),
    "HAM10000_images_part_2.zip": RemoteFile("3172584", "da43d6cc50f6613013be07e8986b384b"),
    "HAM10000_segmentations_lesion_tschandl.zip": RemoteFile(
        "3838943", "6e8d252e09cfdb0189199f15985a5b84"
    ),
}
ISIC2017_URL = "https://isic-archive.s3.amazonaws.com/challenges/2017"
ISIC2017_MD5 = {  # the checksums of the image archive and the mask archive
    "train": ("a14a7e622c67a358797ae59abb8a0b0c", "77fdbeb6fbec4139937224416b250f4c"),
    "val": ("8d6419d942112f709894c0d82f6c9038", "64d3e68fa2deeb8a5e89aa8dec2efd44"),
    "test": ("5f6a0b5e1f2972bd1f5ea02680489f09", "b1742de6bd257faca3b2b21a4aa3b781"),
}


def fetch_ham10000(root: FilePath | None = None, *, url: str | None = None) -> Bunch:
    """Download HAM10000 (2.8 GB) from Harvard Dataverse, unless it is present, and load it.

    Parameters
    ----------
    root : path, optional
        The download directory. The default is a subdirectory of your user data directory.
    url : str, optional
        The base URL of a mirror that serves the files by their Dataverse ids.

    Returns
    -------
    Bunch
        See `load_ham10000`.
    """
    license_notice = (
        "HAM10000 is by Tschandl, Rosendahl and Kittler, Sci. Data 5:180161 (2018). "
        "License: CC BY-NC 4.0, which requires attribution and forbids commercial use."
    )
    directory = _get_data_directory(root, "HAM10000")
    fetch_files(directory, url or HAM10000_URL, HAM10000_FILES, license_notice)
    return load_ham10000(directory)


def fetch_isic2017(
    root: FilePath | None = None, split: str = "train", *, url: str | None = None
) -> Bunch:
    """Download one split of ISIC 2017, unless it is present, and load it.

    Parameters
    ----------
    root : path, optional
        The download directory. The default is a subdirectory of your user data directory.
    split : {"train", "val", "test"}, default="train"
        The split to download.
    url : str, optional
        The base URL of a mirror that serves the files by their names.

    Returns
    -------
    Bunch
        See `load_isic2017`.
    """
    check_choice("split", split, PREFIXES)
    prefix = PREFIXES[split]
    images_md5, masks_md5 = ISIC2017_MD5[split]
    md5_by_name = {
        f"{prefix}_Data.zip": images_md5,
        f"{prefix}_Part1_GroundTruth.zip": masks_md5,
        f"{prefix}_Part3_GroundTruth.csv": "",
    }
    remote_files = {name: RemoteFile(name, md5) for name, md5 in md5_by_name.items()}
    license_notice = "ISIC 2017 is by Codella et al., arXiv:1710.05006. License: CC0."
    directory = _get_data_directory(root, "ISIC2017")
    fetch_files(directory, url or ISIC2017_URL, remote_files, license_notice)
    return load_isic2017(directory, split)


def fetch_files(
    directory: Path, base_url: str, remote_files: dict[str, RemoteFile], license_notice: str
) -> None:
    """Download the files that are missing or invalid, and extract the zip archives.

    The keys of `remote_files` are the local file names.
    """
    missing_names = [name for name in remote_files if not _is_available(directory / name)]
    if missing_names:
        print(f"{license_notice}\nDownloading to '{directory}'.", file=sys.stderr)
    for file_name in missing_names:
        url_path, expected_md5 = remote_files[file_name]
        path = directory / file_name
        needs_download = not path.is_file() or compute_md5(path) != expected_md5
        if needs_download:
            download_file(f"{base_url.rstrip('/')}/{url_path}", expected_md5, path)
        if path.suffix == ".zip":
            _extract_archive(path)
            if needs_download:  # an archive that the user downloaded is kept
                path.unlink()


def _get_data_directory(root: FilePath | None, dataset_name: str) -> Path:
    if root is None:
        return Path(user_data_dir("skfuse"), dataset_name)
    return Path(root).expanduser()


def _is_available(path: Path) -> bool:
    return path.with_suffix("").exists() if path.suffix == ".zip" else is_label_table(path)


def _extract_archive(path: Path) -> None:
    """Extract atomically to a directory with the archive's stem as its name."""
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as temporary_directory:
        extracted_directory = Path(temporary_directory, "files")
        with zipfile.ZipFile(path) as archive:
            archive.extractall(extracted_directory)
        replace_with_retries(extracted_directory, path.with_suffix(""))
