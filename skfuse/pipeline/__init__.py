"""Meta-estimators that pass per-sample metadata to their nested estimators."""

from ._pipeline import Pipeline
from ._voting import VotingClassifier

__all__ = ["Pipeline", "VotingClassifier"]
