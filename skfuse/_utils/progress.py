"""Progress bars."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm

_DISPLAY_DELAY_SECONDS = 2
_INTERACTIVE_REFRESH_SECONDS = 0.2
_LOG_REFRESH_SECONDS = 10

_is_suppressed = ContextVar("is_suppressed", default=False)


def make_progress_bar(
    total: int, label: str, verbose: bool, *, unit: str = "image", initial_count: int = 0
) -> tqdm:
    """Return a bar from `initial_count` to `total`, shown after `_DISPLAY_DELAY_SECONDS`."""
    from tqdm.auto import tqdm

    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    is_interactive = is_terminal or "ipykernel" in sys.modules
    return tqdm(
        total=total,
        initial=initial_count,
        desc=label,
        unit=unit,
        delay=_DISPLAY_DELAY_SECONDS,
        mininterval=_INTERACTIVE_REFRESH_SECONDS if is_interactive else _LOG_REFRESH_SECONDS,
        disable=not verbose or _is_suppressed.get(),
    )


@contextmanager
def suppress_progress_bars() -> Iterator[None]:
    """Disable the progress bars that are created inside the `with` block."""
    token = _is_suppressed.set(True)
    try:
        yield
    finally:
        _is_suppressed.reset(token)
