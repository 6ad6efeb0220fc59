"""One optimization step, with constant shapes and no host synchronization, for CUDA graphs."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from timm.utils import ModelEmaV3
from torch import nn

from .._torch.device import DeviceConfig
from .._torch.rng import GeneratorOverrideMode
from .._torch.settings import disable_tf32, require_determinism

ParameterGroup = dict[str, Any]  # "params", "lr" and other options of a torch optimizer

_WARM_UP_FRACTION = 0.08  # of all steps
_EMA_HORIZON_FRACTION = 0.1  # the time constant of the moving average, as a fraction of all steps
_MAX_GRADIENT_NORM = 2.0


class TrainingConfig(NamedTuple):
    """The settings of the training loop."""

    n_epochs: int
    batch_size: int
    seed: int
    one_cycle: bool  # warm-up, cosine annealing and gradient clipping; else a constant rate
    average: bool  # validate and return an exponential moving average of the weights
    low_resolution_fraction: float  # of the steps: the first ones, which use smaller images


class OptimizerStep:
    """AdamW, its learning-rate schedule and the averaged weights, with all state on the device."""

    def __init__(
        self,
        network: nn.Module,
        parameter_groups: list[ParameterGroup],
        config: TrainingConfig,
        total_steps: int,
        device_config: DeviceConfig,
    ) -> None:
        device = device_config.device
        self.network = network
        self.config = config
        self.total_steps = total_steps
        self.device_config = device_config
        self.generator = torch.Generator(device)
        self.step_count = torch.zeros((), device=device)
        self.loss_sum = torch.zeros((), device=device)

        # Each group's rate is a view of `learning_rates`, which the schedule updates in place.
        peak_rates = [group["lr"] for group in parameter_groups]
        self.peak_learning_rates = torch.tensor(peak_rates, device=device)
        self.learning_rates = self.peak_learning_rates.clone()
        scheduled_groups = [
            {**group, "lr": learning_rate}
            for group, learning_rate in zip(parameter_groups, self.learning_rates, strict=True)
        ]
        self.parameters = [parameter for group in scheduled_groups for parameter in group["params"]]
        is_cuda = device.type == "cuda"
        self.optimizer = torch.optim.AdamW(scheduled_groups, fused=True, capturable=is_cuda)
        needs_loss_scaling = device_config.dtype == torch.float16
        self.scaler = torch.amp.GradScaler(device.type, enabled=needs_loss_scaling)

        ema_decay = max(0, 1 - 1 / (_EMA_HORIZON_FRACTION * total_steps))
        self.moving_average = ModelEmaV3(network, ema_decay) if config.average else None

    @property
    def output_network(self) -> nn.Module:
        """The network to validate and to return: the moving average, if there is one."""
        return self.network if self.moving_average is None else self.moving_average.module

    def run_step(self, compute_loss: Callable[[], torch.Tensor]) -> None:
        """Update the weights with the gradient of `compute_loss()`."""
        with self._enter_step():
            loss = self._compute_gradients(compute_loss)
            self._update_weights(loss)

    def run_dry_step(self, compute_loss: Callable[[], torch.Tensor]) -> None:
        """Run the forward and backward passes, and leave the network's state unchanged."""
        saved_buffers = [buffer.clone() for buffer in self.network.buffers()]
        with self._enter_step():
            self._compute_gradients(compute_loss)
        for buffer, saved_buffer in zip(self.network.buffers(), saved_buffers, strict=True):
            buffer.copy_(saved_buffer)

    @contextmanager
    def _enter_step(self) -> Iterator[None]:
        """Select the kernels of a step, and discard its gradients on exit."""
        device, dtype = self.device_config
        try:
            with disable_tf32(device, dtype), require_determinism(device):
                yield
        finally:
            self.optimizer.zero_grad()  # a failed graph capture leaves uninitialized gradients

    def _compute_gradients(self, compute_loss: Callable[[], torch.Tensor]) -> torch.Tensor:
        """Backpropagate `compute_loss()`, and return its value."""
        with torch.enable_grad(), GeneratorOverrideMode(self.generator):
            loss = compute_loss()
            scaled_loss = self.scaler.scale(loss)
        scaled_loss.backward()
        return loss.detach()

    def _update_weights(self, loss: torch.Tensor) -> None:
        if self.config.one_cycle:
            self._update_learning_rates()
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, _MAX_GRADIENT_NORM)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if self.moving_average is not None:
            self.moving_average.update(self.network)
        self.loss_sum += loss
        self.step_count += 1

    def _update_learning_rates(self) -> None:
        """Apply a linear warm-up and cosine annealing (Loshchilov and Hutter, 2017)."""
        warm_up_factor = (self.step_count + 1) / (_WARM_UP_FRACTION * self.total_steps)
        cosine_factor = (1 + (math.pi * self.step_count / self.total_steps).cos()) / 2
        schedule_factor = torch.minimum(warm_up_factor, cosine_factor)
        self.learning_rates.copy_(self.peak_learning_rates * schedule_factor)
