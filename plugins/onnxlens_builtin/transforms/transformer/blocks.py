"""A transformer's blocks: each attention or feed-forward layer, with the sum and the norm around it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from onnx import NodeProto

from onnxlens.api import GraphEditor, Matcher, Unsuitable, pattern
from onnxlens_builtin.transforms.layernorm import layer_norm_at
from onnxlens_builtin.transforms.simplify.fusions import rms_normalised
from onnxlens_builtin.transforms.simplify.sweeping import ELEMENTWISE, is_op
from onnxlens_builtin.transforms.transformer.attention import Attention, attentions
from onnxlens_builtin.transforms.transformer.projections import CARRYING, Projection, origin, projection_at, traced

_LINEAR = "Add", "Cast", "Constant", "Identity", "Mul", "Reshape", "Slice", "Split"
_ACTIVATING = {*ELEMENTWISE, *_LINEAR, "BiasGelu", "FastGelu", "QuickGelu"}

_UNSCALED_RMS = pattern(rms_normalised)
_RMS_NORM = pattern(lambda op: (_UNSCALED_RMS | op.Cast(_UNSCALED_RMS, to=..., saturate=...)) * ...)
_SUM = pattern(lambda op, result, stream: result + stream | result * ... + stream)  # DINOv2 scales each channel


class FeedForward(NamedTuple):
    """`down(activation(up(x)))`. Each neuron is a column of every `up`, and a row of `down`."""

    up: Sequence[Projection]
    """Two if one gates the other. A gated layer may also hold both in the halves of one."""
    down: Projection
    between: Sequence[NodeProto]

    @property
    def is_gated(self) -> bool:
        return len(self.up) == 2 or any(is_op(node, "Slice", "Split") for node in self.between)


class Block(NamedTuple):
    """`total = stream + layer(...)`."""

    layer: Attention | FeedForward
    stream: str
    total: str
    norm: Literal["before", "after"] | None
    """Whether the layer reads the stream's norm, or the total is normalised."""
    result: str
    """What it hands on: the total, or the total's norm."""


def feed_forwards(graph: GraphEditor) -> Iterator[FeedForward]:
    """In order."""
    for down in filter(None, (projection_at(graph, node) for node in graph.nodes("Gemm", "MatMul"))):
        up, between = traced(graph, down.input, _ACTIVATING)
        is_curved = any(node.op_type not in _LINEAR for node in between)
        has_one_input = len({origin(graph, each.input) for each in up}) == 1
        if is_curved and has_one_input and len(up) <= 2 and _reads_nothing_else(graph, up, between):
            yield FeedForward(sorted(up, key=lambda each: graph.position(each.node)), down, between)


def _reads_nothing_else(graph: GraphEditor, up: Sequence[Projection], between: Sequence[NodeProto]) -> bool:
    """A written-out norm is elementwise too, but for its means."""
    made = {name for node in (*between, *(each.node for each in up)) for name in node.output}
    operands = (name for node in between if node.op_type in ELEMENTWISE for name in node.input if name)
    return all(name in made or graph.constant(name) is not None for name in operands)


def blocks(graph: GraphEditor) -> list[Block]:
    """In order. A layer whose result is added to nothing, such as a classifier's head, is no block."""
    norms = dict(_norms(graph))
    inputs = {origin(graph, x): normalised for normalised, x in norms.items()}
    layers: list[Attention | FeedForward] = [*attentions(graph), *feed_forwards(graph)]
    found = []
    for layer in layers:
        first, last = (layer.query.projection, layer.out) if isinstance(layer, Attention) else (layer.up[0], layer.down)
        added = last and _added(graph, last.output)
        if not (first and added):
            continue
        stream, node = added
        read, total = origin(graph, first.input), node.output[0]
        if read in norms and origin(graph, norms[read]) == origin(graph, stream):
            block = Block(layer, stream, total, "before", total)
        elif total in inputs and not _added(graph, total):  # if it goes on as the stream, that norm is the next block's
            block = Block(layer, stream, total, "after", inputs[total])
        else:
            block = Block(layer, stream, total, None, total)
        found.append((graph.position(node), block))
    return [block for _, block in sorted(found, key=lambda pair: pair[0])]


def _added(graph: GraphEditor, result: str) -> tuple[str, NodeProto] | None:
    """What it is added to, and the Add."""
    while True:
        for found in Matcher(graph).after(_SUM, result, result=result):
            return found.bound["stream"], found.nodes[0]
        readers = graph.consumers(result)
        if len(readers) != 1 or not is_op(readers[0], *CARRYING):
            return None
        result = readers[0].output[0]


def _norms(graph: GraphEditor) -> Iterator[tuple[str, str]]:
    """What each gives, and what it reads."""
    for node in graph.nodes("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"):
        yield node.output[0], node.input[0]
    for root in graph.nodes("Pow", "Sqrt"):
        with suppress(Unsuitable):
            if norm := layer_norm_at(graph, root):
                yield norm.last.output[0], str(norm.inputs[0])
                continue  # its end is an RMS norm too
        for found in Matcher(graph).after(_RMS_NORM, root.output[0]):
            yield found.nodes[0].output[0], found.bound["x"]
