"""Temporary overrides of torch's process-wide settings for TF32 and determinism."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from operator import attrgetter

import torch

# Attributes of `torch.backends` that have an `fp32_precision` setting.
_OPERATORS_BY_DEVICE_TYPE = {
    "cpu": ("mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn"),
    "cuda": ("cuda.matmul", "cudnn.conv", "cudnn.rnn"),
}


class SharedOverride:
    """A context for several threads: the first entry applies it, and the last exit reverts it."""

    def __init__(self, override: Callable[[], AbstractContextManager[None]]) -> None:
        self._override = override
        self._lock = threading.Lock()
        self._entry_count = 0
        self._stack = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._entry_count == 0:
                self._stack.enter_context(self._override())
            self._entry_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if self._entry_count == 0:
                self._stack.close()


@contextmanager
def _use_ieee_float32(device_type: str) -> Iterator[None]:
    operators = attrgetter(*_OPERATORS_BY_DEVICE_TYPE[device_type])(torch.backends)
    reduced_precisions = [
        (operator, operator.fp32_precision)
        for operator in operators
        if operator.fp32_precision not in ("ieee", "none")
    ]
    for operator, _ in reduced_precisions:
        operator.fp32_precision = "ieee"
    try:
        yield
    finally:
        for operator, precision in reduced_precisions:
            # The getter resolves "none" to the backend's setting. Preserve that inheritance.
            operator.fp32_precision = "none"
            if operator.fp32_precision != precision:
                operator.fp32_precision = precision


@contextmanager
def _use_deterministic_kernels() -> Iterator[None]:
    cudnn = torch.backends.cudnn
    was_deterministic = cudnn.deterministic
    was_benchmarking = cudnn.benchmark
    cudnn.deterministic = True
    cudnn.benchmark = False
    try:
        yield
    finally:
        cudnn.deterministic = was_deterministic
        cudnn.benchmark = was_benchmarking


_DETERMINISTIC_KERNELS = SharedOverride(_use_deterministic_kernels)
_IEEE_FLOAT32 = {
    device_type: SharedOverride(partial(_use_ieee_float32, device_type))
    for device_type in _OPERATORS_BY_DEVICE_TYPE
}


def disable_tf32(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[None]:
    """If `dtype` is float32, keep cuBLAS, cuDNN and oneDNN from rounding to TF32 or bfloat16."""
    if dtype == torch.float32 and device.type in _IEEE_FLOAT32:
        return _IEEE_FLOAT32[device.type]
    return nullcontext()


def require_determinism(device: torch.device) -> AbstractContextManager[None]:
    """Select cuDNN's deterministic convolutions. The CPU's kernels are deterministic by default.

    On CUDA, the gradients of fused attention and of interpolation still vary in their rounding.
    """
    return _DETERMINISTIC_KERNELS if device.type == "cuda" else nullcontext()
