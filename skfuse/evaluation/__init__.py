"""Cross-validation, external validation, model comparison, calibration and reports."""

from ._ablation import fusion_verdict
from ._audit import audit_split
from ._calibration.classifier import CalibratedClassifier
from ._calibration.recalibration import recalibrate
from ._compare import compare
from ._compare_sources import compare_sources
from ._evaluate import evaluate
from ._report.export import export_report
from ._report.html import write_report
from ._result.evaluation import Evaluation
from ._statistics.scores import score_predictions
from ._validate import validate

__all__ = [
    "CalibratedClassifier",
    "Evaluation",
    "audit_split",
    "compare",
    "compare_sources",
    "evaluate",
    "export_report",
    "fusion_verdict",
    "recalibrate",
    "score_predictions",
    "validate",
    "write_report",
]
