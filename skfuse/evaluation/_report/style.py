"""Settings and label formatting that all figures share."""

from textwrap import wrap
from typing import Any

from .._result.formatting import format_class_name

# Without these, matplotlib would parse a label such as "$5 to $10" as a formula.
PLAIN_TEXT_PARAMS: Any = {"text.parse_math": False, "text.usetex": False}
CURVE_COLOR = "#1f5fa8"
BASELINE_STYLE: dict[str, Any] = {"color": "gray", "linewidth": 0.8}


def wrap_label(text: str, width: int) -> str:
    """Wrap `text` to at most three lines. The end is kept, since long names often differ there."""
    lines = wrap(text, width)
    if len(lines) > 3:
        lines = [lines[0], f"{lines[1]}...", lines[-1]]
    return "\n".join(lines)


def wrap_class_name(label: object, width: int) -> str:
    """Return the display name of the class `label`, wrapped to `width` characters."""
    return wrap_label(format_class_name(label), width)
