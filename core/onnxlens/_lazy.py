"""Exports that are imported on first use, so that a command loads only what it needs."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def lazy_exports(facade: str, homes: Mapping[str, str]) -> tuple[list[str], Callable[[str], Any]]:
    """A module's `__all__` and `__getattr__`, from the names that each onnxlens module gives it."""
    home_of = {name: module for module, names in homes.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in home_of:
            raise AttributeError(f"module {facade!r} has no attribute {name!r}")
        found = getattr(import_module(f"onnxlens.{home_of[name]}"), name)
        setattr(sys.modules[facade], name, found)
        return found

    return sorted(home_of), find
