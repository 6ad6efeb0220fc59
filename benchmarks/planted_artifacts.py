"""Artifacts for the shortcut benchmark, drawn with Pillow and independently of skfuse's own.

Each function takes an RGB image, its ground-truth mask and a generator, and returns a new image.
"""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

type ArtifactFunction = Callable[[Image.Image, Image.Image, np.random.Generator], Image.Image]

_SUPERSAMPLING = 3  # ImageDraw has no antialiasing


def draw_edge_ruler(image: Image.Image, mask: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Draw black ticks along the whole left edge."""
    output = image.copy()
    draw = ImageDraw.Draw(output)
    left = int(rng.integers(2, 8))
    for tick_index, y in enumerate(range(int(rng.integers(8)), image.height, 8)):
        tick_length = 24 if tick_index % 5 == 0 else 14
        draw.line([(left, y), (left + tick_length, y)], fill=(15, 15, 15), width=2)
    return output


def draw_numbered_ruler(
    image: Image.Image, mask: Image.Image, rng: np.random.Generator
) -> Image.Image:
    """Draw a pale strip with ticks and numerals along the bottom edge."""
    output = image.copy()
    draw = ImageDraw.Draw(output)
    top = image.height - int(rng.integers(26, 34))
    draw.rectangle([0, top, image.width, image.height], fill=(235, 232, 215))
    for tick_index, x in enumerate(range(int(rng.integers(5)), image.width, 5)):
        is_numbered = tick_index % 10 == 0
        draw.line([(x, top), (x, top + (12 if is_numbered else 7))], fill=(30, 30, 60))
        if is_numbered:
            draw.text((x - 2, top + 13), str(tick_index // 10), fill=(30, 30, 60))
    return output


def draw_ink_dots(image: Image.Image, mask: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Draw five gentian violet dots on the lesion's border, half of each inside the lesion."""
    border = np.asarray(mask.filter(ImageFilter.FIND_EDGES)) > 0
    border_points = np.argwhere(border)[:, ::-1]
    offsets = border_points - border_points.mean(axis=0)
    border_points = border_points[np.argsort(np.arctan2(*offsets.T))]
    coverage = _make_canvas(image)
    draw = ImageDraw.Draw(coverage)
    for position in (np.arange(5) + rng.random()) / 5:
        center = border_points[int(position * len(border_points))] * _SUPERSAMPLING
        draw.circle(center.tolist(), rng.uniform(6, 10) * _SUPERSAMPLING, fill=215)
    return _paint(image, (85, 40, 150), coverage, blur_radius=1)


def draw_ink_outline(
    image: Image.Image, mask: Image.Image, rng: np.random.Generator
) -> Image.Image:
    """Draw a blue arc around most of the lesion, which touches it in places."""
    left, top, right, bottom = np.array(mask.getbbox()) * _SUPERSAMPLING
    margin = 10 * _SUPERSAMPLING
    box = [left - margin, top - margin, right + margin, bottom + margin]
    start_angle = rng.uniform(0, 360)
    coverage = _make_canvas(image)
    ImageDraw.Draw(coverage).arc(box, start_angle, start_angle + 290, 190, 6 * _SUPERSAMPLING)
    return _paint(image, (30, 60, 150), coverage, blur_radius=0.8)


def draw_field_stop(image: Image.Image, mask: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Blacken everything outside a sharp circle that about touches the image's edges."""
    coverage = _draw_outside_circle(image, rng.uniform(0.48, 0.55))
    return _paint(image, (5, 5, 8), coverage, blur_radius=2)


def draw_corner_shading(
    image: Image.Image, mask: Image.Image, rng: np.random.Generator
) -> Image.Image:
    """Darken the corners gradually."""
    coverage = _draw_outside_circle(image, rng.uniform(0.52, 0.6))
    return _paint(image, (25, 15, 15), coverage, blur_radius=22)


def _make_canvas(image: Image.Image) -> Image.Image:
    return Image.new("L", (image.width * _SUPERSAMPLING, image.height * _SUPERSAMPLING))


def _draw_outside_circle(image: Image.Image, relative_radius: float) -> Image.Image:
    canvas = _make_canvas(image)
    center = (canvas.width / 2, canvas.height / 2)
    ImageDraw.Draw(canvas).circle(center, relative_radius * canvas.width, fill=255)
    return ImageChops.invert(canvas)


def _paint(
    image: Image.Image, color: tuple[int, int, int], coverage: Image.Image, blur_radius: float
) -> Image.Image:
    opacity = coverage.reduce(_SUPERSAMPLING).filter(ImageFilter.GaussianBlur(blur_radius))
    return Image.composite(Image.new("RGB", image.size, color), image, opacity)


# Each style's name, the kind of artifact that it is, and its function
STYLES: dict[str, tuple[str, ArtifactFunction]] = {
    "edge ruler": ("ruler", draw_edge_ruler),
    "ink dots": ("ink", draw_ink_dots),
    "field stop": ("vignette", draw_field_stop),
    "numbered ruler": ("ruler", draw_numbered_ruler),
    "ink outline": ("ink", draw_ink_outline),
    "corner shading": ("vignette", draw_corner_shading),
}
