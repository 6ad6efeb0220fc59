"""Sphinx configuration. Build with ``sphinx-build -W -c docs . build/manual``.

The source directory is the repository root, so a relative link resolves to the same file in the
built manual as on a code host. The build needs no network access.
"""

import inspect
import pkgutil
from importlib import import_module, metadata

from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import logging

import skfuse

logger = logging.getLogger(__name__)

project = "skfuse"
release = metadata.version("skfuse")

extensions = ["sphinx.ext.autodoc", "myst_parser", "numpydoc"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**"]
exclude_patterns = [".*", "build", "shared"]

myst_heading_anchors = 3
smartquotes = False  # would turn "--flag" into a dash, and alter quoted parameter values
default_role = "py:obj"

# With "members", automodule documents the names in a module's __all__.
autodoc_default_options = {"members": True, "undoc-members": True, "inherited-members": True}
autodoc_typehints = "none"  # the docstrings give the types
numpydoc_show_class_members = False

html_show_copyright = False
html_show_sourcelink = False
html_theme_options = {"page_width": "1200px", "sidebar_width": "260px", "body_max_width": "none"}


def skip_class_member(
    app: Sphinx, scope: str, name: str, member: object, skip: bool, options: object
) -> bool | None:
    """Skip the members of a class, except for the methods that skfuse defines.

    Attributes are listed in the class docstring. Docstrings inherited from scikit-learn refer to
    its own manual. Returning None keeps autodoc's decision.
    """
    if scope == "module":
        return None
    module_name = getattr(member, "__module__", None) or ""
    if inspect.isroutine(member) and module_name.startswith("skfuse."):
        return None
    return True


def check_public_names(app: Sphinx, environment: BuildEnvironment) -> None:
    """Warn about each name in a public module's `__all__` that the API reference lacks."""
    submodule_names = [module.name for module in pkgutil.iter_modules(skfuse.__path__)]
    public_names = [f"skfuse.{name}" for name in submodule_names if not name.startswith("_")]
    documented_names = environment.domains.python_domain.objects
    for module_name in ["skfuse", *public_names]:
        for name in import_module(module_name).__all__:
            if f"{module_name}.{name}" not in documented_names:
                logger.warning("%s is missing from docs/api/%s.rst", name, module_name)


def setup(app: Sphinx) -> None:
    """Register the event handlers."""
    app.connect("autodoc-skip-member", skip_class_member)
    app.connect("env-check-consistency", check_public_names)
