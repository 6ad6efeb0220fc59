"""A `FeatureUnion` that returns a frame, with the block names as column prefixes."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.pipeline import FeatureUnion
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import _check_method_params

from .._extraction.base import (
    CachedTransformer,
    can_share_pass,
    fit_transform_together,
    transform_together,
)
from .._images.model_inputs import ImageInput, make_image_input
from .._images.references import to_object_array
from .._images.validation import list_items
from .._utils.base import rollback_on_error
from .._utils.groups import take_rows
from .._utils.lazy import LazyModule
from .._utils.microaggregation import MIN_LESIONS
from .._utils.typing import Samples
from .._utils.validation import check_flag

if TYPE_CHECKING:
    import pandas as pd
else:
    pd = LazyModule("pandas")

type Params = dict[str, Any]  # keyword arguments of a block's `fit` or `transform`
type BlockOutput = np.ndarray | pd.DataFrame | sparse.sparray | sparse.spmatrix


class FeatureConcat(FeatureUnion):
    """Concatenate the outputs of transformers into a frame with ``block__feature`` columns.

    `FusedClassifier` finds its blocks by these names. As in `FeatureUnion`, a block's
    parameters are ``block__parameter``, and setting a block to "drop" removes it.

    skfuse's own blocks share one pass over the images, so each file is read and decoded once.

    Parameters
    ----------
    transformer_list : list of (str, transformer)
        The blocks. A transformer without `get_feature_names_out` gets numbered columns.
    allow_missing : bool, default=False
        Whether an image in `X` may be missing: None, NaN or a blank string. Its features are then
        the training means. Train with `ImageAugmenter`'s `dropout`, so that the classifier sees
        such samples in every class. If `fit` receives fewer than five images, no block is fitted,
        and the output has no columns.
    n_jobs : int or None, default=None
        The number of blocks to run in parallel if they share no pass. A shared pass already uses
        every core.
    transformer_weights : dict or None, default=None
        Multipliers by block name. `FusedClassifier` standardizes its input, which cancels them.
    verbose : bool, default=False
        Whether to print the time that each block takes to fit.

    Attributes
    ----------
    fill_values_ : ndarray of shape (n_features,), float32
        The features of a missing image. Only with `allow_missing`.

    Examples
    --------
    >>> from sklearn.decomposition import PCA
    >>> concat = FeatureConcat([("a", PCA(1)), ("b", PCA(2))])
    >>> list(concat.fit_transform(np.eye(4)).columns)
    ['a__pca0', 'b__pca0', 'b__pca1']
    """

    _names: dict[str, np.ndarray]  # column names by block; string arrays save faster than lists

    def __init__(
        self,
        transformer_list: list[tuple[str, BaseEstimator | str]],
        *,
        allow_missing: bool = False,
        n_jobs: int | None = None,
        transformer_weights: dict[str, float] | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            transformer_list,
            n_jobs=n_jobs,
            transformer_weights=transformer_weights,
            verbose=verbose,
        )
        self.allow_missing = allow_missing

    def fit(self, X: Samples, y: ArrayLike | None = None, **params: object) -> Self:
        """Fit every block.

        Parameters
        ----------
        X : sequence of n_samples images, or any input that the blocks accept
            The training data.
        y : array-like of shape (n_samples,), optional
            Passed to the blocks.
        **params : dict
            Passed on as by `FeatureUnion`.

        Returns
        -------
        self
            The fitted transformer.
        """
        if self.allow_missing:
            self.fit_transform(X, y, **params)
            return self
        with rollback_on_error(self, *self._list_block_estimators()):
            self.__dict__.pop("fill_values_", None)
            super().fit(X, y, **params)
            self._record_column_names(X)
        return self

    def fit_transform(
        self, X: Samples, y: ArrayLike | None = None, **params: object
    ) -> pd.DataFrame:
        """Fit every block and concatenate their outputs.

        Parameters
        ----------
        X, y, **params
            As for `fit`.

        Returns
        -------
        DataFrame of shape (n_samples, n_features)
            The concatenated features.
        """
        with rollback_on_error(self, *self._list_block_estimators()):
            self._names = {}
            self.__dict__.pop("fill_values_", None)
            if check_flag("allow_missing", self.allow_missing):
                features = self._fit_transform_present(X, y, params)
            else:
                features = self._fit_transform_blocks(X, y, params)
        return self._make_frame(features, X)

    def transform(self, X: Samples, **params: object) -> pd.DataFrame:
        """Concatenate the outputs of the blocks.

        Parameters
        ----------
        X, **params
            As for `fit`.

        Returns
        -------
        DataFrame of shape (n_samples, n_features)
            The concatenated features.
        """
        if hasattr(self, "fill_values_"):
            features = self._transform_present(X, params)
        else:
            features = self._transform_blocks(X, params)
        return self._make_frame(features, X)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the column names of `transform`'s output.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of shape (n_features,), object
            Names such as ``"cnn__layer2_mean_0"``.
        """
        if self._is_ignored():
            return np.empty(0, dtype=object)
        if not getattr(self, "_names", None):  # `set_output` calls this during `fit_transform`
            return super().get_feature_names_out()
        prefixed_names = [
            np.strings.add(f"{block_name}__", self._names[block_name])
            for block_name in self._get_active_blocks()
        ]
        return np.concatenate(prefixed_names, dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return self._is_ignored() or super().__sklearn_is_fitted__()

    def _is_ignored(self) -> bool:
        """Return whether `fit` received too few images to fit the blocks."""
        return hasattr(self, "fill_values_") and not self.fill_values_.size

    def _fit_transform_blocks(self, X: Samples, y: ArrayLike | None, params: Params) -> BlockOutput:
        params_by_block = self._route_params("fit_transform", params)
        shared_blocks = self._select_shared_pass_blocks(X, params_by_block, fitting=True)
        if len(shared_blocks) < 2:
            features = super().fit_transform(X, y, **params)
        else:
            self._validate_transformers()
            self._validate_transformer_weights()
            outputs = fit_transform_together(list(shared_blocks.values()), X, y)
            shared_outputs = dict(zip(shared_blocks, outputs, strict=True))
            run_block = partial(_fit_transform_block, X, y)
            features = self._concatenate_outputs(shared_outputs, run_block, params_by_block)
        self._record_column_names(X)
        return features

    def _transform_blocks(self, X: Samples, params: Params) -> BlockOutput:
        params_by_block = self._route_params("transform", params)
        shared_blocks = self._select_shared_pass_blocks(X, params_by_block, fitting=False)
        if len(shared_blocks) < 2:
            return super().transform(X, **params)
        outputs = transform_together(list(shared_blocks.values()), X)
        shared_outputs = dict(zip(shared_blocks, outputs, strict=True))
        run_block = partial(_transform_block, X)
        return self._concatenate_outputs(shared_outputs, run_block, params_by_block)

    def _fit_transform_present(self, X: Samples, y: ArrayLike | None, params: Params) -> np.ndarray:
        """Fit the blocks on the images that are not missing, and set `fill_values_`."""
        images = _find_present_images(X)
        # An image and its augmented copies have one source.
        if len({id(ref.source) for ref in images.refs}) < MIN_LESIONS:
            self.fill_values_ = np.empty(0, np.float32)
            return self._repeat_fill_values(len(X))
        present_y = None if y is None else np.asarray(y)[images.rows]
        present_params = _check_method_params(X, params, images.rows)
        present_X = take_rows(X, images.rows)
        present_features = _to_dense(
            self._fit_transform_blocks(present_X, present_y, present_params)
        )
        self.fill_values_ = present_features.mean(axis=0, dtype=np.float64).astype(np.float32)
        features = self._repeat_fill_values(len(X))
        features[images.rows] = present_features
        return features

    def _transform_present(self, X: Samples, params: Params) -> np.ndarray:
        rows = _find_present_images(X).rows
        features = self._repeat_fill_values(len(X))
        if len(rows) and not self._is_ignored():
            present_params = _check_method_params(X, params, rows)
            features[rows] = _to_dense(self._transform_blocks(take_rows(X, rows), present_params))
        return features

    def _repeat_fill_values(self, row_count: int) -> np.ndarray:
        return np.tile(self.fill_values_, (row_count, 1))

    def _get_active_blocks(self) -> dict[str, BaseEstimator]:
        """Return the blocks that are not "drop", by name. A block can be "passthrough"."""
        active_blocks = {name: block for name, block in self.transformer_list if block != "drop"}
        if not active_blocks:
            raise ValueError("transformer_list must have at least one block that is not 'drop'.")
        return active_blocks

    def _list_block_estimators(self) -> list[BaseEstimator]:
        return [block for block in self._get_active_blocks().values() if not isinstance(block, str)]

    def _route_params(self, method: str, params: Params) -> dict[str, Params]:
        """Return the parameters that `FeatureUnion` would pass to each block's `method`."""
        if not get_config()["enable_metadata_routing"]:
            return dict.fromkeys(self._get_active_blocks(), params)
        routed_params = process_routing(self, method, **params)
        return {name: routed_params[name][method] for name in self._get_active_blocks()}

    def _select_shared_pass_blocks(
        self, X: Samples, params_by_block: dict[str, Params], fitting: bool
    ) -> dict[str, CachedTransformer]:
        """Return the blocks that can share one pass over the images.

        There are none with `verbose` or a block without `transform`, which `FeatureUnion` handles.
        """
        active_blocks = self._get_active_blocks()
        can_all_transform = all(hasattr(block, "transform") for block in active_blocks.values())
        if self.verbose or not can_all_transform:
            return {}
        return {
            name: block
            for name, block in active_blocks.items()
            if not params_by_block[name] and can_share_pass(block, X, fitting=fitting)
        }

    def _concatenate_outputs(
        self,
        shared_outputs: dict[str, np.ndarray],
        run_block: Callable[[BaseEstimator, Params], BlockOutput],
        params_by_block: dict[str, Params],
    ) -> np.ndarray:
        """Run the blocks that are not in `shared_outputs`, and concatenate all weighted outputs."""
        block_weights = self.transformer_weights or {}
        matrices = []
        for name, block in self._get_active_blocks().items():
            if name in shared_outputs:
                matrix = _to_dense(shared_outputs[name])
            else:
                matrix = _to_dense(run_block(block, params_by_block[name]))
            matrices.append(matrix * block_weights[name] if name in block_weights else matrix)
        return np.hstack(matrices)

    def _record_column_names(self, X: Samples) -> None:
        """Set `_names`. Columns of a block without `get_feature_names_out` can be numbered."""
        self._names = {}
        for block_name, block in self._get_active_blocks().items():
            try:
                column_names = block.get_feature_names_out()
            except AttributeError:
                example_output: Any = X if block == "passthrough" else block.transform(X[:1])
                numbered_names = [f"x{index}" for index in range(np.shape(example_output)[1])]
                column_names = getattr(example_output, "columns", numbered_names)
            self._names[block_name] = np.asarray(column_names).astype(str)

    def _make_frame(self, features: BlockOutput, X: Samples) -> pd.DataFrame:
        index = X.index if isinstance(X, pd.Series | pd.DataFrame) else None
        column_names = self.get_feature_names_out()
        return pd.DataFrame(_to_dense(features), index=index, columns=column_names, copy=False)


def _find_present_images(X: Samples) -> ImageInput:
    is_column = hasattr(X, "shape") and X.shape[1:] in ((), (1,))
    if is_column and np.asarray(X).dtype.kind == "f":  # the dtype of a column that is all NaN
        return make_image_input(None, np.asarray(X).ravel())
    return make_image_input(None, to_object_array(list_items(X, "X", "image")))


def _to_dense(output: BlockOutput) -> np.ndarray:
    if isinstance(output, sparse.sparray | sparse.spmatrix):
        return output.toarray()
    return np.asarray(output)


def _fit_transform_block(
    X: Samples, y: ArrayLike | None, block: BaseEstimator, params: Params
) -> BlockOutput:
    if hasattr(block, "fit_transform"):
        return block.fit_transform(X, y, **params)
    return block.fit(X, y, **params).transform(X)


def _transform_block(X: Samples, block: BaseEstimator, params: Params) -> BlockOutput:
    return block.transform(X, **params)
