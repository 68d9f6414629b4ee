"""The built-in tables, with the predicates that they name."""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

import onnxlens_supported_ops
from onnxlens.api import ProviderTable
from onnxlens_builtin.providers import common


def read_table(name: str, *modules: ModuleType) -> ProviderTable:
    """The table may name the shared predicates, and those of these modules."""
    predicates = {key: function for module in (common, *modules) for key, function in _predicates(module)}
    return ProviderTable.read(Path(onnxlens_supported_ops.__file__).with_name(f"{name}.toml"), predicates)


def _predicates(module: ModuleType) -> Iterator[tuple[str, Callable[..., str | None]]]:
    """The public functions that a module defines, and that take a node and options."""
    for name, function in inspect.getmembers(module, inspect.isfunction):
        is_own = function.__module__ == module.__name__ and not name.startswith("_")
        if is_own and list(inspect.signature(function).parameters) == ["node", "options"]:
            yield name, function
