"""Synthetic feature matrices and options that several test modules share."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from skfuse.evaluation import CalibratedClassifier

CLASSES = np.array(["bcc", "bkl", "mel", "nv"])
FAST_OPTIONS = {"groups": "independent", "n_resamples": 20}


def make_imbalanced_samples(sample_count, seed, frequencies=(0.1, 0.15, 0.15, 0.6), shift=0.0):
    """Return four features and labels from `CLASSES`. Class k has a high mean in column k."""
    rng = np.random.default_rng(seed)
    class_indices = rng.choice(4, sample_count, p=frequencies)
    X = 2 * np.eye(4)[class_indices] + rng.normal(size=(sample_count, 4)) + shift
    return X, CLASSES[class_indices]


def make_balanced_samples(labels, sample_count, seed):
    """Return eight features and cyclic `labels`. Label k has a high mean in column k."""
    class_indices = np.arange(sample_count) % len(labels)
    noise = np.random.default_rng(seed).normal(size=(sample_count, 8))
    return 2 * np.eye(8)[class_indices] + noise, np.array(labels)[class_indices]


def fit_calibrator(X, y, estimator=None, **parameters):
    model = CalibratedClassifier(estimator or LogisticRegression(), **parameters)
    return model.fit(X, y, groups="independent")


def make_sources(labels_by_source, sample_count=60):
    """Return features, labels and sources. Each label has a high mean in a column of its own."""
    all_labels = sorted({label for labels in labels_by_source.values() for label in labels})
    y = np.concatenate([np.resize(labels, sample_count) for labels in labels_by_source.values()])
    noise = np.random.default_rng(0).normal(size=(len(y), len(all_labels)))
    X = 2 * (y[:, None] == np.array(all_labels)) + noise
    return X, y, np.repeat(list(labels_by_source), sample_count)
