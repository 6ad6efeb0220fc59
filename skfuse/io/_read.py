"""Read one image or mask."""

import numpy as np

from .._images.references import ImageRef, as_ref
from .._images.sources import Source
from .._images.validation import as_source
from .._masks.loading import load_mask


def read_image(source: Source | ImageRef) -> np.ndarray:
    """Read one image as upright 8-bit RGB.

    Parameters
    ----------
    source : path, encoded bytes, PIL image, ndarray or image reference
        An array or tensor has shape (H, W), or (H, W, C) or (C, H, W) with 1, 3 or 4 channels. It
        contains uint8, full-range uint16 or floats in [0, 1]. Image-to-image transformers return
        image references.

    Returns
    -------
    ndarray of shape (H, W, 3), uint8
        The pixels in sRGB, with EXIF rotation applied and transparent pixels composited over black.

    Raises
    ------
    FileNotFoundError
        If the file does not exist.
    ValueError
        If the image is corrupt, has more than 80 million pixels, or has an ambiguous value
        range. The message names the file.

    Examples
    --------
    >>> read_image(np.ones((2, 5))).shape
    (2, 5, 3)
    """
    return np.require(as_ref(source).load(), requirements="W")


def read_mask(source: Source) -> np.ndarray:
    """Read one mask as a boolean array, which is True at the brighter of its two levels.

    Parameters
    ----------
    source : path, encoded bytes, PIL image or ndarray
        A 0/1, 0/255, 16-bit, palette or color mask. Soft edges and JPEG ringing are thresholded
        halfway between the levels, and floats in [0, 1] at 0.5. A LabelMe JSON file, or an
        annotation from `skfuse.datasets.load_image_folder`, is rasterized. If its regions have
        several labels, one must be "lesion", and only those regions are used.

    Returns
    -------
    ndarray of shape (H, W), bool
        The mask, with EXIF rotation applied.

    Raises
    ------
    ValueError
        As for `read_image`, and if the mask contains several classes.

    Examples
    --------
    >>> read_mask(np.array([[0, 255]], dtype=np.uint8))
    array([[False,  True]])
    """
    return load_mask(as_source(source, "mask"))
