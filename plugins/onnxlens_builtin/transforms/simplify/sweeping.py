"""What the passes share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from onnx import NodeProto

from onnxlens.api import Draft, Editor, GraphEditor, Unsuitable, is_static

Rule: TypeAlias = Callable[[Draft], str | None]
"""Changes the graph at a node and says what it did, or passes by returning None or raising `Unsuitable`."""

SMALL_BYTES = 512
"""About what two nodes take in a file, so a tensor of this size may stand in for any."""

ELEMENTWISE = """
    Abs Add And Cast Ceil Celu Clip Cos Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish
    LeakyRelu Less LessOrEqual Log Max Min Mish Mul Neg Not Or Pow PRelu Reciprocal Relu Round Selu Sigmoid Sign Sin
    Softplus Softsign Sqrt Sub Sum Swish Tanh ThresholdedRelu Where
""".split()


def sweep(editor: Editor, rules: Mapping[str, Rule]) -> None:
    """Each key names ops, with spaces between them. At each node, the first rule that changes anything wins."""
    by_op: dict[str, list[Rule]] = {}
    for ops, rule in rules.items():
        for op in ops.split():
            by_op.setdefault(op, []).append(rule)
    for graph in editor.graphs():
        for node in live_nodes(graph, *by_op):
            for rule in by_op[node.op_type]:
                try:
                    what = rule(Draft(graph, node))
                except Unsuitable:
                    continue
                if what:
                    editor.changed(what)
                    break


def live_nodes(graph: GraphEditor, *ops: str) -> Iterator[NodeProto]:
    """In order, but for those that are removed meanwhile."""
    return (node for node in graph.nodes(*ops) if graph.owns(node))


def is_op(node: NodeProto, *op_types: str) -> bool:
    """Whether it is one of these ops of ONNX's own."""
    return node.op_type in op_types and node.domain in ("", "ai.onnx")


def is_made_by(graph: GraphEditor, name: str, *op_types: str) -> bool:
    """Whether one of these ops makes a value, in whichever graph."""
    node = graph.producer(name)
    return node is not None and is_op(node, *op_types)


def made_by(graph: GraphEditor, name: str, *op_types: str, only_for_one: bool = False) -> Draft:
    """The node of this graph that makes a value. Raises `Unsuitable` unless it is one of these ops."""
    node = graph.producer(name)
    if node is None or not is_op(node, *op_types) or not graph.owns(node) or node.output[0] != name:
        raise Unsuitable("another op makes its input")
    if only_for_one and not has_one_reader(graph, name):
        raise Unsuitable("its input is used elsewhere")
    return Draft(graph, node)


def has_one_reader(graph: GraphEditor, name: str) -> bool:
    """And is no output."""
    return len(graph.consumers(name)) == 1 and not graph.is_output(name)


def element_count(graph: GraphEditor, name: str) -> float:
    """Infinite if it is not fixed."""
    shape = graph.tensor(name).shape
    return math.prod(shape) if shape is not None and is_static(shape) else math.inf
