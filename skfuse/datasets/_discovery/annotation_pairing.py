"""Pair the annotations in LabelMe and COCO files with their images."""

import os
import warnings
from collections import defaultdict
from pathlib import Path

from ..._masks.annotations import LESION_LABEL, AnnotationMask, read_annotations
from .path_index import PathIndex, has_hash_prefixes


def pair_annotations(
    annotation_files: list[Path], image_paths: list[Path]
) -> dict[Path, AnnotationMask]:
    """Return the annotation of each image that has exactly one."""
    if not annotation_files or not image_paths:
        return {}
    matcher = _AnnotationMatcher(annotation_files, image_paths)
    for annotation_file in annotation_files:
        try:
            masks = read_annotations(annotation_file)
        except (OSError, ValueError) as error:  # not fatal, since a classifier needs no masks
            warnings.warn(f"{error} The masks in this file are skipped.", stacklevel=2)
            continue
        matcher.add_masks([mask for mask in masks if mask.labels])
    if matcher.unmatched_masks:
        first_mask = matcher.unmatched_masks[0]
        warnings.warn(
            f"{len(matcher.unmatched_masks)} annotations match no image or several, and are "
            f"skipped, such as that of {first_mask.image_name!r} in '{first_mask.path}'.",
            stacklevel=2,
        )
    return _drop_non_lesion_masks(matcher.get_pairs())


def _drop_non_lesion_masks(masks: dict[Path, AnnotationMask]) -> dict[Path, AnnotationMask]:
    """Drop masks whose labels, such as "ruler", all occur together with "lesion" elsewhere."""
    non_lesion_keys: set[str] = set()
    for mask in masks.values():
        if LESION_LABEL in mask.label_keys:
            non_lesion_keys |= mask.label_keys - {LESION_LABEL}
    return {path: mask for path, mask in masks.items() if mask.label_keys - non_lesion_keys}


class _AnnotationMatcher:
    """Matches by the path relative to the annotation file, or else by a unique file name."""

    def __init__(self, annotation_files: list[Path], image_paths: list[Path]) -> None:
        directories = {file.parent for file in [*annotation_files, *image_paths]}
        root_directory = Path(os.path.commonpath(list(directories)))
        self._path_index = PathIndex(root_directory, image_paths)
        self._image_paths = set(image_paths)
        self._images_by_stem_path: dict[Path, list[Path]] = defaultdict(list)
        for image_path in image_paths:
            self._images_by_stem_path[image_path.with_suffix("")].append(image_path)
        self._matched_by_path: dict[Path, list[AnnotationMask]] = defaultdict(list)
        self._matched_by_name: dict[Path, list[AnnotationMask]] = defaultdict(list)
        self.unmatched_masks: list[AnnotationMask] = []

    def add_masks(self, masks: list[AnnotationMask]) -> None:
        """Match the masks of one annotation file."""
        are_uploads = has_hash_prefixes(mask.image_name for mask in masks)
        for mask in masks:
            image_path = self._find_by_path(mask)
            if image_path is not None:
                self._matched_by_path[image_path].append(mask)
                continue
            candidate_paths = self._find_by_name(mask, are_uploads)
            if len(candidate_paths) == 1:
                self._matched_by_name[candidate_paths[0]].append(mask)
            else:
                self.unmatched_masks.append(mask)

    def get_pairs(self) -> dict[Path, AnnotationMask]:
        """Return the unambiguous matches."""
        masks_by_image = self._matched_by_name | self._matched_by_path
        return {path: masks[0] for path, masks in masks_by_image.items() if len(masks) == 1}

    def _find_by_path(self, mask: AnnotationMask) -> Path | None:
        annotation_file = Path(mask.path)
        search_directories = [annotation_file.parent]
        if mask.format == "labelme":
            # Renaming an image and its JSON file leaves imagePath outdated.
            sibling_images = self._images_by_stem_path.get(annotation_file.with_suffix(""), [])
            if len(sibling_images) == 1:
                return sibling_images[0]
        else:
            search_directories += _list_coco_image_directories(annotation_file)
        relative_path = mask.image_name.replace("\\", "/")
        for directory in search_directories:
            image_path = Path(os.path.normpath(directory / relative_path))
            if image_path in self._image_paths:
                return image_path
        return None

    def _find_by_name(self, mask: AnnotationMask, is_upload: bool) -> list[Path]:
        candidate_paths = self._path_index.find_candidates(mask.image_name)
        if not candidate_paths and mask.format == "labelme":
            candidate_paths = self._path_index.find_candidates(Path(mask.path).stem)
        if not candidate_paths and is_upload:
            candidate_paths = self._path_index.match_upload(mask.image_name)
        return candidate_paths


def _list_coco_image_directories(annotation_file: Path) -> list[Path]:
    """List the other directories that a COCO file's image names may be relative to."""
    directories = [annotation_file.parent / "images"]
    if annotation_file.parent.name.lower() == "annotations":
        # CVAT writes annotations/instances_<subset>.json and images/<subset>/.
        subset_name = annotation_file.stem.partition("_")[2]
        export_root = annotation_file.parent.parent
        image_root = export_root / "images"
        directories += [
            image_root / subset_name,
            export_root / subset_name,
            image_root,
            export_root,
        ]
    return directories
