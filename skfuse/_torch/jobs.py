"""The base class of extraction jobs that run a frozen network, in ONNX Runtime or in torch."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import DTypeLike

from .._cache.store import CacheOption
from .._extraction.job import Batch, Job, Outputs, RegionCrop
from .._images.sources import Size
from .._onnx.description import NetworkDescription
from .._onnx.network_cache import onnx_networks
from .._utils.lazy import LazyModule
from .._utils.validation import check_int
from .cpu_detection import CPU_BATCH_SIZE, is_known_cpu

if TYPE_CHECKING:
    import onnx
    from torch import Tensor

    from .._onnx import models as onnx_models
    from . import runner
    from .device import DeviceConfig
    from .inference import Network
else:
    onnx_models = LazyModule(".._onnx.models", __package__)
    runner = LazyModule(".runner", __package__)

_FLOAT32_NAME = "torch.float32"  # a part of the cache key, with either engine


class NetworkEstimator(Protocol):
    """The parameters of an estimator that control how its network runs."""

    device: str
    precision: str
    cache: CacheOption
    n_jobs: int | None


class NetworkJob(Job):
    """A job whose outputs come from a network.

    In float32 on a CPU, ONNX Runtime runs a network that has a template, and torch is not imported.
    """

    batch_size: int
    allows_onnx_runtime = True

    def __init__(
        self,
        estimator: NetworkEstimator,
        *,
        cache_key_fields: object,
        image_size: Size,
        batch_size: int | None = None,
        dtype: DTypeLike = np.float32,
        dependency: Job | None = None,
        crop: RegionCrop | None = None,
    ) -> None:
        self.device = estimator.device
        self.precision = estimator.precision
        self.image_size = image_size
        if batch_size is not None:
            check_int("batch_size", batch_size)
        if is_known_cpu(self.device) and self.precision in ("auto", "float32"):
            settings = ("cpu", _FLOAT32_NAME, CPU_BATCH_SIZE)
        else:
            settings = runner.resolve_settings(self.device, self.precision)
        device_type, dtype_name, default_batch_size = settings
        self._is_cpu_float32 = device_type == "cpu" and dtype_name == _FLOAT32_NAME
        super().__init__(
            cache_key_fields=(cache_key_fields, dtype_name),
            dtype=dtype,
            pixels=image_size,
            cache=estimator.cache,
            dependency=dependency,
            crop=crop,
            batch_size=batch_size or default_batch_size,
            n_jobs=estimator.n_jobs,
        )

    @abstractmethod
    def load_network(self, device_config: DeviceConfig) -> Network:
        """Return the torch network on the device and in the dtype of `device_config`."""

    @abstractmethod
    def describe_network(self) -> NetworkDescription:
        """Return the description from which the same network's ONNX graph is made."""

    def make_onnx_model(self) -> onnx.ModelProto:
        """Return the graph from "pixels", as from `prepare_input`, to the network's "outputs".

        Raises OnnxExportError if the network cannot be exported.
        """
        return onnx_models.make_onnx_model(self.describe_network())

    def prepare_input(self, batch: Batch) -> np.ndarray | Tensor:
        """Return the network's uint8 input, of shape (n_images, height, width, n_channels)."""
        return batch.pixels

    def append_channel(
        self, pixels: np.ndarray | Tensor, channel: np.ndarray
    ) -> np.ndarray | Tensor:
        """Append `channel`, of shape (n_images, height, width, 1), on the device of the network."""
        if self.accelerator is None:
            return np.concatenate([pixels, channel], axis=3)
        return self._runner.append_channel(pixels, channel)

    def setup(self) -> None:
        """Choose the engine, and load the network."""
        self._onnx_network = None
        if self._is_cpu_float32 and self.allows_onnx_runtime:
            self._onnx_network = onnx_networks.find_network(
                self.describe_network(), self.cache, self.pending_image_count
            )
        if self._onnx_network is None:
            self._runner = runner.TorchRunner(
                self.load_network, self.device, self.precision, self.batch_size
            )
            self.accelerator = self._runner.accelerator or self.accelerator

    def compute(self, batch: Batch) -> Outputs:
        """Start the network. On a GPU, iterating over the result waits for it."""
        pixels = self.prepare_input(batch)
        if self._onnx_network is None:
            return self._runner.launch(pixels)
        return self._onnx_network.compute_outputs(np.asarray(pixels))
