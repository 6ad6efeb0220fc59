"""Displays that overlay keypoints or mask contours on an image."""

from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np

from .._asurf.types import Keypoints
from .._extraction.scheduler import ExtractionScheduler
from .._images.references import ImageRef, as_ref
from .._images.sources import Source
from .._masks.loading import read_matching_mask
from .._segmentation.crop_window import compute_window
from .._segmentation.mask_jobs import make_region_job, resolve_segmenter
from ..io import read_image
from ._base import Display, show_image

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D
    from matplotlib.typing import LineStyleType
    from sklearn.base import BaseEstimator

    from .._asurf.extractor import HessianASURFExtractor


class KeypointDisplay(Display):
    """The ellipses of ASURF keypoints, with semi-axes of twice their sigma.

    Parameters
    ----------
    image : path, PIL image or ndarray
        The image.
    keypoints : Keypoints
        As returned by `HessianASURFExtractor.detect_and_describe`.
    """

    def __init__(self, image: Source | ImageRef, keypoints: Keypoints) -> None:
        self.image = read_image(image)
        self.keypoints = keypoints

    @classmethod
    def from_estimator(
        cls,
        extractor: HessianASURFExtractor,
        image: Source | ImageRef,
        *,
        n_keypoints: int = 60,
        ax: Axes | None = None,
    ) -> Self:
        """Detect keypoints, and plot those with the highest response.

        Parameters
        ----------
        extractor : HessianASURFExtractor
            The detector. It need not be fitted. With `crop=True`, the keypoints are those of the
            window around the lesion, drawn on the whole image.
        image : path, PIL image or ndarray
            The image.
        n_keypoints : int, default=60
            The number of keypoints to plot.
        ax : matplotlib Axes, optional
            The axes to draw on.

        Returns
        -------
        KeypointDisplay
            The plotted display.
        """
        if extractor.crop:
            keypoints = _detect_in_window(extractor, as_ref(image))
        else:
            keypoints, _ = extractor.detect_and_describe(image)
        return cls(image, keypoints[:n_keypoints]).plot(ax)

    def _draw_results(self, ax: Axes) -> None:
        from matplotlib.patches import Ellipse

        show_image(ax, self.image)
        for center, ellipse in zip(self.keypoints.xy, self.keypoints.ellipses, strict=True):
            semi_major_axis, semi_minor_axis, angle = ellipse
            ellipse_patch = Ellipse(
                center,
                width=4 * semi_major_axis,
                height=4 * semi_minor_axis,
                angle=np.degrees(angle),
                fill=False,
                color="cyan",
                linewidth=0.8,
            )
            ax.add_patch(ellipse_patch)


class MaskDisplay(Display):
    """The contours of a predicted mask (solid) and of the true mask (dashed), with a legend.

    Parameters
    ----------
    image : path, PIL image or ndarray
        The image.
    mask : path, PIL image or ndarray
        The predicted mask, of the image's size.
    true_mask : path, PIL image or ndarray, optional
        The ground-truth mask, of the image's size.
    """

    def __init__(
        self, image: Source | ImageRef, mask: Source, true_mask: Source | None = None
    ) -> None:
        image_ref = as_ref(image)
        self.image = read_image(image)
        self.mask = read_matching_mask(image_ref, mask)
        self.true_mask = None if true_mask is None else read_matching_mask(image_ref, true_mask)

    @classmethod
    def from_estimator(
        cls,
        segmenter: BaseEstimator,
        image: Source | ImageRef,
        true_mask: Source | None = None,
        *,
        ax: Axes | None = None,
    ) -> Self:
        """Segment an image, and plot the contour of its mask.

        Parameters
        ----------
        segmenter : HybridSegmenter
            A fitted segmenter.
        image : path, PIL image or ndarray
            The image.
        true_mask : path, PIL image or ndarray, optional
            The ground-truth mask to compare with.
        ax : matplotlib Axes, optional
            The axes to draw on.

        Returns
        -------
        MaskDisplay
            The plotted display.
        """
        predicted_mask = segmenter.predict([image])[0]
        return cls(image, predicted_mask, true_mask).plot(ax)

    def _draw_results(self, ax: Axes) -> None:
        show_image(ax, self.image)
        legend_handles = [_draw_contour(ax, self.mask, "Predicted mask", "cyan", "solid")]
        if self.true_mask is not None:
            legend_handles.append(
                _draw_contour(ax, self.true_mask, "True mask", "yellow", "dashed")
            )
        ax.legend(handles=legend_handles, loc="lower right", facecolor="0.2", labelcolor="white")


def _detect_in_window(extractor: HessianASURFExtractor, image_ref: ImageRef) -> Keypoints:
    """Return the keypoints of the window around the lesion, in the whole image's coordinates."""
    region_job = make_region_job(resolve_segmenter(extractor.segmenter), extractor.cache)
    scheduler = ExtractionScheduler([image_ref], "Segmenting", verbose=False)
    (regions,) = scheduler.compute_matrices([region_job])
    pixels = image_ref.load()
    top, bottom, left, right = compute_window(regions[0]["box"][0], pixels.shape)
    keypoints, _ = extractor.detect_and_describe(pixels[top:bottom, left:right])
    return replace(keypoints, xy=keypoints.xy + np.array([left, top]))


def _draw_contour(
    ax: Axes, mask: np.ndarray, label: str, color: str, line_style: LineStyleType
) -> Line2D:
    """Draw the contour of `mask`, and return its legend handle."""
    from matplotlib.lines import Line2D

    if mask.any():
        # Padding closes the contour of a mask that touches the image border.
        height, width = mask.shape
        x = np.arange(-1, width + 1)
        y = np.arange(-1, height + 1)
        ax.contour(x, y, np.pad(mask, 1), [0.5], colors=color, linestyles=line_style)
    else:
        label += " (empty)"
    return Line2D([], [], color=color, linestyle=line_style, label=label)
