"""Random augmentation of a training batch, on its device and without data from the host.

Batches have shape (n_images, n_channels, height, width) and values from 0 to 255. Channels after
the third, such as a mask, get only the geometric transformations.
"""

import math
from typing import NamedTuple

import torch
from torch.nn import functional as F

from .._images.sources import Size

_WHITE_BALANCE_STRENGTH = 0.4  # relative to the other color changes
_RECTANGLE_HALF_SIDE = 0.22  # of a square occlusion, in coordinates from -1 to 1


class AugmentationConfig(NamedTuple):
    """The ranges of the augmentation. Every image is also randomly flipped along both axes."""

    affine_probability: float  # the probability of rotating, zooming and shifting an image
    degrees: float  # the maximum rotation
    zoom: tuple[float, float]  # the range of the zoom factor, which is log-uniform
    stretch: float  # the maximum additional log zoom of each axis
    shift: float  # the maximum translation, as a fraction of the side length
    border: str  # a `padding_mode` of `grid_sample`
    color: float  # the strength of the color jitter
    color_jitter_probability: float  # the probability of applying color jitter to an image


def augment_batch(batch: torch.Tensor, size: Size, config: AugmentationConfig) -> torch.Tensor:
    """Resize a uint8 batch to `size`, and apply color jitter and a random affine transformation."""
    batch = batch.float()
    if size != batch.shape[2:]:
        batch = F.interpolate(batch, size, mode="bilinear", antialias=True)
    jittered_rgb = apply_color_jitter(batch[:, :3], config)
    batch = torch.cat([jittered_rgb, batch[:, 3:]], dim=1)
    return apply_random_affine(batch, config)


def apply_random_affine(batch: torch.Tensor, config: AugmentationConfig) -> torch.Tensor:
    """Randomly flip every image, and rotate, zoom and shift a random subset."""
    image_count, _, height, width = batch.shape
    is_transformed = _sample_bernoulli(batch, config.affine_probability, 1)
    angle = is_transformed * _sample_uniform(batch, 1) * math.radians(config.degrees)

    min_log_zoom, max_log_zoom = map(math.log, config.zoom)
    log_zoom_offset = _sample_uniform(batch, 1) * (max_log_zoom - min_log_zoom)
    log_zoom = (min_log_zoom + max_log_zoom + log_zoom_offset) / 2
    log_zoom = log_zoom + config.stretch * _sample_uniform(batch, 2)
    flip_signs = 2 * _sample_bernoulli(batch, 0.5, 2) - 1
    axis_scales = (-is_transformed * log_zoom).exp() * flip_signs

    # Coordinates run from -1 to 1 along each axis, hence the aspect ratio and the factor of 2.
    cos = angle.cos()
    sin = angle.sin()
    rotation_entries = [cos, -sin * height / width, sin * width / height, cos]
    rotation_matrices = torch.cat(rotation_entries, dim=1).view(image_count, 2, 2)
    linear_maps = rotation_matrices * axis_scales[:, None]
    translations = is_transformed * _sample_uniform(batch, 2) * 2 * config.shift
    sampling_grid = _make_sampling_grid(linear_maps, translations, height, width)

    if config.border == "border":  # MPS lacks this padding mode, so clamp to the outer pixels
        max_x = 1 - 1 / width
        max_y = 1 - 1 / height
        grid_x, grid_y = sampling_grid.unbind(dim=3)
        clamped_axes = [grid_x.clamp(-max_x, max_x), grid_y.clamp(-max_y, max_y)]
        sampling_grid = torch.stack(clamped_axes, dim=3)
    padding_mode = "reflection" if config.border == "reflection" else "zeros"
    return F.grid_sample(batch, sampling_grid, padding_mode=padding_mode, align_corners=False)


def apply_color_jitter(rgb: torch.Tensor, config: AugmentationConfig) -> torch.Tensor:
    """Randomly change the saturation, contrast, brightness and white balance of an RGB batch."""
    strength = config.color * _sample_bernoulli(rgb, config.color_jitter_probability, 1, 1, 1)
    adjustments = strength * _sample_uniform(rgb, 3, 1, 1)
    saturation, contrast, log_brightness = adjustments.split(1, dim=1)
    gray_levels = rgb.mean(dim=1, keepdim=True)
    channel_means = rgb.mean(dim=(2, 3), keepdim=True)
    rgb = rgb + saturation * (rgb - gray_levels) + contrast * (rgb - channel_means)
    log_white_balance = _WHITE_BALANCE_STRENGTH * strength * _sample_uniform(rgb, 3, 1, 1)
    channel_gains = (log_brightness + log_white_balance).exp()
    return (rgb * channel_gains).clamp(0, 255)


def add_random_artifacts(batch: torch.Tensor, probability: float) -> torch.Tensor:
    """Simulate ink or a ruler with a colored rectangle, and a dermoscope's vignette.

    Each image gets the rectangle with `probability`, and the vignette with half of that.
    """
    height, width = batch.shape[2:]
    y = torch.linspace(-1, 1, height, device=batch.device)[:, None]
    x = torch.linspace(-1, 1, width, device=batch.device)

    center_y, center_x, log_elongation = _sample_uniform(batch, 3, 1, 1).split(1, dim=1)
    elongation = log_elongation.exp()
    is_within_height = (y - center_y).abs() < _RECTANGLE_HALF_SIDE * elongation
    is_within_width = (x - center_x).abs() < _RECTANGLE_HALF_SIDE / elongation
    rectangle_color = 100 + 100 * _sample_uniform(batch, 3, 1, 1)
    has_rectangle = _sample_bernoulli(batch, probability, 1, 1, 1)
    rectangle_opacity = (is_within_height & is_within_width) * has_rectangle
    rgb = batch[:, :3].lerp(rectangle_color, rectangle_opacity)

    vignette_radius = 1.1 + 0.2 * _sample_uniform(batch, 1, 1, 1)
    vignette_opacity = (8 * (y.hypot(x) - vignette_radius)).clamp(0, 1)
    has_vignette = _sample_bernoulli(batch, probability / 2, 1, 1, 1)
    rgb = rgb * (1 - vignette_opacity * has_vignette)
    return torch.cat([rgb, batch[:, 3:]], dim=1)


def _make_sampling_grid(
    linear_maps: torch.Tensor, translations: torch.Tensor, height: int, width: int
) -> torch.Tensor:
    """Like `F.affine_grid`, for maps of shape (n_images, 2, 2) and translations (n_images, 2).

    Returns the source (x, y) of each pixel, of shape (n_images, height, width, 2).
    """
    device = linear_maps.device
    y = (2 * torch.arange(height, device=device) + 1) / height - 1
    x = (2 * torch.arange(width, device=device) + 1) / width - 1
    x_direction, y_direction = linear_maps[:, None, None].unbind(dim=4)
    row_offsets = y_direction * y[:, None, None] + translations[:, None, None]
    return x_direction * x[:, None] + row_offsets


def _sample_bernoulli(batch: torch.Tensor, probability: float, *shape: int) -> torch.Tensor:
    """Return a float tensor of shape (n_images, *shape) that is 1 with `probability`, else 0."""
    return (torch.rand(len(batch), *shape, device=batch.device) < probability).float()


def _sample_uniform(batch: torch.Tensor, *shape: int) -> torch.Tensor:
    """Return a tensor of shape (n_images, *shape) that is uniform from -1 to 1."""
    return 2 * torch.rand(len(batch), *shape, device=batch.device) - 1
