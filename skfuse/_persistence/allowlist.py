"""The classes and functions that a model file may reference. They are listed in trusted.toml."""

import sys
import tomllib
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib.resources import files
from itertools import takewhile

import numpy as np
from scipy import special

_KNOWN_LIBRARIES = ("skfuse", "sklearn", "imblearn", "numpy", "scipy")
_UFUNC_MODULES = {"numpy": np, "scipy.special": special}


def get_public_name(code: Callable[..., object]) -> str:
    """Return the full name of a class or function, through a public module if it has one."""
    for module_name, module in _UFUNC_MODULES.items():
        if getattr(module, code.__name__, None) is code:
            return f"{module_name}.{code.__name__}"
    full_name = f"{code.__module__}.{getattr(code, '__qualname__', code.__name__)}"
    if "<" in full_name:  # <lambda> or <locals>
        raise ValueError(
            f"Cannot save {full_name}: define functions with def, at a module's top level."
        )
    public_name = _strip_private_modules(full_name)
    module_name, _, attribute_name = public_name.rpartition(".")
    is_known_library = full_name.partition(".")[0] in _KNOWN_LIBRARIES
    if is_known_library and getattr(sys.modules.get(module_name), attribute_name, None) is code:
        return public_name
    return full_name


def get_allowlisted_name(name: str, *, is_called: bool = False) -> str | None:
    """Return `name` or its public form, whichever is allowlisted, or None. Nothing is imported.

    With `is_called`, only the constructors that loading may call are allowed.
    """
    public_name = _strip_private_modules(name)
    allowed_names = _read_allowlist("called")
    if not is_called:
        if _is_ufunc(public_name):
            return public_name
        allowed_names = allowed_names | _read_allowlist("restored")
    if name in allowed_names:
        return name
    return public_name if public_name in allowed_names else None


def find_untrusted_names(root_node: object, trusted: Sequence[str]) -> list[str]:
    """List the names in a model's nodes that are neither allowlisted nor in `trusted`."""
    trusted_names = set(trusted)
    trusted_names.update(
        _strip_private_modules(name) for name in trusted if name.startswith(_KNOWN_LIBRARIES)
    )
    untrusted_names = {
        name
        for name, is_called in set(_iter_references(root_node))
        if name not in trusted_names and not get_allowlisted_name(name, is_called=is_called)
    }
    return sorted(untrusted_names)


def _iter_references(node: object) -> Iterator[tuple[str, bool]]:
    """Yield each name in `node` and its descendants, and whether loading would call it."""
    if isinstance(node, dict):
        if "name" in node:
            yield node["name"], node["kind"] in ("call", "method")
        node = list(node.values())
    if isinstance(node, list):
        for child_node in node:
            if isinstance(child_node, dict | list):
                yield from _iter_references(child_node)


def _is_ufunc(name: str) -> bool:
    module_name, _, attribute_name = name.rpartition(".")
    if module_name not in _UFUNC_MODULES:
        return False
    # Unlike `getattr`, `vars` triggers no lazy import of a submodule.
    return isinstance(vars(_UFUNC_MODULES[module_name]).get(attribute_name), np.ufunc)


def _strip_private_modules(name: str) -> str:
    """Convert a name such as "sklearn.svm._classes.SVC" to "sklearn.svm.SVC"."""
    *module_names, attribute_name = name.split(".")
    public_modules = takewhile(lambda module_name: not module_name.startswith("_"), module_names)
    return ".".join([*public_modules, attribute_name])


@cache
def _read_allowlist(section: str) -> frozenset[str]:
    """Return the full names in the "restored" or the "called" section of trusted.toml."""
    toml_text = files(__package__).joinpath("trusted.toml").read_text("utf-8")
    names_by_module = tomllib.loads(toml_text)[section]
    return frozenset(
        f"{module_name}.{name}"
        for module_name, names in names_by_module.items()
        for name in names.split()
    )
