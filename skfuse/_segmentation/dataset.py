"""A segmentation data set: images and masks, resized to the network's input size."""

import numpy as np
from numpy.typing import ArrayLike

from .._images.decoding import resize_image
from .._images.references import ImageRef, as_masks, as_refs
from .._images.sources import Size, Source
from .._masks.loading import check_training_masks, compute_coverage, read_matching_mask
from .._parallel.mapping import map_in_threads
from .._utils.hashing import compute_digest
from .._utils.typing import Samples


class MaskedImages:
    """A training or validation set. Masks are validated once, and kept as packed bits."""

    def __init__(
        self,
        X: Samples,
        y: Samples | None,
        image_size: Size,
        n_jobs: int | None,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        self.image_refs = [image_ref.pin_digest() for image_ref in as_refs(X)]
        self.image_size = image_size
        self.n_jobs = n_jobs
        self.sample_weight = _check_sample_weight(sample_weight, len(self))
        mask_sources = as_masks(y, "y", len(self))
        image_mask_pairs = zip(self.image_refs, mask_sources, strict=True)
        mask_results = list(map_in_threads(self._pack_mask, image_mask_pairs, n_jobs))
        self._packed_masks = [packed_mask for packed_mask, _ in mask_results]
        check_training_masks([coverage for _, coverage in mask_results], mask_sources)

    def __len__(self) -> int:
        return len(self.image_refs)

    @property
    def digest(self) -> str:
        """Digest of all images, masks and sample weights, in order."""
        image_digests = [image_ref.digest for image_ref in self.image_refs]
        mask_digests = [compute_digest(self.mask(index)) for index in range(len(self))]
        return compute_digest(image_digests, mask_digests, self.sample_weight)

    def load_sample(self, index: int) -> np.ndarray:
        """Return a uint8 array of shape (height, width, 4): the RGB image and its mask."""
        pixels = self.image_refs[index].load(self.image_size)
        return np.dstack([pixels, self.mask(index)])

    def mask(self, index: int) -> np.ndarray:
        """Return a uint8 mask of shape (height, width), with 255 for the lesion."""
        mask_bits = np.unpackbits(self._packed_masks[index], axis=1, count=self.image_size[1])
        return mask_bits * np.uint8(255)

    def _pack_mask(
        self, image_mask_pair: tuple[ImageRef, Source]
    ) -> tuple[np.ndarray, tuple[float, float]]:
        """Return the resized mask as packed bits, and the original's `compute_coverage`."""
        mask = read_matching_mask(*image_mask_pair)
        resized_mask = resize_image(mask.astype(np.uint8) * 255, self.image_size) > 127
        return np.packbits(resized_mask, axis=1), compute_coverage(mask)


def _check_sample_weight(sample_weight: ArrayLike | None, n_samples: int) -> np.ndarray:
    if sample_weight is None:
        sample_weight = np.ones(n_samples)
    weights = np.asarray(sample_weight, dtype=float)
    if weights.shape != (n_samples,):
        raise ValueError(f"sample_weight must have shape ({n_samples},); got {weights.shape}.")
    if not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
        raise ValueError(
            "sample_weight must be non-negative with a positive, finite sum; got minimum "
            f"{weights.min(initial=np.inf)} and sum {weights.sum()}."
        )
    return weights
