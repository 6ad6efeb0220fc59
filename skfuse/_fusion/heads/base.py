"""The solver configuration, the training targets and the loss that all heads share."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..._torch.device import resolve_device


class SolverConfig(NamedTuple):
    """The validated parameters of `FusedClassifier` that control the optimization."""

    alpha: float | None  # None for "auto"
    debias: bool
    max_iter: int
    tol: float
    seed: int


class TrainingTargets(NamedTuple):
    """The labels and the weights of the training samples. See also `TrainingLabels`."""

    soft_labels: Tensor  # (n_samples, n_classes)
    counts: Tensor  # (n_samples,): the effective number of independent samples in each row
    loss_weights: Tensor  # (n_samples,), summing to 1
    debias_counts: Tensor  # (n_samples,): like `counts`, for the leave-one-out approximation
    logit_offsets: Tensor  # (n_samples, n_classes)
    label_offsets: Tensor  # (n_samples, n_classes)

    @property
    def class_count(self) -> int:
        """The number of classes."""
        return self.soft_labels.shape[1]

    def convert_like(self, features: Tensor) -> Self:
        """Return the targets with the dtype and the device of `features`."""
        return type(self)(*(field.to(features) for field in self))

    def compute_loss(self, logits: Tensor) -> Tensor:
        """Return the weighted mean loss of `logits`, of shape (n_classes, n_samples)."""
        losses = compute_label_losses(logits, self.logit_offsets.T, self.label_offsets.T)
        return losses @ self.loss_weights

    def compute_derivatives(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return each loss's gradient and nonnegative Hessian diagonal, shaped like `logits`."""
        adjusted_logits = logits + self.logit_offsets.T
        probabilities = adjusted_logits.softmax(dim=0)
        posteriors = (adjusted_logits + self.label_offsets.T).softmax(dim=0)
        curvatures = probabilities * (1 - probabilities) - posteriors * (1 - posteriors)
        return probabilities - posteriors, curvatures.clamp_min(0)


def compute_label_losses(logits: Tensor, logit_offsets: Tensor, label_offsets: Tensor) -> Tensor:
    """Return each sample's -log of the summed probability of the classes that its label allows.

    All arguments have shape (n_classes, n_samples). For a single class, this is the cross-entropy.
    """
    log_probabilities = (logits + logit_offsets).log_softmax(dim=0)
    return -(log_probabilities + label_offsets).logsumexp(dim=0)


def copy_features(X: np.ndarray, device: str) -> Tensor:
    """Copy `X` to `device`. MPS has no float64, so it gets float32."""
    torch_device = resolve_device(device)
    dtype = torch.float32 if torch_device.type == "mps" else None
    return torch.tensor(X, dtype=dtype, device=torch_device)
