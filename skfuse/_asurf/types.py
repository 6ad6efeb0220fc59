"""The data types of ASURF. This module imports neither Numba nor OpenCV."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import cv2

N_CELLS = 4  # Along each side of a descriptor's patch.
N_DIRECTIONS = 8
DESCRIPTOR_SIZE = N_CELLS * N_CELLS * N_DIRECTIONS
N_GEOMETRY_COLUMNS = 4  # The last columns of a local feature, after its descriptor.
_N_COLOR_COLUMNS = 9  # Three CIELAB channels on three rings.

_LUMINANCE = (0.299, 0.587, 0.114)
_RED_GREEN = (0.5, -0.5, 0.0)
_YELLOW_BLUE = (0.25, 0.25, -0.5)


class Settings(NamedTuple):
    """The parameters that determine keypoints and descriptors. Model files store the fields."""

    image_size: tuple[int, int] | None
    max_keypoints: int
    affine: bool
    descriptor: str
    color: str

    @property
    def channel_weights(self) -> list[tuple[float, float, float]]:
        """The RGB weights of each described channel. Keypoints are detected in the first."""
        return [_LUMINANCE, _RED_GREEN, _YELLOW_BLUE] if self.color == "opponent" else [_LUMINANCE]

    @property
    def n_gradient_columns(self) -> int:
        """The number of gradient columns, which are the first columns of a descriptor."""
        return DESCRIPTOR_SIZE * len(self.channel_weights)

    @property
    def n_color_columns(self) -> int:
        """The number of local color columns, which follow the gradient columns."""
        return 0 if self.color == "gray" else _N_COLOR_COLUMNS


class Vocabulary(NamedTuple):
    """A linear projection of local features, and a diagonal Gaussian mixture of visual words."""

    mean: np.ndarray  # (n_columns,)
    projection: np.ndarray  # (n_columns, n_dimensions)
    centers: np.ndarray  # (n_words, n_dimensions)
    variances: np.ndarray  # (n_words, n_dimensions)
    priors: np.ndarray  # (n_words,)


def list_feature_names(vocabulary: Vocabulary, encoding: str) -> list[str]:
    """Return the names of the elements of the vector from `encode_features`."""
    n_words, n_dimensions = vocabulary.centers.shape
    if encoding == "words":
        return [f"word{word}" for word in range(n_words)]
    moment_names = ("mean", "spread") if encoding == "fisher" else ("mean",)
    return [
        f"word{word}_{moment_name}{axis}"
        for word in range(n_words)
        for moment_name in moment_names
        for axis in range(n_dimensions)
    ]


@dataclass(frozen=True, eq=False)
class Keypoints:
    """Oriented elliptical regions of one image, by descending response.

    Lengths are in pixels and (0, 0) is the center of the top-left pixel. Angles are in
    radians, measured from the x axis toward the y axis, which points down. A slice, an
    index array or a boolean array selects keypoints.

    Attributes
    ----------
    xy : ndarray of shape (n_keypoints, 2)
        The centers, as (x, y).
    frames : ndarray of shape (n_keypoints, 2, 2)
        Matrices that map the unit circle to each ellipse, and (1, 0) to the direction
        of its orientation.
    response : ndarray of shape (n_keypoints,)
        Scale-normalized Hessian determinant, for intensities between 0 and 1.
    """

    xy: np.ndarray
    frames: np.ndarray
    response: np.ndarray

    def __len__(self) -> int:
        return len(self.xy)

    def __getitem__(self, index: int | slice | np.ndarray) -> Keypoints:
        indices = np.atleast_1d(np.arange(len(self))[index])
        return Keypoints(self.xy[indices], self.frames[indices], self.response[indices])

    @property
    def scale(self) -> np.ndarray:
        """Sigma of each blob: the radius of the circle with the area of its ellipse."""
        (xu, xv), (yu, yv) = self.frames.transpose(1, 2, 0)
        return np.sqrt(xu * yv - xv * yu)

    @property
    def orientation(self) -> np.ndarray:
        """Angle of each keypoint's dominant direction, from -pi to pi."""
        return np.arctan2(self.frames[:, 1, 0], self.frames[:, 0, 0])

    @property
    def ellipses(self) -> np.ndarray:
        """Rows of (semi-major axis, semi-minor axis, angle of the major axis from 0 to pi)."""
        # A 2x2 matrix is the sum of a scaled rotation and a scaled reflection.
        (xu, xv), (yu, yv) = self.frames.transpose(1, 2, 0)
        rotation = ((xu + yv) + 1j * (yu - xv)) / 2
        reflection = ((xu - yv) + 1j * (yu + xv)) / 2
        semi_major_axes = np.abs(rotation) + np.abs(reflection)
        semi_minor_axes = np.abs(rotation) - np.abs(reflection)
        angles = np.angle(rotation * reflection) / 2 % np.pi
        return np.column_stack([semi_major_axes, semi_minor_axes, angles])

    def resized(self, x_factor: float, y_factor: float) -> Keypoints:
        """Return the keypoints in the coordinates of the image resized by these factors."""
        scale_factors = np.array([x_factor, y_factor])
        xy = (self.xy + 0.5) * scale_factors - 0.5
        return Keypoints(xy, self.frames * scale_factors[:, None], self.response)

    def to_opencv(self) -> list[cv2.KeyPoint]:
        """Return `cv2.KeyPoint` circles of diameter ``2 * scale``, with angles in degrees."""
        import cv2

        angles_degrees = np.degrees(self.orientation) % 360
        keypoint_table = np.column_stack([self.xy, 2 * self.scale, angles_degrees, self.response])
        return [cv2.KeyPoint(*fields) for fields in keypoint_table.tolist()]
