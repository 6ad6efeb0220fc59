"""Random rulers, ink marks and vignettes, drawn on uint8 RGB arrays of shape (height, width, 3).

Clinics add these to suspicious lesions more often. Training images of every class get them, so
that they do not predict the label.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._utils.lazy import cv2

type Color = tuple[float, float, float]


@dataclass(frozen=True)
class RandomArtifacts:
    """Draw each kind of artifact with its own probability."""

    version: ClassVar[int] = 2
    seed: int

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng([2, self.seed])
        for add_artifact, probability in _ARTIFACT_PROBABILITIES:
            if rng.random() < probability:
                pixels = add_artifact(pixels, rng)
        return pixels


def add_ruler(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a scale of dark or white ticks near one border, sometimes on a contrasting strip."""
    pixels = pixels.copy()
    angle = rng.integers(4) * np.pi / 2 + rng.normal(0, 0.1)
    outward = np.array([np.cos(angle), np.sin(angle)])
    along = np.array([-outward[1], outward[0]])
    center = 0.5 + rng.uniform(0.36, 0.49) * outward
    half_length = rng.uniform(0.25, 0.5)
    tick_length = rng.uniform(0.03, 0.08)
    tick_width = rng.uniform(0.003, 0.01)
    tick_level = rng.uniform(0, 70) if rng.random() < 0.8 else rng.uniform(220, 255)
    tick_color = (tick_level, tick_level, tick_level)
    baseline = center + np.outer([-half_length, half_length], along)
    if rng.random() < 0.3:
        strip_level = 255 - tick_level
        strip_color = (strip_level, strip_level, strip_level)
        draw_line(pixels, baseline - tick_length / 2 * outward, strip_color, 2 * tick_length)
    if rng.random() < 0.5:
        draw_line(pixels, baseline, tick_color, tick_width)
    tick_offsets = np.arange(-half_length, half_length, rng.uniform(0.02, 0.07))
    for tick_index, offset in enumerate(tick_offsets):
        length = tick_length * (1.6 if tick_index % 5 == 0 else 1)
        endpoints = center + offset * along - np.outer([0, length], outward)
        draw_line(pixels, endpoints, tick_color, tick_width)
    return pixels


def add_ink_marks(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw two to eight translucent black to violet dots or strokes, around or on the lesion."""
    inked_pixels = pixels.copy()
    ink_color = (rng.uniform(10, 120), rng.uniform(15, 60), rng.uniform(60, 190))
    is_dotted = rng.random() < 0.5
    stroke_width = rng.uniform(0.04, 0.1) if is_dotted else rng.uniform(0.015, 0.06)
    stroke_spread = 0.005 if is_dotted else rng.uniform(0.02, 0.1)
    ring_radius = rng.uniform(0.15, 0.4)
    for angle in rng.uniform(0, 2 * np.pi, rng.integers(2, 9)):
        center = 0.5 + rng.normal(ring_radius, 0.04) * np.array([np.cos(angle), np.sin(angle)])
        endpoints = center + rng.normal(0, stroke_spread, (2, 2))
        draw_line(inked_pixels, endpoints, ink_color, stroke_width)
    opacity = rng.uniform(0.6, 1)
    return cv2.addWeighted(inked_pixels, opacity, pixels, 1 - opacity, 0)


def add_vignette(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fade to black outside a dermatoscope's circular field of view."""
    height, width, _ = pixels.shape
    y = np.linspace(-1, 1, height, dtype=np.float32)
    x = np.linspace(-1, 1, width, dtype=np.float32)
    field_radius = rng.uniform(0.7, 1.3)
    steepness = np.exp(rng.uniform(np.log(1.5), np.log(20))).item()
    excess_radius = np.hypot(y[:, None], x) - field_radius
    pixel_gains = (1 - steepness * excess_radius).clip(0, 1)
    return (pixels * pixel_gains[..., None]).astype(np.uint8)


def draw_line(pixels: np.ndarray, endpoints: np.ndarray, color: Color, line_width: float) -> None:
    """Draw in place. The two (x, y) `endpoints` and `line_width` are fractions of the image."""
    height, width, _ = pixels.shape
    start_point, end_point = (endpoints * [width, height]).astype(int).tolist()
    thickness = max(1, round(min(height, width) * line_width))
    cv2.line(pixels, start_point, end_point, color, thickness, cv2.LINE_AA)


_ARTIFACT_PROBABILITIES = ((add_ruler, 0.5), (add_ink_marks, 0.5), (add_vignette, 0.4))
