"""Per-sample metadata, as a frame with one row for each sample and one column for each name."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import _check_method_params, _num_samples

from .._images.references import as_masks, to_object_array
from .._utils.groups import encode_groups
from .._utils.sources import check_sources
from .._utils.typing import Samples

type FitParams = dict[str, Any]

FIT_REQUESTS = {"groups": True, "sample_weight": True, "masks": True, "sources": True}


def make_metadata(
    X: Samples,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    masks: Samples | None = None,
    sources: ArrayLike | None = None,
) -> pd.DataFrame:
    """Validate the arguments that are not None, and return them as columns."""
    metadata = pd.DataFrame()
    if groups is not None:
        metadata["groups"] = encode_groups(groups, _num_samples(X))
    if sample_weight is not None:
        metadata["sample_weight"] = _check_weights(sample_weight, _num_samples(X))
    if masks is not None:
        # Without the dtype, pandas infers text from paths and replaces None by NaN.
        metadata["masks"] = pd.Series(make_mask_column(masks, _num_samples(X)), dtype=object)
    if sources is not None:
        metadata["sources"] = check_sources(sources, _num_samples(X))
    return metadata


def unpack_metadata(metadata: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the columns as fit parameters."""
    return {name: metadata[name].to_numpy(copy=True) for name in metadata}


def make_mask_column(masks: Samples | None, n_samples: int) -> np.ndarray | None:
    """Return an object array with one mask for each sample, or None where a sample has none."""
    if isinstance(masks, np.ndarray) and masks.shape == (n_samples,) and masks.dtype == object:
        return masks
    return None if masks is None else to_object_array(as_masks(masks, "masks", n_samples))


def resample_params(params: FitParams, X: Samples, sampler: BaseEstimator) -> FitParams:
    """Index the per-sample parameters by `sampler.sample_indices_`. X is the sampler's input."""
    sample_indices = sampler.sample_indices_
    # Validation data, such as X_val, can have the length of X by coincidence.
    training_params = {name: value for name, value in params.items() if not name.endswith("_val")}
    resampled_params = params | _check_method_params(X, training_params, sample_indices)
    masks = make_mask_column(params.get("masks"), _num_samples(X))
    if masks is not None:
        # A repeated sample can be a rotated copy, which the original mask does not match.
        is_altered = pd.Index(sample_indices).duplicated() | getattr(sampler, "altered_", False)
        resampled_params["masks"] = np.where(is_altered, np.array(None), masks[sample_indices])
    return resampled_params


def _check_weights(sample_weight: ArrayLike, n_samples: int) -> np.ndarray:
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.shape != (n_samples,):
        raise ValueError(f"sample_weight must have shape {(n_samples,)}; got {weights.shape}.")
    return weights
