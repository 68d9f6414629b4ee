"""Transforms, one to a module. Each matches, checks, and only then changes anything."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING

from onnxlens.api import hookimpl

if TYPE_CHECKING:
    from onnxlens.api import Transform

_MODULES = """
    conv_transpose ends fix_shapes fp16 fp32 free_batch gelu hard_sigmoid layernorm matmul nan_guards one_dimensional
    pad quantize resize retarget shrinking simplify sparse strip transformer wrap_fp16
"""


@hookimpl
def onnxlens_transforms() -> Iterator[Transform]:
    for module in _MODULES.split():
        yield from import_module(f"{__name__}.{module}").TRANSFORMS
