"""A `set_output` method for estimators that return lazy images."""

from typing import Self


class LazyOutputMixin:
    """Makes `Pipeline.set_output` skip a step that outputs images instead of features."""

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing: the output is always lazy images, which have no feature columns.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"} or None, default=None
            Ignored.

        Returns
        -------
        self
            The unchanged estimator.
        """
        return self
