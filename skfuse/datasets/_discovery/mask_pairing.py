"""Separate the input images in a directory from their masks, overlays and thumbnails."""

import re
import warnings
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..._images.formats import RAW_SUFFIXES, is_image_file
from ..._masks.annotations import ANNOTATION_SUFFIX, AnnotationMask
from ..._parallel.mapping import map_in_threads
from . import export_layouts
from .annotation_pairing import pair_annotations
from .files import normalize_image_id
from .mask_detection import is_mask_like, is_nonuniform_mask

# All patterns match upper-case names.
_MASK_WORDS = r"MASKS?|SEG|SEGMENTATIONS?|GT|GROUND[ _-]?TRUTH"
_OVERLAY_WORDS = r"OVERLAYS?|VIZ|VISUALI[SZ]ATIONS?"
_MASK_DIRECTORY = re.compile(rf"(.*[ _-])?({_MASK_WORDS}|LABELS|ANNOTATIONS)")
_OVERLAY_DIRECTORY = re.compile(rf"(.*[ _-])?({_OVERLAY_WORDS})")
_IMAGE_DIRECTORY = re.compile(r"(.*[ _-])?(IMAGES?|IMGS?|PHOTOS?|INPUT|DATA)")
_THUMBNAIL_DIRECTORY = re.compile(r"_*(THUMBS|THUMBNAILS|PREVIEWS)")
_ROI_DIRECTORY = re.compile(r".+_ROI")  # PH2's masks of colors and structures
# Names derived from an input image's stem, which is their last matching group.
_MASK_NAME = re.compile(rf"(.+?)(?:[ ._-](?:LESION|BINARY))?[ ._-](?:{_MASK_WORDS})")
_MASK_PREFIX = re.compile(r"(?:MASK|SEG)[ _-](.+)")
_LESION_NAME = re.compile(r"(.+)[ ._-]LESION")  # a mask in PH2, but elsewhere may be a close-up
_OVERLAY_NAME = re.compile(rf"(.+?)(?:_LABEL)?[ ._-](?:{_OVERLAY_WORDS})|OVERLAY[ _-](.+)")
_NON_LESION_MASK_NAME = re.compile(
    r"(.+?)_(?:ATTRIBUTE_\w+|R\d+_LABEL.*|CONTOUR|LABELS?)|(TASK-\d+)-ANNOTATION-.+"
)
_THUMBNAIL_NAME = re.compile(r"(.+)[._-]THUMB(?:NAIL)?|THUMB(?:NAIL)?[_-](.+)")
_LOSSLESS_SUFFIXES = {".png", ".bmp", ".gif", ".tif", ".tiff"}

# An image's stem, followed by its directory names without words such as "images" and "masks".
type PairingKey = tuple[str, ...]


@dataclass
class ImageMaskIndex:
    """The input images under a directory, and the files that contain their masks."""

    image_paths: list[Path]
    mask_file_by_image: dict[Path, Path]
    annotation_files: list[Path]

    @cached_property
    def masks(self) -> dict[Path, Path | AnnotationMask]:
        """The mask of each image that has exactly one. A mask file overrides an annotation."""
        if len(self.mask_file_by_image) == len(self.image_paths):
            return dict(self.mask_file_by_image)
        annotation_masks = pair_annotations(self.annotation_files, self.image_paths)
        return {**annotation_masks, **self.mask_file_by_image}


def index_images_and_masks(files: list[Path]) -> ImageMaskIndex:
    """Classify the files of one directory tree, as `list_files` returns them.

    A name such as a_mask.png denotes a mask if the image a.jpg also exists. If the name is
    ambiguous, the file is classified by its pixel values.
    """
    classifier = _FileClassifier(files)
    _warn_about_images(classifier.find_suspicious_images())
    annotation_files = [file for file in files if file.suffix.lower() == ANNOTATION_SUFFIX]
    return ImageMaskIndex(classifier.image_paths, classifier.pair_masks(), annotation_files)


def warn_about_derived_images(files: list[Path]) -> None:
    """Warn if any of these explicitly named files looks like a mask or an overlay."""
    classifier = _FileClassifier([file.absolute() for file in files])
    _warn_about_images(sorted(classifier.derived_files) + classifier.find_suspicious_images())


def _warn_about_images(suspicious_files: list[Path]) -> None:
    if suspicious_files:
        warnings.warn(
            f"{len(suspicious_files)} images look like masks or overlays but are used as input "
            f"images, such as '{suspicious_files[0]}'. Remove them if they are not input images.",
            stacklevel=3,
        )


class _FileClassifier:
    """Classifies image files by export layout, then by name, then by pixel values."""

    def __init__(self, files: list[Path]) -> None:
        self._stems = {file: normalize_image_id(file.name) for file in files if is_image_file(file)}
        self._files_by_stem: dict[str, list[Path]] = defaultdict(list)
        self._suffixes_by_stem: dict[str, set[str]] = defaultdict(set)
        for file, stem in self._stems.items():
            self._files_by_stem[stem].append(file)
            self._suffixes_by_stem[stem].add(file.suffix.lower())
        self._common_depth = _count_common_directories(list(self._stems))

        self.derived_files: set[Path] = set()  # masks and overlays
        self._duplicate_files: set[Path] = set()
        # These map a mask to its image's stem, or to "" if it is not a lesion mask.
        self._mask_stems: dict[Path, str] = {}
        self._object_mask_stems: dict[Path, str] = {}
        self._candidate_mask_stems: dict[Path, str] = {}
        self._labelme_mask_by_image: dict[Path, Path] = {}

        self._classify_labelme_directories()
        self._classify_voc_directories()
        self._original_stems = {
            self._stems[file] for file in self.image_paths if not self._get_directory_type(file)
        }
        for file in self.image_paths:
            self._classify_by_name(file)
        self._classify_candidate_masks()
        self._classify_mask_directories()

    @property
    def image_paths(self) -> list[Path]:
        """The input images: the files that are not classified as anything else."""
        excluded_files = self.derived_files | self._duplicate_files
        return [file for file in self._stems if file not in excluded_files]

    def pair_masks(self) -> dict[Path, Path]:
        """Return the mask file of each input image that has exactly one."""
        image_keys = self._make_keys({file: self._stems[file] for file in self.image_paths})
        object_masks = _pair_by_key(image_keys, self._make_keys(self._object_mask_stems))
        class_masks = _pair_by_key(image_keys, self._make_keys(self._mask_stems))
        mask_by_image = object_masks | self._labelme_mask_by_image | class_masks
        return {file: mask for file, mask in mask_by_image.items() if file in image_keys}

    def find_suspicious_images(self) -> list[Path]:
        """List the input images that have the name of an overlay or the pixels of a mask."""
        return [
            file
            for file in self.image_paths
            if _OVERLAY_NAME.fullmatch(self._stems[file])
            or _OVERLAY_DIRECTORY.fullmatch(file.parent.name.upper())
            or (_is_lossless(file) and is_nonuniform_mask(file))
        ]

    def _classify_labelme_directories(self) -> None:
        exported_images = [file for file in self._stems if export_layouts.is_labelme_image(file)]
        if not exported_images:
            return
        # LabelMe creates the directory next to the annotated image, with underscores for dots.
        original_images = {(file.parent, file.stem.replace(".", "_")): file for file in self._stems}
        for exported_image in exported_images:
            mask_file = exported_image.with_name(export_layouts.LABELME_MASK)
            overlay_file = exported_image.with_name(export_layouts.LABELME_OVERLAY)
            for file in (mask_file, overlay_file):
                if file in self._stems:
                    self.derived_files.add(file)
            original_stem = export_layouts.get_original_stem(exported_image).replace(".", "_")
            original_key = (exported_image.parent.parent, original_stem)
            original_image = original_images.get(original_key, exported_image)
            if original_image != exported_image:
                self._duplicate_files.add(exported_image)
            self._labelme_mask_by_image[original_image] = mask_file

    def _classify_voc_directories(self) -> None:
        # Include the last common directory, which may be SegmentationClass itself.
        start_depth = max(self._common_depth - 1, 0)
        for file, stem in self._stems.items():
            directory_names = [name.upper() for name in file.parts[start_depth:-1]]
            if _has_match(export_layouts.VOC_DERIVED, directory_names):
                self.derived_files.add(file)
            if _has_match(export_layouts.VOC_CLASS_MASKS, directory_names):
                self._mask_stems[file] = stem
            elif _has_match(export_layouts.VOC_OBJECT_MASKS, directory_names):
                self._object_mask_stems[file] = stem

    def _classify_by_name(self, file: Path) -> None:
        stem = self._stems[file]
        directory_type = self._get_directory_type(file)
        has_original = stem in self._original_stems
        mask_base = _extract_base(stem, _MASK_NAME, _MASK_PREFIX)
        lesion_base = _extract_base(stem, _LESION_NAME)
        has_other_format = len(self._suffixes_by_stem[stem]) > 1
        is_in_roi_directory = _ROI_DIRECTORY.fullmatch(file.parent.name.upper())
        if (
            stem.endswith("_SUPERPIXELS")
            or (directory_type == "overlay" and {stem, mask_base} & self._original_stems)
            or _extract_base(stem, _OVERLAY_NAME) in self._original_stems
        ):
            self.derived_files.add(file)
        elif mask_base in self._original_stems or (mask_base and stem.endswith("_SEGMENTATION")):
            self._add_mask(file, mask_base)
        elif mask_base:
            self._candidate_mask_stems[file] = mask_base
        elif directory_type == "mask" and has_original:
            self._add_mask(file, stem)
        elif (
            (directory_type == "thumbnail" and has_original)
            or _extract_base(stem, _THUMBNAIL_NAME) in self._original_stems
            or _is_converted_raw_file(file, self._files_by_stem[stem])
        ):
            self._duplicate_files.add(file)
        elif is_in_roi_directory or _NON_LESION_MASK_NAME.fullmatch(stem):
            self._candidate_mask_stems[file] = ""
        elif lesion_base:
            self._candidate_mask_stems[file] = lesion_base
        elif directory_type == "mask" or (_is_lossless(file) and has_other_format):
            self._candidate_mask_stems[file] = stem

    def _classify_candidate_masks(self) -> None:
        candidate_files = list(self._candidate_mask_stems)
        mask_flags = map_in_threads(is_mask_like, candidate_files, None)
        for file, is_mask in zip(candidate_files, mask_flags, strict=True):
            if is_mask:
                self._add_mask(file, self._candidate_mask_stems[file])

    def _classify_mask_directories(self) -> None:
        """Find directories, of any name, that contain only masks named like images elsewhere."""
        files_by_directory = defaultdict(list)
        for file in self.image_paths:
            files_by_directory[file.parent].append(file)
        for files in files_by_directory.values():
            are_all_masks = all(self._is_mask_with_shared_stem(file) for file in files)
            if are_all_masks and any(is_nonuniform_mask(file) for file in files):
                for file in files:
                    self._add_mask(file, self._stems[file])

    def _is_mask_with_shared_stem(self, file: Path) -> bool:
        has_shared_stem = len(self._files_by_stem[self._stems[file]]) > 1
        return has_shared_stem and _is_lossless(file) and is_mask_like(file)

    def _add_mask(self, file: Path, image_stem: str) -> None:
        self.derived_files.add(file)
        self._mask_stems[file] = image_stem

    def _get_directory_names(self, file: Path) -> list[str]:
        return [name.upper() for name in file.parts[self._common_depth : -1]]

    def _get_directory_type(self, file: Path) -> str:
        """Return "thumbnail", "overlay" or "mask" for a file in such a directory, or else ""."""
        directory_names = self._get_directory_names(file)
        if _has_match(_THUMBNAIL_DIRECTORY, directory_names):
            return "thumbnail"
        if _has_match(_OVERLAY_DIRECTORY, directory_names):
            return "overlay"
        if _has_match(_MASK_DIRECTORY, directory_names):
            return "mask"
        return ""

    def _make_keys(self, stem_by_file: dict[Path, str]) -> dict[Path, PairingKey]:
        key_by_file: dict[Path, PairingKey] = {}
        for file, stem in stem_by_file.items():
            base_names = [_remove_type_word(name) for name in self._get_directory_names(file)]
            key_by_file[file] = (stem, *(name for name in base_names if name))
        return key_by_file


def _has_match(pattern: re.Pattern[str], names: list[str]) -> bool:
    return any(map(pattern.fullmatch, names))


def _count_common_directories(files: list[Path]) -> int:
    """Return the number of leading path components that all files' directories share."""
    directory_parts = {file.parts[:-1] for file in files}
    depth = 0
    for names_at_depth in zip(*directory_parts, strict=False):
        if len(set(names_at_depth)) > 1:
            break
        depth += 1
    return depth


def _is_lossless(file: Path) -> bool:
    return file.suffix.lower() in _LOSSLESS_SUFFIXES


def _is_raw(file: Path) -> bool:
    return file.suffix.lower() in RAW_SUFFIXES


def _is_converted_raw_file(file: Path, same_stem_files: list[Path]) -> bool:
    """Return whether `file` is a camera raw file with a non-raw version in its directory."""
    return _is_raw(file) and any(
        other_file.parent == file.parent and not _is_raw(other_file)
        for other_file in same_stem_files
    )


def _extract_base(stem: str, *patterns: re.Pattern[str]) -> str:
    """Return the image stem inside `stem`, by the first matching pattern; "" if none matches."""
    for pattern in patterns:
        match = pattern.fullmatch(stem)
        if match:
            return normalize_image_id(match[match.lastindex or 0])
    return ""


def _remove_type_word(directory_name: str) -> str:
    """Map TRAIN_IMAGES and TRAIN_MASKS to TRAIN, and JPEGIMAGES and SEGMENTATIONCLASS to ""."""
    voc_patterns = (export_layouts.VOC_IMAGES, export_layouts.VOC_DERIVED)
    if any(pattern.fullmatch(directory_name) for pattern in voc_patterns):
        return ""
    match = _MASK_DIRECTORY.fullmatch(directory_name) or _IMAGE_DIRECTORY.fullmatch(directory_name)
    if match is None:
        return directory_name
    return (match[1] or "").strip(" _-")


def _pair_by_key(
    image_keys: dict[Path, PairingKey], mask_keys: dict[Path, PairingKey]
) -> dict[Path, Path]:
    """Match masks to images by the whole key or, if only one image has the stem, by the stem."""
    images_by_key = defaultdict(list)
    images_by_stem = defaultdict(list)
    for image_path, key in image_keys.items():
        images_by_key[key].append(image_path)
        images_by_stem[key[0]].append(image_path)
    matched_by_key = defaultdict(list)
    matched_by_stem = defaultdict(list)
    for mask_path, key in mask_keys.items():
        same_key_images = images_by_key[key]
        same_stem_images = images_by_stem[key[0]]
        if len(same_key_images) == 1:
            matched_by_key[same_key_images[0]].append(mask_path)
        elif len(same_stem_images) == 1:
            matched_by_stem[same_stem_images[0]].append(mask_path)
    masks_by_image = matched_by_stem | matched_by_key
    return {path: masks[0] for path, masks in masks_by_image.items() if len(masks) == 1}
