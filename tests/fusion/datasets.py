"""Synthetic features with a block that depends on the class and one that depends on the source."""

import numpy as np
import pandas as pd

CLASSES = ["bkl", "mel", "nv"]


def make_source(class_sizes, camera=0.0, seed=0):
    """Return a frame and labels. `class_sizes` follows `CLASSES`; `camera` shifts one block."""
    rng = np.random.default_rng(seed)
    class_indices = np.repeat(np.arange(len(CLASSES)), class_sizes)
    values = rng.normal(size=(len(class_indices), 6))
    values[:, :3] += 2 * np.eye(3)[class_indices]
    values[:, 3:] += camera
    columns = [f"{block}__{index}" for block in ("lesion", "camera") for index in range(3)]
    return pd.DataFrame(values, columns=columns), np.array(CLASSES, object)[class_indices]


def join_sources(**datasets):
    """Return the frame, the labels and the sources of several results of `make_source`."""
    frames, label_arrays = zip(*datasets.values(), strict=True)
    sources = np.repeat(list(datasets), [len(frame) for frame in frames])
    return pd.concat(frames, ignore_index=True), np.concatenate(label_arrays), sources
