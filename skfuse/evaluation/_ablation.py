"""Ablation of a model's feature blocks and of its fusion method."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator

from .._fusion.classifier import FUSIONS, FusedClassifier
from .._fusion.concat import FeatureConcat
from .._utils.base import ImageEstimator
from .._utils.traversal import iter_estimators, list_nested_estimators
from .._utils.typing import Groups, Samples
from ._compare import compare
from ._cross_validation.leakage import check_not_fitted

type _Combiner = FeatureConcat | ColumnTransformer | VotingClassifier


def fusion_verdict(
    pipeline: BaseEstimator, X: Samples, y: Samples, *, groups: Groups, **options: Any
) -> pd.DataFrame:
    """Run an ablation: drop each feature block in turn, and try each other fusion method.

    Parameters
    ----------
    pipeline : estimator
        An unfitted estimator, such as a preset, that contains one `FusedClassifier` at any depth.
        The blocks are the transformers of a `FeatureConcat` or a `ColumnTransformer`, and the
        members of a `VotingClassifier`.
    X, y, groups, **options
        As for `compare`, including `sources` and `test_source`.

    Returns
    -------
    DataFrame
        The table of `compare`, with rows for `pipeline` itself, for `pipeline` without each
        block, and for `pipeline` with each other fusion method.

    Examples
    --------
    >>> fusion_verdict(pipe, ham.images, ham.target, groups=ham.groups)  # doctest: +SKIP
    """
    check_not_fitted(pipeline)
    current_fusion = _find_fused_classifier(pipeline).fusion
    combiners = list(_iter_combiners(pipeline))
    if not combiners:
        raise ValueError("pipeline must contain a FeatureConcat or a ColumnTransformer.")
    reference_name = f"{' + '.join(_list_leaf_blocks(combiners))}, {current_fusion} fusion"
    variants = {reference_name: pipeline}

    for combiner_index, combiner in enumerate(combiners):
        block_names = list(_get_blocks(combiner))
        if len(block_names) < 2:
            continue
        for block_name in block_names:
            # Blocks with the same name in several combiners are dropped together.
            variant = variants.setdefault(f"without {block_name}", clone(pipeline))
            variant_combiner = list(_iter_combiners(variant))[combiner_index]
            variant_combiner.set_params(**{block_name: "drop"})
    for fusion in FUSIONS:
        if fusion != current_fusion:
            variant = clone(pipeline)
            _find_fused_classifier(variant).set_params(fusion=fusion)
            variants[f"{fusion} fusion"] = variant
    return compare(variants, X, y, groups=groups, **options)


def _find_fused_classifier(pipeline: BaseEstimator) -> FusedClassifier:
    classifiers = [
        estimator
        for estimator in list_nested_estimators(pipeline, into_frozen=False)
        if isinstance(estimator, FusedClassifier)
    ]
    if len(classifiers) != 1:
        raise ValueError(
            f"pipeline must contain exactly one FusedClassifier; got {len(classifiers)}."
        )
    return classifiers[0]


def _iter_combiners(value: object, is_inside_block: bool = False) -> Iterator[_Combiner]:
    """Yield the estimators that combine blocks or votes, innermost first.

    A `ColumnTransformer` inside a block belongs to that block, and is not a combiner.
    """
    for estimator in iter_estimators(value):
        if isinstance(estimator, FrozenEstimator | ImageEstimator):
            continue
        is_outer_table = isinstance(estimator, ColumnTransformer) and not is_inside_block
        has_blocks = is_outer_table or isinstance(estimator, FeatureConcat)
        yield from _iter_combiners(estimator.get_params(deep=False), is_inside_block or has_blocks)
        if has_blocks or isinstance(estimator, VotingClassifier):
            yield estimator


def _get_blocks(combiner: _Combiner) -> dict[str, BaseEstimator | str]:
    """Return the blocks of `combiner` by name, except the dropped ones."""
    if isinstance(combiner, FeatureConcat):
        named_blocks = combiner.transformer_list
    elif isinstance(combiner, ColumnTransformer):
        named_blocks = combiner.transformers
    else:
        named_blocks = combiner.estimators
    return {block_name: block for block_name, block, *_ in named_blocks if block != "drop"}


def _list_leaf_blocks(combiners: list[_Combiner]) -> list[str]:
    """List the names of the blocks that contain no further combiner."""
    blocks: dict[str, BaseEstimator | str] = {}
    for combiner in combiners:
        blocks |= _get_blocks(combiner)
    return [
        block_name
        for block_name, block in blocks.items()
        if not list(_iter_combiners(block, is_inside_block=True))
    ]
