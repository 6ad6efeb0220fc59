"""Nearest-neighbor search among labeled images, in a model's feature space."""

from copy import deepcopy
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import _num_samples, check_is_fitted

from .._duplicates.matching import match_duplicates
from .._duplicates.sample_images import SampleImages, inspect_samples
from .._images.model_inputs import list_image_inputs
from .._utils.base import make_fit_atomic
from .._utils.groups import (
    encode_groups,
    factorize_ids,
    label_connected_components,
    merge_groups,
)
from .._utils.typing import Groups, Samples
from .._utils.validation import as_column, check_float, check_int, check_labels
from ..datasets._metadata.groups import match_ids
from ..evaluation._cross_validation.leakage import get_cache_option
from ._feature_space import FeatureSpace

_MAX_BLOCK_ELEMENTS = 2**23  # of the similarity matrix: 32 MB


class SimilarImageIndex(BaseEstimator):
    """A nearest-neighbor index of labeled images, in the feature space of a fitted model.

    The similarity of two samples is a weighted mean of two terms: the cosine similarity of the
    model's standardized features, with its block weights, and the overlap of its class
    probabilities. So neighbors look like the query, and tend to have the class that the model
    predicts for it. They illustrate a prediction, and are no independent evidence for it.

    The index stores patients' features, labels, ids and images or paths, so `skfuse.save` rejects
    it.

    Parameters
    ----------
    model : estimator
        A fitted classifier, such as a preset, a calibrated model or a search. A fitted transformer,
        such as `CNNEmbedder`, compares by its features only.
    prediction_weight : float, default=0.3
        The weight of the class probabilities, from 0 to 1. At 0, only appearance counts.

    Attributes
    ----------
    samples_ : DataFrame
        The "image", "lesion" and "label" of each indexed sample.

    See Also
    --------
    SimilarImageDisplay : A gallery of queries and their neighbors.

    Examples
    --------
    >>> from skfuse import FusedClassifier
    >>> X = [[0.0], [0.1], [0.9], [1.0]]
    >>> model = FusedClassifier().fit(X, list("aabb"))
    >>> index = SimilarImageIndex(model).fit(X, list("aabb"))
    >>> index.find_neighbors([[0.8]], n_neighbors=2)["row"].tolist()
    [2, 3]
    """

    _stores_patient_data: ClassVar[bool] = True  # read by `skfuse.save`

    def __init__(self, model: BaseEstimator, *, prediction_weight: float = 0.3) -> None:
        self.model = model
        self.prediction_weight = prediction_weight

    @make_fit_atomic
    def fit(self, X: Samples, y: ArrayLike, groups: Groups | None = None) -> Self:
        """Index labeled samples with a copy of `model`, which is not refitted.

        Parameters
        ----------
        X : sequence of n_samples images, or any input that `model` accepts
            The samples to search. They may be the model's training samples.
        y : array-like of shape (n_samples,)
            Their labels, which need not be classes of `model`.
        groups : array-like of shape (n_samples,), optional
            Lesion or patient ids. Without them, only duplicates are known to show one lesion.

        Returns
        -------
        self
            The fitted index.
        """
        prediction_weight = check_float("prediction_weight", self.prediction_weight, 0, 1)
        self._check_model()
        labels = check_labels(y)
        check_consistent_length(X, labels)
        self._group_ids = _check_group_ids(groups, len(labels))
        # With a copy, refitting `model` cannot put queries in another space than the index.
        self._feature_space = FeatureSpace(deepcopy(self.model), prediction_weight)
        self._images = self._inspect_images(X)
        self._embeddings = self._feature_space.embed_samples(X)

        if self._images.refs:
            self._row_hashes = None
            self._groups = self._images.group_duplicates(find_copies=True)
        else:
            self._row_hashes = _hash_rows(X)
            self._groups = factorize_ids(self._row_hashes)
        if self._group_ids is not None:
            self._groups = merge_groups([self._groups, factorize_ids(self._group_ids)])
        lesion_ids = self._groups if self._group_ids is None else self._group_ids
        self.samples_ = pd.DataFrame(
            {"image": _list_image_names(self._images), "lesion": lesion_ids, "label": labels}
        )
        return self

    def find_neighbors(
        self, X: Samples, n_neighbors: int = 5, *, groups: Groups | None = None
    ) -> pd.DataFrame:
        """Find the nearest indexed lesions of each query, except the query's own lesion.

        That is any lesion with the query's id, or with an exact or near-duplicate of its image.

        Parameters
        ----------
        X : sequence of n_queries images, or any input that `model` accepts
            The queries.
        n_neighbors : int, default=5
            The number of lesions for each query, or all if fewer remain. Each lesion is
            represented by its nearest sample.
        groups : array-like of shape (n_queries,), optional
            The queries' lesion or patient ids, of the same kind as in `fit`.

        Returns
        -------
        DataFrame
            A row for each query and neighbor: the "query" (its index in `X`) and "query_image";
            the neighbor's "rank", from 1; its "row" in `samples_`, "image", "lesion" and "label";
            and the "distance", from 0 to 2. An image is given by its path, or else by its index.
        """
        neighbors, _ = self._search_neighbors(X, n_neighbors, groups)
        return neighbors

    def _search_neighbors(
        self, X: Samples, n_neighbors: int, groups: Groups | None
    ) -> tuple[pd.DataFrame, SampleImages]:
        """Return the result of `find_neighbors`, and the queries' images."""
        check_is_fitted(self)
        neighbor_count = min(check_int("n_neighbors", n_neighbors), self._groups.max() + 1)
        query_ids = _check_group_ids(groups, _num_samples(X))
        if query_ids is not None and self._group_ids is None:
            raise ValueError(
                "groups cannot be matched, because the index was fitted without groups. Pass the "
                "indexed images' ids to fit."
            )
        query_images = self._inspect_images(X)
        query_embeddings = self._feature_space.embed_samples(X)
        lesions, query_lesions = self._link_lesions(X, query_images, query_ids)

        block_size = max(1, _MAX_BLOCK_ELEMENTS // len(lesions))
        rows = np.empty((len(query_embeddings), neighbor_count), int)
        similarities = np.empty(rows.shape)
        for start in range(0, len(rows), block_size):
            block = slice(start, start + block_size)
            block_similarities = query_embeddings[block] @ self._embeddings.T
            block_similarities[query_lesions[block, None] == lesions] = -np.inf
            rows[block], similarities[block] = _select_nearest_groups(
                block_similarities, self._groups, neighbor_count
            )

        is_found = similarities > -np.inf
        query_indices, rank_indices = np.nonzero(is_found)
        neighbors = pd.DataFrame(
            {
                "query": query_indices,
                "query_image": _list_image_names(query_images)[query_indices],
                "rank": rank_indices + 1,
                "row": rows[is_found],
            }
        ).join(self.samples_, on="row")
        neighbors["distance"] = np.clip(1 - similarities[is_found], 0, 2)
        return neighbors, query_images

    def _check_model(self) -> None:
        is_estimator = hasattr(self.model, "__sklearn_tags__")
        if not (is_estimator and (is_classifier(self.model) or hasattr(self.model, "transform"))):
            raise TypeError(
                f"model must be a fitted classifier or transformer; got {self.model!r:.80}."
            )
        check_is_fitted(self.model)

    def _inspect_images(self, X: Samples) -> SampleImages:
        model = self._feature_space.model
        return inspect_samples(
            list_image_inputs(model, X), _num_samples(X), get_cache_option(model)
        )

    def _link_lesions(
        self, X: Samples, query_images: SampleImages, query_ids: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return codes of the indexed samples and of the queries, equal for the same lesion."""
        sample_count = len(self._groups)
        total_count = sample_count + query_images.sample_count
        groupings = [np.concatenate([self._groups, np.arange(sample_count, total_count)])]
        if self._row_hashes is None:
            query_indices, indices = match_duplicates(
                query_images.signatures, self._images.signatures
            )
            query_rows = sample_count + query_images.rows[query_indices]
            edges = np.stack([query_rows, self._images.rows[indices]])
            groupings.append(label_connected_components(edges, total_count))
        else:
            groupings.append(np.concatenate([self._row_hashes, _hash_rows(X)]))
        if query_ids is not None and self._group_ids is not None:
            matched_ids = match_ids(self._group_ids, query_ids)
            groupings.append(factorize_ids([*self._group_ids, *matched_ids]))
        lesions = merge_groups(groupings)
        return lesions[:sample_count], lesions[sample_count:]


def _check_group_ids(groups: Groups | None, sample_count: int) -> np.ndarray | None:
    """Validate `groups`, and return its ids, or None if it is None or "independent"."""
    if groups is None:
        return None
    encode_groups(groups, sample_count)
    return None if isinstance(groups, str) else as_column(groups, "groups").astype(object)


def _hash_rows(X: Samples) -> np.ndarray:
    """Return a hash of each row of a table, by which duplicates are found if it has no images."""
    return pd.util.hash_pandas_object(pd.DataFrame(np.asarray(X)), index=False).to_numpy()


def _list_image_names(images: SampleImages) -> np.ndarray:
    """Return the path of each sample's first image, or the sample's index if it has no path."""
    names = np.arange(images.sample_count).astype(object)
    for index, ref in enumerate(images.list_first_refs()):
        names[index] = ref.path or index
    return names


def _select_nearest_groups(
    similarities: np.ndarray, groups: np.ndarray, neighbor_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's best columns from distinct `groups`, and their values, in order.

    `similarities` is overwritten. A value is -inf where no group remains.
    """
    columns = np.empty((len(similarities), neighbor_count), int)
    values = np.empty(columns.shape)
    for rank_index in range(neighbor_count):
        best_columns = similarities.argmax(axis=1)
        columns[:, rank_index] = best_columns
        values[:, rank_index] = similarities[np.arange(len(similarities)), best_columns]
        similarities[groups[best_columns, None] == groups] = -np.inf
    return columns, values
