"""Accuracy against labels that can be coarse."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import check_consistent_length

from .._utils.typing import Samples
from .._utils.validation import check_labels
from .label_sets import make_membership


class LabelSetScoreMixin(ClassifierMixin):
    """The `score` method of a classifier that trains on coarse labels."""

    classes_: np.ndarray

    def score(self, X: Samples, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy. For a coarse label, such as "benign", any subclass is correct.

        Parameters
        ----------
        X : array-like of length n_samples
            Samples of the same type as in `fit`.
        y : array-like of shape (n_samples,)
            The true labels.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each sample in the mean.

        Returns
        -------
        float
            The fraction of the predictions that their label allows.
        """
        labels = check_labels(y)
        predictions = self.predict(X)
        check_consistent_length(labels, predictions)
        if isinstance(self.classes_[0], str):
            is_predicted = predictions[:, None] == self.classes_
            is_allowed = (make_membership(labels, self.classes_) & is_predicted).any(axis=1)
            predictions = np.where(is_allowed, labels, predictions)
        return accuracy_score(labels, predictions, sample_weight=sample_weight)
