"""Delivery of `sources` to nested estimators."""

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE, RandomOverSampler
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut

from skfuse._utils.traversal import list_nested_estimators
from skfuse.pipeline import Pipeline, VotingClassifier

from .estimators import GROUPS, Recorder, X, Y, make_search

SOURCE_NAMES = np.array(["clinic", "archive"])
SOURCES = SOURCE_NAMES[GROUPS % 2]


class SourceRecorder(Recorder):
    """Fails unless it receives the source of each row of X."""

    def fit(self, X, y, sources=None):
        np.testing.assert_array_equal(sources, SOURCE_NAMES[X[:, 0].astype(int) % 2])
        return super().fit(X, y)


class SourceSplitter:
    def split(self, X, y=None, groups=None, sources=None):
        return LeaveOneGroupOut().split(X, y, sources)


def count_fitted_recorders(model):
    return sum("received_" in vars(estimator) for estimator in list_nested_estimators(model))


@pytest.mark.parametrize("enable_routing", [False, True])
@pytest.mark.parametrize(
    "estimator",
    [
        SourceRecorder(),
        make_search(SourceRecorder()),
        CalibratedClassifierCV(SourceRecorder(), cv=2, ensemble=False),
        VotingClassifier([("a", SourceRecorder()), ("b", Recorder())]),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_sources_follow_sampler_into_nested_estimator(estimator, enable_routing):
    model = Pipeline([("sampler", RandomOverSampler(random_state=0)), ("clf", clone(estimator))])
    with config_context(enable_metadata_routing=enable_routing):
        model.fit(X, Y, groups=GROUPS, sources=list(SOURCES))
    assert count_fitted_recorders(model) >= 1


@pytest.mark.parametrize("enable_routing", [False, True])
def test_enclosing_search_passes_sources(enable_routing):
    search = make_search(Pipeline([("clf", SourceRecorder())]))
    with config_context(enable_metadata_routing=enable_routing):
        search.fit(X, Y, sources=SOURCES)
    assert count_fitted_recorders(search) >= 1


def test_nested_search_passes_sources_to_its_splitter():
    search = make_search(LogisticRegression(), cv=SourceSplitter())
    Pipeline([("search", search)]).fit(X, Y, sources=GROUPS % 4)
    assert search.n_splits_ == 4


def test_sampler_without_indices_is_rejected_before_source_consumer():
    model = Pipeline([("sampler", SMOTE()), ("clf", SourceRecorder())])
    with pytest.raises(ValueError, match=r"Cannot pass sources to SourceRecorder.*SMOTE"):
        model.fit(X, Y, sources=SOURCES)


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        (SOURCES[1:], "71 names, but there are 72"),
        ([None, *SOURCES[1:]], "missing name in row 0"),
        ([1, *SOURCES[1:]], "all strings or all integers"),
        ("clinic", "one value for each sample"),
    ],
)
def test_invalid_sources_are_rejected(sources, message):
    with pytest.raises(ValueError, match=message):
        Pipeline([("clf", SourceRecorder())]).fit(X, Y, sources=sources)
