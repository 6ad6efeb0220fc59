"""Run a network's graph in ONNX Runtime, on the calling thread's share of the cores."""

import os
import threading
from typing import TYPE_CHECKING

import numpy as np
import onnx

from .._cache.store import ArrayDict
from .._parallel.thread_limits import get_core_count
from .._utils.lazy import LazyModule
from .composition import INPUT_NAME, compose_model
from .description import NetworkDescription
from .graph import check_weights

if TYPE_CHECKING:
    import onnxruntime
else:
    onnxruntime = LazyModule("onnxruntime")

# ONNX Runtime uploads usage events unless this is set before its import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_MAX_VIEWS_PER_RUN = 4  # more are no faster, and a session retains its peak memory
_THREAD_COUNTS = (1, 2, 4, 8)  # few, because each needs a session with a copy of the weights
_LOG_ERRORS_ONLY = 3


class OnnxNetwork:
    """A network with its weights, which any number of threads may run concurrently."""

    def __init__(
        self, description: NetworkDescription, template: onnx.ModelProto, weights: ArrayDict
    ) -> None:
        check_weights(template, weights)
        self._description = description
        self._template = template
        self._weights = weights
        self._session_by_thread_count: dict[int, onnxruntime.InferenceSession] = {}
        self._lock = threading.Lock()

    def compute_outputs(self, pixels: np.ndarray) -> np.ndarray:
        """Return the float32 outputs for uint8 pixels of shape (n_images, height, width, C)."""
        session = self._get_session()
        batch_size = max(1, _MAX_VIEWS_PER_RUN // len(self._description.views))
        outputs = []
        for start_index in range(0, len(pixels), batch_size):
            batch = pixels[start_index : start_index + batch_size]
            outputs += session.run(None, {INPUT_NAME: batch})
        all_outputs = np.concatenate(outputs)
        if not np.isfinite(all_outputs).all():
            raise FloatingPointError(
                "The network returned NaN or infinite values in float32. Check its weights."
            )
        return all_outputs

    def _get_session(self) -> onnxruntime.InferenceSession:
        """Return a session whose threads, including the caller, fit in the caller's cores."""
        core_count = get_core_count()
        thread_count = max(count for count in _THREAD_COUNTS if count <= core_count)
        with self._lock:
            if thread_count not in self._session_by_thread_count:
                model = compose_model(self._description, self._template, self._weights)
                self._session_by_thread_count[thread_count] = create_session(model, thread_count)
            return self._session_by_thread_count[thread_count]


def create_session(model: onnx.ModelProto, thread_count: int) -> onnxruntime.InferenceSession:
    """Return a CPU session whose threads sleep, rather than spin, while they wait."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = _LOG_ERRORS_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    session._model_bytes = None  # a third copy of the weights, which only `set_providers` reads
    return session
