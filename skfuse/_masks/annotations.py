"""Masks that are stored as geometry in LabelMe or COCO JSON files, and rasterized on demand."""

import json
import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, TypeGuard

import numpy as np

from .._images.sources import Size, check_pixel_count, wrap_decode_errors
from .._utils.typing import FilePath
from .rasterization import (
    STROKE_TYPES,
    JsonObject,
    rasterize_coco_segmentation,
    rasterize_labelme_shape,
)

ANNOTATION_SUFFIX = ".json"
MAX_ANNOTATION_BYTES = 200_000_000
LESION_LABEL = "lesion"
_BACKGROUND_LABELS = ("background", "ignore")  # LabelMe writes _background_ and __ignore__
_RASTERIZERS = {"labelme": rasterize_labelme_shape, "coco": rasterize_coco_segmentation}


class Region(NamedTuple):
    """One labeled region, with the JSON object that contains its geometry."""

    label: str
    geometry: JsonObject

    @property
    def key(self) -> str:
        """The label in lower case, without surrounding underscores."""
        return self.label.strip("_ ").casefold()


@dataclass(frozen=True, eq=False)
class AnnotationMask:
    """The regions of one image in a JSON file. As a path, it is that file."""

    path: str
    image_name: str
    format: Literal["labelme", "coco"] = field(repr=False)
    size: Size | None = field(repr=False)
    regions: list[Region] = field(repr=False)

    def __fspath__(self) -> str:
        return self.path

    @property
    def labels(self) -> list[str]:
        """The distinct labels of the foreground regions."""
        label_by_key = {region.key: region.label for region in self.regions}
        return [label for key, label in label_by_key.items() if key not in _BACKGROUND_LABELS]

    @property
    def label_keys(self) -> set[str]:
        """The keys of the foreground regions."""
        return {region.key for region in self.regions}.difference(_BACKGROUND_LABELS)

    def rasterize(self, image_size: Size | None = None) -> np.ndarray:
        """Return (H, W) bool. `image_size` is the upright size of the image, if it is known."""
        with wrap_decode_errors(f"the mask of {self.image_name!r} in", self):
            size = self._resolve_size(image_size)
            lesion_key = self._select_lesion_key()
            mask = np.zeros(size, dtype=bool)
            for region in self.regions:
                if region.key == lesion_key:
                    mask[self._rasterize_region(region, size)] = True
                elif region.key in _BACKGROUND_LABELS:
                    mask[self._rasterize_region(region, size)] = False
            if not mask.any():
                raise ValueError(f"the regions labeled {lesion_key!r} cover no pixel")
            return mask

    def _resolve_size(self, image_size: Size | None) -> Size:
        size = self.size or image_size
        if size is None:
            raise ValueError("it specifies no image height and width")
        check_pixel_count(*size)
        if image_size is not None and size != image_size:
            # Tools disagree on whether such coordinates are rotated or only scaled wrongly.
            is_transposed = size == image_size[::-1]
            cause = "ignored its EXIF orientation" if is_transposed else "used another image"
            raise ValueError(
                f"its image size is {size[1]}x{size[0]} pixels, but the upright image has "
                f"{image_size[1]}x{image_size[0]}; the annotation tool may have {cause}"
            )
        return size

    def _select_lesion_key(self) -> str:
        label_keys = self.label_keys
        if LESION_LABEL in label_keys:
            return LESION_LABEL
        if not label_keys:
            raise ValueError("it has no polygon, rectangle, circle or mask to enclose a lesion")
        if len(label_keys) > 1:
            raise ValueError(
                f"it has regions labeled {self.labels}; keep one label, or name the lesion's "
                f"label {LESION_LABEL!r}"
            )
        return label_keys.pop()

    def _rasterize_region(self, region: Region, size: Size) -> np.ndarray:
        try:
            return _RASTERIZERS[self.format](region.geometry, size)
        except KeyError as error:
            raise ValueError(f"the region {region.label!r} lacks the key {error}") from error


def is_annotation_path(source: object) -> TypeGuard[FilePath]:
    """Return whether `source` is the path of a JSON file."""
    if not isinstance(source, str | os.PathLike):
        return False
    return Path(source).suffix.lower() == ANNOTATION_SUFFIX


def read_annotations(path: FilePath) -> list[AnnotationMask]:
    """Return a mask for each image of a LabelMe or COCO file, and none for other JSON files."""
    with wrap_decode_errors("annotations", path):
        byte_count = Path(path).stat().st_size
        if byte_count > MAX_ANNOTATION_BYTES:
            raise ValueError(
                f"it has {byte_count:,} bytes, above the limit of {MAX_ANNOTATION_BYTES:,}"
            )
        document = json.loads(Path(path).read_bytes())
        try:
            match document:
                case {"shapes": list()}:
                    return [_parse_labelme(os.fspath(path), document)]
                case {"images": list(), "annotations": list()}:
                    return _parse_coco(os.fspath(path), document)
        except KeyError as error:
            raise ValueError(f"an entry lacks the key {error}") from error
        return []


def read_single_annotation(path: FilePath) -> AnnotationMask:
    """Return the mask of a file that annotates exactly one image."""
    masks = read_annotations(path)
    if len(masks) != 1:
        raise ValueError(
            f"'{os.fspath(path)}' has LabelMe or COCO annotations of {len(masks)} images, expected "
            "1. For a COCO file, use the masks that load_image_folder returns."
        )
    return masks[0]


def _parse_labelme(path: str, document: JsonObject) -> AnnotationMask:
    regions = [
        Region(str(shape["label"]), shape)
        for shape in document["shapes"]
        if shape.get("shape_type") not in STROKE_TYPES
    ]
    image_name = str(document.get("imagePath") or Path(path).stem)
    size = _parse_size(document.get("imageHeight"), document.get("imageWidth"))
    return AnnotationMask(path, image_name, "labelme", size, regions)


def _parse_coco(path: str, document: JsonObject) -> list[AnnotationMask]:
    category_names = {
        _parse_id(category["id"]): str(category["name"])
        for category in document.get("categories", [])
    }
    images_by_id = {_parse_id(image["id"]): image for image in document["images"]}
    if len(images_by_id) < len(document["images"]):
        raise ValueError(
            f"its {len(document['images'])} images have {len(images_by_id)} distinct ids"
        )

    regions_by_image = defaultdict(list)
    for annotation in document["annotations"]:
        if annotation.get("segmentation"):  # a bounding box alone is not a mask
            category_id = _parse_id(annotation.get("category_id", LESION_LABEL))
            region = Region(category_names.get(category_id, category_id), annotation)
            regions_by_image[_parse_id(annotation["image_id"])].append(region)

    masks = []
    for image_id, image in images_by_id.items():
        size = _parse_size(image.get("height"), image.get("width"))
        regions = regions_by_image[image_id]
        masks.append(AnnotationMask(path, str(image["file_name"]), "coco", size, regions))
    return masks


def _parse_id(value: object) -> str:
    """Normalize 1, 1.0 and "1" to the same string."""
    return str(value).removesuffix(".0")


def _parse_size(height: float | None, width: float | None) -> Size | None:
    return (int(height), int(width)) if height and width else None
