"""Resolve the file references in tables and annotations to image files.

A reference is a path from any operating system, a file name, a stem, a URL, or a Label Studio
reference with percent-encoding and a hash prefix. A reference to a missing file must never
resolve to a different file with a similar name.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pandas as pd

from ..._utils.hashing import compute_file_digest
from .._text.normalization import check_cells
from .export_layouts import get_original_stem, is_labelme_image
from .files import normalize_image_id

_QUERY_PATH = re.compile(r".*/(?:local-files/?\?d|uploaded/?\?filepath)=([^&]*).*")
_URL = re.compile(r"[a-z][a-z\d+.-]+://.*", re.IGNORECASE)
_UPLOAD_PATH = re.compile(r"(?:.*[/\\])?upload[/\\](\d+[/\\][^/\\]+)")
# An upload is stored as <8 hex digits>-<name>, and an exported copy as <8 hex digits>__<name>.
_HASH_PREFIX = re.compile(r"(?:[\da-f]{8}(?:-|__))+", re.IGNORECASE)

type PathParts = tuple[str, ...]  # normalized components, from `_split_path`


class _PathMatch(NamedTuple):
    """The files that a path may refer to, and the path's unmatched leading directories."""

    files: list[Path]
    prefix: PathParts


class PathIndex:
    """The images under a root directory, indexed by the trailing components of their paths."""

    def __init__(self, root_directory: Path, files: list[Path]) -> None:
        self._root_directory = root_directory
        self._files = files
        self._files_by_tail: dict[PathParts, list[Path]] = defaultdict(list)
        self._files_by_path: dict[PathParts, list[Path]] = defaultdict(list)
        self._directory_names: set[str] = set()
        for file in files:
            *directory_names, file_name = _split_path(self._get_relative_path(file))
            self._directory_names.update(directory_names)
            for last_part in {file_name, normalize_image_id(file_name)}:
                path_parts = (*directory_names, last_part)
                self._files_by_path[path_parts].append(file)
                for start in range(len(path_parts)):
                    self._files_by_tail[path_parts[start:]].append(file)
        self._directory_names -= set(_split_path(root_directory.name))

    def find_candidates(self, reference: str) -> list[Path]:
        """List the files that `reference` may refer to."""
        return self._match_path(_decode_reference(reference)).files

    def match_upload(self, path: str) -> list[Path]:
        """List the files that have an upload's name, or else its name before the upload."""
        file_name = _split_path(path)[-1]
        same_name_files = self._files_by_tail.get((file_name,))
        if same_name_files:
            return same_name_files
        original_name = _sanitize_name(_remove_hash_prefix(file_name))
        return self._files_by_sanitized_name.get(original_name, [])

    def locate_files(
        self, table_path: Path, references: pd.Series, patient_ids: pd.Series | None
    ) -> pd.Series:
        """Return the path for each reference in a table column, or "" if its file is missing.

        Raise ValueError if a reference is ambiguous, or if two refer to the same file.
        """
        paths = references.map(_decode_reference)
        if patient_ids is not None:
            paths = self._add_patient_directories(paths, patient_ids)
        match_by_path = {path: self._match_path(path) for path in paths}
        # A match that includes a directory shows where the root was when the table was written.
        root_prefixes = {
            match.prefix
            for path, match in match_by_path.items()
            if match.files and len(_split_path(path)) > len(match.prefix) + 1
        }
        files_by_path = {
            path: self._select_files(path, match, root_prefixes)
            for path, match in match_by_path.items()
        }
        file_lists = paths.map(files_by_path.get)
        expected = "the name of one file; add its directory or suffix"
        check_cells(table_path, references, file_lists.map(len) <= 1, expected)
        image_paths = file_lists.map(lambda files: str(files[0]) if files else "")
        is_unique = (image_paths == "") | ~image_paths.duplicated()
        check_cells(table_path, references, is_unique, "a file that no earlier row has")
        return image_paths

    def _match_path(self, path: str) -> _PathMatch:
        """Match a decoded reference by the first of these rules that applies.

        1. `path` is the tail of a file's path.
        2. `path` ends in a file's whole path below the root, which has since been moved.
        3. An annotation tool has renamed the file.
        """
        path_parts = _split_path(path)
        if path_parts in self._files_by_tail:
            return _PathMatch(self._files_by_tail[path_parts], ())
        for start in range(1, len(path_parts)):
            prefix = path_parts[:start]
            tail = path_parts[start:]
            if tail in self._files_by_path and prefix[-1] not in self._directory_names:
                return _PathMatch(self._files_by_path[tail], prefix)
        if _is_upload_path(path):
            return _PathMatch(self.match_upload(path), path_parts[:-1])
        return _PathMatch(self._match_renamed(path_parts), path_parts[:-1])

    def _match_renamed(self, path_parts: PathParts) -> list[Path]:
        if not path_parts:
            return []
        *directory_names, file_name = path_parts
        exported_files = self._files_by_original_name.get(_sanitize_name(file_name), [])
        if directory_names and directory_names[-1] in self._directory_names:
            expected_parent = (directory_names[-1],)
            exported_files = [
                file for file in exported_files if _split_path(file.parent.name) == expected_parent
            ]
        labelme_tail = (*directory_names, normalize_image_id(file_name))
        labelme_images = self._labelme_images_by_tail.get(labelme_tail, [])
        return exported_files or labelme_images

    def _select_files(
        self, path: str, match: _PathMatch, root_prefixes: set[PathParts]
    ) -> list[Path]:
        """Discard false matches, and reduce files with identical content to one."""
        is_absolute = bool(PureWindowsPath(path).anchor)
        # A prefix that continues below the root names a subdirectory that does not have the file.
        min_root_length = 1 if is_absolute else 0
        for root_length in range(min_root_length, len(match.prefix)):
            if match.prefix[:root_length] in root_prefixes:
                return []
        files = match.files
        if is_absolute and Path(path).is_file():
            identical_files = [file for file in files if _has_same_content(file, Path(path))]
            return identical_files[:1]
        if len(files) <= 1:
            return files
        exact_path = self._root_directory / path
        if "/" in path and exact_path in files:
            return [exact_path]
        are_identical = all(_has_same_content(file, files[0]) for file in files)
        return files[:1] if are_identical else files

    def _add_patient_directories(self, paths: pd.Series, patient_ids: pd.Series) -> pd.Series:
        """If most patients have a directory, exclude other patients' from a bare name's lookup."""
        row_directories = patient_ids.map(lambda patient_id: "/".join(_split_path(patient_id)))
        patient_directories = set(row_directories) & self._directory_names
        if len(patient_directories) <= row_directories.nunique() / 2:
            return paths
        bare_names = {path for path in paths if len(_split_path(path)) == 1}
        candidates_by_name = {
            name: self._group_by_directory(self.find_candidates(name), patient_directories)
            for name in bare_names
        }
        qualified_paths = [
            self._add_directory(path, directory_name, candidates_by_name.get(path, {}))
            for path, directory_name in zip(paths, row_directories, strict=True)
        ]
        return pd.Series(qualified_paths, paths.index, name=paths.name)

    def _group_by_directory(
        self, files: list[Path], patient_directories: set[str]
    ) -> dict[str, list[Path]]:
        """Group files by patient directory. Those in no patient's directory have the key ""."""
        files_by_directory = defaultdict(list)
        for file in files:
            directory_names = _split_path(self._get_relative_path(file))[:-1]
            for directory_name in patient_directories.intersection(directory_names) or {""}:
                files_by_directory[directory_name].append(file)
        return files_by_directory

    def _add_directory(
        self, path: str, directory_name: str, files_by_directory: dict[str, list[Path]]
    ) -> str:
        if not files_by_directory or not directory_name:
            return path
        files = files_by_directory.get(directory_name) or files_by_directory.get("")
        if not files:  # only other patients have this name, so the row must not match
            return f"{directory_name}/{path}"
        return self._get_relative_path(files[0]) if len(files) == 1 else path

    def _get_relative_path(self, file: Path) -> str:
        return "/".join(file.parts[len(self._root_directory.parts) :])

    @cached_property
    def _files_by_sanitized_name(self) -> dict[str, list[Path]]:
        files_by_name = defaultdict(list)
        for file in self._files:
            file_name = _split_path(file.name)[-1]
            files_by_name[_sanitize_name(file_name)].append(file)
        return files_by_name

    @cached_property
    def _files_by_original_name(self) -> dict[str, list[Path]]:
        """The files of a Label Studio export, by their names and stems without the hash prefix."""
        if not has_hash_prefixes(file.name for file in self._files):
            return {}
        files_by_name = defaultdict(list)
        for file in self._files:
            file_name = _split_path(file.name)[-1]
            original_name = _sanitize_name(_remove_hash_prefix(file_name))
            for key in {original_name, normalize_image_id(original_name)}:
                files_by_name[key].append(file)
        return files_by_name

    @cached_property
    def _labelme_images_by_tail(self) -> dict[PathParts, list[Path]]:
        """Each <name>_json/img.png, by the tails of the paths <name> and <name>_json."""
        files_by_tail = defaultdict(list)
        for file in filter(is_labelme_image, self._files):
            directory_names = _split_path(self._get_relative_path(file))[:-2]
            for name in {get_original_stem(file), file.parent.name}:
                for start in range(len(directory_names) + 1):
                    files_by_tail[(*directory_names[start:], *_split_path(name))].append(file)
        return files_by_tail


def has_hash_prefixes(paths: Iterable[str]) -> bool:
    """Return whether every file name has Label Studio's hash prefix."""
    prefixes = []
    for path in paths:
        match = _HASH_PREFIX.match(PureWindowsPath(path).name)
        if match is None:
            return False
        prefixes.append(match[0])
    # Prefixes that consist only of digits may be dates.
    return any(character.isalpha() for character in "".join(prefixes))


def _decode_reference(reference: str) -> str:
    """Return the path in a URL or a Label Studio reference. Any other text is unchanged."""
    query_match = _QUERY_PATH.fullmatch(reference)
    if query_match:
        encoded_path = query_match[1]
    elif _URL.fullmatch(reference):
        encoded_path = urlsplit(reference).path
    elif _is_upload_path(reference):
        encoded_path = reference
    else:
        return reference
    path = unquote(encoded_path)
    upload_match = _UPLOAD_PATH.fullmatch(path)
    return f"/upload/{upload_match[1]}" if upload_match else path


def _is_upload_path(path: str) -> bool:
    """Return whether `path` ends in upload/<project id>/<name>."""
    return _UPLOAD_PATH.fullmatch(path) is not None


def _remove_hash_prefix(file_name: str) -> str:
    match = _HASH_PREFIX.match(file_name)
    return file_name[match.end() :] if match else file_name


def _sanitize_name(file_name: str) -> str:
    """Replace spaces with underscores and remove other punctuation, as an upload does."""
    return re.sub(r"[^\w.-]", "", file_name.replace(" ", "_"))


def _has_same_content(first_file: Path, second_file: Path) -> bool:
    return compute_file_digest(first_file) == compute_file_digest(second_file)


def _split_path(path: str) -> PathParts:
    """Split a POSIX or Windows path, and normalize letter case, whitespace and Unicode forms."""
    normalized_path = " ".join(unicodedata.normalize("NFC", path).upper().split())
    components = normalized_path.replace("\\", "/").split("/")
    return tuple(component for component in components if component not in ("", "."))
