"""The weights file of the bundled segmenter. Its large tensors are quantized to int8."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from .._cache.store import ArrayDict, pack_json, unpack_json
from .._duplicates.fingerprints import FINGERPRINT_DTYPE, merge_fingerprints
from .._utils.files import write_atomically
from .._utils.hashing import compute_digest
from .._utils.typing import FilePath

BUNDLE_PATH = Path(__file__).with_name("isic2017.safetensors")
# Keys in the file.
_METADATA_KEY = "about"
_FINGERPRINTS_KEY = "seen"
_SCALE_SUFFIX = ":scale"
_MAX_UNQUANTIZED_SIZE = 20_000  # Elements in a tensor.


@cache
def load_bundled_state() -> dict[str, Any]:
    """Load the bundled segmenter.

    The keys are "parameters" (of the constructor), "architecture", "seen" (the fingerprints of
    the training images), "weights" (read-only arrays), "quantized_weights" (as in the file) and
    "digest" (of the weights).
    """
    stored_arrays = safetensors.numpy.load_file(BUNDLE_PATH)
    metadata = unpack_json(stored_arrays.pop(_METADATA_KEY))
    fingerprints = merge_fingerprints(stored_arrays.pop(_FINGERPRINTS_KEY).view(FINGERPRINT_DTYPE))
    weights = dequantize_weights(stored_arrays)
    for array in weights.values():
        array.flags.writeable = False
    return metadata | {
        "seen": fingerprints,
        "weights": weights,
        "quantized_weights": stored_arrays,
        "digest": compute_digest(weights),
    }


def dequantize_weights(stored_arrays: ArrayDict) -> ArrayDict:
    """Multiply each quantized tensor by its output channels' scales, and keep the other tensors."""
    weights = {}
    for tensor_name, array in stored_arrays.items():
        channel_scales = stored_arrays.get(tensor_name + _SCALE_SUFFIX)
        if channel_scales is not None:
            # The reshape rejects scales that would broadcast to a larger array.
            scale_shape = (len(array),) + (1,) * (array.ndim - 1)
            weights[tensor_name] = array * channel_scales.reshape(scale_shape)
        elif not tensor_name.endswith(_SCALE_SUFFIX):
            weights[tensor_name] = array
    return weights


def write_bundle(
    metadata: Mapping[str, object],
    weights: ArrayDict,
    fingerprints: np.ndarray,
    path: FilePath = BUNDLE_PATH,
) -> None:
    """Write the file that `load_bundled_state` reads."""
    stored_arrays = {
        _METADATA_KEY: pack_json(metadata),
        _FINGERPRINTS_KEY: fingerprints.view(np.uint8),
    }
    for tensor_name, array in weights.items():
        if array.size > _MAX_UNQUANTIZED_SIZE and len(array) > 1:
            # Symmetric quantization, with one scale for each output channel.
            max_magnitudes = np.abs(array).max(axis=tuple(range(1, array.ndim)), keepdims=True)
            channel_scales = max_magnitudes.clip(1e-12) / 127
            stored_arrays[tensor_name + _SCALE_SUFFIX] = channel_scales
            array = np.rint(array / channel_scales).astype(np.int8)
        stored_arrays[tensor_name] = array
    with write_atomically(path) as file:
        file.write(safetensors.numpy.save(stored_arrays))
