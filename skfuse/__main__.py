"""Entry point of ``python -m skfuse``."""

from ._cli.main import run_process

raise SystemExit(run_process())
