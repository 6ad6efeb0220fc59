"""Define the commands and their options. Only the standard library may be imported here."""

from .commands import make_parser

__all__ = ["make_parser"]
