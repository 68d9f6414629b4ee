"""Costs summed over the whole model, or over its ops, modules or nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.costs.table import NodeCost, NodeCosts
from onnxlens.model.modules import module_name, telling_depth
from onnxlens.reporting.quantities import TOTALS
from onnxlens.support.errors import NoFormula, UsageError, unknown_name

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
    lower_bounds: tuple[str, ...] = ()
    """The quantities of this row that leave out something unknown."""


class Part(NamedTuple):
    """The ops, modules or nodes that share a row."""

    name: str
    members: Sequence[str]
    with_unused: bool = False


@dataclass(frozen=True)
class Breakdown:
    """A model's costs, grouped and ranked."""

    costs: NodeCosts
    """As formulas."""
    numeric: NodeCosts | None
    """At the reference sizes, if there are any."""
    guessed_sizes: Mapping[str, int]
    """To rank by, if there are no reference sizes."""
    ranking: Ranking

    @property
    def shown(self) -> NodeCosts:
        """The table that people see."""
        return self.numeric or self.costs

    @cached_property
    def module_depth(self) -> int:
        """How many levels of a module's path count."""
        rows = self._ranked_by.rows
        return self.ranking.depth or telling_depth([row.module for row in rows], [int(row.macs) for row in rows])

    @cached_property
    def peak_position(self) -> int:
        """Where in the main graph most activations are live."""
        live = self._ranked_by.timeline.live_bytes
        return live.index(max(live))

    def total(self, costs: NodeCosts) -> CostRow:
        """The sum of all of `costs` or `numeric`."""
        return self._summed(costs, "", costs.rows, with_unused=True)

    def rows(self, costs: NodeCosts, by: By, top: int = 0) -> list[CostRow]:
        """The dearest `top` parts of `costs` or `numeric`, and one for the rest, so that rows add up."""
        members = self._members(costs, by)
        names = self._ranked(members, by)
        parts = [Part(name, [name]) for name in names]
        if costs.unused_weight_bytes:
            parts.append(Part(UNUSED, (), with_unused=True))
        if 0 < top < len(parts):
            parts[top:] = [Part(f"({len(parts) - top:,} more)", names[top:], parts[-1].with_unused)]
        return [
            self._summed(costs, part.name, [row for name in part.members for row in members[name]], part.with_unused)
            for part in parts
        ]

    def left_out(self, by: By) -> dict[str, list[NodeCost]]:
        """The parts that share the last row that people see, each with its nodes."""
        members = self._members(self.shown, by)
        names = self._ranked(members, by)
        if self.shown.unused_weight_bytes:
            names.append(UNUSED)
        rest = names[self.ranking.top :] if self.ranking.top else []
        return {name: members.get(name, []) for name in rest}

    def _ranked(self, names: Iterable[str], by: By) -> list[str]:
        work = {name: _work(rows) for name, rows in self._members(self._ranked_by, by).items()}
        return sorted(names, key=lambda name: work.get(name, (0, 0)), reverse=True)

    @cached_property
    def _ranked_by(self) -> NodeCosts:
        return self.numeric or self.costs.map(lambda dim: dims.for_ranking(dim, self.guessed_sizes))

    def _members(self, costs: NodeCosts, by: By) -> dict[str, list[NodeCost]]:
        members = defaultdict(list)
        for row in costs.rows:
            members[self._part_of(row, by)].append(row)
        return members

    def _part_of(self, row: NodeCost, by: By) -> str:
        if by == "module":
            return module_name(row.module, self.module_depth)
        return row.op if by == "op" else row.name

    def _summed(self, costs: NodeCosts, name: str, rows: Sequence[NodeCost], with_unused: bool) -> CostRow:
        positions = {row.position for row in rows} if name else None
        peak, peak_is_whole = self._peak(costs, positions)
        gaps = {
            ("macs", "flops"): any(row.uncounted is not None for row in rows),
            ("memory_traffic_bytes",): any(row.unsized for row in rows),
            ("peak_activation_bytes", "peak_memory_bytes"): not peak_is_whole or (costs.unsized and rows),
        }
        return CostRow(
            name=name,
            nodes=len(rows),
            macs=dims.total(row.macs for row in rows),
            parameters=sum(row.parameters for row in rows) + (costs.unused_parameters if with_unused else 0),
            weight_bytes=sum(row.weight_bytes for row in rows) + (costs.unused_weight_bytes if with_unused else 0),
            memory_traffic_bytes=dims.total(row.traffic for row in rows),
            peak_activation_bytes=peak,
            derived_weight_bytes=dims.total(row.derived_bytes for row in rows),
            lower_bounds=tuple(quantity for quantities, gap in gaps.items() if gap for quantity in quantities),
        )

    def _peak(self, costs: NodeCosts, positions: set[int] | None) -> tuple[Dim, bool]:
        """If the peak has no formula, what is live where it is at the reference sizes is a lower bound."""
        try:
            return costs.timeline.peak(positions), True
        except NoFormula:
            live = self._ranked_by.timeline.live_bytes
            return costs.timeline.bytes_at(max(positions or [self.peak_position], key=live.__getitem__)), False


def _work(rows: Sequence[NodeCost]) -> tuple[Dim, Dim]:
    return sum(row.macs for row in rows), sum(row.traffic for row in rows)
