"""`LesionKFold` and `lesion_train_test_split`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from skfuse import ImagePreprocessor
from skfuse.model_selection import LesionKFold, lesion_train_test_split


def make_grouped_dataset(seed, n_samples=120):
    X = [f"{index}.jpg" for index in range(n_samples)]
    groups = np.random.default_rng(seed).integers(0, 60, n_samples)
    y = np.array(list("aaabbc"))[groups % 6]
    return X, y, groups


def list_test_folds(X, y=None, groups=None, *, lesions=None):
    splits = LesionKFold(3, lesions=lesions).split(X, y, groups)
    return [test_indices.tolist() for _, test_indices in splits]


@pytest.mark.parametrize("seed", range(10))
def test_folds_are_a_stratified_partition_with_disjoint_groups(seed):
    X, y, groups = make_grouped_dataset(seed)
    splitter = LesionKFold(4, lesions=dict(zip(X, groups, strict=True)), random_state=seed)
    splits = list(splitter.split(X, y))
    all_test_indices = np.concatenate([test_indices for _, test_indices in splits])
    assert sorted(all_test_indices) == list(range(len(X)))
    for train_indices, test_indices in splits:
        assert set(groups[train_indices]).isdisjoint(groups[test_indices])
        assert set(y[test_indices]) == set(y)


def test_groups_are_looked_up_in_every_container():
    X, y, groups = make_grouped_dataset(0)
    group_by_image = dict(zip(X, groups, strict=True))
    expected = list_test_folds(X, y, groups)
    containers = [
        X,
        [Path(file_name).absolute() for file_name in X],
        np.array(X)[:, None],
        pd.DataFrame({"age": 1, "sex": "f", "file": X}),
        pd.DataFrame({"feature": 0.5}, index=X),
        ImagePreprocessor(remove_hair=True).transform(X),
    ]
    for container in containers:
        assert list_test_folds(container, y, lesions=group_by_image) == expected


def test_arrays_are_looked_up_by_content(lesions):
    image_group_pairs = zip(lesions.images, lesions.groups, strict=True)
    subset = slice(None, 20, -1)
    expected = list_test_folds(lesions.images[subset], groups=lesions.groups[subset])
    assert list_test_folds(lesions.images[subset].copy(), lesions=image_group_pairs) == expected


def test_masks_are_not_used_for_stratification(lesions):
    expected = list_test_folds(lesions.images, groups=lesions.groups)
    mask_paths = [f"{index}.png" for index in range(60)]
    for masks in (lesions.masks, list(lesions.masks), mask_paths):
        assert list_test_folds(lesions.images, masks, lesions.groups) == expected


def test_groups_and_lesions_are_merged():
    X = list("abcdefgh")
    lesion_by_image = dict(zip(X, "ppqqrrss", strict=True))
    test_folds = list_test_folds(X, groups=[0, 1, 1, 2, 3, 4, 5, 6], lesions=lesion_by_image)
    assert sorted(test_folds) == [[0, 1, 2, 3], [4, 5], [6, 7]]


def test_split_requires_groups_or_lesions():
    X, y, _ = make_grouped_dataset(0)
    with pytest.raises(ValueError, match="needs each image's lesion"):
        list_test_folds(X, y)


def test_image_missing_from_lesions_is_rejected():
    X, y, groups = make_grouped_dataset(0)
    with pytest.raises(ValueError, match=r"1 rows.*'0\.jpg'"):
        list_test_folds(X, y, lesions=dict(zip(X[1:], groups[1:], strict=True)))


def test_missing_group_id_is_rejected():
    X, y, groups = make_grouped_dataset(0)
    with pytest.raises(ValueError, match="no lesion id"):
        list_test_folds(X, y, [np.nan, *groups[1:]])


def test_fewer_groups_than_folds_are_rejected():
    X, y, groups = make_grouped_dataset(0)
    with pytest.raises(ValueError, match="3 folds from 2 lesions"):
        list_test_folds(X, y, groups % 2)


def test_train_test_split_is_stratified_with_disjoint_groups():
    X, y, groups = make_grouped_dataset(1)
    subsets = lesion_train_test_split(X, pd.Series(y), groups, groups=groups, stratify=y)
    X_train, X_test, _, y_test, train_groups, test_groups = subsets
    assert sorted(X_train + X_test) == sorted(X)
    assert set(train_groups).isdisjoint(test_groups)
    assert list(y_test) == [y[X.index(file_name)] for file_name in X_test]
    assert set(y_test) == set(y)
