"""Classify images with a file from `skfuse.export_onnx`, without skfuse or torch.

pip install onnxruntime numpy pillow
python predict_onnx.py model.onnx lesion.jpg
"""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads this when it is imported

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def read_image(path: str) -> np.ndarray:
    """Return the upright RGB pixels of an 8-bit sRGB file, at their original size."""
    with Image.open(path) as image:
        return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))


model_path, *image_paths = sys.argv[1:]
session = onnxruntime.InferenceSession(model_path)
metadata = session.get_modelmeta().custom_metadata_map
classes = json.loads(metadata["classes"])
familiarity_levels = json.loads(metadata["familiarity_levels"])

for image_path in image_paths:
    [probabilities], [class_index], [distance], [level_index] = session.run(
        ["probabilities", "predicted", "distance", "familiarity"],
        {"images": read_image(image_path)[None]},
    )
    familiarity = familiarity_levels[level_index]
    result = f"{classes[class_index]}, probability {probabilities[class_index]:.3f}"
    if familiarity == "unfamiliar":
        result = "no prediction"  # the image is out-of-distribution
    print(f"{image_path}: {result} ({familiarity}, distance {distance:.2f})")
