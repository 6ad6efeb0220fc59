"""Base classes and mixins of the estimators, and rollback of a failed `fit`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import cast

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags

from .typing import Samples


class ImageEstimator(BaseEstimator):
    """Base class of estimators whose `X` is a sequence of images, not a feature matrix."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.one_d_array = True
        tags.input_tags.three_d_array = True
        tags.input_tags.string = True
        return tags


class ImageTransformer(TransformerMixin, ImageEstimator):
    """Base class of transformers whose `X` is a sequence of images."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags


@contextmanager
def rollback_on_error(*estimators: object) -> Iterator[None]:
    """Restore the attributes of `estimators` if the block raises, so that none is partly refit."""
    saved_states = [vars(estimator).copy() for estimator in estimators]
    try:
        yield
    except BaseException:
        for estimator, saved_state in zip(estimators, saved_states, strict=True):
            estimator.__dict__ = saved_state
        raise


def make_fit_atomic[Method: Callable[..., object]](fit: Method) -> Method:
    """Decorate a `fit` method so that it runs inside `rollback_on_error`."""

    @wraps(fit)
    def fit_with_rollback(self: object, *args: object, **kwargs: object) -> object:
        with rollback_on_error(self):
            return fit(self, *args, **kwargs)

    return cast("Method", fit_with_rollback)


class SoftmaxMixin(ClassifierMixin):
    """Prediction methods of a classifier that defines `classes_` and `_compute_logits`."""

    classes_: np.ndarray

    def decision_function(self, X: Samples) -> np.ndarray:
        """Return the logits.

        Parameters
        ----------
        X : array-like of length n_samples
            Samples of the same type as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or (n_samples,) for two classes
            The logits; for two classes, the log-odds of ``classes_[1]``.
        """
        logits = self._compute_logits(X)
        if len(self.classes_) == 2:
            return logits[:, 1] - logits[:, 0]
        return logits

    def predict_proba(self, X: Samples) -> np.ndarray:
        """Return class probabilities; by default, under a uniform class prior.

        Parameters
        ----------
        X : array-like of length n_samples
            Samples of the same type as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns in the order of `classes_`.
        """
        return softmax(self._compute_logits(X), axis=1)

    def predict(self, X: Samples) -> np.ndarray:
        """Return the most probable class.

        Parameters
        ----------
        X : array-like of length n_samples
            Samples of the same type as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        class_indices = self._compute_logits(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _compute_logits(self, X: Samples) -> np.ndarray:
        """Return logits of shape (n_samples, n_classes)."""
        raise NotImplementedError
