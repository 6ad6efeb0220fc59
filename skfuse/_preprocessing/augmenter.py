"""Oversampling of the training images by data augmentation."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_consistent_length

from .._images.model_inputs import ImageInput, as_pandas_frame, check_columns, make_image_input
from .._images.references import ImageRef, Operation, as_refs
from .._utils.base import ImageEstimator, make_fit_atomic
from .._utils.sources import check_sources
from .._utils.typing import RandomStateLike, Samples
from .._utils.validation import (
    check_flag,
    check_float,
    check_int,
    check_labels,
    draw_seed,
    get_table_columns,
)
from .augmentations import AffineTransform, sample_recapture_operations
from .image_dropout import select_dropout_copies
from .lazy_output import LazyOutputMixin


class ImageAugmenter(LazyOutputMixin, ImageEstimator):
    """Oversample by data augmentation: add rotated, flipped and zoomed training images.

    Minority classes get the most augmented images ("views"). This is a sampler for
    `skfuse.pipeline.Pipeline`, which applies it in `fit` only. An image's k-th augmentation
    depends only on the seed, the image and k, so all folds and search candidates reuse its
    cached features.

    Parameters
    ----------
    min_views : int, default=0
        The minimum number of augmented images added for each image.
    max_views : int, default=3
        The maximum number of augmented images added for each image. Within these limits, each
        class gets the number that brings its size closest to that of the largest class.
    rotation : float, default=180
        The maximum rotation in either direction, in degrees.
    scale : float, default=0.15
        The maximum zoom in or out, as a fraction of the image size.
    flip : bool, default=True
        Whether to flip randomly along both axes.
    recapture : float, default=0
        The fraction of the output samples, equal in every class, that simulate a domain shift
        to another clinic. They are rescaled and JPEG-compressed; 50% of them get a ruler, 50% ink
        marks, 40% a vignette, and 30% random lighting and zoom. Augmented images are selected
        first; in a class with too few of them, original images are replaced.
    column : str, list of str or None, default=None
        The names of the image columns, if `X` is a DataFrame with other columns too. Each is
        augmented. Images may be missing in every column but the first.
    dropout : float, default=0.25
        Modality dropout, for each image column but the first: samples are copied without that
        image until this fraction or more lacks it, equally in every class of a source. A
        classifier then learns to predict without the image, and cannot use its absence as a
        shortcut. The copies need no new features. 0 adds none; the maximum is 0.8.
    random_state : int, RandomState or None, default=0
        The seed of the augmentations.

    Attributes
    ----------
    n_views_ : dict
        The number of augmented images added for each image, by class label.
    sample_indices_ : ndarray of shape (n_resampled,)
        For each output sample of `fit_resample`, the index of its source in `X`.
    altered_ : ndarray of shape (n_resampled,), bool
        Whether each output sample has an augmented or recaptured image.

    Examples
    --------
    >>> images = np.random.default_rng(0).random((4, 8, 8, 3))
    >>> ImageAugmenter().fit_resample(images, [0, 0, 0, 1])[1]
    array([0, 0, 0, 1, 1, 1])
    """

    __metadata_request__fit: ClassVar = {"sources": True}

    def __init__(
        self,
        *,
        min_views: int = 0,
        max_views: int = 3,
        rotation: float = 180,
        scale: float = 0.15,
        flip: bool = True,
        recapture: float = 0,
        column: str | Sequence[str] | None = None,
        dropout: float = 0.25,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.min_views = min_views
        self.max_views = max_views
        self.rotation = rotation
        self.scale = scale
        self.flip = flip
        self.recapture = recapture
        self.column = column
        self.dropout = dropout
        self.random_state = random_state

    @make_fit_atomic
    def fit(self, X: Samples, y: ArrayLike, sources: ArrayLike | None = None) -> Self:
        """Compute the number of augmented images for each class.

        Parameters
        ----------
        X : sequence of n_samples images, or DataFrame
            Paths, PIL images or arrays.
        y : array-like of shape (n_samples,)
            Class labels.
        sources : array-like of shape (n_samples,), optional
            The name of each sample's clinic or data set, for `dropout`.

        Returns
        -------
        self
            The fitted sampler.
        """
        min_views = check_int("min_views", self.min_views, 0)
        max_views = check_int("max_views", self.max_views, min_views)
        check_float("rotation", self.rotation, 0, 180)
        check_float("scale", self.scale, 0, 0.9)
        check_float("recapture", self.recapture, 0, 1)
        check_float("dropout", self.dropout, 0, 0.8)
        check_flag("flip", self.flip)
        labels = check_labels(y)
        check_consistent_length(self._list_inputs(X)[0].refs, labels)
        class_labels, class_counts = np.unique(labels, return_counts=True)
        target_class_size = (1 + min_views) * class_counts.max()
        view_counts = np.rint(target_class_size / class_counts - 1)
        view_counts = view_counts.clip(min_views, max_views).astype(int)
        self.n_views_ = dict(zip(class_labels.tolist(), view_counts.tolist(), strict=True))
        return self

    def fit_resample(
        self, X: Samples, y: ArrayLike, sources: ArrayLike | None = None
    ) -> tuple[np.ndarray | pd.DataFrame, np.ndarray]:
        """Return the original samples, followed by the augmented samples.

        Parameters
        ----------
        X, y, sources
            As for `fit`.

        Returns
        -------
        X : ndarray of shape (n_resampled,), object
            Lazy images; if `column` is set, a DataFrame that contains them.
        y : ndarray of shape (n_resampled,)
            Their labels.
        """
        self.fit(X, y)
        labels = check_labels(y)
        view_counts = np.array([self.n_views_[label] for label in labels])
        # (sample index, view index) of each output sample; None is the original image.
        index_pairs: list[tuple[int, int | None]] = [(index, None) for index in range(len(labels))]
        for index, n_views in enumerate(view_counts):
            index_pairs.extend((index, view_index) for view_index in range(n_views))

        images_by_column = {}
        is_altered = np.zeros(len(index_pairs), bool)
        for image_input in self._list_inputs(X):
            images, is_image_altered = self._augment_input(image_input, index_pairs, view_counts)
            images_by_column[image_input.column] = images
            is_altered |= is_image_altered
        self.sample_indices_ = np.array([index for index, _ in index_pairs])
        self.altered_ = is_altered
        if self.column is None:
            return images_by_column[None], labels[self.sample_indices_]

        output_images = pd.DataFrame(images_by_column)
        if self.dropout:
            output_images = self._add_dropout_copies(output_images, labels, sources)
        output_table = as_pandas_frame(X).iloc[self.sample_indices_].reset_index(drop=True)
        return output_table.assign(**output_images), labels[self.sample_indices_]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _list_inputs(self, X: Samples) -> list[ImageInput]:
        """Return the images of each column. None is missing from the first."""
        if self.column is None:
            image_refs = as_refs(X)
            return [ImageInput(None, np.arange(len(image_refs)), image_refs)]
        column_names = np.atleast_1d(self.column).tolist()
        columns = check_columns(column_names, get_table_columns(X))
        return [
            make_image_input(name, columns[name], allow_missing=name != column_names[0])
            for name in column_names
        ]

    def _augment_input(
        self,
        image_input: ImageInput,
        index_pairs: list[tuple[int, int | None]],
        view_counts: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each output sample's image or None, and whether that image is altered."""
        image_seeds = self._compute_image_seeds(image_input.refs, view_counts[image_input.rows])
        seed_by_index = dict(zip(image_input.rows, image_seeds, strict=True))
        ref_by_index = dict(zip(image_input.rows, image_input.refs, strict=True))
        images = np.full(len(index_pairs), None)
        is_altered = np.zeros(len(index_pairs), bool)
        for output_index, (index, view_index) in enumerate(index_pairs):
            if index in ref_by_index:
                n_views = int(view_counts[index])
                operations = self._make_operations(seed_by_index[index], view_index, n_views)
                images[output_index] = ref_by_index[index].with_operations(*operations)
                is_altered[output_index] = bool(operations)
        return images, is_altered

    def _add_dropout_copies(
        self, images: pd.DataFrame, labels: np.ndarray, sources: ArrayLike | None
    ) -> pd.DataFrame:
        """Append the copies of each column to `images`, `sample_indices_` and `altered_`."""
        source_names = np.zeros(len(labels)) if sources is None else sources
        source_names = check_sources(source_names, len(labels))
        rng = np.random.default_rng(draw_seed(self.random_state))
        for column in images.columns[1:]:
            copy_indices = select_dropout_copies(
                column,
                images[column].notna().to_numpy(),
                labels[self.sample_indices_],
                source_names[self.sample_indices_],
                self.dropout,
                rng,
            )
            copies = images.iloc[copy_indices].assign(**{column: None})
            images = pd.concat([images, copies], ignore_index=True)
            self.sample_indices_ = np.r_[self.sample_indices_, self.sample_indices_[copy_indices]]
            self.altered_ = np.r_[self.altered_, self.altered_[copy_indices]]
        return images

    def _compute_image_seeds(
        self, image_refs: list[ImageRef], view_counts: np.ndarray
    ) -> list[list[int]]:
        """Return each image's seed sequence, which is empty if the image is never altered.

        A digest may require reading the file, so unused ones are not computed.
        """
        seed = draw_seed(self.random_state)
        return [
            [seed, int(image_ref.digest, 16)] if self.recapture or n_views else []
            for image_ref, n_views in zip(image_refs, view_counts, strict=True)
        ]

    def _make_operations(
        self, image_seed: list[int], view_index: int | None, n_views: int
    ) -> list[Operation]:
        """Return the operations of one view, or of the original image if `view_index` is None."""
        operations: list[Operation] = []
        if view_index is not None:
            operations.append(self._sample_affine_transform(image_seed, view_index))
        if self.recapture:
            # Every class gets the same fraction, since a difference would leak the label.
            # The original image has the last rank, so views are selected first.
            selection_rank = n_views if view_index is None else view_index
            rng = np.random.default_rng([0, *image_seed])
            if selection_rank + rng.random() < self.recapture * (1 + n_views):
                operation_seed = int(rng.integers(2**31)) + selection_rank
                operations.extend(sample_recapture_operations(operation_seed))
        return operations

    def _sample_affine_transform(self, image_seed: list[int], view_index: int) -> AffineTransform:
        rng = np.random.default_rng([*image_seed, view_index])
        angle_sample, zoom_sample, *flip_samples = rng.uniform(-1, 1, 4)
        flip_axes = tuple(axis for axis in (0, 1) if self.flip and flip_samples[axis] > 0)
        return AffineTransform(
            angle=angle_sample * self.rotation,
            zoom=1 + zoom_sample * self.scale,
            flip_axes=flip_axes,
        )
