"""Reject, before fitting, a nesting in which a split would divide a group or metadata is lost."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import ParameterGrid
from sklearn.utils import get_tags

from .._utils.groups import has_repeated_groups
from .._utils.traversal import iter_estimators
from ._delivery import (
    Delivery,
    accepts_metadata,
    declines_weights,
    get_child_params,
    get_delivery,
    is_sampler,
    is_trainable,
)
from ._inner_splits import (
    SPLIT_PARAMS,
    check_accepts_folds,
    check_accepts_validation_set,
    find_holdout_setting,
    has_cv,
    has_fixed_folds,
)


@dataclass(frozen=True)
class FitContext:
    """What is known, before fitting, of the samples that a nested estimator will receive."""

    n_samples: int
    has_groups: bool
    has_repeated_groups: bool
    has_weights: bool
    has_sources: bool
    is_inside_search: bool = False
    loss_reason: str | None = None  # why the metadata does not reach the estimator

    @classmethod
    def from_metadata(cls, metadata: pd.DataFrame) -> Self:
        """Describe the samples of the outermost estimator."""
        has_groups = "groups" in metadata
        return cls(
            n_samples=len(metadata),
            has_groups=has_groups,
            has_repeated_groups=has_groups and has_repeated_groups(metadata["groups"].to_numpy()),
            has_weights="sample_weight" in metadata,
            has_sources="sources" in metadata and metadata["sources"].nunique() > 1,
        )

    def drop_metadata(self, sampler: BaseEstimator) -> Self:
        """Describe the output of a sampler that has no `sample_indices_`."""
        loss_reason = (
            f"the preceding step {type(sampler).__name__} has no sample_indices_, so its samples "
            "have no metadata. Move the sampler inside the estimator, or set class_weight"
        )
        return replace(self, loss_reason=loss_reason)


def check_metadata_delivery(estimator: BaseEstimator, metadata: pd.DataFrame) -> None:
    """Raise a ValueError if a nested estimator would divide a group or miss its metadata."""
    if not metadata.empty:
        check_nested_estimator(estimator, FitContext.from_metadata(metadata))


def check_nested_estimator(estimator: BaseEstimator, context: FitContext) -> None:
    """Check an estimator and its descendants."""
    if not is_trainable(estimator):
        return
    delivery = get_delivery(estimator)
    if declines_weights(estimator):
        context = replace(context, has_weights=False)
    if context.has_groups:
        _check_splits(estimator, context)
    if context.has_weights:
        _check_weights(estimator, delivery, context)
    if context.has_sources and context.loss_reason and accepts_metadata(estimator, "sources"):
        raise ValueError(
            f"Cannot pass sources to {type(estimator).__name__}: {context.loss_reason}."
        )
    for child, child_context in _iter_children(estimator, delivery, context):
        check_nested_estimator(child, child_context)


def _check_splits(estimator: BaseEstimator, context: FitContext) -> None:
    class_name = type(estimator).__name__
    has_holdout = find_holdout_setting(estimator, context.n_samples) is not None
    if context.loss_reason and (has_holdout or has_cv(estimator)):
        raise ValueError(
            f"Cannot build group-aware splits for {class_name}: {context.loss_reason}."
        )
    if has_holdout and context.has_repeated_groups:
        check_accepts_validation_set(estimator)
    if not has_cv(estimator):
        return
    check_accepts_folds(estimator)
    if context.is_inside_search and context.has_repeated_groups and has_fixed_folds(estimator):
        raise ValueError(
            f"The cv of {class_name} lists sample indices, which can put a group on both sides "
            "once the enclosing search selects samples. Set cv to a number of folds."
        )


def _check_weights(estimator: BaseEstimator, delivery: Delivery, context: FitContext) -> None:
    class_name = type(estimator).__name__
    if accepts_metadata(estimator, "sample_weight"):
        if context.loss_reason:
            raise ValueError(f"Cannot pass sample_weight to {class_name}: {context.loss_reason}.")
        return
    forwards_weights = delivery in (Delivery.PIPELINE, Delivery.SEARCH, Delivery.ROUTED)
    if hasattr(estimator, "predict") and not (forwards_weights and get_child_params(estimator)):
        raise ValueError(f"sample_weight was passed, but {class_name}.fit has no such parameter.")


def _iter_children(
    estimator: BaseEstimator, delivery: Delivery, context: FitContext
) -> Iterator[tuple[BaseEstimator, FitContext]]:
    if delivery is Delivery.PIPELINE:
        yield from _iter_steps(estimator, context)
        return
    if delivery is Delivery.SEARCH:
        for candidate in _iter_candidates(estimator):
            yield candidate, replace(context, is_inside_search=True)
        return
    if delivery in (Delivery.BOUND, Delivery.NONE):
        context = replace(context, has_weights=False)  # the parent applies them itself
    loss_reason = (
        f"the metadata of its samples is lost inside {type(estimator).__name__}. Put it around "
        "that estimator, not inside"
    )
    for name, value in get_child_params(estimator).items():
        child_context = context
        if delivery is Delivery.NONE and name != "segmenter":
            child_context = replace(context, loss_reason=context.loss_reason or loss_reason)
        for child in iter_estimators(value):
            yield child, child_context


def _iter_steps(
    pipeline: BaseEstimator, context: FitContext
) -> Iterator[tuple[BaseEstimator, FitContext]]:
    for _, step in pipeline.steps:
        yield step, context
        if not is_sampler(step):
            continue
        # Only imbalanced-learn's own tags are reliable. Other samplers are checked after fitting.
        is_tagged = type(step).__module__.startswith("imblearn.")
        if is_tagged and not get_tags(step).sampler_tags.sample_indices:
            context = context.drop_metadata(step)
        elif getattr(step, "_sampling_type", None) not in ("under-sampling", "clean-sampling"):
            context = replace(context, has_repeated_groups=True)


def _iter_candidates(search: BaseEstimator) -> Iterator[BaseEstimator]:
    """Yield the search's estimator under each combination of parameters that affects splits."""
    search_space = getattr(search, "param_grid", getattr(search, "param_distributions", {}))
    parameter_grids = [search_space] if isinstance(search_space, dict) else search_space
    current_params = search.estimator.get_params()
    for grid in parameter_grids:
        relevant_grid = {}
        for parameter_name, candidate_values in grid.items():
            if hasattr(candidate_values, "rvs"):
                continue
            current_value = current_params.get(parameter_name)
            nested_estimators = list(iter_estimators([current_value, *candidate_values]))
            if nested_estimators or parameter_name.rpartition("__")[2] in SPLIT_PARAMS:
                relevant_grid[parameter_name] = candidate_values
        for candidate_params in ParameterGrid(relevant_grid):
            yield clone(search.estimator).set_params(**clone(candidate_params, safe=False))
