"""Resolve the `device` and `precision` parameters, and run code on a device's thread."""

import re
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from .._parallel.thread_limits import call_on_pool_thread
from .._parallel.thread_pool import PersistentThread, make_finished_future, registry
from .._utils.validation import check_choice

PRECISIONS = ("auto", "float32", "bfloat16", "float16")


class DeviceConfig(NamedTuple):
    """The device and the floating-point type in which a network computes."""

    device: torch.device
    dtype: torch.dtype

    def autocast(self) -> AbstractContextManager:
        """Return a context that computes in mixed precision, unless `dtype` is float32."""
        if self.dtype == torch.float32:
            return nullcontext()
        # Cached casts would outlive the capture of a CUDA graph.
        return torch.autocast(self.device.type, self.dtype, cache_enabled=False)


CPU = DeviceConfig(torch.device("cpu"), torch.float32)


def resolve_device_config(device: str, precision: str, *, training: bool = False) -> DeviceConfig:
    """Resolve `device` and `precision`, for inference unless `training` is True."""
    resolved_device = resolve_device(device)
    dtype = resolve_dtype(precision, resolved_device)
    if training and precision == "auto" and _has_bfloat16_support(resolved_device):
        dtype = torch.bfloat16  # has float32's range, so gradients need no loss scaling
    return DeviceConfig(resolved_device, dtype)


def resolve_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the dtype for inference: "auto" is float16 on CUDA, and float32 elsewhere."""
    check_choice("precision", precision, PRECISIONS)
    if precision != "auto":
        return getattr(torch, precision)
    return torch.float16 if device.type == "cuda" else torch.float32


def resolve_device(device: str | torch.device) -> torch.device:
    """Return a usable device. "auto" tries CUDA, MPS and the CPU, in that order.

    Raises RuntimeError if an explicit `device` is unusable.
    """
    requested_device = parse_device(device)
    if requested_device.type != "cuda":
        return requested_device
    first_index = requested_device.index
    if first_index is None:
        first_index = torch.cuda.current_device()
    candidate_indices = [first_index]
    if device == "auto":
        device_count = torch.cuda.device_count()
        candidate_indices += [index for index in range(device_count) if index != first_index]
    for device_index in candidate_indices:
        if _has_kernels(device_index):
            return torch.device("cuda", device_index)
        device_name = torch.cuda.get_device_name(device_index)
        message = (
            f"torch {torch.__version__} has no kernels for {device_name}. "
            "Install a build of torch that supports this GPU"
        )
        if device != "auto":
            raise RuntimeError(f"device={device!r} is not available: {message}.")
        warnings.warn(f"{message}; device='auto' skips it.", stacklevel=1)
    return CPU.device


def parse_device(device: str | torch.device) -> torch.device:
    """Like `resolve_device`, but without initializing CUDA to check for compatible kernels."""
    if device == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        parsed_device = torch.device(device)
        device_count = _count_devices(parsed_device.type)
    except RuntimeError, TypeError, ValueError:
        raise ValueError(
            f"device must be 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps'; got {device!r}."
        ) from None
    device_index = parsed_device.index or 0
    if device_index >= device_count:
        raise RuntimeError(
            f"device={device!r} is not available: torch detects {device_count} "
            f"{parsed_device.type.upper()} devices. Use device='auto' or 'cpu'."
        )
    return parsed_device


def copy_to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Return `array` as a tensor on `device`. The copy to a CUDA device is asynchronous."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def call_on_device_thread[Result](device: torch.device, function: Callable[[], Result]) -> Result:
    """Return `function()`, run on the accelerator's dedicated thread, in the caller's CUDA stream.

    cuDNN plans each convolution once for each thread, which takes seconds for a network. A single
    thread also keeps only one batch's activations in memory.

    The CPU has a pool of persistent threads instead, which divide the cores among them.
    """
    if device.type == "cpu":
        is_pool_thread = isinstance(threading.current_thread(), PersistentThread)
        return function() if is_pool_thread else call_on_pool_thread(function)
    if device.type == "cuda":
        function = partial(_call_in_stream, torch.cuda.current_stream(device), function)
    return registry.get_thread(device).call(function)


def start_on_device_thread[Result](
    device: torch.device, function: Callable[[], Result]
) -> Future[Result]:
    """Like `call_on_device_thread`, but on CUDA the caller continues while `function` runs."""
    if device.type != "cuda":
        return make_finished_future(call_on_device_thread(device, function))
    function = partial(_call_in_stream, torch.cuda.current_stream(device), function)
    return registry.get_thread(device).start_call(function)


def _call_in_stream[Result](stream: torch.cuda.Stream, function: Callable[[], Result]) -> Result:
    torch.cuda.set_device(stream.device)
    with torch.cuda.stream(stream):
        return function()


def _count_devices(device_type: str) -> int:
    if device_type == "cpu":
        return 1
    if device_type == "cuda":
        return torch.cuda.device_count()
    if device_type == "mps":
        return 1 if torch.backends.mps.is_available() else 0
    raise ValueError(f"Unsupported device type {device_type!r}.")


def _has_kernels(device_index: int) -> bool:
    """Return whether this build of torch can run on a CUDA device.

    Machine code ("sm_80") runs on later GPUs of the same major version, and PTX ("compute_80") on
    all later GPUs.
    """
    major_version, minor_version = torch.cuda.get_device_capability(device_index)
    architecture_names = " ".join(torch.cuda.get_arch_list())
    build_targets = re.findall(r"(sm|compute)_(\d+)(\d)", architecture_names)
    if not build_targets:  # ROCm's targets have other names
        return True
    for code_type, target_major, target_minor in build_targets:
        is_recent_enough = (major_version, minor_version) >= (int(target_major), int(target_minor))
        if is_recent_enough and (code_type == "compute" or int(target_major) == major_version):
            return True
    return False


def _has_bfloat16_support(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
