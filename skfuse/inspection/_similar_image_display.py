"""A gallery of query images and their nearest labeled images."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.utils.validation import _num_samples

from .._images.references import ImageRef
from .._utils.typing import Groups, Samples
from ..evaluation._report.style import wrap_class_name
from ..plotting._base import Display, show_image
from ._similar_images import SimilarImageIndex

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_QUERY_COUNT = 50
_THUMBNAIL_SIZE = (320, 320)
_CELL_INCHES = (1.7, 2.1)  # width and height
_IMAGE_FRACTIONS = (0.94, 0.7)  # of a cell's width and height; the caption has the rest
_CAPTION_WIDTH = 26  # characters


class SimilarImageDisplay(Display):
    """A gallery with a row for each query: the query, and then its neighbors with their labels.

    A sample with several images is shown by its first.

    Parameters
    ----------
    neighbors : DataFrame
        As returned by `SimilarImageIndex.find_neighbors`.
    query_images : sequence of n_queries ndarrays
        The pixels of each query.
    neighbor_images : sequence of ndarrays
        The pixels for each row of `neighbors`.
    """

    def __init__(
        self,
        neighbors: pd.DataFrame,
        query_images: Sequence[np.ndarray],
        neighbor_images: Sequence[np.ndarray],
    ) -> None:
        self.neighbors = neighbors
        self.query_images = query_images
        self.neighbor_images = neighbor_images

    @classmethod
    def from_estimator(
        cls,
        index: SimilarImageIndex,
        X: Samples,
        n_neighbors: int = 5,
        *,
        groups: Groups | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Find the neighbors of at most 50 queries, and plot them.

        Parameters
        ----------
        index : SimilarImageIndex
            An index that was fitted on images.
        X, n_neighbors, groups
            As for `SimilarImageIndex.find_neighbors`.
        ax : matplotlib Axes, optional
            The axes to draw on.

        Returns
        -------
        SimilarImageDisplay
            The plotted display.
        """
        if _num_samples(X) > _MAX_QUERY_COUNT:
            raise ValueError(
                f"X must have at most {_MAX_QUERY_COUNT} samples for one gallery; got "
                f"{_num_samples(X)}."
            )
        neighbors, query_images = index._search_neighbors(X, n_neighbors, groups)
        indexed_refs = index._images.list_first_refs()
        if not indexed_refs:
            raise ValueError("index must be fitted on images for a gallery; got only features.")
        query_pixels = [_load_thumbnail(ref) for ref in query_images.list_first_refs()]
        neighbor_pixels = [_load_thumbnail(indexed_refs[row]) for row in neighbors["row"]]
        return cls(neighbors, query_pixels, neighbor_pixels).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the gallery, and store the axes as `ax_` and their figure as `figure_`.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to fill. By default, a new figure is created, with a size that fits the grid.

        Returns
        -------
        self
            The display.
        """
        if ax is None:
            import matplotlib.pyplot as plt

            figure_size = np.multiply(_CELL_INCHES, self._get_grid_size())
            ax = plt.figure(figsize=tuple(figure_size)).add_axes((0, 0, 1, 1))
        return super().plot(ax)

    def _draw_results(self, ax: Axes) -> None:
        ax.set_axis_off()
        for query_index, pixels in enumerate(self.query_images):
            self._draw_cell(ax, query_index, 0, pixels, f"Query {query_index}")
        for neighbor, pixels in zip(self.neighbors.itertuples(), self.neighbor_images, strict=True):
            class_name = wrap_class_name(neighbor.label, _CAPTION_WIDTH)
            caption = f"{class_name}\nrow {neighbor.row}, distance {neighbor.distance:.2f}"
            self._draw_cell(ax, neighbor.query, neighbor.rank, pixels, caption)

    def _draw_cell(self, ax: Axes, row: int, column: int, pixels: np.ndarray, caption: str) -> None:
        column_count, row_count = self._get_grid_size()
        width_fraction, height_fraction = _IMAGE_FRACTIONS
        left = (column + (1 - width_fraction) / 2) / column_count
        bottom = 1 - (row + height_fraction + 0.02) / row_count
        bounds = (left, bottom, width_fraction / column_count, height_fraction / row_count)
        cell_ax = ax.inset_axes(bounds)
        show_image(cell_ax, pixels)
        cell_ax.text(
            0.5,
            -0.03,
            caption,
            transform=cell_ax.transAxes,
            ha="center",
            va="top",
            fontsize=8,
            fontweight="normal" if column else "bold",
            parse_math=False,
            usetex=False,
        )

    def _get_grid_size(self) -> tuple[int, int]:
        """Return the number of columns and of rows."""
        return 1 + max(self.neighbors["rank"], default=0), len(self.query_images)


def _load_thumbnail(ref: ImageRef) -> np.ndarray:
    image = Image.fromarray(ref.load())
    image.thumbnail(_THUMBNAIL_SIZE)
    return np.asarray(image)
