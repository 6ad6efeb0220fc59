"""The torch engine of a `NetworkJob`."""

from collections.abc import Callable

import numpy as np
import torch

from .._extraction.job import Outputs
from .._parallel.thread_limits import limit_torch_threads
from .cuda_decoding import CudaImageDecoder
from .device import (
    DeviceConfig,
    copy_to_device,
    parse_device,
    resolve_device,
    resolve_device_config,
    resolve_dtype,
)
from .inference import Network, launch_inference, resolve_inference_batch_size


class TorchRunner:
    """Runs a network on its device, and repeats in float32 the images that overflow float16."""

    def __init__(
        self,
        load_network: Callable[[DeviceConfig], Network],
        device: str,
        precision: str,
        batch_size: int,
    ) -> None:
        self._load_network = load_network
        self._batch_size = batch_size
        self._device_config = resolve_device_config(device, precision)
        self._network = load_network(self._device_config)
        self.accelerator = None
        resolved_device, dtype = self._device_config
        if resolved_device.type == "cuda":
            self.accelerator = CudaImageDecoder(resolved_device, decodes=dtype != torch.float32)

    def launch(self, pixels: np.ndarray | torch.Tensor) -> Outputs:
        """Start the network on uint8 pixels of shape (n_images, height, width, n_channels)."""
        limit_torch_threads()
        can_overflow = self._device_config.dtype == torch.float16
        retry = self._launch_in_float32 if can_overflow else None
        return launch_inference(
            self._network, torch.as_tensor(pixels), self._device_config, self._batch_size, retry
        )

    def append_channel(
        self, pixels: np.ndarray | torch.Tensor, channel: np.ndarray
    ) -> torch.Tensor:
        """Concatenate two batches along their last axis, on the device."""
        device = self._device_config.device
        device_pixels = torch.as_tensor(pixels).to(device, non_blocking=device.type == "cuda")
        return torch.cat([device_pixels, copy_to_device(channel, device)], dim=3)

    def _launch_in_float32(self, pixels: torch.Tensor) -> Outputs:
        device_config = DeviceConfig(self._device_config.device, torch.float32)
        network = self._load_network(device_config)
        return launch_inference(network, pixels, device_config, self._batch_size)


def resolve_settings(device: str, precision: str) -> tuple[str, str, int]:
    """Return the device type, the name of the dtype and the default batch size."""
    # "auto" may fall back to the CPU, which has its own precision and batch size. A named
    # device is not queried, so that a process that only reads the cache skips CUDA setup.
    expected_device = resolve_device(device) if device == "auto" else parse_device(device)
    dtype = resolve_dtype(precision, expected_device)
    return expected_device.type, str(dtype), resolve_inference_batch_size(None, expected_device)
