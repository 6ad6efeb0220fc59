"""SciPy distributions, stored by name and parameters.

Their own state contains source code that `__setstate__` executes, so it is never stored or read.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from .types import State

_FAMILY_CLASSES = (stats.rv_continuous, stats.rv_discrete)


def describe_distribution(value: Any) -> State | None:
    """Return the arguments of `make_distribution`, or None if `value` is no SciPy distribution."""
    if not type(value).__module__.startswith("scipy.stats."):
        return None
    family = getattr(value, "dist", value)
    if not isinstance(family, _FAMILY_CLASSES) or not type(family).__module__.startswith("scipy."):
        return None
    frozen_arguments = None if family is value else {"args": value.args, "kwds": value.kwds}
    return select_family_fields(type(family).__name__, vars(family)) | {"frozen": frozen_arguments}


def select_family_fields(class_name: str, attributes: State) -> State:
    """Return the `name` and `table` arguments of `make_distribution` for a family's attributes."""
    if class_name == "rv_sample":
        return {"name": class_name, "table": [attributes["xk"], attributes["pk"]]}
    if class_name == "rv_histogram":
        return {"name": class_name, "table": [attributes["_hpdf"], attributes["_hbins"]]}
    return {"name": attributes["name"]}


def make_distribution(name: str, frozen: State | None, table: Sequence[np.ndarray] = ()) -> object:
    """Build a distribution through SciPy's public API. The parameter names are stored in files."""
    if name == "rv_sample":
        family = stats.rv_discrete(values=tuple(table))
    elif name == "rv_histogram":
        padded_densities, bin_edges = table
        family = stats.rv_histogram((padded_densities[1:-1], bin_edges), density=True)
    else:
        family = getattr(stats, name)
        if not isinstance(family, _FAMILY_CLASSES):
            raise TypeError(f"name must be a distribution in scipy.stats; got {name!r}.")
    return family if frozen is None else family(*frozen["args"], **frozen["kwds"])
