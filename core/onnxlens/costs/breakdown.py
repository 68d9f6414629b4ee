"""Costs summed over the whole model, or over its ops, modules or nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.costs.counting import Ledger
from onnxlens.costs.modules import module_name, module_path, telling_depth
from onnxlens.model.graph import op_label
from onnxlens.shapes.constraints import SizeConstraints
from onnxlens.support.errors import UsageError, unknown_name

By: TypeAlias = Literal["op", "module", "node"]

QUANTITIES = {
    "macs": "MACs",
    "flops": "FLOPs",
    "parameters": "Parameters",
    "weight_bytes": "Weights",
    "model_bytes": "Model size",
    "memory_traffic_bytes": "Memory traffic",
    "peak_activation_bytes": "Peak activations",
    "derived_weight_bytes": "Derived weights",
    "peak_memory_bytes": "Peak memory",
    "intensity": "FLOPs per byte",
}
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
        return dims.product((2, self.macs))

    @property
    def peak_memory_bytes(self) -> Dim:
        return dims.total((self.weight_bytes, self.peak_activation_bytes))

    @property
    def intensity(self) -> float | Dim:
        """FLOPs for each byte of traffic."""
        return dims.ratio(self.flops, self.memory_traffic_bytes) if self.memory_traffic_bytes != 0 else 0.0

    def _plain(self) -> dict[str, Any]:
        names = [name for name in QUANTITIES if name != "intensity" and hasattr(self, name)]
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


class Group(NamedTuple):
    name: str
    members: Sequence[int]
    """Positions in the ledger's entries."""
    with_unused: bool = False


@dataclass(frozen=True)
class CostDetail:
    """What a cost report is drawn from, for the analyses that build on one."""

    ledger: Ledger
    reference_sizes: Mapping[str, int]
    ranking: Ranking
    constraints: SizeConstraints

    @cached_property
    def numeric(self) -> Ledger:
        return self.ledger.at(self.reference_sizes)

    @cached_property
    def groups(self) -> list[Group]:
        return ranked_groups(self.numeric, self.ranking.by, self.ranking.depth, self.ranking.top)

    @cached_property
    def peak_position(self) -> int:
        live = self.numeric.timeline.live_bytes()
        return live.index(max(live))

    @cached_property
    def module_depth(self) -> int:
        return self.ranking.depth or default_depth(self.numeric)

    def modules(self, depth: int | None) -> list[CostRow]:
        return [summed(self.ledger, group) for group in ranked_groups(self.numeric, "module", depth, 0)]


def whole(ledger: Ledger) -> CostRow:
    return summed(ledger, Group("", range(len(ledger.entries)), with_unused=True))


def summed(ledger: Ledger, group: Group) -> CostRow:
    entries = [ledger.entries[member] for member in group.members]
    everything = len(entries) == len(ledger.entries) and group.with_unused
    return CostRow(
        name=group.name,
        nodes=len(entries),
        macs=dims.total(entry.macs for entry in entries),
        parameters=sum(entry.parameters for entry in entries) + group.with_unused * ledger.unused_parameters,
        weight_bytes=sum(e.weight_bytes for e in entries) + group.with_unused * ledger.unused_weight_bytes,
        memory_traffic_bytes=dims.total(entry.traffic for entry in entries),
        peak_activation_bytes=ledger.timeline.peak(None if everything else (e.position for e in entries)),
        derived_weight_bytes=dims.total(entry.derived_bytes for entry in entries),
    )


def ranked_groups(numeric: Ledger, by: By, depth: int | None, top: int) -> list[Group]:
    """The dearest `top` groups of a ledger without symbols, and one for the rest, so that rows add up."""
    members = defaultdict(list)
    for index, name in enumerate(_names(numeric, by, depth)):
        members[name].append(index)

    def rank(group: Group) -> tuple[Dim, Dim]:
        entries = [numeric.entries[member] for member in group.members]
        return sum(entry.macs for entry in entries), sum(entry.traffic for entry in entries)

    groups = sorted((Group(*item) for item in members.items()), key=rank, reverse=True)
    if numeric.unused_weight_bytes:
        groups.append(Group(UNUSED, (), with_unused=True))
    if not 0 < top < len(groups):
        return groups
    rest = groups[top:]
    others = [member for group in rest for member in group.members]
    return [*groups[:top], Group(f"({len(rest):,} more)", others, rest[-1].with_unused)]


def _names(numeric: Ledger, by: By, depth: int | None) -> list[str]:
    if by == "op":
        return [op_label(entry.node.op) for entry in numeric.entries]
    if by == "node":
        return [entry.node.name for entry in numeric.entries]
    depth = depth or default_depth(numeric)
    return [module_name(module_path(entry.node), depth) for entry in numeric.entries]


def default_depth(numeric: Ledger) -> int:
    return telling_depth([module_path(e.node) for e in numeric.entries], [int(e.macs) for e in numeric.entries])
