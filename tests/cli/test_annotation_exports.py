"""The commands on exports whose masks are JSON annotations."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from skfuse._cli.main import main

IMAGE_COUNT = 4


@pytest.fixture
def coco_export(lesions, tmp_path, monkeypatch):
    """Write CVAT's COCO layout with uncompressed RLE, and an overlay of each image."""
    monkeypatch.chdir(tmp_path)
    root = Path("export")
    for name in ("images/default", "annotations", "Visualization"):
        (root / name).mkdir(parents=True)
    images = []
    annotations = []
    for index in range(IMAGE_COUNT):
        name = f"{index}.png"
        Image.fromarray(lesions.images[index]).save(root / "images/default" / name)
        Image.fromarray(lesions.images[index] // 2).save(root / "Visualization" / name)
        mask = lesions.masks[index]
        run_starts = np.flatnonzero(np.diff(mask.ravel(order="F"), prepend=False))
        counts = np.diff([0, *run_starts, mask.size]).tolist()
        images.append({"id": index, "file_name": name})
        annotations.append(
            {"image_id": index, "segmentation": {"size": mask.shape, "counts": counts}}
        )
    document = {"images": images, "annotations": annotations}
    (root / "annotations/instances_default.json").write_text(json.dumps(document))
    return str(root)


def test_evaluate_scores_coco_masks(coco_export):
    options = ["--pretrained", "--epochs", "0", "--independent", "--folds", "2"]
    assert main(["evaluate", coco_export, *options]) == 0


def test_segmenter_trains_on_coco_masks(coco_export):
    assert main(["train", coco_export, "--segmenter", "--pretrained", "--epochs", "1"]) == 0


def test_segment_skips_overlays(coco_export):
    assert main(["segment", coco_export]) == 0
    assert len(pd.read_csv("masks/measurements.csv")) == IMAGE_COUNT
