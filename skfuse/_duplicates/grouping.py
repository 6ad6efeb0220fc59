"""Group duplicate images, and merge the lesion groups that contain duplicates of one image."""

import warnings
from collections.abc import Sequence

import numpy as np

from .._utils.groups import merge_groups
from .inspection import ImageSignature
from .perceptual_hash import group_similar_sketches


def group_duplicates(signatures: Sequence[ImageSignature | Exception], altered: bool) -> np.ndarray:
    """Return groups of shape (n_images,) in which duplicates are together.

    Exact duplicates are always grouped, and near-duplicates if `altered` is true. An exception in
    `signatures` gets a group of its own. The group codes are not consecutive.
    """
    image_count = len(signatures)
    # Each set of exact duplicates is represented by its first image.
    representative_indices = np.arange(image_count)
    first_index_by_digest: dict[bytes, int] = {}
    distinct_sketches = []
    for index, signature in enumerate(signatures):
        if isinstance(signature, Exception):
            continue
        if signature.digest not in first_index_by_digest:
            first_index_by_digest[signature.digest] = index
            distinct_sketches.append(signature.sketch)
        representative_indices[index] = first_index_by_digest[signature.digest]
    if not altered or not distinct_sketches:
        return representative_indices

    sketch_groups = group_similar_sketches(np.stack(distinct_sketches))
    distinct_indices = list(first_index_by_digest.values())
    groups = np.arange(image_count)
    groups[distinct_indices] = image_count + sketch_groups  # above the unreadable images' codes
    return groups[representative_indices]


def merge_duplicate_groups(
    groups: np.ndarray, duplicate_groups: np.ndarray
) -> tuple[np.ndarray, int]:
    """Merge the `groups` that contain duplicates of one image, and warn if there are any.

    `groups` has consecutive codes, and `duplicate_groups` is a result of `group_duplicates`.
    Return the merged groups, and the decrease in the number of groups.
    """
    merged_groups = merge_groups([groups, duplicate_groups])
    merged_count = int(groups.max() - merged_groups.max())
    if merged_count:
        warnings.warn(
            f"{merged_count:,} of {groups.max() + 1:,} lesions were joined to others, because "
            "their images are duplicates.",
            stacklevel=3,
        )
    return merged_groups, merged_count
