"""Replay a training step as a CUDA graph, so that the GPU does not wait for Python."""

import threading
import warnings
from collections.abc import Callable

import torch

_WARM_UP_STEP_COUNT = 3  # steps that let cuDNN plan and the optimizer allocate its state
_CAPTURE_LOCK = threading.Lock()  # torch allows one capture at a time in a process


class CudaGraphStep:
    """Calls `step`, which must read and write the same tensors each time.

    A step that cannot be captured, such as one that reads a value on the host, runs eagerly.
    """

    def __init__(self, step: Callable[[], None], generator: torch.Generator) -> None:
        self.step = step
        self.generator = generator
        self.call_count = 0
        self.stream = torch.cuda.Stream(generator.device)
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        """Run one step: eagerly during the warm-up, and then by replaying the graph."""
        self.call_count += 1
        if self.call_count == _WARM_UP_STEP_COUNT + 1:
            self._try_capture()
        if self.graph is None:
            self._run_eagerly()
        else:
            self.graph.replay()

    def _run_eagerly(self) -> None:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            self.step()
        torch.cuda.current_stream().wait_stream(self.stream)

    def _try_capture(self) -> None:
        with _CAPTURE_LOCK:
            try:
                self.graph = self._capture_graph(self.step)
            except RuntimeError as error:
                # A failed capture leaves the generators in capture mode; a complete one ends it.
                self._capture_graph(torch.zeros(1, device=self.generator.device).zero_)
                cause = str(error.__context__ or error).partition("\n")[0]
                warnings.warn(
                    "Cannot capture the training step as a CUDA graph, so it runs eagerly, "
                    f"which is slower: {cause}",
                    stacklevel=1,
                )

    def _capture_graph(self, function: Callable[[], object]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        if torch.__version__ < "2.16":  # later releases register a generator on first use
            graph.register_generator_state(self.generator)
        # Other threads may be pinning memory or decoding meanwhile.
        capture_context = torch.cuda.graph(
            graph, stream=self.stream, capture_error_mode="thread_local"
        )
        # The outer context restores the current stream if the capture fails.
        with torch.cuda.stream(torch.cuda.current_stream()), capture_context:
            function()
        return graph
