"""The probes: lazy image operations that add an artifact, or that mask out the lesion."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..._images.decoding import resize_image
from ..._segmentation.mask_jobs import unpack_mask
from ..._utils.lazy import cv2
from . import drawing

CONTROL = "control"

type ProbeKey = tuple[str, str]  # the artifact and its style
type DrawFunction = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]

# Each style is scored separately: a model reacts only to those that resemble its training images,
# and opposite color casts would cancel.
PROBES: dict[ProbeKey, DrawFunction] = {
    (CONTROL, "moved by 1%"): drawing.translate_image,
    ("ruler", "dark ticks"): drawing.add_dark_ticks,
    ("ruler", "light ticks"): drawing.add_light_ticks,
    ("ruler", "strip"): drawing.add_ruler_strip,
    ("ink", "dots"): drawing.add_ink_dots,
    ("ink", "outline"): drawing.add_ink_lines,
    ("vignette", "sharp"): drawing.add_sharp_vignette,
    ("vignette", "soft"): drawing.add_soft_vignette,
    ("hair", "dark"): drawing.add_hair,
    ("color cast", "warm"): drawing.add_warm_cast,
    ("color cast", "cool"): drawing.add_cool_cast,
}

_DILATION_KERNEL_SIDE = 21  # in pixels of the unpacked mask: a margin of 4% of the image


@dataclass(frozen=True, eq=False)
class ArtifactProbe:
    """Draw one of `PROBES`. `box` is the lesion's (top, bottom, left, right), as fractions."""

    version: ClassVar[int] = 1  # Increment when a function in `drawing` changes.
    key: ProbeKey
    box: np.ndarray
    seed: tuple[int, ...]

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return PROBES[self.key](pixels, self.box, np.random.default_rng(self.seed))


@dataclass(frozen=True, eq=False)
class LesionOcclusion:
    """Fill the packed `mask`, and a margin around it, with the median color of the other pixels."""

    version: ClassVar[int] = 1
    mask: np.ndarray

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        height, width, _ = pixels.shape
        kernel_size = (_DILATION_KERNEL_SIDE, _DILATION_KERNEL_SIDE)
        kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, kernel_size)
        dilated_mask = cv2.dilate(unpack_mask(self.mask), kernel)
        is_lesion = resize_image(dilated_mask, (height, width)) > 127
        occluded_pixels = pixels.copy()
        occluded_pixels[is_lesion] = 0 if is_lesion.all() else np.median(pixels[~is_lesion], axis=0)
        return occluded_pixels
