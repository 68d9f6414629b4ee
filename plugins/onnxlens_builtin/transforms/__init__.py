"""Transforms, one to a module. Each matches, checks, and only then changes anything."""

from collections.abc import Iterator
from importlib import import_module

from onnxlens.api import Transform, hookimpl

_MODULES = """
    conv_transpose fix_shapes fp16 gelu hard_sigmoid layernorm matmul one_dimensional pad quantize sparse wrap_fp16
"""


@hookimpl
def onnxlens_transforms() -> Iterator[Transform]:
    for module in _MODULES.split():
        yield from import_module(f"{__name__}.{module}").TRANSFORMS
