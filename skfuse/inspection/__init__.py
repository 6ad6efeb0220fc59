"""Audits of a model and its data: shortcuts, label errors and similar cases."""

from ._label_issues import find_label_issues
from ._shortcuts.audit import ShortcutAudit
from ._shortcuts.detection import detect_shortcuts
from ._similar_image_display import SimilarImageDisplay
from ._similar_images import SimilarImageIndex

__all__ = [
    "ShortcutAudit",
    "SimilarImageDisplay",
    "SimilarImageIndex",
    "detect_shortcuts",
    "find_label_issues",
]
