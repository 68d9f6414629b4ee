"""Classes of kernels for ONNX Runtime's CPU provider, with the graphs that calibrate them."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING

from onnxlens.api import hookimpl

if TYPE_CHECKING:
    from onnxlens.api import LatencyModel


@hookimpl
def onnxlens_latency_models() -> Iterator[LatencyModel]:
    for family in "networks", "products", "convolutions", "elementwise":
        yield from import_module(f"{__name__}.{family}").CLASSES
