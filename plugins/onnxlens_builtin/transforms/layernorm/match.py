"""What the searches for a layer norm share: following edges, and the scale and bias at the end."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from onnx import NodeProto

from onnxlens.api import Array, GraphEditor, Shape, Unsuitable, attributes, dtype_name, is_static, numpy_dtype, require

WIDE_TYPES = ("float32", "float64")
_FUSABLE_TYPES = ("float32", "float16", "bfloat16")

Operand: TypeAlias = str | Array
Ending: TypeAlias = tuple[NodeProto, Operand | None, list[Operand]]
"""The last node, the scale, and the bias if there is one."""


@dataclass(frozen=True)
class LayerNorm:
    """The node that a pattern ends in, and the inputs and attributes of the op that can replace it."""

    last: NodeProto
    inputs: list[Operand]
    axis: int
    epsilon: float


class Match:
    """One attempt to recognise a pattern. A subclass finds `_x`, `_shape` and `_axis`. Nothing changes the model."""

    _x: str
    _shape: Shape | None
    _axis: int

    def __init__(self, graph: GraphEditor) -> None:
        self._graph = graph
        self._nodes: dict[int, NodeProto] = {}

    def _made_by(self, name: str, *op_types: str) -> NodeProto | None:
        node = self._graph.producer(name)
        if (
            node is None
            or node.domain not in ("", "ai.onnx")
            or node.op_type not in op_types
            or not self._graph.owns(node)
        ):
            return None
        return self._take(node)

    def _reader(self, node: NodeProto, *op_types: str) -> NodeProto | None:
        """The one node that reads this one's result, if it is of these ops. It is not yet in the pattern."""
        readers = self._graph.consumers(node.output[0])
        if len(readers) != 1 or self._graph.is_output(node.output[0]) or not self._graph.owns(readers[0]):
            return None
        return readers[0] if readers[0].op_type in op_types and readers[0].domain in ("", "ai.onnx") else None

    def _take(self, node: NodeProto) -> NodeProto:
        return self._nodes.setdefault(id(node), node)

    def _found(self, ending: Ending, epsilon: float) -> LayerNorm:
        last, scale, bias = ending
        source = self._source(last)
        self._check_private(last)
        dtype = self._graph.tensor(source).dtype
        inputs = [source, self._ones(source) if scale is None else scale, *bias]
        return LayerNorm(last, [self._typed(operand, dtype) for operand in inputs], self._axis, epsilon)

    def _typed(self, operand: Operand, dtype: str | None) -> Operand:
        """A scale that was applied inside a wider core has that core's type."""
        if dtype is None or (isinstance(operand, str) and self._graph.tensor(operand).dtype in (dtype, None)):
            return operand
        array = self._graph.constant(operand) if isinstance(operand, str) else operand
        if array is None:
            raise Unsuitable("its scale is applied in a wider type, and is not constant")
        return array.astype(numpy_dtype(dtype))

    def _affine(self, last: NodeProto, scale: Operand | None = None) -> Ending:
        """What follows the normalised value. A scale may have been applied already."""
        last = self._narrowed(last)
        product = self._reader(last, "Mul") if scale is None else None
        if product and (scale := self._weight(other_input(product, last))) is not None:
            last = self._take(product)
        total = self._reader(last, "Add")
        bias = self._weight(other_input(total, last), may_expand=True) if total else None
        if total is None or bias is None:
            return self._narrowed(last, only_from="float64"), scale, []
        return self._narrowed(self._take(total), only_from="float64"), scale, [bias]

    def _narrowed(self, last: NodeProto, only_from: str | None = None) -> NodeProto:
        """The Cast back to the input's type, if one follows."""
        cast = self._reader(last, "Cast")
        wanted = only_from in (None, self._graph.tensor(last.output[0]).dtype)
        return self._take(cast) if cast and wanted and cast_type(cast) in self._sources() else last

    def _weight(self, name: str, needed: bool = False, may_expand: bool = False) -> str | Array | None:
        """A scale or a bias in the shape that the fused op takes. None if it varies along other axes."""
        shape = self._graph.tensor(name).shape
        wanted = self._normalised_axes(shape)
        if shape is not None and shape == wanted and (self._shape or 1 not in shape):
            return name
        expands = shape is not None and self._shape is not None and _expands(shape, self._shape)
        require(may_expand or not expands, "its scale broadcasts the result to a larger shape")
        array = None if expands or not (self._shape and wanted and is_static(wanted)) else self._graph.constant(name)
        if array is not None and set(array.shape[: self._axis]) <= {1}:
            return np.broadcast_to(array.reshape(array.shape[self._axis :]), wanted or ()).copy()
        require(not needed, "its scale or bias varies along axes that are not normalised")
        return None

    def _normalised_axes(self, weight: Shape | None) -> Shape | None:
        """Where the input's shape is not known, a weight of the right rank tells them."""
        if self._shape:
            return self._shape[self._axis :]
        return weight if len(weight or ()) == -self._axis else None

    def _sources(self) -> dict[str | None, str]:
        """By type, what could be the fused op's input: x, or what was widened to give x."""
        sources = {self._graph.tensor(self._x).dtype: self._x}
        widened = self._graph.producer(self._x)
        if widened and widened.op_type == "Cast" and cast_type(widened) in WIDE_TYPES:
            sources.setdefault(self._graph.tensor(widened.input[0]).dtype, widened.input[0])
        return {dtype: name for dtype, name in sources.items() if dtype in (*_FUSABLE_TYPES, None)}

    def _source(self, last: NodeProto) -> str:
        dtype = self._graph.tensor(last.output[0]).dtype
        require(dtype in self._sources(), f"the fused op computes in float32 and cannot give {dtype} here")
        return self._sources()[dtype]

    def _ones(self, source: str) -> Array:
        tensor = self._graph.tensor(source)
        shape = (tensor.shape or ())[self._axis :]
        require(shape and is_static(shape), "it has no scale, and the normalised axes are not fixed")
        return np.ones(shape, numpy_dtype(tensor.dtype))

    def _check_private(self, last: NodeProto) -> None:
        for node in self._nodes.values():
            readers = self._graph.consumers(node.output[0])
            shared = self._graph.is_output(node.output[0]) or any(id(reader) not in self._nodes for reader in readers)
            require(node is last or not shared, "a value inside the pattern is also used elsewhere")


def both_orders(node: NodeProto) -> Iterator[tuple[str, str]]:
    """A binary node's inputs, each way round."""
    yield node.input[0], node.input[1]
    yield node.input[1], node.input[0]


def other_input(node: NodeProto, source: NodeProto) -> str:
    """The input of a binary node that `source` does not make."""
    return node.input[node.input[0] == source.output[0]]


def cast_type(cast: NodeProto) -> str | None:
    """The type that a Cast gives."""
    return dtype_name(attributes(cast)["to"])


def _expands(shape: Shape, base: Shape) -> bool:
    return len(shape) > len(base) or any(b == 1 != s for s, b in zip(reversed(shape), reversed(base), strict=False))
