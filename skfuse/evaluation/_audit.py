"""Detect data leakage across an existing train-test split."""

import numpy as np
import pandas as pd

from .._cache.store import CacheOption
from .._duplicates.grouping import group_duplicates
from .._duplicates.inspection import require_readable
from .._duplicates.sample_images import flatten_inputs
from .._images.model_inputs import list_image_inputs
from .._images.references import ImageRef, as_refs
from .._utils.groups import encode_groups, factorize_ids
from .._utils.typing import Groups, Samples
from .._utils.validation import as_column, check_flag
from ..datasets._metadata.groups import match_ids

_LEAK_COLUMNS = ["kind", "test_row", "test_image", "train_row", "train_image"]


def audit_split(
    X_train: Samples,
    X_test: Samples,
    *,
    groups_train: Groups,
    groups_test: Groups,
    find_copies: bool = True,
    cache: CacheOption = True,
) -> pd.DataFrame:
    """Detect data leakage: test images that share a lesion with a training image, or duplicate one.

    Parameters
    ----------
    X_train, X_test : sequences of images, or DataFrames
        The training set and the test set. Every image column of a frame is searched.
    groups_train, groups_test : array-like or "independent"
        Their lesion or patient ids. With "independent", only duplicates are searched for.
    find_copies : bool, default=True
        Whether to also search for near-duplicates: resized, recompressed, flipped, rotated and
        brightened images.
    cache : bool, path or "read-only", default=True
        Whether, or in which directory, to cache the images' digests and perceptual hashes.
        "read-only" reads the default directory and adds nothing to it.

    Returns
    -------
    DataFrame
        A row for each leak, so a clean split gives none. The columns are the "kind" ("lesion",
        "identical" for equal pixels, or "copy" for a near-duplicate), the "test_row" and
        "test_image", and the first matching "train_row" and "train_image".

    Examples
    --------
    >>> import numpy as np
    >>> a, b, c = np.random.default_rng(0).random((3, 8, 8, 3))
    >>> audit_split([a, b], [c, a], groups_train=[1, 2], groups_test=[2, 3])["kind"].tolist()
    ['lesion', 'identical']
    """
    train_rows, train_images = _list_images(X_train)
    test_rows, test_images = _list_images(X_test)
    encode_groups(groups_train, len(X_train))  # for its validation only
    encode_groups(groups_test, len(X_test))

    # Each value has a group code for each training image, followed by each test image.
    groups_by_leak_type = {}
    if not isinstance(groups_train, str) and not isinstance(groups_test, str):
        train_ids = as_column(groups_train, "groups").astype(object)[train_rows]
        test_ids = as_column(groups_test, "groups").astype(object)[test_rows]
        groups_by_leak_type["lesion"] = factorize_ids([*train_ids, *match_ids(train_ids, test_ids)])
    signatures = require_readable([*train_images, *test_images], cache)
    groups_by_leak_type["identical"] = group_duplicates(signatures, altered=False)
    if check_flag("find_copies", find_copies):
        groups_by_leak_type["copy"] = group_duplicates(signatures, altered=True)

    matches_by_leak_type = {
        leak_type: _match_test_images(groups, len(train_images))
        for leak_type, groups in groups_by_leak_type.items()
    }
    leaks = []
    for leak_type, matches in matches_by_leak_type.items():
        for test_index, train_index in matches.items():
            if leak_type == "copy" and test_index in matches_by_leak_type["identical"]:
                continue
            test_path = test_images[test_index].path
            train_path = train_images[train_index].path
            test_row = int(test_rows[test_index])
            train_row = int(train_rows[train_index])
            leaks.append((leak_type, test_row, test_path, train_row, train_path))
    leak_table = pd.DataFrame(leaks, columns=_LEAK_COLUMNS)
    return leak_table.drop_duplicates(["kind", "test_row"], ignore_index=True)


def _list_images(X: Samples) -> tuple[np.ndarray, list[ImageRef]]:
    """Return the row and the reference of every image in `X`."""
    rows, image_refs = flatten_inputs(list_image_inputs(None, X))
    if not image_refs:
        image_refs = as_refs(X)  # usually raises, with the cause
        rows = np.arange(len(image_refs))
    return rows, image_refs


def _match_test_images(groups: np.ndarray, train_count: int) -> dict[int, int]:
    """Map the index of each test image to that of the first training image in its group."""
    first_index_by_group: dict[int, int] = {}
    for train_index, group in enumerate(groups[:train_count]):
        first_index_by_group.setdefault(group, train_index)
    return {
        test_index: first_index_by_group[group]
        for test_index, group in enumerate(groups[train_count:])
        if group in first_index_by_group
    }
