"""Decide that a computation runs on the CPU, without the seconds that importing torch takes."""

import os
import platform
import sys
from functools import cache
from pathlib import Path

CPU_BATCH_SIZE = 8  # a CPU is fastest while the feature maps fit in its caches

# The Linux drivers' device files: NVIDIA, Jetson (two), ROCm and WSL.
_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/nvgpu", "/dev/nvhost-gpu", "/dev/kfd", "/dev/dxg")


def is_known_cpu(device: object) -> bool:
    """Return whether `device` is certain to resolve to the CPU. If not, torch must resolve it."""
    if device == "auto":
        return "torch" not in sys.modules and not _may_have_gpu()
    return device == "cpu"


@cache
def _may_have_gpu() -> bool:
    if sys.platform == "darwin":
        return platform.machine() == "arm64"  # torch uses only Apple's own GPUs
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    if sys.platform == "win32":
        return Path(os.environ["SYSTEMROOT"], "System32", "nvcuda.dll").exists()
    # NVIDIA's kernel module may be loaded before its device files exist.
    return any(Path(path).exists() for path in (*_GPU_DEVICE_FILES, "/proc/driver/nvidia"))
