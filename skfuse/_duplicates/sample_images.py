"""The images of a data set in which a sample can have several, with their signatures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._cache.store import CacheOption
from .._images.model_inputs import ImageInput
from .._images.references import ImageRef
from .._utils.groups import label_connected_components
from .grouping import group_duplicates
from .inspection import ImageSignature, require_readable


@dataclass(frozen=True)
class SampleImages:
    """The images of all image inputs, in the order of the inputs."""

    sample_count: int
    rows: np.ndarray  # (n_images,): the index of each image's sample
    refs: list[ImageRef]
    signatures: list[ImageSignature]

    def list_first_refs(self) -> list[ImageRef]:
        """Return each sample's first image, or an empty list unless every sample has one."""
        rows, first_indices = np.unique(self.rows, return_index=True)
        if len(rows) < self.sample_count:
            return []
        return [self.refs[index] for index in first_indices]

    def select_samples(self, indices: np.ndarray) -> SampleImages:
        """Return the images of the samples at the distinct `indices`."""
        new_row_by_row = np.full(self.sample_count, -1)
        new_row_by_row[indices] = np.arange(len(indices))
        new_rows = new_row_by_row[self.rows]
        image_indices = np.flatnonzero(new_rows >= 0)
        return SampleImages(
            sample_count=len(indices),
            rows=new_rows[image_indices],
            refs=[self.refs[index] for index in image_indices],
            signatures=[self.signatures[index] for index in image_indices],
        )

    def group_duplicates(self, find_copies: bool) -> np.ndarray:
        """Return groups of shape (n_samples,), which join samples that have duplicate images."""
        image_groups = group_duplicates(self.signatures, find_copies)
        return group_samples(image_groups, self.rows, self.sample_count)


def inspect_samples(
    image_inputs: Sequence[ImageInput], sample_count: int, cache: CacheOption
) -> SampleImages:
    """Decode every image, and raise one ValueError that lists the unreadable ones."""
    rows, refs = flatten_inputs(image_inputs)
    signatures = require_readable(refs, cache) if refs else []
    return SampleImages(sample_count, rows, refs, signatures)


def flatten_inputs(image_inputs: Sequence[ImageInput]) -> tuple[np.ndarray, list[ImageRef]]:
    """Return the sample index and the reference of every image."""
    rows = np.concatenate([np.empty(0, int), *(image_input.rows for image_input in image_inputs)])
    return rows, [ref for image_input in image_inputs for ref in image_input.refs]


def group_samples(image_groups: np.ndarray, rows: np.ndarray, sample_count: int) -> np.ndarray:
    """Return groups of shape (n_samples,) from those of the images, whose samples are `rows`."""
    _, first_indices, group_indices = np.unique(
        image_groups, return_index=True, return_inverse=True
    )
    edges = np.stack([rows, rows[first_indices[group_indices]]])
    return label_connected_components(edges, sample_count)
