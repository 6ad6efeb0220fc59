"""Baselines for fine-tuning and for the GPU: a timm model with a DataLoader."""

import math
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import joblib
import numpy as np
import timm
import torch
from PIL import Image
from sklearn.utils import Bunch
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from skfuse._torch.device import resolve_device_config

if TYPE_CHECKING:
    from skorch.history import History

# The baselines use the device and the dtypes that skfuse selects for "auto".
INFERENCE_CONFIG = resolve_device_config("auto", "auto")
TRAINING_CONFIG = resolve_device_config("auto", "auto", training=True)
DEVICE = INFERENCE_CONFIG.device
IMAGE_SIZE = 224
SKORCH_BATCH_SIZE = 16  # FineTunedClassifier's default on a CPU


class ImageFileDataset(Dataset):
    """Image files and class indices, normalized for `model`.

    `augment` adds random crops, color jitter and flips.
    """

    def __init__(
        self, model: torch.nn.Module, paths: Sequence[str], y: np.ndarray, *, augment: bool
    ) -> None:
        if augment:
            steps = [
                v2.RandomResizedCrop(IMAGE_SIZE, scale=(0.6, 1)),
                v2.ColorJitter(brightness=0.15, contrast=0.15, saturation=0.15),
                v2.RandomHorizontalFlip(),
                v2.RandomVerticalFlip(),
            ]
        else:
            steps = [v2.Resize((IMAGE_SIZE, IMAGE_SIZE))]
        steps += [
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"]),
        ]
        self.paths = paths
        self.y = y
        self.transform = v2.Compose(steps)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = Image.open(self.paths[index]).convert("RGB")
        return self.transform(image), self.y[index]


def make_data_loader(dataset: Dataset, batch_size: int, *, training: bool) -> DataLoader:
    """Return a loader with one worker per core on CUDA. On a CPU the network needs all cores."""
    if DEVICE.type != "cuda":
        return DataLoader(dataset, batch_size, shuffle=training)
    return DataLoader(
        dataset,
        batch_size,
        shuffle=training,
        num_workers=joblib.cpu_count(),
        pin_memory=True,
        persistent_workers=training,
        # fork starts workers faster than the default method.
        multiprocessing_context="fork" if sys.platform == "linux" else None,
    )


def make_network(model_name: str, n_classes: int, *, pretrained: bool = True) -> torch.nn.Module:
    """Return a full channels-last network on `DEVICE`, with a zero-initialized classifier."""
    model = timm.create_model(model_name, pretrained=pretrained, num_classes=n_classes)
    for parameter in model.get_classifier().parameters():
        torch.nn.init.zeros_(parameter)
    return model.to(DEVICE, memory_format=torch.channels_last)


def embed_files(
    models: Sequence[torch.nn.Module], paths: Sequence[str], batch_size: int
) -> np.ndarray:
    """Return the concatenated outputs of `models`, which all use the first one's normalization."""
    dataset = ImageFileDataset(models[0], paths, np.zeros(len(paths), int), augment=False)
    batch_outputs = []
    with torch.inference_mode(), INFERENCE_CONFIG.autocast():
        for batch, _ in make_data_loader(dataset, batch_size, training=False):
            batch = batch.to(DEVICE, non_blocking=True)
            batch_outputs.append(torch.cat([model(batch) for model in models], dim=1))
    return torch.cat(batch_outputs).float().cpu().numpy()


def train_network(
    model: torch.nn.Module, paths: Sequence[str], y: np.ndarray, batch_size: int, n_epochs: int
) -> list[float]:
    """Train `model` with AdamW, and return the seconds of each epoch."""
    model.train()
    dataset = ImageFileDataset(model, paths, y, augment=True)
    data_loader = make_data_loader(dataset, batch_size, training=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
    epoch_durations = []
    for _ in range(n_epochs):
        start_time = time.perf_counter()
        for batch, labels in data_loader:
            with TRAINING_CONFIG.autocast():
                logits = model(batch.to(DEVICE, non_blocking=True))
            loss = torch.nn.functional.cross_entropy(logits.float(), labels.to(DEVICE))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()  # synchronizes with the device
        epoch_durations.append(time.perf_counter() - start_time)
    return epoch_durations


def train_with_skorch(model_name: str, train_set: Bunch, test_set: Bunch, n_epochs: int) -> History:
    """Fine-tune in float32, and return a history with each epoch's "score" on `test_set`.

    Like skfuse, it uses class weights, AdamW and a one-cycle schedule.
    """
    from skorch import NeuralNetClassifier
    from skorch.callbacks import EpochScoring, LRScheduler
    from skorch.helper import predefined_split

    torch.manual_seed(0)
    classes, y_train = np.unique(train_set.target, return_inverse=True)
    y_test = classes.searchsorted(test_set.target)
    model = make_network(model_name, len(classes))
    train_dataset = ImageFileDataset(model, train_set.images, y_train, augment=True)
    test_dataset = ImageFileDataset(model, test_set.images, y_test, augment=False)
    class_weights = torch.tensor(1 / np.bincount(y_train)).float()
    scheduler = LRScheduler(
        torch.optim.lr_scheduler.OneCycleLR,
        max_lr=1e-3,
        total_steps=n_epochs * math.ceil(len(y_train) / SKORCH_BATCH_SIZE),
        pct_start=0.15,
        step_every="batch",
    )
    scorer = EpochScoring("balanced_accuracy", lower_is_better=False, name="score")
    classifier = NeuralNetClassifier(
        model,
        criterion=torch.nn.CrossEntropyLoss(class_weights),
        optimizer=torch.optim.AdamW,
        optimizer__fused=True,
        max_epochs=n_epochs,
        batch_size=SKORCH_BATCH_SIZE,
        iterator_train__shuffle=True,
        train_split=predefined_split(test_dataset),
        callbacks=[scheduler, scorer],
        classes=np.arange(len(classes)),
        device=DEVICE,
        verbose=0,
    )
    return classifier.fit(train_dataset, y=None).history
