"""Data augmentations, as lazy operations on uint8 RGB arrays of shape (height, width, 3)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._images.decoding import resize_image
from .._images.references import Operation
from .._utils.lazy import cv2
from .artifacts import RandomArtifacts

_JPEG_QUALITY_RANGE = (60, 90)
_MAX_SIDE_LENGTH = 4096
# The fraction of the recaptured samples that get `DomainShift`. A larger one lowers internal
# accuracy, and does not raise external accuracy.
_DOMAIN_SHIFT_FRACTION = 0.3


@dataclass(frozen=True)
class AffineTransform:
    """Flip, then rotate by `angle` degrees and zoom about the center, with reflection padding."""

    version: ClassVar[int] = 1
    angle: float
    zoom: float
    flip_axes: tuple[int, ...]

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        for axis in self.flip_axes:
            pixels = cv2.flip(pixels, axis)
        if self.angle == 0 and self.zoom == 1:
            return pixels
        height, width, _ = pixels.shape
        center = ((width - 1) / 2, (height - 1) / 2)
        matrix = cv2.getRotationMatrix2D(center, self.angle, self.zoom)
        return cv2.warpAffine(
            pixels, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
        )


@dataclass(frozen=True)
class JpegCompression:
    """Rescale to a random resolution, compress as JPEG, and restore the original size."""

    version: ClassVar[int] = 1
    # Range of the square root of the compressed image's pixel count.
    resolution_range: ClassVar[tuple[int, int]] = (130, 260)
    seed: int

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng(self.seed)
        height, width, _ = pixels.shape
        pixels = self._rescale_randomly(pixels, rng)
        pixels = self._apply_distortions(pixels, rng)
        quality = int(rng.uniform(*_JPEG_QUALITY_RANGE))
        bgr_pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
        _, jpeg_bytes = cv2.imencode(".jpg", bgr_pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])
        decoded_pixels = cv2.imdecode(jpeg_bytes, cv2.IMREAD_COLOR_RGB)
        return resize_image(decoded_pixels, (height, width))

    def _rescale_randomly(self, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        height, width, _ = pixels.shape
        resolution = np.exp(rng.uniform(*np.log(self.resolution_range)))
        scale_factor = resolution / (height * width) ** 0.5
        new_height = int(np.clip(height * scale_factor, 1, _MAX_SIDE_LENGTH))
        new_width = int(np.clip(width * scale_factor, 1, _MAX_SIDE_LENGTH))
        if scale_factor < 0.5:  # Common software aliases no more than a reduction by half does.
            pixels = resize_image(pixels, (2 * new_height, 2 * new_width))
        interpolation = int(rng.choice([cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_CUBIC]))
        return cv2.resize(pixels, (new_width, new_height), interpolation=interpolation)

    def _apply_distortions(self, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Modify the rescaled image before compression. Subclasses override this."""
        return pixels


@dataclass(frozen=True)
class DomainShift(JpegCompression):
    """Simulate another clinic: random zoom and color before JPEG compression."""

    version: ClassVar[int] = 2
    resolution_range: ClassVar[tuple[int, int]] = (150, 450)

    def _apply_distortions(self, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        for apply_distortion, probability in _DISTORTION_PROBABILITIES:
            if rng.random() < probability:
                pixels = apply_distortion(pixels, rng)
        return pixels


def _apply_random_zoom(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    zoom = np.exp(rng.uniform(-0.25, 0.35))
    return AffineTransform(angle=0, zoom=zoom, flip_axes=())(pixels)


def _apply_color_jitter(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Randomize the saturation, contrast, exposure and white balance."""
    saturation = rng.uniform(0.7, 1.15)
    contrast = rng.uniform(0.8, 1.25)
    log_exposure = rng.uniform(-0.3, 0.1)
    log_white_balance = rng.uniform(-0.15, 0.15, 3)
    channel_gains = np.exp(log_exposure + log_white_balance)
    saturation_matrix = saturation * np.eye(3) + (1 - saturation) / 3
    contrast_offset = (1 - contrast) * saturation_matrix @ cv2.mean(pixels)[:3]
    color_matrix = np.column_stack([contrast * saturation_matrix, contrast_offset])
    return cv2.transform(pixels, channel_gains[:, None] * color_matrix).reshape(pixels.shape)


_DISTORTION_PROBABILITIES = ((_apply_random_zoom, 0.6), (_apply_color_jitter, 0.7))


def sample_recapture_operations(seed: int) -> list[Operation]:
    """Return the operations that simulate another clinic's image of the same lesion."""
    has_domain_shift = np.random.default_rng([1, seed]).random() < _DOMAIN_SHIFT_FRACTION
    compression = DomainShift(seed) if has_domain_shift else JpegCompression(seed)
    return [RandomArtifacts(seed), compression]
