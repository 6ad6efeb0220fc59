"""Load masks from images or annotations, and validate a set of ground-truth masks."""

from collections.abc import Sequence

import numpy as np

from .._images.decoding import decode_mask
from .._images.references import ImageRef
from .._images.sources import Size, Source, describe_source
from .annotations import AnnotationMask, is_annotation_path, read_single_annotation

# A mask is inverted if it covers this fraction of the image border, and more of the border than
# of the whole image, by the margin. A lesion that reaches the border covers more of the center.
_MIN_INVERTED_BORDER_FRACTION = 0.8
_INVERSION_MARGIN = 0.02


def load_mask(source: Source, image_size: Size | None = None) -> np.ndarray:
    """Decode a mask image, or rasterize an annotation. `image_size` applies to annotations."""
    if isinstance(source, AnnotationMask):
        return source.rasterize(image_size)
    if is_annotation_path(source):
        return read_single_annotation(source).rasterize(image_size)
    return decode_mask(source)


def read_matching_mask(ref: ImageRef, source: Source) -> np.ndarray:
    """Load the mask `source`, which must have the shape of the image `ref`."""
    image_shape = ref.shape
    mask = load_mask(source, image_shape)
    if mask.shape != image_shape:
        raise ValueError(
            f"The mask {describe_source(source)} has shape {mask.shape}, which does not fit its "
            f"image {describe_source(ref.source)} of shape {image_shape}."
        )
    return mask


def compute_coverage(mask: np.ndarray) -> tuple[float, float]:
    """Return the foreground fraction of all pixels, and of the pixels on the image border."""
    border_pixels = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
    area_fraction = np.count_nonzero(mask) / mask.size
    border_fraction = np.count_nonzero(border_pixels) / border_pixels.size
    return area_fraction, border_fraction


def check_not_all_empty(areas: np.ndarray) -> None:
    """Raise ValueError if there are several foreground `areas`, in any unit, and all are 0."""
    if len(areas) > 1 and not areas.any():
        raise ValueError(
            f"All {len(areas)} true masks read as empty. Floats are thresholded at 0.5, so do not "
            "divide masks of 0 and 1 by 255; pass booleans, or two levels with the lesion brighter."
        )


def check_training_masks(
    coverages: Sequence[tuple[float, float]], sources: Sequence[Source]
) -> None:
    """Raise ValueError if several masks are all empty or all full, or one of them is inverted.

    `coverages` contains the result of `compute_coverage` for each of `sources`.
    """
    area_fractions, border_fractions = np.array(coverages).T
    check_not_all_empty(area_fractions)
    mask_count = len(area_fractions)
    if mask_count == 1:
        return
    if (area_fractions == 1).all():
        is_inverted = np.ones(mask_count, dtype=bool)
    else:
        covers_border = border_fractions > _MIN_INVERTED_BORDER_FRACTION
        is_inverted = covers_border & (border_fractions > area_fractions + _INVERSION_MARGIN)
    if is_inverted.any():
        first_index = int(is_inverted.argmax())
        raise ValueError(
            f"{is_inverted.sum()} of {mask_count} masks look inverted, such as "
            f"{describe_source(sources[first_index])} in row {first_index}: their foreground "
            "covers the image border. The lesion must be the brighter level; pass "
            "~read_mask(mask) for each of them."
        )
