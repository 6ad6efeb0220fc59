"""Lesion segmentation, and cropping to the predicted masks."""
