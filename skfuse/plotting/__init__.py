"""Displays that follow scikit-learn's API: `from_estimator` computes, and `plot` redraws."""

from ._explanations import BlockShareDisplay, HeatMapDisplay
from ._overlays import KeypointDisplay, MaskDisplay

__all__ = ["BlockShareDisplay", "HeatMapDisplay", "KeypointDisplay", "MaskDisplay"]
