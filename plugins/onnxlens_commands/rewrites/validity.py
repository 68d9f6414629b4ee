"""onnx's plain checker, on a model whose weights are on disk."""

from __future__ import annotations

import re

import onnx
from onnx import TensorProto

from onnxlens.model.graph import OpKey, op_key
from onnxlens.model.protos import graphs_in, stored_tensors
from onnxlens.model.save import copy_of
from onnxlens.model.storage import Model, dense_parts
from onnxlens.support.errors import first_line

_RUNTIME_OPS = "onnxlens.runtime"


def new_checker_error(before: Model, after: Model) -> str | None:
    """What the checker says of `after`, unless it says the like of `before` too."""
    ops = {op_key(node) for graph in graphs_in(before.proto.graph) for node in graph.node}
    foreign = {op for op in ops if not op[0] and not onnx.defs.has(op[1])}
    error = _checker_error(after, foreign)
    return None if error is None or _kind(error) == _kind(_checker_error(before, foreign) or "") else error


def _kind(error: str) -> str:
    return re.split(r"['\"(:]", error)[0]


def _checker_error(model: Model, foreign: set[OpKey]) -> str | None:
    proto = copy_of(model).proto
    for tensor in stored_tensors(proto):
        for part in (part for part in dense_parts(tensor) if part.data_location == TensorProto.EXTERNAL):
            if part is tensor:
                del part.external_data[:]
                part.external_data.add(key="location", value="#")  # tells the checker not to look
            else:
                part.CopyFrom(model.filled(part))
    # The checker stops at its first error, so ONNX Runtime's ops in the default domain would hide any other.
    proto.opset_import.add(domain=_RUNTIME_OPS, version=1)
    for node in (node for graph in graphs_in(proto.graph) for node in graph.node):
        if op_key(node) in foreign:
            node.domain = _RUNTIME_OPS
    try:
        onnx.checker.check_model(proto)
    except onnx.checker.ValidationError as error:
        return first_line(error)
    return None
