"""Group-aware K-fold and train/test splits, and the lookup of groups from the images in `X`."""

import os
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from PIL import Image
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, train_test_split
from sklearn.utils import check_consistent_length

from .._cache.store import CacheOption
from .._duplicates.grouping import group_duplicates, merge_duplicate_groups
from .._duplicates.inspection import compute_signatures
from .._duplicates.sample_images import flatten_inputs, group_samples
from .._images.model_inputs import has_existing_image, list_image_inputs
from .._images.references import ImageRef
from .._images.sources import Source
from .._utils.groups import encode_groups, factorize_ids, merge_groups, take_rows
from .._utils.typing import Groups, RandomStateLike, Samples
from .._utils.validation import (
    as_column,
    check_flag,
    check_labels,
    check_none_missing,
    get_table_columns,
)

# A mapping or series from image to lesion id, or (image, lesion id) pairs.
type LesionIds = Mapping[Hashable, object] | pd.Series | Iterable[tuple[object, object]]

_UNKNOWN_GROUP = -1


class LesionKFold(StratifiedGroupKFold):
    """Stratified group K-fold cross-validator, with lesions as groups.

    All images of a lesion are in the same fold. Folds are stratified if `y` contains class labels.
    With `lesions`, each sample's group is looked up from `X`, so the splitter also works where
    `groups` is not passed: in nested searches and inside `CalibratedClassifierCV`.

    Parameters
    ----------
    n_splits : int, default=5
        Number of folds.
    lesions : mapping or iterable of (image, lesion id), optional
        The lesion id of every image that may be split. Images are matched by path, or by content
        if they are arrays or PIL images. In a data frame, they may be in any column or in the
        index. Without `lesions`, `split` requires `groups`.
    shuffle : bool, default=True
        Whether to shuffle the lesions before they are assigned to folds.
    random_state : int, RandomState or None, default=0
        Seed of the shuffling.

    Examples
    --------
    >>> lesions = {"a.jpg": 1, "b.jpg": 1, "c.jpg": 2, "d.jpg": 2}
    >>> sorted(test.tolist() for _, test in LesionKFold(2, lesions=lesions).split(list(lesions)))
    [[0, 1], [2, 3]]
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        lesions: LesionIds | None = None,
        shuffle: bool = True,
        random_state: RandomStateLike = 0,
    ) -> None:
        super().__init__(n_splits, shuffle=shuffle, random_state=random_state if shuffle else None)
        self.lesions = None if lesions is None else _build_group_lookup(lesions)

    def __repr__(self) -> str:
        lesions_text = "" if self.lesions is None else f", lesions=<{len(self.lesions)} images>"
        return (
            f"LesionKFold(n_splits={self.n_splits}{lesions_text}, shuffle={self.shuffle}, "
            f"random_state={self.random_state})"
        )

    def split(
        self, X: Samples, y: Samples | None = None, groups: Groups | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Return the training and test indices of each fold.

        Parameters
        ----------
        X : sequence of n_samples images, or a data frame
            The samples.
        y : array-like of shape (n_samples,), optional
            Class labels to stratify by. Masks and other targets are ignored.
        groups : array-like of shape (n_samples,), optional
            Lesion or patient ids. If `lesions` is also set, both groupings are respected.

        Returns
        -------
        iterator of (train, test)
            Arrays of sample indices.
        """
        check_consistent_length(X, y, groups)
        groupings = []
        if groups is not None:
            groupings.append(factorize_ids(groups))
        if self.lesions is not None:
            groupings.append(look_up_groups(X, self.lesions))
        if not groupings:
            raise ValueError(
                "LesionKFold needs each image's lesion: pass lesions= to the constructor, or "
                "groups= to split. Pass distinct ids as groups only if the images are independent."
            )
        merged_groups = merge_groups(groupings)
        group_count = merged_groups.max() + 1
        if group_count < self.n_splits:
            raise ValueError(f"Cannot make {self.n_splits} folds from {group_count} lesions.")

        class_indices = _encode_class_labels(y)
        if class_indices is None or np.bincount(class_indices).max() < self.n_splits:
            unstratified_splitter = GroupKFold(
                self.n_splits, shuffle=self.shuffle, random_state=self.random_state
            )
            return unstratified_splitter.split(merged_groups, groups=merged_groups)
        return super().split(merged_groups, class_indices, merged_groups)


def lesion_train_test_split(
    *arrays: Samples,
    groups: Groups,
    test_size: float = 0.25,
    stratify: ArrayLike | None = None,
    find_copies: bool = True,
    cache: CacheOption = True,
    random_state: RandomStateLike = 0,
) -> list[Any]:
    """Group-aware train/test split: like `train_test_split`, but it separates no lesion's images.

    Duplicates are detected in the first of `arrays` that contains images, and are not separated
    either.

    Parameters
    ----------
    *arrays : sequences of n_samples items
        Lists, arrays, tensors, series or data frames.
    groups : array-like of shape (n_samples,) or "independent"
        Lesion or patient ids.
    test_size : float, default=0.25
        Fraction of the groups in the test set.
    stratify : array-like of shape (n_samples,), optional
        Class labels. Each group is stratified by the label of its first image.
    find_copies : bool, default=True
        Whether to group near-duplicates: resized, recompressed, flipped, rotated or brightened
        versions of an image. Images with equal pixels are always grouped.
    cache : bool, "read-only" or path, default=True
        Whether, or in which directory, to cache the image signatures for duplicate detection.
        "read-only" reads the default directory and adds nothing.
    random_state : int, RandomState or None, default=0
        Seed of the split.

    Returns
    -------
    list of length 2 * len(arrays)
        The training and the test subset of each input, in order.

    Examples
    --------
    >>> sorted(lesion_train_test_split(list("abcd"), groups=[1, 1, 2, 2], test_size=0.5))
    [['a', 'b'], ['c', 'd']]
    """
    if not arrays:
        raise ValueError("At least one array is required as input.")
    check_consistent_length(*arrays, stratify)
    first_array = arrays[0]
    n_samples = first_array.shape[0] if hasattr(first_array, "shape") else len(first_array)
    sample_groups = encode_groups(groups, n_samples)
    sample_groups = merge_groups_of_duplicates(arrays, sample_groups, find_copies, cache)

    unique_groups, first_indices = np.unique(sample_groups, return_index=True)
    group_labels = None if stratify is None else check_labels(stratify, "stratify")[first_indices]
    train_groups, test_groups = train_test_split(
        unique_groups, test_size=test_size, stratify=group_labels, random_state=random_state
    )
    train_indices = np.flatnonzero(np.isin(sample_groups, train_groups))
    test_indices = np.flatnonzero(np.isin(sample_groups, test_groups))
    subsets = []
    for array in arrays:
        subsets.append(take_rows(array, train_indices))
        subsets.append(take_rows(array, test_indices))
    return subsets


def merge_groups_of_duplicates(
    arrays: Iterable[Samples], groups: np.ndarray, find_copies: bool, cache: CacheOption
) -> np.ndarray:
    """Merge the `groups` that have duplicate images in the first of `arrays` with images."""
    for array in arrays:
        rows, refs = flatten_inputs(list_image_inputs(None, array))
        if has_existing_image(refs):
            signatures = compute_signatures(refs, cache)
            image_groups = group_duplicates(signatures, check_flag("find_copies", find_copies))
            duplicate_groups = group_samples(image_groups, rows, len(groups))
            merged_groups, _ = merge_duplicate_groups(groups, duplicate_groups)
            return merged_groups
    return groups


def look_up_groups(X: Samples, group_by_image: Mapping[Hashable, int]) -> np.ndarray:
    """Return each sample's group, from the first column of `X` whose images are all known.

    `group_by_image` is the `lesions` attribute of a `LesionKFold`.
    """
    failures = []
    for column in _list_candidate_columns(X):
        groups = [group_by_image.get(_get_image_key(image), _UNKNOWN_GROUP) for image in column]
        if min(groups) != _UNKNOWN_GROUP:
            return np.array(groups)
        unknown_image = list(column)[groups.index(_UNKNOWN_GROUP)]
        failures.append((groups.count(_UNKNOWN_GROUP), repr(unknown_image)[:200]))
    unknown_count, example = min(failures)
    raise ValueError(
        f"{unknown_count} rows of X are not among the images in lesions=, such as {example}. "
        "If X contains features instead of images, omit lesions= and pass groups=."
    )


def _list_candidate_columns(X: Samples) -> list[Iterable[object]]:
    """List the columns of `X`, and its index, that may contain images."""
    table_columns = get_table_columns(X)
    if table_columns is not None:
        columns = [column for column in table_columns.values() if column.dtype.kind not in "iuf"]
        return [*columns, getattr(X, "index", [None])]
    if hasattr(X, "to_pylist"):  # Arrow scalars do not compare equal to Python values
        return [X.to_pylist()]
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "OU":
        return list(X.T)
    return [X]


def _build_group_lookup(lesions: LesionIds) -> dict[Hashable, int]:
    """Map each image's key to its group. Lesions that list the same image are merged."""
    pairs = list(lesions.items() if isinstance(lesions, Mapping | pd.Series) else lesions)
    image_keys = [_get_image_key(image) for image, _ in pairs]
    image_groups, _ = pd.factorize(pd.Series(image_keys, dtype=object))
    lesion_groups = factorize_ids([lesion_id for _, lesion_id in pairs])
    groups = merge_groups([lesion_groups, image_groups])
    return dict(zip(image_keys, groups.tolist(), strict=True))


def _get_image_key(image: object) -> Hashable:
    """Return the absolute path or the pixel digest of an image's source, ignoring operations."""
    source = image.source if isinstance(image, ImageRef) else image
    if isinstance(source, str | os.PathLike):
        return os.path.abspath(source)  # noqa: PTH100 (resolve() would access the disk)
    if isinstance(source, Image.Image) or np.ndim(cast("ArrayLike", source)) > 1:
        return ImageRef(cast("Source", source)).digest
    return source if isinstance(source, Hashable) else None


def _encode_class_labels(y: Samples | None) -> np.ndarray | None:
    """Return class indices, or None if `y` contains masks or mostly distinct values."""
    if y is None:
        return None
    sample_shape = (
        y.shape[1:] if hasattr(y, "shape") else np.shape(cast("ArrayLike", next(iter(y))))
    )
    if np.prod(sample_shape) > 1:
        return None
    labels = as_column(y, "y")
    if not all(pd.api.types.is_scalar(label) for label in labels):
        return None
    check_none_missing(labels)
    class_indices, classes = pd.factorize(pd.Series(labels, dtype=object))
    return class_indices if len(classes) <= len(class_indices) / 2 else None
