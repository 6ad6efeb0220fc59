"""Decorators that compile functions with Numba.

The first call compiles a kernel, so the compiled code is kept simple: loops over arrays that
Python allocates, and one signature for each function. Numba optimizes a callee again in each of
its callers, so call trees are shallow.

Numba invalidates a cached kernel only when the kernel's own file changes. After editing a
function that a kernel in another file calls, delete every `__pycache__` under `_asurf`.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np

type Record = np.record  # An element of a structured array, with its fields as attributes.

_COMPILER_OPTIONS: dict[str, Any] = {
    "fastmath": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # Kernels allocate nothing, so they need no reference counting.
}


def compile_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile an entry point that Python calls. It releases the GIL, and is cached on disk."""
    try:
        return _compile_function(function, nogil=True, cache=True)
    except RuntimeError:  # Neither the package directory nor the home directory is writable.
        return _compile_function(function, nogil=True)


def compile_inline[Function: Callable[..., object]](function: Function) -> Function:
    """Inline `function` into the calling kernel, so that a long body is compiled only once."""
    return _compile_function(function, inline="always")


def compile_subroutine[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a function that only compiled code may call: it has no Python wrapper."""
    return _compile_function(function, no_cpython_wrapper=True)


def as_kernel_input(array: np.ndarray, dtype: type) -> np.ndarray:
    """Return a contiguous read-only view, since Numba recompiles for other layouts and flags."""
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


def _compile_function[Function: Callable[..., object]](
    function: Function, **options: Any
) -> Function:
    decorator = numba.njit(**_COMPILER_OPTIONS, **options)
    return cast("Function", decorator(function))
