"""The cost of `concat_datasets` on three public data sets, and the duplicates across them."""

import tempfile
import time
from pathlib import Path

from skfuse.datasets import concat_datasets, load_milk10k

from .common import load_ham, print_table, run_parts
from .isic2017 import load_isic_split


def measure_concat(data_directory: Path) -> None:
    """Join HAM10000, MILK10k and ISIC 2017's training split, with a cold and a warm cache."""
    datasets = {
        "ham": load_ham(data_directory),
        "milk": load_milk10k(data_directory / "MILK10k"),
        "isic": load_isic_split(data_directory, "train"),
    }
    rows = []
    with tempfile.TemporaryDirectory() as cache_directory:
        for cache_state in ("cold", "warm"):
            start_time = time.process_time()
            data = concat_datasets(datasets, cache=cache_directory)
            rows.append([cache_state, len(data.images), time.process_time() - start_time])
    print_table("Joining data sets", ["Cache", "Images", "CPU seconds"], rows)
    duplicates = data.duplicates.assign(image=data.duplicates["image"].map(_get_file_name))
    print_table("Duplicates across sources", list(duplicates), duplicates.to_numpy().tolist())


def _get_file_name(path: str) -> str:
    return Path(path).name


if __name__ == "__main__":
    run_parts(__doc__, {"concat": measure_concat})
