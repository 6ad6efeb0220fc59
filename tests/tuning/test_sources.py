"""Fine-tuning on several sources and on coarse labels."""

import numpy as np
import pytest
import torch

from skfuse import FineTunedClassifier
from skfuse._fusion.training_labels import encode_training_labels
from skfuse._torch.device import resolve_device_config
from skfuse._tuning.training import ClassificationTask

# The classes are bkl, mel and nv. The clinic never uses bkl.
LABELS = np.repeat(["bkl", "mel", "nv", "benign", "mel", "nv"], 200)
SOURCES = np.repeat(["archive", "clinic"], [800, 400])
ARCHIVE_MEL = 200  # sample indices
ARCHIVE_BENIGN = 600
CLINIC_MEL = 800


def make_task(**target_params):
    labels = encode_training_labels(LABELS, np.ones(len(LABELS)), SOURCES, **target_params)
    device_config = resolve_device_config("cpu", "float32", training=True)
    return ClassificationTask(None, np.empty((len(LABELS), 0)), labels, None, device_config)


def compute_logit_gradient(sample_index, logit_values=(0.0, 0.0, 0.0)):
    """Return the gradient of one sample's loss with respect to its logits."""
    logits = torch.tensor([logit_values], requires_grad=True)
    pixels = torch.zeros(1, 3, 32, 32, dtype=torch.uint8)
    indices = torch.tensor([sample_index])
    make_task().compute_loss(lambda *_: logits, pixels, indices, (32, 32)).backward()
    return logits.grad[0]


def test_class_that_a_source_never_uses_gets_almost_no_gradient():
    assert compute_logit_gradient(CLINIC_MEL)[0] < 0.05 * compute_logit_gradient(ARCHIVE_MEL)[0]


def test_coarse_label_corrects_only_a_prediction_that_it_excludes():
    gradient_sizes = [
        float(compute_logit_gradient(ARCHIVE_BENIGN, logit_values).abs().max())
        for logit_values in (20 * np.eye(3)).tolist()
    ]
    np.testing.assert_allclose(gradient_sizes, [0, 1, 0], atol=1e-5)


def test_target_source_is_sampled_more_often():
    probabilities = make_task(target_source="clinic", target_weight=3).sampling_probabilities
    assert probabilities[CLINIC_MEL] == pytest.approx(3 * probabilities[ARCHIVE_MEL])


def test_fit_on_coarse_labels_predicts_only_subclasses(cnn, lesions):
    model = FineTunedClassifier(cnn, n_epochs=1, target_source="clinic", cache=False)
    model.fit(lesions.images[:6], LABELS[::200], sources=SOURCES[::200])
    assert model.classes_.tolist() == ["bkl", "mel", "nv"]
    np.testing.assert_allclose(model.class_counts_, [1 + 1 / 3, 2, 2 + 2 / 3])
