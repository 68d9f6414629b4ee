"""The values in which the last bit counts, as a Floor, a comparison or a Cast to integers makes a step of it."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
from onnx import NodeProto

from onnxlens.api import Editor, GraphEditor, is_float, parts_of
from onnxlens_builtin.transforms.simplify.sweeping import is_op

_STEPS = "Ceil Equal Floor Greater GreaterOrEqual Less LessOrEqual Mod Round Sign".split()
_CURVES = """
    Acos Asin Atan BatchNormalization Cos Erf Exp Gelu GroupNormalization InstanceNormalization LayerNormalization Log
    LogSoftmax Mish RMSNormalization Sigmoid Sin Softmax Softplus Tan Tanh
""".split()
_FRACTIONS = 256  # a weight that is written by hand is a multiple of one of these
_LAYERS = "Conv", "ConvTranspose", "Gemm", "MatMul"


def before_steps(editor: Editor) -> set[str]:
    """Those that reach a step, and can land right on it. After a trained layer or a curve, they do only by chance."""
    functions = {(each.domain, each.name): each for each in editor.proto.functions}
    stepping = {key for key, function in functions.items() if any(map(_may_step, parts_of(function)))}
    pending = [
        (graph, name)
        for graph in editor.graphs()
        for node in graph.nodes()
        if _is_step(graph, node) or (node.domain, node.op_type) in stepping
        for name in node.input
    ]
    carried = _carried_into_bodies(editor)
    found: set[tuple[GraphEditor, str]] = set()  # two branches may use the same names
    while pending:
        graph, name = pending.pop()
        node = graph.producer(name)
        while node and graph.outer and not graph.owns(node):
            graph = graph.outer
        if (graph, name) in found or not is_float(graph.tensor(name).dtype):
            continue
        found.add((graph, name))
        pending += carried.pop(name, ())
        if node and _keeps_whole_numbers(graph, node):
            pending += [(graph, source) for source in node.input if source]
            pending += [(body, value.name) for body in graph.inner(node).values() for value in body.proto.output]
    return {name for _, name in found}


def _carried_into_bodies(editor: Editor) -> dict[str, list[tuple[GraphEditor, str]]]:
    """By each input of a loop's body, what it may hold: an input of the loop, or a result of the trip before."""
    carried: dict[str, list[tuple[GraphEditor, str]]] = defaultdict(list)
    for graph in editor.graphs():
        for loop in graph.nodes("Loop", "Scan"):
            given = [(graph, name) for name in loop.input if name]
            for body in graph.inner(loop).values():
                returned = [(body, value.name) for value in body.proto.output]
                for value in body.proto.input:
                    carried[value.name] += given + returned
    return carried


def follow_a_call(editor: Editor) -> bool:
    """Whether a function's result reaches a step, which its body does not show."""
    functions = {(each.domain, each.name) for each in editor.proto.functions}
    if not functions:
        return False
    calls = (node for graph in editor.graphs() for node in graph.nodes() if (node.domain, node.op_type) in functions)
    return not before_steps(editor).isdisjoint(name for node in calls for name in node.output)


def _may_step(part: object) -> bool:
    return isinstance(part, NodeProto) and is_op(part, *_STEPS, "Cast")


def _is_step(graph: GraphEditor, node: NodeProto) -> bool:
    if is_op(node, "Cast", "CastLike"):
        return not is_float(graph.tensor(node.output[0]).dtype)
    return is_op(node, *_STEPS)


def _keeps_whole_numbers(graph: GraphEditor, node: NodeProto) -> bool:
    if is_op(node, *_LAYERS):
        weight = graph.constant(node.input[1])
        return weight is not None and not np.any(weight.astype(np.float64) * _FRACTIONS % 1)
    return not is_op(node, *_CURVES)
