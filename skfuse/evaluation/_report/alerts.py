"""The warnings at the top of the report, and of an `Evaluation` in a notebook."""

from .._result.design import ExternalValidation
from .._result.evaluation import Evaluation
from .._result.methods_text import describe_familiarity, describe_label_mapping, describe_overlap


def list_alerts(evaluation: Evaluation) -> list[str]:
    """List the statements that qualify the scores. A count of zero gives none."""
    alerts = [] if evaluation.confounding is None else evaluation.confounding.warnings
    if any(describe_label_mapping(evaluation.labels)):
        alerts.append(
            "Classes were merged, or differ between the data and the model: see the table "
            '"Labels and classes".'
        )
    validation = evaluation._design.validation
    if isinstance(validation, ExternalValidation) and validation.excluded_count:
        alerts.append(describe_overlap(validation))
    predictions = evaluation._class_predictions
    familiarity = None if predictions is None else predictions.familiarity
    if familiarity is not None and (familiarity != "familiar").any():
        alerts.append(describe_familiarity(familiarity))
    return alerts
