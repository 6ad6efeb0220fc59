"""Data and estimators that verify the metadata they receive."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import GridSearchCV

GROUPS = np.tile(np.arange(24), 3)
Y = (GROUPS % 3 == 0).astype(int)
WEIGHTS = 1.0 + np.arange(len(GROUPS))
X = np.column_stack([GROUPS, WEIGHTS])


class Recorder(ClassifierMixin, BaseEstimator):
    """Records which metadata it received, and fails if they do not match the columns of X."""

    def __init__(self, option=0):
        self.option = option

    def fit(self, X, y, groups=None, sample_weight=None):
        X = np.asarray(X)
        self.received_ = set()
        if groups is not None:
            pairs = set(zip(X[:, 0], groups, strict=True))
            assert len(pairs) == len(set(groups)) == len(set(X[:, 0]))
            self.received_.add("groups")
        if sample_weight is not None:
            np.testing.assert_array_equal(sample_weight, X[:, 1])
            self.received_.add("sample_weight")
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.resize([[0.4, 0.6], [0.6, 0.4]], (len(X), 2))

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def make_search(estimator=None, grid=None, **options):
    estimator = Recorder() if estimator is None else estimator
    return GridSearchCV(estimator, grid or {}, **{"cv": 2, "error_score": "raise", **options})
