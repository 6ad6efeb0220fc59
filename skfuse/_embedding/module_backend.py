"""The torch backend of `ModuleEmbedder`."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

from .._cache.store import ArrayDict
from .._extraction.views import list_flip_axes, list_views
from .._images.sources import Size
from .._onnx.description import NetworkDescription
from .._parallel.thread_limits import call_on_pool_thread
from .._torch.backbones import Normalize
from .._torch.device import CPU, DeviceConfig
from .._torch.jobs import NetworkEstimator, NetworkJob
from .._torch.model_cache import get_cached_network
from .._torch.settings import disable_tf32
from .._torch.state_dict import to_arrays
from .._utils.hashing import compute_digest

_DEFAULT_OUTPUT_KEYS = ("image_embeds", "pooler_output", "last_hidden_state")

# The keys of a module's fingerprint. They are a part of the cache key.
_WEIGHTS_DIGEST_KEY = "holds"
_OUTPUT_DIGEST_KEY = "does"


class ModuleCallConfig(NamedTuple):
    """The validated parameters of `ModuleEmbedder` that determine how its module is called."""

    image_size: Size
    mean: list[float]
    std: list[float]
    method: str
    output: str | int | None
    flips: bool


class ModuleAdapter(nn.Module):
    """Maps pixels from 0 to 255 to embeddings, with a copy of a user's module."""

    def __init__(self, module: nn.Module, call_config: ModuleCallConfig) -> None:
        super().__init__()
        self.module = copy.deepcopy(module).cpu().float().eval()
        self.call_config = call_config
        self.normalize = Normalize(call_config._asdict())

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Map (n_images, 3, height, width) to (n_images, n_features), averaging over the flips."""
        method_name = self.call_config.method
        # Calling the module, rather than its `forward`, runs its hooks.
        call_module = self.module if method_name == "forward" else getattr(self.module, method_name)
        batch = self.normalize(pixels).contiguous()  # the module may call `view`
        embeddings = []
        for flip_axes in list_flip_axes(self.call_config.flips):
            module_output = call_module(batch.flip(flip_axes))
            embeddings.append(_pool_output(self._select_output(module_output)))
        row_count = len(embeddings[0])
        if row_count != len(pixels):
            raise ValueError(f"The module returned {row_count} rows for {len(pixels)} images.")
        return torch.stack(embeddings).mean(dim=0)

    def _select_output(self, module_output: Any) -> torch.Tensor:
        """Return the tensor that the `output` parameter selects."""
        output_names = list(module_output) if isinstance(module_output, Mapping) else []
        output_key = self.call_config.output
        if output_key is None:
            output_key = next((key for key in _DEFAULT_OUTPUT_KEYS if key in output_names), None)
        if output_key is not None:
            is_unknown_name = isinstance(output_key, str) and output_key not in output_names
            if isinstance(module_output, torch.Tensor) or is_unknown_name:
                raise ValueError(
                    f"The module has no output {output_key!r}; its named outputs are "
                    f"{output_names}."
                )
            module_output = module_output[output_key]
        if not isinstance(module_output, torch.Tensor) or not 2 <= module_output.ndim <= 4:
            shape_or_type = getattr(module_output, "shape", type(module_output).__name__)
            raise ValueError(
                "The module must return a tensor of 2, 3 or 4 dimensions (vectors, tokens or "
                f"feature maps); got {output_names or shape_or_type}. Select one with output=."
            )
        return module_output


class ModuleJob(NetworkJob):
    """Computes each image's embedding with a user's module."""

    allows_onnx_runtime = False  # a trace would omit the side effects of the module's hooks

    def __init__(
        self,
        embedder: NetworkEstimator,
        module: nn.Module,
        call_fields: dict[str, Any],
        fingerprint: dict[str, str],
        batch_size: int | None,
    ) -> None:
        height, width = call_fields["image_size"]
        super().__init__(
            embedder,
            cache_key_fields=("module", call_fields, fingerprint),
            image_size=(height, width),
            batch_size=batch_size,
        )
        self.module = module
        self.call_fields = call_fields
        self.fingerprint = fingerprint

    def load_network(self, device_config: DeviceConfig) -> nn.Module:
        """Return the adapted module on the device of `device_config`."""
        network_key = compute_digest(self.call_fields, self.fingerprint)
        return get_cached_network(network_key, device_config, self._build_adapter, optimize=False)

    def describe_network(self) -> NetworkDescription:
        """Describe the adapted module. Its fingerprint stands for its architecture."""
        return NetworkDescription(
            architecture=("module", self.call_fields, self.fingerprint),
            input_shape=(3, *self.image_size),
            weights_digest=self.fingerprint[_WEIGHTS_DIGEST_KEY],
            load_weights=self._load_adapter_weights,
            build_module=self._build_single_view_adapter,
            views=list_views(self.call_fields["flips"]),
        )

    def _load_adapter_weights(self) -> ArrayDict:
        return to_arrays(self._build_adapter())

    def _build_single_view_adapter(self, weights: ArrayDict) -> nn.Module:
        """Return the adapter without flips. `module` already contains `weights`."""
        return ModuleAdapter(
            self.module, ModuleCallConfig(**self.call_fields)._replace(flips=False)
        )

    def _build_adapter(self) -> nn.Module:
        if _compute_weights_digest(self.module) != self.fingerprint[_WEIGHTS_DIGEST_KEY]:
            raise ValueError("The weights of module changed after fit. Call fit again.")
        return ModuleAdapter(self.module, ModuleCallConfig(**self.call_fields))


def inspect_module(module: object, call_fields: dict[str, Any]) -> tuple[dict[str, str], int]:
    """Validate `module`, and return its fingerprint and its number of output features.

    The fingerprint contains digests of the weights and of the output for fixed noise. The latter
    detects changes to the module's code between runs.
    """
    call_config = ModuleCallConfig(**call_fields)
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module; got {type(module).__name__}.")
    method_name = call_config.method
    if method_name.startswith("_") or not callable(getattr(module, method_name, None)):
        raise ValueError(f"The module has no public method {method_name!r}.")
    generator = torch.Generator().manual_seed(0)
    noise_images = torch.randint(256, (2, 3, *call_config.image_size), generator=generator)
    adapter = ModuleAdapter(module, call_config._replace(flips=False))
    embed_noise = partial(torch.no_grad()(adapter), noise_images)
    with disable_tf32(CPU.device, CPU.dtype):
        # On a single core, the rounding is the same in every process.
        embeddings = call_on_pool_thread(embed_noise, torch.get_num_threads())
    fingerprint = {
        _WEIGHTS_DIGEST_KEY: _compute_weights_digest(module),
        _OUTPUT_DIGEST_KEY: compute_digest(embeddings.numpy()),
    }
    return fingerprint, embeddings.shape[1]


def _pool_output(output: torch.Tensor) -> torch.Tensor:
    """Average tokens (3 dimensions) or feature maps (4 dimensions) into float32 vectors."""
    output = output.float()
    if output.ndim == 3:
        return output.mean(dim=1)
    if output.ndim == 4:
        return output.mean(dim=(2, 3))
    return output


def _compute_weights_digest(module: nn.Module) -> str:
    tensor_digests = [
        (name, compute_digest(value.detach().cpu().float().numpy()))
        for name, value in module.state_dict().items()
        if isinstance(value, torch.Tensor)
    ]
    return compute_digest(tensor_digests)
