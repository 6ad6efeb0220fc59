"""Write the predictions in the format of an ISIC challenge."""

from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.base import BaseEstimator

from ..._labels.mapping import resolve_label_map, translate_labels
from ..._screening.screening import transform_to_final_step
from ...evaluation import CalibratedClassifier
from ...io import write_isic_classification
from ..messages import print_diagnostic
from ..model_input import ModelInput
from .samples import PredictionSamples


def write_submission(model: BaseEstimator, samples: PredictionSamples, arguments: Namespace) -> int:
    """Write a row for every sample, or nothing, since the challenges reject an incomplete file."""
    if samples.error_messages:
        for message in samples.error_messages:
            print_diagnostic("error", message)
        print("Wrote nothing")
        return 1
    challenge = arguments.submission
    identifiers = samples.identifiers if challenge == "milk10k" else samples.identifiers.iloc[:, 0]
    model_classes = np.asarray(model.classes_).tolist()
    new_names = resolve_label_map(dict(arguments.map), [], model_classes)
    class_names = translate_labels(model_classes, new_names)

    with TemporaryDirectory() as directory:  # rejects invalid ids or classes before predicting
        placeholder_scores = np.ones((len(identifiers), len(class_names)))
        trial_path = Path(directory, "submission.csv")
        write_isic_classification(
            trial_path, identifiers, placeholder_scores, class_names, challenge=challenge
        )
    scores = _predict_scores(model, samples.X)
    write_isic_classification(
        arguments.output, identifiers, scores, class_names, challenge=challenge
    )
    print(f"Wrote {len(scores):,} rows for {challenge} to {arguments.output}")
    return 0


def _predict_scores(model: BaseEstimator, X: ModelInput) -> np.ndarray:
    """Return scores in [0, 1] that suit the challenges' metrics, which weight classes equally."""
    classifier, features = transform_to_final_step(model, X)
    if not isinstance(classifier, CalibratedClassifier):
        return classifier.predict_proba(features)
    if classifier.class_thresholds is not None:
        return classifier.predict_scores(features)
    # Calibrated probabilities follow the class frequencies, so their maximum favors common classes.
    scores = classifier.predict_proba(features) / classifier._get_class_divisors()
    return scores / scores.sum(axis=1, keepdims=True)
