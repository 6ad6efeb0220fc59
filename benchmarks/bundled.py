"""Train the bundled segmenter by knowledge distillation, on ISIC 2017's training split only.

The teacher is the default segmenter. The student's targets are a mixture of the teacher's
probabilities and the ground-truth masks. It overwrites skfuse/_segmentation/isic2017.safetensors.
"""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from skfuse import HybridSegmenter
from skfuse._duplicates.fingerprint_recorder import compute_fingerprints
from skfuse._images.decoding import resize_image
from skfuse._images.references import as_refs
from skfuse._segmentation.dataset import MaskedImages
from skfuse._segmentation.pretrained import write_bundle

from .common import run_parts
from .isic2017 import fit_segmenter, load_isic_split, print_history

STUDENT_PARAMS: dict[str, Any] = {
    "cnn_name": "mobilenetv4_conv_small.e2400_r224_in1k",
    "vit_depth": 3,
    "image_size": (128, 160),
}
EPOCH_COUNT = 40
TEACHER_WEIGHT = 0.7
# Stored in the bundle, for `HybridSegmenter.pretrained().fit` on a few masks.
FINE_TUNING_PARAMS = {"n_epochs": 20, "learning_rate": 1e-3}


class DistillationDataset(MaskedImages):
    """A training set whose masks are mixed with the teacher's probabilities."""

    teacher_probabilities: ClassVar[list[np.ndarray]]  # one map per image, at the student's size

    def mask(self, index: int) -> np.ndarray:
        """Return a soft mask as uint8, with 255 for certain lesion."""
        teacher_term = TEACHER_WEIGHT * 255 * self.teacher_probabilities[index]
        ground_truth_term = (1 - TEACHER_WEIGHT) * super().mask(index)
        return np.rint(teacher_term + ground_truth_term).astype(np.uint8)


class StudentSegmenter(HybridSegmenter):
    """A segmenter that trains on a `DistillationDataset`."""

    _masked_images = DistillationDataset


def train_bundle(data_directory: Path) -> None:
    """Train the teacher and the student, resuming from the cache, and write the bundle."""
    train_images = load_isic_split(data_directory, "train").images
    teacher = fit_segmenter(HybridSegmenter(), data_directory).set_params(average_flips=True)
    DistillationDataset.teacher_probabilities = [
        resize_image(probabilities, STUDENT_PARAMS["image_size"])
        for probabilities in teacher.predict_proba(train_images)
    ]
    student = StudentSegmenter(**STUDENT_PARAMS, n_epochs=EPOCH_COUNT)
    fit_segmenter(student, data_directory)
    print_history(student)
    metadata = {
        "parameters": STUDENT_PARAMS | FINE_TUNING_PARAMS,
        "architecture": student._architecture,
    }
    fingerprints = compute_fingerprints(as_refs(train_images), cache=True)
    write_bundle(metadata, student.weights_, fingerprints)


PARTS = {"train": train_bundle}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
