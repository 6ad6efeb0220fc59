"""The out-of-distribution detector, a pipeline step that models the training features."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import trim_mean
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from .._utils.base import make_fit_atomic
from .._utils.groups import encode_groups
from .._utils.typing import Groups, Samples
from .neighbors import NeighborIndex, compute_held_out_distances, fit_neighbor_index

_MAX_SAMPLES = 3000
# Thresholds in standard deviations above the typical distance. The distances are right-skewed.
_DOUBTFUL_DEVIATIONS = 3.2
_UNFAMILIAR_DEVIATIONS = 3.4
_MAX_RELATIVE_DISTANCE = 2  # keeps a few training outliers from raising the thresholds
_IMPUTATION_TOLERANCE = 1e-3  # as a fraction of a column's range
_EMBEDDING_FEATURE_PATTERN = re.compile(r"(layer\d+_[a-z]+|final|output)_\d+")


class InputIndex(NamedTuple):
    """The detector of one image input. The field names are stored in model files."""

    columns: np.ndarray
    reference: dict[str, Any]  # the fields of a `NeighborIndex`
    typical: float  # the divisor of the distances


class FamiliarityCheck(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """An out-of-distribution detector that passes its features through unchanged.

    Put it between `FeatureConcat` and the classifier. It changes no prediction; `screen` uses its
    distance from the training data. It stores no training sample, only up to 200 centroids that
    each average at least five lesions, and their leading principal axes.

    With several image inputs, whose columns are named ``input__block__feature``, each input has
    its own centroids, and a sample's distance is the largest of its inputs', scaled to the first
    input's thresholds. A missing image, whose features are the mean, is never flagged.

    Parameters
    ----------
    blocks : list of str, optional
        The blocks on which the distance is computed. The default is the embedders' columns or, if
        there are none, all columns except those of a block named "patient".

    Attributes
    ----------
    doubtful_, unfamiliar_ : float
        The distance thresholds above which `screen` flags an image as borderline, and withholds
        its prediction as out-of-distribution. About 1% of new in-distribution images exceed
        `doubtful_`.
    columns_ : ndarray of int
        The indices of the columns on which the distance is computed.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    See Also
    --------
    screen : Predict, and abstain on out-of-distribution images.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 50))
    >>> check = FamiliarityCheck().fit(X)
    >>> check.distance([X[0] + 0.1, X[0] + 5]) > check.unfamiliar_
    array([False,  True])
    """

    # Groups that are routed to a splitter are not aligned with the output of a sampler.
    __metadata_request__fit: ClassVar = {"groups": False}

    def __init__(self, *, blocks: Sequence[str] | None = None) -> None:
        self.blocks = blocks

    @make_fit_atomic
    def fit(self, X: Samples, y: ArrayLike | None = None, groups: Groups | None = None) -> Self:
        """Summarize up to 3,000 samples by centroids, and set the two thresholds.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Features of the training images.
        y : None
            Ignored.
        groups : array-like of shape (n_samples,), optional
            Lesion or patient ids. Without them, each centroid averages at least 30 samples, which
            allows for six samples per lesion.

        Returns
        -------
        self
            The fitted detector.
        """
        X = self._validate_columns(X, reset=True)
        group_codes = None if groups is None else encode_groups(groups, len(X))
        self.columns_ = self._find_columns()
        first_columns, *other_column_sets = self._split_by_input(self.columns_)
        feature_matrix = np.asarray(X)
        first_index, thresholds = self._fit_input(
            feature_matrix, first_columns, group_codes, allow_missing=bool(other_column_sets)
        )
        _, self._reference, self._typical = first_index
        self.doubtful_, self.unfamiliar_ = thresholds
        self._other_inputs = []
        for columns in other_column_sets:
            input_index, (_, unfamiliar_threshold) = self._fit_input(
                feature_matrix, columns, group_codes, allow_missing=True
            )
            divisor = input_index.typical * unfamiliar_threshold / self.unfamiliar_
            self._other_inputs.append(input_index._replace(typical=divisor)._asdict())
        return self

    def fit_transform(
        self, X: Samples, y: ArrayLike | None = None, groups: Groups | None = None
    ) -> Samples:
        """Fit, and return `X` unchanged.

        Parameters
        ----------
        X, y, groups
            As for `fit`.

        Returns
        -------
        DataFrame or ndarray of shape (n_samples, n_features)
            X.
        """
        return self.fit(X, y, groups).transform(X)

    def transform(self, X: Samples) -> Samples:
        """Return `X` unchanged.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Features, with the columns seen in `fit`.

        Returns
        -------
        DataFrame or ndarray of shape (n_samples, n_features)
            X.
        """
        check_is_fitted(self, "unfamiliar_")
        return self._validate_columns(X, reset=False)

    def distance(self, X: Samples) -> np.ndarray:
        """Compute each sample's distance from the training data.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Features, with the columns seen in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            About 1 for a typical new lesion from the training data's source.
        """
        feature_matrix = np.asarray(self.transform(X))
        distances = []
        for columns, reference, typical_distance in self._list_input_indexes():
            features = self._check_features(feature_matrix[:, columns])
            distances.append(
                NeighborIndex(**reference).compute_distances(features) / typical_distance
            )
        return np.max(distances, axis=0)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _list_input_indexes(self) -> list[InputIndex]:
        """Return the index of each image input. The first has the columns that no other has."""
        other_indexes = [InputIndex(**fields) for fields in self._other_inputs]
        other_columns = [column for index in other_indexes for column in index.columns]
        first_columns = np.setdiff1d(self.columns_, other_columns)
        return [InputIndex(first_columns, self._reference, self._typical), *other_indexes]

    def _validate_columns(self, X: Samples, reset: bool) -> Samples:
        """Validate the shape and column names. A frame's unused columns may have any dtype."""
        return validate_data(self, X, reset=reset, skip_check_array=hasattr(X, "columns"))

    def _fit_input(
        self,
        feature_matrix: np.ndarray,
        columns: np.ndarray,
        groups: np.ndarray | None,
        allow_missing: bool,
    ) -> tuple[InputIndex, tuple[float, float]]:
        """Return the index of one input's `columns`, and its two thresholds."""
        sample_indices = np.random.default_rng(0).permutation(len(feature_matrix))
        if allow_missing:
            is_imputed = _find_imputed_rows(self._check_features(feature_matrix[:, columns]))
            sample_indices = sample_indices[~is_imputed[sample_indices]]
        sample_indices = sample_indices[:_MAX_SAMPLES]
        sample_groups = None if groups is None else groups[sample_indices]
        features = self._check_features(feature_matrix[sample_indices][:, columns], min_samples=3)
        distances = compute_held_out_distances(features, sample_groups)
        # Unlike a median or another quantile, a trimmed mean is no single sample's distance.
        typical_distance = float(trim_mean(distances, 0.25))
        if not typical_distance > 0:
            raise ValueError(
                f"FamiliarityCheck needs distinct samples, but most of the {len(feature_matrix):,} "
                "in X have identical features. Pass more images, or remove the step."
            )
        reference = fit_neighbor_index(features, sample_groups)._asdict()
        thresholds = _compute_thresholds(distances / typical_distance)
        return InputIndex(columns, reference, typical_distance), thresholds

    def _split_by_input(self, columns: np.ndarray) -> list[np.ndarray]:
        """Group column indices by the prefix before ``block__feature`` in their names."""
        column_names = self._get_column_names()
        columns_by_input: dict[tuple[str, ...], list[int]] = {}
        for column_index in columns:
            input_name = tuple(column_names[column_index].split("__")[:-2])
            columns_by_input.setdefault(input_name, []).append(column_index)
        return [np.array(input_columns) for input_columns in columns_by_input.values()]

    def _get_column_names(self) -> Sequence[str]:
        return getattr(self, "feature_names_in_", [""] * self.n_features_in_)

    def _check_features(self, features: np.ndarray, min_samples: int = 1) -> np.ndarray:
        """Return `features` as a finite float32 array."""
        return check_array(
            features,
            dtype=np.float32,
            ensure_min_samples=min_samples,
            estimator=self,
            input_name="X",
        )

    def _find_columns(self) -> np.ndarray:
        """Return the indices of the columns that `blocks` selects."""
        column_names = self._get_column_names()
        if self.blocks is None:
            return _find_default_columns(column_names)
        blocks_by_column = [_parse_block_names(name) for name in column_names]
        known_blocks = set().union(*blocks_by_column)
        requested_blocks = set(self.blocks) if isinstance(self.blocks, list | tuple) else set()
        if not requested_blocks or not requested_blocks <= known_blocks:
            raise ValueError(
                f"blocks must be None or a nonempty list of X's blocks, {sorted(known_blocks)}; "
                f"got {self.blocks!r}."
            )
        return np.flatnonzero([bool(requested_blocks & blocks) for blocks in blocks_by_column])


def _parse_block_names(column_name: str) -> set[str]:
    """Return the nested blocks of a column: "image" and "cnn" for "image__cnn__final_0"."""
    return set(column_name.split("__")[:-1])


def _find_default_columns(column_names: Sequence[str]) -> np.ndarray:
    """Return the indices of the embedding columns, or else the image columns, or else all."""
    is_image_column = np.array(["patient" not in _parse_block_names(name) for name in column_names])
    feature_names = [name.split("__")[-1] for name in column_names]
    has_embedding_name = [
        bool(_EMBEDDING_FEATURE_PATTERN.fullmatch(name)) for name in feature_names
    ]
    is_embedding_column = is_image_column & has_embedding_name
    if is_embedding_column.any():
        return np.flatnonzero(is_embedding_column)
    if is_image_column.any():
        return np.flatnonzero(is_image_column)
    return np.arange(len(column_names))  # only a patient block is left, as in `fusion_verdict`


def _find_imputed_rows(features: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that equal the mean, as `FeatureConcat` fills a missing image."""
    deviations = np.abs(features - features.mean(axis=0, dtype=np.float64).astype(np.float32))
    is_imputed = (deviations <= _IMPUTATION_TOLERANCE * np.ptp(features, axis=0)).all(axis=1)
    return is_imputed & ~is_imputed.all()


def _compute_thresholds(relative_distances: np.ndarray) -> tuple[float, float]:
    """Return `doubtful_` and `unfamiliar_` from held-out distances that are typically 1."""
    log_sample_count = np.log(len(relative_distances))
    standard_deviation = np.minimum(relative_distances, _MAX_RELATIVE_DISTANCE).std()
    # The maximum of n normal values is about sqrt(2 log n) - 0.6. Few samples support no
    # threshold beyond their own range.
    max_deviations = np.sqrt(2 * log_sample_count) - 0.6
    doubtful_threshold = 1 + min(_DOUBTFUL_DEVIATIONS, max_deviations) * standard_deviation
    unfamiliar_threshold = 1 + min(_UNFAMILIAR_DEVIATIONS, max_deviations) * standard_deviation
    # More samples reduce the distances of lesions, but not those of out-of-distribution images.
    # The constants were tuned on HAM10000, for the presets.
    min_threshold = 1.15 + 0.052 * log_sample_count
    doubtful_threshold = max(doubtful_threshold, 0.9 * min_threshold)
    unfamiliar_threshold = max(unfamiliar_threshold, min_threshold)
    return float(doubtful_threshold), float(unfamiliar_threshold)
