"""Checkers for NNAPI and CoreML: tables in onnxlens_supported_ops, and predicates for what is irregular."""

from collections.abc import Iterator

from onnxlens.api import EpChecker, hookimpl


@hookimpl
def onnxlens_ep_checkers() -> Iterator[EpChecker]:
    from onnxlens_builtin.providers.coreml import checker as coreml
    from onnxlens_builtin.providers.nnapi import checker as nnapi

    yield nnapi.checker()
    yield coreml.checker("coreml-neuralnetwork")
    yield coreml.checker("coreml-mlprogram")
