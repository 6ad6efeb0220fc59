"""Run a frozen network on a batch asynchronously, with optional test-time augmentation."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial

import numpy as np
import torch
from torch.nn import functional as F

from .._extraction.job import Outputs
from .._extraction.views import TEST_TIME_AUGMENTATIONS, View, compute_zoom_margins
from .cpu_detection import CPU_BATCH_SIZE
from .device import DeviceConfig, start_on_device_thread
from .settings import disable_tf32

Network = Callable[[torch.Tensor], torch.Tensor]


_GPU_BATCH_SIZE = 128


def resolve_inference_batch_size(batch_size: int | None, device: torch.device) -> int:
    """Return `batch_size` or, if it is None, the default for `device`."""
    return batch_size or (CPU_BATCH_SIZE if device.type == "cpu" else _GPU_BATCH_SIZE)


def apply_test_time_augmentation(network: Network, n_views: int) -> Network:
    """Return `network`, averaged over the first `n_views` of `TEST_TIME_AUGMENTATIONS`."""
    if n_views == 1:
        return network
    return partial(_compute_mean_output, network, TEST_TIME_AUGMENTATIONS[:n_views])


def _compute_mean_output(
    network: Network, augmentations: list[View], pixels: torch.Tensor
) -> torch.Tensor:
    zoomed_pixels = _zoom_and_transpose(pixels)
    outputs = []
    for is_zoomed, flip_axes in augmentations:
        source_pixels = zoomed_pixels if is_zoomed else pixels
        outputs.append(network(source_pixels.flip(flip_axes)).float())
    return torch.stack(outputs).mean(dim=0)


def _zoom_and_transpose(pixels: torch.Tensor) -> torch.Tensor:
    height, width = pixels.shape[2:]
    top_margin, left_margin = compute_zoom_margins((height, width))
    center_crop = pixels[:, :, top_margin : height - top_margin, left_margin : width - left_margin]
    zoomed_pixels = F.interpolate(
        center_crop.mT.float(), (height, width), mode="bilinear", antialias=True
    )
    return zoomed_pixels.contiguous(memory_format=torch.channels_last)


def launch_inference(
    network: Network,
    pixels: torch.Tensor,
    device_config: DeviceConfig,
    batch_size: int,
    retry: Callable[[torch.Tensor], Outputs] | None = None,
) -> Outputs:
    """Start `network`, and return an iterator of each image's float32 output.

    `pixels` is uint8, of shape (n_images, height, width, n_channels), and is processed in batches
    of at most `batch_size`. On CUDA, only the first `next` waits for the GPU and its thread. Images
    whose output is not finite are passed to `retry`, or raise FloatingPointError if it is None.
    """
    enqueue_batch = partial(_enqueue_batch, network, pixels, device_config, batch_size)
    enqueued_batch = start_on_device_thread(device_config.device, enqueue_batch)
    return _collect_outputs(enqueued_batch, pixels, device_config, retry)


def _enqueue_batch(
    network: Network, pixels: torch.Tensor, device_config: DeviceConfig, batch_size: int
) -> tuple[torch.Tensor, torch.cuda.Event | None]:
    """Return the output on the host and, on CUDA, the event after which it may be read."""
    device = device_config.device
    image_count = len(pixels)
    is_cuda = device.type == "cuda"
    with torch.inference_mode(), disable_tf32(device, device_config.dtype):
        batch = pixels.to(device, non_blocking=is_cuda)
        if is_cuda and image_count < batch_size:
            # cuDNN plans each new shape, so repeat images up to the next power of two.
            padded_count = min(batch_size, 1 << (image_count - 1).bit_length())
            batch = batch[torch.arange(padded_count, device=device) % image_count]
        with device_config.autocast():
            output = _run_with_oom_retry(network, batch.permute(0, 3, 1, 2), batch_size)
        output = output[:image_count].to("cpu", non_blocking=is_cuda)
    if not is_cuda:
        return output, None
    copied_event = torch.cuda.Event(blocking=True)
    copied_event.record()
    return output, copied_event


def _run_with_oom_retry(network: Network, pixels: torch.Tensor, batch_size: int) -> torch.Tensor:
    """Run `network` in batches, and halve `batch_size` after each out-of-memory error."""
    batch_size = min(batch_size, len(pixels))
    while True:
        try:
            return torch.cat([network(batch).float() for batch in pixels.split(batch_size)])
        except RuntimeError as error:
            if batch_size == 1 or not _is_out_of_memory(error):
                raise
        batch_size //= 2


def _is_out_of_memory(error: RuntimeError) -> bool:
    # MPS raises a plain RuntimeError, which only its message identifies.
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


def _collect_outputs(
    enqueued_batch: Future[tuple[torch.Tensor, torch.cuda.Event | None]],
    pixels: torch.Tensor,
    device_config: DeviceConfig,
    retry: Callable[[torch.Tensor], Outputs] | None,
) -> Iterator[np.ndarray]:
    output, copied_event = enqueued_batch.result()
    if copied_event is not None:
        copied_event.synchronize()
    image_outputs = output.numpy()
    is_finite = np.isfinite(image_outputs).reshape(len(image_outputs), -1).all(axis=1)
    failed_indices = np.flatnonzero(~is_finite).tolist()
    if failed_indices:
        if retry is None:
            dtype = device_config.dtype
            advice = "" if dtype == torch.float32 else ", or use precision='float32'"
            raise FloatingPointError(
                f"The network returned NaN or infinite values in {dtype}. Check its "
                f"weights{advice}."
            )
        image_outputs[failed_indices] = list(retry(pixels[failed_indices]))
    yield from image_outputs
