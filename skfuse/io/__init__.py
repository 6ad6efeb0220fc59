"""Read images and masks as every skfuse estimator does, and write ISIC submissions."""

from ._read import read_image, read_mask
from ._submission import write_isic_classification, write_isic_segmentation

__all__ = ["read_image", "read_mask", "write_isic_classification", "write_isic_segmentation"]
