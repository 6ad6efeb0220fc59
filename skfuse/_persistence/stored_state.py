"""The differences between the attributes of a skfuse object and the state that a file stores."""

from .._cache.store import ArrayDict
from .._duplicates.fingerprints import merge_fingerprints
from .._embedding.base import BaseEmbedder
from .._preprocessing.augmenter import ImageAugmenter
from .._segmentation.pretrained import dequantize_weights, load_bundled_state
from .._segmentation.segmenter import HybridSegmenter
from .._utils.hashing import compute_digest
from ..model_selection import LeaveOneSourceOut, LesionKFold
from .types import State

_PER_SAMPLE_ATTRIBUTES = ("sample_indices_", "altered_")  # they disclose each sample's class


class StateExporter:
    """Converts the objects of one model. Embedders with equal weights share their arrays."""

    def __init__(self) -> None:
        self._weights_by_digest: dict[str, ArrayDict] = {}

    def export_state(self, instance: object, state: State | None) -> State | None:
        """Add the weights that are still in an external file, and omit per-sample attributes."""
        if not isinstance(state, dict):
            return state
        if "_training_fingerprints" in state:
            # Estimators that were fitted in other processes have equal tables as distinct objects.
            fingerprints = merge_fingerprints(state["_training_fingerprints"])
            state = state | {"_training_fingerprints": fingerprints}
        if isinstance(instance, LesionKFold):
            return state | {"lesions": None}
        if isinstance(instance, LeaveOneSourceOut):
            return state | {"sources": None}
        if isinstance(instance, ImageAugmenter):
            return {name: state[name] for name in state if name not in _PER_SAMPLE_ATTRIBUTES}
        if isinstance(instance, BaseEmbedder) and "weights_digest_" in state:
            return state | {"weights_": self._get_shared_weights(instance)}
        if isinstance(instance, HybridSegmenter) and "weights_digest_" in state:
            bundled_state = load_bundled_state()
            if state["weights_digest_"] == bundled_state["digest"]:  # a quarter of the size
                return state | {"weights_": bundled_state["quantized_weights"]}
        return state

    def _get_shared_weights(self, embedder: BaseEmbedder) -> ArrayDict:
        if embedder.weights_digest_ not in self._weights_by_digest:
            self._weights_by_digest[embedder.weights_digest_] = embedder._get_weights()
        return self._weights_by_digest[embedder.weights_digest_]


class StateImporter:
    """Restores the objects of one file. Those that share their weights share the result."""

    def __init__(self) -> None:
        # By the names and the ids of the stored arrays, which the decoder keeps alive.
        self._restored_weights: dict[tuple[tuple[str, int], ...], tuple[ArrayDict, str]] = {}

    def import_state(self, state: State) -> None:
        """Dequantize the weights, and recompute the cache keys, which a file must not control."""
        if "weights_digest_" in state:
            weights, weights_digest = self._restore_weights(dict(state["weights_"]))
            state.update(weights_=dict(weights), weights_digest_=weights_digest)
        if "_fingerprint" in state:
            state["_fingerprint"] = None

    def _restore_weights(self, stored_arrays: ArrayDict) -> tuple[ArrayDict, str]:
        array_ids = tuple((name, id(array)) for name, array in stored_arrays.items())
        if array_ids not in self._restored_weights:
            weights = dequantize_weights(stored_arrays)
            self._restored_weights[array_ids] = (weights, compute_digest(weights))
        return self._restored_weights[array_ids]
