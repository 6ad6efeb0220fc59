"""Draw the artifacts of the probes on uint8 RGB arrays of shape (height, width, 3).

Their styles differ from those of the training augmentations, to which a model may be invariant
while it still reacts to a clinic's own artifacts. Coordinates are (x, y) fractions of the image,
and `box` is the lesion's (top, bottom, left, right). No function modifies its input.
"""

from itertools import pairwise

import numpy as np
from numpy.random import Generator

from ..._preprocessing.artifacts import Color, draw_line
from ..._utils.lazy import cv2

_BLACK = (10, 10, 10)
_WHITE = (245, 245, 245)
_INK_COLORS = ((100, 45, 150), (70, 30, 120), (130, 60, 170), (35, 50, 150), (35, 25, 70))
_MAJOR_TICK_INTERVAL = 5
_CAST_GAINS = np.array([1.06, 1, 0.92])


def add_dark_ticks(pixels: np.ndarray, box: np.ndarray, rng: Generator) -> np.ndarray:
    """Draw a scale of dark ticks along one border."""
    return _draw_scale(pixels, rng, _BLACK)


def add_light_ticks(pixels: np.ndarray, box: np.ndarray, rng: Generator) -> np.ndarray:
    """Draw a scale of white ticks along one border."""
    return _draw_scale(pixels, rng, _WHITE)


def add_ruler_strip(pixels: np.ndarray, box: np.ndarray, rng: Generator) -> np.ndarray:
    """Draw a scale on an opaque strip along one border."""
    red, green, blue = rng.uniform(215, 255, 3)
    return _draw_scale(pixels, rng, _BLACK, strip_color=(red, green, blue))


def add_ink_dots(pixels: np.ndarray, box: np.ndarray, rng: Generator) -> np.ndarray:
    """Draw dots that touch or surround the lesion."""
    dot_count = rng.integers(3, 8)
    angles = 2 * np.pi * (np.arange(dot_count) + rng.random(dot_count)) / dot_count
    centers = _compute_outline(box, angles + rng.uniform(0, np.pi), rng.uniform(0.01, 0.06))
    strokes = [center + rng.normal(0, 0.006, (2, 2)) for center in centers]
    return _draw_ink(pixels, strokes, rng.uniform(0.04, 0.09), rng)


def add_ink_lines(pixels: np.ndarray, box: np.ndarray, rng: Generator) -> np.ndarray:
    """Draw a wavy line around most of the lesion."""
    angles = rng.uniform(0, 2 * np.pi) + np.linspace(0, rng.uniform(4, 2 * np.pi), 24)
    points = _compute_outline(box, angles, rng.uniform(0.02, 0.08))
    points += rng.normal(0, 0.004, points.shape)
    strokes = [np.array(segment) for segment in pairwise(points)]
    return _draw_ink(pixels, strokes, rng.uniform(0.015, 0.045), rng)


def add_sharp_vignette(pixels: np.ndarray, box: np.ndarray, rng: Generator) -> np.ndarray:
    """Blacken the image outside a circular field of view."""
    return _darken_corners(pixels, rng.uniform(0.66, 0.85), rng.uniform(0.01, 0.06))


def add_soft_vignette(pixels: np.ndarray, box: np.ndarray, rng: Generator) -> np.ndarray:
    """Darken the image gradually toward its corners."""
    return _darken_corners(pixels, rng.uniform(0.68, 0.85), rng.uniform(0.3, 0.6))


def add_hair(pixels: np.ndarray, box: np.ndarray, rng: Generator) -> np.ndarray:
    """Draw thin, dark parabolas across the image."""
    drawn_pixels = pixels.copy()
    gray_level = rng.uniform(15, 60)
    color = (1.4 * gray_level, gray_level, 0.8 * gray_level)
    positions = np.linspace(-1, 1, 13)[:, None]
    for _ in range(rng.integers(4, 10)):
        direction = _make_unit_vectors(rng.uniform(0, np.pi)) * rng.uniform(0.25, 0.6)
        curvature = rng.normal(0, 0.1, 2)
        points = rng.uniform(0.1, 0.9, 2) + positions * direction + positions**2 * curvature
        line_width = rng.uniform(0.002, 0.005)
        for segment in pairwise(points):
            draw_line(drawn_pixels, np.array(segment), color, line_width)
    return cv2.addWeighted(drawn_pixels, 0.75, pixels, 0.25, 0)


def add_warm_cast(pixels: np.ndarray, box: np.ndarray, rng: Generator) -> np.ndarray:
    """Shift the white balance toward red."""
    return cv2.transform(pixels, np.diag(_CAST_GAINS ** rng.uniform(0.7, 1.3)))


def add_cool_cast(pixels: np.ndarray, box: np.ndarray, rng: Generator) -> np.ndarray:
    """Shift the white balance toward blue."""
    return cv2.transform(pixels, np.diag(_CAST_GAINS ** -rng.uniform(0.7, 1.3)))


def translate_image(pixels: np.ndarray, box: np.ndarray, rng: Generator) -> np.ndarray:
    """Move the image diagonally by 1% of its size, in whole pixels, with reflection padding."""
    height, width, _ = pixels.shape
    offsets = np.ceil([0.01 * width, 0.01 * height]) * rng.choice([-1, 1], 2)
    matrix = np.column_stack([np.eye(2), offsets])
    return cv2.warpAffine(pixels, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)


def _draw_scale(
    pixels: np.ndarray, rng: Generator, tick_color: Color, strip_color: Color | None = None
) -> np.ndarray:
    pixels = pixels.copy()
    outward = _make_unit_vectors(rng.integers(4) * np.pi / 2)
    along = outward[::-1]
    origin = 0.5 + rng.uniform(0.46, 0.5) * outward
    tick_length = rng.uniform(0.04, 0.08)
    tick_width = rng.uniform(0.003, 0.009)
    if strip_color is not None:
        strip_axis = origin - tick_length / 2 * outward + np.outer([-1, 1], along)
        draw_line(pixels, strip_axis, strip_color, 3 * tick_length)
    for tick_index, offset in enumerate(np.arange(-0.5, 0.5, rng.uniform(0.022, 0.05))):
        is_major = tick_index % _MAJOR_TICK_INTERVAL == 0
        length = 1.7 * tick_length if is_major else tick_length
        endpoints = origin + offset * along - np.outer([0, length], outward)
        draw_line(pixels, endpoints, tick_color, tick_width)
    return pixels


def _compute_outline(box: np.ndarray, angles: np.ndarray, margin: float) -> np.ndarray:
    """Return the points at `angles` of an ellipse around the lesion, clipped to the image."""
    top, bottom, left, right = box
    center = np.array([left + right, top + bottom]) / 2
    radii = np.array([right - left, bottom - top]) / 2 + margin
    return np.clip(center + radii * _make_unit_vectors(angles), 0.04, 0.96)


def _draw_ink(
    pixels: np.ndarray, strokes: list[np.ndarray], stroke_width: float, rng: Generator
) -> np.ndarray:
    inked_pixels = pixels.copy()
    color = _INK_COLORS[rng.integers(len(_INK_COLORS))]
    for endpoints in strokes:
        draw_line(inked_pixels, endpoints, color, stroke_width)
    opacity = rng.uniform(0.7, 1)
    return cv2.addWeighted(inked_pixels, opacity, pixels, 1 - opacity, 0)


def _darken_corners(pixels: np.ndarray, radius: float, transition_width: float) -> np.ndarray:
    """Fade to black around a circle. Both lengths are fractions of half the diagonal."""
    height, width, _ = pixels.shape
    y = np.linspace(-height, height, height, dtype=np.float32)
    x = np.linspace(-width, width, width, dtype=np.float32)
    distances = np.hypot(y[:, None], x) / np.float32(np.hypot(height, width))
    pixel_gains = (0.5 - (distances - radius) / transition_width).clip(0, 1)
    return (pixels * pixel_gains[..., None]).astype(np.uint8)


def _make_unit_vectors(angles: np.ndarray | float) -> np.ndarray:
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)
