"""Fine-tuning on HAM10000. Training runs resume from the cache."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator

from skfuse import CNNEmbedder, FineTunedClassifier

from .common import (
    load_ham,
    load_milk,
    make_default_features,
    make_linear_pipeline,
    print_table,
    run_parts,
    score_model,
    split_first_fold,
    use_cold_cache,
)
from .loops import train_with_skorch


def measure_transfer(data_directory: Path) -> None:
    """Train on 300 random MILK10k lesions, and score on up to 150 others per class."""
    source_set, _ = split_first_fold(load_ham(data_directory))
    source_model = FineTunedClassifier().fit(source_set.images, source_set.target)
    milk_frame = pd.DataFrame(dict(load_milk(data_directory))).sample(frac=1, random_state=0)
    train_set = milk_frame[:300]
    test_set = milk_frame[300:].groupby("target").head(150)
    rows = [("Trained on HAM10000 only", score_model(source_model, test_set))]
    initial_models = {"ImageNet": None, "HAM10000": FrozenEstimator(source_model)}
    for name, initial_model in initial_models.items():
        model = FineTunedClassifier(start_from=initial_model)
        model.fit(train_set.images, train_set.target)
        rows.append((f"Fine-tuned from {name}", score_model(model, test_set)))
    print_table("300 MILK10k images", ["Model", "Balanced accuracy"], rows)


def measure_end_to_end(data_directory: Path) -> None:
    """Train all three blocks under one head with context layers, as in the paper, on a subset."""
    train_set, test_set = split_first_fold(load_ham(data_directory, max_per_class=300))
    models = {
        "Frozen blocks, linear head": make_linear_pipeline(),
        "CNN only, fine-tuned": FineTunedClassifier(n_epochs=2),
        "End to end, as in the paper": FineTunedClassifier(
            make_default_features(), n_epochs=2, context_layers=True
        ),
    }
    rows = (
        (name, score_model(model.fit(train_set.images, train_set.target), test_set))
        for name, model in models.items()
    )
    title = f"Two epochs on {len(train_set.target)} images"
    print_table(title, ["Model", "Balanced accuracy"], rows)


def compare_with_skorch(data_directory: Path) -> None:
    """Measure the time to reach skorch's best score with the CNN, in float32, including scoring."""
    train_set, test_set = split_first_fold(load_ham(data_directory, max_per_class=300))
    image_count = len(train_set.target)
    history = train_with_skorch(CNNEmbedder().model_name, train_set, test_set, n_epochs=3)
    best_index = int(np.argmax(history[:, "score"]))
    skorch_score = history[best_index, "score"]
    skorch_epochs = best_index + 1
    skorch_seconds = sum(history[:skorch_epochs, "dur"])
    skorch_throughput = skorch_epochs * image_count / skorch_seconds
    rows = [("skorch", skorch_epochs, skorch_score, round(skorch_seconds), skorch_throughput)]
    for n_epochs in (1, 2, 3):
        model = FineTunedClassifier(n_epochs=n_epochs, precision="float32")
        with use_cold_cache():
            start_time = time.perf_counter()
            model.fit(train_set.images, train_set.target)
            score = score_model(model, test_set)
            duration = time.perf_counter() - start_time
        epoch_seconds = np.mean([epoch_record["seconds"] for epoch_record in model.history_])
        rows.append(("skfuse", n_epochs, score, round(duration), image_count / epoch_seconds))
        if score >= skorch_score:
            break
    header = ["Library", "Epochs", "Balanced accuracy", "Seconds", "Training images/s"]
    print_table(f"Fine-tuning on {image_count} images", header, rows)


PARTS = {
    "transfer": measure_transfer,
    "end_to_end": measure_end_to_end,
    "skorch": compare_with_skorch,
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
