"""A node with subgraphs, ready to walk them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from onnxlens.model.graph import Node
from onnxlens.shapes.constraints import SizeConstraints
from onnxlens.shapes.node_view import NodeView
from onnxlens.shapes.scope import Scope
from onnxlens.shapes.steps import Body, Call, Trace
from onnxlens.shapes.tensor import Tensor

Outcome: TypeAlias = tuple[Sequence[Tensor], tuple[Body, ...]]


class Walker(Protocol):
    """What control flow needs of the walk that it is part of."""

    varying_state: dict[int, set[int]]
    nodes_left: int
    choices: dict[int, bool]

    def walk(self, scope: Scope, trace: Trace | None) -> Body:
        """Walk a graph whose inputs are in its scope."""


class Flow(NamedTuple):
    """The node, where it stands, and what a real run showed of it."""

    walker: Walker
    node: Node
    view: NodeView
    scope: Scope
    seen: Call | None

    @property
    def constraints(self) -> SizeConstraints:
        """Those of the graph that the node is in."""
        return self.scope.constraints

    def walk(self, name: str, inputs: Sequence[Tensor], constraints: SizeConstraints, trace: Trace | None) -> Body:
        """Walk the subgraph in one attribute."""
        graph, outer = self.node.subgraphs[name], self.scope.tensors
        # A summary may hold symbols, and those of a trial walk are taken back.
        given = {
            each: replace(outer[each], summary=None) if outer[each].summary else outer[each] for each in graph.captured
        }
        given |= {value.name: tensor for value, tensor in zip(graph.inputs, inputs, strict=True)}
        return self.walker.walk(Scope(self.scope.view, graph, constraints, given, self.scope), trace)

    def runs(self, name: str) -> list[Trace] | None:
        """What a real run showed of a subgraph, each time that it ran."""
        return self.seen.runs.get(name, []) if self.seen else None


def scalar(tensor: Tensor) -> Any:
    """The one element of a tensor: a number, a formula or None. A truth is 0 or 1, or a formula that gives those."""
    element = tensor.value.item() if tensor.value is not None and tensor.value.size == 1 else None
    return int(element) if isinstance(element, bool) else element


def same_value(a: Tensor, b: Tensor) -> bool:
    """Whether both have contents, and the same ones."""
    return a.value is not None and b.value is not None and np.array_equal(a.value, b.value)
