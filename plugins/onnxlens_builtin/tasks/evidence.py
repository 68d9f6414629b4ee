"""What a model's files and its graph say of its outputs."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
from onnx import NodeProto

from onnxlens.api import Array, Run, TaskTarget, attributes, is_mask

CONFIG = "config.json"
GRAPH = "the graph"
METADATA = "its metadata"
NAME = "its name"

_RESHAPING = {"Cast", "DequantizeLinear", "Flatten", "Identity", "QuantizeLinear", "Reshape", "Squeeze", "Unsqueeze"}
_CONVOLUTIONS = {"Conv", "ConvInteger", "ConvTranspose", "FusedConv", "QLinearConv"}
_PRODUCTS = {"FusedGemm", "FusedMatMul", "Gemm", "MatMul", "MatMulInteger", "MatMulNBits"}
_KEEPING_AXES = {"Add", "Cast", "Div", "Identity", "Mul", "Resize", "Sigmoid", "Sub", "Transpose", "Upsample"}
_COLOURS = 1, 3, 4


def floats(target: TaskTarget, rank: int | None = None) -> Iterator[tuple[str, Array]]:
    """The outputs that are floats, or those of one rank, as they are for the first sample."""
    for name, array in target.first.outputs.items():
        if array.dtype.kind == "f" and rank in (None, array.ndim):
            yield name, array


def problem_type(target: TaskTarget) -> object:
    """What config.json says that a classification head was trained for, such as "regression"."""
    return target.settings(CONFIG).get("problem_type")


def is_head(target: TaskTarget, name: str, *kinds: str) -> bool:
    """Whether config.json names such an architecture as "ForTokenClassification", and this output is its logits."""
    architectures = target.settings(CONFIG).get("architectures")
    is_main = target.first_name(name) == "logits" or len(target.model.proto.graph.output) == 1
    if not (is_main and isinstance(architectures, list)):
        return False
    return any(kind in str(each) for each in architectures for kind in kinds)


def class_names(target: TaskTarget) -> dict[int, str]:
    """From config.json, or from the metadata that Ultralytics writes."""
    with suppress(AttributeError, SyntaxError, ValueError):
        named = target.settings(CONFIG).get("id2label") or ast.literal_eval(target.metadata.get("names", "{}"))
        return {int(number): str(name) for number, name in named.items()}
    return {}


def last_op(target: TaskTarget, name: str) -> str:
    """The last before an output that does more than reshape it."""
    makers = _makers(target)
    while (node := makers.get(name)) and node.op_type in _RESHAPING:
        name = node.input[0]
    return node.op_type if node else ""


def ops_after_layers(target: TaskTarget, name: str) -> set[str]:
    """All that lie between an output and the layers with weights that it comes from."""
    makers = _makers(target)
    pending, seen, ops = [name], set(), set()
    while pending:
        node = makers.get(value := pending.pop())
        if node and value not in seen and node.op_type not in _CONVOLUTIONS | _PRODUCTS:
            seen.add(value)
            ops.add(node.op_type)
            pending += node.input
    return ops


def class_axis(target: TaskTarget, name: str, scores: Array) -> int:
    """That of the last Softmax or the last layer's channels. Failing those, a picture has them first."""
    makers = _makers(target)
    rank = scores.ndim
    order = list(range(rank))  # for each axis of the output, which it is in the value at hand
    while rank > 2 and (node := makers.get(name)):
        settings = attributes(node)
        if node.op_type in ("Softmax", "LogSoftmax") and "axis" in settings:  # its default depends on the opset
            return order.index(settings["axis"] % rank) or -1
        if node.op_type in _CONVOLUTIONS | _PRODUCTS:
            return order.index(1 if node.op_type in _CONVOLUTIONS else rank - 1) or -1
        perm = (settings.get("perm") or range(rank)[::-1]) if node.op_type == "Transpose" else range(rank)
        if node.op_type not in _KEEPING_AXES or len(perm) != rank:
            break
        order = [perm[axis] for axis in order]
        name = next((each for each in node.input if each in makers and makers[each].op_type != "Constant"), "")
    return -1 if rank < 4 or (scores.shape[-1] > 1 and sum_to_one(scores, -1)) else 1


def sum_to_one(scores: Array, axis: int) -> bool:
    """As probabilities of classes that compete do."""
    return bool(scores.size and scores.min() >= 0 and np.allclose(scores.sum(axis, np.float64), 1, atol=1e-2))


def are_whole(numbers: Array) -> bool:
    """As classes are, in any type."""
    return numbers.dtype.kind != "f" or bool(np.all(numbers == np.round(numbers)))


def picture_input(run: Run) -> tuple[str, int] | None:
    """The input that holds a picture, if one does, and the axis of its height."""
    for name, array in run.inputs.items():
        if array.ndim in (3, 4) and not is_mask(name):
            if array.shape[-3] in _COLOURS and (array.ndim == 4 or array.shape[0] > 1):
                return name, array.ndim - 2
            if array.shape[-1] in _COLOURS:
                return name, array.ndim - 3
    return None


def picture_size(run: Run) -> tuple[int, ...] | None:
    """Its height and its width."""
    found = picture_input(run)
    return found and run.inputs[found[0]].shape[found[1] : found[1] + 2]


def takes_tokens(target: TaskTarget) -> bool:
    """Whether some input is a row of integers."""
    return any(array.ndim == 2 and array.dtype.kind in "iu" for array in target.first.inputs.values())


def _makers(target: TaskTarget) -> Mapping[str, NodeProto]:
    return {name: node for node in target.model.proto.graph.node for name in node.output}
