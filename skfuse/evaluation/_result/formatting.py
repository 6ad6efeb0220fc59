"""Format metric names, class names, counts and lists for the report."""

from collections.abc import Iterable

from ..._labels.taxonomy import get_diagnosis_code, get_display_name

_METRIC_DISPLAY_NAMES = {
    "auc": "AUC",
    "dice": "Dice score",
    "f1": "F1",
    "jaccard": "Jaccard index",
    "npv": "NPV",
    "partial_auc": "partial AUC",
    "ppv": "PPV",
    "thresholded_jaccard": "thresholded Jaccard",
}


def format_metric(metric: str, is_overall: bool = False) -> str:
    """Return the display name of `metric`. An overall AUC or F1 is a mean over the classes."""
    display_name = _METRIC_DISPLAY_NAMES.get(metric, metric.replace("_", " "))
    return f"mean {display_name}" if is_overall and metric in ("auc", "f1") else display_name


def format_class_name(label: object) -> str:
    """Return the capitalized name of a known diagnosis, or any other `label` unchanged."""
    if get_diagnosis_code(label) is None:
        return str(label)
    return capitalize_first(get_display_name(label))


def format_class_title(label: object) -> str:
    """Return `format_class_name`, followed by `label` if that differs, as in "Melanoma (mel)"."""
    is_full_name = str(label).casefold().replace("_", " ") == get_display_name(label).casefold()
    if is_full_name or get_diagnosis_code(label) is None:
        return format_class_name(label)
    return f"{format_class_name(label)} ({label})"


def capitalize_first(text: str) -> str:
    """Convert the first letter to upper case. Unlike `str.capitalize`, keep the others."""
    return text[:1].upper() + text[1:]


def format_count(count: int, noun: str) -> str:
    """Return, for example, "1 image" or "1,200 images"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_list(items: Iterable[str]) -> str:
    """Join `items` as in "a, b and c"."""
    texts = list(items)
    if len(texts) < 2:
        return "".join(texts)
    return f"{', '.join(texts[:-1])} and {texts[-1]}"
