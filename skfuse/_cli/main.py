"""The entry point. NumPy, scikit-learn and torch are imported only when a command runs."""

import gc
import pkgutil
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout

from .._utils.overwrite_guard import protect_inputs
from .messages import print_diagnostic
from .parser import make_parser


def run_process() -> int:
    """Configure the interpreter for the command line, and run `main`."""
    # With the default thresholds, garbage collection adds about a second to importing torch.
    gc.set_threshold(100_000, 50, 100)
    warnings.showwarning = _print_warning
    exit_status = main()
    # Freezing spares the interpreter its final collections of all imported modules, but Triton,
    # which torch can import, would then report its uncollected bindings as leaks.
    if "triton" not in sys.modules:
        gc.freeze()
    return exit_status


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return the exit status."""
    arguments = make_parser().parse_args(argv)
    try:
        return _run_command(arguments)
    except (FloatingPointError, OSError, RuntimeError, ValueError) as error:
        print_diagnostic("error", error)
        return 1
    except KeyboardInterrupt:
        print("skfuse: interrupted; run the same command again to resume.", file=sys.stderr)
        return 130


def _print_warning(message: Warning | str, *_: object, **__: object) -> None:
    print_diagnostic("warning", message)


def _run_command(arguments: Namespace) -> int:
    from .outputs import check_outputs, is_stdout_an_output  # imports NumPy

    handler = pkgutil.resolve_name(f"skfuse._cli.{arguments.handler}")
    message_stream = sys.stderr if is_stdout_an_output(arguments) else sys.stdout
    with protect_inputs(), redirect_stdout(message_stream):
        check_outputs(arguments)
        return handler(arguments)
