"""Checkers for NNAPI, CoreML, WebGPU and QNN. Their tables are in onnxlens_supported_ops."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from onnxlens.api import hookimpl

if TYPE_CHECKING:
    from onnxlens.api import EpChecker


@hookimpl
def onnxlens_ep_checkers() -> Iterator[EpChecker]:
    from onnxlens_builtin.providers import qnn, webgpu
    from onnxlens_builtin.providers.coreml import checker as coreml
    from onnxlens_builtin.providers.nnapi import checker as nnapi

    yield nnapi.checker()
    yield coreml.checker("coreml-neuralnetwork")
    yield coreml.checker("coreml-mlprogram")
    yield webgpu.checker()
    yield qnn.checker()
