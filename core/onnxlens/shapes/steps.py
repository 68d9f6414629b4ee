"""The result of the walk: every node with its shapes, nested as the model runs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim, Shape
from onnxlens.model.graph import Node
from onnxlens.shapes.node_view import NodeView
from onnxlens.shapes.scope import Scope
from onnxlens.shapes.tensor import Tensor


class Step(NamedTuple):
    """One node, walked."""

    node: Node
    view: NodeView
    bodies: tuple[Body, ...] = ()
    """The branches of an If, of which one runs; or the trips of a loop; or a function's body."""
    problem: str | None = None
    """Why the outputs could not be inferred."""

    @property
    def is_a_choice(self) -> bool:
        """Whether data picks one of the bodies, so that their costs do not add up."""
        return self.node.op == ("", "If") and [body.repeats for body in self.bodies] == [1, 1]


class Body(NamedTuple):
    """One walk through a graph."""

    scope: Scope
    steps: list[Step]
    repeats: Dim = 1
    """How often it runs. For a branch that the sizes choose, a formula that is 0 or 1."""
    counter: str | None = None
    """The symbol for the trip's number, if its formulas have one."""

    def summed(self, dim: Dim) -> Dim:
        """A quantity of one run, over all of them."""
        dim = self.scope.constraints.resolve(dim)
        if self.counter is None or self.counter not in dims.symbol_names(dim):
            return dims.product((dim, self.repeats))
        from onnxlens.algebra import series

        return series.summed(dim, self.counter, self.repeats)

    def largest(self, dim: Dim) -> Dim:
        """A quantity of one run, at its most. It is 0 where there is no run."""
        if self.counter is not None and self.counter in dims.symbol_names(dim):
            from onnxlens.algebra import series

            dim = series.largest(dim, self.counter, self.repeats)
        if self.scope.constraints.at_least(self.repeats, 1):
            return dim
        return dims.product((dim, dims.minimum(self.repeats, 1)))

    @property
    def outputs(self) -> list[Tensor]:
        """What the graph returns."""
        return [self.scope.tensors[name] for name in self.scope.graph.outputs]

    def all_steps(self) -> Iterator[Step]:
        """Its steps, and those of the bodies inside it."""
        for step in self.steps:
            yield step
            for body in step.bodies:
                yield from body.all_steps()

    def all_bodies(self) -> list[Body]:
        """It, and the bodies inside it."""
        return [self, *(inner for step in self.all_steps() for inner in step.bodies)]


@dataclass
class Call:
    """What a real run showed of one node."""

    shapes: list[Shape] = field(default_factory=list)
    runs: dict[str, list[Trace]] = field(default_factory=dict)
    """Each time that a subgraph ran, by the name of its attribute."""


Trace: TypeAlias = dict[int, Call]
"""One real run through a graph, by node index."""
