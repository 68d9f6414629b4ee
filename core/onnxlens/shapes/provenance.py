"""What the contents of a value depend on, and working them out where that is only weights and bound sizes.

The walk follows the contents of small tensors through the ops of shape arithmetic. This is for the rest: a mask
of a thousand elements, or an op that no rule evaluates.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from onnx import GraphProto, defs, helper

from onnxlens.algebra import dims
from onnxlens.model.dtypes import is_float, numpy_dtype
from onnxlens.model.graph import Graph, Node, OpKey
from onnxlens.model.storage import Array
from onnxlens.model.view import ModelView
from onnxlens.shapes.binding import fill
from onnxlens.shapes.symbols import SymbolTable
from onnxlens.shapes.tensor import Tensor
from onnxlens.support.errors import Unknown

Sources: TypeAlias = frozenset[str] | None
"""The small inputs whose contents decide a value. None if real data does."""

_MAX_SOURCES = 8
_MAX_NODES = 500
_MAX_ELEMENTS = 1 << 22


class Provenance:
    """Of the values of one graph, as far as it has been walked. It does nothing until it is asked."""

    def __init__(
        self, view: ModelView, graph: Graph, tensors: Mapping[str, Tensor], table: SymbolTable, outer: Provenance | None
    ) -> None:
        self._view, self._graph, self._tensors, self._table, self._outer = view, graph, tensors, table, outer
        self.given: Mapping[str, Array] = {}
        """The contents that the user gave for inputs."""
        self._sources: dict[str, Sources] = {}
        self._producers: dict[str, Node] = {}
        self._traced = 0

    def sources(self, names: Iterable[str]) -> Sources:
        """What decides the contents of these values."""
        nodes = self._graph.nodes
        while self._traced < len(nodes) and all(name in self._tensors for name in nodes[self._traced].outputs):
            self._trace(nodes[self._traced])
            self._traced += 1
        return _union(map(self._sources_of, names))

    def contents(self, name: str) -> Array | None:
        """A value's contents, if they follow from weights and bound sizes with little work."""
        if self.sources([name]) != frozenset():
            return None
        try:
            nodes, leaves = self._ancestry(name)
            return _evaluated(nodes, leaves, name, self._view.opsets) if nodes else leaves[name]
        except Exception:  # too much work, an absent weights file, or an op that onnx does not implement
            return None

    def _trace(self, node: Node) -> None:
        sources = _union(map(self._sources_of, node.reads)) if _is_deterministic(node.op) else None
        self._producers |= dict.fromkeys(node.outputs, node)
        self._sources |= dict.fromkeys(node.outputs, sources)

    def _sources_of(self, name: str) -> Sources:
        tensor = self._tensors[name]
        if tensor.weight:
            return frozenset()
        if tensor.value is not None and not any(element is None for element in tensor.value.flat):
            return _union(map(self._sources_of_symbol, set().union(*map(dims.symbol_names, tensor.value.flat))))
        if name in self._sources:
            return self._sources[name]
        if self._outer:
            return self._outer.sources([name]) if name in self._graph.captured else None
        if name in self.given and not is_float(tensor.dtype):
            return frozenset()
        return frozenset([name]) if _is_a_setting(tensor) else None

    def _sources_of_symbol(self, name: str) -> Sources:
        symbol = self._table.symbols.get(name)
        if symbol is None or symbol.origin == "input":
            return frozenset()
        return None if symbol.decided_by is None else frozenset(symbol.decided_by)

    def _ancestry(self, name: str) -> tuple[list[Node], dict[str, Array]]:
        """The nodes that make a value, in running order, and the known values that they start from."""
        needed = set[Node]()
        leaves = {}
        pending = [name]
        seen = set[str]()
        elements = 0
        while pending:
            if (each := pending.pop()) in seen:
                continue
            seen.add(each)
            shape = self._tensors[each].shape
            elements += math.prod(shape) if shape is not None and dims.is_static(shape) else _MAX_ELEMENTS + 1
            if elements > _MAX_ELEMENTS or len(needed) > _MAX_NODES:
                raise Unknown("its contents are too much to work out")
            if (known := self._known(each)) is not None:
                leaves[each] = known
            else:
                needed.add(self._producers[each])
                pending += self._producers[each].reads
        return [node for node in self._graph.nodes[: self._traced] if node in needed], leaves

    def _known(self, name: str) -> Array | None:
        tensor = self._tensors[name]
        if tensor.value is not None and all(isinstance(element, int | float) for element in tensor.value.flat):
            return tensor.value.astype(numpy_dtype(tensor.dtype))
        if tensor.weight:
            return self._view.model.array(tensor.weight.proto)
        if name in self._producers:
            return None
        return self._outer.contents(name) if self._outer else fill(name, tensor, self.given[name])


def _union(parts: Iterable[Sources]) -> Sources:
    union: frozenset[str] = frozenset()
    for part in parts:
        if part is None or len(union := union | part) > _MAX_SOURCES:
            return None
    return union


def _is_a_setting(tensor: Tensor) -> bool:
    """Whether an input is a flag, a length or the like, which a user can give with --value."""
    return tensor.is_small and (not is_float(tensor.dtype) or len(tensor.shape or ()) < 2)


@cache
def _is_deterministic(op: OpKey) -> bool:
    return defs.has(op[1], op[0]) and "seed" not in defs.get_schema(op[1], op[0]).attributes


def _evaluated(nodes: Sequence[Node], leaves: Mapping[str, Array], name: str, opsets: Mapping[str, int]) -> Array:
    from onnx.reference import ReferenceEvaluator

    graph = GraphProto(node=[node.proto for node in nodes])
    graph.input.extend(map(helper.make_empty_tensor_value_info, leaves))
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        results: Any = ReferenceEvaluator(graph, opsets=dict(opsets)).run([name], dict(leaves))
    return np.asarray(results[0])
