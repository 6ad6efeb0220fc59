"""Print errors and warnings."""

import sys
from typing import Literal


def print_diagnostic(severity: Literal["error", "warning"], message: object) -> None:
    """Print an error or a warning to stderr, on one line."""
    text = " ".join(str(message).split())
    print(f"skfuse: {severity}: {text}", file=sys.stderr)
