"""Asking the installed ONNX Runtime to run nodes one at a time, for operands that a kernel refuses only in a run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from math import prod

import numpy as np
from onnx import GraphProto, ModelProto, helper, numpy_helper

from onnxlens.algebra.dims import is_static
from onnxlens.model.dtypes import dtype_code, numpy_dtype
from onnxlens.reporting.lint_rule import Fault
from onnxlens.runtime.hosted import LoneNode
from onnxlens.runtime.session import Remote
from onnxlens.shapes.steps import Step
from onnxlens.shapes.tensor import Tensor
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import SizeError

_MAX_ELEMENTS = 1 << 22  # in all of a node's operands and results
_MAX_NODE_BYTES = 1 << 16
_MAX_INDICES = 1 << 16
_FILLED_TYPES = ("bool", "float16", "float32", "float64", "int8", "uint8")  # any contents do for these
_INDEX_TYPES = ("int32", "int64")
_CHECKED_BY_SHAPE_RULES = "Add Cast Concat Constant ConstantOfShape Div Gemm MatMul Mul Sub Transpose Where".split()
_MADE_FOR_ONE_CPU = "com.microsoft.nchwc"
_FIRST_IR_WITHOUT_WEIGHT_INPUTS = 4


def run_faults(model: SizedModel, trial: Remote) -> Iterator[Fault]:
    """The nodes of the main graph that fail at small, usual and large sizes alike. Of like nodes, the first."""
    failures: dict[int, str] | None = None
    for sized in _at_several_sizes(model):
        steps = [step for step in sized.inference.body.steps if failures is None or step.node.index in failures]
        lone = {each: step.node.index for step in reversed(steps) if (each := _alone(sized, step))}
        reasons = trial.call("failures", list(lone))
        failures = {index: reason for index, reason in zip(lone.values(), reasons, strict=True) if reason}
        if not failures:
            return
    for node in model.view.graph.nodes:
        if failures and node.index in failures:
            reason = failures[node.index]
            yield Fault(f"The model loads, but this {node.op[1]} fails on every input: {reason}.", node.name)


def _at_several_sizes(model: SizedModel) -> Iterator[SizedModel]:
    usual = model.input_sizes
    if not usual:
        yield model
        return
    small = {name: size for name, size in next(model.small_sizes()).items() if name in usual}
    for sizes in small, usual, {name: 2 * size for name, size in usual.items()}:
        with suppress(SizeError):
            sized = model.at(model.sizes.with_dims(sizes))
            _ = sized.inference
            yield sized


def _alone(model: SizedModel, step: Step) -> LoneNode | None:
    """None if it would take long, or if contents that are not known may decide whether it runs."""
    node = step.node
    if not _may_fail(step) or node.proto.ByteSize() > _MAX_NODE_BYTES:
        return None
    shapes = [tensor.shape for tensor in (*step.view.inputs, *step.view.outputs) if tensor]
    if not all(shape is not None and is_static(shape) for shape in shapes):
        return None
    if sum(prod(shape or ()) for shape in shapes) > _MAX_ELEMENTS:
        return None
    graph = GraphProto(name="alone")
    copy = graph.node.add(op_type=node.op[1], domain=node.op[0], attribute=node.attributes)
    fed = []
    for index, tensor in enumerate(step.view.inputs):
        name = f"input{index}" if tensor else ""
        copy.input.append(name)
        if tensor is None:
            continue
        shape = tuple(map(int, tensor.shape or ()))
        if (contents := _contents(model, tensor)) is not None:
            graph.initializer.append(numpy_helper.from_array(contents, name))
        elif tensor.dtype in _FILLED_TYPES:
            graph.input.append(helper.make_tensor_value_info(name, dtype_code(tensor.dtype), shape))
            fed.append((name, tensor.dtype, shape))
        else:
            return None
    copy.output.extend(name and f"output{index}" for index, name in enumerate(node.outputs))
    for name in filter(None, copy.output):
        graph.output.add(name=name)
    source = model.view.model.proto
    ir_version = max(source.ir_version, _FIRST_IR_WITHOUT_WEIGHT_INPUTS)
    proto = ModelProto(graph=graph, ir_version=ir_version, opset_import=source.opset_import)
    return LoneNode(proto.SerializeToString(), tuple(fed))


def _may_fail(step: Step) -> bool:
    domain, op_type = step.node.op
    has_settings = len(step.node.inputs) > 1 or bool(step.node.attributes)
    return has_settings and not step.bodies and op_type not in _CHECKED_BY_SHAPE_RULES and domain != _MADE_FOR_ONE_CPU


def _contents(model: SizedModel, tensor: Tensor) -> np.ndarray | None:
    """Those of indices, and of short operands such as a Resize's scales."""
    if tensor.dtype not in (*_FILLED_TYPES, *_INDEX_TYPES):
        return None
    if tensor.value is not None and all(isinstance(element, int | float) for element in tensor.value.flat):
        return tensor.value.astype(numpy_dtype(tensor.dtype))
    if tensor.weight and tensor.dtype in _INDEX_TYPES and prod(tensor.weight.shape) <= _MAX_INDICES:
        return model.view.model.array(tensor.weight.proto)
    return None
