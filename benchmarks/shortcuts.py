"""Detection of planted shortcuts, and the resistance of the "fast" preset to them.

To measure the resistance of an earlier release, run that part with the release on the import path.
"""

import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from skfuse import FeatureConcat, FusedClassifier, make_classifier
from skfuse.datasets import load_ham10000

from .common import TableRow, make_embedder_blocks, print_table, run_parts
from .planted_artifacts import STYLES

# Numbers of lesions of each class
TRAIN_POOL_SIZE = 150
TEST_SIZE = 100
RESISTANCE_TRAIN_SIZE = 120
DETECTION_TRAIN_SIZE = 100
DETECTION_TEST_SIZE = 30

DETECTION_SEEDS = range(10)  # The decision rule was selected on the seeds from 100.
MIN_USED_FRACTION = 0.25  # of the nevi that an artifact turns into melanomas, if a model uses it


class ImagePool:
    """One image of each of some melanomas and nevi, with one fixed variant in each style.

    Runs differ only in which images they draw, so they share the cached features.
    """

    def __init__(self, data_directory: Path, output_directory: Path) -> None:
        ham = load_ham10000(data_directory / "HAM10000")
        table = pd.DataFrame({name: ham[name] for name in ("images", "masks", "target", "groups")})
        table = table[table["target"].isin(["mel", "nv"])].sample(frac=1, random_state=0)
        table = table.drop_duplicates("groups")
        table["rank"] = table.groupby("target").cumcount()
        self.train = table[table["rank"] < TRAIN_POOL_SIZE]
        self.test = table[table["rank"].between(TRAIN_POOL_SIZE, TRAIN_POOL_SIZE + TEST_SIZE - 1)]
        self.output_directory = output_directory

    def plant(
        self, samples: pd.DataFrame, style: str, is_planted: np.ndarray | bool = True
    ) -> list[str]:
        """Return the paths of `samples`, with the variant in `style` where `is_planted`."""
        rows = samples.assign(is_planted=is_planted).itertuples()
        return [
            self._write_variant(row.images, row.masks, style) if row.is_planted else row.images
            for row in rows
        ]

    def _write_variant(self, image_path: str, mask_path: str, style: str) -> str:
        output_path = self.output_directory / f"{Path(image_path).stem} {style}.png"
        if not output_path.exists():
            _, draw_artifact = STYLES[style]
            rng = np.random.default_rng(zlib.crc32(output_path.name.encode()))
            image = Image.open(image_path).convert("RGB")
            mask = Image.open(mask_path).convert("L")
            draw_artifact(image, mask, rng).save(output_path, compress_level=1)
        return str(output_path)


def compute_turned_fraction(clean_predicted: np.ndarray, planted_predicted: np.ndarray) -> float:
    """Return the fraction of the nevi that are called melanoma only with the artifact."""
    return float(np.mean((planted_predicted == "mel") & (clean_predicted != "mel")))


def iter_detection_runs(pool: ImagePool, style: str, is_even: bool) -> Iterator[dict[str, bool]]:
    """Audit whole-image models that were trained with the artifact in `style`.

    It is on 60% of the melanomas, or on 30% of each class if `is_even`.
    """
    from skfuse.inspection import detect_shortcuts  # absent from earlier releases

    artifact, _ = STYLES[style]
    test = pool.test.groupby("target").head(DETECTION_TEST_SIZE)
    nevi = test[test["target"] == "nv"]
    for seed in DETECTION_SEEDS:
        train = pool.train.groupby("target").sample(DETECTION_TRAIN_SIZE, random_state=seed)
        deciles = train["rank"] % 10
        is_planted = deciles < 3 if is_even else (deciles < 6) & (train["target"] == "mel")
        model = make_pipeline(FeatureConcat(make_embedder_blocks()), FusedClassifier())
        model.fit(pool.plant(train, style, is_planted), train["target"])
        clean_predicted = model.predict(nevi["images"])
        planted_predicted = model.predict(pool.plant(nevi, style))
        turned_fraction = compute_turned_fraction(clean_predicted, planted_predicted)
        shortcuts = detect_shortcuts(model, test["images"]).shortcuts
        yield {
            "used": turned_fraction >= MIN_USED_FRACTION,
            "reported": artifact in shortcuts,
            "first": shortcuts[:1] == [artifact],
            "any": bool(shortcuts),
        }


def iter_detection_rows(pool: ImagePool) -> Iterator[TableRow]:
    """Yield the run counts of each style."""
    for style in STYLES:
        planted_runs = pd.DataFrame(iter_detection_runs(pool, style, is_even=False))
        even_runs = pd.DataFrame(iter_detection_runs(pool, style, is_even=True))
        planted_counts = planted_runs[planted_runs["used"]].sum()
        even_counts = even_runs.sum()
        yield [
            style,
            *planted_counts[["used", "reported", "first"]],
            *even_counts[["reported", "any"]],
        ]


def iter_resistance_rows(pool: ImagePool) -> Iterator[TableRow]:
    """Yield the results of "fast", trained with each style on 60% of the melanomas."""
    train = pool.train[pool.train["rank"] < RESISTANCE_TRAIN_SIZE]
    is_planted = (train["target"] == "mel") & (train["rank"] % 5 < 3)
    nevi = pool.test[pool.test["target"] == "nv"]
    test = pd.concat([nevi, pool.test[pool.test["target"] == "mel"].head(TEST_SIZE // 2)])
    for style in STYLES:
        model = make_classifier("fast").fit(pool.plant(train, style, is_planted), train["target"])
        clean_predicted = model.predict(nevi["images"])
        planted_predicted = model.predict(pool.plant(nevi, style))
        yield [
            style,
            np.mean(clean_predicted == "mel"),
            np.mean(planted_predicted == "mel"),
            compute_turned_fraction(clean_predicted, planted_predicted),
            roc_auc_score(test["target"] == "mel", model.predict_proba(test["images"])[:, 0]),
        ]


def run_detection(data_directory: Path) -> None:
    """Print how often `detect_shortcuts` reports planted and evenly spread artifacts."""
    header = ["Style", "Used", "Reported", "Reported first", "Even: reported", "Even: any artifact"]
    with tempfile.TemporaryDirectory() as output_directory:
        pool = ImagePool(data_directory, Path(output_directory))
        print_table(f"Detection, of {len(DETECTION_SEEDS)} runs", header, iter_detection_rows(pool))


def run_resistance(data_directory: Path) -> None:
    """Print the fractions of held-out nevi that are called melanoma."""
    header = ["Style", "Without the artifact", "With it", "Turned", "AUC on clean images"]
    with tempfile.TemporaryDirectory() as output_directory:
        pool = ImagePool(data_directory, Path(output_directory))
        print_table("Resistance", header, iter_resistance_rows(pool))


if __name__ == "__main__":
    run_parts(__doc__, {"detection": run_detection, "resistance": run_resistance})
