"""The training loop for every task and device: epochs, validation and checkpoints."""

import math
import time
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Protocol

import numpy as np
import torch
from timm.optim import param_groups_layer_decay, param_groups_weight_decay
from torch import nn

from .._cache.store import ArrayDict, CacheStore, pack_json, unpack_json
from .._images.sources import Size
from .._torch.device import DeviceConfig, call_on_device_thread, start_on_device_thread
from .._torch.state_dict import to_arrays, to_tensors
from .._utils.progress import make_progress_bar
from .cuda_graph import CudaGraphStep
from .data_loader import DeviceDataLoader
from .optimizer_step import OptimizerStep, ParameterGroup, TrainingConfig

StepFunction = Callable[[], None]

_LOW_RESOLUTION_SCALE = 0.68
_MIN_SIDE_FOR_LOW_RESOLUTION = 96
# A second input size makes cuDNN plan again. On an H100, with 132 multiprocessors, that takes 7 s,
# which the smaller images of EfficientNet-B0 recover after 100,000 images; larger networks sooner.
_MIN_LOW_RESOLUTION_IMAGES_PER_MULTIPROCESSOR = 500
_CHECKPOINT_INTERVAL_FACTOR = 20  # times a checkpoint's duration, so saving takes at most 5%
_MIN_STEPS_PER_EPOCH = 32  # limits the default batch size on a GPU


class Task(Protocol):
    """The data, the loss and the validation metric of a training run."""

    data_loader: DeviceDataLoader
    size_multiple: int | None  # input sides must be multiples of this; None if the size is fixed

    def sample_indices(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Sample the `count` image indices of one epoch."""

    def compute_loss(
        self, network: Any, pixels: torch.Tensor, indices: torch.Tensor, size: Size, /
    ) -> torch.Tensor:
        """Augment a batch and resize it to `size`, and return its loss.

        `pixels` is uint8, of shape (batch_size, n_channels, height, width).
        """

    def compute_validation_score(self, network: Any) -> float | None:
        """Return the validation score, where higher is better, or None without validation data."""


class Trainer:
    """Trains a network. A run that resumes from a checkpoint equals an uninterrupted one."""

    def __init__(
        self,
        network: nn.Module,
        parameter_groups: list[ParameterGroup],
        task: Task,
        config: TrainingConfig,
        device_config: DeviceConfig,
    ) -> None:
        self.network = network
        self.task = task
        self.config = config
        self.steps_per_epoch = math.ceil(task.data_loader.image_count / config.batch_size)
        self.images_per_epoch = self.steps_per_epoch * config.batch_size
        total_steps = config.n_epochs * self.steps_per_epoch
        self.optimizer_step = OptimizerStep(
            network, parameter_groups, config, total_steps, device_config
        )
        # A CUDA graph needs fixed addresses, so every step reads its batch from these buffers.
        device = device_config.device
        batch_shape = (config.batch_size, *task.data_loader.image_shape)
        self.batch_indices = torch.zeros(config.batch_size, dtype=torch.long, device=device)
        self.batch_pixels = torch.zeros(batch_shape, dtype=torch.uint8, device=device)
        self.low_resolution_steps = count_low_resolution_steps(config, total_steps, device)
        self.best_weights: ArrayDict = {}
        self.history: list[dict[str, float]] = []

    def run(
        self, store: CacheStore | None, checkpoint_key: str, label: str, verbose: bool
    ) -> ArrayDict:
        """Train, resuming from and saving checkpoints under `checkpoint_key` in `store`.

        Returns the weights of the best epoch or, without validation data, of the last. The extra
        key "history" contains `history`, packed as JSON.
        """
        checkpoint = None if store is None else store.get(checkpoint_key)
        if checkpoint:
            self._restore_checkpoint(checkpoint)
        self._preload_images()
        n_epochs = self.config.n_epochs
        total_images = n_epochs * self.images_per_epoch
        finished_images = len(self.history) * self.images_per_epoch
        get_step = lru_cache(maxsize=1)(self._make_step)  # frees a CUDA graph when the size changes
        next_checkpoint_time = 0.0
        with make_progress_bar(
            total_images, label, verbose, initial_count=finished_images
        ) as progress_bar:
            while len(self.history) < n_epochs:
                self._run_epoch(get_step, progress_bar.update)
                progress_bar.set_postfix(self.history[-1], refresh=False)
                is_finished = len(self.history) == n_epochs
                start_time = time.monotonic()
                if store is not None and not is_finished and start_time >= next_checkpoint_time:
                    store.put(checkpoint_key, self._make_checkpoint())
                    save_seconds = time.monotonic() - start_time
                    next_checkpoint_time = start_time + _CHECKPOINT_INTERVAL_FACTOR * save_seconds
        final_weights = self.best_weights or to_arrays(self.optimizer_step.output_network)
        return {**final_weights, "history": pack_json(self.history)}

    def _preload_images(self) -> None:
        """Decode the images. On CUDA, cuDNN meanwhile plans the first step's convolutions."""
        device = self.batch_pixels.device
        if device.type != "cuda":
            self.task.data_loader.preload()
            return
        dry_step = start_on_device_thread(device, self._run_dry_step)
        self.task.data_loader.preload()
        dry_step.result()

    def _run_dry_step(self) -> None:
        self.network.train()
        input_size = self._get_input_size(len(self.history) * self.steps_per_epoch)
        self.optimizer_step.run_dry_step(self._make_loss_function(input_size))

    def _run_epoch(
        self, get_step: Callable[[Size], StepFunction], report_progress: Callable[[int], object]
    ) -> None:
        """Train and validate for one epoch, and append its record to `history`."""
        epoch_index = len(self.history)
        start_time = time.perf_counter()
        optimizer_step = self.optimizer_step
        # Seeding each epoch separately keeps random state out of the checkpoints.
        rng = np.random.default_rng([self.config.seed, epoch_index])
        optimizer_step.generator.manual_seed(int(rng.integers(2**31)))
        optimizer_step.loss_sum.zero_()

        self.network.train()
        epoch_indices = self.task.sample_indices(rng, self.images_per_epoch)
        batches = self.task.data_loader.iter_batches(epoch_indices, self.config.batch_size)
        first_step_index = epoch_index * self.steps_per_epoch
        for step_index, (pixels, indices) in enumerate(batches, start=first_step_index):
            self.batch_pixels.copy_(pixels)
            self.batch_indices.copy_(indices)
            input_size = self._get_input_size(step_index)
            get_step(input_size)()
            report_progress(len(indices))

        mean_loss = optimizer_step.loss_sum.item() / self.steps_per_epoch
        if not math.isfinite(mean_loss):
            raise FloatingPointError(
                f"The loss became NaN or infinite in epoch {epoch_index + 1}. Lower "
                "learning_rate, or use precision='float32'."
            )
        epoch_record = {"epoch": epoch_index + 1, "loss": mean_loss}
        validation_score = self.task.compute_validation_score(optimizer_step.output_network.eval())
        if validation_score is not None:
            if all(validation_score > record["val_score"] for record in self.history):
                self.best_weights = to_arrays(optimizer_step.output_network)
            epoch_record["val_score"] = validation_score
        epoch_record["seconds"] = time.perf_counter() - start_time
        self.history.append(epoch_record)

    def _make_loss_function(self, input_size: Size) -> Callable[[], torch.Tensor]:
        pixels = self.batch_pixels.permute(0, 3, 1, 2)
        return partial(self.task.compute_loss, self.network, pixels, self.batch_indices, input_size)

    def _make_step(self, input_size: Size) -> StepFunction:
        """Return a function that trains on the batch buffers, resized to `input_size`."""
        compute_loss = self._make_loss_function(input_size)
        run_step: StepFunction = partial(self.optimizer_step.run_step, compute_loss)
        device = self.batch_pixels.device
        if device.type == "cpu":
            return run_step
        if device.type == "cuda":
            run_step = CudaGraphStep(run_step, self.optimizer_step.generator)
        return partial(call_on_device_thread, device, run_step)

    def _get_input_size(self, step_index: int) -> Size:
        """Return a reduced size for the first steps (progressive resizing), where possible."""
        height, width, _ = self.task.data_loader.image_shape
        size_multiple = self.task.size_multiple
        is_early_step = step_index < self.low_resolution_steps
        if is_early_step and size_multiple and min(height, width) >= _MIN_SIDE_FOR_LOW_RESOLUTION:
            height = round(height * _LOW_RESOLUTION_SCALE / size_multiple) * size_multiple
            width = round(width * _LOW_RESOLUTION_SCALE / size_multiple) * size_multiple
        return height, width

    def _make_checkpoint(self) -> ArrayDict:
        """Return the state of the run, with keys of the form "section/name"."""
        optimizer_step = self.optimizer_step
        sections = {"network": to_arrays(self.network), "best": self.best_weights}
        if self.config.average:
            sections["averaged"] = to_arrays(optimizer_step.output_network)
        optimizer_states = optimizer_step.optimizer.state_dict()["state"]
        for parameter_index, parameter_state in optimizer_states.items():
            sections[str(parameter_index)] = {
                name: tensor.cpu().numpy() for name, tensor in parameter_state.items()
            }
        sections["run"] = {
            "history": pack_json(self.history),
            "scaler": pack_json(optimizer_step.scaler.state_dict()),
        }
        return {
            f"{section_name}/{array_name}": array
            for section_name, arrays in sections.items()
            for array_name, array in arrays.items()
        }

    def _restore_checkpoint(self, checkpoint: ArrayDict) -> None:
        optimizer_step = self.optimizer_step
        sections: dict[str, ArrayDict] = {}
        for key, array in checkpoint.items():
            section_name, _, array_name = key.partition("/")
            sections.setdefault(section_name, {})[array_name] = array

        self.network.load_state_dict(to_tensors(sections["network"]))
        if self.config.average:
            optimizer_step.output_network.load_state_dict(to_tensors(sections["averaged"]))
        for parameter_index, parameter in enumerate(optimizer_step.parameters):
            saved_state = to_tensors(sections.get(str(parameter_index), {}))
            for state_name, saved_tensor in saved_state.items():
                # Fused AdamW pairs elements by address, so moments need their parameter's layout.
                template = optimizer_step.step_count if state_name == "step" else parameter
                restored_tensor = torch.empty_like(template).copy_(saved_tensor)
                optimizer_step.optimizer.state[parameter][state_name] = restored_tensor
        scaler_state = unpack_json(sections["run"]["scaler"])
        if scaler_state:  # empty unless the checkpoint is from a float16 run
            optimizer_step.scaler.load_state_dict(scaler_state)
        self.best_weights = sections.get("best", {})
        self.history = unpack_json(sections["run"]["history"])
        optimizer_step.step_count.fill_(len(self.history) * self.steps_per_epoch)


def count_low_resolution_steps(
    config: TrainingConfig, total_steps: int, device: torch.device
) -> int:
    """Return the number of initial steps with smaller images, which is 0 in a short CUDA run."""
    if device.type == "cuda":
        multiprocessor_count = torch.cuda.get_device_properties(device).multi_processor_count
        min_image_count = _MIN_LOW_RESOLUTION_IMAGES_PER_MULTIPROCESSOR * multiprocessor_count
        if total_steps * config.batch_size < min_image_count:
            return 0
    return math.ceil(config.low_resolution_fraction * total_steps)


def resolve_training_batch_size(
    n_samples: int, device: torch.device, cpu_batch_size: int, max_gpu_batch_size: int
) -> int:
    """Return the default batch size, which on a GPU grows with `n_samples`."""
    if device.type == "cpu":
        return cpu_batch_size
    largest_size = n_samples // _MIN_STEPS_PER_EPOCH
    multiple_of_eight = largest_size // 8 * 8
    return int(np.clip(multiple_of_eight, cpu_batch_size, max_gpu_batch_size))


def make_parameter_groups(
    module: nn.Module, learning_rate: float, weight_decay: float, layer_decay: float = 1
) -> list[ParameterGroup]:
    """Group the trainable parameters of `module` for the optimizer.

    Normalization layers and biases get no weight decay. The last layer gets `learning_rate`, and
    each earlier layer `layer_decay` times the rate of the next.
    """
    exempt_names = module.no_weight_decay() if hasattr(module, "no_weight_decay") else ()  # type: ignore[operator]
    if layer_decay == 1:
        parameter_groups = param_groups_weight_decay(
            module, weight_decay, no_weight_decay_list=exempt_names
        )
    else:
        parameter_groups = param_groups_layer_decay(
            module, weight_decay, no_weight_decay_list=exempt_names, layer_decay=layer_decay
        )
    max_scale = max((group.get("lr_scale", 1) for group in parameter_groups), default=1)
    return [
        {**group, "lr": learning_rate * group.get("lr_scale", 1) / max_scale}
        for group in parameter_groups
        if group["params"]
    ]
