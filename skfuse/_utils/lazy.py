"""Defer the import of torch, timm, Numba and OpenCV until an estimator needs them."""

from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Any


class LazyModule:
    """Proxy that calls `import_module(name, package)` on the first attribute access."""

    def __init__(self, name: str, package: str | None = None) -> None:
        self._module_name = name
        self._package_name = package

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # doctest and pickle probe every global for such names
            raise AttributeError(name)
        return getattr(self._module, name)

    @cached_property
    def _module(self) -> ModuleType:
        return import_module(self._module_name, self._package_name)


cv2 = LazyModule("cv2")
