"""Synthetic lesions, for examples and tests."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from .._images.sources import Size
from .._utils.typing import RandomStateLike
from .._utils.validation import check_int, check_size, draw_seed

# Each class's mean border irregularity, mottling, dot intensity and redness.
_TRAITS = {
    "even": (0.1, 0.1, 0.1, 0.2),
    "ragged": (0.9, 0.7, 0.2, 0.2),
    "dotted": (0.3, 0.2, 0.9, 0.3),
    "red": (0.2, 0.3, 0.2, 0.9),
    "mottled": (0.1, 0.9, 0.1, 0.5),
    "speckled": (0.9, 0.2, 0.9, 0.7),
    "inflamed": (0.9, 0.9, 0.5, 0.9),
}
_TRAIT_STD = 0.23  # large enough for the classes to overlap
_N_WAVES = 24  # plane waves in the texture: half coarse, half fine
_BORDER_HARMONICS = np.arange(3, 9)


class _Lesion(NamedTuple):
    """The parameters that all images of one lesion share. A length of 1 is half an image side."""

    traits: np.ndarray  # (4,), as in _TRAITS
    radii: np.ndarray  # (2,), the semi-axes
    skin_color: np.ndarray  # (3,)
    opacity: float
    harmonics: np.ndarray  # (2, 6), the amplitude and phase of each border harmonic
    waves: np.ndarray  # (3, _N_WAVES), each wave's frequency in x and y, and its phase


def make_lesions(
    n_samples: int = 200,
    *,
    n_classes: int = 3,
    image_size: int | Size = (96, 128),
    random_state: RandomStateLike = 0,
) -> Bunch:
    """Generate synthetic lesion images with masks, imbalanced classes and repeated lesions.

    The classes differ in border, texture and color. They overlap, so no classifier separates
    them perfectly. They are not diagnoses, and do not indicate accuracy on real images.

    Parameters
    ----------
    n_samples : int, default=200
        Number of images. About a third of the lesions appear in two or three of them.
    n_classes : int, default=3
        Number of classes, from 2 to 7.
    image_size : int or (height, width), default=(96, 128)
        Size of the images.
    random_state : int, RandomState or None, default=0
        Seed of the random number generator.

    Returns
    -------
    Bunch
        images : ndarray of shape (n_samples, height, width, 3), uint8
        target : ndarray of shape (n_samples,), class names
        groups : ndarray of shape (n_samples,), integer lesion ids
        masks : ndarray of shape (n_samples, height, width), bool
        frame : DataFrame with the columns ``lesion_id`` and ``dx``

    Examples
    --------
    >>> make_lesions(10, image_size=32).images.shape
    (10, 32, 32, 3)
    """
    check_int("n_samples", n_samples)
    if check_int("n_classes", n_classes, 2) > len(_TRAITS):
        raise ValueError(f"n_classes must be at most {len(_TRAITS)}; got {n_classes}.")
    height, width = check_size(image_size)
    rng = np.random.default_rng(draw_seed(random_state))
    images_per_lesion = rng.choice([1, 2, 3], n_samples, p=[0.67, 0.25, 0.08])
    groups = np.repeat(np.arange(n_samples), images_per_lesion)[:n_samples]
    lesion_count = groups[-1] + 1
    # Round-robin assignment, so that small data sets have every class. Class 0 has two turns.
    class_indices = np.arange(lesion_count) % (n_classes + 1) % n_classes
    lesion_labels = np.array(list(_TRAITS), dtype=object)[class_indices]
    lesions = [_sample_lesion(label, rng) for label in lesion_labels]

    groups = rng.permutation(groups)
    images = np.empty((n_samples, height, width, 3), np.uint8)
    masks = np.empty((n_samples, height, width), bool)
    for index, group in enumerate(groups):
        images[index], masks[index] = _render_lesion(lesions[group], (height, width), rng)
    frame = pd.DataFrame({"lesion_id": groups, "dx": lesion_labels[groups]})
    return Bunch(
        images=images, target=lesion_labels[groups], groups=groups, masks=masks, frame=frame
    )


def _sample_lesion(class_name: str, rng: np.random.Generator) -> _Lesion:
    wave_angles = rng.uniform(0, 2 * np.pi, _N_WAVES)
    frequencies = np.repeat([9, 38], _N_WAVES // 2) * rng.uniform(0.8, 1.2, _N_WAVES)
    wave_phases = rng.uniform(0, 2 * np.pi, _N_WAVES)
    waves = np.stack(
        [frequencies * np.cos(wave_angles), frequencies * np.sin(wave_angles), wave_phases]
    )
    traits = np.clip(rng.normal(_TRAITS[class_name], _TRAIT_STD), 0, 1.2)
    major_radius = rng.uniform(0.4, 0.7)
    axis_ratio = rng.uniform(0.7, 1)
    skin_color = np.array([225, 180, 160]) * rng.uniform(0.8, 1.05) + rng.normal(0, 5, 3)
    opacity = rng.uniform(0.6, 0.9)
    border_amplitudes = rng.uniform(0.03, 0.09, len(_BORDER_HARMONICS))
    border_phases = rng.uniform(0, 2 * np.pi, len(_BORDER_HARMONICS))
    return _Lesion(
        traits=traits,
        radii=major_radius * np.array([1, axis_ratio]),
        skin_color=skin_color,
        opacity=opacity,
        harmonics=np.stack([border_amplitudes, border_phases]),
        waves=waves,
    )


def _render_lesion(
    lesion: _Lesion, size: Size, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Render a lesion with random translation, rotation, scale and illumination.

    Return a float image of shape (height, width, 3) in [0, 255], and its boolean mask.
    """
    irregularity, mottling, dot_intensity, redness = lesion.traits
    image_center = np.reshape(size, (2, 1, 1)) / 2
    y, x = (np.indices(size) - image_center) / (min(size) / 2)

    # Points are complex numbers, so that a rotation is a multiplication.
    translation = complex(*rng.uniform(-0.2, 0.2, 2))
    rotation = np.exp(1j * rng.uniform(0, 2 * np.pi))
    scale = rng.uniform(0.85, 1.15)
    lesion_points = (x + 1j * y - translation) * rotation / scale

    # The border is the unit circle plus a Fourier series, after dividing by the semi-axes.
    unit_points = lesion_points.real / lesion.radii[0] + 1j * lesion_points.imag / lesion.radii[1]
    border_amplitudes, border_phases = lesion.harmonics
    harmonic_angles = np.angle(unit_points)[..., None] * _BORDER_HARMONICS + border_phases
    border_offset = np.cos(harmonic_angles) @ border_amplitudes
    signed_distance = 1 + irregularity * border_offset - np.abs(unit_points)  # positive inside

    # Each texture sums _N_WAVES / 2 cosines of variance 1/2, and is scaled to unit variance.
    homogeneous_points = np.stack([lesion_points.real, lesion_points.imag, np.ones(size)], axis=2)
    wave_values = np.cos((homogeneous_points @ lesion.waves).astype(np.float32))
    textures = wave_values.reshape(*size, 2, -1).sum(axis=3) / (_N_WAVES / 4) ** 0.5
    coarse_texture, fine_texture = np.moveaxis(textures, 2, 0)
    dot_pattern = np.clip(2 * fine_texture - 1.5, 0, 1)
    shading = 1 + 0.25 * mottling * coarse_texture - 0.7 * dot_intensity * dot_pattern
    base_color = np.array([115, 75, 50]) + redness * np.array([55, -20, 25])
    lesion_color = base_color * shading[..., None]

    alpha = lesion.opacity * np.clip(0.5 + 6 * signed_distance, 0, 1)[..., None]
    blended_image = lesion.skin_color * (1 - alpha) + lesion_color * alpha
    brightness = rng.uniform(0.9, 1.1)
    vignette = rng.uniform(0, 0.06) * (x**2 + y**2)[..., None]
    noise = rng.normal(0, 3, (*size, 3))
    image = blended_image * (brightness - vignette) + noise
    return image.clip(0, 255), signed_distance > 0
