"""Transfer images to a CUDA device: through pinned memory, or as JPEG files that it decodes."""

import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
import torchvision

from .._images.decoding import resize_image
from .._images.sources import Size
from .._parallel.mapping import iter_batches

_MAX_PIXELS_PER_RESIZE = 20_000_000  # bounds the memory of the float32 copy

# `_find_jpeg_decoder` handles the removal that this warning announces.
warnings.filterwarnings("ignore", "The image decoding", DeprecationWarning, "torchvision")


@dataclass(frozen=True)
class CudaImageDecoder:
    """The `Accelerator` of a CUDA device."""

    device: torch.device
    decodes: bool  # nvJPEG rounds differently from libjpeg, which is negligible only in 16 bits

    def allocate_buffer(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return a uint8 array in pinned memory, which the GPU can copy asynchronously."""
        is_cuda = self.device.type == "cuda"
        return torch.empty(shape, dtype=torch.uint8, pin_memory=is_cuda).numpy()

    def decode(
        self, jpeg_contents: list[bytes], sizes: set[Size]
    ) -> dict[Size, torch.Tensor] | None:
        """Return a uint8 tensor of shape (n_images, height, width, 3) for each size.

        Warns and returns None if the device cannot decode these files.
        """
        joined_contents = torch.frombuffer(bytearray().join(jpeg_contents), dtype=torch.uint8)
        file_sizes = [len(content) for content in jpeg_contents]
        encoded_images = list(joined_contents.split(file_sizes))
        try:
            decode_jpeg = _find_jpeg_decoder()
            images = decode_jpeg(encoded_images, device=self.device)
            return {size: _resize_images(images, size) for size in sizes}
        except torch.OutOfMemoryError:
            cause = "out of memory; lower batch_size"  # a constant warning is shown only once
        except ImportError:
            cause = "torchvision has no JPEG decoder; install torchcodec>=0.16"
        except RuntimeError as error:  # if a file is corrupt, the CPU's decoder reports its path
            cause = str(error)
        warnings.warn(
            f"Cannot decode JPEG files on {self.device} ({cause}). The CPU decodes them instead, "
            "which may be slower.",
            stacklevel=1,
        )
        return None


def _find_jpeg_decoder() -> Callable[..., list[torch.Tensor]]:
    """Return torchvision's nvJPEG decoder or, once that is removed, its successor in TorchCodec."""
    if hasattr(torchvision.io, "decode_jpeg"):
        return torchvision.io.decode_jpeg
    from torchcodec.decoders import decode_jpeg

    return decode_jpeg


def _resize_images(images: list[torch.Tensor], size: Size) -> torch.Tensor:
    """Resize uint8 images of shape (3, any, any) into a batch of shape (n_images, *size, 3).

    Two matrix products apply the same separable filter as `resize_image`.
    """
    output_batch = images[0].new_empty((len(images), *size, 3))
    indices_by_shape = defaultdict(list)
    for index, image in enumerate(images):
        indices_by_shape[image.shape[1:]].append(index)
    for (height, width), indices in indices_by_shape.items():
        vertical_filter = _make_resize_matrix(height, size[0], output_batch.device)
        horizontal_filter = _make_resize_matrix(width, size[1], output_batch.device)
        batch_size = max(1, _MAX_PIXELS_PER_RESIZE // (height * width))
        for batch_indices in iter_batches(indices, batch_size):
            pixels = torch.stack([images[index] for index in batch_indices]).float()
            pixels = vertical_filter @ (pixels @ horizontal_filter.T)
            pixels = pixels.round().permute(0, 2, 3, 1).byte()
            # Indexing with a list would copy that list to the device, which synchronizes.
            torch._foreach_copy_([output_batch[index] for index in batch_indices], list(pixels))
    return output_batch


@lru_cache(maxsize=64)
def _make_resize_matrix(
    input_length: int, output_length: int, device: torch.device
) -> torch.Tensor:
    """Return the (output_length, input_length) matrix that `resize_image` applies to one axis."""
    identity_matrix = np.eye(input_length, dtype=np.float32)
    resize_matrix = resize_image(identity_matrix, (output_length, input_length))
    return torch.tensor(resize_matrix, device=device)
