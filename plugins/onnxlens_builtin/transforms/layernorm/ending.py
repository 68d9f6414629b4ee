"""The scale and the bias that follow a normalised value, and the one op that it all comes to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from onnx import NodeProto

from onnxlens.api import (
    Array,
    GraphEditor,
    Matcher,
    Pattern,
    Shape,
    Unsuitable,
    is_static,
    numpy_dtype,
    pattern,
    require,
)

WIDE_TYPES = ("float32", "float64")
_FUSABLE_TYPES = ("float32", "float16", "bfloat16")

Operand: TypeAlias = str | Array


def cast(op: Any, x: Pattern) -> Pattern:
    """To any type."""
    converted: Pattern = op.Cast(x, to=..., saturate=...)
    return converted


_CAST = pattern(lambda op, value: cast(op, value))
_SCALED = pattern(lambda op, value, weight: value * weight)
_SHIFTED = pattern(lambda op, value, weight: value + weight)


class Core(NamedTuple):
    """The nodes that normalise `x` from `axis` on, the last of them first. They may apply a scale and a bias too."""

    x: str
    axis: int
    epsilon: float
    nodes: Sequence[NodeProto]
    scale: str | None = None
    bias: str | None = None


@dataclass(frozen=True)
class LayerNorm:
    """The node that a pattern ends in, and the inputs and attributes of the op that can replace it."""

    last: NodeProto
    inputs: list[Operand]
    axis: int
    epsilon: float


class Ending:
    """Takes in what follows a core, for as long as the fused op can do it. Nothing changes the model."""

    def __init__(self, graph: GraphEditor, core: Core) -> None:
        self._graph, self._core = graph, core
        self._shape = graph.tensor(core.x).shape
        self._nodes = list(core.nodes)
        self._sources = _sources(graph, core.x)

    @property
    def _value(self) -> str:
        return self._nodes[0].output[0]

    def layer_norm(self) -> LayerNorm:
        """Raises `Unsuitable`."""
        scale, bias = map(self._inner_weight, (self._core.scale, self._core.bias))
        if bias is None:
            self._take_cast()
            scale = self._take_weight(_SCALED) if scale is None else scale
            bias = self._take_weight(_SHIFTED)
        if self._graph.tensor(self._value).dtype == "float64":
            self._take_cast()
        dtype = self._graph.tensor(self._value).dtype
        require(dtype in self._sources, f"the fused op computes in float32 and cannot give {dtype} here")
        self._require_private()
        source = self._sources[dtype]
        inputs = [source, self._ones(source) if scale is None else scale, *([] if bias is None else [bias])]
        typed = [self._typed(operand, dtype) for operand in inputs]
        return LayerNorm(self._nodes[0], typed, self._core.axis, self._core.epsilon)

    def _only_reader(self, step: Pattern) -> tuple[NodeProto | None, str]:
        """If it is such a step: the node, and its weight."""
        readers = self._graph.consumers(self._value)
        if len(readers) == 1 and not self._graph.is_output(self._value):
            for found in Matcher(self._graph).at(step, readers[0].output[0], value=self._value):
                return readers[0], found.bound.get("weight", "")
        return None, ""

    def _take_cast(self) -> None:
        """One back to the input's type."""
        node, _ = self._only_reader(_CAST)
        if node and self._graph.tensor(node.output[0]).dtype in self._sources:
            self._nodes.insert(0, node)

    def _take_weight(self, step: Pattern) -> Operand | None:
        node, name = self._only_reader(step)
        if node is None or name == self._value:
            return None
        require(step is _SHIFTED or not self._expands(name), "its scale broadcasts the result to a larger shape")
        weight = self._fitted(name)
        if weight is not None:
            self._nodes.insert(0, node)
        return weight

    def _inner_weight(self, name: str | None) -> Operand | None:
        if name is None:
            return None
        require(not self._expands(name), "its scale broadcasts the result to a larger shape")
        weight = self._fitted(name)
        require(weight is not None, "its scale or bias varies along axes that are not normalised")
        return weight

    def _expands(self, name: str) -> bool:
        shape = self._graph.tensor(name).shape
        if shape is None or self._shape is None:
            return False
        pairs = zip(reversed(shape), reversed(self._shape), strict=False)
        return len(shape) > len(self._shape) or any(base == 1 != size for size, base in pairs)

    def _fitted(self, name: str) -> Operand | None:
        """A scale or a bias in the shape that the fused op takes. None if it varies along other axes."""
        axis = self._core.axis
        shape = self._graph.tensor(name).shape
        wanted = self._normalised_axes(shape)
        if shape is not None and shape == wanted and (self._shape or 1 not in shape):
            return name
        if self._expands(name) or not (self._shape and wanted and is_static(wanted)):
            return None
        array = self._graph.constant(name)
        if array is None or not set(array.shape[:axis]) <= {1}:
            return None
        return np.broadcast_to(array.reshape(array.shape[axis:]), wanted).copy()

    def _normalised_axes(self, weight: Shape | None) -> Shape | None:
        """Where the input's shape is not known, a weight of the right rank tells them."""
        if self._shape:
            return self._shape[self._core.axis :]
        return weight if len(weight or ()) == -self._core.axis else None

    def _typed(self, operand: Operand, dtype: str | None) -> Operand:
        """A scale that was applied inside a wider core has that core's type."""
        if dtype is None or (isinstance(operand, str) and self._graph.tensor(operand).dtype in (dtype, None)):
            return operand
        array = self._graph.constant(operand) if isinstance(operand, str) else operand
        if array is None:
            raise Unsuitable("its scale is applied in a wider type, and is not constant")
        return array.astype(numpy_dtype(dtype))

    def _ones(self, source: str) -> Array:
        tensor = self._graph.tensor(source)
        shape = (tensor.shape or ())[self._core.axis :]
        require(shape and is_static(shape), "it has no scale, and the normalised axes are not fixed")
        return np.ones(shape, numpy_dtype(tensor.dtype))

    def _require_private(self) -> None:
        inside = set(map(id, self._nodes))
        for name in {node.output[0] for node in self._nodes} - {self._value}:
            is_private = inside.issuperset(map(id, self._graph.consumers(name))) and not self._graph.is_output(name)
            require(is_private, "a value inside the pattern is also used elsewhere")


def _sources(graph: GraphEditor, x: str) -> dict[str | None, str]:
    """By type, what could be the fused op's input: x, or what was widened to give x."""
    sources = {graph.tensor(x).dtype: x}
    widened = graph.producer(x)
    if widened and widened.op_type == "Cast" and graph.tensor(x).dtype in WIDE_TYPES:
        sources.setdefault(graph.tensor(widened.input[0]).dtype, widened.input[0])
    return {dtype: name for dtype, name in sources.items() if dtype in (*_FUSABLE_TYPES, None)}
