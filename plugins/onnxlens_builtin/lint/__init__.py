"""The rules of `onnxlens lint`, in the order in which their faults are best mended."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING

from onnxlens.api import hookimpl

if TYPE_CHECKING:
    from onnxlens.api import LintRule

_MODULES = "validity training fixed_size mixing false_shape weights waste paths runtime"


@hookimpl
def onnxlens_lint_rules() -> Iterator[LintRule]:
    for module in _MODULES.split():
        yield from import_module(f"{__name__}.{module}").RULES
