"""A block's neurons or heads, and giving a copy of the model fewer of them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from onnxlens.api import Array, Draft, GraphEditor, Unsuitable, require
from onnxlens_builtin.transforms.rewriting import indices
from onnxlens_builtin.transforms.shrinking.plain import has_heads
from onnxlens_builtin.transforms.simplify.rows import row_of
from onnxlens_builtin.transforms.simplify.sweeping import is_op
from onnxlens_builtin.transforms.transformer.attention import Attention
from onnxlens_builtin.transforms.transformer.blocks import Block, FeedForward
from onnxlens_builtin.transforms.transformer.projections import Projection


class Weights(NamedTuple):
    """Of a projection, with a row of the matrix for each input."""

    matrix: Array
    bias: Array | None


def projections_of(block: Block) -> list[Projection]:
    """The one that gives its result comes last."""
    layer = block.layer
    if isinstance(layer, FeedForward):
        return [*layer.up, layer.down]
    return list(filter(None, [*(each.projection for each in layer.operands), layer.out]))


class Units:
    """A unit is some columns of each first projection, and the same rows of the last. Raises `Unsuitable` if not."""

    def __init__(self, graph: GraphEditor, block: Block) -> None:
        self._graph, self.block = graph, block
        *self._first, self.last = projections_of(block)
        layer = block.layer
        width = self._first[0].width
        self.count = (layer.heads or 1) if isinstance(layer, Attention) else width
        self.size = width // self.count
        self.what = "heads" if isinstance(layer, Attention) else "neurons"
        weights = [name for each in projections_of(block) for name in (each.weight, each.bias) if name]
        require(all(graph.tensor(name).dtype == "float32" for name in weights), "it is not in float32")
        require(all(graph.constant(name) is not None for name in weights), "a caller may replace its weights")
        if isinstance(layer, Attention):
            self._require_heads(layer)
        else:
            self._require_neurons(layer)

    def _require_apart(self, own: Sequence[NodeProto], passed: Sequence[str]) -> None:
        """From the first projections to the last, only these nodes and ops may read the units' values."""
        graph = self._graph
        pending = [each.output for each in self._first]
        for name in pending:
            require(not graph.is_output(name), "the model returns one of its inner values")
            for node in (node for node in graph.consumers(name) if node is not self.last.node):
                is_own = any(node is each for each in own) or is_op(node, *passed)
                require(is_own, "its inner values are also read elsewhere")
                pending += [output for output in node.output if output not in pending]

    def _require_heads(self, layer: Attention) -> None:
        require(len({id(each.node) for each in self._first}) == 3, "its queries, keys and values share a product")
        flats = (each.flat for each in layer.operands)
        require(all(map(self._is_projected, flats, self._first)), "its queries, keys or values are worked on")
        self._require_apart(layer.nodes, ["Gather", "Reshape", "Slice", "Transpose"])

    def _require_neurons(self, layer: FeedForward) -> None:
        require(not any(is_op(node, "Reshape", "Slice", "Split") for node in layer.between), "it regroups its neurons")
        activation = [node for node in layer.between if all(each.output not in node.output for each in self._first)]
        constants = (self._graph.constant(name) for node in activation for name in node.input if name)
        require(all(each is None or each.size == 1 for each in constants), "its activation has weights")
        self._require_apart(activation, [])

    def _is_projected(self, flat: str | None, projection: Projection) -> bool:
        """`skip-padding` spreads the tokens out in between."""
        maker = self._graph.producer(flat or "")
        return flat == projection.output or bool(maker and is_op(maker, "Gather") and projection.output in maker.input)

    def columns(self, units: Array) -> Array:
        """The places of these units' values."""
        return np.asarray(units[:, None] * self.size + np.arange(self.size)).ravel()

    @property
    def weights(self) -> Weights:
        """Of the last projection, as they were."""
        return self._weights_of(self.last)

    def _weights_of(self, projection: Projection) -> Weights:
        return Weights(projection.matrix(self._graph), self._graph.constant(projection.bias or ""))

    @property
    def importance(self) -> Array:
        """Of each channel of its result: the scale of the norm that follows, if one does."""
        name = self.block.result if self.block.norm == "after" else ""
        for _ in range(2):  # a written-out norm may end with its bias
            node = self._graph.producer(name)
            if node is None:
                break
            for operand in node.input[:2] if not is_op(node, "Add") else ():
                scale = self._graph.constant(operand)
                if scale is not None and scale.shape == (self.last.width,):
                    return scale
            name = next((each for each in node.input if not self._graph.stored(each)), "")
        return np.ones(self.last.width, np.float32)

    def keep(self, copy: GraphEditor, units: Array, last: Weights) -> None:
        """In a copy of the graph, only these units, with new weights for the last projection."""
        columns = self.columns(units)
        for projection in self._first:
            matrix, bias = self._weights_of(projection)
            self._store(copy, projection, Weights(matrix[:, columns], None if bias is None else bias[columns]))
        self.refit(copy, last)
        layer = self.block.layer
        if isinstance(layer, Attention):
            for operand in layer.operands:
                _put(copy, operand.split, 1, indices(0, 0, len(units), self.size))
            _put(copy, layer.merged, 1, indices(0, 0, len(columns)))
            for mask in (mask for mask in layer.masks if has_heads(self._graph, mask)):
                _put(copy, mask.value, 1, units)

    def refit(self, copy: GraphEditor, last: Weights) -> None:
        """In a copy of the graph, other weights for the last projection."""
        self._store(copy, self.last, last)

    def _store(self, copy: GraphEditor, projection: Projection, weights: Weights) -> None:
        matrix = weights.matrix.T if projection.is_transposed else weights.matrix
        _put(copy, projection.node.output[0], 1, np.ascontiguousarray(matrix))
        adder = self._graph.producer(projection.output)
        if adder and projection.bias and weights.bias is not None:
            _put(copy, projection.output, list(adder.input).index(projection.bias), weights.bias)


def _put(graph: GraphEditor, value: str | None, place: int, array: Array) -> None:
    """Gives the node that makes a value a constant of its own, as other nodes may share the one that it has."""
    node = graph.producer(value or "")
    if node is None:
        raise Unsuitable("its nodes have gone")
    inputs = list(node.input)
    inputs[place] = graph.add_constant(f"{inputs[place].removesuffix('_pruned')}_pruned", array)
    graph.set_inputs(node, inputs)


def picked_row(graph: GraphEditor, blocks: Sequence[Block]) -> int | None:
    """The one token that the model reads, if `simplify` has found that its last block needs no other."""
    for block in blocks:
        pick = graph.producer(block.stream)
        with suppress(Unsuitable):
            if pick and is_op(pick, "Gather", "Slice"):
                return row_of(Draft(graph, pick)).number
    return None
