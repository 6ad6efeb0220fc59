"""Detect data leakage: test images that a fitted model was trained on."""

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import get_tags

from ..._cache.store import READ_ONLY, CacheOption
from ..._duplicates.fingerprints import (
    compute_short_digests,
    is_complete,
    match_fingerprints,
    truncate_digest,
)
from ..._duplicates.inspection import ImageSignature, require_readable
from ..._duplicates.sample_images import SampleImages
from ..._embedding.base import BaseEmbedder
from ..._extraction.base import CachedTransformer
from ..._images.references import ImageRef
from ..._images.sources import describe_source
from ..._segmentation.pretrained import load_bundled_state
from ..._segmentation.segmenter import HybridSegmenter
from ..._utils.base import ImageEstimator
from ..._utils.traversal import list_nested_estimators, list_prediction_path

_CONTAINER_TYPES = (ColumnTransformer, FeatureUnion, FrozenEstimator, Pipeline)
# Independent data sets share a few images: 0.3% of MILK10k are near-duplicates of HAM10000's.
_MAX_INCIDENTAL_FRACTION = 0.01


class Overlap(NamedTuple):
    """The result of comparing test images with a model's training images."""

    # A boolean mask of the matching test images, by the class name of the nested estimator.
    # There is no entry if no estimator records its training images.
    masks: dict[str, np.ndarray]
    examples: dict[str, ImageRef]  # the first matching image of each mask that has one
    covers_near_duplicates: bool  # whether they were searched for in every estimator
    is_incidental: bool = False  # whether the matches are few, and none is a training file itself


def find_sample_overlap(
    model: BaseEstimator, sample_images: SampleImages, *, find_copies: bool = True
) -> Overlap:
    """Like `find_overlap`, with a value for each sample: whether any of its images matches."""
    image_overlap = find_overlap(
        model, sample_images.refs, sample_images.signatures, find_copies=find_copies
    )
    all_rows = np.arange(sample_images.sample_count)
    masks = {
        class_name: np.isin(all_rows, sample_images.rows[is_match])
        for class_name, is_match in image_overlap.masks.items()
    }
    return image_overlap._replace(masks=masks)


def find_overlap(
    model: BaseEstimator,
    images: Sequence[ImageRef],
    signatures: Sequence[ImageSignature] = (),
    *,
    find_copies: bool = True,
) -> Overlap:
    """Match the sources of `images` against the training fingerprints that `model` stores.

    Pass the `signatures` of `images`, if they are known, to avoid decoding the images again.
    """
    estimators = list(_iter_fingerprint_holders(model)) if images else []
    if not estimators:
        return Overlap({}, {}, covers_near_duplicates=False)
    source_refs = [ImageRef(ref.source).pin_digest() for ref in images]
    if not signatures or any(ref.operations for ref in images):
        signatures = require_readable(source_refs, get_cache_option(model))
    file_digests = compute_short_digests(source_refs)
    pixel_digests = [truncate_digest(signature.digest) for signature in signatures]
    digests = np.column_stack([file_digests, np.array(pixel_digests, np.uint64)])
    perceptual_hashes = np.stack([signature.sketch for signature in signatures])

    # The blocks of a FeatureConcat share one table, which is searched only once.
    tables_by_id = {
        id(estimator._training_fingerprints): estimator._training_fingerprints
        for estimator in estimators
    }
    masks_by_table_id = {
        table_id: match_fingerprints(
            fingerprint_table, digests, perceptual_hashes, find_copies=find_copies
        )
        for table_id, fingerprint_table in tables_by_id.items()
    }
    masks: dict[str, np.ndarray] = {}
    for estimator in estimators:
        class_name = type(estimator).__name__
        is_match = masks_by_table_id[id(estimator._training_fingerprints)]
        masks[class_name] = is_match | masks.get(class_name, False)

    fingerprint_tables = tables_by_id.values()
    has_training_file = any(
        np.isin(digests[:, 0], fingerprint_table["file_digest"]).any()
        for fingerprint_table in fingerprint_tables
    )
    match_fraction = np.any(list(masks.values()), axis=0).mean()
    return Overlap(
        masks,
        examples={name: images[int(mask.argmax())] for name, mask in masks.items() if mask.any()},
        covers_near_duplicates=find_copies and all(map(is_complete, fingerprint_tables)),
        is_incidental=bool(not has_training_file and match_fraction <= _MAX_INCIDENTAL_FRACTION),
    )


def mark_seen_groups(overlap: Overlap, groups: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the samples whose group has a match with a training image."""
    is_seen = np.zeros(len(groups), bool)
    for is_match in overlap.masks.values():
        is_seen |= np.isin(groups, groups[is_match])
    return is_seen


def check_incidental_overlap(overlap: Overlap, remedy: str) -> None:
    """Warn that an incidental overlap is excluded, and raise a ValueError for any other."""
    if not overlap.is_incidental:
        check_no_overlap(overlap, remedy)
    is_match = np.any(list(overlap.masks.values()), axis=0)
    example_source = describe_source(next(iter(overlap.examples.values())).source)
    warnings.warn(
        f"{is_match.sum():,} of the {len(is_match):,} images, such as {example_source}, are "
        "near-duplicates of the model's training images. Their lesions are excluded.",
        stacklevel=3,
    )


def check_no_overlap(overlap: Overlap, remedy: str) -> None:
    """Raise a ValueError that ends with `remedy` if `overlap` has a match."""
    if not overlap.examples:
        return
    # A calibrator records only its holdout set, so report the estimator with the most matches.
    class_name = max(overlap.examples, key=lambda name: overlap.masks[name].sum())
    is_match = overlap.masks[class_name]
    example_source = describe_source(overlap.examples[class_name].source)
    raise ValueError(
        f"{is_match.sum():,} of the {len(is_match):,} images, such as {example_source}, "
        f"were among the training images of a fitted model's {class_name}, or are "
        f"duplicates of them. Test it on other images, or {remedy}."
    )


def check_not_fitted(estimator: BaseEstimator) -> None:
    """Raise a ValueError if cross-validation would discard the fitted state of `estimator`."""
    final_step = next(
        step for step in list_prediction_path(estimator) if not isinstance(step, Pipeline)
    )
    if isinstance(final_step, FrozenEstimator) or not is_fitted(final_step):
        return
    if not _is_bundled_segmenter(final_step):
        raise ValueError(
            f"This {type(estimator).__name__} is already fitted, and cross-validation would "
            "discard that fit and retrain it on these images. To score the fitted model, call "
            "skfuse.evaluation.validate(model, X, y, groups=...). To cross-validate its "
            "parameters, pass sklearn.base.clone(model)."
        )


def is_fitted(estimator: BaseEstimator) -> bool:
    """Return whether `estimator` itself has a public attribute with a trailing underscore."""
    return any(name.endswith("_") and not name.startswith("_") for name in vars(estimator))


def list_frozen_estimators(estimator: BaseEstimator) -> list[FrozenEstimator]:
    """List the outermost nested estimators that stay fitted when `estimator` is cloned."""
    nested_estimators = list_nested_estimators(estimator, into_frozen=False)
    return [
        nested_estimator
        for nested_estimator in nested_estimators
        if isinstance(nested_estimator, FrozenEstimator)
    ]


def get_cache_option(models: object) -> CacheOption:
    """Return the most restrictive `cache` in `models`, or else the first custom directory."""
    cache_options = [
        vars(nested_estimator).get("cache", True)
        for nested_estimator in list_nested_estimators(models)
    ]
    if not all(cache_options):
        return False
    if READ_ONLY in cache_options:
        return READ_ONLY
    return next((cache_option for cache_option in cache_options if cache_option is not True), True)


def _is_bundled_segmenter(estimator: BaseEstimator) -> bool:
    """Return whether the fitted `estimator` is an unmodified `HybridSegmenter.pretrained()`.

    Its clones start from the same weights, so cross-validation discards nothing.
    """
    if not isinstance(estimator, HybridSegmenter) or estimator.start_from != "pretrained":
        return False
    bundled_state = load_bundled_state()
    is_adapted = len(estimator._training_fingerprints) > len(bundled_state["seen"])
    return estimator.weights_digest_ == bundled_state["digest"] and not is_adapted


def _iter_fingerprint_holders(model: BaseEstimator) -> Iterator[BaseEstimator]:
    """Yield the estimators whose recorded images they, or a later step, were trained on."""
    estimators = [
        estimator
        for estimator in list_nested_estimators(model)
        if not isinstance(estimator, _CONTAINER_TYPES)
    ]
    has_trained_head = any(map(_is_trained_on_features, estimators))
    # A block's default segmenter was trained on masks only, and on none of the user's images.
    default_segmenters = [
        getattr(estimator, "_segmenter", None)
        for estimator in estimators
        if isinstance(estimator, CachedTransformer) and vars(estimator).get("segmenter") is None
    ]
    for estimator in estimators:
        if getattr(estimator, "_training_fingerprints", None) is None:
            continue
        if estimator in default_segmenters:
            continue
        if has_trained_head or not _is_fixed_extractor(estimator):
            yield estimator


def _is_fixed_extractor(estimator: BaseEstimator) -> bool:
    """Return whether `estimator` is a transformer whose output is independent of its fit."""
    if isinstance(estimator, BaseEmbedder) and estimator._is_tuned:
        return False
    return isinstance(estimator, CachedTransformer) and not estimator._learns_from_pixels


def _is_trained_on_features(estimator: BaseEstimator) -> bool:
    if isinstance(estimator, ImageEstimator):
        return False
    return not hasattr(estimator, "__sklearn_tags__") or get_tags(estimator).requires_fit
