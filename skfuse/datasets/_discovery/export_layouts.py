"""The fixed directory and file names in the exports of LabelMe and CVAT."""

import re
from pathlib import Path

# Patterns for upper-case directory names of the Pascal VOC layout.
VOC_IMAGES = re.compile(r"JPEGIMAGES")
VOC_CLASS_MASKS = re.compile(r"SEGMENTATIONCLASS(PNG)?")
VOC_OBJECT_MASKS = re.compile(r"SEGMENTATIONOBJECT(PNG)?")
VOC_DERIVED = re.compile(r"SEGMENTATION(CLASS|OBJECT)\w*|ANNOTATIONSVISUALIZATION")

# The files in the directory that LabelMe exports for one image.
LABELME_IMAGE = "img.png"
LABELME_MASK = "label.png"
LABELME_OVERLAY = "label_viz.png"


def is_labelme_image(file: Path) -> bool:
    """Return whether `file` is the image in a directory that LabelMe exported."""
    return file.name == LABELME_IMAGE and file.with_name(LABELME_MASK).is_file()


def get_original_stem(labelme_image: Path) -> str:
    """Return the stem of the annotated image, from the name of its export directory."""
    return labelme_image.parent.name.removesuffix("_json")
