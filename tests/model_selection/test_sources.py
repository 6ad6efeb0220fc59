"""Tests of LeaveOneSourceOut."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate

import skfuse
from skfuse.model_selection import LeaveOneSourceOut

SOURCES = np.repeat(["b", "a", "c"], 20)
GROUPS = np.arange(60) // 2
Y = GROUPS % 2
X = Y[:, None] + np.random.default_rng(0).normal(size=(60, 2))


def test_each_fold_tests_one_source_in_sorted_order():
    folds = list(LeaveOneSourceOut().split(X, Y, GROUPS, SOURCES))
    assert [set(SOURCES[test]) for _, test in folds] == [{"a"}, {"b"}, {"c"}]
    assert [len(train) for train, _ in folds] == [40, 40, 40]


def test_group_in_two_sources_is_dropped_from_training():
    groups = np.where(GROUPS == 0, 10, GROUPS)
    train, _ = next(LeaveOneSourceOut(SOURCES).split(X, Y, groups))
    assert train.tolist() == [*range(2, 20), *range(40, 60)]


def test_duplicate_of_test_image_is_dropped_from_training(lesions):
    images = [*lesions.images[:5], lesions.images[0][:, ::-1]]
    with pytest.warns(UserWarning, match="duplicates"):
        folds = list(LeaveOneSourceOut(list("aaabbb")).split(images))
    assert [train.tolist() for train, _ in folds] == [[3, 4], [1, 2]]


def test_groups_stand_in_for_sources():
    scores = cross_validate(LogisticRegression(), X, Y, groups=SOURCES, cv=LeaveOneSourceOut())
    assert len(scores["test_score"]) == 3


def test_search_routes_sources_to_splitter():
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=LeaveOneSourceOut())
    with config_context(enable_metadata_routing=True):
        search.fit(X, Y, groups=GROUPS, sources=SOURCES)
    assert search.n_splits_ == 3


def test_saved_search_stores_no_source_of_a_sample(tmp_path):
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=LeaveOneSourceOut(SOURCES))
    skfuse.save(search.fit(X, Y, groups=GROUPS), tmp_path / "model.skfuse")
    assert skfuse.load(tmp_path / "model.skfuse").cv.sources is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": GROUPS}, "needs each sample's source"),
        ({"sources": ["a"] * 60}, "at least 2 sources; got 1"),
        ({"sources": SOURCES, "groups": np.arange(60) % 20}, "leaves no training sample"),
    ],
)
def test_invalid_metadata_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        LeaveOneSourceOut().split(X, Y, **arguments)
