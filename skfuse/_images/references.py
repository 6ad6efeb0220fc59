"""Lazy image references, to which every `X` of images is converted."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import Field, dataclass
from typing import ClassVar, Protocol

import numpy as np

from .._utils.hashing import compute_digest, compute_file_digest, get_cached_file_digest
from .decoded_image import DecodedImage
from .decoding import decode_image, read_image_shape
from .sources import Size, Source, describe_source
from .validation import as_source, list_items


class Operation(Protocol):
    """A frozen dataclass that transforms pixels. Its name, version and fields form a cache key."""

    __dataclass_fields__: ClassVar[dict[str, Field]]
    version: ClassVar[int]

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Return a uint8 array of shape (H, W, 3), without modifying `pixels`."""


@dataclass(frozen=True, eq=False, slots=True)
class ImageRef:
    """An image that is not yet decoded: a source, and the operations to apply to it."""

    source: Source
    operations: tuple[Operation, ...] = ()
    # None unless the reference is pinned; then empty until it stores the source's digest.
    pinned_digest: list[str] | None = None

    def __repr__(self) -> str:
        operation_names = [type(operation).__name__ for operation in self.operations]
        description = " | ".join([describe_source(self.source), *operation_names])
        return f"ImageRef({description})"

    @property
    def path(self) -> str | None:
        """The source's path; None for an image in memory."""
        return os.fspath(self.source) if isinstance(self.source, str | os.PathLike) else None

    @property
    def source_digest(self) -> str:
        """Digest of the source's current content, or the digest that a pinned reference stores."""
        if self.pinned_digest:
            return self.pinned_digest[0]
        if isinstance(self.source, str | os.PathLike):
            source_digest = compute_file_digest(self.source)
        elif isinstance(self.source, bytes):
            source_digest = hashlib.sha256(self.source).hexdigest()  # equal to the file's digest
        else:
            source_digest = compute_digest(decode_image(self.source))
        self._store_digest(source_digest)
        return source_digest

    @property
    def digest(self) -> str:
        """Digest of the source's content and of the operations."""
        if not self.operations:
            return self.source_digest
        operation_keys = [
            (type(operation).__name__, operation.version, vars(operation))
            for operation in self.operations
        ]
        return compute_digest(self.source_digest, operation_keys)

    @property
    def known_source_digest(self) -> str | None:
        """`source_digest`, or None if computing it would read a file."""
        if self.pinned_digest or self.path is None:
            return self.source_digest
        cached_digest = get_cached_file_digest(self.path)
        if cached_digest is not None:
            self._store_digest(cached_digest)
        return cached_digest

    @property
    def known_digest(self) -> str | None:
        """`digest`, or None if computing it would read a file."""
        if self.path and self.known_source_digest is None:
            return None
        return self.digest

    @property
    def shape(self) -> Size:
        """Height and width after the operations."""
        if not self.operations:
            return read_image_shape(self.source)
        height, width, _ = self.load().shape
        return height, width

    def with_operations(self, *operations: Operation) -> ImageRef:
        """Return a reference to the same source, with `operations` appended."""
        return ImageRef(self.source, (*self.operations, *operations))

    def pin_digest(self) -> ImageRef:
        """Return a reference that hashes its source only once, for use within one call."""
        if self.pinned_digest is not None:
            return self
        return ImageRef(self.source, self.operations, pinned_digest=[])

    def open(self, *, hashed: bool = False) -> DecodedImage:
        """Read the file. With `hashed`, a pinned reference stores the digest of the bytes read."""
        image = DecodedImage(self.source, self.operations, hashed=hashed)
        if image.file_digest is not None:
            self._store_digest(image.file_digest)
        return image

    def load(self, size: Size | None = None) -> np.ndarray:
        """Decode to uint8 of shape (H, W, 3), resized to `size` (height, width) unless None."""
        return self.open().get_pixels(size)

    def _store_digest(self, source_digest: str) -> None:
        if self.pinned_digest is not None:
            self.pinned_digest[:] = [source_digest]


def as_ref(image: object) -> ImageRef:
    """Validate one image, and return a reference to it."""
    return image if isinstance(image, ImageRef) else ImageRef(as_source(image, "image"))


def as_refs(X: object) -> list[ImageRef]:
    """Validate a collection of images, and return one reference for each sample."""
    return [as_ref(image) for image in list_items(X, "X", "image")]


def as_masks(y: object, name: str, n_expected: int | None = None) -> list[Source]:
    """Validate the masks in the parameter `name`, and return one source for each sample."""
    if y is None:
        raise ValueError(f"This call requires {name} to be passed, but the target {name} is None.")
    masks = list_items(y, name, "mask")
    if n_expected is not None and len(masks) != n_expected:
        raise ValueError(f"{name} has {len(masks)} masks, expected {n_expected}.")
    return [as_source(mask, "mask") for mask in masks]


def to_object_array(items: Iterable[object]) -> np.ndarray:
    """Return `items` as a 1-D object array, even if they are arrays of equal shape."""
    return np.fromiter(items, dtype=object)
