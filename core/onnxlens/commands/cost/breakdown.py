"""Costs summed over the whole model, or over its ops, modules or nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.costs.modules import module_name, telling_depth
from onnxlens.costs.table import NodeCost, NodeCosts
from onnxlens.reporting.quantities import TOTALS
from onnxlens.support.errors import UsageError, unknown_name

By: TypeAlias = Literal["op", "module", "node"]

UNUSED = "(unused weights)"
DEFAULT_TOP = 5


@dataclass(frozen=True)
class Ranking:
    """How the breakdown is grouped and cut."""

    by: By = "op"
    depth: int | None = None
    top: int = DEFAULT_TOP

    def __post_init__(self) -> None:
        if self.by not in get_args(By):
            raise unknown_name("breakdown", self.by, get_args(By))
        if self.top < 0 or (self.depth is not None and self.depth < 1):
            raise UsageError("`top` must be 0 or more, and `depth` 1 or more.")


@dataclass(frozen=True, kw_only=True)
class Costs:
    """Quantities, each an int or a sympy expression in the sizes that are not bound."""

    macs: Dim
    parameters: int
    weight_bytes: int
    memory_traffic_bytes: Dim
    peak_activation_bytes: Dim
    derived_weight_bytes: Dim

    @property
    def flops(self) -> Dim:
        """Two for each MAC."""
        return dims.product((2, self.macs))

    @property
    def peak_memory_bytes(self) -> Dim:
        """The weights and the peak of activations."""
        return dims.total((self.weight_bytes, self.peak_activation_bytes))

    @property
    def intensity(self) -> float | Dim:
        """FLOPs for each byte of traffic."""
        return dims.ratio(self.flops, self.memory_traffic_bytes) if self.memory_traffic_bytes != 0 else 0.0

    def _plain(self) -> dict[str, Any]:
        names = [name for name in TOTALS if name != "intensity" and hasattr(self, name)]
        plain = {name: dims.plain(getattr(self, name)) for name in names}
        flops, traffic = self.flops, self.memory_traffic_bytes
        exact = dims.is_static((flops, traffic)) or 0 in (flops, traffic)
        ratio = f"({plain['flops']})/({plain['memory_traffic_bytes']})"
        return {**plain, "intensity": float(self.intensity) if exact else ratio}


@dataclass(frozen=True, kw_only=True)
class CostRow(Costs):
    """One op, module or node. Its peak is the most that is live, in the whole model, while it runs."""

    name: str
    nodes: int


class Part(NamedTuple):
    """The nodes of one op or module, or any others that share a row."""

    name: str
    members: Sequence[int]
    """Positions in the table's rows."""
    with_unused: bool = False


@dataclass(frozen=True)
class Breakdown:
    """A table of costs, grouped and ranked at the reference sizes."""

    costs: NodeCosts
    reference_sizes: Mapping[str, int]
    ranking: Ranking

    @cached_property
    def numeric(self) -> NodeCosts:
        """The table at the reference sizes."""
        return self.costs.at(self.reference_sizes)

    @cached_property
    def module_depth(self) -> int:
        """How many levels of a module's path count."""
        rows = self.numeric.rows
        return self.ranking.depth or telling_depth([row.module for row in rows], [int(row.macs) for row in rows])

    @cached_property
    def peak_position(self) -> int:
        """Where in the main graph most activations are live."""
        live = self.numeric.timeline.live_bytes()
        return live.index(max(live))

    @cached_property
    def parts(self) -> list[Part]:
        """The dearest parts, and one for the rest, so that rows add up."""
        parts, top = self._ranked(self.ranking.by), self.ranking.top
        if not 0 < top < len(parts):
            return parts
        rest = parts[top:]
        others = [member for part in rest for member in part.members]
        return [*parts[:top], Part(f"({len(rest):,} more)", others, rest[-1].with_unused)]

    def modules(self) -> list[CostRow]:
        """A row for every module, the dearest first."""
        return [summed(self.costs, part) for part in self._ranked("module")]

    def _ranked(self, by: By) -> list[Part]:
        members, rows = defaultdict(list), self.numeric.rows
        for index, row in enumerate(rows):
            members[self._name(row, by)].append(index)

        def rank(part: Part) -> tuple[Dim, Dim]:
            return sum(rows[member].macs for member in part.members), sum(rows[m].traffic for m in part.members)

        parts = sorted((Part(*item) for item in members.items()), key=rank, reverse=True)
        return [*parts, Part(UNUSED, (), with_unused=True)] if self.costs.unused_weight_bytes else parts

    def _name(self, row: NodeCost, by: By) -> str:
        if by == "module":
            return module_name(row.module, self.module_depth)
        return row.op if by == "op" else row.name


def whole(costs: NodeCosts) -> CostRow:
    """The totals of a table."""
    return summed(costs, Part("", range(len(costs.rows)), with_unused=True))


def summed(costs: NodeCosts, part: Part) -> CostRow:
    """The costs of some of a table's nodes."""
    rows = [costs.rows[member] for member in part.members]
    everything = len(rows) == len(costs.rows) and part.with_unused
    return CostRow(
        name=part.name,
        nodes=len(rows),
        macs=dims.total(row.macs for row in rows),
        parameters=sum(row.parameters for row in rows) + (costs.unused_parameters if part.with_unused else 0),
        weight_bytes=sum(row.weight_bytes for row in rows) + (costs.unused_weight_bytes if part.with_unused else 0),
        memory_traffic_bytes=dims.total(row.traffic for row in rows),
        peak_activation_bytes=costs.timeline.peak(None if everything else (row.position for row in rows)),
        derived_weight_bytes=dims.total(row.derived_bytes for row in rows),
    )
