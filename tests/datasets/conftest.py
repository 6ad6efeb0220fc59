import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def write_images(tmp_path):
    """Return a function that writes distinct images, masks and metadata.csv to a directory.

    `names` and `masks` are relative paths, separated by spaces. The function returns the directory.
    """

    def write_files(names="a.jpg b.jpg c.jpg d.jpg", table=None, *, masks="", root_name="photos"):
        root = tmp_path / root_name
        mask_names = masks.split()
        for name in [*names.split(), *mask_names]:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            rng = np.random.default_rng(list(f"{root_name}/{name}".encode()))
            noise = rng.integers(256, size=(16, 16, 3), dtype=np.uint8)
            pixels = np.tri(16, dtype=bool) if name in mask_names else noise
            Image.fromarray(pixels).save(root / name, "PNG")
        if table:
            (root / "metadata.csv").write_text(table, encoding="utf-8")
        return root

    return write_files
