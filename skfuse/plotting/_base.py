"""The base class of the displays."""

from typing import TYPE_CHECKING, Self

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Display:
    """Stores computed results, which `plot` draws."""

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the results, and store the axes as `ax_` and their figure as `figure_`.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        self
            The display.
        """
        import matplotlib.pyplot as plt

        if ax is None:
            _, ax = plt.subplots(layout="constrained")
        self.ax_ = ax
        self.figure_ = ax.figure
        self._draw_results(ax)
        return self

    def _draw_results(self, ax: Axes) -> None:
        raise NotImplementedError


def show_image(ax: Axes, pixels: np.ndarray) -> None:
    """Show an image without axis decorations, and fix the axis limits to it."""
    ax.imshow(pixels)
    ax.set_axis_off()
    ax.autoscale(False)
