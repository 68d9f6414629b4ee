"""Products by a stored matrix, which hold nearly all of a transformer's weights."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from typing import NamedTuple

from onnx import NodeProto

from onnxlens.api import Array, Draft, GraphEditor, Match, Matcher, pattern
from onnxlens_builtin.transforms.simplify.sweeping import has_one_reader, is_op

CARRYING = "Cast", "Gather", "Identity", "Reshape", "Slice"
"""The ops by which tokens are laid flat, packed or picked."""

_MOST_BETWEEN = 64  # nodes, between a projection and the value that is traced to it
_MIXING = "Attention", "Conv", "Einsum", "Gemm", "MatMul", "MultiHeadAttention", "Softmax"
_ONLY_FIRST_INPUT = "Expand", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"

_PRODUCT = pattern(
    lambda op, x, weight, bias, transposed: op.MatMul(x, weight) | op.Gemm(x, weight, bias | None, transB=transposed)
)
_BIASED = pattern(lambda op, product, bias: product + bias)


class Projection(NamedTuple):
    """`output = input @ matrix + bias`, as a MatMul and an Add or as a Gemm."""

    node: NodeProto
    input: str
    weight: str
    is_transposed: bool
    bias: str | None
    output: str
    width: int
    """Of its output."""
    macs: int
    """For each token."""

    def matrix(self, graph: GraphEditor) -> Array:
        """With a row for each of its inputs."""
        stored = Draft(graph, self.node).constant(self.weight)
        return stored.T if self.is_transposed else stored


def projection_at(graph: GraphEditor, node: NodeProto) -> Projection | None:
    """If the node is one's product."""
    if not is_op(node, "Gemm", "MatMul"):
        return None
    found = next(Matcher(graph).at(_PRODUCT, node.output[0]), None)
    weight = found and graph.tensor(found.bound["weight"]).weight
    if not (found and weight and len(weight.shape) == 2):
        return None
    is_transposed = bool(found.bound.get("transposed"))
    width = weight.shape[0 if is_transposed else 1]
    bias = found.bound.get("bias")
    if bias and not _is_bias(graph, bias, width):
        return None
    output, macs = node.output[0], math.prod(weight.shape)
    if not bias and (added := _added_bias(graph, output, width)):
        bias, output = added.bound["bias"], added.nodes[0].output[0]
    return Projection(node, found.bound["x"], found.bound["weight"], is_transposed, bias, output, width, macs)


def _added_bias(graph: GraphEditor, product: str, width: int) -> Match | None:
    readers = graph.consumers(product) if has_one_reader(graph, product) else []
    sums = (found for node in readers for found in Matcher(graph).at(_BIASED, node.output[0], product=product))
    return next((found for found in sums if _is_bias(graph, found.bound["bias"], width)), None)


def _is_bias(graph: GraphEditor, name: str, width: int) -> bool:
    weight = graph.tensor(name).weight
    return weight is not None and weight.shape == (width,)


class Traced(NamedTuple):
    """Where a value comes from."""

    projections: list[Projection]
    """Nearest first."""
    between: list[NodeProto]


def traced(graph: GraphEditor, name: str, through: Container[str] | None = None) -> Traced:
    """Back to the nearest projections, through these ops or else through any that is no product."""
    found = Traced([], [])
    seen: set[int] = set()
    pending = [name]
    for value in pending:
        node = graph.producer(value)
        if node is None or id(node) in seen or not graph.owns(node) or len(seen) > _MOST_BETWEEN:
            continue
        seen.add(id(node))
        is_passed = node.op_type not in _MIXING if through is None else node.op_type in through
        if projection := projection_at(graph, node):
            found.projections.append(projection)
        elif is_passed:
            found.between.append(node)
            pending += _operands(node)
    return found


def origin(graph: GraphEditor, name: str) -> str:
    """Before its tokens were laid flat or picked."""
    while (node := graph.producer(name)) and is_op(node, *CARRYING) and not graph.stored(node.input[0]):
        name = node.input[0]
    return name


def _operands(node: NodeProto) -> Iterator[str]:
    """Those whose contents it passes on, as opposed to sizes and indices."""
    if not is_op(node, "Shape", "Size"):
        yield from node.input[:1] if is_op(node, *_ONLY_FIRST_INPUT) else node.input
