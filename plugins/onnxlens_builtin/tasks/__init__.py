"""What models' answers are, and how two answers are scored."""

from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING

from onnxlens.api import hookimpl

if TYPE_CHECKING:
    from onnxlens.api import Task

_MODULES = "classes detection embedding generation ranking spans tags transcript values"


@hookimpl
def onnxlens_tasks() -> Iterator["Task"]:
    for name in _MODULES.split():
        yield from import_module(f"{__name__}.{name}").TASKS
