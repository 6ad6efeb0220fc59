"""Type aliases for the contents of a model file."""

from typing import Any

# A JSON object with a "kind". docs/sharing.md lists the kinds and their fields.
type Node = dict[str, Any]

# An object's attributes, by name.
type State = dict[str, Any]
